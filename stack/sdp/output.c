/* SPDX-License-Identifier: BSD-3-Clause */
/* The direction that this end writes: how it leaves TCP, and how it goes back. */
#include <netinet/tcp.h>

#include "stack/base/clock.h"
#include "stack/base/descriptor.h"
#include "stack/base/next.h"
#include "stack/base/random.h"
#include "stack/sdp/detour.h"
#include "stack/sdp/tenure.h"

/* What may be written while TCP still has a window's worth. A writable socket has room for it. */
#define FIRST_WINDOW_MIN 4096
/* A reader on this host reports this many times in each window, unless data does it sooner. */
#define REPORTS_PER_WINDOW 4
/* More than an exit takes, from giving up its streams to closing them. */
#define CLOSING_SWEEPS 60
/* A peer that closes gives us longer than this to answer. */
#define ECHO_LIFE (200 * MILLISECOND)
/* An answer to fewer bytes fits the window. A longer one would fill TCP's buffer too. */
#define UPLOAD_MIN (16U << 10)
#define ANSWER_MAX (4U << 20)

bool output_prepare(struct detour *detour)
{
	if (!detour->ledger && detour->ledger_fd < 0)
		detour->ledger_fd = ledger_create();
	if (!detour->ledger && detour->ledger_fd >= 0)
		detour->ledger = ledger_map(detour->ledger_fd);
	if (!detour->ledger)
		return false;
	detour->stream.ring = detour->ledger->ring;
	if (!detour->near) {
		descriptor_close(detour->ledger_fd);
		detour->ledger_fd = -1;
	}
	return true;
}

static void set_linger(const struct detour *detour, struct linger linger)
{
	NEXT(setsockopt)(detour->fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger));
}

static void guard(struct detour *detour)
{
	socklen_t length = sizeof(detour->linger);

	NEXT(getsockopt)(detour->fd, SOL_SOCKET, SO_LINGER, &detour->linger, &length);
	set_linger(detour, (struct linger){.l_onoff = true});
	detour->guarded = true;
}

static void unguard(struct detour *detour)
{
	if (detour->guarded)
		set_linger(detour, detour->linger);
	detour->guarded = false;
}

/*
 * TCP's larger buffer would take the answer to a finished upload without a wait. A proxy that has
 * to wait can mistake a FIN for the end of bytes that it has not read, as haproxy 2.6 does.
 */
bool output_answers_upload(struct detour *detour)
{
	uint64_t written = detour->view.written + detour->stream.written;

	if (detour->view.phase != PHASE_CLOSE_WAIT || detour->haste ||
	    detour->view.received + detour->stream.arrived <= UPLOAD_MIN)
		return false;
	detour->answer_end = detour->answer_end ?: written + ANSWER_MAX;
	return written < detour->answer_end;
}

bool output_hides_end(struct detour *detour)
{
	return output_is_ours(detour) && detour_check(detour, detour->fd) &&
	       output_is_ours(detour) && output_answers_upload(detour);
}

/* The window is what the kernel would take at once, so that going back never has to wait. */
static void leave_tcp(struct detour *detour)
{
	uint64_t start;

	if (!detour->owner->may_move(detour->owner, DIRECTION_OUT) ||
	    !tcp_look(detour->fd, &detour->view) ||
	    (detour->view.phase != PHASE_ESTABLISHED && detour->view.phase != PHASE_CLOSE_WAIT) ||
	    output_answers_upload(detour) || !(tcp_events(detour->fd, POLLOUT) & POLLOUT) ||
	    !detour_take(detour))
		return;
	input_advance(detour, true);
	if (!output_prepare(detour) || !tcp_written(detour->fd, detour->role, &start)) {
		detour_give_up(detour, detour->ledger ? "the kernel's count of its bytes is unclear"
						      : "memory or descriptors are short");
		return;
	}
	tcp_flush(detour->fd);
	detour->ledger->start = start;
	detour->ledger->queued = tcp_queued(detour->fd);
	detour->window = tcp_capacity(detour->fd, STREAM_RING);
	detour->first_window =
		MAX(detour->window - MIN(tcp_unacknowledged(detour->fd), detour->window),
		    MIN(detour->window, FIRST_WINDOW_MIN));
	detour->output = OUTPUT_AWAITS_READY;
	/* A peer on this host that is ready holds our socket, and would write the bytes for us. */
	if (!detour->near || !stream_heard(&detour->stream, NOTICE_READY))
		guard(detour);
}

bool output_is_overtaken(const struct detour *detour)
{
	return !ledger_is_frozen(&detour->ledger->written) &&
	       tcp_queued(detour->fd) != detour->ledger->queued;
}

