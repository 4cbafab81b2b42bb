/* SPDX-License-Identifier: BSD-3-Clause */
/* Reading and writing. A stream may leave TCP, or go back to it, in the middle of a call. */
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#include "stack/abi/sockets/call.h"
#include "stack/abi/sockets/epoll.h"
#include "stack/abi/sockets/moving.h"
#include "stack/abi/verbs/channels.h"
#include "stack/base/clock.h"
#include "stack/base/next.h"
#include "stack/base/signals.h"
#include "stack/sdp/tenure.h"

/* The most that Linux moves in one call. */
#define TRANSFER_MAX 0x7ffff000U
/* A longer call is made in steps, or its stream could not move until it was over. */
#define LONG_CALL (1U << 20)
#define STEP_MAX (256U << 10)
#define BULK (16U << 10)
#define FIRST_WAIT (20 * MICROSECOND)
/* A thread streams once it has moved this much in bulk, with no longer pauses between its calls. */
#define STREAK_MIN (1U << 20)
#define STREAK_PAUSE (5 * MICROSECOND)
#define STEP_PARTS 64
#define FILE_STEP (64U << 10)

#define SEND_FLAGS (MSG_DONTWAIT | MSG_NOSIGNAL | MSG_MORE | MSG_EOR)
#define RECEIVE_FLAGS                                                                              \
	(MSG_DONTWAIT | MSG_NOSIGNAL | MSG_PEEK | MSG_WAITALL | MSG_TRUNC | MSG_CMSG_CLOEXEC)

struct progress {
	int fd;
	struct socket *socket;
	enum direction direction;
	struct buffers buffers;
	int flags;
	size_t done;
	bool is_long;
	bool has_urgent_data;
	bool on_tcp; /* the last step was */
	bool knows;  /* whether it blocks, and for how long */
	bool blocks;
	struct wait wait;
};

static THREAD_LOCAL struct {
	size_t bytes;
	uint64_t left_ns;
} streak;

/* Each miss halves it, so that it outlasts a preemption. */
static void streak_begin_call(void)
{
	if (streak.bytes && clock_now_ns() - streak.left_ns > STREAK_PAUSE)
		streak.bytes /= 2;
}

static void streak_end_call(size_t moved)
{
	if (moved >= BULK) {
		streak.bytes = MIN(streak.bytes + moved, 4 * STREAK_MIN);
		streak.left_ns = clock_now_ns();
	} else {
		streak.bytes /= 2;
	}
}

static bool is_streaming(void)
{
	return streak.bytes >= STREAK_MIN;
}

ssize_t sockets_passed(struct passage *passage, ssize_t result)
{
	if (!passage->file)
		return result;
	if (result > 0)
		socket_count(socket_of(passage->file), (size_t)result);
	passage_end(passage);
	return result;
}

static bool minds_marks(const struct progress *transfer)
{
	const struct socket *socket = transfer->socket;

	return transfer->flags & MSG_WAITALL && !transfer->has_urgent_data &&
	       (socket->expects_mark || (socket->detour && detour_expects_mark(socket->detour)));
}

/*
 * Returns 1 if a call that has moved bytes may ask the kernel for more, or else as step() does. An
 * error is for the next call, and a read that finds no bytes would take it. A read also ends at
 * urgent data, but a mark must cut none short.
 */
static int may_go_on(const struct progress *transfer, int fd)
{
	unsigned int events = tcp_events(fd, POLLPRI | POLLRDHUP);

	if (transfer->direction == DIRECTION_OUT)
		return !(events & POLLERR);
	if (tcp_unread(fd) || (events & POLLPRI && minds_marks(transfer)))
		return 1;
	return events ? 0 : -EAGAIN;
}

