/* SPDX-License-Identifier: BSD-3-Clause */
/* The direction that this end reads: how it leaves TCP, and how it goes back. */
#include "stack/base/clock.h"
#include "stack/base/log.h"
#include "stack/base/next.h"
#include "stack/base/random.h"
#include "stack/net/address.h"
#include "stack/sdp/detour.h"

/* How long the bytes of a peer on this host may take, before they are read in its ring. */
#define ARRIVAL_PATIENCE (200 * MICROSECOND)

/* For how many sweeps marks that may be bare are awaited, once nothing shows that they will come.
 */
#define BARE_MARK_SWEEPS 40

/* Enough for our last mark to go, and for that of a writer who is running to answer it. */
#define REPEAT_SWEEPS (3 * LEAVING_SWEEPS)

/* What TCP has, where a mark would be. */
enum mark_finding {
	FOUND_NOTHING,
	FOUND_MARK,
	FOUND_OTHER, /* bytes, or the end */
};

static void enter(struct detour *detour, enum input_state state)
{
	struct stream *stream = &detour->stream;

	detour->input = state;
	detour->halted = false;
	if (state == INPUT_DONE) {
		chunk_release_all(&stream->chunks);
		stream->held = stream->consumed;
		stream->discards = true;
		if (!detour->near)
			stream_say(stream, NOTICE_HALT, 0, 0);
	}
	detour_tell(detour, state == INPUT_DONE ? EVENTS_IN | POLLRDHUP : EVENTS_IN);
}

/* As with any close that leaves bytes unread, what was written before it goes out first. */
static void cut(struct detour *detour)
{
	detour->resets = detour->departure == DEPARTURE_CLOSES;
	if (!detour->resets)
		tcp_reset(detour->fd);
	enter(detour, INPUT_DONE);
}

static void invite(struct detour *detour)
{
	if (!detour->invites || detour->state != DETOUR_OPEN || detour->reason ||
	    !(detour->near || detour->proven || detour->presumes || detour->peer_has_vouched) ||
	    !detour->owner->may_move(detour->owner, DIRECTION_IN))
		return;
	if (tcp_events(detour->fd, POLLPRI | POLLRDHUP)) {
		detour->invites = false;
		if (!detour->near && !detour->leads && !detour->proven && detour->haste)
			detour_give_up(detour, "the server can no longer prove itself");
		return;
	}
	tcp_make_room(detour->fd, STREAM_RING);
	detour->input = INPUT_AWAITS_MOVE;
	stream_say(&detour->stream, NOTICE_READY, 0, 0);
}

/* Returns false if the program has read past that point, so that TCP has gone on without us. */
static bool drain_to(struct detour *detour, uint64_t position)
{
	uint64_t consumed = tcp_consumed(detour->fd);

	detour->position = position;
	detour->ahead = position - consumed;
	detour->input = INPUT_DRAINING;
	return consumed <= position;
}

static enum mark_finding look_for_mark(const struct detour *detour, uint8_t *mark)
{
	struct tcp_view view;

	if (tcp_look(detour->fd, &view) && view.received <= detour->position &&
	    view.phase != PHASE_CLOSED)
		return FOUND_NOTHING;
	return tcp_peek_mark(detour->fd, detour->position, mark) ? FOUND_MARK : FOUND_OTHER;
}

static bool fits_mark(const struct detour *detour, uint8_t byte, unsigned int mark)
{
	return byte >> 4 == nibble_for_mark(&detour->stream.ours[NOTICE_REACHED], mark);
}

static bool has_told_count(const struct stream *stream, bool any)
{
	enum notice_kind kind = stream_heard(stream, NOTICE_END) ? NOTICE_END : NOTICE_LEAVING;

	return stream_heard(stream, kind) && !!stream->theirs[kind].count == any;
}

static bool first_mark_is_due(const struct detour *detour)
{
	return stream_said(&detour->stream, NOTICE_ECHO) && !detour->marks_taken &&
	       !detour->peer_sent_no_mark && !has_told_count(&detour->stream, false);
}

/* The last mark of a writer that has gone back replaces those that lay unread. */
static void stay_on_tcp(struct detour *detour, bool whole)
{
	bool has_asked = stream_said(&detour->stream, NOTICE_ECHO);

	if (has_asked &&
	    tcp_peek_mark(detour->fd, detour->position + PROOF_MARKS - detour->marks_taken,
			  &(uint8_t){0}))
		tcp_drop_mark(detour->fd);
	detour->has_left =
		has_asked && detour->departure == DEPARTURE_CLOSES && detour_is_unanswered(detour);
	whole ? enter(detour, INPUT_DONE) : cut(detour);
	detour_give_up(detour, "the other end took it back");
}

