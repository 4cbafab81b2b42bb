/* SPDX-License-Identifier: BSD-3-Clause */
/* Moves a stream's messages over its queue pair, and gives their meaning in TCP's terms. */
#include <stdlib.h>

#include "stack/base/clock.h"
#include "stack/net/address.h"
#include "stack/net/port.h"
#include "stack/sdp/registry.h"

/*
 * How long a silent peer is borne with. The death of one on this host is reported, so its silence
 * only means that it is stopped. For one elsewhere, silence is the only sign.
 */
#define PATIENCE_LOCAL (3600 * SECOND)
#define PATIENCE_REMOTE (10 * SECOND)

static struct connection *connection_of(struct member *member)
{
	return container_of(member, struct connection, member);
}

void connection_tell(struct connection *connection, unsigned int events)
{
	connection->news |= events;
	hub_touch(&connection->member);
}

bool connection_is_closed(const struct connection *connection)
{
	return connection->reset || connection->state == CONNECTION_FAILED ||
	       (connection->write_shut && connection->stream.disconnect_received);
}

static void mark_reset(struct connection *connection, int error)
{
	if (!connection_is_closed(connection))
		connection->error = connection->stream.disconnect_received ? EPIPE : error;
	connection->reset = true;
	connection->read_shut = true;
	connection->write_shut = true;
	connection_tell(connection, EVENTS_ALL);
}

void connection_end(struct connection *connection, int error)
{
	struct stream *stream = &connection->stream;

	if (!connection->member.qp)
		return;
	if (connection->id)
		cm_disconnect(connection->id);
	hub_part(&connection->member);
	chunk_release_all(&connection->in_flight);
	stream->offering = false;
	stream->advert.length = 0;
	if (connection->state == CONNECTION_DIALING) {
		connection->state = CONNECTION_FAILED;
		connection->error = error;
	} else {
		connection->state = CONNECTION_ENDED;
	}
	if (!stream->disconnect_received || stream->abort_received)
		mark_reset(connection, error);
	connection_tell(connection, EVENTS_ALL);
}

/* The connection is ended from run(), since completions may be on their way to it now. */
static void break_off(struct connection *connection, int error)
{
	mark_reset(connection, error);
	connection->stream.abort_received = true;
}

void connection_post(struct connection *connection, struct ibv_send_wr *request)
{
	struct ibv_send_wr *bad;

	if (unlikely(qp_post_send(connection->member.qp, request, &bad)))
		break_off(connection, ECONNABORTED);
}

void connection_transmit(struct connection *connection)
{
	struct chunk *message;

	if (unlikely(connection->state != CONNECTION_OPEN))
		return;
	while ((message = stream_next(&connection->stream))) {
		bool small = message->end <= HUB_INLINE_MAX;
		struct ibv_sge sge = {(uintptr_t)message->bytes, message->end, hub_local_key()};
		struct ibv_send_wr request = {
			.wr_id = small ? SEND_ID_INLINE : SEND_ID_CHUNK,
			.sg_list = &sge,
			.num_sge = 1,
			.opcode = IBV_WR_SEND,
			.send_flags = small ? IBV_SEND_INLINE : 0,
		};

		connection_post(connection, &request);
		if (small)
			chunk_release(message);
		else
			chunk_append(&connection->in_flight, message);
	}
}

static COLD void punish(struct connection *connection, enum stream_verdict verdict)
{
	bool overrun = verdict == STREAM_OVERRUN;

	count_shared(overrun ? COUNTER_SDP_CREDIT_OVERRUNS : COUNTER_SDP_MALFORMED, 1);
	log_debug("SDP: reset the stream from %s port %u: %s after message %u",
		  gid_text(&connection->remote.address).text, connection->remote.port,
		  overrun ? "a credit overrun" : "a malformed message",
		  connection->stream.received);
	break_off(connection, ECONNRESET);
}

