/* SPDX-License-Identifier: BSD-3-Clause */
/* Handing a queue pair from one engine's transport to another's. The caller holds both. */
#pragma once

#include "stack/transport/qp.h"

enum mobility {
	QP_CAN_MOVE,
	QP_CAN_MOVE_SOON, /* if no more packets are handed in, and its completions are polled */
	QP_MUST_STAY,
};

/* Whether it is connected through a port, and could move with nothing seen out of order. */
enum mobility qp_mobility(const struct qp *qp);

/* It can move, or is in RESET. `uplink` is the new transport's, which has room for its timer. */
void qp_move(struct qp *qp, struct transport *to, struct egress *uplink);
