/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Which index of the GID table each address has. Programs are told an index that another process
 * has looked up, so all that share a directory must agree, whenever each of them started.
 */
#pragma once

#include "stack/net/survey.h"

/*
 * Fills `table`, which comes empty. An address keeps its index for as long as any process knows it,
 * and a new one takes the lowest that is free. `port` tells this port's table from those of others,
 * and `home_qpn` is this process's. From one thread at a time.
 *
 * Another process may have seen an address go that is still in `survey`, and have used its index.
 * Unless told to `insist`, this then returns false and leaves `table` empty.
 */
bool numbering_place(const struct survey *survey, uint32_t port, uint32_t home_qpn, bool insist,
		     struct gid_entry table[GID_TABLE_LENGTH]);
