/* SPDX-License-Identifier: BSD-3-Clause */
/* Polling an extended completion queue, which is read one completion and one field at a time. */
#pragma once

#include "stack/abi/verbs/objects.h"

#define FIELDS_TIMESTAMP                                                                           \
	(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)
#define FIELDS_SUPPORTED ((uint64_t)IBV_WC_STANDARD_FLAGS | FIELDS_TIMESTAMP)

void polling_install(struct ibv_cq_ex *cq);
