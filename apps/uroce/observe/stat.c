/* SPDX-License-Identifier: BSD-3-Clause */
/* uroce stat: shows running processes from outside. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "apps/uroce/command.h"
#include "apps/uroce/observe/sample.h"
#include "stack/base/clock.h"
#include "stack/base/log.h"
#include "stack/observe/subject.h"

#define WATCH_NS SECOND
/* A table needs two samples for its rates, and the first one should not keep anyone waiting. */
#define FIRST_RATE_NS (250 * MILLISECOND)
#define CLEAR_SCREEN "\033[H\033[J"

static const char *watch;
static const char *json;
static const char *prometheus;
static const char *all;

static void pause_for(uint64_t duration_ns)
{
	struct timespec duration = timespec_from_ns(duration_ns);

	nanosleep(&duration, NULL);
}

/* Each process takes two, and the usual soft limit is low for the sake of select(). */
static void allow_many_descriptors(void)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_NOFILE, &limit))
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

static void print_sample(const struct sample *sample, const struct sample *before)
{
	if (json) {
		print_json(sample);
	} else if (prometheus) {
		print_prometheus(sample, all);
	} else {
		if (watch)
			fputs(isatty(STDOUT_FILENO) ? CLEAR_SCREEN : "\n", stdout);
		print_table(sample, before, all);
	}
}

static bool has_all(const struct sample *sample, const pid_t *pids, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (!sample_find(sample, pids[i])) {
			subject_explain_absence(pids[i]);
			return false;
		}
	}
	return true;
}

static bool all_answered(const struct sample *sample)
{
	for (size_t i = 0; i < sample->count; i++)
		if (sample->processes[i].trouble)
			return false;
	return true;
}

/* It fails if a process that was named is not there, or at the end has not answered. */
static bool show(const pid_t *pids, size_t count)
{
	bool printing = json || prometheus;
	struct sample before = {0};
	struct sample sample;
	bool good;

	while ((good = sample_take(&sample, pids, count) && has_all(&sample, pids, count))) {
		if (printing || !sample.count) {
			print_sample(&sample, &before);
			good = !fflush(stdout);
			if (!watch || !good)
				break;
		}
		sample_free(&before);
		before = sample;
		pause_for(printing || !sample.count ? WATCH_NS : FIRST_RATE_NS);
		printing = true;
	}
	good = good && (!count || all_answered(&sample));
	sample_free(&sample);
	sample_free(&before);
	return good;
}

static int run_stat(int count, char **operands)
{
	pid_t pids[count + 1];

	if (prometheus && (json || watch)) {
		log_error("--prometheus prints one sample in its own format: leave out --%s",
			  json ? "json" : "watch");
		return EXIT_USAGE;
	}
	for (int i = 0; i < count; i++)
		if (!subject_parse(operands[i], &pids[i]))
			return EXIT_USAGE;
	allow_many_descriptors();
	return show(pids, (size_t)count) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static const struct command_option options[] = {
	{"watch", NULL, "print again every second", &watch},
	{"all", NULL, "show every queue pair, as --json always does", &all},
	{"json", NULL, "print JSON, one line for each sample", &json},
	{"prometheus", NULL, "print Prometheus's text format", &prometheus},
	{0},
};

static struct command stat_command = {
	.name = "stat",
	.operands = "[PID...]",
	.summary = "show the ports, counters and queue pairs of running processes",
	.options = options,
	.run = run_stat,
};

COMMAND(stat_command)
