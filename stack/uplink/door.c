/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/uplink/door.h"

#include <errno.h>
#include <pthread.h>

#include "stack/base/clock.h"
#include "stack/base/descriptor.h"
#include "stack/base/fork.h"
#include "stack/base/reactor.h"
#include "stack/uplink/borrower.h"
#include "stack/uplink/guests.h"
#include "stack/uplink/steering.h"

#define REVIEW_NS (250 * MILLISECOND)
/* A dying keeper hangs up a moment before its door closes. */
#define SUCCESSION_NS (5 * MILLISECOND)
/* A `uroce serve` that is stopped must not hold up our start. */
#define TERMS_WAIT_MS 100

static void hear_keeper(struct watch *watch);
static void review(struct task *task);

static unsigned int port_ifindex;
static bool serves;
static bool keeps_door;
static bool keeper_serves;
static struct watch keeper_watch = {.ready = hear_keeper};
static struct task reviewing = {.run = review};

/* Guards these two against door_give_farewells(). */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int connection = -1;
static int farewells = -1;

void door_give_farewells(int fd)
{
	pthread_mutex_lock(&lock);
	farewells = MAX(farewells, fd);
	if (farewells >= 0 && connection >= 0)
		host_send(connection, "", sizeof(""), farewells);
	pthread_mutex_unlock(&lock);
}

/* A keeper speaks only for the dead, so it is safe to hang up on one. */
static void set_connection(int fd)
{
	int former = connection;

	if (former >= 0)
		reactor_unwatch(&keeper_watch);
	pthread_mutex_lock(&lock);
	connection = fd;
	pthread_mutex_unlock(&lock);
	descriptor_close(former);
}

/* Returns false once the keeper has gone. */
static bool read_terms(int timeout_ms)
{
	struct borrower keeper = {.fd = connection};
	int error = borrower_read_welcome(&keeper, timeout_ms);

	if (!error && keeper.welcome.served)
		access_enforce(&keeper.welcome.access);
	return !error || error == -EAGAIN;
}

static void hear_keeper(struct watch *watch UNUSED)
{
	if (read_terms(0))
		return;
	set_connection(-1);
	keeper_serves = false;
	reactor_schedule(&reviewing, clock_now_ns() + SUCCESSION_NS);
}

static bool call_on(struct port_name name, int timeout_ms)
{
	struct borrower keeper;

	if (borrower_connect(&keeper, name.text))
		return false;
	set_connection(keeper.fd);
	door_give_farewells(-1);
	read_terms(timeout_ms);
	keeper_watch.fd = keeper.fd;
	return true;
}

/* Returns whether there is a new connection to watch. */
static bool find_keeper(int timeout_ms)
{
	struct port_name name = door_name_of(port_ifindex);
	int door = keeps_door ? -1 : host_listen_alone(name.text);

	if (door >= 0) {
		keeps_door = true;
		guests_admit(door);
	}
	if (serves || keeper_serves)
		return false;
	keeper_serves = steering_stray_taker() && call_on(port_name_of(port_ifindex), timeout_ms);
	return keeper_serves || (!keeps_door && connection < 0 && call_on(name, 0));
}

static void review(struct task *task)
{
	if (find_keeper(0))
		reactor_watch(&keeper_watch);
	reactor_schedule(task, clock_now_ns() + REVIEW_NS);
}

/* Once the connection is watched, the rest is the control thread's. */
void door_start(unsigned int ifindex, bool serving)
{
	port_ifindex = ifindex;
	serves = serving;
	if (find_keeper(TERMS_WAIT_MS))
		reactor_watch(&keeper_watch);
	reactor_schedule(&reviewing, clock_now_ns() + REVIEW_NS);
}

static void in_child(void)
{
	pthread_mutex_init(&lock, NULL);
	keeps_door = keeper_serves = false;
	connection = farewells = -1;
}

CONSTRUCTOR(RANK_UPLINK) static void follow_forks(void)
{
	FOLLOW_FORKS(NULL, NULL, in_child);
}