/* Whether the rest of them, or the writer's word that it sent none, may yet come. */
static bool may_be_explained(const struct detour *detour, size_t fitting, bool is_broken_off)
{
	bool is_recent = detour->leaving <= BARE_MARK_SWEEPS;

	if (is_broken_off)
		return is_recent && !has_told_count(&detour->stream, true);
	return is_recent || detour->linked || fitting == PROOF_MARKS;
}

/* TCP's next bytes may be marks that have lost their flag. Only all of them together are sure to.
 */
static void await_bare_marks(struct detour *detour)
{
	uint8_t bytes[PROOF_MARKS + 1];
	bool ended = tcp_events(detour->fd, POLLRDHUP);
	ssize_t count =
		tcp_consumed(detour->fd) == detour->position && tcp_unread(detour->fd)
			? NEXT(recv)(detour->fd, bytes, sizeof(bytes), MSG_PEEK | MSG_DONTWAIT)
			: 0;
	unsigned int fitting = 0;

	while (fitting < count &&
	       (fitting == PROOF_MARKS || fits_mark(detour, bytes[fitting], fitting)))
		fitting++;
	if (!fitting || detour->departure == DEPARTURE_CLOSES) {
		stay_on_tcp(detour, true);
		return;
	}
	detour_give_up(detour, "the path clears TCP's urgent flag");
	if (fitting == sizeof(bytes)) {
		NEXT(recv)(detour->fd, bytes, sizeof(bytes), MSG_DONTWAIT);
		detour->discredited = true;
		stay_on_tcp(detour, true);
	} else if (!may_be_explained(detour, fitting, ended || fitting < count)) {
		log_error(
			"SDP: the connection with %s is reset, since the path may have made data of an urgent byte. Let the firewall pass TCP's urgent flag, or leave the port out of --sdp-ports.",
			gid_text(&detour->ends.remote.address).text);
		stay_on_tcp(detour, false);
	}
}

static void take_mark(struct detour *detour, uint8_t mark)
{
	tcp_drop_mark(detour->fd);
	detour->position++;
	detour->taken_marks = detour->taken_marks << 8 | mark;
	stream_say(&detour->stream, NOTICE_ECHO, detour->taken_marks, ++detour->marks_taken);
	hub_touch(&detour->member);
	if (detour->marks_taken == PROOF_MARKS) {
		detour->proven = true;
		enter(detour, INPUT_SDP);
	}
}

/* Nothing has been consumed yet, so TCP can go on from here once no mark could be left as data. */
static void await_proof(struct detour *detour)
{
	struct stream *stream = &detour->stream;
	uint8_t mark;
	enum mark_finding finding = look_for_mark(detour, &mark);

	if (stream_heard(stream, NOTICE_MARKING) && !stream_said(stream, NOTICE_ECHO) &&
	    !detour->reason)
		stream_say(stream, NOTICE_ECHO, 0, 0);
	if (finding == FOUND_MARK && stream_said(stream, NOTICE_ECHO) &&
	    fits_mark(detour, mark, detour->marks_taken)) {
		take_mark(detour, mark);
	} else if (finding == FOUND_OTHER && first_mark_is_due(detour)) {
		await_bare_marks(detour);
	} else if (finding == FOUND_NOTHING && first_mark_is_due(detour) &&
		   detour->departure != DEPARTURE_CLOSES) {
		if (detour->departure && !detour->linked && detour->leaving > BARE_MARK_SWEEPS)
			stay_on_tcp(detour, false);
	} else if (finding != FOUND_NOTHING || !detour->linked ||
		   (detour->departure && detour_is_unanswered(detour)) ||
		   (stream_heard(stream, NOTICE_LEAVING) &&
		    detour->marks_taken >= be64toh(stream->theirs[NOTICE_LEAVING].count))) {
		stay_on_tcp(detour, true);
	}
}

static void take_last_mark(struct detour *detour, uint8_t mark)
{
	struct stream *stream = &detour->stream;
	uint32_t missed = (stream->messages_out - mark) & MARK_COUNT;

	tcp_drop_mark(detour->fd);
	detour->peer_has_left |= !!(mark & (MARK_LEFT | MARK_CLOSED));
	detour->has_last_mark = true;
	detour_give_up(detour, "the other end heard no answer");
	if (missed > STREAM_SLOTS) {
		cut(detour);
		return;
	}
	if (mark & MARK_CLOSED)
		stream_release_all_but(stream, missed);
	detour->ahead = stream->consumed - stream_reported(stream, missed);
	detour->position += 1 + detour->ahead;
	enter(detour, INPUT_SKIPPING);
}

