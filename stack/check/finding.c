/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/check/finding.h"

#include <errno.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "stack/base/fork.h"
#include "stack/base/log.h"
#include "stack/mem/inner_lock.h"

/* As ThreadSanitizer's. */
#define EXIT_FINDING 66

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static THREAD_LOCAL bool inside;
static void *reported; /* a tree of hashes */
static atomic_bool any_reported;

bool finding_is_wanted(enum check_kind kind)
{
	return !(settings_get()->checks_skipped >> kind & 1);
}

static int compare_hashes(const void *a, const void *b)
{
	return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static bool is_new(uintptr_t hash)
{
	if (tfind((void *)hash, &reported, compare_hashes))
		return false;
	tsearch((void *)hash, &reported, compare_hashes);
	return true;
}

struct report {
	const struct finding *finding;
	char text[512];
};

/* They were asked for, so --log does not hide them. */
static void print_report(const void *context)
{
	const struct report *report = context;
	const struct finding *finding = report->finding;

	log_write(LOG_LEVEL_QUIET, "check [%s] in %s, pid %d: %s", check_names[finding->kind],
		  program_invocation_short_name, getpid(), report->text);
	trace_print(finding->at);
	if (!finding->other)
		return;
	log_write(LOG_LEVEL_QUIET, "  %s:", finding->other_title);
	trace_print(finding->other);
}

void finding_report(struct finding finding, const char *format, ...)
{
	struct report report = {.finding = &finding};
	int saved_errno = errno;
	va_list arguments;
	struct trace now;
	int cancelling;

	if (!finding_is_wanted(finding.kind) || !inner_lock(&lock, &inside))
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
	if (!finding.at) {
		trace_take(&now);
		finding.at = &now;
	}
	if (is_new(trace_hash(finding.at) + finding.kind)) {
		va_start(arguments, format);
		vsnprintf(report.text, sizeof(report.text), format, arguments);
		va_end(arguments);
		log_together(print_report, &report);
		any_reported = true;
	}
	if (!finding.more_follow)
		findings_settle();
	pthread_setcancelstate(cancelling, NULL);
	inner_unlock(&lock, &inside);
	errno = saved_errno;
}

void findings_settle(void)
{
	if (!any_reported || settings_get()->check != CHECK_FAIL)
		return;
	if (!ftrylockfile(stdout))
		fflush_unlocked(stdout);
	_exit(EXIT_FINDING);
}

static void in_child(void)
{
	/* Another thread may have been changing the tree. */
	if (pthread_mutex_trylock(&lock))
		reported = NULL;
	pthread_mutex_init(&lock, NULL);
}

CONSTRUCTOR(RANK_ABI) static void follow_forks(void)
{
	FOLLOW_FORKS(NULL, NULL, in_child);
}
