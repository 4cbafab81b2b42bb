/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The messages of the Sockets Direct Protocol (IBTA volume 1, annex A4), with what it takes to move
 * a TCP connection's bytes to it and back.
 */
#pragma once

#include "stack/wire/greeting.h"

/* A listener on TCP port P answers knocks at the service ID `SDP_SPACE << 16 | P`. */
#define SDP_SPACE 1

/* Each end says each at most once, but for NOTICE_ECHO. */
enum notice_kind {
	NOTICE_MET,	/* the end that was called has all that it needs */
	NOTICE_READY,	/* this end's reads are seen, so its peer may move */
	NOTICE_MOVE,	/* after `value` bytes of TCP, what this end writes comes here */
	NOTICE_REACHED, /* TCP has been read up to there; `value` has a nibble for each mark */
	NOTICE_MARKING, /* this end is running, and sends the first mark once it hears an echo of
			   none */
	NOTICE_ECHO,	/* `value` has the `count` marks that have come */
	NOTICE_RETURN,	/* go back to TCP */
	NOTICE_LEAVING, /* what this end writes is about to go back, behind `count` marks */
	NOTICE_HALT,	/* so this end consumes no more, and TCP can go on with no mark */
	NOTICE_RESUME,	/* it has */
	NOTICE_END, /* the bytes end at `value`, and TCP has what follows, behind `count` marks */
	NOTICE_KINDS,
};

/* The annex's base header and one more field. With a few bytes and an ACK, it fits a cache line. */
struct bsdh {
	uint8_t id;
	uint8_t flags;
	__be16 buffers;	 /* the sender can take this many messages of data after `acknowledged` */
	__be32 length;	 /* of the whole message */
	__be32 sequence; /* this and the next count only the messages that carry data */
	__be32 acknowledged;
	__be32 consumed; /* the low bits of how many bytes the sender's program has read */
} WIRE;

struct notice {
	__be64 value;
	__be64 count; /* with NOTICE_MOVE, how many consumed bytes may go unreported */
} WIRE;

/*
 * Between hosts, a mark is one urgent byte on the TCP connection. It is only ever sent where the
 * reader has read all before it, and there the kernel keeps it from every read, seen or not.
 *
 * A direction leaves TCP behind marks. The reader chooses the high nibble of each, so it knows that
 * its peer can write to the connection. The writer chooses the low one and awaits its echo, so it
 * knows that its peer can read there. That settles both directions.
 *
 * A second mark makes data of one that lies behind unread bytes, so a third party must never draw
 * it. An unproven end sends it only once TCP itself has vouched for the reader: see vouching.c.
 *
 * A firewall that clears the urgent flag leaves the marks bare, as data. The reader then says no
 * more, as if it were stopped. A writer that hears no echo still sends every mark, each once TCP
 * has delivered the one before, and then the last mark below. The reader knows them by its nibbles.
 * So a reader that has asked for the first mark keeps the stream until it knows what became of
 * that, and resets the connection if it cannot learn.
 */
#define PROOF_MARKS 8U

/* The high nibble that a reader has chosen for that mark. */
static inline unsigned int nibble_for_mark(const struct notice *reached, unsigned int mark)
{
	return be64toh(reached->value) >> 4 * mark & 0xf;
}

/*
 * If the reader does not answer as a direction goes back, one more mark counts the messages that
 * the writer has heard. TCP repeats from what the last of those reported as consumed.
 */
#define MARK_COUNT 0x3fU
#define MARK_CLOSED 0x40U /* it has read all those, and will answer any repeat with a reset */
#define MARK_LEFT 0x80U	  /* it no longer looks for a mark */

/*
 * A DREQ's private data. It reaches a writer that is stopped, to which the queue pair has long
 * ceased to send, and saves it from a mark or a repeat that a closed socket would reset.
 */
struct parting {
	uint8_t has_sent_no_mark;
	uint8_t has_left; /* as MARK_LEFT; if 0, the rest says nothing */
	__be64 consumed;
} WIRE;

/* The service ID at which the end `called` of a connection waits for the other. */
uint64_t service_of_end(const struct endpoint *called, const struct endpoint *caller);
