/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What XRC shares between handles: a domain among all that open the same file, and a receiving
 * queue pair among all that open its number. Each lives until its last handle goes. Both reach
 * within one process, and a second process that opens the file is refused.
 */
#pragma once

#include "stack/abi/verbs/objects.h"

/* These make `handle` one on a new receiving queue pair, or on an existing one. 0 or -errno. */
int xrc_target_create(struct verbs_qp *handle, struct verbs_xrcd *xrcd);
int xrc_target_open(struct verbs_qp *handle, struct verbs_xrcd *xrcd, uint32_t qpn);

/* The handle raises no more events. */
void xrc_target_close(struct verbs_qp *handle);
