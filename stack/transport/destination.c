/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/destination.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "stack/base/invariant.h"

/* Each uroce process has QPN blocks of its own. For an adapter, the grouping is only arbitrary. */
#define QPN_BLOCK_SHIFT 12
#define SHARE_MIN_PACKETS 4
#define SWAMPED_PACKETS 64
/*
 * Every queue pair to a dead peer must send its own retries to fail on time, so a silent
 * destination's window grows by itself again each time that this long has passed.
 */
#define SILENT_GROWTH_NS (8 * MILLISECOND)
#define SILENT_GROWTH_MAX 64
#define STALL_MAX_NS SECOND
#define STALL_HALF_LIFE_NS (2 * SECOND)

/* Lone messages at most this far apart are a stream, to which bulk yields for as long again. */
#define LONE_MEMORY_NS (10 * MILLISECOND)
/* Three turns: one being written, one being read, and one whose ACK is on the way. */
#define BULK_LIMIT_MIN 12
#define BULK_LIMIT_MAX 1024
/* Bulk keeps enough in flight to make its round trip this many times the least. */
#define BULK_DELAY_FACTOR 2

static void destination_init(struct destination *destination, struct egress *egress)
{
	destination->egress = egress;
	destination->bulk_limit = BULK_LIMIT_MIN;
	list_init(&destination->members);
	list_init(&destination->same_host);
	for (size_t lane = 0; lane < LANES; lane++)
		list_init(&destination->waiting[lane]);
}

void egress_init(struct egress *egress, struct link_tx *link)
{
	*egress = (struct egress){.link = link, .limit = EGRESS_NO_LIMIT, .flush_ns = NEVER};
	list_init(&egress->acks);
	list_init(&egress->responders);
	list_init(&egress->ready);
	destination_init(&egress->local, egress);
	destination_init(&egress->unreliable, egress);
}

static int compare_hosts(const void *left, const void *right)
{
	const struct destination *one = left;
	const struct destination *other = right;

	return memcmp(&one->address, &other->address, sizeof(one->address));
}

static int compare(const void *left, const void *right)
{
	const struct destination *one = left;
	const struct destination *other = right;

	return compare_hosts(one, other) ?: (int)one->qpn_block - (int)other->qpn_block;
}

/* When memory runs out, `local` serves for every remote destination that could not be made. */
struct destination *destination_open(struct qp *qp)
{
	struct egress *egress = qp->egress;
	struct destination *const *found;
	struct destination *neighbour;
	struct destination *wanted;
	struct addressing addressing;

	if (!qp->reliable)
		return &egress->unreliable;
	wanted = qp->path.local ? NULL : calloc(1, sizeof(*wanted));
	if (!wanted)
		return &egress->local;
	envelope_describe(&qp->path.envelope, &addressing);
	destination_init(wanted, egress);
	wanted->address = addressing.destination;
	wanted->qpn_block = qp->attributes.dest_qp_num >> QPN_BLOCK_SHIFT;
	found = tfind(wanted, &egress->remote, compare_hosts);
	neighbour = found ? *found : NULL;
	found = tsearch(wanted, &egress->remote, compare);
	if (!found || *found != wanted)
		free(wanted);
	else if (neighbour)
		list_append(&neighbour->same_host, &wanted->same_host);
	if (!found)
		return &egress->local;
	list_append(&(*found)->members, &qp->member);
	return *found;
}

void destination_close(struct qp *qp)
{
	struct destination *destination = qp->destination;

	if (!list_linked(&qp->member))
		return;
	list_remove(&qp->member);
	if (!list_empty(&destination->members))
		return;
	INVARIANT(!destination_in_flight(destination));
	list_remove(&destination->node);
	list_remove(&destination->same_host);
	tdelete(destination, &destination->egress->remote, compare);
	free(destination);
}

int32_t destination_share(const struct destination *destination, uint64_t now_ns)
{
	const struct egress *egress = destination->egress;
	uint32_t sharers = egress->busy_destinations + !destination_in_flight(destination);
	uint64_t share =
		MAX(egress->link->window / sharers, MIN(egress->link->window, SHARE_MIN_PACKETS));

	if (destination_is_swamped(destination, now_ns))
		return (int32_t)MIN(share, SWAMPED_PACKETS);
	if (destination->silent_since_ns && !destination_is_late(destination, now_ns))
		share *= MIN(1 + (now_ns - destination->silent_since_ns) / SILENT_GROWTH_NS,
			     SILENT_GROWTH_MAX);
	return (int32_t)MIN(share, INT32_MAX);
}

uint64_t destination_stall_ns(const struct destination *destination, uint64_t now_ns)
{
	uint64_t half_lives = (now_ns - destination->stall_ended_ns) / STALL_HALF_LIFE_NS;

	return destination->stall_ns >> MIN(half_lives, 63);
}

void destination_note_stall(struct destination *destination, uint64_t since_ns, uint64_t now_ns)
{
	uint64_t stall_ns = MIN(now_ns - MAX(since_ns, destination->answered_ns), STALL_MAX_NS);

	if (stall_ns <= destination_stall_ns(destination, now_ns))
		return;
	destination->stall_ns = stall_ns;
	destination->stall_ended_ns = now_ns;
}

/*
 * A short message passes bulk in the scheduler, but not what bulk has already put in the link. So
 * while a stream of them runs beside bulk, bulk keeps only a short queue there.
 */
void egress_note_lone_message(struct qp *qp)
{
	struct egress *egress = qp->egress;
	uint64_t now_ns = qp->transport->now_ns;

	if (now_ns - egress->bulk_sent_ns < LONE_MEMORY_NS && egress->lone_sent_ns &&
	    now_ns - egress->lone_sent_ns < LONE_MEMORY_NS)
		qp->transport->yielding_until_ns = egress->yielding_until_ns =
			now_ns + LONE_MEMORY_NS;
	egress->lone_sent_ns = now_ns;
}

void destination_adjust_bulk_limit(struct qp *qp, uint32_t round_trip_ns)
{
	struct destination *destination = qp->destination;
	uint32_t limit = destination->bulk_limit;

	if (round_trip_ns / BULK_DELAY_FACTOR > qp->requester.least_round_trip_ns)
		limit -= 1 + limit / 8;
	else if (destination->in_flight[LANE_BULK] >= limit / 2)
		limit++;
	destination->bulk_limit = MIN(MAX(limit, BULK_LIMIT_MIN), BULK_LIMIT_MAX);
}