static ssize_t step_on_tcp(struct progress *transfer, size_t limit)
{
	int fd = socket_fd_of_call(transfer->socket, transfer->fd);
	int flags = (transfer->flags & ~MSG_WAITALL) | MSG_DONTWAIT | MSG_NOSIGNAL;
	struct buffers ahead = transfer->buffers;
	struct iovec parts[STEP_PARTS];
	struct msghdr message = {.msg_iov = parts};
	ssize_t moved;

	/* A mark never lies behind unread bytes. */
	if (minds_marks(transfer) && tcp_events(fd, POLLPRI) & POLLPRI && tcp_unread(fd))
		transfer->has_urgent_data = true;
	if (transfer->done && (moved = may_go_on(transfer, fd)) <= 0)
		return moved;
	ahead.left = MIN(MIN(ahead.left, limit), flags & MSG_PEEK ? SIZE_MAX : STEP_MAX);
	/* A short call goes whole, however many its parts, so that other writers cannot tear it. */
	if (!transfer->done && ahead.left == transfer->buffers.left)
		for (message.msg_iov = (struct iovec *)ahead.part; ahead.left; message.msg_iovlen++)
			ahead.left -= MIN(ahead.left, ahead.part[message.msg_iovlen].iov_len);
	while (ahead.left && message.msg_iovlen < STEP_PARTS) {
		parts[message.msg_iovlen] = buffers_run(&ahead);
		buffers_skip(&ahead, parts[message.msg_iovlen++].iov_len);
	}
	moved = transfer->direction == DIRECTION_OUT ? NEXT(sendmsg)(fd, &message, flags)
						     : NEXT(recvmsg)(fd, &message, flags);
	if (moved <= 0)
		return moved ? -errno : 0;
	buffers_skip(&transfer->buffers, (size_t)moved);
	socket_count(transfer->socket, (size_t)moved);
	if (flags & MSG_PEEK && (size_t)moved == limit)
		moved += (ssize_t)detour_peek_on(transfer->socket->detour, &transfer->buffers);
	if (transfer->direction == DIRECTION_OUT || flags & MSG_PEEK)
		return moved;
	transfer->socket->expects_mark = false;
	if (transfer->socket->detour)
		detour_drained(transfer->socket->detour, (size_t)moved);
	return moved;
}

/* Returns a count, which is 0 if the call must end; or -errno. */
static ssize_t step(struct progress *transfer)
{
	struct socket *socket = transfer->socket;
	ssize_t result = DETOUR_USE_TCP;
	size_t limit = SIZE_MAX;

	if (likely(load_relaxed(&socket->file.needs) & NEED_SERVICE)) {
		struct detour *detour = socket->detour;

		if (transfer->direction == DIRECTION_OUT) {
			result = detour_write(detour, &transfer->buffers);
			/*
			 * What waits for a credit must not wait for the next call too. After a
			 * refusal, this could announce the room before the wait for it began.
			 */
			if (result > 0 && detour->stream.posted < detour->stream.written)
				call_progress();
		} else {
			detour->invites = true;
			result = detour_read(detour, &transfer->buffers, transfer->flags & MSG_PEEK,
					     &limit);
		}
	}
	if (unlikely(socket->barred_ns))
		result = -EAGAIN;
	transfer->on_tcp = result == DETOUR_USE_TCP;
	return transfer->on_tcp ? step_on_tcp(transfer, limit) : result;
}

static bool catches_up(const struct progress *transfer)
{
	return transfer->direction == DIRECTION_IN && transfer->socket->file.needs & NEED_SERVICE &&
	       detour_catch_up(transfer->socket->detour, 1);
}

/* Another process may change the flags and the timeouts, so the kernel is asked each time. */
static void learn_how_to_wait(struct progress *transfer)
{
	int name = transfer->direction == DIRECTION_OUT ? SO_SNDTIMEO : SO_RCVTIMEO;
	int fd = socket_fd_of_call(transfer->socket, transfer->fd);
	struct timeval timeout = {0};

	transfer->knows = true;
	transfer->socket->waits_briefly = false;
	transfer->blocks = !(NEXT(fcntl)(fd, F_GETFL) & O_NONBLOCK);
	if (transfer->blocks)
		NEXT(getsockopt)(fd, SOL_SOCKET, name, &timeout, &(socklen_t){sizeof(timeout)});
	transfer->wait.deadline_ns = 0;
	transfer->wait.timeout_ns = (uint64_t)MIN(timeout.tv_sec, INT32_MAX) * SECOND +
				    (uint64_t)timeout.tv_usec * MICROSECOND;
	if (!transfer->wait.timeout_ns)
		transfer->wait.timeout_ns = NEVER;
}

