/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/base/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "stack/base/compiler.h"
#include "stack/base/fork.h"
#include "stack/base/log.h"

/* Above what shells and daemons pick by hand, and below the usual limit of 1024. */
#define FIRST_PRIVATE 512
/* The kernel's default for fs.nr_open. */
#define DESCRIPTOR_LIMIT (1 << 20)
/* Any more are only counted. */
#define SPARES_MAX 4096

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint64_t private_bits[DESCRIPTOR_LIMIT / 64];
static atomic_int highest = -1;
static THREAD_LOCAL bool parted;
static int spares[SPARES_MAX];
static unsigned int spare_count;
static unsigned int spares_wanted;
static unsigned int spares_lent;

/* These are made as system calls because this library wraps fcntl() and close(). */
static int copy_up(int fd)
{
	struct rlimit limit;
	/* Where there is room, many of ours must not push the program's past what select() takes.
	 */
	bool has_room =
		!getrlimit(RLIMIT_NOFILE, &limit) && limit.rlim_cur >= 2 * (rlim_t)FD_SETSIZE;

	return (int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, has_room ? FD_SETSIZE : FIRST_PRIVATE);
}

static int move_up(int fd)
{
	int moved = copy_up(fd);

	if (moved < 0) {
		syscall(SYS_fcntl, fd, F_SETFD, FD_CLOEXEC);
		return fd;
	}
	close(fd); /* not private, so the wrapper passes it on; and TSan must see its end */
	return moved;
}

static void release(int fd)
{
	atomic_fetch_and(&private_bits[fd / 64], ~(UINT64_C(1) << fd % 64));
	syscall(SYS_close, fd);
}

static void mark(int fd)
{
	atomic_fetch_or(&private_bits[fd / 64], UINT64_C(1) << fd % 64);
	highest = MAX(highest, fd);
}

static int make_private(int fd)
{
	fd = move_up(fd);
	if (fd >= DESCRIPTOR_LIMIT || parted) {
		syscall(SYS_close, fd);
		return parted ? -EBADF : -EMFILE;
	}
	mark(fd);
	return fd;
}

void descriptor_adopt(int fd)
{
	pthread_mutex_lock(&lock);
	if (fd < DESCRIPTOR_LIMIT && !syscall(SYS_fcntl, fd, F_SETFD, FD_CLOEXEC))
		mark(fd);
	pthread_mutex_unlock(&lock);
}

void descriptors_note_parting(void)
{
	parted = true;
}

int descriptor_keep(int fd)
{
	static atomic_bool explained;

	if (fd < 0)
		return -errno;
	if (parted && !atomic_exchange(&explained, true))
		log_error(
			"this thread has unshared its descriptors from the adapter's threads: connect from another, or unshare before opening the device");
	pthread_mutex_lock(&lock);
	fd = make_private(fd);
	pthread_mutex_unlock(&lock);
	return fd;
}

/* Opens or closes spares until there are as many as are wanted. It leaves errno alone. */
static int balance_spares(void)
{
	int saved_errno = errno;
	int fd = 0;

	while (spare_count && spare_count + spares_lent > spares_wanted)
		release(spares[--spare_count]);
	while (fd >= 0 && spare_count + spares_lent < MIN(spares_wanted, SPARES_MAX)) {
		fd = eventfd(0, EFD_CLOEXEC);
		fd = fd < 0 ? -errno : make_private(fd);
		if (fd >= 0)
			spares[spare_count++] = fd;
	}
	errno = saved_errno;
	return MIN(fd, 0);
}

void descriptor_close(int fd)
{
	if (fd < 0)
		return;
	pthread_mutex_lock(&lock);
	release(fd);
	balance_spares();
	pthread_mutex_unlock(&lock);
}

/* The program may have lowered its limit, and a place above that is of no use. */
static void drop_useless_spares(void)
{
	struct rlimit limit = {.rlim_cur = RLIM_INFINITY};

	getrlimit(RLIMIT_NOFILE, &limit);
	for (unsigned int i = spare_count; i--;) {
		if ((rlim_t)spares[i] < limit.rlim_cur)
			continue;
		release(spares[i]);
		spares[i] = spares[--spare_count];
	}
}

int descriptors_set_aside(unsigned int count)
{
	int error;

	pthread_mutex_lock(&lock);
	drop_useless_spares();
	spares_wanted += count;
	error = balance_spares();
	if (error) {
		spares_wanted -= count;
		balance_spares();
	}
	pthread_mutex_unlock(&lock);
	return error;
}

void descriptors_put_back(unsigned int count)
{
	pthread_mutex_lock(&lock);
	spares_wanted -= count;
	balance_spares();
	pthread_mutex_unlock(&lock);
}

bool descriptors_borrow(unsigned int count)
{
	bool enough;

	pthread_mutex_lock(&lock);
	drop_useless_spares();
	enough = spare_count >= count;
	for (; enough && count; count--, spares_lent++)
		release(spares[--spare_count]);
	pthread_mutex_unlock(&lock);
	return enough;
}

void descriptors_repay(unsigned int count)
{
	pthread_mutex_lock(&lock);
	spares_lent -= count;
	balance_spares();
	pthread_mutex_unlock(&lock);
}

/* Under a low limit ours lie among the program's, and the lowest free number is only looked for. */
int descriptor_next(void)
{
	int fd = -1;

	pthread_mutex_lock(&lock);
	if (spare_count && (fd = copy_up(spares[0])) >= 0)
		syscall(SYS_close, fd);
	else if (spare_count)
		for (fd = 0; fd >= 0 && syscall(SYS_fcntl, fd, F_GETFD) >= 0;)
			fd = fd < FD_SETSIZE ? fd + 1 : -1;
	pthread_mutex_unlock(&lock);
	return fd;
}

bool descriptor_is_private(int fd)
{
	return fd >= 0 && fd < DESCRIPTOR_LIMIT &&
	       (load_relaxed(&private_bits[fd / 64]) >> fd % 64 & 1);
}

int descriptor_highest(void)
{
	return highest;
}

void descriptors_disown(void)
{
	for (; highest >= 0; highest--)
		if (descriptor_is_private(highest))
			release(highest);
	spare_count = spares_wanted = spares_lent = 0;
	parted = false;
}

HOLD_OVER_FORK(RANK_DESCRIPTORS, &lock, descriptors_disown())
