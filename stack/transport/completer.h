/* SPDX-License-Identifier: BSD-3-Clause */
/* The other half of the requester: it turns responses into completions (IBTA 9.7.6). */
#pragma once

#include "stack/transport/qp.h"

void completer_receive(struct qp *qp, const struct packet *packet);
/* For a plain ACK. False if there is more to it, which completer_receive() then finds. */
bool completer_take_ack(struct qp *qp, uint32_t psn);
void completer_receive_report(struct qp *qp, const struct packet *packet);
/* Completes the oldest request, with success. */
void completer_retire(struct qp *qp, const struct send_wqe *wqe);
/* Completes the oldest request with an error, which ends the send queue or the queue pair. */
COLD void completer_fail(struct qp *qp, enum ibv_wc_status status);
void completer_flush(struct qp *qp);
COLD void completer_check_drained(struct qp *qp);

struct frame_run;
/* The express path for the oldest READ's responses. `psn_word` is from the first one's BTH. */
void completer_take_responses(struct frame_run *run, uint32_t psn_word);
/* Where the next `length` bytes go, if they are the middle of the oldest READ; or NULL. */
uint8_t *completer_find_response_target(const struct qp *qp, uint32_t psn_word, uint32_t length);
/* So many of its responses have been stored. */
void completer_pass_responses(struct qp *qp, uint32_t packets);