static int block(struct progress *transfer)
{
	short events = transfer->direction == DIRECTION_OUT ? POLLOUT : POLLIN;
	int fd = socket_fd_of_call(transfer->socket, transfer->fd);
	struct pollfd kernel[2] = {{.fd = fd, .events = events}};
	struct wait *wait = &transfer->wait;
	int error;

	/* What the last step set going may have ended the detour, and woken nobody. */
	if (hub_has_work())
		return 0;
	wait->files = transfer->socket->file.bit;
	wait->kernel = kernel;
	wait->kernel_count = transfer->on_tcp;
	wait->spin = transfer->socket->file.needs & NEED_SERVICE;
	wait->streams = wait->spin && !transfer->on_tcp && is_streaming();
	wait->naps = transfer->socket->barred_ns;
	wait->may_leave = transfer->knows && wait->timeout_ns == NEVER && !transfer->done &&
			  !transfer->is_long && file_at(transfer->fd) == &transfer->socket->file;
	error = call_wait(wait);
	wait->kernel = NULL;
	return error;
}

/* Returns 0 to try again, -errno, or -ERESTART to begin anew, once any handlers have run. */
static int stall(struct progress *transfer)
{
	bool wants_all = transfer->direction == DIRECTION_OUT || transfer->flags & MSG_WAITALL;
	uint64_t since_ns;
	int error;

	if (transfer->done && !wants_all)
		return catches_up(transfer) ? 0 : -EAGAIN;
	if (!transfer->knows) {
		/* Most waits are over so soon that it cannot matter whether they were allowed. */
		transfer->wait.timeout_ns = FIRST_WAIT;
		if (transfer->flags & MSG_DONTWAIT)
			transfer->knows = true;
		else if (transfer->socket->waits_briefly && !is_streaming() && !block(transfer))
			return 0;
		else
			learn_how_to_wait(transfer);
		call_progress();
		catches_up(transfer);
		return 0;
	}
	if (unlikely(transfer->socket->barred_ns) && !transfer->blocks)
		return socket_await_owner(transfer->socket, transfer->direction) ? 0 : -EAGAIN;
	if (!transfer->blocks)
		return catches_up(transfer) ? 0 : -EAGAIN;
	since_ns = clock_now_ns();
	error = block(transfer);
	transfer->socket->waits_briefly = clock_now_ns() - since_ns < FIRST_WAIT;
	if (error == -EINTR && transfer->wait.timeout_ns == NEVER && signals_allow_restart())
		return -ERESTART;
	return error == -ETIMEDOUT ? -EAGAIN : error;
}

static ssize_t transfer_all(struct progress *transfer)
{
	for (;;) {
		ssize_t result = step(transfer);

		if (result > 0) {
			transfer->done += (size_t)result;
			transfer->socket->owed = false;
			if (result >= BULK)
				adapter_note_work((size_t)result);
			if (!transfer->buffers.left || transfer->flags & MSG_PEEK)
				return 0;
		} else if (result != -EAGAIN || (result = stall(transfer))) {
			return result;
		}
		/* The handshake needs the lock too. */
		if (unlikely(transfer->on_tcp)) {
			hub_unlock();
			hub_lock();
		}
		hub_serve();
		socket_engage(transfer->socket);
	}
}

/* Returns false for a call that the kernel refuses. */
static bool measure(struct buffers *buffers, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (unlikely(buffers->part[i].iov_len > SSIZE_MAX))
			return false;
		buffers->left = MIN(buffers->left + buffers->part[i].iov_len, TRANSFER_MAX);
	}
	return true;
}

static bool is_long(const struct socket *socket, enum direction direction, size_t length, int flags)
{
	return length > LONG_CALL && (direction == DIRECTION_OUT || flags & MSG_WAITALL) &&
	       !socket->hopeless;
}

/* Bytes in memory come first whatever TCP has done, so their read checks only its descriptor. */
static struct socket *begin(int fd, enum direction direction)
{
	struct file *file = call_begin_on(fd);
	struct socket *socket = file && file->kind == FILE_STREAM ? socket_of(file) : NULL;
	const struct detour *detour = socket && direction == DIRECTION_IN ? socket->detour : NULL;

	/* A reader on this host has looked at the ledger. The check hides the cache miss. */
	if (socket && socket->detour && direction == DIRECTION_OUT)
		prefetch_for_write(socket->detour->ledger);
	if ((detour && detour->input == INPUT_SDP && !detour->halted &&
	     stream_unread(&detour->stream) && tcp_identity(fd) == detour->identity) ||
	    likely(socket && socket_check(socket, fd)))
		return socket;
	if (file)
		call_end();
	return NULL;
}

