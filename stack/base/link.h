/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The burst interface between an engine and a link. Each direction is its own object, and belongs
 * to one engine: every call is made by the holder of that engine, and none may block.
 */
#pragma once

#include "stack/base/list.h"

/* The most frames that one receive() is asked for. */
#define LINK_BURST 32
/* The longest frame: Ethernet, VLAN, IPv6, UDP, the longest transport headers, 4096 B, ICRC. */
#define FRAME_MAX 4224
/* A shorter payload costs less to copy than to attach. */
#define LINK_ATTACH_FROM 2048
/* The most payload that one FRAME_REFERS frame stands for. */
#define LINK_REFER_MAX (256U * 1024)
/* A ring's words for transport/shown_ack.h: one for each QPN that it leads to. */
#define LINK_SHOWN_ACKS 4096
/* And as many again, for its promises. */
#define LINK_SHOWN_WORDS (2 * LINK_SHOWN_ACKS)

/* Only the shm link carries a sender's flags. Without them, a frame is whole Ethernet, less FCS. */
enum frame_flags {
	FRAME_BARE = 1 << 0,	 /* from the BTH to the padding: no envelope and no ICRC */
	FRAME_OUTBOUND = 1 << 1, /* for the holder of the uplink to put on the wire */
	FRAME_STEERED = 1 << 2,	 /* has reached its owner, and is never passed on again */
	FRAME_SUMMED = 1 << 3,	 /* the NIC has found its IPv4 header checksum right */
	FRAME_IN_RUN = 1 << 4,	 /* the sender is posting one request after another */
	FRAME_RELIABLE = 1 << 5, /* for reserve(): it waits however long the link stays full */
	FRAME_REFERS = 1 << 6,	 /* a BTH, and where payloads lie: see struct link_referrer */
	/* The rest are a port's own, and lie past the bits that a ring carries. */
	FRAME_CONGESTED = 1 << 8, /* the port's receive queue is close to full */
	FRAME_SPLIT = 1 << 9, /* like a bare one, and its ICRC was right: see link_rx.envelope */
};

struct frame {
	const uint8_t *data; /* contiguous, hostile, and perhaps changing as it is read */
	uint32_t length;
	uint32_t flags;
};

struct envelope_view;
struct link_tx;
struct link_rx;

struct link_tx_ops {
	/*
	 * Queues a frame of `length` bytes, for the caller to fill before its next call.
	 * Returns NULL when the link is full: nothing is lost, and the caller tries again later.
	 */
	uint8_t *(*reserve)(struct link_tx *link, uint32_t length, uint32_t flags);
	/* Takes back the frame that the last call reserved. */
	void (*cancel)(struct link_tx *link);
	/*
	 * Sends what is queued. `now_ns` is the engine's time, which may lag: see `now_ns` in
	 * transport.h. Returns when to call it again even if nothing new is queued: 0 for at once,
	 * as when the port took only a part; or NEVER.
	 */
	uint64_t (*flush)(struct link_tx *link, uint64_t now_ns);
	void (*close)(struct link_tx *link);
};

/* A payload that is sent from where it lies, in registered memory. */
struct link_payload {
	const uint8_t *data;
	uint64_t dma_address; /* 0 when the NIC cannot reach it */
	uint32_t length;
};

/* How a link takes such payloads. */
struct link_attacher {
	/* A wrapper inherits the attacher but must see whole frames, and is told apart by this. */
	struct link_tx *link;
	bool needs_dma;
	/*
	 * The frame that was reserved last is complete, but for `payload`, which belongs at `hole`.
	 * That is read by the end of the next flush(), or with `needs_dma`, before it is on the
	 * wire.
	 */
	void (*attach)(struct link_tx *link, uint8_t *hole, const struct link_payload *payload);
	/* Returns once nothing that was attached will be read. It alone may wait, for the NIC. */
	void (*recall)(struct link_tx *link);
};

/* How a link gives out the buffers of a whole burst in one call. */
struct link_batcher {
	struct link_tx *link; /* see struct link_attacher */
	/*
	 * Like reserve() for each length, but they may be filled in any order before the next call.
	 * cancel() takes them back, from the last. Returns how many it took: at least one unless
	 * the link is full.
	 */
	unsigned int (*reserve)(struct link_tx *link, const uint32_t *lengths, uint8_t **frames,
				unsigned int count);
};

/* How a link has the process at its far end fetch payloads from where they lie. */
struct link_referrer {
	struct link_tx *link; /* the argument of these calls, also when the link is wrapped */
	/*
	 * Queues a frame that stands for full packets which follow one another, the first with this
	 * BTH. Returns 0; -EAGAIN when the link is full; or -EOPNOTSUPP, if they must be copied.
	 */
	int (*refer)(struct link_tx *link, const uint8_t *bth, const uint8_t *payload,
		     uint32_t length);
	/* After it, what becomes of that memory changes no packet. It does not wait. */
	void (*recall)(struct link_tx *link);
	/* Whether some payloads have yet to be fetched, which this process must live for. */
	bool (*is_pending)(struct link_tx *link);
};

