/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/uplink/guests.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "stack/base/clock.h"
#include "stack/base/descriptor.h"
#include "stack/base/reactor.h"
#include "stack/net/arp.h"
#include "stack/transport/limits.h"
#include "stack/uplink/rings.h"
#include "stack/uplink/steering.h"
#include "stack/uplink/uplink.h"

#define DOORS_MAX 3
#define CROWDED_NS (100 * MILLISECOND)

struct guest {
	struct watch watch;
	struct hello hello; /* zero until it has been said */
	int farewells;	    /* a descriptor, or -1 */
	unsigned int engine_count;
	struct list node;
};

struct door {
	struct watch watch;
	struct task reopening;
};

static struct welcome terms;
static const struct engines *port_engines;
static struct door doors[DOORS_MAX];
static unsigned int door_count;
static struct list guests = LIST_INITIALIZER(guests);
static unsigned int greeted_count;
static void (*on_guests)(bool has_guests);
static void (*speak_for_guest)(int fd);

void uplink_on_guests(void (*changed)(bool has_guests))
{
	on_guests = changed;
}

void uplink_on_farewells(void (*speak)(int fd))
{
	speak_for_guest = speak;
}

static int send_welcome(const struct guest *guest)
{
	terms.hello = guest->hello;
	return host_send(guest->watch.fd, &terms, sizeof(terms), -1);
}

void guests_set_welcome(const struct welcome *welcome)
{
	uint32_t promise = terms.served & SERVED_WITH_SUCCESSOR;

	terms = *welcome;
	terms.served |= promise;
	list_for_each(node, &guests) {
		const struct guest *guest = container_of(node, struct guest, node);

		if (guest->hello.magic)
			send_welcome(guest);
	}
}

void uplink_promise_successor(void)
{
	terms.served |= SERVED_WITH_SUCCESSOR;
	guests_set_welcome(&terms);
}

/*
 * Opens the rings by which the port's frames reach the engine with that home QPN. Left until the
 * first frame, they could find either process with no descriptor, and a send would fail for that.
 */
static void reach(uint32_t home_qpn)
{
	for (unsigned int i = 0; i < terms.queue_count; i++) {
		struct engine *engine = port_engines->each[i];

		if (engine_home_qpn(engine) == home_qpn)
			continue;
		engine_enter(engine);
		peers_dial(&engine->host, home_qpn & QPN_MASK);
		engine_leave(engine);
	}
}

/* A ring takes two descriptors. With very many lcores, only those that come to be used are made. */
void guests_expect(const struct engines *engines)
{
	rlim_t needed = (rlim_t)2 * terms.queue_count * engines->count;
	struct rlimit limit;

	port_engines = engines;
	if (getrlimit(RLIMIT_NOFILE, &limit) || needed > limit.rlim_cur / 4)
		return;
	for (unsigned int i = 0; i < engines->count; i++)
		reach(engine_home_qpn(engines->each[i]));
	for (unsigned int i = 1; i < engines->count; i++)
		engine_await_ring(engines->each[i], getpid());
}

static bool is_on_port(const struct hop *hop)
{
	struct gid_entry entry;

	for (unsigned int i = 0; i < GID_TABLE_LENGTH; i++)
		if (!port_gid(i, &entry) && entry.ifindex == hop->ifindex)
			return true;
	return false;
}

/* Returns whether the guest stays. */
static bool hear_guest(struct guest *guest)
{
	union {
		struct hello hello;
		struct hop hop;
		uint32_t home_qpn;
	} message;
	int fd;
	ssize_t length = host_receive(guest->watch.fd, &message, sizeof(message), &fd);

	if (fd >= 0) {
		descriptor_close(guest->farewells);
		guest->farewells = fd;
	}
	if (length == -EAGAIN)
		return true;
	if (guest->hello.magic) {
		if (length == sizeof(message.hop) && is_on_port(&message.hop))
			arp_solicit(&message.hop);
		if (length == sizeof(message.home_qpn) && guest->engine_count < LIMIT_ENGINES) {
			guest->engine_count++;
			steering_take_strays();
			reach(message.home_qpn);
		}
		return length > 0;
	}
	if (length < (ssize_t)sizeof(message.hello) || !hello_settle(&message.hello))
		return false;
	guest->hello = message.hello;
	if (!greeted_count++ && on_guests)
		on_guests(true);
	return !send_welcome(guest);
}

static void attend(struct watch *watch)
{
	struct guest *guest = container_of(watch, struct guest, watch);

	if (hear_guest(guest))
		return;
	if (guest->hello.magic && !--greeted_count && on_guests)
		on_guests(false);
	if (guest->farewells >= 0 && speak_for_guest)
		speak_for_guest(guest->farewells);
	descriptor_close(guest->farewells);
	reactor_unwatch(watch);
	descriptor_close(watch->fd);
	list_remove(&guest->node);
	free(guest);
}

static void reopen(struct task *task)
{
	if (reactor_watch(&container_of(task, struct door, reopening)->watch))
		reactor_schedule(task, clock_now_ns() + CROWDED_NS);
}

static void answer_door(struct watch *watch)
{
	struct hello refusal = hello_offer();
	struct ucred peer;
	int fd = host_accept(watch->fd, &peer);
	struct guest *guest = NULL;

	if (fd == -EMFILE || fd == -ENFILE) { /* the door would stay readable, and we would spin */
		reactor_unwatch(watch);
		reactor_schedule(&container_of(watch, struct door, watch)->reopening,
				 clock_now_ns() + CROWDED_NS);
	}
	if (fd < 0)
		return;
	if (host_trusts(fd, &peer))
		guest = calloc(1, sizeof(*guest));
	else
		host_send(fd, &refusal, sizeof(refusal), -1);
	if (guest) {
		guest->watch = (struct watch){fd, attend};
		guest->farewells = -1;
		if (!reactor_watch(&guest->watch)) {
			list_append(&guests, &guest->node);
			return;
		}
	}
	free(guest);
	descriptor_close(fd);
}

int guests_admit(int listener)
{
	struct door *door = &doors[door_count++];

	*door = (struct door){{listener, answer_door}, {.run = reopen}};
	return reactor_watch(&door->watch);
}

void guests_forget(void)
{
	list_init(&guests);
	door_count = greeted_count = 0;
	terms = (struct welcome){0};
}
