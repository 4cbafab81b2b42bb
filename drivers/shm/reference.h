/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The single copy. A FRAME_REFERS record says where payloads lie in the writer's memory, and the
 * reader fetches them with process_vm_readv(). That works only where the kernel lets it trace the
 * writer already, so the writer first asks it to try.
 *
 * To take its memory back, the writer never waits: it copies the payloads aside, and changes the
 * address. The reader looks at the address again after each fetch, and repeats it if need be.
 */
#pragma once

#include "drivers/shm/ring.h"
#include "stack/wire/headers.h"

/* A reference's address follows the BTH, where it is aligned. A question has a BTH of zeros. */
#define REFERENCE_FRAME_LENGTH (sizeof(struct bth) + 20)

struct reference {
	_Atomic uint64_t address; /* in a question, that of the ring's `token` */
	uint32_t length;	  /* 0 in a question */
} __attribute__((may_alias));

static inline struct reference *reference_in(const uint8_t *frame)
{
	return (struct reference *)align_up((uintptr_t)frame + sizeof(struct bth),
					    sizeof(uint64_t));
}

#define REFERRED_COUNT_MAX 64

/* The writer's: the references that have not been read, from the oldest. It starts zeroed. */
struct referred {
	uint8_t *aside; /* NULL until the reader has been asked */
	uint32_t first;
	uint32_t recalled; /* those before it are aside already */
	uint32_t end;
	uint32_t bytes; /* of all that there ever were; this wraps */
	struct {
		uint32_t position;
		uint32_t bytes_before;
		uint32_t length;
		const uint8_t *data;
	} each[REFERRED_COUNT_MAX];
};

bool referred_open(struct referred *referred);
void referred_close(struct referred *referred);

/* Forgets those that the reader has passed. */
static inline void referred_prune(struct referred *referred, uint32_t consumed)
{
	while (unlikely(referred->first != referred->end) &&
	       (int32_t)(consumed - referred->each[referred->first % REFERRED_COUNT_MAX].position) >
		       0)
		referred->first++;
}

/* They stand for no more bytes than the ring holds, so a short message waits no longer. */
bool referred_have_room(const struct referred *referred, uint32_t length);
/* Fills in the record at `position`. */
void referred_add(struct referred *referred, struct ring *ring, uint32_t position,
		  const uint8_t *data, uint32_t length);
void referred_recall(struct referred *referred, struct ring *ring);

/* The reader's. */
struct fetcher {
	struct link_fetcher link;
	struct ring *ring;
	int connection;
	int process;
	bool asked;
	uint64_t token;
	uint64_t token_address; /* in the writer */
	uint8_t *buffer;	/* NULL while it cannot fetch */
};

void fetcher_open(struct fetcher *fetcher, struct ring *ring, int connection);
void fetcher_close(struct fetcher *fetcher);
