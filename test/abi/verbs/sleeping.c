/* SPDX-License-Identifier: BSD-3-Clause */
/* Waiting for a completion channel by every route, with a peer in another process. */
#include <fcntl.h>
#include <poll.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/random.h"
#include "test/abi/verbs/rig.h"

#define PATIENCE_MS 60000
#define EXCHANGES 1500
/* Enough for a thread to be busy, and so to keep the engine. */
#define WARM_UP 200
#define THREADS_MAX 3
/* Where the peer writes. */
#define FLAG 64

/* The adapter starts after the fork, since ThreadSanitizer allows a child no threads otherwise. */
TestSuite(sleeping, .timeout = TEST_SECONDS);

enum route {
	ROUTE_BLOCKING,
	ROUTE_POLL,
	ROUTE_PPOLL,
	ROUTE_SELECT,
	ROUTE_PSELECT,
	ROUTE_LEVEL,
	ROUTE_EDGE,
	ROUTE_NESTED,
	ROUTE_SET_IN_SET,
	ROUTE_ONE_SHOT,
	ROUTE_UNSEEN,
	ROUTES,
};

struct side {
	struct end end;
	int fd;
	int level_set;
	int edge_set;
	int outer_set;
	int one_shot_set;
	uint64_t random;
	enum route route;
	struct card {
		uint64_t address;
		uint32_t rkey;
		uint32_t qpn;
	} peer;
};

static struct side sides[THREADS_MAX];
static pid_t child; /* 0 in the child */
static int control;

static void meet(void)
{
	char byte = 0;

	gives(write(control, &byte, 1), 1);
	gives(read(control, &byte, 1), 1);
}

static int set_with(int fd, uint32_t events)
{
	int set = epoll_create1(0);

	succeeds(epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = events}));
	return set;
}

static void open_side(struct side *side, uint64_t seed)
{
	struct ibv_comp_channel *channel = made(ibv_create_comp_channel(context));
	struct end end = END(.send_cq = made(ibv_create_cq(context, 64, NULL, channel, 0)));

	*side = (struct side){
		.end = end,
		.fd = channel->fd,
		.level_set = set_with(channel->fd, EPOLLIN),
		.edge_set = set_with(channel->fd, EPOLLIN | EPOLLET),
		.outer_set = set_with(set_with(channel->fd, EPOLLIN), EPOLLIN),
		.one_shot_set = set_with(channel->fd, EPOLLONESHOT),
		.random = seed,
		.route = ROUTE_POLL,
		.peer = {(uintptr_t)end.buffer, end.mr->rkey, end.qp->qp_num},
	};
	gives(write(control, &side->peer, sizeof(side->peer)), sizeof(side->peer));
	gives(read(control, &side->peer, sizeof(side->peer)), sizeof(side->peer));
	bring_up(end.qp, side->peer.qpn, IBV_QPS_RTS);
	succeeds(post_receive(&end, 0, 8));
	succeeds(ibv_req_notify_cq(end.cq, 0));
}

