/* SPDX-License-Identifier: BSD-3-Clause */
#include "drivers/ethdev/sockets.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "drivers/ethdev/ethdev.h"

#define FOREIGN_MAX 256
/* A new descriptor takes the lowest free number, so none lies beyond a gap this wide. */
#define UNUSED_RUN_MAX 512
#define SEND_BUFFER_BYTES (8 << 20)

static int family;
static int found[FOREIGN_MAX + ETHDEV_QUEUES_MAX]; /* the application's, then the queues' */
static unsigned int foreign_count;
static unsigned int found_count;

static int option(int fd, int name)
{
	socklen_t length = sizeof(int);
	int value = -1;

	getsockopt(fd, SOL_SOCKET, name, &value, &length);
	return value;
}

static bool is_found(int fd)
{
	for (unsigned int i = 0; i < found_count; i++)
		if (found[i] == fd)
			return true;
	return false;
}

/* /proc would list them, but the program may have left that behind with chroot(). */
int sockets_next(int wanted, int after)
{
	for (int fd = after + 1, unused = 0; unused < UNUSED_RUN_MAX; fd++) {
		int domain = option(fd, SO_DOMAIN);

		if (domain == wanted)
			return fd;
		unused = domain < 0 && errno == EBADF ? unused + 1 : 0;
	}
	return -1;
}

static void scan(void)
{
	int fd = -1;

	while (family && found_count < ARRAY_SIZE(found) && (fd = sockets_next(family, fd)) >= 0)
		if (!is_found(fd))
			found[found_count++] = fd;
}

void sockets_begin(int socket_family)
{
	family = socket_family;
	found_count = 0;
	scan();
	foreign_count = found_count;
}

void sockets_collect(void)
{
	scan();
	for (unsigned int i = foreign_count; i < found_count; i++)
		fcntl(found[i], F_SETFD, FD_CLOEXEC);
}

void sockets_forget(void)
{
	found_count = foreign_count;
}

int sockets_of_queue(unsigned int queue)
{
	return foreign_count + queue < found_count ? found[foreign_count + queue] : -1;
}

bool sockets_are_promiscuous(const char *interface)
{
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ifreq request = {0};

	if (fd < 0)
		return false;
	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", interface);
	ioctl(fd, SIOCGIFFLAGS, &request);
	close(fd);
	return request.ifr_flags & IFF_PROMISC;
}

int sockets_withhold(int (*start)(void))
{
	int fd = sockets_of_queue(0);
	int stand_in;
	int saved;
	int error;

	if (family != AF_PACKET)
		return start();
	saved = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (saved < 0)
		return -errno;
	stand_in = eventfd(0, EFD_CLOEXEC);
	error = stand_in < 0 || dup3(stand_in, fd, O_CLOEXEC) < 0 ? -errno : start();
	dup3(saved, fd, O_CLOEXEC);
	close(saved);
	if (stand_in >= 0)
		close(stand_in);
	return error;
}

int sockets_keep_to(const struct block_set *blocks)
{
	int error = 0;

	for (unsigned int i = foreign_count; !error && family == AF_PACKET && i < found_count; i++)
		error = roce_filter_attach(found[i], blocks);
	return error;
}

int sockets_tune(void)
{
	struct block_set all = block_set_others((struct block_set){0});
	int bytes = SEND_BUFFER_BYTES;

	/* Frames that pass this limit stay in the ring until something else is sent. */
	for (unsigned int i = foreign_count; family == AF_PACKET && i < found_count; i++)
		if (setsockopt(found[i], SOL_SOCKET, SO_SNDBUFFORCE, &bytes, sizeof(bytes)))
			setsockopt(found[i], SOL_SOCKET, SO_SNDBUF, &bytes, sizeof(bytes));
	return sockets_keep_to(&all);
}

void sockets_clear_errors(void)
{
	for (unsigned int i = foreign_count; i < found_count; i++)
		option(found[i], SO_ERROR);
}

uint64_t sockets_take_missed(void)
{
	uint64_t missed = 0;

	for (unsigned int i = foreign_count; family == AF_PACKET && i < found_count; i++) {
		struct tpacket_stats statistics = {0};
		socklen_t length = sizeof(statistics);

		getsockopt(found[i], SOL_PACKET, PACKET_STATISTICS, &statistics, &length);
		missed += statistics.tp_drops;
	}
	return missed;
}
