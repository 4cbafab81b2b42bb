/* SPDX-License-Identifier: BSD-3-Clause */
/* The direction that this end reads: how it leaves TCP, and how it goes back. */
#include "stack/base/clock.h"
#include "stack/base/next.h"
#include "stack/base/random.h"
#include "stack/sdp/detour.h"

/* How long bytes that a peer on this host has written may take, before they are read in its ring.
 */
#define ARRIVAL_PATIENCE (200 * MICROSECOND)

enum mark_finding {
	MARK_AWAITED,
	MARK_TAKEN,
	MARK_ABSENT, /* TCP has something else, or has ended */
};

static void enter(struct detour *detour, enum input_state state)
{
	struct stream *stream = &detour->stream;

	detour->input = state;
	detour->halted = false;
	/* TCP has these now, or they are lost. */
	if (state == INPUT_DONE) {
		chunk_release_all(&stream->chunks);
		stream->held = stream->consumed = stream->reported =
			MAX(stream->held, stream->arrived);
	}
	detour_tell(detour, state == INPUT_DONE ? EVENTS_IN | POLLRDHUP : EVENTS_IN);
}

static void cut(struct detour *detour)
{
	detour_verify(detour);
	tcp_reset(detour->fd);
	enter(detour, INPUT_DONE);
}

void detour_ready(struct detour *detour)
{
	if (detour->input != INPUT_TCP || detour->state != DETOUR_OPEN)
		return;
	/* Urgent data spoils the kernel's count of unread bytes. */
	if (tcp_events(detour->fd, POLLPRI | POLLRDHUP))
		return;
	detour->input = INPUT_AWAITS_MOVE;
	stream_say(&detour->stream, NOTICE_READY, (struct notice){0});
	detour_advance(detour);
}

/* Returns false if the program has read past that point, so that TCP has gone on without us. */
static bool drain_to(struct detour *detour, uint64_t start)
{
	uint64_t consumed = tcp_consumed(detour->fd);

	detour->ahead = start - consumed;
	detour->input = INPUT_DRAINING;
	return consumed <= start;
}

static void say_reached(struct detour *detour)
{
	uint64_t first_byte = be64toh(detour->stream.theirs[NOTICE_MOVE].token) >> 56;

	stream_say(&detour->stream, NOTICE_REACHED,
		   (struct notice){.token = htobe64(first_byte << 56 | random_secret() >> 8)});
}

/* Asked before TCP's bytes are counted, so that an end which is seen has none behind it. */
static bool has_ended(struct detour *detour)
{
	detour_verify(detour);
	return tcp_events(detour->fd, POLLRDHUP);
}

static enum mark_finding take_mark(struct detour *detour, uint64_t *value)
{
	bool ended = has_ended(detour);
	__be64 token = detour->stream.ours[NOTICE_REACHED].token;
	struct tcp_mark mark;
	ssize_t length = 0;

	if (tcp_unread(detour->fd))
		length = NEXT(recv)(detour->fd, &mark, sizeof(mark), MSG_PEEK | MSG_DONTWAIT);
	if (length > 0 && memcmp(&mark, &token, MIN((size_t)length, sizeof(token))) != 0)
		return MARK_ABSENT;
	if (length < (ssize_t)sizeof(mark))
		return ended ? MARK_ABSENT : MARK_AWAITED;
	NEXT(recv)(detour->fd, &mark, sizeof(mark), MSG_DONTWAIT);
	*value = be64toh(mark.value);
	return MARK_TAKEN;
}

static void await_first_mark(struct detour *detour)
{
	uint64_t secret;
	enum mark_finding finding = take_mark(detour, &secret);

	if (finding == MARK_TAKEN) {
		stream_say(&detour->stream, NOTICE_ECHO, (struct notice){.value = htobe64(secret)});
		detour->received_at_mark = tcp_consumed(detour->fd);
		enter(detour, INPUT_SDP);
	} else if (finding == MARK_ABSENT) {
		enter(detour, INPUT_DONE);
		detour->reason = detour->reason ?: "the other end took it back";
	}
}

static void await_last_mark(struct detour *detour)
{
	uint64_t resumed;
	enum mark_finding finding = take_mark(detour, &resumed);

	if (finding == MARK_TAKEN ? resumed > detour->stream.consumed
				  : finding == MARK_ABSENT && detour->halted && !detour->linked) {
		cut(detour);
	} else if (finding == MARK_TAKEN) {
		detour->ahead = detour->stream.consumed - resumed;
		enter(detour, INPUT_SKIPPING);
	} else if (finding == MARK_ABSENT &&
		   (!detour->linked || detour->view.phase == PHASE_CLOSED)) {
		meeting_end(detour);
		detour->input_is_cut = !stream_heard(&detour->stream, NOTICE_END);
		enter(detour, INPUT_LEFTOVER);
	}
}

