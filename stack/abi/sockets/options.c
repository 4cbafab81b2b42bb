/* SPDX-License-Identifier: BSD-3-Clause */
/* The calls that change a stream or ask about it. The kernel answers, with our bytes counted in. */
#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include "stack/abi/sockets/call.h"
#include "stack/abi/sockets/moving.h"
#include "stack/base/clock.h"
#include "stack/base/next.h"
#include "stack/sdp/tenure.h"

static bool output_is_away(const struct socket *socket)
{
	return socket->detour && socket->detour->output != OUTPUT_TCP &&
	       socket->detour->output != OUTPUT_DONE;
}

/*
 * A peer on another host may owe an answer first, for which the sweep limits the wait. Meanwhile
 * the detour may end, and another thread begin a new one.
 */
static void return_output(struct socket *socket)
{
	while (output_is_away(socket)) {
		detour_return_output(socket->detour);
		hub_serve();
		if (output_is_away(socket))
			call_pause(&socket->file, 10 * MILLISECOND);
	}
}

int sockets_shutdown(int fd, int how)
{
	struct socket *socket =
		how >= SHUT_RD && how <= SHUT_RDWR ? call_begin_on_stream(fd) : NULL;
	bool was_connected;
	int result;

	if (!socket)
		return SOCKETS_PASS;
	was_connected =
		socket->file.needs & NEED_SERVICE && socket->detour->view.phase != PHASE_CLOSED;
	socket_join(socket);
	if (how != SHUT_RD)
		socket_linger(socket);
	if (how == SHUT_WR) {
		return_output(socket);
	} else if (socket->detour && socket->detour->input != INPUT_LEFTOVER) {
		socket_evict(socket, how == SHUT_RDWR ? DEPARTURE_CLOSES : DEPARTURE_NONE,
			     "it was shut down");
		socket_settle(socket, "it was shut down");
	}
	result = NEXT(shutdown)(socket_fd_of_call(socket, fd), how) ? -errno : 0;
	call_end();
	/* A reset that came while the stream went back is for the next read or write to tell. */
	return result == -ENOTCONN && was_connected ? 0 : result;
}

static bool is_tos(int level, int name)
{
	return (level == IPPROTO_IP && name == IP_TOS) ||
	       (level == IPPROTO_IPV6 && name == IPV6_TCLASS);
}

static bool is_hop_limit(int level, int name)
{
	return (level == IPPROTO_IP && (name == IP_TTL || name == IP_MINTTL)) ||
	       (level == IPPROTO_IPV6 && (name == IPV6_UNICAST_HOPS || name == IPV6_MINHOPCOUNT));
}

static void give_back_hop_limits(struct socket *socket)
{
	if (socket->detour && detour_borrows_hop_limits(socket->detour))
		socket_settle(socket, "an option changed");
	socket_restore_hop_limit(socket);
}

/* The window is the send buffer's, and a guard stands in the place of SO_LINGER. */
static bool upsets_output(const struct detour *detour, int level, int name)
{
	return level == SOL_SOCKET &&
	       (name == SO_LINGER
			? detour->guarded
			: output_is_ours(detour) && (name == SO_SNDBUF || name == SO_SNDBUFFORCE));
}

/* Whichever end writes bytes back changes these for a moment, as the sweep does the last two. */
static bool is_borrowed_option(int level, int name)
{
	return (level == IPPROTO_TCP &&
		(name == TCP_NODELAY || name == TCP_NOTSENT_LOWAT || name == TCP_KEEPIDLE)) ||
	       (level == SOL_SOCKET && name == SO_KEEPALIVE);
}

/* It means that no call waits, but the kernel reports it as no limit. */
static bool is_negative_timeout(int level, int name, const void *value, socklen_t length)
{
	struct timeval timeout;

	return level == SOL_SOCKET &&
	       (name == SO_RCVTIMEO || name == SO_SNDTIMEO || name == SO_RCVTIMEO_NEW ||
		name == SO_SNDTIMEO_NEW) &&
	       value && length >= sizeof(timeout) &&
	       guarded_copy(&timeout, value, sizeof(timeout)) && timeout.tv_sec < 0;
}

void sockets_expect_option(int fd, int level, int name, const void *value, socklen_t length)
{
	struct file *file = file_at(fd);

	if (!file || file->kind == FILE_EPOLL || !is_negative_timeout(level, name, value, length))
		return;
	socket_of(file)->never_waits = true;
	sockets_pin(fd, NEVER_WAITS);
}

/* If it returns true, no end writes bytes back until end_between_returns(). */
static bool begin_between_returns(int fd, int level, int name)
{
	struct file *file = file_at(fd);

	if (!is_borrowed_option(level, name) || !file || !(file->needs & NEED_SERVICE) ||
	    !call_begin())
		return false;
	tenure_lock_writing(fd);
	return true;
}

static int end_between_returns(int fd, int failed)
{
	int result = failed ? -errno : 0;

	tenure_unlock_writing(fd);
	call_end();
	return result;
}

