/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The control messages between processes, with any descriptor attached: the hellos of a ring and
 * of the host directory, both sides of a shared uplink, and an observer's requests. Every
 * conversation ends, and leaves no descriptor behind.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "drivers/shm/hello.h"
#include "drivers/shm/ring.h"
#include "stack/adapter/adapter.h"
#include "stack/base/descriptor.h"
#include "stack/host/qpn.h"
#include "stack/host/rendezvous.h"
#include "stack/ipc/names.h"
#include "stack/net/neighbour.h"
#include "stack/observe/observation.h"
#include "stack/uplink/borrower.h"
#include "stack/uplink/guests.h"
#include "test/adapter/pair.h"
#include "test/fuzz/input.h"

#define DOOR "uplink/fuzzed"
#define MESSAGE_ROOM 1024
/* Descriptors are closed on other threads, so a few more may be open for a while. */
#define DESCRIPTORS_SPARE 100

/* The linker's --wrap makes each caller seem another process: a hello to oneself is not heard. */
int __real_host_accept(int listener, struct ucred *peer);
int __wrap_host_accept(int listener, struct ucred *peer);

static struct welcome welcome = {.attachment.ifindex = 1, .queue_count = 1};
static struct pair *pair;
static char observer[64];
static int highest_descriptor;

int __wrap_host_accept(int listener, struct ucred *peer)
{
	int connection = __real_host_accept(listener, peer);

	peer->pid++;
	return connection;
}

static void note_observer(const struct host_name *name, void *context UNUSED)
{
	snprintf(observer, sizeof(observer), "%s", name->text);
}

/* The pair gives an observer something to see. */
void target_prepare(void)
{
	pair = pair_open();
	host_names(OBSERVER_NAME_PREFIX, note_observer, NULL);
	welcome.hello = hello_offer();
	guests_set_welcome(&welcome);
	demand(!guests_admit(host_listen(DOOR)));
	highest_descriptor = descriptor_highest() + DESCRIPTORS_SPARE;
}

static int draw_memory(void)
{
	int fd = descriptor_keep(memfd_create("fuzzed", MFD_ALLOW_SEALING));

	if (!ftruncate(fd, (off_t)(draw_near(sizeof(struct ring)) % (1U << 24))))
		fcntl(fd, F_ADD_SEALS, draw(2 * F_SEAL_FUTURE_WRITE));
	return fd;
}

/* `usual` is whether the message should come with a file, for which a ring serves. */
static int draw_descriptor(bool usual)
{
	int ends[2];

	switch (draw(8)) {
	case 4:
		return draw_memory();
	case 5:
		demand(!host_pair(ends));
		descriptor_close(ends[0]);
		return ends[1];
	case 6:
		return descriptor_keep(open("/dev/null", O_RDONLY));
	case 7:
		return usual ? -1 : ring_create();
	default:
		return usual ? ring_create() : -1;
	}
}

static void say(int connection, const void *usual, size_t length, bool with_file)
{
	uint8_t message[MESSAGE_ROOM] = {0};
	int fd = draw_descriptor(with_file);

	memcpy(message, usual, length);
	while (damage(message, length))
		;
	host_send(connection, message, draw_near(length) % sizeof(message), fd);
	descriptor_close(fd);
}

/* The far end closes once it has dealt with all that we said. libFuzzer bounds the wait. */
static void finish(int connection)
{
	uint8_t answer[MESSAGE_ROOM];
	ssize_t length;

	demand(connection >= 0);
	shutdown(connection, SHUT_WR);
	do {
		poll(&(struct pollfd){.fd = connection, .events = POLLIN}, 1, -1);
		length = host_receive(connection, answer, sizeof(answer), NULL);
	} while (length > 0 || length == -EAGAIN);
	descriptor_close(connection);
}

static void offer_ring(void)
{
	struct ucred owner;
	int connection = qpn_connect(qpn_block(adapter_home_qpn()), &owner);

	say(connection, &(struct shm_hello){.hello = hello_offer()}, sizeof(struct shm_hello),
	    true);
	for (unsigned int doorbells = draw(3); doorbells; doorbells--)
		say(connection, "", 1, false);
	finish(connection);
}

static int greet(const char *name)
{
	struct hello hello = hello_offer();
	struct ucred owner;
	int connection = host_connect(name, &owner);

	say(connection, &hello, sizeof(hello), false);
	return connection;
}

static void ask_for_directory(void)
{
	char name[32];

	snprintf(name, sizeof(name), RENDEZVOUS_NAME, geteuid());
	finish(greet(name));
}

static void visit_holder(void)
{
	struct hop hop = {gid_from_ipv4(htobe32(INADDR_LOOPBACK)), 1};
	int connection = greet(DOOR);

	for (unsigned int hops = draw(3); hops; hops--)
		say(connection, &hop, sizeof(hop), false);
	finish(connection);
}

static void observe(void)
{
	struct observation_request request = {
		hello_offer(), OBSERVE_STATE + draw(2), {1 + draw(8)}};
	struct ucred owner;
	int connection = host_connect(observer, &owner);

	say(connection, &request, sizeof(request), true);
	if (!rarely())
		poll(&(struct pollfd){.fd = connection, .events = POLLIN}, 1, -1);
	demand(!pair_write(pair, draw(PAIR_MEMORY), pair->region->key) && !pair_wait(pair));
	finish(connection);
}

static void welcome_borrower(void)
{
	struct borrower borrower = {0};
	int ends[2];

	demand(!host_pair(ends));
	borrower.fd = ends[0];
	say(ends[1], &welcome, sizeof(welcome), false);
	if (!borrower_read_welcome(&borrower, 0)) {
		demand(borrower.welcome.queue_count - 1 < ARRAY_SIZE(welcome.home_qpns));
		demand(!borrower_attach(&borrower, &(struct engines){0}));
	}
	descriptor_close(ends[0]);
	descriptor_close(ends[1]);
}

void target_run(void)
{
	static void (*const moves[])(void) = {offer_ring, ask_for_directory, visit_holder,
					      welcome_borrower, observe};

	for (int i = 0; i < 4 && input_left(); i++)
		draw_from(moves)();
	demand(descriptor_highest() <= highest_descriptor);
}
