/* SPDX-License-Identifier: BSD-3-Clause */
#include "test/abi/verbs/sleeper.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "stack/base/clock.h"

/* Enough for a thread to be busy, and so to keep the engine. */
#define WARM_UP 200
/* Where the peer writes. */
#define FLAG 64

/* ThreadSanitizer sees no lock or atomic inside a call that it has intercepted as one that blocks.
 */
#define OURS(function) ((__typeof__(&(function)))dlsym(library, #function))

static void *library;
struct side sides[THREADS_MAX];
pid_t child;
int control;

void meet(void)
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

void start_both(unsigned int count, uint64_t seed)
{
	int sockets[2];

	succeeds(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	child = fork();
	if (!child)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	control = sockets[!child];
	close(sockets[!!child]);
	library = made(dlopen("liburoce.so", RTLD_NOW | RTLD_NOLOAD));
	rig_open();
	for (unsigned int i = 0; i < count; i++)
		open_side(&sides[i], seed * 100 + (uint64_t)i * 2 + !child);
	meet();
}

void end_both(void)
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

int wait_by(const struct side *side, enum route route, int timeout_ms)
{
	struct timespec timeout = timespec_from_ns((uint64_t)timeout_ms * MILLISECOND);
	struct pollfd entry = {route == ROUTE_NESTED ? side->level_set : side->fd, POLLIN, 0};
	struct epoll_event event;
	fd_set set;

	FD_ZERO(&set);
	FD_SET(side->fd, &set);
	switch (route) {
	case ROUTE_PPOLL:
		return OURS(ppoll)(&entry, 1, &timeout, NULL);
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
		return OURS(epoll_wait)(side->level_set, &event, 1, timeout_ms);
	case ROUTE_EDGE:
		return OURS(epoll_pwait)(side->edge_set, &event, 1, timeout_ms, NULL);
	case ROUTE_SET_IN_SET:
		return OURS(epoll_wait)(side->outer_set, &event, 1, timeout_ms);
	case ROUTE_ONE_SHOT:
		succeeds(epoll_ctl(side->one_shot_set, EPOLL_CTL_MOD, side->fd,
				   &(struct epoll_event){.events = EPOLLIN | EPOLLONESHOT}));
		return OURS(epoll_wait)(side->one_shot_set, &event, 1, timeout_ms);
	case ROUTE_UNSEEN:
		return poll_unseen(side->fd, timeout.tv_sec);
	default:
		return OURS(poll)(&entry, 1, timeout_ms);
	}
}

int get_event(const struct side *side, bool blocks)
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

void expect_message(const struct side *side)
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
void exchange(struct side *side, unsigned int number)
{
	struct ibv_send_wr request = {.opcode = IBV_WR_SEND,
				      .send_flags = number % 4 == 1 ? IBV_SEND_SIGNALED : 0};

	if (!child)
		expect_message(side);
	succeeds(post(side->end.qp, request));
	if (child)
		expect_message(side);
}

enum ibv_wc_status write_flag(const struct side *side, uint8_t value)
{
	side->end.buffer[0] = value;
	return transfer(&side->end, IBV_WR_RDMA_WRITE, 1, side->peer.address + FLAG,
			side->peer.rkey);
}

__attribute__((no_sanitize("thread"))) void await_flag(void)
{
	const volatile uint8_t *flag = sides[0].end.buffer + FLAG;

	meet();
	while (!*flag)
		sched_yield();
}

void write_after(void (*leave)(void))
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

void beside_a_stream_of_writes(void (*run)(void))
{
	start_both(1, 0);
	if (child)
		run();
	while (!child && !readable(control, 0))
		gives(write_flag(sides, 1), IBV_WC_SUCCESS);
	end_both();
}
