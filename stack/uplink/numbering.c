/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Each process keeps a record in the directory for each of its GIDs, and a process that meets an
 * address takes the index from any that lives. If there is none it proposes one, and vetoes other
 * proposals as a claim on a service does, so it never waits for a process that is stopped.
 */
#include "stack/uplink/numbering.h"

#include <pthread.h>
#include <unistd.h>

#include "stack/base/fork.h"
#include "stack/base/random.h"
#include "stack/host/directory.h"
#include "stack/host/records.h"
#include "stack/net/address.h"

#define PROPOSALS_MAX 16
#define NO_INDEX (-1)

/* For each index: its record, whose `flags` is that index, and one more than the record's slot. */
static struct record placed[GID_TABLE_LENGTH];
static uint32_t slots[GID_TABLE_LENGTH];

/* VLANs share their parent's link-local address, so the interface is part of the name. */
static struct record record_of(const struct gid_entry *entry, uint32_t port)
{
	return (struct record){.kind = RECORD_GID,
			       .service = (uint64_t)port << 32 | entry->ifindex,
			       .mask = entry->created,
			       .address = entry->gid};
}

static bool same_address(const struct record *a, const struct record *b)
{
	return a->service == b->service && a->mask == b->mask &&
	       gid_equal(&a->address, &b->address);
}

static uint32_t key_of(const struct record *record)
{
	return record_key(be64toh(record->address.global.interface_id),
			  record->address.global.subnet_prefix ^ record->service);
}

static bool is_free(int index)
{
	return !placed[index].kind;
}

static int our_index(const struct record *record)
{
	for (int i = 0; i < GID_TABLE_LENGTH; i++)
		if (same_address(&placed[i], record))
			return i;
	return NO_INDEX;
}

/* The index that a living process has given the address. */
static int agreed_index(const struct record *record)
{
	struct walk walk;

	for (walk_chain(&walk, key_of(record)); walk_next(&walk, RECORD_GID);)
		if (!walk.proposed && same_address(&walk.record, record) &&
		    walk.record.flags < GID_TABLE_LENGTH && owner_alive(walk.owner))
			return (int)walk.record.flags;
	return NO_INDEX;
}

/* Vetoes the proposals of another index. False if one stands, or changed as we looked. */
static bool has_no_rival(const struct record *record)
{
	struct walk walk;

	for (walk_chain(&walk, key_of(record)); walk_next(&walk, RECORD_GID);)
		if (same_address(&walk.record, record) && walk.record.flags != record->flags &&
		    (walk.proposed ? !record_veto(&walk) : owner_alive(walk.owner)))
			return false;
	return true;
}

/* With no directory, or no room there, the index is this process's own affair. */
static bool take(struct record record, int index, uint32_t owner, bool proposed)
{
	int slot;

	record.flags = index;
	slot = owner ? record_add(key_of(&record), &record, owner, proposed) : -1;
	if (slot >= 0 && proposed && !(has_no_rival(&record) && record_confirm(slot))) {
		record_remove(slot);
		return false;
	}
	placed[index] = record;
	slots[index] = MAX(slot + 1, 0);
	return true;
}

/* Returns false if the address has an index elsewhere that is taken here. */
static bool adopt(const struct record *record, uint32_t owner)
{
	int index = our_index(record) == NO_INDEX ? agreed_index(record) : NO_INDEX;

	return index == NO_INDEX || (is_free(index) && take(*record, index, owner, false));
}

/* A survey has no more addresses than the table has places, so one is free. Returns as above. */
static bool propose(const struct record *record, uint32_t owner, bool insist)
{
	for (uint32_t tries = 1; our_index(record) == NO_INDEX; tries++) {
		int index = 0;

		while (!is_free(index))
			index++;
		if (take(*record, index, owner, tries < PROPOSALS_MAX))
			break;
		usleep(random_secret() % (tries * UINT64_C(100)));
		if (!adopt(record, owner) && !insist)
			return false;
	}
	return true;
}

static void release_those_gone(const struct record *records, unsigned int count)
{
	for (int index = 0; index < GID_TABLE_LENGTH; index++) {
		bool stays = false;

		for (unsigned int i = 0; i < count; i++)
			stays |= same_address(&placed[index], &records[i]);
		if (stays)
			continue;
		if (slots[index])
			record_remove(slots[index] - 1);
		placed[index] = (struct record){0};
		slots[index] = 0;
	}
}

/* A forked child has its parent's indexes, and no record of them yet. */
static void publish_inherited(uint32_t owner)
{
	for (int index = 0; index < GID_TABLE_LENGTH; index++)
		if (placed[index].kind && !slots[index])
			take(placed[index], index, owner, false);
}

bool numbering_place(const struct survey *survey, uint32_t port, uint32_t home_qpn, bool insist,
		     struct gid_entry table[GID_TABLE_LENGTH])
{
	uint32_t owner = owner_enrol(home_qpn);
	struct record records[GID_TABLE_LENGTH];

	for (unsigned int i = 0; i < survey->gid_count; i++)
		records[i] = record_of(&survey->gids[i], port);
	release_those_gone(records, survey->gid_count);
	publish_inherited(owner);
	/* Those that have an index come first, so that none is given away. */
	for (unsigned int i = 0; i < survey->gid_count; i++)
		if (!adopt(&records[i], owner) && !insist)
			return false;
	for (unsigned int i = 0; i < survey->gid_count; i++)
		if (!propose(&records[i], owner, insist))
			return false;
	for (unsigned int i = 0; i < survey->gid_count; i++)
		table[our_index(&records[i])] = survey->gids[i];
	return true;
}

static void in_child(void)
{
	memset(slots, 0, sizeof(slots));
}

CONSTRUCTOR(RANK_UPLINK) static void follow_forks(void)
{
	FOLLOW_FORKS(NULL, NULL, in_child);
}
