/* SPDX-License-Identifier: BSD-3-Clause */
/* Few programs cancel threads, and the others need not pay for it in every post and poll. */
#include <pthread.h>

#include "stack/adapter/adapter.h"
#include "stack/base/fork.h"
#include "stack/base/next.h"

static int cancel(pthread_t thread)
{
	adapter_expect_cancellation(true);
	return NEXT(pthread_cancel)(thread);
}

EXPORT int pthread_cancel(pthread_t thread) __attribute__((alias("cancel")));

/* When this library came by dlopen(), the program's calls do not pass through it. */
CONSTRUCTOR(RANK_ABI) static void see_who_cancels(void)
{
	void *program = dlopen(NULL, RTLD_LAZY);

	if (!program)
		return;
	if (dlsym(program, "pthread_cancel") == (void *)cancel)
		adapter_expect_cancellation(false);
	dlclose(program);
}
