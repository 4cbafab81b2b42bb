/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A claim is keyed by its mask and its ID under that mask, and each process lists the masks that
 * it uses. So finding an ID's listener costs one lookup for each mask, however many claims exist.
 *
 * To take a claim, a process proposes it and then looks for overlaps. It gives way to one that
 * stands and vetoes one that is only proposed, so it never waits for a process that is stopped.
 */
#include "stack/host/services.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "stack/base/fork.h"
#include "stack/base/random.h"
#include "stack/host/directory.h"
#include "stack/host/layout.h"
#include "stack/host/records.h"
#include "stack/wire/envelope.h"

#define MASKS_KEY 0
#define PROPOSALS_MAX 64
/* With more bits than this to try, a walk over the whole table is quicker than the lookups. */
#define FREE_BITS_MAX 10
/* Shared memory never holds a pointer. A record has its claim's handle, above the flags. */
#define HANDLE_SHIFT 8

struct mask_use {
	uint64_t mask;
	uint32_t claims;
	uint32_t slot;
};

/* A proposal on its way through the table. */
struct search {
	const struct claim *claim;
	const struct claim *replaced;
	struct holding *conflict;
};

/* A request on its way to a listener. */
struct lookup {
	uint64_t service;
	const union ibv_gid *address;
	uint32_t flow;
	bool only_ours;
	uint32_t owner;
	uint32_t handle;
};

/* Handles are used again, so the part of this that a lookup reads stays in the cache. */
struct handles {
	uint32_t issued;
	uint32_t spare_count;
	struct claim *claims[DIRECTORY_SLOTS];
	uint32_t spare[DIRECTORY_SLOTS];
};

static struct handles *ours;
static struct mask_use our_masks[CHAIN_MAX];
static unsigned int our_mask_count;

static struct claim claim_at(const struct walk *walk)
{
	const struct record *record = &walk->record;

	return (struct claim){record->service, record->mask,
			      record->address, record->flags % (1 << HANDLE_SHIFT),
			      walk->slot + 1,  record->flags >> HANDLE_SHIFT};
}

static uint32_t key_of(uint64_t service, uint64_t mask)
{
	return record_key(service & mask, mask);
}

static bool is_wildcard(const union ibv_gid *address)
{
	return !address->global.subnet_prefix && !address->global.interface_id;
}

static bool overlap(const struct claim *a, const struct claim *b)
{
	if ((a->service ^ b->service) & a->mask & b->mask || a->flags & b->flags & CLAIM_SHARED)
		return false;
	if ((a->flags | b->flags) & CLAIM_SOURCE && a->mask != b->mask)
		return false;
	return a->flags & b->flags & (CLAIM_IPV4 | CLAIM_IPV6) &&
	       (is_wildcard(&a->address) || is_wildcard(&b->address) ||
		gid_equal(&a->address, &b->address));
}

static bool listens_on(const struct claim *claim, uint64_t service, const union ibv_gid *address)
{
	if (!(claim->flags & CLAIM_LISTENING) || (claim->service ^ service) & claim->mask)
		return false;
	if (is_wildcard(address))
		return true;
	return claim->flags & (gid_is_ipv4(address) ? CLAIM_IPV4 : CLAIM_IPV6) &&
	       (is_wildcard(&claim->address) || gid_equal(&claim->address, address));
}

static struct mask_use *use_of(uint64_t mask)
{
	struct mask_use *use = our_masks;

	while (use < our_masks + our_mask_count && use->mask != mask)
		use++;
	return use;
}

static int mask_hold(uint64_t mask, uint32_t owner)
{
	struct record record = {.kind = RECORD_MASK, .mask = mask};
	struct mask_use *use = use_of(mask);
	int slot;

	if (mask == SERVICE_EXACT)
		return 0;
	if (use == our_masks + our_mask_count) {
		slot = our_mask_count < CHAIN_MAX ? record_add(MASKS_KEY, &record, owner, false)
						  : -ENOSPC;
		if (slot < 0)
			return slot;
		our_masks[our_mask_count++] = (struct mask_use){mask, 0, (uint32_t)slot};
	}
	use->claims++;
	return 0;
}

static void mask_drop(uint64_t mask)
{
	struct mask_use *use = use_of(mask);

	if (mask == SERVICE_EXACT || --use->claims)
		return;
	record_remove(use->slot);
	*use = our_masks[--our_mask_count];
}

/* Returns 0, -EADDRINUSE, or -EAGAIN when a rival changed as we looked. */
static int search_walk(const struct search *search, struct walk *walk)
{
	while (walk_next(walk, RECORD_CLAIM)) {
		struct claim other = claim_at(walk);
		pid_t process;

		if (other.slot == search->claim->slot || !overlap(search->claim, &other) ||
		    (search->replaced && other.slot == search->replaced->slot))
			continue;
		if (walk->proposed) {
			if (!record_veto(walk))
				return -EAGAIN;
		} else if ((process = owner_process(walk->owner)) >= 0) {
			*search->conflict = (struct holding){other, process};
			return -EADDRINUSE;
		}
	}
	return 0;
}