/*
 * A reader on another host reports every read. If it is then stopped, TCP goes on from just where
 * it stood, which is right even for a read that no wrapper sees.
 */
static void announce(struct detour *detour)
{
	stream_say(&detour->stream, NOTICE_MOVE, detour->ledger->start,
		   detour->near ? detour->window / REPORTS_PER_WINDOW : 0);
	detour->output = detour->near ? OUTPUT_SDP : OUTPUT_PROVING;
	detour->stream.flowing = detour->near;
	if (detour->near)
		unguard(detour);
}

static bool send_mark(struct detour *detour, uint8_t mark)
{
	bool sent = tcp_send_mark(detour->fd, mark);

	detour->ledger->queued += sent;
	return sent;
}

static bool has_sent_every_mark(const struct detour *detour)
{
	return detour->marks_sent == PROOF_MARKS;
}

static bool marks_are_echoed(const struct detour *detour)
{
	const struct notice *echo = &detour->stream.theirs[NOTICE_ECHO];

	return be64toh(echo->count) == detour->marks_sent &&
	       be64toh(echo->value) == detour->sent_marks;
}

/* The flag shows a server that its client is no host that starts from 255. */
static bool may_send_marks(const struct detour *detour)
{
	if (detour->leads)
		return detour->proven || detour->presumes || detour->peer_has_vouched;
	return detour->proven || detour->peer_is_gauged;
}

static void send_next_mark(struct detour *detour)
{
	unsigned int high =
		nibble_for_mark(&detour->stream.theirs[NOTICE_REACHED], detour->marks_sent);
	uint8_t mark = (uint8_t)(high << 4 | (random_secret() & 0xf));

	detour->prompted_ns = clock_now_ns();
	sifting_stop(detour);
	if (!detour->proven && !detour->peer_has_vouched && !detour->marks_sent &&
	    !sifting_start(detour))
		return;
	if (output_is_overtaken(detour) || !send_mark(detour, mark)) {
		detour_give_up(detour, "it was written to past the C library");
	} else {
		detour->sent_marks = detour->sent_marks << 8 | mark;
		detour->marks_sent++;
	}
}

/* A closed socket would answer a mark with a reset. */
static bool peer_may_have_closed(const struct detour *detour)
{
	return clock_now_ns() > detour->prompted_ns + ECHO_LIFE &&
	       tcp_events(detour->fd, POLLRDHUP);
}

static void prove(struct detour *detour)
{
	struct stream *stream = &detour->stream;

	if (!stream_heard(stream, NOTICE_REACHED) || !may_send_marks(detour))
		return;
	if (!stream_said(stream, NOTICE_MARKING))
		detour->prompted_ns = clock_now_ns();
	stream_say(stream, NOTICE_MARKING, 0, 0);
	if (!stream_heard(stream, NOTICE_ECHO) ||
	    be64toh(stream->theirs[NOTICE_ECHO].count) < detour->marks_sent)
		return;
	if (!marks_are_echoed(detour)) {
		detour->link_failed = true;
		detour_give_up(detour, "the other end is unproven");
	} else if (has_sent_every_mark(detour)) {
		detour->output = OUTPUT_SDP;
		detour->proven = stream->flowing = true;
		hub_touch(&detour->member);
	} else if (peer_may_have_closed(detour)) {
		detour_give_up(detour, "the other end took it back, or is gone");
	} else if (!detour->sifts || !tcp_unacknowledged(detour->fd)) {
		send_next_mark(detour);
	}
}

static void end(struct detour *detour, bool whole)
{
	unguard(detour);
	if (!whole)
		tcp_reset(detour->fd);
	detour->discredited |= !detour->proven && detour->marks_sent && !marks_are_echoed(detour);
	sifting_stop(detour);
	if (detour->leads && !detour->proven && detour->haste)
		detour_give_up(detour, "the server can no longer prove itself");
	detour->output = OUTPUT_DONE;
	detour->stream.flowing = false;
	detour_tell(detour, EVENTS_OUT | POLLRDHUP);
}

static bool write_back(struct detour *detour)
{
	detour->ledger->consumed = detour->stream.released;
	return ledger_return(detour->ledger, detour->fd);
}

/* Whether neither end is known to be waiting for this direction to go back. */
static bool can_wait(const struct detour *detour)
{
	return detour->stream.released == detour->stream.written && !detour->departure &&
	       !detour->output_returns && !detour->has_last_mark && detour->output == OUTPUT_SDP &&
	       !tcp_events(detour->fd, POLLRDHUP);
}

