/* SPDX-License-Identifier: BSD-3-Clause */
/* The requests of one send queue, from their post to their completion. Under queues_lock(). */
#pragma once

#include "stack/check/receives.h"

/* One gather entry that the adapter reads, or a signalled request that has none. */
struct send_record {
	uint64_t wr_id;
	uintptr_t address;
	uint64_t checksum;
	uint32_t length;  /* 0 if there is nothing to compare */
	uint32_t request; /* its number */
	bool completes;	  /* it is the last record of a signalled request */
	struct post_site site;
};

/* Start with zeros, and `receives`. */
struct send_records {
	struct send_record *ring;
	uint32_t capacity;
	uint32_t head;
	uint32_t compared; /* those from the head to here need no more comparing */
	uint32_t tail;
	uint32_t completions; /* how many of them complete */
	uint32_t requests;    /* the number of the next */
	bool reported;
	const struct receive_records *receives; /* of the same queue pair */
	struct region_memo memo;
};

/* `sges` are those that the adapter reads later: none for inline data, a READ or an atomic. */
void sends_add(struct send_records *sends, uint64_t wr_id, const struct ibv_sge *sges,
	       unsigned int count, bool signalled, const struct post_site *site);
/* Takes back the request of this number, and those after it. */
void sends_retract(struct send_records *sends, uint32_t request);

void sends_complete(struct send_records *sends, uint32_t qpn, uint64_t wr_id);
/* A message has come from the peer, which may tell the program that they have all arrived. */
void sends_answer(struct send_records *sends, uint32_t qpn);
/* It also frees the ring. */
void sends_forget(struct send_records *sends);
