/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * --check, as the verbs driver sees it. It puts its own posts and polls before those of a context,
 * so the data path has no test for it. The other calls do nothing unless it is on.
 */
#pragma once

#include "stack/abi/verbs/objects.h"

bool checking_is_on(void);

/* After every other file has entered its operations. */
void checking_install(struct verbs_context *verbs);

/* These return 0 or -ENOMEM. */
int checking_add_qp(struct verbs_qp *qp, const struct ibv_qp_cap *asked);
int checking_add_srq(struct verbs_srq *srq);
void checking_remove_qp(struct verbs_qp *qp);
void checking_remove_srq(struct verbs_srq *srq);

void checking_note_state(struct verbs_qp *qp, enum ibv_qp_state state);
void checking_note_address(const struct ibv_ah_attr *address);
