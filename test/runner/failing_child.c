/* SPDX-License-Identifier: BSD-3-Clause */
/* This program must fail: see fixtures.c. */
#include <criterion/criterion.h>
#include <sys/wait.h>
#include <unistd.h>

/* The alarm ends a child that would wait for Criterion's answer, so that the test would pass. */
Test(runner, an_assertion_in_a_child_fails_its_test_whatever_the_parent_checks) {
	if (!fork()) {
		alarm(10);
		cr_assert_fail("as intended");
	}
	wait(NULL);
}
