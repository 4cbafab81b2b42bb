/* SPDX-License-Identifier: BSD-3-Clause */
/* The sockets through the life of a process: its start, its children, and its end. */
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "stack/abi/sockets/call.h"
#include "stack/abi/sockets/confinement.h"
#include "stack/abi/sockets/epoll.h"
#include "stack/abi/sockets/moving.h"
#include "stack/abi/sockets/watching.h"
#include "stack/base/clock.h"
#include "stack/base/fork.h"
#include "stack/base/log.h"
#include "stack/base/next.h"
#include "stack/base/settings.h"
#include "stack/base/signals.h"
#include "stack/sdp/parking.h"
#include "stack/sdp/tenure.h"
#include "stack/sdp/unseen.h"

/* How long an exit and a fork wait for peers on other hosts to take their streams back. */
#define EXIT_PATIENCE (2 * SECOND)
#define FORK_PATIENCE SECOND
/* How long it keeps an owned port open for a peer that takes none of TCP's last bytes. */
#define PORT_PATIENCE (10 * SECOND)
#define HANDED_OVER "another process was given it"

static pid_t owner_of_memory;
/* On a page that every child finds wiped. Only the handler of fork() knows enough to set it. */
static atomic_bool *live;
static THREAD_LOCAL bool fork_is_a_call;
static uint64_t exit_limit_ns;
static uint64_t fork_limit_ns;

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

bool sockets_are_live(void)
{
	return live && load_relaxed(live);
}

bool sockets_memory_is_borrowed(void)
{
	return owner_of_memory && owner_of_memory != getpid();
}

static void hand_over(struct socket *socket)
{
	/* One that has not been used here is left as it is, so that its next owner can hurry. */
	socket_settle(socket, socket->used ? HANDED_OVER : socket->reason);
	socket_share(socket);
	socket->passed_on = true;
}

static void give_up_if_wanted(struct socket *socket)
{
	if (!atomic_exchange(&socket->wanted, false))
		return;
	socket->joined = false;
	socket_evict(socket, DEPARTURE_HANDS_OVER, HANDED_OVER);
}

static void give_up_wanted(struct task *task UNUSED)
{
	hub_lock();
	streams_each(give_up_if_wanted);
	hub_unlock();
}

/* A child of vfork() has other descriptors and locks, so its parent's control thread does it. */
static void ask_parent_for(struct socket *socket)
{
	static struct task giving = {.run = give_up_wanted};
	int error = errno;

	socket->shared = socket->passed_on = true;
	socket->file.needs |= NEED_FIRST_USE;
	if (socket->file.needs & NEED_SERVICE) {
		socket->wanted = true;
		reactor_schedule(&giving, 0);
	}
	for (unsigned int returns = socket->returns; socket->file.needs & NEED_SERVICE &&
						     socket->returns == returns &&
						     getppid() == owner_of_memory;)
		usleep(200);
	errno = error;
}

void sockets_hand_over(int fd)
{
	enum file_kind kind = sockets_kind(fd);
	struct file *file = file_at(fd);
	struct socket *socket;

	if (!file || kind == FILE_LISTENER || !sockets_are_live())
		return;
	if (kind == FILE_EPOLL) {
		holders_lose_count(&poller_of(file)->holders);
	} else if (sockets_memory_is_borrowed()) {
		ask_parent_for(socket_of(file));
	} else if ((socket = call_begin_on_stream(fd))) {
		hand_over(socket);
		call_end();
	}
}

void sockets_promise(int fd)
{
	struct socket *socket = call_begin_on_stream(fd);

	if (socket) {
		socket->promised = true;
		call_end();
	} else {
		sockets_hand_over(fd);
	}
}

static bool is_inherited(int fd)
{
	return !NEXT(fcntl)(fd, F_GETFD);
}

void sockets_before_spawn(bool copies_all)
{
	int error = errno;

	for (int fd = 0; fd <= load_relaxed(&sockets_highest); fd++) {
		struct file *file = sockets_kind(fd) == FILE_STREAM ? file_at(fd) : NULL;

		if (file ? copies_all || socket_of(file)->promised || is_inherited(fd)
			 : sockets_kind(fd) == FILE_EPOLL && !copies_all && is_inherited(fd))
			sockets_hand_over(fd);
	}
	if (copies_all && !sockets_memory_is_borrowed() && call_begin()) {
		pollers_share();
		call_end();
	}
	errno = error;
}