/* Looks among the claims with `mask`, under every value of the bits that ours leaves free. */
static int search_mask(const struct search *search, uint64_t mask, bool *seen_all)
{
	const struct claim *claim = search->claim;
	uint64_t free_bits = mask & ~claim->mask;
	uint64_t bits = 0;
	struct walk walk;
	int error;

	if (__builtin_popcountll(free_bits) > FREE_BITS_MAX) {
		*seen_all = true;
		walk_everything(&walk);
		return search_walk(search, &walk);
	}
	do {
		walk_chain(&walk, key_of((claim->service & claim->mask) | bits, mask));
		error = search_walk(search, &walk);
		bits = (bits - free_bits) & free_bits;
	} while (bits && !error);
	return error;
}

static int search_table(const struct search *search)
{
	bool seen_all = false;
	int error = search_mask(search, SERVICE_EXACT, &seen_all);
	struct walk masks;

	walk_chain(&masks, MASKS_KEY);
	while (!error && !seen_all && walk_next(&masks, RECORD_MASK))
		error = search_mask(search, masks.record.mask, &seen_all);
	return error;
}

static int propose(struct claim *claim, const struct search *search, uint32_t owner)
{
	struct record record = {claim->service, claim->mask, claim->address, RECORD_CLAIM,
				claim->flags | claim->handle << HANDLE_SHIFT};
	int slot = record_add(key_of(claim->service, claim->mask), &record, owner, true);
	int error;

	if (slot < 0)
		return slot;
	claim->slot = (uint32_t)slot + 1;
	error = search_table(search);
	if (!error && !record_confirm((uint32_t)slot))
		error = -EAGAIN;
	if (error) {
		record_remove((uint32_t)slot);
		claim->slot = 0;
	}
	return error;
}

int claim_take(struct claim *claim, struct claim *replaced, uint32_t owner,
	       struct holding *conflict)
{
	struct search search = {claim, replaced, conflict};
	int error;

	if (!ours)
		ours = calloc(1, sizeof(*ours));
	if (!ours)
		return -ENOMEM;
	claim->handle = ours->spare_count ? ours->spare[ours->spare_count - 1] : ours->issued;
	error = claim->handle < DIRECTORY_SLOTS ? mask_hold(claim->mask, owner) : -ENOSPC;
	if (error)
		return error;
	/* Rivals that vetoed each other fall out of step by waiting at random. */
	for (uint32_t tries = 1;
	     (error = propose(claim, &search, owner)) == -EAGAIN && tries < PROPOSALS_MAX; tries++)
		usleep(random_secret() % (tries * 100));
	if (error) {
		mask_drop(claim->mask);
		return error;
	}
	if (ours->spare_count)
		ours->spare_count--;
	else
		ours->issued++;
	ours->claims[claim->handle] = claim;
	if (replaced)
		claim_release(replaced);
	return 0;
}

void claim_release(struct claim *claim)
{
	if (!claim->slot)
		return;
	ours->claims[claim->handle] = NULL;
	ours->spare[ours->spare_count++] = claim->handle;
	record_remove(claim->slot - 1);
	mask_drop(claim->mask);
	claim->slot = 0;
}

/* Of listeners that share a claim, each flow has its own favourite, whoever else comes or goes. */
static bool find_under(struct lookup *lookup, uint64_t mask)
{
	uint64_t best = 0;
	struct walk walk;

	for (walk_chain(&walk, key_of(lookup->service, mask)); walk_next(&walk, RECORD_CLAIM);) {
		struct claim claim = claim_at(&walk);
		uint64_t liking = (uint64_t)walk.owner << 32 | lookup->flow;

		if (walk.proposed || !listens_on(&claim, lookup->service, lookup->address) ||
		    (lookup->only_ours && !owner_is_us(walk.owner)))
			continue;
		liking = random_next(&liking);
		if (liking >= best) {
			best = liking;
			lookup->owner = walk.owner;
			lookup->handle = claim.handle;
		}
		if (!(claim.flags & CLAIM_SHARED))
			break;
	}
	return lookup->owner;
}

/* Taking a claim ends the dead ones that it conflicts with, so they hide no living listener. */
static bool find(struct lookup *lookup)
{
	struct walk masks;

	if (find_under(lookup, SERVICE_EXACT))
		return true;
	for (walk_chain(&masks, MASKS_KEY); walk_next(&masks, RECORD_MASK);)
		if (find_under(lookup, masks.record.mask))
			return true;
	return false;
}

struct claim *claim_find(uint64_t service, const union ibv_gid *address)
{
	struct lookup lookup = {.service = service, .address = address, .only_ours = true};
	struct claim *claim =
		ours && find(&lookup) ? ours->claims[lookup.handle % DIRECTORY_SLOTS] : NULL;

	return claim && listens_on(claim, service, address) ? claim : NULL;
}

uint32_t service_owner(uint64_t service, const union ibv_gid *address, uint32_t flow)
{
	struct lookup lookup = {.service = service, .address = address, .flow = flow};

	find(&lookup);
	return lookup.owner;
}

void service_walk(void (*visit)(const struct holding *holding, void *context), void *context)
{
	struct walk walk;

	for (walk_everything(&walk); walk_next(&walk, RECORD_CLAIM);) {
		struct holding holding = {claim_at(&walk), owner_process(walk.owner)};

		if (!walk.proposed && holding.process >= 0)
			visit(&holding, context);
	}
}

static void in_child(void)
{
	free(ours);
	ours = NULL;
	our_mask_count = 0;
}

CONSTRUCTOR(RANK_HOST) static void follow_forks(void)
{
	FOLLOW_FORKS(NULL, NULL, in_child);
}