/* A writer that has not heard of a read repeats those bytes, which a closed socket would reset. */
static bool may_close(struct detour *detour)
{
	return stream_unread(&detour->stream) || stream_has_reported_all(&detour->stream) ||
	       detour->leaving > REPEAT_SWEEPS;
}

/* The writer's DREQ can overtake its repeat of bytes that the program knows of. */
static bool may_hand_over(struct detour *detour)
{
	return stream_has_reported_all(&detour->stream) &&
	       (!stream_unread(&detour->stream) || detour->leaving > LEAVING_SWEEPS);
}

/* A writer that has heard NOTICE_HALT goes on without one, and after MARK_CLOSED it may end so. */
static bool needs_no_mark(const struct detour *detour)
{
	return detour_is_unanswered(detour) &&
	       (detour->halted || (detour->departure == DEPARTURE_CLOSES &&
				   !stream_unread(&detour->stream) && !tcp_unread(detour->fd)));
}

/* A reset may have overtaken the repeat of bytes that had arrived, and those can still be read. */
static void leave_to_tcp(struct detour *detour)
{
	struct tcp_view view;

	detour->input_is_cut = !detour->departure && tcp_look(detour->fd, &view) &&
			       view.phase == PHASE_CLOSED &&
			       view.received < detour->position + stream_unread(&detour->stream) &&
			       tcp_consumed(detour->fd) <= detour->position;
	if (detour->input_is_cut && tcp_unread(detour->fd))
		NEXT(recv)(detour->fd, NULL, tcp_unread(detour->fd), MSG_TRUNC | MSG_DONTWAIT);
	detour->ahead = 0;
	enter(detour, detour->input_is_cut ? INPUT_LEFTOVER : INPUT_DONE);
}

/* A silent writer may only be stopped, so it is awaited for as long as TCP would await it. */
static void await_last_mark(struct detour *detour)
{
	struct stream *stream = &detour->stream;
	bool closes = detour->departure == DEPARTURE_CLOSES;
	uint8_t mark;
	enum mark_finding finding = look_for_mark(detour, &mark);

	if (finding == FOUND_MARK) {
		take_last_mark(detour, mark);
	} else if (finding == FOUND_OTHER && tcp_consumed(detour->fd) > detour->position) {
		detour->halted = true;
		detour_give_up(detour, "it was read past the C library");
		if (detour_is_unanswered(detour))
			stream_has_reported_all(stream) ? enter(detour, INPUT_DONE) : cut(detour);
	} else if (finding == FOUND_OTHER && needs_no_mark(detour)) {
		leave_to_tcp(detour);
	} else if (finding == FOUND_OTHER && !detour->linked) {
		detour->input_is_cut = true;
		enter(detour, INPUT_LEFTOVER);
	} else if (detour->departure && detour_is_unanswered(detour) &&
		   (closes ? may_close(detour)
			   : finding == FOUND_NOTHING && may_hand_over(detour))) {
		detour->has_left = true;
		(closes && stream_unread(stream)) ? cut(detour) : enter(detour, INPUT_DONE);
	}
}

/* The program may know of the unread bytes, so TCP must have them too, or as many as surely fit. */
static size_t promised(const struct detour *detour)
{
	return MIN(stream_unread(&detour->stream), tcp_sure_room(detour->fd));
}

static void await_repeat(struct detour *detour)
{
	struct tcp_view view;

	if (tcp_events(detour->fd, POLLRDHUP) || !tcp_glance(detour->fd, &view) ||
	    view.received >= detour->position + promised(detour))
		leave_to_tcp(detour);
}

/* The end is asked for before TCP's bytes are counted, so that it has none behind it. */
static void skip(struct detour *detour)
{
	bool ended = tcp_events(detour->fd, POLLRDHUP);
	size_t unread = tcp_unread(detour->fd);
	size_t length = MIN(detour->ahead, unread);
	ssize_t skipped =
		length ? NEXT(recv)(detour->fd, NULL, length, MSG_TRUNC | MSG_DONTWAIT) : 0;

	detour->ahead -= (size_t)MAX(skipped, 0);
	if (detour->ahead && ended)
		cut(detour);
	else if (!detour->ahead)
		await_repeat(detour);
}

