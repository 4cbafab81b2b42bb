/* SPDX-License-Identifier: BSD-3-Clause */
/* What the creator of a queue asks for. */
#pragma once

#include "stack/mem/region.h"
#include "stack/transport/notifier.h"

struct cq;
struct qp;
struct srq;
struct xrcd;

struct cq_attributes {
	uint32_t depth;	     /* set to the real depth, which may be more */
	unsigned int vector; /* see placement_vectors() */
	bool timestamps;
	bool ignore_overrun; /* drop new completions rather than fail */
	bool notify_always;  /* at every completion, with no arming */
	struct notifier notifier;
};

struct srq_attributes {
	struct pd *pd;
	struct xrcd *xrcd; /* with `cq`, for an XRC SRQ; otherwise both NULL */
	struct cq *cq;
	struct ibv_srq_attr capacity; /* set to the real one; the limit starts at 0 */
	struct notifier notifier;
};

struct qp_attributes {
	enum ibv_qp_type type;
	struct pd *pd; /* XRC_RECV has `xrcd` instead, and no queues */
	struct xrcd *xrcd;
	struct cq *send_cq;
	struct cq *receive_cq;
	struct srq *srq;
	struct ibv_qp_cap capacity; /* set to the real one */
	bool signal_all;
	/* For a stream that must outlast a stopped peer: no retry is used up in this long. */
	uint64_t patience_ns;
	struct notifier notifier;
};