static ssize_t serve(int fd, enum direction direction, struct buffers buffers, int flags,
		     struct passage *passage)
{
	struct progress transfer = {
		.fd = fd, .direction = direction, .buffers = buffers, .flags = flags};
	ssize_t result = SOCKETS_PASS;
	struct socket *socket;

	pthread_testcancel();
	streak_begin_call();
	hub_gives_way = buffers.left >= BULK;
	socket = transfer.socket = begin(fd, direction);
	if (unlikely(!socket))
		return SOCKETS_PASS;
	hub_serve();
	socket_engage(socket);
	transfer.is_long = is_long(socket, direction, buffers.left, flags);
	if (likely(load_relaxed(&socket->file.needs) & NEED_SERVICE) || socket->barred_ns ||
	    (transfer.is_long && !tcp_obstacle(fd) && tcp_glance(fd, &(struct tcp_view){0})))
		result = transfer_all(&transfer);
	if (unlikely(result == -ERESTART) && !transfer.done && !signals_arrived() &&
	    !(socket->file.needs & NEED_SERVICE))
		result = SOCKETS_PASS;
	if (result == SOCKETS_PASS)
		passage_begin(passage, &socket->file, direction);
	items_review(socket);
	call_end();
	streak_end_call(transfer.done);
	return transfer.done ? (ssize_t)transfer.done : result;
}

static bool is_plain(enum direction direction, int flags)
{
	return !(flags & ~(direction == DIRECTION_OUT ? SEND_FLAGS : RECEIVE_FLAGS));
}

/* Sequentially consistent, with may_move() in moving.c: one sees what the other wrote. */
static bool passes(struct file *file, enum direction direction, struct passage *passage)
{
	if (load_relaxed(&file->needs))
		return false;
	passage_begin(passage, file, direction);
	if (likely(!file->needs))
		return true;
	passage_end(passage);
	return false;
}

/* It waits as a peek at one byte does. */
static ssize_t receive_nothing(int fd, int flags, struct passage *passage)
{
	char byte;
	ssize_t result = sockets_transfer(fd, DIRECTION_IN, &(struct iovec){&byte, 1}, 1,
					  flags | MSG_PEEK, passage);

	return MIN(result, 0);
}

ssize_t sockets_transfer(int fd, enum direction direction, const struct iovec *vector, size_t count,
			 int flags, struct passage *passage)
{
	struct buffers buffers = {.part = vector, .discards = flags & MSG_TRUNC};
	struct file *file = file_at(fd);
	ssize_t result;

	if (unlikely(!file || (direction == DIRECTION_IN && flags & MSG_ERRQUEUE)))
		return SOCKETS_PASS;
	if (unlikely(!is_plain(direction, flags))) {
		if (flags & MSG_OOB)
			sockets_pin(fd, "it carries urgent data");
		sockets_bypass(fd, direction, "a call had flags that only TCP knows", passage);
		return direction == DIRECTION_OUT && flags & MSG_OOB && measure(&buffers, count) &&
				       buffers.left == 1 && tenure_has_doubt(fd, tcp_queued(fd))
			       ? sockets_passed(passage, -ENOBUFS)
			       : SOCKETS_PASS;
	}
	if ((count != 1 || !is_long(socket_of(file), direction, vector->iov_len, flags)) &&
	    passes(file, direction, passage))
		return SOCKETS_PASS;
	if (unlikely(!measure(&buffers, count)))
		return SOCKETS_PASS;
	if (unlikely(!buffers.left))
		return direction == DIRECTION_IN && flags & AS_RECV
			       ? receive_nothing(fd, flags, passage)
			       : SOCKETS_PASS;
	do
		result = serve(fd, direction, buffers, flags, passage);
	while (unlikely(result == -ERESTART));
	/* Only the kernel can wait for more than it has already shown. */
	if (unlikely(flags & MSG_PEEK && flags & MSG_WAITALL) && result > 0 &&
	    (size_t)result < buffers.left) {
		sockets_bypass(fd, direction, "a call peeked at more than had come", passage);
		return SOCKETS_PASS;
	}
	if (unlikely(result == -EPIPE) && direction == DIRECTION_OUT && !(flags & MSG_NOSIGNAL))
		raise(SIGPIPE);
	return result;
}

