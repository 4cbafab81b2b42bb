/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Runs Criterion's tests under ThreadSanitizer, which forbids the fixed address at which Criterion
 * maps its sandbox. These definitions take the place of the library's: each test gets a plain
 * fork, and passes if it reaches its end with no failed assertion and exits with 0.
 */
#include <criterion/criterion.h>
#include <criterion/internal/ordered-set.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "stack/base/compiler.h"

#define EXIT_SKIPPED 77

static const struct criterion_test_extra_data *suite_data;
static const struct criterion_test_extra_data *test_data;

/* Shared with the test's process, and with any that it forks. */
struct verdict {
	atomic_bool failed;
	atomic_bool finished;
};

static struct verdict *verdict;

void criterion_internal_test_setup(void)
{
	if (suite_data && suite_data->init)
		suite_data->init();
	if (test_data->init)
		test_data->init();
}

void criterion_internal_test_main(void (*fn)(void))
{
	fn();
}

void criterion_internal_test_teardown(void)
{
	if (test_data->fini)
		test_data->fini();
	if (suite_data && suite_data->fini)
		suite_data->fini();
}

void criterion_send_assert(struct criterion_assert_stats *stats)
{
	verdict->failed = true;
	fprintf(stderr, "%s:%u: %s\n", stats->file, stats->line, stats->message);
}

void criterion_abort_test(void)
{
	_exit(EXIT_FAILURE);
}

void criterion_skip_test(const char *format UNUSED, ...)
{
	_exit(EXIT_SKIPPED);
}

void cri_asserts_passed_incr(void)
{
}

/* The sanitizer changes the status of a process in which it has found a race. */
static bool passes(const struct criterion_test *test, FILE *xml)
{
	int status = -1;
	bool skipped;
	pid_t child;

	verdict->failed = verdict->finished = false;
	fflush(NULL);
	child = fork();
	if (!child) {
		test_data = test->data;
		alarm(TEST_SECONDS);
		test->test();
		verdict->finished = true;
		exit(EXIT_SUCCESS);
	}
	if (child > 0)
		waitpid(child, &status, 0);
	skipped = WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED;
	status |= verdict->failed || !verdict->finished;
	printf("%s %s\n",
	       skipped	? "skipped"
	       : status ? "FAILED"
			: "passed",
	       test->data->identifier_);
	fprintf(xml, "<testcase name=\"%s\">%s</testcase>\n", test->data->identifier_,
		skipped	 ? "<skipped/>"
		: status ? "<failure/>"
			 : "");
	return skipped || !status;
}

int main(void)
{
	const char *outputs = getenv("CRITERION_OUTPUTS");
	FILE *xml = fopen(outputs ? outputs + strlen("xml:") : "/dev/null", "we");
	struct criterion_test_set *set = criterion_initialize();
	bool good = true;

	verdict = mmap(NULL, sizeof(*verdict), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		       -1, 0);
	if (!xml || verdict == MAP_FAILED)
		return EXIT_FAILURE;
	fputs("<testsuites><testsuite>\n", xml);
	FOREACH_SET(struct criterion_suite_set * suite, set->suites)
	{
		suite_data = suite->suite.data;
		if (!suite->tests)
			continue;
		FOREACH_SET(struct criterion_test * test, suite->tests)
		good &= passes(test, xml);
	}
	fputs("</testsuite></testsuites>\n", xml);
	return fclose(xml) || !good;
}
