/* SPDX-License-Identifier: BSD-3-Clause */
/* A link into the running engine, from a process that is no queue pair's peer. */
#pragma once

#include <criterion/criterion.h>
#include <unistd.h>

#include "drivers/shm/shm.h"
#include "stack/adapter/adapter.h"
#include "stack/engine/engines.h"
#include "stack/ipc/socket.h"

static inline struct link_tx *link_stranger(void)
{
	struct link_rx *receiver;
	struct link_tx *stranger;
	int ends[2];

	cr_assert_eq(host_pair(ends), 0);
	cr_assert_eq(shm_tx_open(&(struct shm_end){.connection = ends[0]}, 0, &stranger), 0);
	cr_assert_eq(shm_rx_open(&(struct shm_end){ends[1], getpid() + 1, 0}, &receiver), 0);
	cr_assert_eq(engine_add_receiver(inline_engine, receiver), 0);
	return stranger;
}
