/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Loss recovery: the window, the round trip, and what follows a silence or a NAK. Any RoCE peer
 * expects go-back-N, and a timeout goes back even under selective repeat.
 */
#pragma once

#include "stack/transport/qp.h"

void recovery_start(struct qp *qp);
void recovery_watch(struct qp *qp);
void recovery_make_first_checks(struct transport *transport);
void recovery_note_progress(struct qp *qp, uint32_t packets);
void recovery_time_round_trip(struct qp *qp);
/* One lost packet has been sent again. Returns whether that halved the window. */
bool recovery_note_repair(struct qp *qp);
COLD void recovery_note_loss(struct qp *qp);
COLD void recovery_note_not_ready(struct qp *qp, unsigned int timer_code);
void recovery_timer_fired(struct qp *qp);