static void start_both(unsigned int count, uint64_t seed)
{
	int sockets[2];

	succeeds(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	child = fork();
	if (!child)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	control = sockets[!child];
	close(sockets[!!child]);
	rig_open();
	for (unsigned int i = 0; i < count; i++)
		open_side(&sides[i], seed * 100 + (uint64_t)i * 2 + !child);
	meet();
}

static void end_both(void)
{
	int status;

	meet();
	if (!child)
		_exit(0);
	gives(waitpid(child, &status, 0), child);
	gives(status, 0);
	rig_close();
}

static int poll_unseen(int fd, time_t seconds)
{
	return (int)syscall(SYS_ppoll, &(struct pollfd){fd, POLLIN, 0}, 1,
			    &(struct timespec){.tv_sec = seconds}, NULL, 0);
}

/* Returns 1 once the descriptor is readable. */
static int wait_by(const struct side *side, enum route route, int timeout_ms)
{
	struct timespec timeout = timespec_from_ns((uint64_t)timeout_ms * MILLISECOND);
	struct pollfd entry = {route == ROUTE_NESTED ? side->level_set : side->fd, POLLIN, 0};
	struct epoll_event event;
	fd_set set;

	FD_ZERO(&set);
	FD_SET(side->fd, &set);
	switch (route) {
	case ROUTE_PPOLL:
		return ppoll(&entry, 1, &timeout, NULL);
	case ROUTE_SELECT:
		return select(side->fd + 1, &set, NULL, NULL,
			      &(struct timeval){timeout.tv_sec, timeout.tv_nsec / 1000}) < 0
			       ? -1
			       : FD_ISSET(side->fd, &set);
	case ROUTE_PSELECT:
		return pselect(side->fd + 1, &set, NULL, NULL, &timeout, NULL) < 0
			       ? -1
			       : FD_ISSET(side->fd, &set);
	case ROUTE_LEVEL:
		return epoll_wait(side->level_set, &event, 1, timeout_ms);
	case ROUTE_EDGE:
		return epoll_pwait(side->edge_set, &event, 1, timeout_ms, NULL);
	case ROUTE_SET_IN_SET:
		return epoll_wait(side->outer_set, &event, 1, timeout_ms);
	case ROUTE_ONE_SHOT:
		succeeds(epoll_ctl(side->one_shot_set, EPOLL_CTL_MOD, side->fd,
				   &(struct epoll_event){.events = EPOLLIN | EPOLLONESHOT}));
		return epoll_wait(side->one_shot_set, &event, 1, timeout_ms);
	case ROUTE_UNSEEN:
		return poll_unseen(side->fd, timeout.tv_sec);
	default:
		return poll(&entry, 1, timeout_ms);
	}
}

static int get_event(const struct side *side, bool blocks)
{
	struct ibv_cq *cq;
	void *cq_context;

	succeeds(fcntl(side->fd, F_SETFL, blocks ? 0 : O_NONBLOCK));
	if (ibv_get_cq_event(side->end.cq->channel, &cq, &cq_context))
		return errno;
	ibv_ack_cq_events(cq, 1);
	return 0;
}

/* Every route must agree with the kernel on when an event is there. */
static void take_event(const struct side *side)
{
	if (side->route != ROUTE_BLOCKING) {
		gives(wait_by(side, side->route, PATIENCE_MS), 1);
		gives(poll_unseen(side->fd, 0), 1);
	}
	succeeds(get_event(side, side->route == ROUTE_BLOCKING));
	gives(poll_unseen(side->fd, 0), 0);
	succeeds(ibv_req_notify_cq(side->end.cq, 0));
}

/* It polls only after an event, so a wake-up that is lost stops it for good. */
static void expect_message(const struct side *side)
{
	struct ibv_wc completion;
	int messages = 0;

	while (!messages) {
		take_event(side);
		while (ibv_poll_cq(side->end.cq, 1, &completion) > 0) {
			gives(completion.status, IBV_WC_SUCCESS);
			messages += completion.opcode == IBV_WC_RECV;
		}
	}
	gives(messages, 1);
	succeeds(post_receive(&side->end, 0, 8));
}

/* The parent asks and the child answers. Signalled requests free the send queue. */
static void exchange(struct side *side, unsigned int number)
{
	struct ibv_send_wr request = {.opcode = IBV_WR_SEND,
				      .send_flags = number % 4 == 1 ? IBV_SEND_SIGNALED : 0};

	if (!child)
		expect_message(side);
	succeeds(post(side->end.qp, request));
	if (child)
		expect_message(side);
}

/* Long runs make a thread busy, and pauses end its leases at all sorts of moments. */
static void *exchange_at_random(void *argument)
{
	struct side *side = argument;

	for (unsigned int number = 0; number < EXCHANGES; number++) {
		if (!random_below(&side->random, 20))
			side->route = (enum route)random_below(&side->random, ROUTES);
		if (!random_below(&side->random, 100))
			usleep(1U << random_below(&side->random, 14));
		exchange(side, number);
	}
	return NULL;
}

static void exchange_in_threads(unsigned int count, uint64_t seed)
{
	pthread_t threads[THREADS_MAX];

	start_both(count, seed);
	for (unsigned int i = 0; i < count; i++)
		succeeds(pthread_create(&threads[i], NULL, exchange_at_random, &sides[i]));
	for (unsigned int i = 0; i < count; i++)
		succeeds(pthread_join(threads[i], NULL));
	end_both();
}

Test(sleeping, no_wake_up_is_lost_or_false_by_any_route) {
	exchange_in_threads(1, 1);
}

Test(sleeping, nor_with_several_threads) {
	exchange_in_threads(THREADS_MAX, 2);
}

static enum ibv_wc_status write_flag(const struct side *side, uint8_t value)
{
	side->end.buffer[0] = value;
	return transfer(&side->end, IBV_WR_RDMA_WRITE, 1, side->peer.address + FLAG,
			side->peer.rkey);
}

/* It stands for a program that computes, and makes no call of ours. */
static __attribute__((no_sanitize("thread"))) void await_flag(void)
{
	const volatile uint8_t *flag = sides[0].end.buffer + FLAG;

	meet();
	while (!*flag)
		sched_yield();
}

/* The parent warms up and calls `leave`, in which the child's WRITE must land. */
static void write_after(void (*leave)(void))
{
	start_both(1, 0);
	for (unsigned int number = 0; number < WARM_UP; number++)
		exchange(sides, number);
	if (child) {
		while (wait_by(sides, ROUTE_POLL, 0))
			take_event(sides);
		leave();
	} else {
		meet();
		gives(write_flag(sides, 1), IBV_WC_SUCCESS);
	}
	end_both();
}

static void set_handler(int number, void (*handler)(int), int flags)
{
	succeeds(sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = flags},
			   NULL));
}