static void take_message(struct connection *connection, struct chunk *message)
{
	struct stream *stream = &connection->stream;
	bool had_ended = stream->disconnect_received;
	size_t unread = stream->unread;
	enum stream_verdict verdict;

	if (unlikely(connection->state == CONNECTION_AWAITS_RTU)) {
		cm_establish(connection->id);
		connection->state = CONNECTION_OPEN;
	}
	stream->deaf = connection->read_shut && connection->write_shut;
	verdict = stream_receive(stream, message);
	if (unlikely(verdict == STREAM_UNWANTED)) {
		stream_abort(stream);
		connection->aborting = true;
		mark_reset(connection, ECONNRESET);
	} else if (unlikely(verdict != STREAM_GOOD)) {
		punish(connection, verdict);
	}
	if (unlikely(stream->disconnect_received != had_ended))
		connection->news |= EVENTS_ALL;
	if (stream->unread != unread)
		connection->news |= EVENTS_IN;
}

static void on_completion(struct member *member, const struct ibv_wc *completion,
			  struct chunk *message)
{
	struct connection *connection = connection_of(member);
	enum ibv_wc_status status = completion->status;

	hub_touch(member);
	if (unlikely(status != IBV_WC_SUCCESS || connection->stream.abort_received)) {
		chunk_release(message);
		if (message && status == IBV_WC_LOC_LEN_ERR)
			punish(connection, STREAM_MALFORMED);
		else if (status != IBV_WC_WR_FLUSH_ERR)
			break_off(connection, ECONNRESET);
	} else if (message) {
		take_message(connection, message);
	} else if (completion->wr_id == SEND_ID_FETCH) {
		stream_fetched(&connection->stream, connection->fetch_length);
		connection->news |= EVENTS_IN;
	} else if (completion->wr_id == SEND_ID_PROBE) {
		connection->probing = false;
	} else {
		if (completion->wr_id == SEND_ID_CHUNK)
			chunk_release_first(&connection->in_flight);
		stream_sent(&connection->stream);
	}
}

static bool is_over(const struct connection *connection)
{
	const struct stream *stream = &connection->stream;

	if (unlikely(stream->abort_received))
		return true;
	if (likely(!connection->write_shut) || connection->state != CONNECTION_OPEN ||
	    !stream_settled(stream))
		return false;
	return connection->aborting || stream->disconnect_received || registry_is_finishing();
}

static void run(struct member *member)
{
	struct connection *connection = connection_of(member);
	unsigned int events;

	connection_transmit(connection);
	if (is_over(connection))
		connection_end(connection, ECONNRESET);
	if (connection->starved && stream_writable(&connection->stream)) {
		connection->starved = false;
		connection->news |= EVENTS_OUT;
	}
	/* Whoever waits for an offer wakes for any event, and this one means nothing to poll(). */
	if (unlikely(connection->exposed) && !connection->stream.offering)
		connection->news |= POLLMSG;
	events = connection->news;
	connection->news = 0;
	if (unlikely(connection->released)) {
		if (!member->qp)
			registry_retire(connection);
	} else if (events && connection->owner && !registry_is_finishing()) {
		connection->owner->changed(connection->owner, events);
	}
}

int connection_new(const struct endpoint *local, const struct endpoint *remote,
		   struct connection **created)
{
	struct connection *connection = malloc(sizeof(*connection));
	bool near = gid_is_loopback(&remote->address) || port_owns(&remote->address);
	int error;

	if (!connection)
		return -ENOMEM;
	*connection = (struct connection){
		.member = {.completed = on_completion, .run = run},
		.stream.window = STREAM_WINDOW,
		.low_water = 1,
		.local = *local,
		.remote = *remote,
	};
	error = hub_join(&connection->member, near ? PATIENCE_LOCAL : PATIENCE_REMOTE);
	if (error) {
		free(connection);
		return error;
	}
	registry_add(connection);
	*created = connection;
	return 0;
}

unsigned int connection_events(struct connection *connection)
{
	const struct stream *stream = &connection->stream;
	bool read_ended = connection->read_shut || stream->disconnect_received;
	unsigned int events = connection->error ? POLLERR : 0;

	if (unlikely(connection->state == CONNECTION_DIALING))
		return 0;
	if (read_ended)
		events |= EVENTS_IN | POLLRDHUP | (connection->write_shut ? POLLHUP : 0);
	if (stream->unread >= MIN(connection->low_water, stream->window) ||
	    stream_advert_open(stream))
		events |= EVENTS_IN;
	if (connection->write_shut || connection->state == CONNECTION_ENDED ||
	    stream_writable(stream))
		events |= EVENTS_OUT;
	else
		connection->starved = true;
	return events;
}

