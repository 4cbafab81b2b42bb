/* SPDX-License-Identifier: BSD-3-Clause */
/* The C library's calls that make a thread real-time, which could then starve ours. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <unistd.h>

#include "stack/base/next.h"
#include "stack/base/priority.h"

EXPORT int sched_setscheduler(pid_t thread, int policy, const struct sched_param *parameters)
{
	int result = NEXT(sched_setscheduler)(thread, policy, parameters);

	if (!result && (!thread || !tgkill(getpid(), thread, 0)))
		threads_outrank(policy, parameters->sched_priority);
	return result;
}

EXPORT int pthread_setschedparam(pthread_t thread, int policy, const struct sched_param *parameters)
{
	int error = NEXT(pthread_setschedparam)(thread, policy, parameters);

	if (!error)
		threads_outrank(policy, parameters->sched_priority);
	return error;
}
