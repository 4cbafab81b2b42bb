/* SPDX-License-Identifier: BSD-3-Clause */
#include "bench/lcore/steps.h"

#include <glob.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>

#include <sys/wait.h>
#include <unistd.h>

#include "bench/verbs/stock.h"
#include "stack/mem/span.h"

static struct tally {
	_Atomic uint64_t steps;
	atomic_bool started;
	atomic_bool stop;
} * tally;

static pid_t find_lcore(void)
{
	glob_t names = {0};
	pid_t found = 0;

	glob("/proc/self/task/*/comm", 0, NULL, &names);
	for (size_t i = 0; i < names.gl_pathc; i++) {
		FILE *file = need(fopen(names.gl_pathv[i], "re"), "a thread's name");
		char name[32];

		if (fgets(name, sizeof(name), file) && !strcmp(name, "uroce-lcore\n"))
			found = (pid_t)strtol(names.gl_pathv[i] + strlen("/proc/self/task/"), NULL,
					      10);
		fclose(file);
	}
	globfree(&names);
	check(!found, "finding an lcore");
	return found;
}

static struct span find_model(void)
{
	FILE *maps = need(fopen("/proc/self/maps", "re"), "the mappings");
	struct span code = NO_SPAN;
	char line[512];
	char *rest;

	while (fgets(line, sizeof(line), maps)) {
		if (strstr(line, " r-xp ") && strstr(line, "net_model")) {
			code.start = strtoul(line, &rest, 16);
			code.end = strtoul(rest + 1, NULL, 16);
		}
	}
	fclose(maps);
	check(span_empty(code), "finding the model NIC");
	return code;
}

static void step_until_stopped(pid_t lcore, struct span model)
{
	if (ptrace(PTRACE_SEIZE, lcore, 0, 0) || ptrace(PTRACE_INTERRUPT, lcore, 0, 0))
		warn("cannot step the lcore");
	while (waitpid(lcore, NULL, __WALL) == lcore && !tally->stop) {
		struct __ptrace_syscall_info where = {0};

		ptrace(PTRACE_GET_SYSCALL_INFO, lcore, sizeof(where), &where);
		tally->steps += where.instruction_pointer - model.start >= model.end - model.start;
		tally->started = true;
		ptrace(PTRACE_SINGLESTEP, lcore, 0, 0);
	}
	tally->started = true;
	ptrace(PTRACE_DETACH, lcore, 0, 0);
}

void steps_begin(void)
{
	struct span model = find_model();
	pid_t lcore = find_lcore();
	cpu_set_t cpus;

	tally = mmap(NULL, sizeof(*tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	/* On the lcore's own CPU, a step needs no interrupt between cores. */
	if (!fork()) {
		sched_getaffinity(lcore, sizeof(cpus), &cpus);
		sched_setaffinity(0, sizeof(cpus), &cpus);
		step_until_stopped(lcore, model);
		_exit(0);
	}
	while (!tally->started)
		continue;
	tally->steps = 0;
}

uint64_t steps_end(void)
{
	uint64_t steps = tally->steps;

	tally->stop = true;
	wait(NULL);
	check(!steps, "stepping");
	return steps;
}