/* The program may know of the unread bytes, so TCP must have them too, or as many as surely fit. */
static size_t promised(const struct detour *detour)
{
	return MIN(stream_unread(&detour->stream),
		   (size_t)tcp_option(detour->fd, SOL_SOCKET, SO_RCVBUF) / 8);
}

static void await_repeat(struct detour *detour)
{
	struct tcp_view view;

	if (has_ended(detour) || !tcp_look(detour->fd, &view) ||
	    view.received >= detour->received_at_mark + promised(detour))
		enter(detour, INPUT_DONE);
}

static void skip(struct detour *detour)
{
	bool ended = has_ended(detour);
	size_t length = MIN(detour->ahead, tcp_unread(detour->fd));
	ssize_t skipped =
		length ? NEXT(recv)(detour->fd, NULL, length, MSG_TRUNC | MSG_DONTWAIT) : 0;

	detour->ahead -= (size_t)MAX(skipped, 0);
	if (detour->ahead && ended)
		cut(detour);
	else if (!detour->ahead && (ended || tcp_unread(detour->fd) >= promised(detour)))
		enter(detour, INPUT_DONE);
}

/* Marks are only written where the program has read all before them, so they can be taken out. */
static void advance_far(struct detour *detour, bool tcp_changed)
{
	struct stream *stream = &detour->stream;

	if (detour->input == INPUT_AWAITS_MOVE && stream_heard(stream, NOTICE_MOVE) &&
	    !drain_to(detour, be64toh(stream->theirs[NOTICE_MOVE].value)))
		detour->reason = detour->reason ?: "the other end took it back";
	if (detour->input <= INPUT_DRAINING && detour->reason)
		enter(detour, INPUT_DONE);
	if (detour->input == INPUT_DRAINING && !detour->ahead) {
		say_reached(detour);
		detour->input = INPUT_AWAITS_MARK;
	}
	if (detour->input == INPUT_AWAITS_MARK)
		await_first_mark(detour);
	if (detour->input == INPUT_SDP && stream_heard(stream, NOTICE_END))
		enter(detour, INPUT_LEFTOVER);
	if (detour->input == INPUT_SDP && stream_heard(stream, NOTICE_LEAVING) && !detour->halted) {
		stream_say(stream, NOTICE_HALT, (struct notice){0});
		detour->halted = true;
	}
	if (detour->input == INPUT_SDP && stream_heard(stream, NOTICE_RESUME))
		await_repeat(detour);
	else if (detour->input == INPUT_SDP && (tcp_changed || detour->reason))
		await_last_mark(detour);
	if (detour->input == INPUT_SKIPPING)
		skip(detour);
}

static bool take_from_ring(struct detour *detour)
{
	const struct ledger *ledger = detour->peer_ledger;
	uint64_t written = ledger_offset(&ledger->written);

	return stream_take_from_ring(&detour->stream, ledger->ring, ledger->origin, written);
}

static COLD void return_near(struct detour *detour)
{
	if (!detour->peer_ledger || ledger_return(detour->peer_ledger, detour->twin))
		enter(detour, INPUT_DONE);
	else if (detour->input == INPUT_TCP || !take_from_ring(detour) ||
		 (detour->input == INPUT_AWAITS_MOVE &&
		  !drain_to(detour, detour->peer_ledger->start)))
		cut(detour);
	else
		enter(detour, INPUT_LEFTOVER);
}

static void advance_near(struct detour *detour, bool tcp_changed)
{
	struct ledger *ledger = detour->peer_ledger;

	if (detour->input >= INPUT_LEFTOVER)
		return;
	if (detour->reason || (ledger && ledger_is_frozen(&ledger->consumed))) {
		return_near(detour);
		return;
	}
	if (!ledger)
		return;
	if (detour->input == INPUT_AWAITS_MOVE && ledger_offset(&ledger->written) &&
	    !drain_to(detour, ledger->start)) {
		detour->input = INPUT_TCP;
		return_near(detour);
		return;
	}
	if (detour->input == INPUT_DRAINING && !detour->ahead) {
		say_reached(detour);
		enter(detour, INPUT_SDP);
		tcp_changed = true;
	}
	if (detour->input == INPUT_SDP && tcp_changed && detour->view.received > ledger->start)
		return_near(detour);
}

static void advance(struct detour *detour, bool tcp_changed)
{
	if (unlikely(detour->fd < 0 && !detour->near && detour->input != INPUT_DONE))
		enter(detour, INPUT_DONE);
	(detour->near ? advance_near : advance_far)(detour, tcp_changed);
	if (unlikely(detour->input == INPUT_LEFTOVER) &&
	    (!stream_unread(&detour->stream) || detour->fd < 0)) {
		if (detour->input_is_cut)
			cut(detour);
		else
			enter(detour, INPUT_DONE);
	}
}

