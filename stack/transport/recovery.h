/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Loss recovery: what follows a NAK, and going back. Any RoCE peer expects go-back-N, and a timeout
 * goes back even under selective repeat. silence.h decides when there is a timeout.
 */
#pragma once

#include "stack/transport/qp.h"

/* A path counts as lossy until this many packets have been acknowledged since the last loss. */
#define LOSS_MEMORY_PACKETS 16384

void recovery_start(struct qp *qp);
/* `unacked_psn` has risen by this many. */
void recovery_note_progress(struct qp *qp, uint32_t packets);
/* One lost packet has been sent again. Returns whether that halved the window. */
bool recovery_note_repair(struct qp *qp);
/* A sequence NAK, or a response that passed over a missing one. */
COLD void recovery_note_loss(struct qp *qp);
COLD void recovery_note_not_ready(struct qp *qp, unsigned int timer_code);
/* Spends a retry and goes back; or fails the queue pair. */
COLD void recovery_time_out(struct qp *qp);
