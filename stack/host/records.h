/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The directory's records: a hash table with no lock. A record lies somewhere on the chain of its
 * key, among records of other keys. Only its owner writes it, and it ends with its owner. Calls are
 * safe from any thread, and none waits.
 */
#pragma once

#include <infiniband/verbs.h>

#include "stack/base/compiler.h"

/* The most records on one chain. */
#define CHAIN_MAX 1024

enum record_kind {
	RECORD_CLAIM = 1,
	RECORD_MASK,
	RECORD_GROUP,
	RECORD_GID,
	RECORD_SOCKET,
	RECORD_LISTENER,
	RECORD_DIRECT_BLOCK,
	RECORD_INVITATION,
};

struct record {
	uint64_t service;
	uint64_t mask;
	union ibv_gid address;
	uint32_t kind;
	uint32_t flags;
};

/* A walk, and a private copy of the record that it has come to. */
struct walk {
	struct record record;
	uint32_t owner; /* perhaps dead, if nobody has noticed yet */
	bool proposed;
	uint32_t slot;
	uint64_t state;
	uint32_t next;
	uint32_t stride;
	uint32_t left;
};

/* Keys that differ in the low 16 bits of `low` lie side by side, so ports touch few pages. */
uint32_t record_key(uint64_t low, uint64_t high);

/*
 * Returns the slot, or -ENOSPC. A proposed record is seen by everyone, but stands only once
 * record_confirm() says so: until then, anyone may veto it.
 */
int record_add(uint32_t key, const struct record *record, uint32_t owner, bool proposed);
bool record_confirm(uint32_t slot);
void record_remove(uint32_t slot);

/* Vetoes the proposal that a walk has come to. False if it has changed since it was read. */
bool record_veto(const struct walk *walk);

void walk_chain(struct walk *walk, uint32_t key);
void walk_everything(struct walk *walk);

/* Finds every record of that kind which is there throughout the walk. It makes no system call. */
bool walk_next(struct walk *walk, enum record_kind kind);
