/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Criterion has decided a test's result before it runs `.fini`, so an assertion or a crash there
 * would go unnoticed. This runs the `.fini` functions as the end of the test itself.
 */
#include <criterion/criterion.h>

void __real_criterion_internal_test_main(void (*body)(void));
void __wrap_criterion_internal_test_main(void (*body)(void));

static void (*test_body)(void);

/* Once it is cleared, Criterion's own teardown passes over it. */
static void finish_once(struct criterion_test_extra_data *data)
{
	void (*fini)(void) = data ? data->fini : NULL;

	if (fini) {
		data->fini = NULL;
		fini();
	}
}

static void run_and_finish(void)
{
	test_body();
	finish_once(criterion_current_test->data);
	finish_once(criterion_current_suite->data);
}

void __wrap_criterion_internal_test_main(void (*body)(void))
{
	test_body = body;
	__real_criterion_internal_test_main(run_and_finish);
}