/* An unseen read may have taken what was written behind these bytes. */
static void keep_stranded(struct detour *detour, uint64_t position)
{
	detour->input_is_cut = stream_unread(&detour->stream) && !drain_to(detour, position);
	detour->input_is_cut ? cut(detour) : enter(detour, INPUT_LEFTOVER);
}

static void advance_far(struct detour *detour, bool tcp_changed)
{
	struct stream *stream = &detour->stream;

	if (detour->input == INPUT_AWAITS_MOVE && stream_heard(stream, NOTICE_MOVE) &&
	    !drain_to(detour, be64toh(stream->theirs[NOTICE_MOVE].value)))
		detour_give_up(detour, "the other end took it back");
	if (detour->input <= INPUT_DRAINING &&
	    (detour->reason || stream_heard(stream, NOTICE_LEAVING)))
		enter(detour, INPUT_DONE);
	if (detour->input == INPUT_DRAINING && !detour->ahead) {
		stream_say(stream, NOTICE_REACHED, random_secret(), 0);
		detour->input = INPUT_PROVING;
	}
	if (detour->input == INPUT_PROVING)
		await_proof(detour);
	if (detour->input == INPUT_SKIPPING)
		skip(detour);
	if (detour->input != INPUT_SDP)
		return;
	if (unlikely(detour->view.phase == PHASE_CLOSED))
		meeting_end(detour);
	if (unlikely(stream_heard(stream, NOTICE_LEAVING))) {
		stream_say(stream, NOTICE_HALT, 0, 0);
		detour->halted = true;
	}
	if (unlikely(stream_heard(stream, NOTICE_END)))
		keep_stranded(detour, detour->position);
	else if (unlikely(stream_heard(stream, NOTICE_RESUME)))
		await_repeat(detour);
	else if (unlikely(tcp_changed || detour->reason || detour->halted))
		await_last_mark(detour);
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
	else if (detour->input == INPUT_TCP || !take_from_ring(detour))
		cut(detour);
	else
		keep_stranded(detour, detour->peer_ledger->start);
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
		stream_say(&detour->stream, NOTICE_REACHED, 0, 0);
		enter(detour, INPUT_SDP);
		tcp_changed = true;
	}
	if (detour->input == INPUT_SDP && tcp_changed && detour->view.received > ledger->start)
		return_near(detour);
}

void input_advance(struct detour *detour, bool tcp_changed)
{
	if (unlikely(detour->input == INPUT_TCP))
		invite(detour);
	(detour->near ? advance_near : advance_far)(detour, tcp_changed);
	if (likely(detour->input != INPUT_LEFTOVER))
		return;
	if (stream_unread(&detour->stream) ? detour->departure : detour->input_is_cut)
		cut(detour);
	else if (!stream_unread(&detour->stream))
		enter(detour, INPUT_DONE);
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
	if (detour->input < INPUT_PROVING || detour->input == INPUT_DONE)
		return in_kernel;
	if (detour->halted)
		return 0;
	return stream_unread(&detour->stream) + (detour->input == INPUT_LEFTOVER ? in_kernel : 0);
}

void detour_drained(struct detour *detour, size_t length)
{
	detour->is_past_marks |= detour->input == INPUT_DONE;
	if (detour->input == INPUT_DRAINING || detour->input == INPUT_LEFTOVER) {
		detour->ahead -= length;
		detour_advance(detour);
	}
}

size_t detour_peek_on(struct detour *detour, struct buffers *sink)
{
	bool follows = detour->input == INPUT_LEFTOVER ||
		       (detour->input == INPUT_DRAINING && detour->near && take_from_ring(detour));

	return follows ? stream_peek(&detour->stream, sink) : 0;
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
	if (detour->input == INPUT_TCP && !detour->presumes)
		vouching_await(detour);
	switch (detour->input) {
	case INPUT_AWAITS_MOVE:
		*limit = safe;
		return safe ? DETOUR_USE_TCP : -EAGAIN;
	case INPUT_DRAINING:
	case INPUT_LEFTOVER:
		*limit = detour->ahead;
		return detour->ahead ? DETOUR_USE_TCP : 0;
	case INPUT_PROVING:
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
		if (unlikely(detour->input == INPUT_SKIPPING)) {
			detour->ahead += length;
			detour->position += length;
		}
		if (unlikely(detour->input != INPUT_SDP))
			detour_advance(detour);
		else
			detour_transmit(detour);
	}
	return (ssize_t)length;
}