static void decline_if_unused(struct socket *socket)
{
	if (!socket->used && socket->file.fd >= 0)
		socket_decline(socket, HANDED_OVER);
}

void sockets_before_going_unseen(void)
{
	if (!sockets_memory_is_borrowed() && call_begin()) {
		streams_each(decline_if_unused);
		call_end();
	}
	sockets_before_spawn(true);
}

static void evict_for_exec(struct socket *socket)
{
	socket_evict(socket, DEPARTURE_HANDS_OVER, "the program was about to end");
}

static void evict_for_exit(struct socket *socket)
{
	if (socket->shared || socket->has_met)
		tenure_drop_stray(socket->file.fd);
	socket_evict(socket, socket->shared ? DEPARTURE_HANDS_OVER : DEPARTURE_CLOSES,
		     "the program was about to end");
}

static void await_end(struct socket *socket)
{
	while (socket->detour && (socket->bequeathed || clock_now_ns() < exit_limit_ns)) {
		call_pause(&socket->file, 10 * MILLISECOND);
		if (!socket->detour)
			exit_limit_ns = clock_now_ns() + EXIT_PATIENCE;
	}
	socket_conclude(socket);
}

static void linger_for_end(struct socket *socket)
{
	if (clock_now_ns() < exit_limit_ns)
		socket_linger(socket);
}

static void pause_streams(bool executes)
{
	if (!sockets_memory_is_borrowed() && call_begin()) {
		moving_paused++;
		exit_limit_ns = clock_now_ns() + EXIT_PATIENCE / 2;
		streams_each(linger_for_end);
		streams_each(executes ? evict_for_exec : evict_for_exit);
		call_end();
	}
	if (executes)
		sockets_before_spawn(false);
	if (!sockets_memory_is_borrowed() && call_begin()) {
		exit_limit_ns = clock_now_ns() + EXIT_PATIENCE;
		streams_each(await_end);
		call_end();
	}
}

void sockets_pause(bool executes)
{
	pause_streams(executes);
	if (sockets_are_live() && !sockets_memory_is_borrowed() && !signals_are_held())
		parking_await();
}

void sockets_resume(void)
{
	if (!sockets_memory_is_borrowed() && call_begin()) {
		moving_paused -= moving_paused > 0;
		call_end();
	}
}

/* Other threads may be using the descriptors still, so each is left open on nothing. */
static void close_streams(void)
{
	int nothing = NEXT(open)("/dev/null", O_RDWR | O_CLOEXEC);

	for (int fd = 0; fd <= load_relaxed(&sockets_highest); fd++) {
		if (sockets_kind(fd) == FILE_STREAM && tcp_identity(fd)) {
			file_detach(fd, true);
			NEXT(dup2)(nothing, fd);
		}
	}
}

/* The port may close with this process, so the kernel's last bytes and FINs must leave first. */
static void drain_port(bool flush_stdio)
{
	uint64_t since_ns = clock_now_ns();
	uint64_t least = UINT64_MAX;
	uint64_t left;

	/* This is the flush that exit() makes after destructors. It takes no lock and closes
	 * nothing. */
	if (flush_stdio)
		fcloseall();
	if (!call_begin())
		return;
	close_streams();
	while ((left = tcp_orphaned_bytes()) && clock_now_ns() - since_ns < PORT_PATIENCE) {
		if (left < least)
			since_ns = clock_now_ns();
		least = MIN(least, left);
		call_pause(NULL, MILLISECOND);
	}
	call_end();
}

void sockets_exit(bool flush_stdio)
{
	sockets_pause(false);
	if (tcp_needs_port() && adapter_is_running() && !sockets_memory_is_borrowed())
		drain_port(flush_stdio);
}

void sockets_stop(void)
{
	pause_streams(true);
	sockets_before_going_unseen();
	*live = false;
	sockets_highest = -1;
}

static const char *reason_for_all;

static void settle(struct socket *socket)
{
	if (socket->detour)
		socket_settle(socket, reason_for_all);
}

