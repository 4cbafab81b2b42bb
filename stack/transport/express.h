/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The express paths, for the common case on a healthy RC queue pair. Each does all that the general
 * path would, or declines; what it has done by then, the general path takes up or does again. So
 * every error and every unusual request is handled in one place, which is not here.
 */
#pragma once

#include "stack/transport/qp.h"

struct frame_run;

/* For a turn: sends a burst of SENDs and WRITEs, which the windows have `room` for; or nothing.
 */
bool express_send_burst(struct qp *qp, int32_t room);

/*
 * Sends and flushes what has been posted, and any held ACK, without waiting for a turn. After false
 * the caller goes on with qp_notice_posts() and transport_transmit().
 */
bool express_post(struct qp *qp);

/* Takes a bare packet from the queue pair's peer, if it is the next SEND, WRITE or ACK. */
bool express_receive(struct qp *qp, const uint8_t *bytes, uint32_t length);

/* Whether a frame from anyone may go on to these, once its ICRC has been found good. */
static inline bool express_admits(const struct qp *qp, const struct envelope_view *envelope)
{
	return envelope_answers(envelope, &qp->path.envelope) &&
	       envelope_ecn(envelope) != ECN_CONGESTED;
}

/* Takes the next WRITEs or READ responses from the start of a run. Returns how many frames. */
unsigned int express_receive_run(struct frame_run *run);