/* It repeats, since a loaded machine may deliver the first before the wait has begun. */
static void ring_every(suseconds_t interval_us)
{
	succeeds(setitimer(ITIMER_REAL, &(struct itimerval){{0, interval_us}, {0, interval_us}},
			   NULL));
}

static sigjmp_buf outside;

static void jump_out(int number)
{
	ring_every(0);
	siglongjmp(outside, number);
}

static void compute_in_handler(int number)
{
	ring_every(0);
	await_flag();
	siglongjmp(outside, number);
}

static void leave_through(void (*handler)(int))
{
	set_handler(SIGALRM, handler, 0);
	if (sigsetjmp(outside, true))
		return;
	ring_every(10000);
	gives(wait_by(sides, ROUTE_POLL, PATIENCE_MS), -2);
}

static void leave_by_jump(void)
{
	leave_through(jump_out);
	await_flag();
}

static void stay_in_handler(void)
{
	leave_through(compute_in_handler);
}

static void *block(void *unused)
{
	get_event(sides, true);
	return unused;
}

static void leave_by_cancellation(void)
{
	pthread_t thread;
	void *result;

	succeeds(pthread_create(&thread, NULL, block, NULL));
	usleep(10000);
	succeeds(pthread_cancel(thread));
	succeeds(pthread_join(thread, &result));
	cr_assert_eq(result, PTHREAD_CANCELED);
	await_flag();
}

Test(sleeping, a_write_lands_while_a_busy_program_computes) {
	write_after(await_flag);
}

Test(sleeping, a_write_lands_after_a_jump_out_of_a_wait) {
	write_after(leave_by_jump);
}

Test(sleeping, a_write_lands_while_a_handler_holds_up_a_wait) {
	write_after(stay_in_handler);
}

Test(sleeping, a_write_lands_after_a_waiting_thread_is_cancelled) {
	write_after(leave_by_cancellation);
}

/* WRITEs raise no event, but keep the thread that waits awake. */
static void beside_a_stream_of_writes(void (*run)(void))
{
	start_both(1, 0);
	if (child)
		run();
	while (!child && !readable(control, 0))
		gives(write_flag(sides, 1), IBV_WC_SUCCESS);
	end_both();
}

static atomic_int signals_seen;

static void count_signal(int number)
{
	signals_seen += number != 0;
}