void sockets_settle_all(const char *reason)
{
	if (!sockets_memory_is_borrowed() && call_begin()) {
		reason_for_all = reason;
		streams_each(settle);
		call_end();
	}
}

void sockets_expect_io_uring(void)
{
	unseen_reads_expect(UNSEEN_RING);
	sockets_settle_all(UNSEEN_RING);
}

void sockets_expect_code(bool reads_unseen)
{
	unseen_code_expect();
	if (reads_unseen)
		unseen_reads_expect(UNSEEN_CALLS);
	if (sockets_are_live())
		unseen_search_libraries();
	if (unseen_reads() && adapter_is_running())
		sockets_settle_all(unseen_reads());
}

/* A compiler makes more all the time, and the sweep finds that. */
void sockets_expect_made_code(void)
{
	static atomic_bool has_made_some;

	if (!sockets_are_live() || atomic_exchange(&has_made_some, true))
		return;
	if (adapter_is_running())
		sockets_settle_all("the program began to make code");
	unseen_code_expect();
}

static void evict_for_fork(struct socket *socket)
{
	socket_evict(socket, DEPARTURE_NONE, "the program forked");
}

/* A proof that is broken off may need TCP to send a packet again, though the peer is running. */
static bool may_return_soon(const struct detour *detour)
{
	return detour->input != INPUT_LEFTOVER &&
	       (detour->leaving <= LEAVING_SWEEPS || detour->input == INPUT_PROVING ||
		detour->output == OUTPUT_PROVING);
}

/*
 * A child waits at its first use for a stream that is still on its way back, but would lose it if
 * the parent were killed. This does not spin, since the CM's other users are locked for the fork.
 */
static void share_with_child(struct socket *socket)
{
	while (socket->detour && may_return_soon(socket->detour) &&
	       clock_now_ns() < fork_limit_ns) {
		call_wait(&(struct wait){
			.files = socket->file.bit, .timeout_ns = MILLISECOND, .firm = true});
		call_progress();
		if (socket->detour)
			detour_check(socket->detour, socket->detour->fd);
		hub_serve();
	}
	if (socket->detour && !stream_unread(&socket->detour->stream))
		socket_evict(socket, DEPARTURE_HANDS_OVER, "the program forked");
	socket->bequeathed = socket->detour;
	socket_share(socket);
}

static void before_fork(void)
{
	fork_is_a_call = call_begin();
	if (!fork_is_a_call)
		return;
	moving_paused++;
	fork_limit_ns = clock_now_ns() + FORK_PATIENCE;
	streams_each(evict_for_fork);
	streams_each(share_with_child);
	pollers_share();
	moving_paused--;
}

static void in_parent(void)
{
	if (fork_is_a_call)
		call_end();
}

static void in_child(void)
{
	owner_of_memory = getpid();
	if (!fork_is_a_call)
		return;
	*live = true;
	hub_forget();
	detours_forget();
	parking_forget();
	call_forget_others();
	watching_forget();
	moving_forget();
	pollers_forget();
	files_recount();
	call_end();
}

static void adopt_inherited(void)
{
	DIR *folder = NEXT(opendir)("/proc/self/fd");
	const struct dirent *entry;

	while (folder && (entry = NEXT(readdir)(folder)))
		if (entry->d_name[0] != '.')
			sockets_adopt((int)strtol(entry->d_name, NULL, 10));
	if (folder)
		NEXT(closedir)(folder);
}

/* The environment is read now, since a program may clear it. */
CONSTRUCTOR(RANK_SDP) static void start(void)
{
	int error = errno;
	void *page;

	owner_of_memory = getpid();
	pthread_atfork(before_fork, in_parent, in_child);
	if (!sockets_enabled())
		return;
	log_spares_streams = true;
	page = mmap(NULL, sizeof(*live), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
		    0);
	if (page != MAP_FAILED && !madvise(page, sizeof(*live), MADV_WIPEONFORK)) {
		live = page;
		*live = true;
		unseen_search_libraries();
		adopt_inherited();
		confinement_heed_limits();
	}
	errno = error;
}

DESTRUCTOR(RANK_SDP) static void finish(void)
{
	if (sockets_in_use())
		sockets_exit(true);
}
