/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/sockets/transfer.h"

#include <limits.h>
#include <pthread.h>

#include "stack/abi/sockets/call.h"
#include "stack/abi/sockets/loan.h"
#include "stack/abi/sockets/signals.h"
#include "stack/base/clock.h"
#include "stack/mem/guard.h"

/* How long a sink may take to come for an offer, before the bytes are sent to its buffers. */
#define OFFER_PATIENCE MILLISECOND
/* How long a signal's handler waits for a silent peer to let go of the buffer. */
#define LOAN_PATIENCE (10 * SECOND)

/* A place in the program's buffers. */
struct vector {
	struct mover mover;
	const struct iovec *part;
	size_t offset;
};

struct progress {
	struct socket *socket;
	struct mover *mover;
	int flags;
	bool blocking;
	bool polled; /* the links have been looked at, so EAGAIN would be true */
	uint64_t timeout_ns;
	size_t done;
	struct wait wait;
};

/* The bytes that lie together from here on. Some must be left. */
static struct iovec next_run(struct vector *vector)
{
	while (vector->offset == vector->part->iov_len) {
		vector->part++;
		vector->offset = 0;
	}
	return (struct iovec){(uint8_t *)vector->part->iov_base + vector->offset,
			      MIN(vector->part->iov_len - vector->offset, vector->mover.left)};
}

static ALWAYS_INLINE ssize_t copy(struct mover *mover, uint8_t *bytes, size_t length, bool gathers)
{
	struct vector *vector = container_of(mover, struct vector, mover);

	for (size_t done = 0; done < length;) {
		struct iovec run = next_run(vector);
		size_t step = MIN(run.iov_len, length - done);

		if (unlikely(gathers ? !guarded_copy(bytes + done, run.iov_base, step)
				     : !guarded_copy(run.iov_base, bytes + done, step)))
			return done ? (ssize_t)done : -EFAULT;
		vector->offset += step;
		done += step;
	}
	return (ssize_t)length;
}

static ssize_t gather(struct mover *mover, void *bytes, size_t length)
{
	return copy(mover, bytes, length, true);
}

static ssize_t scatter(struct mover *mover, void *bytes, size_t length)
{
	return copy(mover, bytes, length, false);
}

static ssize_t discard(struct mover *mover UNUSED, void *bytes UNUSED, size_t length)
{
	return (ssize_t)length;
}

/* The run that the adapter could use in place. Only a call that may wait for ever lends it. */
static struct iovec run_to_lend(const struct progress *transfer)
{
	struct mover *mover = transfer->mover;

	if (!transfer->blocking || transfer->timeout_ns || !mover->left ||
	    transfer->flags & MSG_PEEK || (mover->move != gather && mover->move != scatter))
		return (struct iovec){0};
	return next_run(container_of(mover, struct vector, mover));
}

static void skip(struct progress *transfer, size_t length)
{
	container_of(transfer->mover, struct vector, mover)->offset += length;
	transfer->mover->left -= length;
	transfer->done += length;
}

/*
 * Waits a moment while the adapter uses the program's buffer, which nothing but the end of the
 * connection can cut short. Returns false once that moment is over.
 */
static bool wait_on_loan(struct progress *transfer, struct connection *connection,
			 struct wait *wait, uint64_t *waited_ns)
{
	if (!wait->deadline_ns)
		*wait = (struct wait){.files = transfer->socket->file.bit,
				      .timeout_ns = OFFER_PATIENCE + *waited_ns / 8,
				      .spin = true,
				      .firm = true};
	if (call_wait(wait) != -ETIMEDOUT)
		return true;
	*waited_ns += wait->timeout_ns;
	wait->deadline_ns = 0;
	if (*waited_ns > LOAN_PATIENCE && signals_arrived())
		connection_end(connection, ETIMEDOUT);
	return false;
}

static bool offer(struct progress *transfer, struct connection *connection)
{
	struct iovec run = run_to_lend(transfer);
	uint32_t length = (uint32_t)MIN(run.iov_len, OFFER_MAX);
	struct wait wait = {0};
	uint64_t waited_ns = 0;

	if (length < OFFER_MIN || signals_arrived() ||
	    !connection_offer(connection, run.iov_base, length))
		return false;
	while (connection->stream.offering)
		if (!wait_on_loan(transfer, connection, &wait, &waited_ns))
			connection_cancel_offer(connection);
	skip(transfer, connection_end_offer(connection, length));
	return true;
}

/* Fetches from the peer's advert if the buffer is worth a round trip. Returns whether it did. */
static bool fetch(struct progress *transfer, struct connection *connection)
{
	struct iovec run = run_to_lend(transfer);
	struct wait wait = {0};
	uint64_t waited_ns = 0;
	ssize_t length;

	if (run.iov_len < FETCH_MIN &&
	    (run.iov_len < transfer->mover->left || transfer->done < FETCH_MIN ||
	     !transfer->blocking || transfer->timeout_ns))
		connection_refuse_advert(connection);
	if (!run.iov_len || !stream_advert_open(&connection->stream) || connection->stream.unread ||
	    connection->fetch_length)
		return false;
	connection_fetch(connection, run.iov_base, run.iov_len);
	while ((length = connection_end_fetch(connection)) == -EAGAIN)
		wait_on_loan(transfer, connection, &wait, &waited_ns);
	skip(transfer, (size_t)length);
	return true;
}