void sockets_bypass(int fd, enum direction direction, const char *reason, struct passage *passage)
{
	struct socket *socket = sockets_memory_is_borrowed() ? NULL : call_begin_on_stream(fd);

	if (!socket)
		return;
	socket_decline(socket, reason);
	socket->returns = MAX(socket->returns, UINT8_MAX);
	passage_begin(passage, &socket->file, direction);
	call_end();
}

void sockets_pin(int fd, const char *reason)
{
	struct socket *socket = sockets_memory_is_borrowed() ? NULL : call_begin_on_stream(fd);

	if (!socket)
		return;
	socket_decline(socket, reason);
	socket->pinned = true;
	socket->hopeless = true;
	socket->reason = reason;
	call_end();
}

void sockets_expect_control(int fd)
{
	struct file *file = file_at(fd);
	int error = errno;

	if (file && file->needs && tcp_gives_control_messages(fd))
		sockets_pin(fd, "the program reads its control messages");
	errno = error;
}

/* Returns 0 at the end of the file. `*whole` says whether all that was read has been sent. */
static ssize_t send_from_file(int fd, int source, off_t offset, size_t length, bool *whole)
{
	struct iovec part = {malloc(FILE_STEP), 0};
	struct passage passage = {0};
	struct _pthread_cleanup_buffer cleanup;
	ssize_t result = -ENOMEM;

	cleanup_push(&cleanup, free, part.iov_base);
	if (part.iov_base &&
	    (result = pread(source, part.iov_base, MIN(length, FILE_STEP), offset)) < 0)
		result = -errno;
	part.iov_len = (size_t)MAX(result, 0);
	if (result > 0)
		result = sockets_transfer(fd, DIRECTION_OUT, &part, 1, 0, &passage);
	if (result == SOCKETS_PASS &&
	    (result = sockets_passed(&passage, NEXT(write)(fd, part.iov_base, part.iov_len))) < 0)
		result = -errno;
	*whole = result == (ssize_t)part.iov_len;
	cleanup_pop(&cleanup, true);
	return result;
}

/* While the stream is on TCP, the kernel sends a part at a time, so that it can move meanwhile. */
static ssize_t send_part(int fd, int source, off_t *offset, size_t length, bool *whole)
{
	struct file *file = file_at(fd);
	struct passage passage = {0};
	ssize_t result;

	if (file && !passes(file, DIRECTION_OUT, &passage)) {
		result = send_from_file(fd, source, *offset, length, whole);
		*offset += MAX(result, 0);
		return result;
	}
	if (file && !socket_of(file)->hopeless)
		length = MIN(length, LONG_CALL);
	result = sockets_passed(&passage, NEXT(sendfile)(fd, source, offset, length));
	*whole = result == (ssize_t)length;
	return result < 0 ? -errno : result;
}

ssize_t sockets_sendfile(int fd, int source, off_t *offset, size_t length, struct passage *passage)
{
	struct file *file = file_at(fd);
	struct stat status;
	bool whole = true;
	ssize_t result = 0;
	size_t done = 0;
	uint64_t handled_before;
	off_t position;

	if (!file || !length ||
	    (!is_long(socket_of(file), DIRECTION_OUT, length, 0) &&
	     passes(file, DIRECTION_OUT, passage)))
		return SOCKETS_PASS;
	/* A file of no size may be one of /proc. A call for no bytes gets most of the refusals. */
	if (fstat(source, &status) || !S_ISREG(status.st_mode) || !status.st_size ||
	    length > SSIZE_MAX ||
	    (offset ? !guarded_copy(&position, offset, sizeof(position))
		    : (position = lseek(source, 0, SEEK_CUR)) < 0) ||
	    NEXT(fcntl)(source, F_GETFL) & O_DIRECT || NEXT(sendfile)(fd, source, &position, 0)) {
		sockets_bypass(fd, DIRECTION_OUT, "sendfile() had no plain file", passage);
		return SOCKETS_PASS;
	}
	handled_before = atomic_exchange(&signals_handled, 0);
	for (length = MIN(length, TRANSFER_MAX); whole && done < length; done += (size_t)result) {
		if (done && (signals_handled || tcp_events(fd, 0) & POLLERR))
			break;
		result = send_part(fd, source, &position, length - done, &whole);
		if (result <= 0)
			break;
	}
	signals_handled |= handled_before;
	if (!offset)
		lseek(source, position, SEEK_SET);
	else if (!guarded_copy(offset, &position, sizeof(position)))
		return -EFAULT;
	return done ? (ssize_t)done : result;
}
