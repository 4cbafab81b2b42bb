/* SPDX-License-Identifier: BSD-3-Clause */
/* This program must fail: see fixtures.c. */
#include <criterion/criterion.h>
#include <stdlib.h>

Test(runner, an_exit_before_the_end_fails_its_test) {
	exit(EXIT_SUCCESS);
}
