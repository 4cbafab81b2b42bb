/* SPDX-License-Identifier: BSD-3-Clause */
/* A run of short posts is sent in bursts, and its tail must not depend on a poll. */
#include <criterion/criterion.h>
#include <unistd.h>

#include "stack/adapter/adapter.h"
#include "stack/engine/engines.h"
#include "test/adapter/pair.h"

Test(posts, every_run_arrives_whole_though_nobody_polls, .timeout = TEST_SECONDS) {
	struct pair *pair = pair_open();

	for (uint32_t run = 1; run <= PAIR_DEPTH; run++) {
		memset(pair->memory[0], (int)run, run);
		for (uint32_t length = 1; length <= run; length++)
			cr_assert_eq(pair_write(pair, length, pair->region->key), 0);
		while (load_acquire((_Atomic uint8_t *)&pair->memory[1][run - 1]) != run)
			usleep(100);
		for (uint32_t i = 0; i < run; i++)
			cr_assert_eq(pair_wait(pair), IBV_WC_SUCCESS);
	}
	pair_close(pair);
}