/* The far end of that. Each call takes a FRAME_REFERS frame. */
struct link_fetcher {
	/* It comes first, and gives the payloads' length: 0 for no packets, -1 for a bad frame. */
	int32_t (*measure)(struct link_fetcher *fetcher, const struct frame *frame);
	/* False if either side's memory could not be reached. */
	bool (*fetch)(struct link_fetcher *fetcher, const struct frame *frame, uint8_t *to,
		      uint32_t length);
	/* Fetches into the link's own buffer, after room for a BTH. NULL if the packets are lost.
	 */
	uint8_t *(*fetch_aside)(struct link_fetcher *fetcher, const struct frame *frame,
				uint32_t length);
};

/*
 * What a sender can learn of the process that reads its link. Frames that it has not read are not
 * lost, so no timeout runs on them.
 */
struct link_reader {
	struct link_tx *link; /* the argument of these calls, also when the link is wrapped */
	/* Stands for all the frames that have been reserved so far. */
	uint32_t (*mark)(struct link_tx *link);
	/* Whether some of those frames still wait for a reader that may yet come. */
	bool (*has_unread)(struct link_tx *link, uint32_t mark, uint64_t now_ns);
	/* Whether reserve() might refuse an unreliable frame now. */
	bool (*pushes_back)(struct link_tx *link);
	_Atomic uint64_t *shown_acks; /* the reader's, even after it has died; or NULL */
};

struct link_tx {
	const struct link_tx_ops *ops;
	const struct link_attacher *attacher; /* NULL when every payload must be copied in */
	const struct link_batcher *batcher;   /* NULL when frames are reserved one by one */
	const struct link_reader *reader;     /* NULL on a port */
	const struct link_referrer *referrer; /* the same */
	/* How many unacknowledged packets the way to the receiver holds without loss. */
	uint32_t window;
	uint32_t
		burst; /* packets that are worth gathering for one flush(), if more than a turn's */
	bool takes_bare;
	bool injects_faults;   /* so nothing may go round its frames */
	bool wants_streaming;  /* payloads should be stored around the cache; flush() fences them */
	bool wants_references; /* long messages should go through `referrer` */
	int peer;	       /* the process at the far end of a shm link */
	int hangup_fd;	       /* polls as hung up once the far end is gone; or -1 */
};

/* Which frames the reader of a ring wants to be woken for. */
enum doorbell {
	DOORBELL_NONE,
	DOORBELL_UNLESS_ACKS,
	DOORBELL_ALWAYS,
};

struct link_rx_ops {
	/* Gives the oldest frames that are not released, at most `capacity` of them. */
	unsigned int (*receive)(struct link_rx *link, struct frame *frames, unsigned int capacity);
	/* Follows each receive() that gave frames. The first `count` of them are done with. */
	void (*release)(struct link_rx *link, unsigned int count);
	/*
	 * Asks that `wake_fd` become readable when the next such frame arrives. The engine polls
	 * once more before it sleeps. NULL when the descriptor needs no asking.
	 */
	void (*arm)(struct link_rx *link, enum doorbell wanted);
	/* Follows a wake-up by `wake_fd`. Returns false once the far end is gone. May be NULL. */
	bool (*woken)(struct link_rx *link);
	void (*close)(struct link_rx *link);
};

struct link_rx {
	const struct link_rx_ops *ops;
	int peer;      /* the process at the far end of a shm link */
	int wake_fd;   /* -1 when the link can only be polled */
	bool recorded; /* the far end captures what it sends, to the same file as we do */
	bool has_more; /* the last receive() was short only because its sender's frames ended */
	/* How many frames to take in one round if they keep coming, when more than a burst. */
	uint32_t frames_per_ack;
	/* A word that is 0 while receive() would give nothing; or NULL, for no such word. */
	const _Atomic uint32_t *next_word;
	/* Of all the FRAME_SPLIT frames of the last receive(), but for where their packets are. */
	const struct envelope_view *envelope;
	/* Such a frame as it was on the wire, until the next call. */
	struct frame (*join)(struct link_rx *link, const struct frame *frame);
	struct link_fetcher *fetcher; /* NULL on a port */
	_Atomic uint64_t *shown_acks; /* the same */

	/* The engine's. */
	uint32_t looks_to_skip; /* see FRAME_IN_RUN in engine/receive.c */
	uint32_t empty_looks;	/* since it last gave frames */
	bool oldest_is_captured;
	atomic_bool idle;
	struct list node;
};
