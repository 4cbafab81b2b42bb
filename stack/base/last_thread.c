/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/base/last_thread.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/compiler.h"
#include "stack/base/descriptor.h"
#include "stack/base/fork.h"
#include "stack/base/thread.h"

#define LOOK_MIN_NS MILLISECOND
#define LOOK_MAX_NS (250 * MILLISECOND)
#define FIELDS_FROM_NAME_TO_THREADS 18

enum {
	MAIN_HAS_ENDED = 1 << 0,
	WE_HAVE_THREADS = 1 << 1,
};

static atomic_uint conditions;
static atomic_int bare_status = -1;
static pthread_key_t main_thread_key;
static atomic_int status_fd = -1;
static atomic_uint our_starts;
static atomic_uint our_ends;
static atomic_uint dpdk_threads;

static bool is_dpdks(const char *task)
{
	char name[THREAD_NAME_SIZE] = "";

	thread_state((pid_t)strtol(task, NULL, 10), name);
	return thread_name_is_dpdks(name);
}

static void count_dpdks(void)
{
	DIR *tasks = opendir("/proc/self/task");
	const struct dirent *task;
	unsigned int count = 0;

	if (!tasks)
		return;
	while ((task = readdir(tasks)))
		count += task->d_name[0] != '.' && is_dpdks(task->d_name);
	closedir(tasks);
	dpdk_threads = count;
}

/* With no /proc to list them, only the one for interrupts is sure. We ask for no other. */
void last_thread_note_dpdk(void)
{
	dpdk_threads = dpdk_threads ?: 1;
	count_dpdks();
}

/* The program may yet leave /proc behind, or run out of descriptors. */
static void open_status(void)
{
	int fd = status_fd >= 0
			 ? -1
			 : descriptor_keep((int)syscall(SYS_openat, AT_FDCWD, "/proc/self/stat",
							O_RDONLY | O_CLOEXEC));

	if (fd >= 0 && !atomic_compare_exchange_strong(&status_fd, &(int){-1}, fd))
		descriptor_close(fd);
}

/* The C library keeps its own count for debuggers. It misses a bare clone() and a bare exit. */
static unsigned long count_without_proc(void)
{
	const atomic_uint *count = dlsym(RTLD_DEFAULT, "__nptl_nthreads");

	return count ? *count : ULONG_MAX;
}

/* A main thread that has ended stays as a zombie, and is left out. The name may hold anything. */
static unsigned long count_threads(void)
{
	char text[1024] = "";
	const char *field;
	bool zombie;

	open_status();
	field = pread(status_fd, text, sizeof(text) - 1, 0) > 0 ? strrchr(text, ')') : NULL;
	zombie = field && !strncmp(field, ") Z", 3);
	for (unsigned int i = 0; field && i < FIELDS_FROM_NAME_TO_THREADS; i++)
		field = strchr(field + 1, ' ');
	return field ? strtoul(field, NULL, 10) - zombie : count_without_proc();
}

/* Ours are counted only while they surely run. */
static bool program_has_more_threads(unsigned int than)
{
	unsigned int started = our_starts;
	unsigned long all = count_threads();

	return all > than + started - MIN(our_ends, started) + dpdk_threads;
}

bool last_thread_is_caller(void)
{
	return !program_has_more_threads(1);
}

static void await_last_thread(void *argument UNUSED)
{
	for (uint64_t pause_ns = LOOK_MIN_NS;; pause_ns = MIN(2 * pause_ns, LOOK_MAX_NS)) {
		struct timespec pause = timespec_from_ns(pause_ns);

		nanosleep(&pause, NULL);
		if (dpdk_threads)
			count_dpdks();
		if (!program_has_more_threads(gettid() == getpid()))
			break;
	}
	thread_disown();
	if (bare_status >= 0)
		_exit(bare_status);
	exit(0);
}

/* If no thread can be had, the main one waits in its place. */
static void note_condition(unsigned int condition)
{
	if (atomic_fetch_or(&conditions, condition) ==
		    ((MAIN_HAS_ENDED | WE_HAVE_THREADS) & ~condition) &&
	    thread_start(THREAD_NAME_PREFIX "last", THREAD_SLEEPS, await_last_thread, NULL) &&
	    condition == MAIN_HAS_ENDED)
		await_last_thread(NULL);
}

void last_thread_note_start(void)
{
	our_starts++;
	open_status();
	note_condition(WE_HAVE_THREADS);
}

void last_thread_note_end(void)
{
	our_ends++;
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
	conditions = our_starts = our_ends = dpdk_threads = 0;
	if (gettid() == getpid())
		pthread_setspecific(main_thread_key, &main_thread_key);
}

static void forget_status(void)
{
	status_fd = -1;
}

CONSTRUCTOR(RANK_DESCRIPTORS) static void start_watching(void)
{
	FOLLOW_FORKS(NULL, NULL, forget_status);
	if (pthread_key_create(&main_thread_key, end_main_thread))
		return;
	watch_main_thread();
	pthread_atfork(NULL, NULL, watch_main_thread);
}
