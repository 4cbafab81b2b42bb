/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Criterion alone would pass a test in three cases. It has decided the result before it runs
 * `.fini`; it ignores an assertion in a forked child, which then waits for ever; and it takes
 * exit(0) in the middle of a test for success. These wrappers make each of them a failure.
 */
#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "stack/base/compiler.h"

void __real_criterion_internal_test_main(void (*body)(void));
void __wrap_criterion_internal_test_main(void (*body)(void));
void __real_criterion_send_assert(struct criterion_assert_stats *stats);
void __wrap_criterion_send_assert(struct criterion_assert_stats *stats);

static void (*test_body)(void);
static bool test_is_running;
static pid_t test_process;
static atomic_bool *a_child_failed; /* in memory that the children share */

/* Criterion executes the program anew for each test, so this comes before any `.init`. */
__attribute__((constructor)) static void note_process(void)
{
	test_process = getpid();
	a_child_failed = mmap(NULL, sizeof(*a_child_failed), PROT_READ | PROT_WRITE,
			      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

void __wrap_criterion_send_assert(struct criterion_assert_stats *stats)
{
	if (getpid() == test_process) {
		__real_criterion_send_assert(stats);
	} else if (!stats->passed) {
		*a_child_failed = true;
		fprintf(stderr, "%s:%u, in a child: %s\n", stats->file, stats->line,
			stats->message);
		_exit(EXIT_FAILURE);
	}
}

static void refuse_early_exit(void)
{
	if (!test_is_running || getpid() != test_process)
		return;
	fputs("the process exited in the middle of its test\n", stderr);
	abort();
}

/* Once it is cleared, Criterion's own teardown passes over it. Its struct may be misaligned. */
static void finish_once(void *data)
{
	const size_t offset = offsetof(struct criterion_test_extra_data, fini);
	void (*fini)(void) = NULL;

	if (data)
		memcpy(&fini, (char *)data + offset, sizeof(fini));
	if (fini) {
		memset((char *)data + offset, 0, sizeof(fini));
		fini();
	}
}

static void run_and_finish(void)
{
	test_body();
	finish_once(criterion_current_test->data);
	finish_once(criterion_current_suite->data);
	cr_assert_not(*a_child_failed, "an assertion failed in a forked child");
}

void __wrap_criterion_internal_test_main(void (*body)(void))
{
	test_body = body;
	test_is_running = true;
	atexit(refuse_early_exit);
	__real_criterion_internal_test_main(run_and_finish);
	test_is_running = false;
}
