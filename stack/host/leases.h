/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An engine's blocks of QPNs, and the shm links that other engines open to them. Calls need the
 * engine held unless they say otherwise.
 */
#pragma once

#include "stack/base/reactor.h"
#include "stack/host/qpn.h"
#include "stack/host/upcalls.h"

struct qp;

/* The first QPN of a block is never given to a queue pair. */
struct lease {
	struct host *host;
	struct lease *next;
	struct watch listener;
	struct task resume;
	uint32_t block;
	uint32_t used;
	struct qp *qps[QPN_BLOCK_SIZE];
};

struct lease_table {
	struct lease *first;
	uint32_t qp_count;
	uint32_t home_qpn; /* of its first block: the address of the engine itself */
	uid_t user;	   /* who leased that block */
	struct lease *by_block[QPN_BLOCKS];
};

/* These two return 0 or -errno. */
int leases_add_block(struct host *host);
int leases_add_qp(struct host *host, struct qp *qp);
void leases_remove_qp(struct host *host, struct qp *qp);
/* From any thread. Every shm link that this process accepts from now on goes through `filter`. */
void leases_set_filter(const struct link_filter *filter);
/* From a constructor. `hear` is called with the engine held. */
void leases_on_new_block(void (*hear)(void));

static inline bool leases_include(const struct lease_table *leases, uint32_t qpn)
{
	return leases->by_block[qpn_block(qpn)];
}

static inline struct qp *leases_find_qp(const struct lease_table *leases, uint32_t qpn)
{
	const struct lease *lease = leases->by_block[qpn_block(qpn)];

	return likely(lease) ? lease->qps[qpn % QPN_BLOCK_SIZE] : NULL;
}