/*
 * The peer may be closing, and its kernel would answer a mark with a reset, ahead of its bytes. So
 * a mark that nothing needs yet waits for the peer's FIN, or for as long as that may be held up.
 */
static bool mark_should_wait(struct detour *detour)
{
	if (tcp_unread(detour->fd) > tcp_sure_room(detour->fd))
		detour->leaving = MIN(detour->leaving, LEAVING_SWEEPS + 1);
	return detour->leaving <= CLOSING_SWEEPS && can_wait(detour);
}

/* Without an echo, the marks may be lying bare before a reader that needs them all. */
static bool owes_marks(const struct detour *detour)
{
	const struct stream *stream = &detour->stream;

	return detour->marks_sent && !has_sent_every_mark(detour) && !detour->peer_has_left &&
	       !stream->theirs[NOTICE_ECHO].count && !stream_heard(stream, NOTICE_HALT) &&
	       !(detour->sifts && detour->leaving > LEAVING_SWEEPS &&
		 tcp_unacknowledged(detour->fd));
}

static uint8_t last_mark(const struct detour *detour)
{
	const struct stream *stream = &detour->stream;
	bool closed = detour->departure == DEPARTURE_CLOSES && stream->consumed == stream->arrived;

	return (stream->messages_in & MARK_COUNT) | (closed ? MARK_CLOSED : 0) |
	       (detour->input == INPUT_DONE ? MARK_LEFT : 0);
}

/* The queue pair ends first, so that the reader knows of all that we have heard. */
static void return_unanswered(struct detour *detour)
{
	struct stream *stream = &detour->stream;
	bool needs_mark;
	bool waits;

	/* Were TCP to send a mark again behind another, it would be data. */
	if (detour->output == OUTPUT_PROVING &&
	    (owes_marks(detour) || has_sent_every_mark(detour)) && tcp_unacknowledged(detour->fd))
		return;
	if (owes_marks(detour)) {
		send_next_mark(detour);
		return;
	}
	meeting_fall_silent(detour);
	/* A reader that halts with a mark not echoed is back on TCP already. */
	needs_mark = has_sent_every_mark(detour) && !detour->peer_has_left &&
		     (marks_are_echoed(detour) || !stream_heard(stream, NOTICE_HALT));
	waits = needs_mark && mark_should_wait(detour);
	/* Behind a mark, the DREQ is kept for saying whether this end still needs the peer's. */
	if (waits || !needs_mark)
		meeting_end(detour);
	if (waits)
		return;
	if (stream_said(stream, NOTICE_MARKING) && !has_sent_every_mark(detour))
		tenure_note_doubt(detour->fd, tcp_queued(detour->fd));
	end(detour, (!needs_mark || send_mark(detour, last_mark(detour))) && write_back(detour));
}

static void say_last(struct detour *detour, enum notice_kind kind)
{
	sifting_stop(detour);
	stream_say(&detour->stream, kind, detour->stream.written, detour->marks_sent);
	detour->stream.flowing = kind == NOTICE_END;
	detour->output = OUTPUT_ENDING;
	detour_tell(detour, EVENTS_OUT | POLLRDHUP);
}

/*
 * A mark for a silent host would suspend keepalive, and time out where TCP would sit idle. So it is
 * put off if the program has chosen such a timer, or the peer can still ask by a mark of its own.
 */
static bool stays_linked(const struct detour *detour)
{
	return detour->linked && !detour->halted && !stream_heard(&detour->stream, NOTICE_RETURN) &&
	       can_wait(detour) &&
	       (detour->input == INPUT_SDP || tcp_option(detour->fd, SOL_SOCKET, SO_KEEPALIVE) ||
		tcp_option(detour->fd, IPPROTO_TCP, TCP_USER_TIMEOUT));
}

static void return_far(struct detour *detour)
{
	struct stream *stream = &detour->stream;

	if (detour->view.phase == PHASE_CLOSED) {
		end(detour, true);
	} else if (output_is_overtaken(detour)) {
		if (detour->output == OUTPUT_SDP || !stream->written)
			say_last(detour, NOTICE_END);
		else
			end(detour, false);
	} else if (stream_heard(stream, NOTICE_HALT) && detour->linked) {
		if (write_back(detour))
			say_last(detour, NOTICE_RESUME);
	} else if (detour_is_unanswered(detour) && !stays_linked(detour)) {
		return_unanswered(detour);
	} else {
		stream_say(stream, NOTICE_LEAVING, 0, detour->marks_sent);
	}
}

