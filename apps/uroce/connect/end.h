/* SPDX-License-Identifier: BSD-3-Clause */
/* What `uroce listen` and `uroce connect` share: the end of a connection that carries no data. */
#pragma once

#include "stack/adapter/adapter.h"
#include "stack/cm/cm.h"

/* Reads the value of `--option`, in decimal or after 0x in hex. False after saying what is wrong.
 */
bool read_number(const char *option, const char *text, uint64_t most, uint64_t *number);

/* Makes an ID for naming services outright. False after saying why not. */
bool end_create(cm_handler *handler, struct cm_id **id);

/* Makes a queue pair whose only use is its number, and an offer of it. Returns 0 or -errno. */
int end_make_offer(struct qp **qp, struct cm_parameters *offer);

/* Prints one line with the connection's service ID and path. */
void end_print(struct cm_id *id, const char *verb);
