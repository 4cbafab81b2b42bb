/* SPDX-License-Identifier: BSD-3-Clause */
/* A forked child attaches anew, and neither process disturbs the other. */
#include <criterion/criterion.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/adapter/pair.h"

static int in_child(struct pair *inherited, uint32_t parents_home)
{
	struct pair *own;

	if (pair_write(inherited, 8, inherited->region->key) != -EIO)
		return 1;
	pair_close(inherited);
	own = pair_open();
	if (adapter_home_qpn() == parents_home)
		return 2;
	return pair_write(own, PAIR_MEMORY, own->region->key) || pair_wait(own) ? 3 : 0;
}

static void fork_under_load(void)
{
	struct pair *pair = pair_open();
	uint32_t home = adapter_home_qpn();

	for (int round = 0; round < 5; round++) {
		int status;

		for (int i = 0; i < PAIR_DEPTH; i++)
			cr_assert_eq(pair_write(pair, PAIR_MEMORY, pair->region->key), 0);
		if (!fork())
			_exit(in_child(pair, home));
		for (int i = 0; i < PAIR_DEPTH; i++)
			cr_assert_eq(pair_wait(pair), IBV_WC_SUCCESS);
		wait(&status);
		cr_assert_eq(status, 0, "the child ended with %#x", status);
	}
	pair_close(pair);
}

Test(fork, with_inline_progress, .timeout = TEST_SECONDS) {
	fork_under_load();
}

Test(fork, with_pinned_engines, .init = use_lcores, .timeout = TEST_SECONDS) {
	fork_under_load();
	cr_assert(engines_are_pinned());
}