static COLD void go_back(struct detour *detour)
{
	const struct stream *stream = &detour->stream;
	bool is_whole;

	if (detour->output == OUTPUT_TCP && !detour->near)
		end(detour, true);
	else if (detour->near || detour->output == OUTPUT_AWAITS_READY)
		end(detour, !detour->ledger || ledger_return(detour->ledger, detour->fd) ||
				    detour->output == OUTPUT_SDP);
	else if (detour->output != OUTPUT_ENDING)
		return_far(detour);
	if (detour->output != OUTPUT_ENDING)
		return;
	/* Stranded bytes have no other way, so they wait for as long as the queue pair lasts. */
	is_whole = !stream->flowing || stream->released == stream->written;
	if (!stream->due && !stream->in_flight)
		end(detour, true);
	else if (is_whole ? detour_is_unanswered(detour) : !detour->linked)
		end(detour, is_whole);
}

static bool is_invited(const struct detour *detour)
{
	return detour->state == DETOUR_OPEN && stream_heard(&detour->stream, NOTICE_READY);
}

static bool returns(const struct detour *detour)
{
	return detour->reason || detour->output_returns ||
	       (detour->near && detour->ledger && ledger_is_frozen(&detour->ledger->written));
}

/* Bytes that a client holds back draw no ACK, so its server moves with nothing to write. */
void output_advance(struct detour *detour)
{
	if (unlikely(detour->output != OUTPUT_SDP) && !returns(detour)) {
		if (detour->output == OUTPUT_TCP && detour->leads && is_invited(detour) &&
		    may_send_marks(detour))
			leave_tcp(detour);
		if (detour->output == OUTPUT_AWAITS_READY && is_invited(detour) &&
		    (detour->stream.written || detour->leads))
			announce(detour);
		if (detour->output == OUTPUT_PROVING)
			prove(detour);
	}
	if (unlikely(returns(detour)) && detour->output != OUTPUT_DONE)
		go_back(detour);
}

size_t detour_unconsumed(struct detour *detour)
{
	struct stream *stream = &detour->stream;
	uint64_t consumed;

	if (!output_is_ours(detour))
		return 0;
	consumed = detour->near ? ledger_offset(&detour->ledger->consumed) : 0;
	stream->released = MAX(stream->released, MIN(consumed, stream->written));
	return stream->written - stream->released;
}

/* The peer's own count costs a cache miss, so it is read only if less than `wanted` is free. */
static size_t room(struct detour *detour, size_t wanted)
{
	const struct stream *stream = &detour->stream;
	size_t window =
		stream_heard(stream, NOTICE_REACHED) ? detour->window : detour->first_window;
	size_t used = stream->written - stream->released;

	return window - (window - used >= wanted ? used : detour_unconsumed(detour));
}

/* As on TCP, a third of the buffer must be free. */
bool output_is_writable(struct detour *detour)
{
	return !output_is_ours(detour) || room(detour, detour->window / 3) >= detour->window / 3;
}

static void consider_leaving(struct detour *detour)
{
	if (detour->haste >= HASTE_HOLDS ||
	    (is_invited(detour) && (detour->near || may_send_marks(detour))))
		leave_tcp(detour);
	else if (!returns(detour) && (!detour->presumes || is_invited(detour)))
		vouching_await(detour);
}

/* A client goes first only where its server cannot, as in an upload. */
static bool must_go_first(const struct detour *detour)
{
	return detour->output == OUTPUT_TCP && !detour->leads && detour->peer_has_vouched &&
	       !may_send_marks(detour) && is_invited(detour) && !returns(detour) &&
	       (detour->input == INPUT_TCP || detour->input == INPUT_DONE);
}

ssize_t detour_write(struct detour *detour, struct buffers *source)
{
	struct stream *stream = &detour->stream;
	struct buffers before = *source;
	size_t length;

	if (unlikely(detour->output == OUTPUT_TCP))
		consider_leaving(detour);
	if (unlikely(!output_is_ours(detour)))
		return must_go_first(detour) ? vouching_gauge(detour, source) : DETOUR_USE_TCP;
	length = stream_stage(stream, source, room(detour, source->left));
	store_relaxed(&detour->ledger->origin, stream->origin);
	if (unlikely(!ledger_commit(&detour->ledger->written, stream->written, length))) {
		*source = before;
		detour_return_output(detour);
		return DETOUR_USE_TCP;
	}
	if (unlikely(!length)) {
		detour->starved = true;
		return source->faulted ? -EFAULT : -EAGAIN;
	}
	stream->written += length;
	if (unlikely(detour->output != OUTPUT_SDP || !detour->linked))
		output_advance(detour);
	detour_transmit(detour);
	return (ssize_t)length;
}
