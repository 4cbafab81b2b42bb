/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/sockets/moving.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "stack/abi/sockets/call.h"
#include "stack/abi/sockets/epoll.h"
#include "stack/abi/sockets/watching.h"
#include "stack/base/clock.h"
#include "stack/base/descriptor.h"
#include "stack/base/next.h"
#include "stack/sdp/knock.h"
#include "stack/sdp/ports.h"
#include "stack/sdp/tenure.h"
#include "stack/sdp/unseen.h"

/* A stream is busy after 256 calls, or 1 MiB, in this long. Each return doubles that, thrice. */
#define BUSY_ACTIVITY 256U
#define BYTES_PER_CALL 4096
#define BUSY_PERIOD (2 * SECOND)
#define BUSY_SHIFT_MAX 3U
/* With --sdp=only it moves again at its next use, this many times. */
#define PROMPT_RETURNS 2
/* After this many calls in vain, the other end is unlikely to come. */
#define HOPEFUL_CALLS 7
/* A process that closes a copy of a descriptor is without its locks for less than this. */
#define ORPHAN_PATIENCE SECOND
/* A process that has a stream moved gives it up, or its peer on this host does, within these. */
#define OWNER_PATIENCE (100 * MILLISECOND)
#define STAND_BY_PATIENCE (2 * SECOND)
/* How long a close waits for its bytes to be back on TCP, and for a peer to let go of its socket.
 */
#define CLOSE_PATIENCE SECOND
#define TWIN_PATIENCE (20 * MILLISECOND)
/* With --sdp=only, a close waits this long for the peer to read, or to be met. */
#define LINGER_FOR_READER (20 * MILLISECOND)
#define LINGER_FOR_MEETING (200 * MILLISECOND)
#define LINGER_STEP (50 * MICROSECOND)
/* How long a first use waits for the ends to meet, on one host, when the client insists. */
#define MEETING_PATIENCE (20 * MILLISECOND)

unsigned int moving_paused;
static bool has_own_allocator;

static struct socket *socket_owning(struct owner *owner)
{
	return container_of(owner, struct socket, owner);
}

static bool is_only(void)
{
	return settings_get()->sdp == SDP_ONLY;
}

static bool may_move(struct owner *owner, enum direction direction)
{
	const struct socket *socket = socket_owning(owner);

	return socket->file.needs & NEED_SERVICE && !socket->file.in_kernel[direction] &&
	       !items_in_kernel(socket, events_of_direction(direction));
}

static int lasting_fd(const struct socket *socket)
{
	return socket->detour && socket->detour->taken ? socket->detour->fd : socket_fd(socket);
}

static void follow_attendance(struct socket *socket)
{
	bool attended = socket->detour && detour_is_attended(socket->detour);

	if (attended == !!(socket->file.needs & NEED_SERVICE))
		return;
	if (attended)
		socket->file.needs |= NEED_SERVICE;
	waiters_expect(attended ? 1 : -1);
	watch_socket(socket, attended ? lasting_fd(socket) : -1);
	items_follow(socket, attended);
	/* Last, since a child of vfork() takes it as leave to go on. */
	if (!attended)
		socket->file.needs &= ~(unsigned int)NEED_SERVICE;
}

/*
 * A fork or a new option can end a detour before its first byte. The end that did not cause that
 * may be in a wait that no change wakes, so it begins anew from here.
 */
static void end_detour(struct socket *socket)
{
	struct detour *detour = socket->detour;
	bool was_called = detour->has_met || (detour->taken && socket->role == TCP_ROLE_SERVER);
	bool stays = !detour->departure && !socket->bequeathed;

	socket->owed = socket->owed && !socket->activity && (was_called || moving_paused) &&
		       socket->returns < PROMPT_RETURNS && detours_have_room();
	socket->reason = detour->reason;
	socket->returns += detour->taken;
	socket->own_hop_limit = socket->own_hop_limit ?: detour->own_hop_limit;
	socket->joined = socket->bequeathed = false;
	socket->expects_mark =
		detour_expects_mark(detour) || (socket->expects_mark && !detour->marks_taken);
	socket->activity = 0;
	socket->counted_from_ns = clock_now_ns();
	socket->hopeless = socket->pinned;
	socket->file.needs |= NEED_FIRST_USE;
	socket->detour = NULL;
	follow_attendance(socket);
	detour_close(detour);
	if (socket->owed && stays)
		socket_seek(socket, HASTE_EXPECTS);
	file_release(&socket->file);
}

