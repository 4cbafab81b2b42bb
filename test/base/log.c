/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/base/log.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <limits.h>
#include <semaphore.h>
#include <unistd.h>

#include "stack/base/signals.h"
#include "stack/base/thread.h"

static int ends[2];
static char page[PIPE_BUF];

static void fill_stderr(void)
{
	cr_assert(!pipe2(ends, O_NONBLOCK));
	while (write(ends[1], page, sizeof(page)) > 0)
		continue;
	cr_assert(!fcntl(ends[1], F_SETFL, 0) && dup2(ends[1], STDERR_FILENO) >= 0);
}

TestSuite(log, .init = fill_stderr, .timeout = TEST_SECONDS);

Test(log, a_holder_drops_lines_until_stderr_has_room) {
	signals_hold();
	/* To wait for each would outlast the test. */
	for (int i = 0; i < 20000; i++)
		log_error("dropped");
	while (read(ends[0], page, sizeof(page)) > 0)
		continue;
	log_error("shown");
	signals_release();
	cr_assert_gt(read(ends[0], page, sizeof(page) - 1), 0);
	cr_assert_str_eq(page, "uroce: shown\n");
}

static void log_and_post(void *done)
{
	log_error("dropped");
	sem_post(done);
}

Test(log, a_full_stderr_does_not_stop_our_threads) {
	static sem_t done;

	cr_assert(!sem_init(&done, 0, 0));
	cr_assert(!thread_start(THREAD_NAME_PREFIX "log", THREAD_SLEEPS, log_and_post, &done));
	cr_assert(!sem_wait(&done));
}
