/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The C library's calls that make a thread real-time, which could then starve ours. Ours are raised
 * first, since that thread may preempt the caller for good.
 */
#include "stack/abi/libc/wrapper.h"

#include "stack/abi/libc/threads/scheduling.h"

#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "stack/base/priority.h"

/* A call that will be refused must not cost our threads the priority that they have. */
static bool is_allowed(int priority)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
	struct rlimit limit;

	return getrlimit(RLIMIT_RTPRIO, &limit) || (rlim_t)priority <= limit.rlim_cur ||
	       syscall(SYS_capget, &header, sets) || sets[0].effective & CAP_TO_MASK(CAP_SYS_NICE);
}

static void before_change(pid_t thread, int priority)
{
	int saved_errno = errno;

	if (priority > 0 && is_allowed(priority) && (!thread || !tgkill(getpid(), thread, 0)))
		threads_outrank(priority);
	errno = saved_errno;
}

static int priority_in(const struct sched_param *parameters)
{
	return parameters ? parameters->sched_priority : 0;
}

void before_new_thread(const pthread_attr_t *attributes)
{
	struct sched_param parameters;
	int inherits;

	if (attributes && !pthread_attr_getinheritsched(attributes, &inherits) &&
	    inherits == PTHREAD_EXPLICIT_SCHED &&
	    !pthread_attr_getschedparam(attributes, &parameters))
		before_change(0, parameters.sched_priority);
}

void before_scheduling_syscall(long number, const long words[6])
{
	const void *wanted = (const void *)words[number == SYS_sched_setscheduler ? 2 : 1];

	before_change((pid_t)words[0], number == SYS_sched_setattr && wanted
					       ? (int)((const struct scheduling *)wanted)->priority
					       : priority_in(wanted));
}

EXPORT int sched_setscheduler(pid_t thread, int policy, const struct sched_param *parameters)
{
	before_change(thread, priority_in(parameters));
	return NEXT(sched_setscheduler)(thread, policy, parameters);
}

EXPORT int sched_setparam(pid_t thread, const struct sched_param *parameters)
{
	before_change(thread, priority_in(parameters));
	return NEXT(sched_setparam)(thread, parameters);
}

EXPORT int pthread_setschedparam(pthread_t thread, int policy, const struct sched_param *parameters)
{
	before_change(0, priority_in(parameters));
	return NEXT(pthread_setschedparam)(thread, policy, parameters);
}

EXPORT int pthread_setschedprio(pthread_t thread, int priority)
{
	before_change(0, priority);
	return NEXT(pthread_setschedprio)(thread, priority);
}
