/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/base/thread.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "stack/base/allocation.h"
#include "stack/base/fork.h"
#include "stack/base/last_thread.h"
#include "stack/base/next.h"
#include "stack/base/priority.h"
#include "stack/base/spinlock.h"

#if defined(__x86_64__)
#include <sys/platform/x86.h>

#define PROTECTION_KEYS 16
#endif

struct launch {
	const char *name;
	enum thread_kind kind;
	void (*run)(void *argument);
	void *argument;
	atomic_bool *entered;
};

THREAD_LOCAL pid_t cached_thread_id;
THREAD_LOCAL bool allocator_is_barred;
static THREAD_LOCAL bool ours;

/* A key that the program makes later is closed to our threads, though a card would not mind it. */
static void open_protection_keys(void)
{
#if defined(__x86_64__)
	for (int key = 1; CPU_FEATURE_ACTIVE(PKU) && key < PROTECTION_KEYS; key++)
		pkey_set(key, 0);
#endif
}

static void *enter(void *argument)
{
	struct launch launch = *(struct launch *)argument;

	ours = true;
	prctl(PR_SET_NAME, launch.name);
	open_protection_keys();
	if (launch.kind == THREAD_SLEEPS)
		priority_enrol();
	/* Pairs with the acquire in create(). */
	store_release(launch.entered, true);
	launch.run(launch.argument);
	priority_withdraw();
	last_thread_note_end();
	return NULL;
}

static int create(pthread_t *thread, const char *name, enum thread_kind kind,
		  void (*run)(void *argument), void *argument)
{
	atomic_bool entered = false;
	struct launch launch = {name, kind, run, argument, &entered};
	sigset_t blocked;
	sigset_t callers;
	bool lifted;
	int error;

	if (!ours)
		threads_outrank_caller();
	/* Faults stay open: a copy to memory that was unmapped must reach its guard. */
	sigfillset(&blocked);
	sigdelset(&blocked, SIGSEGV);
	sigdelset(&blocked, SIGBUS);
	pthread_sigmask(SIG_SETMASK, &blocked, &callers);
	lifted = priority_allow_threads();
	error = pthread_create(thread, NULL, enter, &launch);
	priority_restore(lifted);
	pthread_sigmask(SIG_SETMASK, &callers, NULL);
	if (error)
		return -error;
	/* A fork that follows must not catch the thread half made. */
	for (unsigned int steps = 0; !load_acquire(&entered); steps++)
		wait_a_moment(steps);
	last_thread_note_start();
	return 0;
}

int thread_start(const char *name, enum thread_kind kind, void (*run)(void *argument),
		 void *argument)
{
	pthread_t thread;

	return create(&thread, name, kind, run, argument) ?: -pthread_detach(thread);
}

int thread_run(const char *name, void (*run)(void *argument), void *argument)
{
	pthread_t thread;
	int error = create(&thread, name, THREAD_SPINS, run, argument);

	/* Nor must a fork catch it half gone: ASan's allocator would stay locked in the child. */
	if (!error)
		pthread_join(thread, NULL);
	return error;
}

void thread_await_end(const _Atomic pid_t *thread)
{
	for (unsigned int steps = 0; !*thread || !NEXT(syscall)(SYS_tgkill, getpid(), *thread, 0);
	     steps++)
		wait_a_moment(steps);
}

void thread_disown(void)
{
	ours = false;
}

bool thread_is_ours(void)
{
	return ours;
}

/* It allocates nothing, since an allocator may be its caller. The name may hold any character. */
char thread_state(pid_t thread, char name[static THREAD_NAME_SIZE])
{
	char text[64];
	const char *start;
	const char *end;
	ssize_t length;
	int fd;

	snprintf(text, sizeof(text), "/proc/self/task/%d/stat", thread);
	fd = (int)syscall(SYS_openat, AT_FDCWD, text, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return 0;
	length = syscall(SYS_read, fd, text, sizeof(text) - 1);
	syscall(SYS_close, fd);
	text[MAX(length, 0)] = '\0';
	start = strchr(text, '(');
	end = strrchr(text, ')');
	if (!start || end < start || !end[1])
		return 0;
	snprintf(name, THREAD_NAME_SIZE, "%.*s", (int)(end - start - 1), start + 1);
	return end[2];
}

/* They changed in 23.11. */
bool thread_name_is_dpdks(const char *name)
{
	static const char *const prefixes[] = {"eal-intr-", "rte_mp_",	"telemetry",
					       "dpdk-intr", "dpdk-mp-", "dpdk-telemet"};

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
		if (!strncmp(name, prefixes[i], strlen(prefixes[i])))
			return true;
	return false;
}

static void forget_thread_id(void)
{
	cached_thread_id = 0;
}

CONSTRUCTOR(RANK_DESCRIPTORS) static void follow_forks(void)
{
	pthread_atfork(NULL, NULL, forget_thread_id);
}
