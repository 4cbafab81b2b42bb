/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/base/last_thread.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/compiler.h"
#include "stack/base/fork.h"
#include "stack/base/thread.h"

#define LOOK_MIN_NS MILLISECOND
#define LOOK_MAX_NS (250 * MILLISECOND)

enum {
	MAIN_HAS_ENDED = 1 << 0,
	WE_HAVE_THREADS = 1 << 1,
};

static atomic_uint conditions;
static atomic_int bare_status = -1;
static pthread_key_t main_thread_key;

/* DPDK's control threads exist only for the port. Their names changed in 23.11. */
static bool is_our_name(const char *name)
{
	static const char *const prefixes[] = {THREAD_NAME_PREFIX, "eal-intr-", "rte_mp_",
					       "telemetry",	   "dpdk-intr", "dpdk-mp-",
					       "dpdk-telemet"};

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		if (!strncmp(name, prefixes[i], strlen(prefixes[i])))
			return true;
	return false;
}

/* The main thread stays listed, as a zombie. A thread that cannot be read counts as the program's.
 */
static bool is_the_programs(const char *task)
{
	char name[THREAD_NAME_SIZE] = "";

	return thread_state((pid_t)strtol(task, NULL, 10), name) != 'Z' && !is_our_name(name);
}

static bool program_has_threads(void)
{
	DIR *tasks = opendir("/proc/self/task");
	const struct dirent *task;
	bool found = false;

	if (!tasks)
		return true;
	while (!found && (task = readdir(tasks)))
		found = task->d_name[0] != '.' && is_the_programs(task->d_name);
	closedir(tasks);
	return found;
}

/* A thread that starts another and ends could slip through one listing, so it takes two. */
static void await_last_thread(void *argument UNUSED)
{
	uint64_t pause_ns = LOOK_MIN_NS;

	for (unsigned int empty_looks = 0; empty_looks < 2;) {
		struct timespec pause = timespec_from_ns(empty_looks ? LOOK_MIN_NS : pause_ns);

		nanosleep(&pause, NULL);
		empty_looks = program_has_threads() ? 0 : empty_looks + 1;
		pause_ns = MIN(2 * pause_ns, LOOK_MAX_NS);
	}
	thread_disown();
	if (bare_status >= 0)
		_exit(bare_status);
	exit(0);
}

static void note_condition(unsigned int condition)
{
	if (atomic_fetch_or(&conditions, condition) ==
	    ((MAIN_HAS_ENDED | WE_HAVE_THREADS) & ~condition))
		thread_start(THREAD_NAME_PREFIX "last", THREAD_SLEEPS, await_last_thread, NULL);
}

void last_thread_note_ours(void)
{
	note_condition(WE_HAVE_THREADS);
}

void last_thread_note_bare_exit(int status)
{
	if (gettid() != getpid())
		return;
	bare_status = status & 0xff;
	note_condition(MAIN_HAS_ENDED);
}

static void end_main_thread(void *value UNUSED)
{
	note_condition(MAIN_HAS_ENDED);
}

static void watch_main_thread(void)
{
	conditions = 0;
	if (gettid() == getpid())
		pthread_setspecific(main_thread_key, &main_thread_key);
}

CONSTRUCTOR(RANK_DESCRIPTORS) static void start_watching(void)
{
	if (pthread_key_create(&main_thread_key, end_main_thread))
		return;
	watch_main_thread();
	pthread_atfork(NULL, NULL, watch_main_thread);
}
