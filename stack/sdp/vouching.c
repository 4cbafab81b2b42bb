/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Between hosts, each end learns from TCP itself that the socket at the other end has met someone,
 * before it sends or awaits a mark. So a third party draws none and holds nothing up, and neither
 * does a path that rewrites hop limits. See tcp_vouch(). docs/security.md has the exceptions: a
 * client that insists, and a server that starts from 255.
 */
#include "stack/base/clock.h"
#include "stack/base/next.h"
#include "stack/sdp/detour.h"

/* A packet that was past the sieve as that went up may be counted once. */
#define SIGHTINGS 2
/* For how many sweeps it stays up if nothing comes, and if all that comes is dropped. */
#define QUIET_SWEEPS 2
#define DROPPING_SWEEPS 10
/* How long a write waits for the ACK that the finer sieve should drop, and how many writes do. */
#define GAUGE_PATIENCE MILLISECOND
#define GAUGES_MAX 32

static const union ibv_gid *remote_of(const struct detour *detour)
{
	return &detour->ends.remote.address;
}

void vouching_start(struct detour *detour)
{
	if (!detour->near && !detour->own_hop_limit)
		detour->own_hop_limit = tcp_vouch(detour->fd, remote_of(detour));
}

void vouching_stop(struct detour *detour)
{
	if (detour->own_hop_limit)
		tcp_swap_hop_limit(detour->fd, remote_of(detour), detour->own_hop_limit);
	detour->own_hop_limit = 0;
}

bool sifting_start(struct detour *detour)
{
	detour->sifts = tcp_sift(detour->fd, remote_of(detour), SIEVE_VOUCHED);
	detour->sifted_from = tcp_queued(detour->fd);
	detour->arrivals = tcp_arrivals(detour->fd);
	detour->dropped_before = detour->arrivals.dropped;
	detour->sightings = detour->sifting_sweeps = 0;
	if (!detour->sifts)
		detour_give_up(detour, "the other end is unproven");
	return detour->sifts;
}

/* An echo can be guessed, so a mark counts as answered only if its ACK has come through. */
void sifting_stop(struct detour *detour)
{
	if (!detour->sifts)
		return;
	detour->discredited |= !detour->proven && detour->marks_sent &&
			       tcp_acknowledged(detour->fd) <= detour->sifted_from;
	tcp_sift(detour->fd, remote_of(detour), SIEVE_NONE);
	detour->sifts = false;
	detour->arrivals = tcp_arrivals(detour->fd);
	detour->may_have_missed |= detour->arrivals.dropped != detour->dropped_before;
}

bool sifting_make_good(struct detour *detour)
{
	sifting_stop(detour);
	return !detour->may_have_missed || detour->departure == DEPARTURE_CLOSES ||
	       tcp_arrivals(detour->fd).taken != detour->arrivals.taken || tcp_probe(detour->fd);
}

void vouching_await(struct detour *detour)
{
	if (detour->own_hop_limit && detour->state == DETOUR_OPEN && !detour->reason &&
	    !detour->peer_has_vouched && !detour->marks_sent && !detour->sifts)
		sifting_start(detour);
}

void vouching_review(struct detour *detour)
{
	bool listens = detour->sifts && !detour->marks_sent;
	struct tcp_arrivals arrivals = listens ? tcp_arrivals(detour->fd) : detour->arrivals;

	if (arrivals.taken != detour->arrivals.taken) {
		detour->arrivals = arrivals;
		detour->sifting_sweeps = 0;
		detour->peer_has_vouched = ++detour->sightings == SIGHTINGS;
	}
	if (detour->proven || (listens && (detour->peer_has_vouched || detour->reason)))
		sifting_stop(detour);
	if (detour->proven)
		vouching_stop(detour);
}

void vouching_sweep(struct detour *detour)
{
	vouching_review(detour);
	if (!detour->sifts || detour->marks_sent || ++detour->sifting_sweeps < QUIET_SWEEPS)
		return;
	if (tcp_arrivals(detour->fd).dropped == detour->arrivals.dropped) {
		sifting_stop(detour);
	} else if (detour->sifting_sweeps >= DROPPING_SWEEPS) {
		detour->discredited = true;
		detour_give_up(detour, "the other end is unproven");
	}
}

ssize_t vouching_gauge(struct detour *detour, struct buffers *source)
{
	struct iovec run = buffers_run(source);
	uint64_t limit_ns = clock_now_ns() + GAUGE_PATIENCE;
	struct tcp_arrivals before;
	struct tcp_arrivals after;
	ssize_t sent;

	if (!tcp_events(detour->fd, POLLOUT))
		return DETOUR_USE_TCP;
	tcp_sift(detour->fd, remote_of(detour), SIEVE_ABOVE_VOUCHED);
	after = before = tcp_arrivals(detour->fd);
	sent = NEXT(send)(detour->fd, run.iov_base, MIN(run.iov_len, STREAM_RING / 16),
			  MSG_DONTWAIT | MSG_NOSIGNAL);
	while (sent > 0 && !memcmp(&after, &before, sizeof(after)) && clock_now_ns() < limit_ns)
		after = tcp_arrivals(detour->fd);
	tcp_sift(detour->fd, remote_of(detour), SIEVE_NONE);
	detour->peer_is_gauged = after.dropped != before.dropped && after.taken == before.taken;
	if (!detour->peer_is_gauged && ++detour->gauges == GAUGES_MAX) {
		detour->discredited = after.taken != before.taken;
		detour_give_up(detour, "the other end is unproven");
	}
	if (sent <= 0)
		return sent && errno != EAGAIN ? -errno : DETOUR_USE_TCP;
	buffers_skip(source, (size_t)sent);
	return sent;
}
