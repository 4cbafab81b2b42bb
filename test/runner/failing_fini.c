/* SPDX-License-Identifier: BSD-3-Clause */
/* This program must fail: see fixtures.c. */
#include <criterion/criterion.h>

static void finish(void)
{
	cr_assert_fail("as intended");
}

Test(runner, an_assertion_in_fini_fails_its_test, .fini = finish) {
}
