/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A frame that can be made with any PSN in a few stores, in a buffer that holds zeros but for what
 * other stencils have written. A CRC is linear, so each byte of the PSN changes it by a table.
 */
#pragma once

#include "stack/wire/envelope.h"
#include "stack/wire/packet.h"

#define STENCIL_HEAD 128
/* It covers the ICRC of a frame that is shorter by a RETH. */
#define STENCIL_TAIL 32

struct stencil {
	uint8_t head[STENCIL_HEAD];
	uint32_t length; /* 0 until it has been cut */
	uint32_t psn_at;
	uint32_t psn_word;
	uint32_t icrc;
	uint32_t changes[3][256];
};

static inline uint32_t stencil_icrc(const struct envelope *envelope, struct packet packet,
				    uint32_t psn, uint8_t *frame)
{
	packet.psn = psn;
	packet_build(&packet, frame + envelope->length);
	envelope_seal(envelope, frame, packet_length(&packet));
	return icrc_stored_at(frame + envelope->length + packet_length(&packet));
}

static inline void stencil_cut(struct stencil *stencil, const struct envelope *envelope,
			       struct packet packet)
{
	uint8_t frame[FRAME_MAX] = {0};

	stencil->icrc = stencil_icrc(envelope, packet, 0, frame);
	stencil->length = envelope->length + packet_length(&packet) + ICRC_LENGTH;
	stencil->psn_at = envelope->length + offsetof(struct bth, psn);
	stencil->psn_word = packet.ack_request ? BTH_ACK_REQUEST : 0;
	memcpy(stencil->head, frame, sizeof(stencil->head));
	for (uint32_t bit = 0; bit < 24; bit++) {
		uint32_t change = stencil_icrc(envelope, packet, 1U << bit, frame) ^ stencil->icrc;

		for (uint32_t byte = 0; byte < 256; byte++)
			stencil->changes[bit / 8][byte] ^= byte >> bit % 8 & 1 ? change : 0;
	}
}

/* Stores miss the cache one after another, and these together. */
static ALWAYS_INLINE void stencil_fetch(const struct stencil *stencil, const uint8_t *frame)
{
	prefetch_for_write(frame);
	prefetch_for_write(frame + CACHE_LINE);
	prefetch_for_write(frame + stencil->length - STENCIL_TAIL);
	prefetch_for_write(frame + stencil->length - 1);
}

static ALWAYS_INLINE void stencil_print(const struct stencil *stencil, uint32_t psn, uint8_t *frame)
{
	uint32_t icrc = htole32(stencil->icrc ^ stencil->changes[0][psn & 0xff] ^
				stencil->changes[1][psn >> 8 & 0xff] ^
				stencil->changes[2][psn >> 16 & 0xff]);
	uint8_t *at = frame + stencil->psn_at;

	memset(frame + stencil->length - STENCIL_TAIL, 0, STENCIL_TAIL);
	memcpy(frame, stencil->head, sizeof(stencil->head));
	put32(&at, stencil->psn_word | (psn & PSN_MASK));
	memcpy(frame + stencil->length - ICRC_LENGTH, &icrc, ICRC_LENGTH);
}