static void drop_stale_descriptors(struct socket *socket, uint64_t identity)
{
	for (int fd = socket->file.fd, next; fd >= 0; fd = next) {
		next = file_next_descriptor(fd);
		if (tcp_identity(fd) != identity)
			file_detach(fd, false);
	}
}

static void on_change(struct owner *owner, unsigned int events)
{
	struct socket *socket = socket_owning(owner);
	struct detour *detour = socket->detour;

	if (likely(events != POLLNVAL)) {
		waiters_wake(socket->file.bit);
		items_tell(socket, events);
	}
	if (likely(!(events & (POLLMSG | POLLNVAL | POLLHUP))) || !detour)
		return;
	if (events & POLLNVAL)
		drop_stale_descriptors(socket, detour->identity);
	if (detour->has_met) {
		if (!socket->has_met)
			count_shared(socket->role == TCP_ROLE_CLIENT ? COUNTER_SDP_CONNECTED
								     : COUNTER_SDP_ACCEPTED,
				     1);
		socket->has_met = true;
	}
	if (detour->state == DETOUR_OVER) {
		end_detour(socket);
		return;
	}
	follow_attendance(socket);
	detour_advance(detour);
}

void socket_init(struct socket *socket)
{
	socket->file.needs = NEED_FIRST_USE;
	socket->owner = (struct owner){on_change, may_move};
	socket->kept_fd = socket->watched_fd = -1;
	socket->reason = "it has not been busy";
}

bool socket_check(struct socket *socket, int fd)
{
	if (likely(!(load_relaxed(&socket->file.needs) & NEED_SERVICE)))
		return true;
	if (likely(detour_check(socket->detour, fd)))
		return true;
	if (!sockets_memory_is_borrowed())
		file_detach(fd, false);
	return false;
}

static bool is_standard_io(const struct socket *socket)
{
	int fd = socket->file.fd;

	while (fd > STDERR_FILENO)
		fd = file_next_descriptor(fd);
	return fd >= 0;
}

/* For a stream that came from another process, either port may be the server's. */
static bool has_listed_port(const struct socket *socket, const struct tcp_ends *ends)
{
	return (socket->role != TCP_ROLE_CLIENT &&
		sdp_takes_port(settings_get(), ends->local.port)) ||
	       (socket->role != TCP_ROLE_SERVER &&
		sdp_takes_port(settings_get(), ends->remote.port));
}

void sockets_expect_own_allocator(void)
{
	has_own_allocator = true;
}

static const char *find_hindrance(struct socket *socket, bool presumes)
{
	struct tcp_ends ends;

	if (!tcp_read_ends(socket->file.fd, &ends))
		return "it is not connected";
	if (!has_listed_port(socket, &ends))
		return "its port is not in --sdp-ports";
	if (is_standard_io(socket))
		return "it is standard input or output";
	if (has_own_allocator && !is_only())
		return "the program has its own malloc()";
	unseen_search_mappings();
	if (unseen_reads())
		return unseen_reads();
	if (!presumes && !socket->waited && NEXT(fcntl)(socket->file.fd, F_GETFL) & O_NONBLOCK)
		return "the program waits for it past the C library";
	return items_find_hindrance(socket);
}

static void answer_knocks(struct socket *listener)
{
	struct tcp_ends ends;

	tcp_read_ends(listener->file.fd, &ends);
	listener->defers = tcp_option(listener->file.fd, IPPROTO_TCP, TCP_DEFER_ACCEPT);
	/* After a shutdown, listen() chooses an ephemeral port anew. */
	if (listener->knocks && listener->knocked_port != ends.local.port) {
		cm_destroy(listener->knocks);
		listener->knocks = NULL;
	}
	listener->knocked_port = ends.local.port;
	if (!listener->knocks && sdp_takes_port(settings_get(), ends.local.port))
		knocks_listen(ends.local.port, &listener->defers, &listener->knocks);
}