static void interrupt_each_route(void)
{
	sigset_t mask;

	set_handler(SIGALRM, count_signal, 0);
	set_handler(SIGUSR1, count_signal, SA_RESTART);
	ring_every(5000);
	gives(get_event(sides, true), EINTR);
	for (enum route route = ROUTE_POLL; route < ROUTES; route++) {
		gives(wait_by(sides, route, PATIENCE_MS), -1);
		gives(errno, EINTR);
	}
	ring_every(0);
	succeeds(sigprocmask(SIG_BLOCK, NULL, &mask));
	cr_assert(!sigismember(&mask, SIGALRM) && !sigismember(&mask, SIGTERM));
}

Test(sleeping, a_signal_ends_every_wait) {
	beside_a_stream_of_writes(interrupt_each_route);
}

static void wait_under_a_mask(void)
{
	sigset_t blocked;
	sigset_t open;

	set_handler(SIGUSR1, count_signal, 0);
	sigemptyset(&blocked);
	sigaddset(&blocked, SIGUSR1);
	succeeds(sigprocmask(SIG_BLOCK, &blocked, &open));
	succeeds(raise(SIGUSR1));
	gives(wait_by(sides, ROUTE_POLL, 5), 0);
	gives(signals_seen, 0);
	gives(ppoll(&(struct pollfd){sides->fd, POLLIN, 0}, 1, NULL, &open), -1);
	gives(signals_seen, 1);
	succeeds(sigprocmask(SIG_BLOCK, NULL, &open));
	cr_assert(sigismember(&open, SIGUSR1));
}

Test(sleeping, a_blocked_signal_comes_only_under_a_mask_that_admits_it) {
	beside_a_stream_of_writes(wait_under_a_mask);
}

static void time_out_on_each_route(void)
{
	for (enum route route = ROUTE_POLL; route < ROUTE_UNSEEN; route++) {
		uint64_t start_ns = clock_now_ns();

		gives(wait_by(sides, route, 7), 0);
		cr_assert_geq(clock_now_ns() - start_ns, 7 * MILLISECOND);
	}
	gives(get_event(sides, false), EAGAIN);
}

Test(sleeping, traffic_neither_ends_a_wait_nor_keeps_it_from_timing_out) {
	beside_a_stream_of_writes(time_out_on_each_route);
}

static void ask_at_the_third(int number)
{
	count_signal(number);
	if (signals_seen == 3)
		signals_seen += (int)write(control, "", 1);
}

Test(sleeping, a_blocking_read_is_restarted_if_the_handler_asks_for_that) {
	start_both(1, 0);
	if (child) {
		set_handler(SIGALRM, ask_at_the_third, SA_RESTART);
		set_handler(SIGUSR1, count_signal, 0);
		ring_every(5000);
		succeeds(get_event(sides, true));
		ring_every(0);
	} else {
		gives(read(control, &(char){0}, 1), 1);
		succeeds(post_send(&sides->end, 0, 8));
	}
	end_both();
}

static void *jump_out_and_exit(void *argument)
{
	sigset_t alarm;

	sigemptyset(&alarm);
	sigaddset(&alarm, SIGALRM);
	succeeds(pthread_sigmask(SIG_UNBLOCK, &alarm, NULL));
	leave_through(jump_out);
	/* This overwrites the frames of the wait. */
	explicit_bzero((char[16384]){0}, 16384);
	pthread_exit(argument);
}

static void exit_a_thread_after_a_jump(void)
{
	pthread_t thread;
	sigset_t alarm;
	void *result;

	sigemptyset(&alarm);
	sigaddset(&alarm, SIGALRM);
	succeeds(pthread_sigmask(SIG_BLOCK, &alarm, NULL));
	succeeds(pthread_create(&thread, NULL, jump_out_and_exit, sides));
	succeeds(pthread_join(thread, &result));
	cr_assert_eq(result, sides);
	await_flag();
}

Test(sleeping, a_thread_can_exit_after_a_jump_out_of_a_wait) {
	write_after(exit_a_thread_after_a_jump);
}

static _Atomic pid_t waiter_id;

