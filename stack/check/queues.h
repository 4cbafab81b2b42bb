/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the program has posted and not yet polled, for each queue pair, shared receive queue and
 * completion queue. Wherever that cannot be known it is forgotten, so that nothing untrue is said.
 */
#pragma once

#include "stack/check/receives.h"
#include "stack/check/sends.h"
#include "stack/mem/intervals.h"

struct checked_cq {
	_Atomic uint32_t owed; /* completions that are due to it, or in it */
	atomic_bool excused;   /* it has been reported, or may overrun */
	const int *depth;
};

struct checked_srq {
	struct receive_records receives;
	struct checked_cq *cq; /* if all its queue pairs have the same */
	unsigned int users;
};

struct checked_qp {
	struct interval by_number;
	uint32_t qpn;
	uint32_t send_depth;
	uint32_t unsignalled; /* requests since the last that was signalled */
	bool stall_reported;
	bool inline_reported;
	struct spinlock posting; /* keeps the records in the order of the send queue */
	struct send_records sends;
	struct receive_records receives;
	struct checked_cq *send_cq;
	struct checked_cq *receive_cq;
	struct checked_srq *srq;
};

/* The calls below need it. It nests inside a send queue's lock, and outside an engine's. */
void queues_lock(void);
void queues_unlock(void);

/* The caller has filled in `qpn`, the completion queues and `srq`. */
void checked_qp_add(struct checked_qp *qp, const struct ibv_qp_cap *asked, bool signal_all);
void checked_qp_remove(struct checked_qp *qp);
/* After a reset or an error, its requests will not complete as they were posted. */
void checked_qp_forget(struct checked_qp *qp);
void checked_srq_forget(struct checked_srq *srq);

struct checked_send {
	uint64_t wr_id;
	unsigned int opcode;
	unsigned int flags; /* IBV_SEND_SIGNALED even if that is the queue pair's own rule */
	const struct ibv_sge *sges;
	unsigned int sge_count;
	uint64_t inline_bytes;
};

/*
 * A completion may be polled before its post returns, so sends are recorded first, and those that
 * are then refused are taken back. checked_qp_judge() follows, and needs no lock but `posting`.
 */
void checked_qp_send(struct checked_qp *qp, const struct checked_send *send,
		     const struct post_site *site);
void checked_qp_retract(struct checked_qp *qp, uint32_t first_refused, uint32_t unsignalled);
void checked_qp_judge(struct checked_qp *qp);

/* For a receive that was accepted. `cq` may be NULL. */
void checked_receive(struct receive_records *receives, struct checked_cq *cq,
		     const struct ibv_recv_wr *request, const struct post_site *site);

void checked_completion(const struct ibv_wc *completion);
