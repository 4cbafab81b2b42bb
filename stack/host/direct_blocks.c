/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/host/direct_blocks.h"

#include "stack/host/directory.h"
#include "stack/host/records.h"

_Static_assert(BLOCK_SET_SIZE == QPN_BLOCKS, "a set has a bit for each block");

_Atomic enum direct_role direct_role;

/* A record has its block in `service`. */
static uint32_t key(void)
{
	return record_key(0, RECORD_DIRECT_BLOCK);
}

int direct_blocks_add(uint32_t block, uint32_t owner)
{
	int slot =
		record_add(key(), &(struct record){.kind = RECORD_DIRECT_BLOCK, .service = block},
			   owner, false);

	return MIN(slot, 0);
}

void direct_blocks_withdraw(void)
{
	struct walk walk;

	for (walk_chain(&walk, key()); walk_next(&walk, RECORD_DIRECT_BLOCK);)
		if (owner_is_us(walk.owner))
			record_remove(walk.slot);
}

struct block_set direct_blocks_list(void)
{
	struct block_set listed = {0};
	struct walk walk;

	for (walk_chain(&walk, key()); walk_next(&walk, RECORD_DIRECT_BLOCK);)
		if (owner_alive(walk.owner))
			block_set_add(&listed, walk.record.service);
	return listed;
}

bool direct_blocks_leave_to_us(uint32_t qpn)
{
	bool is_guest = direct_role == DIRECT_GUEST;
	struct walk walk;

	for (walk_chain(&walk, key()); walk_next(&walk, RECORD_DIRECT_BLOCK);)
		if (walk.record.service == qpn_block(qpn) && (!is_guest || owner_is_us(walk.owner)))
			return is_guest;
	return !is_guest;
}