/* Returns once the thread, which sets `waiter_id`, is asleep in the kernel's ppoll(). */
static pthread_t start_waiter(void *(*wait)(void *argument), void *argument)
{
	pthread_t thread;
	long call = -1;

	succeeds(pthread_create(&thread, NULL, wait, argument));
	while (call != SYS_ppoll) {
		char text[64];
		FILE *file;

		usleep(1000);
		snprintf(text, sizeof(text), "/proc/self/task/%d/syscall", waiter_id);
		file = fopen(text, "r");
		if (file && fgets(text, sizeof(text), file))
			call = strtol(text, NULL, 10);
		if (file)
			fclose(file);
	}
	return thread;
}

static void *block_on_channel(void *channel)
{
	struct ibv_cq *cq;
	void *cq_context;

	waiter_id = gettid();
	ibv_get_cq_event(channel, &cq, &cq_context);
	return NULL;
}

/* WRITEs wake the thread after its descriptor's number has gone to another file. */
Test(sleeping, a_thread_waits_on_when_its_channel_is_destroyed) {
	start_both(1, 0);
	if (child) {
		struct ibv_comp_channel *channel = made(ibv_create_comp_channel(context));
		pthread_t thread = start_waiter(block_on_channel, channel);
		int fd = channel->fd;
		void *result;

		succeeds(ibv_destroy_comp_channel(channel));
		gives(dup2(eventfd(1, 0), fd), fd);
		await_flag();
		usleep(20000);
		cr_assert(readable(fd, 0));
		succeeds(pthread_cancel(thread));
		succeeds(pthread_join(thread, &result));
		cr_assert_eq(result, PTHREAD_CANCELED);
	} else {
		meet();
		gives(write_flag(sides, 1), IBV_WC_SUCCESS);
	}
	end_both();
}

static uint64_t cpu_time_ns(pthread_t thread)
{
	struct timespec used;
	clockid_t clock;

	succeeds(pthread_getcpuclockid(thread, &clock));
	succeeds(clock_gettime(clock, &used));
	return (uint64_t)used.tv_sec * SECOND + (uint64_t)used.tv_nsec;
}

/* Only while it sleeps can the kernel choose it for a signal that is sent to the process. */
static void see_a_waiter_fall_asleep(void)
{
	pthread_t thread = start_waiter(block_on_channel, sides->end.cq->channel);
	uint64_t before_ns;

	do {
		before_ns = cpu_time_ns(thread);
		usleep(100000);
	} while (cpu_time_ns(thread) != before_ns);
	succeeds(pthread_cancel(thread));
	succeeds(pthread_join(thread, NULL));
}

Test(sleeping, traffic_that_brings_no_event_does_not_keep_a_thread_awake) {
	beside_a_stream_of_writes(see_a_waiter_fall_asleep);
}

static void *wait_on_the_set(void *timeout_ms)
{
	waiter_id = gettid();
	return (void *)(intptr_t)(wait_by(sides, ROUTE_LEVEL, *(int *)timeout_ms) < 0 ? -errno : 0);
}

/* The call ends as it would if it had begun a moment earlier, or a moment later. */
static void close_the_set_under_a_thread(void)
{
	pthread_t thread = start_waiter(wait_on_the_set, &(int){500});
	void *result;

	succeeds(close(sides->level_set));
	await_flag();
	succeeds(pthread_join(thread, &result));
	cr_assert(!result || (intptr_t)result == -EBADF);
}

Test(sleeping, a_write_lands_after_a_set_is_closed_under_a_wait) {
	write_after(close_the_set_under_a_thread);
}

static void *await_message(void *side)
{
	waiter_id = gettid();
	expect_message(side);
	return NULL;
}

Test(sleeping, a_fork_takes_nothing_from_a_thread_that_waits) {
	start_both(1, 0);
	if (child) {
		pthread_t thread = start_waiter(await_message, sides);
		pid_t forked = fork();
		int status;

		if (!forked)
			_exit(wait_by(sides, ROUTE_POLL, 50) || get_event(sides, false) != EAGAIN);
		meet();
		succeeds(pthread_join(thread, NULL));
		gives(waitpid(forked, &status, 0), forked);
		gives(status, 0);
	} else {
		meet();
		succeeds(post_send(&sides->end, 0, 8));
	}
	end_both();
}
