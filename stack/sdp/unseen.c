/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/sdp/unseen.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

#include "stack/base/clock.h"
#include "stack/base/fork.h"
#include "stack/base/own_calls.h"
#include "stack/base/thread.h"
#include "stack/sdp/tcp.h"

/* A large process has many mappings, so the pause between looks is this many times their cost. */
#define PAUSE_PER_COST 200

/* Nothing tells when dlopen() has returned. */
#define LOADING_NS (2 * SECOND)

static atomic_bool has_ring;
static atomic_bool has_reads;
static _Atomic uint64_t code_settles_ns;
static pthread_mutex_t searching = PTHREAD_MUTEX_INITIALIZER;

void unseen_ring_expect(void)
{
	has_ring = true;
}

bool unseen_ring_exists(void)
{
	static uint64_t next_look_ns;
	uint64_t start_ns = clock_now_ns();
	FILE *maps = has_ring || start_ns < next_look_ns ? NULL : fopen("/proc/self/maps", "re");
	char line[256];

	if (!maps)
		return has_ring;
	while (fgets(line, sizeof(line), maps))
		if (strstr(line, "anon_inode:[io_uring]"))
			has_ring = true;
	fclose(maps);
	next_look_ns = start_ns + PAUSE_PER_COST * (clock_now_ns() - start_ns);
	return has_ring;
}

void unseen_reads_expect(void)
{
	has_reads = true;
}

void unseen_code_expect(void)
{
	code_settles_ns = clock_now_ns() + LOADING_NS;
}

bool unseen_reads_exist(void)
{
	return has_reads;
}

/* The caller may have the loader's lock already, for which another searcher is waiting. */
void unseen_code_search(void)
{
	static uint64_t searched_ns;

	if (has_reads || pthread_mutex_trylock(&searching))
		return;
	if (searched_ns <= code_settles_ns) {
		searched_ns = clock_now_ns();
		if (program_has_own_read())
			has_reads = true;
	}
	pthread_mutex_unlock(&searching);
}

/* A child would inherit the loader's lock, and never get it. */
HOLD_OVER_FORK(RANK_ABI, &searching, )

static void read_line(const char *task, const char *name, char line[static 64])
{
	FILE *file;

	snprintf(line, 64, "%s/%s", task, name);
	file = fopen(line, "re");
	if (!file || !fgets(line, 64, file))
		line[0] = '\0';
	if (file)
		fclose(file);
}

static bool may_wait(const char *task)
{
	char line[64];
	char *arguments;
	long number;

	read_line(task, "comm", line);
	if (!strncmp(line, THREAD_NAME_PREFIX, strlen(THREAD_NAME_PREFIX)) ||
	    thread_name_is_dpdks(line))
		return false;
	read_line(task, "syscall", line);
	number = strtol(line, &arguments, 10);
	if (number == SYS_read && arguments != line)
		return tcp_identity((int)strtol(arguments, NULL, 16));
	return arguments == line ||
	       (number != SYS_clock_nanosleep && number != SYS_nanosleep && number != SYS_futex &&
		number != SYS_wait4 && number != SYS_waitid && number != SYS_accept &&
		number != SYS_accept4 && number != SYS_rt_sigtimedwait);
}

/* Many streams may ask in one sweep. */
bool unseen_wait_is_possible(void)
{
	static _Atomic uint64_t looked_ns;
	static atomic_bool possible;
	glob_t tasks;
	bool found;

	if (clock_now_ns() - looked_ns < 100 * MILLISECOND)
		return possible;
	found = glob("/proc/self/task/*", GLOB_NOSORT, NULL, &tasks) || has_ring;
	for (size_t i = 0; !found && i < tasks.gl_pathc; i++)
		found = may_wait(tasks.gl_pathv[i]);
	globfree(&tasks);
	looked_ns = clock_now_ns();
	possible = found;
	return found;
}