int sockets_set_option(int fd, int level, int name, const void *value, socklen_t length)
{
	struct socket *socket;
	const char *reason;
	int word = 0;
	uint8_t tos;
	int result;

	if (begin_between_returns(fd, level, name))
		return end_between_returns(fd, NEXT(setsockopt)(fd, level, name, value, length));
	if (!tcp_option_can_be_obstacle(level, name) && !is_tos(level, name) &&
	    !is_hop_limit(level, name) &&
	    (level != SOL_SOCKET || (name != SO_SNDBUF && name != SO_SNDBUFFORCE)))
		return SOCKETS_PASS;
	socket = call_begin_on_stream(fd);
	if (!socket)
		return SOCKETS_PASS;
	socket_join(socket);
	if (is_hop_limit(level, name))
		give_back_hop_limits(socket);
	if (tcp_option_can_be_obstacle(level, name) && name != SO_LINGER)
		socket->is_special = true;
	/* It must apply to every unread byte, and to no mark or byte that is written back. */
	if (socket->detour && length && value &&
	    guarded_copy(&word, value, MIN(length, sizeof(word))) &&
	    (reason = tcp_obstacle_of_option(level, name, word)))
		socket_settle(socket, reason);
	if (socket->detour && upsets_output(socket->detour, level, name)) {
		socket_evict(socket, DEPARTURE_NONE, "an option changed");
		return_output(socket);
	}
	tos = socket->detour ? tcp_tos(fd, &socket->detour->ends) : 0;
	result = NEXT(setsockopt)(fd, level, name, value, length) ? -errno : 0;
	reason = socket->detour ? tcp_obstacle(fd) : NULL;
	if (socket->detour && socket->detour->state != DETOUR_SEEKING &&
	    tos != tcp_tos(fd, &socket->detour->ends))
		reason = "its type of service changed";
	if (reason && socket->owed)
		socket_settle(socket, reason);
	else if (reason)
		socket_evict(socket, DEPARTURE_NONE, reason);
	call_end();
	return result;
}

int sockets_get_option(int fd, int level, int name, void *value, socklen_t *length)
{
	struct file *file = file_at(fd);
	bool concerns_us = is_hop_limit(level, name) ||
			   (level == SOL_SOCKET && (name == SO_LINGER || name == SO_ERROR) &&
			    file && file->needs & NEED_SERVICE);
	struct socket *socket = concerns_us ? call_begin_on_stream(fd) : NULL;
	int result;

	if (begin_between_returns(fd, level, name))
		return end_between_returns(fd, NEXT(getsockopt)(fd, level, name, value, length));
	if (!socket)
		return SOCKETS_PASS;
	if (is_hop_limit(level, name))
		give_back_hop_limits(socket);
	hub_serve();
	result = NEXT(getsockopt)(fd, level, name, value, length) ? -errno : 0;
	if (!result && name == SO_LINGER && socket->detour && socket->detour->guarded)
		memcpy(value, &socket->detour->linger, MIN(*length, sizeof(struct linger)));
	call_end();
	return result;
}

/* Until it is read, a byte may have to cross again by TCP, and a reset could overtake it. */
static size_t count_bytes(struct detour *detour, unsigned long request)
{
	if (request == SIOCINQ)
		return detour_unread(detour);
	detour->is_asked_after = true;
	return tcp_unacknowledged(detour->fd) + detour_unconsumed(detour);
}

int sockets_ioctl(int fd, unsigned long request, void *argument)
{
	struct socket *socket =
		request == SIOCINQ || request == SIOCOUTQ ? call_begin_on_stream(fd) : NULL;
	int result = SOCKETS_PASS;

	if (!socket)
		return result;
	socket_engage(socket);
	if (socket->file.needs & NEED_SERVICE) {
		detour_catch_up(socket->detour, STREAM_RING);
		call_progress();
	}
	if (socket->file.needs & NEED_SERVICE) {
		int bytes = (int)count_bytes(socket->detour, request);

		result = guarded_copy(argument, &bytes, sizeof(bytes)) ? 0 : -EFAULT;
	}
	call_end();
	return result;
}

/* A process loses its locks with any copy that it closes, and each end of a detour has one. */
void sockets_expect_lock(int fd)
{
	struct file *other = NULL;
	struct tcp_ends ends;
	uint64_t identity;

	sockets_pin(fd, TENURE_LOCKED);
	if (sockets_memory_is_borrowed() || !call_begin())
		return;
	if (file_at(fd) && socket_of(file_at(fd))->has_met && tcp_read_ends(fd, &ends) &&
	    (identity = tcp_find_peer(&ends, &(uid_t){0}, &(bool){false})))
		other = file_of_socket(identity);
	if (other) {
		other->references++;
		socket_settle(socket_of(other), TENURE_LOCKED);
		file_release(other);
	}
	call_end();
}

int sockets_lock(int fd, int command, struct flock *argument)
{
	bool asks = command == F_GETLK || command == F_OFD_GETLK;
	struct flock range;
	struct flock cut;

	if (!guarded_copy(&range, argument, sizeof(range)))
		return SOCKETS_PASS;
	sockets_expect_lock(fd);
	cut = range;
	if (cut.l_start >= 0 && cut.l_start < TENURE_LOCKS_FROM &&
	    (!cut.l_len || cut.l_len > TENURE_LOCKS_FROM - cut.l_start))
		cut.l_len = TENURE_LOCKS_FROM - cut.l_start;
	if (NEXT(fcntl)(fd, command, &cut))
		return -errno;
	if (cut.l_type == F_UNLCK)
		cut.l_len = range.l_len;
	else if (cut.l_len == TENURE_LOCKS_FROM - cut.l_start)
		cut.l_len = 0;
	return !asks || guarded_copy(argument, &cut, sizeof(cut)) ? 0 : -EFAULT;
}
