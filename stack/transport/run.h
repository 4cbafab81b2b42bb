/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Receiving a run: the frames of a burst that follow one another to the same queue pair. Only the
 * first has its envelope parsed, and the others are compared with it. One guarded call places all
 * their payloads, each after its ICRC has been checked.
 */
#pragma once

#include "stack/transport/qp.h"
#include "stack/wire/icrc.h"

struct frame_run {
	struct qp *qp;
	const struct frame *frames;
	unsigned int count; /* to the end of the burst: the run may be shorter */
	/* Of the first, which is from the queue pair's peer. NULL for bare or split frames. */
	const struct envelope_view *envelope;
	volatile unsigned int taken; /* these two outlast a fault */
	volatile uint32_t bytes;
};

/* What is left to look at of a packet, once its BTH has been read. */
struct run_packet {
	const uint8_t *at;
	uint32_t length;       /* from there to the padding */
	uint32_t whole_length; /* from the BTH to the end of the padding */
	uint32_t psn_word;
	uint8_t opcode;
	bool solicited;
};

/* What must be as usual in the BTH's first word: the version and the partition. */
#define BTH_FIXED_BITS (BTH_VERSION_MASK << 16 | 0xffff)

/* Header prediction, as TCP does it: a few comparisons of whole words stand in for the parser. */
static ALWAYS_INLINE bool predict_bth(struct run_packet *packet, const uint8_t *bytes,
				      uint32_t length)
{
	uint32_t word;

	if (unlikely(length < sizeof(struct bth) + 4 || length % 4))
		return false;
	word = take32(&bytes);
	bytes += sizeof(uint32_t); /* the QPN */
	packet->psn_word = take32(&bytes);
	packet->at = bytes;
	packet->whole_length = length;
	packet->length = length - sizeof(struct bth) - (word >> (16 + BTH_PAD_SHIFT) & 3);
	packet->opcode = word >> 24;
	packet->solicited = word >> 16 & BTH_SOLICITED;
	return likely((word & BTH_FIXED_BITS) == PKEY_DEFAULT);
}

/* For one or two WRITE packets, the guarded call costs more than it saves. */
static ALWAYS_INLINE bool run_is_likely(const uint8_t *bth, unsigned int count)
{
	uint8_t opcode = *(const volatile uint8_t *)bth;

	return opcode >= (count > 2 ? OP_WRITE_FIRST : OP_READ_RESPONSE_FIRST) &&
	       opcode <= OP_READ_RESPONSE_ONLY;
}

enum run_kind {
	RUN_BARE,
	RUN_IPV4,
	RUN_IPV6,
};

/* Calls a function with the kind as a constant, after its other arguments. */
#define FOR_KIND_OF(run, function, ...)                                                            \
	(!(run)->envelope	 ? function(__VA_ARGS__, RUN_BARE)                                 \
	 : (run)->envelope->ipv6 ? function(__VA_ARGS__, RUN_IPV6)                                 \
				 : function(__VA_ARGS__, RUN_IPV4))

/* What the frames of a run have in common. */
struct run_pattern {
	const uint8_t *first_ip;
	size_t ip_offset;
	uint32_t flags;
	uint32_t qpn;
};

#define RUN_LONG_BYTES 1024
#define RUN_FLAGS (FRAME_BARE | FRAME_SPLIT | FRAME_OUTBOUND)

static ALWAYS_INLINE struct run_pattern pattern_of(const struct frame_run *run, enum run_kind kind)
{
	return (struct run_pattern){
		.first_ip = kind == RUN_BARE ? NULL : run->envelope->ip,
		.ip_offset = kind == RUN_BARE ? 0 : run->envelope->ip - run->envelope->frame,
		.flags = run->frames->flags & RUN_FLAGS,
		.qpn = run->qp->qpn,
	};
}

static ALWAYS_INLINE bool icrc_is_right(const uint8_t *ip, uint32_t length, enum run_kind kind)
{
	uint32_t covered = ip_and_udp_length(kind == RUN_IPV6) + length;

	return likely(icrc_chosen.compute(ip, covered, kind == RUN_IPV6) ==
		      icrc_stored_at(ip + covered));
}

/* False if the frame ends the run. Otherwise it is intact, and for the run's queue pair. */
static ALWAYS_INLINE bool run_open(struct run_packet *packet, const struct frame *frame,
				   const struct run_pattern *pattern, enum run_kind kind)
{
	const uint32_t before = ip_and_udp_length(kind == RUN_IPV6);
	const uint8_t *ip = frame->data + pattern->ip_offset;
	uint32_t length = frame->length;

	if (unlikely((frame->flags & RUN_FLAGS) != pattern->flags))
		return false;
	if (kind == RUN_BARE)
		return predict_bth(packet, ip, length) && packet_peek_qpn(ip) == pattern->qpn;
	return envelope_follows(pattern->first_ip, ip, length - pattern->ip_offset,
				kind == RUN_IPV6, frame->flags & FRAME_SUMMED, &length) &&
	       packet_peek_qpn(ip + before) == pattern->qpn && icrc_is_right(ip, length, kind) &&
	       predict_bth(packet, ip + before, length);
}

/*
 * The same in fewer steps, for a frame that is just like the one before it, which gave `packet`.
 * Returns where its PSN is, or NULL.
 */
static ALWAYS_INLINE const uint8_t *run_repeats(const struct run_packet *packet,
						const struct frame *frame,
						const struct run_pattern *pattern,
						enum run_kind kind)
{
	const size_t before = kind == RUN_BARE ? 0 : ip_and_udp_length(kind == RUN_IPV6);
	const uint8_t *earlier = frame[-1].data + pattern->ip_offset;
	const uint8_t *ip = frame->data + pattern->ip_offset;

	if (!same_words(&frame->length, &frame[-1].length,
			sizeof(frame->length) + sizeof(frame->flags)) ||
	    !same_words(ip + before, earlier + before, offsetof(struct bth, psn)) ||
	    (kind != RUN_BARE && !(envelope_repeats(earlier, ip, kind == RUN_IPV6) &&
				   icrc_is_right(ip, packet->whole_length, kind))))
		return NULL;
	return ip + before + offsetof(struct bth, psn);
}

/*
 * A port's frames lie in the last-level cache or in memory. The processor cannot know where the
 * next one is, so all of it is asked for before this one's ICRC is computed.
 */
static ALWAYS_INLINE void run_fetch_next(const struct frame_run *run, unsigned int i,
					 enum run_kind kind)
{
	if (kind != RUN_BARE && i + 1 < run->count && run->frames[i + 1].length >= RUN_LONG_BYTES)
		prefetch_bytes(run->frames[i + 1].data, MIN(run->frames[i + 1].length, FRAME_MAX));
}
