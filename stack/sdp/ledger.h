/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One direction's unconsumed bytes, and the two offsets that bound them. On one host both ends map
 * it, so either can write the bytes back to TCP exactly, even if the other is stopped or dead. The
 * other end may have written anything here.
 */
#pragma once

#include "stack/sdp/stream.h"

/* In an offset: the direction is going back to TCP, and the offset is final. */
#define LEDGER_FROZEN (UINT64_C(1) << 63)

enum ledger_state {
	LEDGER_OPEN,
	LEDGER_RETURNING,
	LEDGER_RETURNED,
	/* TCP has ended, or has later bytes already. So the reader must take these from memory. */
	LEDGER_STRANDED,
};

/* Neighbouring lines are fetched in pairs, so each end's words stand two lines apart. */
struct ledger {
	_Alignas(2 * CACHE_LINE) _Atomic uint64_t written;
	_Atomic uint64_t origin; /* this and the next two are stored before `written` */
	_Atomic uint64_t start;	 /* the bytes that TCP carried first */
	_Atomic uint64_t queued; /* tcp_queued(), for as long as nothing else is written to TCP */
	_Alignas(2 * CACHE_LINE) _Atomic uint64_t consumed;
	atomic_uint state;
	_Alignas(2 * CACHE_LINE) uint8_t ring[STREAM_RING];
};

/* Returns a descriptor, or -errno. */
int ledger_create(void);
/* Returns NULL if the descriptor is no ledger. */
struct ledger *ledger_map(int fd);
void ledger_unmap(struct ledger *ledger);

/* Moves an offset on, unless it is frozen. */
static inline bool ledger_commit(_Atomic uint64_t *offset, uint64_t from, size_t length)
{
	return atomic_compare_exchange_strong(offset, &from, from + length);
}

static inline uint64_t ledger_offset(const _Atomic uint64_t *offset)
{
	return load_acquire(offset) & ~LEDGER_FROZEN;
}

static inline bool ledger_is_frozen(const _Atomic uint64_t *offset)
{
	return load_relaxed(offset) & LEDGER_FROZEN;
}

/*
 * Writes the unconsumed bytes to `fd`, the sender's socket, unless the other end has done so.
 * Returns false if they are stranded.
 */
bool ledger_return(struct ledger *ledger, int fd);
