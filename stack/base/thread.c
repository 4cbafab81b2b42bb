/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/base/thread.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "stack/base/last_thread.h"
#include "stack/base/priority.h"
#include "stack/base/spinlock.h"

struct launch {
	const char *name;
	enum thread_kind kind;
	void (*run)(void *argument);
	void *argument;
	atomic_bool *entered;
};

static THREAD_LOCAL bool ours;

static void *enter(void *argument)
{
	struct launch launch = *(struct launch *)argument;

	ours = true;
	prctl(PR_SET_NAME, launch.name);
	if (launch.kind == THREAD_SLEEPS)
		priority_enrol();
	/* Pairs with the acquire in thread_start(). */
	store_release(launch.entered, true);
	launch.run(launch.argument);
	return NULL;
}

int thread_start(const char *name, enum thread_kind kind, void (*run)(void *argument),
		 void *argument)
{
	atomic_bool entered = false;
	struct launch launch = {name, kind, run, argument, &entered};
	sigset_t blocked;
	sigset_t callers;
	pthread_t thread;
	int error;

	if (!ours)
		threads_outrank_caller();
	/* Faults stay open: a copy to memory that was unmapped must reach its guard. */
	sigfillset(&blocked);
	sigdelset(&blocked, SIGSEGV);
	sigdelset(&blocked, SIGBUS);
	pthread_sigmask(SIG_SETMASK, &blocked, &callers);
	error = pthread_create(&thread, NULL, enter, &launch);
	pthread_sigmask(SIG_SETMASK, &callers, NULL);
	if (error)
		return -error;
	pthread_detach(thread);
	/* A fork that follows must not catch the thread half made. */
	for (unsigned int steps = 0; !load_acquire(&entered); steps++)
		wait_a_moment(steps);
	last_thread_note_ours();
	return 0;
}

void thread_disown(void)
{
	ours = false;
}

bool thread_is_ours(void)
{
	return ours;
}