bool tcp_needs_port(void)
{
	return settings_get() && (settings_get()->pci || settings_get()->vdev);
}

/* To call and then hang up is the one thing that can be said to a peer that has not been met. */
static void hang_up_on_client(struct socket *socket, const char *reason)
{
	if (detour_open(socket->file.fd, socket->role, HASTE_NONE, &socket->owner, &socket->detour))
		return;
	socket->file.references++;
	detour_decline(socket->detour, reason);
}

void socket_seek(struct socket *socket, enum detour_haste haste)
{
	const char *hindrance;

	if (socket->pinned || moving_paused || socket->file.fd < 0)
		return;
	if (socket->detour) {
		items_find_hindrance(socket);
		detour_call(socket->detour);
		socket->hopeless = socket->detour->calls > HOPEFUL_CALLS;
		return;
	}
	hindrance = find_hindrance(socket, haste);
	socket->owed = haste >= HASTE_EXPECTS && !hindrance;
	if (!hindrance) {
		socket->sought = true;
		hindrance = detour_open(socket->file.fd, socket->role, haste, &socket->owner,
					&socket->detour);
	}
	if (hindrance && haste == HASTE_EXPECTS && socket->role == TCP_ROLE_SERVER)
		hang_up_on_client(socket, hindrance);
	socket->hopeless = hindrance;
	socket->reason = hindrance ?: socket->reason;
	socket->file.references += !hindrance;
	hub_serve();
}

static enum detour_haste choose_haste(const struct socket *socket)
{
	struct tcp_ends ends;

	if (socket->owed && !socket->activity)
		return socket->role == TCP_ROLE_CLIENT && !socket->has_met ? HASTE_INSISTS
									   : HASTE_EXPECTS;
	if (socket->used || socket->role == TCP_ROLE_CLIENT)
		return HASTE_NONE;
	if (knocks_any() && tcp_read_ends(socket->file.fd, &ends) && knocks_take(&ends))
		return HASTE_EXPECTS;
	return is_only() ? HASTE_WATCHES : HASTE_NONE;
}

/* Until then, the client's bytes are held back: they come late, and end with their writer. */
static void await_meeting(struct socket *socket)
{
	uint64_t limit_ns = clock_now_ns() + MEETING_PATIENCE;

	while (socket->detour && socket->detour->near && clock_now_ns() < limit_ns &&
	       !stream_heard(&socket->detour->stream, NOTICE_READY) && socket->detour->haste)
		call_pause(&socket->file, MILLISECOND);
}

/* Unless it is `firm`, it leaves the stream barred if the process that has it does not answer. */
static void join(struct socket *socket, bool firm)
{
	uint64_t owned_ns = 0;

	while (socket->shared && !socket->joined && socket->file.fd >= 0 &&
	       !(socket->detour && socket->detour->taken)) {
		uint64_t identity = tcp_identity(socket->file.fd);
		enum tenure_state state = identity ? tenure_join(socket->file.fd) : TENURE_JOINED;
		uint64_t now_ns = clock_now_ns();

		socket->joined = state == TENURE_JOINED;
		socket->barred_ns = socket->barred_ns ?: now_ns;
		if (state != TENURE_ORPHANED || !owned_ns)
			owned_ns = now_ns;
		if (!firm && !socket->joined && state != TENURE_ORPHANED &&
		    now_ns - socket->barred_ns >
			    (state == TENURE_TAKEN ? OWNER_PATIENCE : STAND_BY_PATIENCE))
			return;
		if (now_ns - owned_ns > ORPHAN_PATIENCE) {
			tcp_reset(socket->file.fd);
			tenure_clear(socket->file.fd);
		} else if (!socket->joined) {
			call_pause(NULL, MILLISECOND);
		}
	}
	socket->barred_ns = 0;
}

