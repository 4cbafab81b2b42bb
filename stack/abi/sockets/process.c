/* SPDX-License-Identifier: BSD-3-Clause */
/* The sockets through the life of a process: its start, its forks, and its end. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "stack/abi/sockets/bridge.h"
#include "stack/abi/sockets/call.h"
#include "stack/abi/sockets/edge.h"
#include "stack/abi/sockets/epoll.h"
#include "stack/abi/sockets/listening.h"
#include "stack/abi/sockets/loan.h"
#include "stack/base/clock.h"
#include "stack/base/fork.h"
#include "stack/base/next.h"
#include "stack/base/settings.h"

/* How long an exiting parent waits for a child to claim a stream, which it may never want. */
#define CLAIM_GRACE (2 * SECOND)
/* How long it waits for a stopped peer to acknowledge. */
#define LINGER (30 * SECOND)

static pid_t owner_of_memory;
static THREAD_LOCAL bool fork_is_a_call;

bool sockets_enabled(void)
{
	static atomic_int known; /* 1 for off, 2 for on */
	int state = load_relaxed(&known);

	/* Wrong settings count as on, so that socket() fails rather than quietly use TCP. */
	if (unlikely(!state)) {
		const char *variable = getenv("UROCE_SDP");

		state = 1 + (variable && (!settings_get() || settings_get()->sdp != SDP_OFF));
		store_relaxed(&known, state);
	}
	return state == 2;
}

bool sockets_memory_is_borrowed(void)
{
	return owner_of_memory && owner_of_memory != getpid();
}

static void before_fork(void)
{
	fork_is_a_call = sockets_enabled() && call_begin();
	if (fork_is_a_call) {
		loans_before_fork();
		listening_before_fork();
	}
}

static void after_fork(bool in_child)
{
	bridges_after_fork(in_child);
	loans_after_fork(in_child);
	listening_after_fork(in_child);
}

static void in_parent(void)
{
	if (fork_is_a_call) {
		after_fork(false);
		call_end();
	}
}

static void in_child(void)
{
	owner_of_memory = getpid();
	if (!fork_is_a_call)
		return;
	hub_forget();
	connections_forget();
	call_forget_others();
	edges_forget();
	pollers_after_fork_in_child();
	after_fork(true);
	files_recount();
	call_end();
}

/* The environment is read now, since a program may clear it. */
CONSTRUCTOR(RANK_SDP) static void follow_forks(void)
{
	owner_of_memory = getpid();
	sockets_enabled();
	pthread_atfork(before_fork, in_parent, in_child);
}

/* Each round is a call of its own, so that the program's signal handlers still run. */
static void linger(bool (*done)(void), uint64_t timeout_ns)
{
	uint64_t start_ns = clock_now_ns();
	uint64_t waited_ns = 0;
	bool finished = false;

	while (!finished && waited_ns <= timeout_ns && call_begin()) {
		struct wait wait = {
			.timeout_ns = MIN(50 * MICROSECOND + waited_ns / 4, 50 * MILLISECOND),
			.spin = adapter_is_running(),
			.firm = true,
		};

		call_progress();
		finished = done();
		if (!finished)
			call_wait(&wait);
		call_end();
		waited_ns = clock_now_ns() - start_ns;
	}
}

void sockets_flush(void)
{
	if (!sockets_memory_is_borrowed())
		linger(connections_settled, LINGER);
}

static bool no_loans(void)
{
	return !loans_remain();
}

static bool no_bridges(void)
{
	return !bridges_remain();
}

/* Other threads may be using the descriptors still, so each is left open on a dead socket. */
static void close_sockets(void)
{
	int dead = -1;

	for (int fd = 0; fd <= load_relaxed(&sockets_highest); fd++) {
		enum file_kind kind = sockets_kind(fd);

		if (kind == FILE_STREAM) {
			socket_of(file_at(fd))->connection->owner = NULL;
			connection_shutdown(socket_of(file_at(fd))->connection, SHUT_WR);
		} else if (kind == FILE_BRIDGED) {
			dead = dead < 0 ? NEXT(socket)(AF_UNIX, SOCK_STREAM, 0) : dead;
			NEXT(dup2)(dead, fd);
		}
		if (kind == FILE_BRIDGED || kind == FILE_LISTENER || kind == FILE_INHERITED)
			file_detach(fd);
	}
}

static void step(void (*action)(void))
{
	if (call_begin()) {
		action();
		call_end();
	}
}

static bool has_bridged_socket(void)
{
	for (int fd = 0; fd <= load_relaxed(&sockets_highest); fd++)
		if (sockets_kind(fd) == FILE_BRIDGED)
			return true;
	return false;
}

void sockets_exit(bool flush_stdio)
{
	if (sockets_memory_is_borrowed())
		return;
	/* This is the flush that exit() makes after destructors. It takes no lock and closes
	 * nothing. */
	if (flush_stdio && has_bridged_socket())
		fcloseall();
	linger(no_loans, CLAIM_GRACE);
	step(loans_recall);
	call_begin_exit();
	step(close_sockets);
	step(bridges_finish);
	linger(no_bridges, NEVER);
	step(connections_finish);
	linger(connections_finished, LINGER);
}

DESTRUCTOR(RANK_SDP) static void finish(void)
{
	if (sockets_in_use())
		sockets_exit(true);
}
