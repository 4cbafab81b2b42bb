/* SPDX-License-Identifier: BSD-3-Clause */
/* Events as the application sees them: raised, read, acknowledged, and waited for. */
#pragma once

#include "stack/abi/verbs/objects.h"

/* Notifiers, whose context is the driver's object. */
void raise_cq_completion(void *cq);
void raise_cq_event(void *cq, enum ibv_event_type type);
void raise_srq_event(void *srq, enum ibv_event_type type);
void raise_qp_event(void *qp, enum ibv_event_type type);

/*
 * For an object whose notifier will not be called again: drops the events that nobody has read,
 * and waits until those that were read are acknowledged.
 */
void settle_cq_events(struct verbs_cq *cq);
void settle_srq_events(struct verbs_srq *srq);
void settle_qp_events(struct verbs_qp *qp);