static void use_first(struct socket *socket)
{
	enum detour_haste haste;

	watching_start();
	if (tcp_needs_port())
		adapter_start();
	if (socket->file.kind == FILE_LISTENER) {
		knocks_prepare();
		answer_knocks(socket);
		return;
	}
	join(socket, false);
	if (socket->barred_ns)
		return;
	socket->used = socket->used || (socket->shared && tenure_has_begun(socket->file.fd));
	haste = choose_haste(socket);
	if (!socket->counted_from_ns)
		socket->counted_from_ns = clock_now_ns();
	if (haste || (socket->used && is_only() && socket->returns <= PROMPT_RETURNS))
		socket_seek(socket, haste);
	socket->used = true;
	if (haste == HASTE_EXPECTS || (haste == HASTE_INSISTS && socket->shared))
		await_meeting(socket);
}

void socket_count(struct socket *socket, size_t bytes)
{
	unsigned int activity = load_relaxed(&socket->activity) + 1 +
				(unsigned int)MIN(bytes / BYTES_PER_CALL, UINT16_MAX);

	store_relaxed(&socket->activity, activity);
	if (unlikely(activity >= BUSY_ACTIVITY
					 << MIN(load_relaxed(&socket->returns), BUSY_SHIFT_MAX)))
		socket->file.needs |= NEED_LOOK;
}

void socket_engage(struct socket *socket)
{
	unsigned int needs = load_relaxed(&socket->file.needs) & (NEED_FIRST_USE | NEED_LOOK);
	uint64_t now_ns;
	bool is_busy;

	if (likely(!needs) || socket->file.fd < 0 || sockets_memory_is_borrowed())
		return;
	if (needs & NEED_FIRST_USE)
		use_first(socket);
	if (socket->barred_ns)
		return;
	socket->file.needs &= ~needs;
	if (!(needs & NEED_LOOK) || socket->file.kind != FILE_STREAM)
		return;
	now_ns = clock_now_ns();
	is_busy =
		now_ns - socket->counted_from_ns < BUSY_PERIOD * (socket->activity / BUSY_ACTIVITY);
	socket->counted_from_ns = now_ns;
	socket->activity = 0;
	if (is_busy)
		socket_seek(socket, HASTE_NONE);
}

void socket_restore_hop_limit(struct socket *socket)
{
	struct tcp_ends ends;

	if (!socket->own_hop_limit)
		return;
	if (socket->detour && socket->detour->own_hop_limit)
		socket->detour->own_hop_limit = socket->own_hop_limit;
	else if (tcp_read_ends(socket->file.fd, &ends))
		tcp_swap_hop_limit(socket->file.fd, &ends.remote.address, socket->own_hop_limit);
	socket->own_hop_limit = 0;
}

void socket_share(struct socket *socket)
{
	socket_restore_hop_limit(socket);
	/* The next owner could not move it for as long as this process counted as a user. */
	if (socket->joined && !socket->detour && !socket->pinned && !is_standard_io(socket) &&
	    !socket->file.in_kernel[DIRECTION_IN] && !socket->file.in_kernel[DIRECTION_OUT]) {
		tenure_leave(socket->file.fd);
		socket->joined = false;
	}
	socket->shared = true;
	socket->file.needs |= NEED_FIRST_USE;
	/* It would be told of the marks by which another process moved the stream. */
	if (items_want_urgent_data(socket) && !socket->detour)
		tenure_join(socket->file.fd);
}

void socket_join(struct socket *socket)
{
	join(socket, true);
}

/*
 * The owner of a quiet stream is slow to answer, and a program counts on a write that TCP has room
 * for. One that is refused waits for an edge, which the kernel would see no cause to give.
 */
bool socket_await_owner(struct socket *socket, enum direction direction)
{
	if (direction == DIRECTION_OUT && clock_now_ns() - socket->barred_ns < STAND_BY_PATIENCE) {
		call_pause(NULL, MILLISECOND);
		return true;
	}
	tcp_repeat_edges(socket_fd(socket));
	return false;
}