void input_advance(struct detour *detour)
{
	advance(detour, false);
}

void input_review(struct detour *detour)
{
	advance(detour, true);
}

static void await_arrival(struct detour *detour, uint64_t goal)
{
	uint64_t limit_ns = clock_now_ns() + ARRIVAL_PATIENCE;

	while (detour->input == INPUT_SDP && detour->stream.held < goal) {
		if (!detour->linked || clock_now_ns() > limit_ns) {
			if (!take_from_ring(detour))
				detour_return(detour, "memory is short");
			detour_tell(detour, EVENTS_IN);
			return;
		}
		adapter_poll();
		hub_serve();
	}
}

static void catch_up(struct detour *detour, size_t wanted)
{
	uint64_t written;

	if (!detour->near || detour->input != INPUT_SDP)
		return;
	written = load_acquire(&detour->peer_ledger->written);
	if (unlikely(written & LEDGER_FROZEN)) {
		return_near(detour);
		detour_advance(detour);
	} else if (written > detour->stream.held) {
		await_arrival(detour, MIN(written, detour->stream.held + wanted));
	}
}

bool detour_catch_up(struct detour *detour, size_t wanted)
{
	enum input_state before = detour->input;

	if (before != INPUT_SDP)
		detour_advance(detour);
	catch_up(detour, wanted);
	return detour->input != before ||
	       (before == INPUT_SDP && !detour->halted && stream_unread(&detour->stream));
}

size_t detour_unread(struct detour *detour)
{
	size_t in_kernel = tcp_unread(detour->fd);

	if (detour->input == INPUT_DRAINING && detour->near && in_kernel == detour->ahead)
		return in_kernel + MIN(ledger_offset(&detour->peer_ledger->written), STREAM_RING);
	if (detour->input < INPUT_AWAITS_MARK || detour->input == INPUT_DONE)
		return in_kernel;
	if (detour->halted)
		return 0;
	return stream_unread(&detour->stream) + (detour->input == INPUT_LEFTOVER ? in_kernel : 0);
}

void detour_drained(struct detour *detour, size_t length)
{
	if (detour->input == INPUT_DRAINING || detour->input == INPUT_LEFTOVER) {
		detour->ahead -= length;
		detour_advance(detour);
	}
}

/* Returns 0 if the next bytes are in memory. */
static COLD int find_next_bytes(struct detour *detour, size_t *limit)
{
	/* What TCP has before the ledger is looked at was written before the peer moved. */
	size_t safe = detour->near && detour->input == INPUT_AWAITS_MOVE &&
				      !tcp_events(detour->fd, POLLRDHUP)
			      ? tcp_unread(detour->fd)
			      : SIZE_MAX;

	detour_advance(detour);
	switch (detour->input) {
	case INPUT_AWAITS_MOVE:
		*limit = safe;
		return safe ? DETOUR_USE_TCP : -EAGAIN;
	case INPUT_DRAINING:
	case INPUT_LEFTOVER:
		*limit = detour->ahead;
		return detour->ahead ? DETOUR_USE_TCP : 0;
	case INPUT_AWAITS_MARK:
		return -EAGAIN;
	case INPUT_SDP:
	case INPUT_SKIPPING:
		return 0;
	default:
		return DETOUR_USE_TCP;
	}
}

ssize_t detour_read(struct detour *detour, struct buffers *sink, bool peek, size_t *limit)
{
	struct stream *stream = &detour->stream;
	struct buffers before = *sink;
	size_t length;
	int result;

	for (;; *sink = before) {
		if (unlikely(detour->input != INPUT_SDP) &&
		    (result = find_next_bytes(detour, limit)))
			return result;
		if (unlikely(peek))
			catch_up(detour, sink->left);
		if (unlikely(detour->input == INPUT_DONE ||
			     (detour->input == INPUT_LEFTOVER && detour->ahead)))
			continue;
		length = unlikely(detour->halted) ? 0 : stream_peek(stream, sink);
		if (!length)
			return sink->faulted ? -EFAULT : -EAGAIN;
		if (!detour->near || detour->input == INPUT_LEFTOVER ||
		    ledger_commit(&detour->peer_ledger->consumed, stream->consumed,
				  peek ? 0 : length))
			break;
		return_near(detour);
	}
	if (likely(!peek)) {
		stream_consume(stream, length);
		count_many(&shared_counters, COUNTER_SDP_BYTES_RECEIVED, length);
		detour->ahead += detour->input == INPUT_SKIPPING ? length : 0;
		if (unlikely(detour->input != INPUT_SDP))
			detour_advance(detour);
		else
			detour_transmit(detour);
	}
	return (ssize_t)length;
}
