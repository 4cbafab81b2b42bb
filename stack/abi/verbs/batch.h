/* SPDX-License-Identifier: BSD-3-Clause */
/* Work requests built in place in the send queue, and posted all or none: the ibv_wr_* calls. */
#pragma once

#include "stack/abi/verbs/objects.h"

/* Gives a queue pair the ibv_wr_* calls. Returns -EOPNOTSUPP if it lacks one of `operations`. */
int batch_install(struct verbs_qp *qp, uint64_t operations);