int connection_take_error(struct connection *connection)
{
	int error = connection->error;

	connection->error = 0;
	return -error;
}

/* TCP takes one write for a peer that has closed, and learns of it from the reset. */
static COLD ssize_t write_after_end(struct connection *connection, struct mover *mover)
{
	size_t length = MIN(mover->left, CHUNK_LARGE);

	if (connection->error)
		return connection_take_error(connection);
	if (connection->write_shut)
		return -EPIPE;
	if (connection->state == CONNECTION_DIALING)
		return -EAGAIN;
	if (length)
		mark_reset(connection, EPIPE);
	mover->left -= length;
	return (ssize_t)length;
}

ssize_t connection_write(struct connection *connection, struct mover *mover)
{
	size_t total = 0;

	if (unlikely(connection->write_shut || (connection->state != CONNECTION_OPEN &&
						connection->state != CONNECTION_AWAITS_RTU)))
		return write_after_end(connection, mover);
	while (mover->left && !mover->stopped) {
		size_t taken = stream_write(&connection->stream, mover);

		if (!taken)
			break;
		total += taken;
		connection_transmit(connection);
	}
	connection->bytes_sent += total;
	count_many(&shared_counters, COUNTER_SDP_BYTES_SENT, total);
	if (mover->left && !mover->stopped) {
		connection->starved = true;
		return total ? (ssize_t)total : -EAGAIN;
	}
	return total ? (ssize_t)total : mover->error;
}

ssize_t connection_read(struct connection *connection, struct mover *mover, bool peek)
{
	struct stream *stream = &connection->stream;
	size_t total;

	if (!stream->unread) {
		if (stream->disconnect_received)
			return 0;
		if (connection->error)
			return connection_take_error(connection);
		return connection->read_shut && !stream->advert.length ? 0 : -EAGAIN;
	}
	if (unlikely(peek)) {
		total = stream_peek(stream, mover);
	} else {
		total = stream_read(stream, mover);
		connection->bytes_received += total;
		count_many(&shared_counters, COUNTER_SDP_BYTES_RECEIVED, total);
		connection_transmit(connection);
	}
	return total ? (ssize_t)total : mover->error;
}

size_t connection_unsent(const struct connection *connection)
{
	const struct chunk *pending = connection->stream.pending;
	size_t bytes = pending ? pending->end - sizeof(struct bsdh) : 0;

	for (const struct chunk *chunk = connection->in_flight.first; chunk; chunk = chunk->next)
		bytes += chunk->end - sizeof(struct bsdh);
	return bytes;
}

void connection_set_window(struct connection *connection, size_t window)
{
	/* What was granted under a wider window may still come. */
	connection->stream.window = MAX(window, connection->stream.unread);
	hub_touch(&connection->member);
}

int connection_shutdown(struct connection *connection, int how)
{
	int error = connection_is_closed(connection) ? -ENOTCONN : 0;

	if (connection->state == CONNECTION_DIALING) {
		connection_end(connection, ECONNRESET);
		return 0;
	}
	connection->read_shut |= how != SHUT_WR;
	if (how != SHUT_RD && !connection->write_shut) {
		connection->write_shut = true;
		stream_disconnect(&connection->stream);
	}
	connection_tell(connection, EVENTS_ALL);
	return error;
}

void connection_release(struct connection *connection, bool abort)
{
	struct stream *stream = &connection->stream;

	connection->released = true;
	connection->idle_sweeps = 0;
	if (connection->state != CONNECTION_DIALING &&
	    (abort || stream->unread || stream->advert.length)) {
		stream_abort(stream);
		connection->aborting = true;
		connection->write_shut = true;
	}
	connection_shutdown(connection, SHUT_RDWR);
}
