/* SPDX-License-Identifier: BSD-3-Clause */
/* The writer's side of the single copy: see reference.h. */
#include <sys/mman.h>

#include "drivers/shm/reference.h"
#include "stack/mem/guard.h"

/* Each reference has its place in it, as a record has in the ring. Only a recall touches it. */
#define ASIDE_BYTES (RING_BYTES + LINK_REFER_MAX)

bool referred_open(struct referred *referred)
{
	uint8_t *aside =
		mmap(NULL, ASIDE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (aside == MAP_FAILED)
		return false;
	madvise(aside, ASIDE_BYTES, MADV_DONTFORK);
	referred->aside = aside;
	return true;
}

void referred_close(struct referred *referred)
{
	if (referred->aside)
		munmap(referred->aside, ASIDE_BYTES);
}

bool referred_have_room(const struct referred *referred, uint32_t length)
{
	uint32_t count = referred->end - referred->first;
	uint32_t oldest = referred->each[referred->first % REFERRED_COUNT_MAX].bytes_before;

	return !count ||
	       (count < REFERRED_COUNT_MAX && referred->bytes + length - oldest <= RING_BYTES);
}

static struct reference *reference_at(struct ring *ring, uint32_t position)
{
	return reference_in(record_frame(ring, position, REFERENCE_FRAME_LENGTH));
}

void referred_add(struct referred *referred, struct ring *ring, uint32_t position,
		  const uint8_t *data, uint32_t length)
{
	struct reference *reference = reference_at(ring, position);

	if (referred->first == referred->end)
		referred->recalled = referred->end;
	referred->each[referred->end++ % REFERRED_COUNT_MAX] =
		(typeof(*referred->each)){position, referred->bytes, length, data};
	referred->bytes += length;
	store_relaxed(&reference->address, (uintptr_t)data);
	reference->length = length;
}

/* A payload that is gone gets address 0. Its packets are then lost, and their resending fails. */
void referred_recall(struct referred *referred, struct ring *ring)
{
	if (referred->end - referred->recalled > referred->end - referred->first)
		referred->recalled = referred->first;
	for (; referred->recalled != referred->end; referred->recalled++) {
		const typeof(*referred->each) *next =
			&referred->each[referred->recalled % REFERRED_COUNT_MAX];
		uint8_t *aside = referred->aside + next->bytes_before % RING_BYTES;

		/* Pairs with the fence in fetch(): it sees this, or nothing that follows. */
		atomic_exchange(&reference_at(ring, next->position)->address,
				guarded_copy(aside, next->data, next->length) ? (uintptr_t)aside
									      : 0);
	}
}