void socket_evict(struct socket *socket, enum departure departure, const char *reason)
{
	if (!socket->detour)
		return;
	detour_check(socket->detour, socket->detour->fd);
	detour_depart(socket->detour, departure, reason);
	hub_serve();
}

void socket_settle(struct socket *socket, const char *reason)
{
	moving_paused++;
	socket_evict(socket, DEPARTURE_HANDS_OVER, reason);
	while (socket->detour)
		call_pause(&socket->file, SECOND);
	socket_join(socket);
	socket->reason = socket->pinned ? socket->reason : reason;
	moving_paused--;
}

void socket_decline(struct socket *socket, const char *reason)
{
	if (!socket->detour && choose_haste(socket) == HASTE_EXPECTS)
		hang_up_on_client(socket, reason);
	socket->used = true;
	socket->owed = false;
	socket_settle(socket, reason);
}

void socket_linger(struct socket *socket)
{
	uint64_t since_ns = 0;
	size_t before = 0;
	size_t left;

	while (socket->detour && !socket->detour->reason && is_only() &&
	       (left = detour_unconsumed(socket->detour))) {
		if (left != before)
			since_ns = clock_now_ns();
		before = left;
		if (clock_now_ns() - since_ns >
		    (socket->detour->output == OUTPUT_SDP ? LINGER_FOR_READER : LINGER_FOR_MEETING))
			return;
		call_pause(&socket->file, LINGER_STEP);
	}
}

void socket_see_off(struct socket *socket, int fd)
{
	uint64_t start_ns = socket->detour || socket->has_met ? clock_now_ns() : 0;

	hub_serve();
	while (socket->detour && clock_now_ns() - start_ns < CLOSE_PATIENCE)
		call_pause(&socket->file, CLOSE_PATIENCE);
	/* A reset frees the port at once. */
	while (socket->has_met && clock_now_ns() - start_ns < TWIN_PATIENCE &&
	       tcp_close_resets(fd) && tenure_is_stood_by(fd))
		call_pause(NULL, LINGER_STEP);
}

void socket_conclude(struct socket *socket)
{
	count_shared(COUNTER_SDP_FALLBACKS, socket->sought && !socket->has_met);
	socket->sought = false;
}

void socket_lose_descriptor(struct socket *socket, int fd, bool still_open)
{
	struct detour *detour = socket->detour;

	if (socket->joined) {
		socket->joined = false;
		socket->file.needs |= NEED_FIRST_USE;
	}
	if (detour && !detour->taken && detour->fd == fd)
		detour->fd = socket->file.fd;
	if (detour && detour->known_fd == fd)
		detour->known_fd = -1;
	if (socket->file.fd < 0) {
		/* As in the kernel, the socket outlives its descriptors while a call uses it. */
		bool is_used = socket->file.references > 1U + !!detour + socket->closing;

		socket_conclude(socket);
		if (still_open && (socket->shared || socket->has_met))
			tenure_drop_stray(fd);
		if (is_used && still_open)
			socket->kept_fd = descriptor_keep(NEXT(fcntl)(fd, F_DUPFD_CLOEXEC, 0));
		if (detour && detour->taken)
			detour_check(detour, detour->fd);
		if (detour)
			detour_depart(detour,
				      socket->shared || is_used ? DEPARTURE_HANDS_OVER
								: DEPARTURE_CLOSES,
				      "it was closed");
	}
	if (socket->watched_fd == fd)
		watch_socket(socket, lasting_fd(socket));
}

void moving_forget(void)
{
	moving_paused = 0;
	list_for_each(node, &all_files) {
		struct file *file = container_of(node, struct file, node);
		struct socket *socket = socket_of(file);

		if (file->kind == FILE_EPOLL)
			continue;
		file->needs = NEED_FIRST_USE;
		socket->detour = NULL;
		socket->knocks = NULL;
		socket->kept_fd = socket->watched_fd = -1;
		socket->joined = socket->sought = socket->has_met = socket->bequeathed = false;
		socket->returns = socket->activity = 0;
		socket->barred_ns = 0;
	}
}
