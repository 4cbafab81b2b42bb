/* SPDX-License-Identifier: BSD-3-Clause */
/* The direction that this end writes: how it leaves TCP, and how it goes back. */
#include "stack/base/descriptor.h"
#include "stack/base/next.h"
#include "stack/base/random.h"
#include "stack/sdp/detour.h"

/* What may be written while TCP's own buffer is still full. tcp_push() makes room for it. */
#define FIRST_WINDOW_MIN 4096
/* How many sweeps a reader on another host has to halt. */
#define LEAVING_SWEEPS 5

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

void output_unguard(struct detour *detour)
{
	if (!detour->guarded)
		return;
	detour_verify(detour);
	set_linger(detour, detour->linger);
	detour->guarded = false;
}

/* The window is what the kernel would take at once, so that going back never has to wait. */
static void leave_tcp(struct detour *detour)
{
	uint64_t start;

	if (!tcp_look(detour->fd, &detour->view) ||
	    (detour->view.phase != PHASE_ESTABLISHED && detour->view.phase != PHASE_CLOSE_WAIT) ||
	    !detour_take(detour))
		return;
	input_review(detour);
	if (!output_prepare(detour) || !tcp_written(detour->fd, detour->role, &start)) {
		detour_return(detour, detour->ledger ? "the kernel's count of its bytes is unclear"
						     : "memory or descriptors are short");
		return;
	}
	detour->ledger->start = start;
	detour->ledger->queued = tcp_queued(detour->fd);
	detour->window = MIN(tcp_capacity(detour->fd), STREAM_RING);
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

static bool push_mark(struct detour *detour, uint64_t value)
{
	struct tcp_mark mark = {detour->stream.theirs[NOTICE_REACHED].token, htobe64(value)};

	detour->ledger->queued += sizeof(mark);
	return tcp_push(detour->fd, &mark, sizeof(mark));
}

/*
 * If we go back before the peer's answer comes, TCP has our first byte where the peer looks for a
 * mark. So the peer is told to start its token with another.
 */
static void announce(struct detour *detour)
{
	uint8_t other = (uint8_t)(detour->ledger->ring[0] + 1 + random_secret() % UINT8_MAX);

	stream_say(&detour->stream, NOTICE_MOVE,
		   (struct notice){htobe64(detour->ledger->start), htobe64((uint64_t)other << 56),
				   htobe64(detour->window)});
	detour->output = detour->near ? OUTPUT_SDP : OUTPUT_AWAITS_REACHED;
	detour->stream.flowing = detour->near;
	if (detour->near)
		output_unguard(detour);
}

static void end(struct detour *detour, bool whole)
{
	detour_verify(detour);
	output_unguard(detour);
	if (!whole)
		tcp_reset(detour->fd);
	detour->output = OUTPUT_DONE;
	detour->stream.flowing = false;
	detour_tell(detour, EVENTS_OUT);
}

/* Only the true reader of the TCP stream can echo the secret. It gets no byte before it has. */
static void prove(struct detour *detour)
{
	struct stream *stream = &detour->stream;

	if (detour->output == OUTPUT_AWAITS_REACHED && stream_heard(stream, NOTICE_REACHED)) {
		detour_verify(detour);
		detour->secret = random_secret();
		detour->output = OUTPUT_AWAITS_ECHO;
		if (output_is_overtaken(detour) || !push_mark(detour, detour->secret))
			end(detour, false);
	}
	if (detour->output != OUTPUT_AWAITS_ECHO)
		return;
	if (stream_heard(stream, NOTICE_ECHO) &&
	    be64toh(stream->theirs[NOTICE_ECHO].value) == detour->secret) {
		detour->output = OUTPUT_SDP;
		stream->flowing = true;
	} else if (stream_heard(stream, NOTICE_ECHO) || !detour->linked) {
		count_shared(COUNTER_SDP_UNPROVEN, 1);
		end(detour, false);
	}
}

/* A mark is the last resort, since a read that no wrapper sees would take it for data. */
static void return_far(struct detour *detour)
{
	struct stream *stream = &detour->stream;

	if (detour->output == OUTPUT_SDP && detour->view.phase == PHASE_CLOSED) {
		end(detour, true);
	} else if (detour->output == OUTPUT_SDP && output_is_overtaken(detour)) {
		stream_say(stream, NOTICE_END, (struct notice){.value = htobe64(stream->written)});
		detour->output = OUTPUT_ENDING;
		detour_tell(detour, EVENTS_OUT);
	} else if (detour->output == OUTPUT_SDP && stream_heard(stream, NOTICE_HALT) &&
		   detour->linked) {
		detour->ledger->consumed = stream->released;
		ledger_return(detour->ledger, detour->fd);
		stream_say(stream, NOTICE_RESUME, (struct notice){0});
		stream->flowing = false;
		detour->output = OUTPUT_ENDING;
		detour_tell(detour, EVENTS_OUT);
	} else if (detour->output == OUTPUT_SDP && detour->linked &&
		   detour->leaving <= LEAVING_SWEEPS) {
		if (!detour->leaving)
			stream_say(stream, NOTICE_LEAVING, (struct notice){0});
		detour->leaving = MAX(detour->leaving, 1);
	} else if (detour->output == OUTPUT_SDP) {
		detour->ledger->consumed = stream->released;
		end(detour, push_mark(detour, stream->released) &&
				    ledger_return(detour->ledger, detour->fd));
	}
	if (detour->output == OUTPUT_ENDING && !stream->due && !stream->in_flight)
		end(detour, true);
	else if (detour->output == OUTPUT_ENDING && !detour->linked)
		end(detour, !stream->flowing);
}

static COLD void go_back(struct detour *detour)
{
	detour_verify(detour);
	/* With no socket left, a peer on this host writes the bytes, and any other sees a reset. */
	if (!detour->ledger || detour->fd < 0)
		end(detour, true);
	else if (detour->near || detour->output <= OUTPUT_AWAITS_REACHED)
		end(detour,
		    ledger_return(detour->ledger, detour->fd) || detour->output == OUTPUT_SDP);
	else
		return_far(detour);
}

void output_advance(struct detour *detour)
{
	bool returns =
		detour->reason || detour->output_returns ||
		(detour->near && detour->ledger && ledger_is_frozen(&detour->ledger->written));

	if (unlikely(detour->output != OUTPUT_SDP) && output_is_ours(detour)) {
		if (!returns && detour->output == OUTPUT_AWAITS_READY && detour->ledger &&
		    detour->stream.written && detour->state == DETOUR_OPEN &&
		    stream_heard(&detour->stream, NOTICE_READY))
			announce(detour);
		if (!returns || detour->output == OUTPUT_AWAITS_ECHO)
			prove(detour);
	}
	if (unlikely(returns) && detour->output != OUTPUT_DONE)
		go_back(detour);
}

void detour_solicit(struct detour *detour)
{
	if (!detour->solicited)
		stream_say(&detour->stream, NOTICE_SOLICIT, (struct notice){0});
	detour->solicited = true;
	detour_transmit(detour);
}

size_t detour_unconsumed(struct detour *detour)
{
	struct stream *stream = &detour->stream;

	if (!output_is_ours(detour))
		return 0;
	if (detour->near)
		stream->released =
			MAX(stream->released,
			    MIN(ledger_offset(&detour->ledger->consumed), stream->written));
	return stream->written - stream->released;
}

/* The peer's own count is looked at only if less than `wanted` seems free: it costs a cache miss.
 */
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

ssize_t detour_write(struct detour *detour, struct buffers *source, bool may_move)
{
	struct stream *stream = &detour->stream;
	struct buffers before = *source;
	size_t length;

	if (unlikely(detour->output == OUTPUT_TCP) && may_move &&
	    (detour->haste >= HASTE_HOLDS ||
	     (detour->state == DETOUR_OPEN && stream_heard(stream, NOTICE_READY))))
		leave_tcp(detour);
	if (unlikely(!output_is_ours(detour)))
		return DETOUR_USE_TCP;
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
	if (unlikely(detour->output != OUTPUT_SDP))
		output_advance(detour);
	detour_transmit(detour);
	return (ssize_t)length;
}
