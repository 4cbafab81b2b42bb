/* SPDX-License-Identifier: BSD-3-Clause */
/* The event channel as a descriptor: polling, blocking, signals, forks and bad commands. */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/abi/rdmacm/ends.h"

TestSuite(channel, .init = open_channels, .timeout = TEST_SECONDS);

static bool readable(struct rdma_event_channel *channel, int timeout_ms)
{
	return poll(&(struct pollfd){.fd = channel->fd, .events = POLLIN}, 1, timeout_ms) == 1;
}

Test(channel, it_is_readable_exactly_while_an_event_waits) {
	struct epoll_event watched = {.events = EPOLLIN | EPOLLET};
	int epoll = epoll_create1(0);
	struct rdma_cm_event *event;

	assert_done(epoll_ctl(epoll, EPOLL_CTL_ADD, passive->fd, &watched));
	assert_done(fcntl(passive->fd, F_SETFL, O_NONBLOCK));
	assert_fails(rdma_get_cm_event(passive, &event), EAGAIN);
	cr_assert_not(readable(passive, 0));
	request();
	cr_assert(epoll_wait(epoll, &watched, 1, 20000) == 1 && readable(passive, 0));
	resolve_client(RDMA_PS_TCP, port_of(listener));
	assert_done(rdma_connect(client, &(struct rdma_conn_param){.qp_num = 7}));
	cr_assert_eq(epoll_wait(epoll, &watched, 1, 20000), 1, "a second event is a second edge");
	take_event(passive, RDMA_CM_EVENT_CONNECT_REQUEST);
	cr_assert(readable(passive, 0));
	take_event(passive, RDMA_CM_EVENT_CONNECT_REQUEST);
	cr_assert_not(readable(passive, 0));
}

/* Debian's librdmacm lacks rdma_write_cm_event(), so this speaks to the device as a newer one does.
 */
Test(channel, a_programs_own_event_comes_back_with_its_argument) {
	uint32_t handle = 0;
	uint64_t event[40];
	struct {
		uint32_t command;
		uint16_t in, out;
		uint64_t words[3];
	} create = {0, 24, 4, {7, (uintptr_t)&handle, RDMA_PS_TCP}},
	  own = {24, 24, 0, {0, UINT64_C(5) << 32 | 18, UINT64_C(0x1122334455667788)}},
	  get = {12, 8, sizeof(event), {(uintptr_t)event}};

	cr_assert_eq(write(active->fd, &create, sizeof(create)), sizeof(create));
	own.words[0] = handle;
	cr_assert_eq(write(active->fd, &own, sizeof(own)), sizeof(own));
	cr_assert_eq(write(active->fd, &get, sizeof(get)), sizeof(get));
	cr_assert_eq(event[0], 7);
	cr_assert_arr_eq((char *)event + 12, "\x12\0\0\0\x05\0\0\0\x88\x77\x66\x55\x44\x33\x22\x11",
			 16);
	own.words[1] = RDMA_CM_EVENT_CONNECT_REQUEST;
	assert_fails(write(active->fd, &own, sizeof(own)), EINVAL);
}

Test(channel, destroying_a_listener_withdraws_and_rejects_its_requests) {
	request();
	cr_assert(readable(passive, 20000));
	assert_done(rdma_destroy_id(listener));
	cr_assert_not(readable(passive, 0));
	cr_assert_eq(take_event(active, RDMA_CM_EVENT_REJECTED)->status, 28);
}

Test(channel, closing_it_disconnects_and_frees_its_ports) {
	uint16_t port;

	establish();
	port = port_of(listener);
	rdma_destroy_event_channel(passive);
	take_event(active, RDMA_CM_EVENT_DISCONNECTED);
	assert_done(rdma_bind_addr(new_id(active, RDMA_PS_TCP), loopback(port)));
}

Test(channel, a_migrated_id_takes_its_events_along) {
	struct rdma_event_channel *third = rdma_create_event_channel();

	request();
	cr_assert(readable(passive, 20000));
	assert_done(rdma_migrate_id(listener, third));
	cr_assert(!readable(passive, 0) && readable(third, 0));
	cr_assert_eq(take_event(third, RDMA_CM_EVENT_CONNECT_REQUEST)->listen_id, listener);
	assert_done(rdma_destroy_id(listener));
	assert_done(rdma_accept(server, &(struct rdma_conn_param){.qp_num = 2}));
	take_event(active, RDMA_CM_EVENT_CONNECT_RESPONSE);
}

static void do_nothing(int signal)
{
	(void)signal;
}

