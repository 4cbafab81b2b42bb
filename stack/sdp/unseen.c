/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/sdp/unseen.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "stack/base/call_sites.h"
#include "stack/base/clock.h"
#include "stack/base/fork.h"
#include "stack/base/own_calls.h"
#include "stack/base/thread.h"
#include "stack/base/valgrind.h"
#include "stack/mem/guard.h"
#include "stack/mem/mappings.h"
#include "stack/sdp/tcp.h"

/* A large process has many mappings, so the pause between looks is this many times their cost. */
#define PAUSE_PER_COST 200
/* Nothing tells when dlopen() has returned. */
#define LOADING_NS (2 * SECOND)
#define PAGES_AT_ONCE 1024UL

static const char *_Atomic known_means;
static _Atomic uint64_t code_settles_ns;
static _Atomic uint64_t next_look_ns;
static pthread_mutex_t searching = PTHREAD_MUTEX_INITIALIZER;

const char *unseen_reads(void)
{
	return known_means;
}

void unseen_reads_expect(const char *means)
{
	known_means = means;
}

void unseen_code_expect(void)
{
	code_settles_ns = clock_now_ns() + LOADING_NS;
	next_look_ns = 0;
}

static void search_pages(void *argument)
{
	const struct span *pages = argument;

	if (code_may_read((const uint8_t *)pages->start, (const uint8_t *)pages->end))
		known_means = UNSEEN_CALLS;
}

/* A compiler reserves far more than it fills, and may unmap it meanwhile. */
static void search_made_code(struct span mapping)
{
	const size_t page = (size_t)getpagesize();
	struct span run = {mapping.start, mapping.start};
	unsigned char resident[PAGES_AT_ONCE];

	for (size_t i = 0; run.end < mapping.end; i = (i + 1) % PAGES_AT_ONCE, run.end += page) {
		if (!i && mincore((void *)run.end, MIN(mapping.end - run.end, PAGES_AT_ONCE * page),
				  resident))
			break;
		if (resident[i] & 1)
			continue;
		if (!span_empty(run))
			guarded_call(search_pages, &run);
		run.start = run.end + page;
	}
	guarded_call(search_pages, &run);
}

/* Valgrind's own code is listed, but is not the program's. */
static bool search_mapping(const struct mapping_entry *mapping, void *lines)
{
	struct dl_find_object library;

	if (strstr(mapping->name, "anon_inode:[io_uring]"))
		known_means = UNSEEN_RING;
	else if (mapping->readable && mapping->executable && !runs_under_valgrind() &&
		 (mapping->writable || _dl_find_object((void *)mapping->span.start, &library)))
		search_made_code(mapping->span);
	++*(size_t *)lines;
	return !known_means;
}

void unseen_search_mappings(void)
{
	uint64_t start_ns = clock_now_ns();
	size_t lines = 0;

	if (known_means || start_ns < next_look_ns)
		return;
	if (!mappings_visit_named(search_mapping, &lines) || !lines) {
		mappings_reopen();
		mappings_visit_named(search_mapping, &lines);
	}
	next_look_ns = start_ns + PAUSE_PER_COST * (clock_now_ns() - start_ns);
}

/* The caller may have the loader's lock already, for which another searcher is waiting. */
void unseen_search_libraries(void)
{
	static uint64_t searched_ns;

	if (known_means || pthread_mutex_trylock(&searching))
		return;
	if (searched_ns <= code_settles_ns) {
		searched_ns = clock_now_ns();
		if (program_has_own_read())
			known_means = UNSEEN_CALLS;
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
	found = glob("/proc/self/task/*", GLOB_NOSORT, NULL, &tasks) || known_means;
	for (size_t i = 0; !found && i < tasks.gl_pathc; i++)
		found = may_wait(tasks.gl_pathv[i]);
	globfree(&tasks);
	looked_ns = clock_now_ns();
	possible = found;
	return found;
}