/* Returns 0 when the caller should try again. */
static int stall(struct progress *transfer)
{
	if (transfer->blocking)
		return call_block(&transfer->wait, transfer->socket, transfer->timeout_ns);
	if (transfer->polled)
		return -EAGAIN;
	transfer->polled = true;
	call_progress();
	return 0;
}

static ssize_t send_all(struct progress *transfer)
{
	struct mover *mover = transfer->mover;
	struct connection *connection;

	transfer->timeout_ns = transfer->socket->send_timeout_ns;
	while ((connection = transfer->socket->connection)) {
		ssize_t result;

		if (transfer->done && (connection->write_shut || !mover->left))
			return 0;
		if (unlikely(mover->left >= OFFER_MIN) && offer(transfer, connection))
			continue;
		result = connection_write(connection, mover);
		if (result > 0)
			transfer->done += (size_t)result;
		/* What is held back for want of credits must not wait for the next call. */
		if (result > 0 && !mover->left && connection->stream.pending)
			call_progress();
		if ((result <= 0 && result != -EAGAIN) || !mover->left || mover->stopped)
			return result;
		result = stall(transfer);
		if (result)
			return result;
	}
	return SOCKETS_PASS;
}

static bool has_ended(const struct connection *connection)
{
	return connection->stream.disconnect_received || connection->read_shut;
}

static ssize_t receive_enough(struct progress *transfer)
{
	struct mover *mover = transfer->mover;
	bool peek = transfer->flags & MSG_PEEK;
	struct connection *connection;
	size_t length = mover->left;

	transfer->timeout_ns = transfer->socket->receive_timeout_ns;
	while ((connection = transfer->socket->connection)) {
		size_t enough =
			transfer->flags & MSG_WAITALL ? length : MIN(length, connection->low_water);
		size_t unread = connection->stream.unread;
		ssize_t result = -EAGAIN;

		/* An error that follows some bytes is for the next call. */
		if (transfer->done && !unread && has_ended(connection))
			return 0;
		if (!peek || unread >= enough || has_ended(connection) || transfer->polled)
			result = connection_read(connection, mover, peek);
		if (result <= 0 && result != -EAGAIN)
			return result;
		transfer->done += (size_t)MAX(result, 0);
		if (unlikely(stream_advert_open(&connection->stream)) && !mover->stopped &&
		    fetch(transfer, connection) && transfer->done < MAX(enough, 1))
			continue;
		if (transfer->done && (transfer->done >= enough || peek || mover->stopped))
			return 0;
		if (result > 0 && has_ended(connection))
			return 0;
		result = stall(transfer);
		if (result)
			return result;
	}
	return SOCKETS_PASS;
}

static ALWAYS_INLINE ssize_t run(int fd, struct mover *mover, int flags,
				 ssize_t (*step)(struct progress *transfer))
{
	ssize_t result;

	do {
		struct progress transfer = {.mover = mover, .flags = flags};

		pthread_testcancel();
		transfer.socket = call_begin_on_socket(fd);
		if (unlikely(!transfer.socket))
			return SOCKETS_PASS;
		if (unlikely(transfer.socket->lender))
			loan_claim(transfer.socket);
		transfer.blocking = !transfer.socket->nonblocking && !(flags & MSG_DONTWAIT);
		hub_serve();
		result = step(&transfer);
		call_end();
		if (transfer.done)
			return (ssize_t)transfer.done;
	} while (unlikely(result == -ERESTART));
	call_yield_to_exit();
	return result;
}

ssize_t transfer_send(int fd, struct mover *mover, int flags)
{
	ssize_t result = run(fd, mover, flags, send_all);

	if (unlikely(result == -EPIPE) && !(flags & MSG_NOSIGNAL))
		raise(SIGPIPE);
	return result;
}

ssize_t transfer_receive(int fd, struct mover *mover, int flags)
{
	return run(fd, mover, flags, receive_enough);
}

static int measure(struct vector *vector, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (unlikely(vector->part[i].iov_len > SSIZE_MAX))
			return -EINVAL;
		vector->mover.left =
			MIN(vector->mover.left + vector->part[i].iov_len, TRANSFER_MAX);
	}
	return 0;
}

ssize_t sockets_send(int fd, const struct iovec *vector, size_t count, int flags)
{
	struct vector source = {.mover.move = gather, .part = vector};

	if (unlikely(flags & MSG_OOB))
		return refuse(EOPNOTSUPP, "send: an SDP stream has no urgent data");
	return measure(&source, count) ? -EINVAL : transfer_send(fd, &source.mover, flags);
}

ssize_t sockets_receive(int fd, const struct iovec *vector, size_t count, int flags)
{
	struct vector sink = {.mover.move = flags & MSG_TRUNC ? discard : scatter, .part = vector};

	/* Urgent data and queued errors never come, and the kernel's socket says just that. */
	if (unlikely(flags & (MSG_OOB | MSG_ERRQUEUE)))
		return SOCKETS_PASS;
	return measure(&sink, count) ? -EINVAL : transfer_receive(fd, &sink.mover, flags);
}