Test(channel, a_signal_interrupts_the_wait) {
	struct rdma_cm_event *event;

	sigaction(SIGALRM, &(struct sigaction){.sa_handler = do_nothing}, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
	assert_fails(rdma_get_cm_event(passive, &event), EINTR);
	setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
	establish();
}

static pthread_t start_sleeper(void *(*wait)(void *argument), void *argument)
{
	pthread_t thread;
	struct timespec used[2] = {{0}, {0}};
	clockid_t clock;

	assert_done(pthread_create(&thread, NULL, wait, argument));
	assert_done(pthread_getcpuclockid(thread, &clock));
	do {
		used[0] = used[1];
		usleep(20000);
		assert_done(clock_gettime(clock, &used[1]));
	} while (!used[1].tv_nsec || used[0].tv_nsec != used[1].tv_nsec);
	return thread;
}

static void *wait_by_route(void *route)
{
	struct pollfd entry = {.fd = passive->fd, .events = POLLIN};
	struct epoll_event watched = {.events = EPOLLIN};
	int epoll = epoll_create1(0);
	long ready;
	fd_set set;

	FD_ZERO(&set);
	FD_SET(passive->fd, &set);
	assert_done(epoll_ctl(epoll, EPOLL_CTL_ADD, passive->fd, &watched));
	if (!strcmp(route, "poll"))
		ready = poll(&entry, 1, -1);
	else if (!strcmp(route, "select"))
		ready = select(passive->fd + 1, &set, NULL, NULL, NULL);
	else if (!strcmp(route, "epoll"))
		ready = epoll_wait(epoll, &watched, 1, -1);
	else
		ready = syscall(SYS_ppoll, &entry, 1, NULL, NULL, 0);
	return ready == 1 && readable(passive, 0) ? route : NULL;
}

Test(channel, a_request_wakes_another_thread_by_any_route) {
	char *routes[] = {"poll", "select", "epoll", "unwrapped"};

	start_listener(RDMA_PS_TCP);
	for (size_t i = 0; i < sizeof(routes) / sizeof(*routes); i++) {
		pthread_t thread = start_sleeper(wait_by_route, routes[i]);
		void *result;

		resolve_client(RDMA_PS_TCP, port_of(listener));
		assert_done(rdma_connect(client, &(struct rdma_conn_param){.qp_num = 7 + i}));
		assert_done(pthread_join(thread, &result));
		cr_assert_eq(result, routes[i]);
		take_event(passive, RDMA_CM_EVENT_CONNECT_REQUEST);
		cr_assert_not(readable(passive, 0));
	}
}

static void *wait_for_ever(void *channel)
{
	struct rdma_cm_event *event;

	rdma_get_cm_event(channel, &event);
	return NULL;
}

Test(channel, a_waiting_thread_outlives_the_channel_and_can_be_cancelled) {
	struct rdma_event_channel *third = rdma_create_event_channel();
	struct rdma_event_channel closed = *third;
	struct rdma_event_channel *channels[] = {passive, &closed};

	for (int i = 0; i < 2; i++) {
		pthread_t thread;
		void *result;

		pthread_create(&thread, NULL, wait_for_ever, channels[i]);
		usleep(20000);
		if (channels[i] == &closed)
			rdma_destroy_event_channel(third);
		pthread_cancel(thread);
		pthread_join(thread, &result);
		cr_assert(result == PTHREAD_CANCELED || channels[i] == &closed);
	}
	establish();
}

/* It gives up what it inherited, and connects to its parent over the channel that they shared. */
static int be_child(uint16_t port)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	if (rdma_disconnect(client) != -1 || rdma_destroy_id(client) || rdma_destroy_id(listener))
		return 1;
	rdma_destroy_event_channel(passive);
	if (rdma_create_id(active, &id, NULL, RDMA_PS_TCP) ||
	    rdma_resolve_addr(id, NULL, loopback(port), 1000) ||
	    rdma_get_cm_event(active, &event) || rdma_resolve_route(id, 1000) ||
	    rdma_connect(id, &(struct rdma_conn_param){.qp_num = 9}))
		return 2;
	do
		if (rdma_get_cm_event(active, &event))
			return 3;
	while (event->event != RDMA_CM_EVENT_CONNECT_RESPONSE);
	rdma_establish(id);
	return pause();
}

Test(channel, a_forked_child_leaves_its_parents_connections_alone) {
	pid_t child;

	establish();
	child = fork();
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		_exit(be_child(port_of(listener)));
	}
	cr_assert_eq(take_event(passive, RDMA_CM_EVENT_CONNECT_REQUEST)->param.conn.qp_num, 9);
	assert_done(rdma_accept(server, &(struct rdma_conn_param){.qp_num = 10}));
	take_event(passive, RDMA_CM_EVENT_ESTABLISHED);
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	cr_assert_eq(take_event(passive, RDMA_CM_EVENT_DISCONNECTED)->id, server);
	cr_assert_not(readable(active, 0));
}

Test(channel, bad_commands_are_refused) {
	enum {
		DESTROY_ID = 1,
		DISCONNECT = 10,
		UNKNOWN = 99
	};
	struct {
		uint32_t command;
		uint16_t in, out;
		uint64_t body[2];
	} call = {DISCONNECT, 4, 0, {12345}};

	assert_fails(write(passive->fd, &call, 4), EINVAL);
	assert_fails(write(passive->fd, &call, 10), EINVAL);
	assert_fails(write(passive->fd, &call, sizeof(call)), ENOENT);
	call.command = UNKNOWN;
	assert_fails(write(passive->fd, &call, sizeof(call)), ENOSYS);
	call = (__typeof__(call)){DESTROY_ID, 16, 4, {0}};
	assert_fails(write(passive->fd, &call, sizeof(call)), EFAULT);
}
