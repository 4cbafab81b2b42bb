/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * DCQCN (Zhu et al., SIGCOMM 2015). The receiver of a marked packet sends a CNP, and the receiver
 * of a CNP cuts its rate and then raises it by the clock. A queue pair is paced only from its first
 * CNP until it is back at the full rate. Its requests and its responses to READs share that rate.
 */
#pragma once

#include "stack/transport/qp.h"

/* About what a packet takes on the wire beyond its payload. */
#define PACKET_OVERHEAD 82

/* A packet has arrived with Congestion Experienced. */
void congestion_note_mark(struct qp *qp, const struct packet *packet);
void congestion_note_cnp(struct qp *qp);

/* For a paced queue pair: how many packets it may send now. At 0, its timer will bring it back. */
int32_t congestion_allowance(struct qp *qp);

static inline void congestion_charge(struct qp *qp, uint32_t payload_length)
{
	qp->dcqcn.credit_bytes -= payload_length + PACKET_OVERHEAD;
}
