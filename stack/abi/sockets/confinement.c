/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/sockets/confinement.h"

#include <sys/resource.h>

#include "stack/abi/sockets/call.h"
#include "stack/base/clock.h"
#include "stack/base/fork.h"
#include "stack/base/log.h"
#include "stack/base/settings.h"
#include "stack/base/signals.h"
#include "stack/base/spinlock.h"
#include "stack/sdp/parking.h"

#define IDLE_PATIENCE (100 * MILLISECOND)

/* A signal's handler may come to it again. */
static pthread_mutex_t withdrawing = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;

/*
 * The adapter takes about a tenth of the first two, mostly as stacks and arenas for its threads. A
 * program with less needs it all. The last is the size of the largest file in shared memory.
 */
static const struct least_limit {
	int resource;
	char option;
	unsigned int mebibytes;
	const char *name;
} least_limits[] = {
	{RLIMIT_AS, 'v', 2048, "address space"},
	{RLIMIT_DATA, 'd', 1024, "data"},
	{RLIMIT_FSIZE, 'f', 8, "the size of files"},
};

static void heed(const struct least_limit *least, uint64_t limit)
{
	if (limit >> 20 >= least->mebibytes || !sockets_are_live())
		return;
	log_write(
		settings_get() && settings_get()->sdp == SDP_ONLY ? LOG_LEVEL_ERROR
								  : LOG_LEVEL_DEBUG,
		"SDP: streams stay on TCP, since %s is limited to %ju KiB. Raise `ulimit -%c` to %u.",
		least->name, (uintmax_t)limit >> 10, least->option, least->mebibytes << 10);
	sockets_withdraw();
}

void sockets_expect_limit(int resource, uint64_t limit)
{
	if (resource == RLIMIT_NOFILE && limit <= WAIT_FDS_ADDED + 1 && sockets_in_use())
		sockets_settle_all("descriptors are short");
	for (size_t i = 0; i < ARRAY_SIZE(least_limits); i++)
		if (least_limits[i].resource == resource)
			heed(&least_limits[i], limit);
}

void confinement_heed_limits(void)
{
	struct rlimit limit;

	for (size_t i = 0; i < ARRAY_SIZE(least_limits); i++)
		if (!getrlimit(least_limits[i].resource, &limit))
			heed(&least_limits[i], limit.rlim_cur);
}

/* A thread that is inside a call leaves it once it has seen that its stream is on TCP. */
static bool is_idle(void)
{
	uint64_t until_ns = clock_now_ns() + IDLE_PATIENCE;

	for (;; let_any_thread_run()) {
		bool idle;

		hub_lock();
		idle = hub_is_unused() && !waiters_count() && parking_is_empty();
		hub_unlock();
		if (idle || clock_now_ns() > until_ns)
			return idle;
	}
}

/* With nothing left to do it makes no system call, since an earlier filter may forbid any. */
void sockets_withdraw(void)
{
	if (signals_are_held() || pthread_mutex_lock(&withdrawing))
		return;
	if (sockets_enabled() && (sockets_are_live() || adapter_can_end()) &&
	    !sockets_memory_is_borrowed()) {
		if (sockets_are_live())
			sockets_stop();
		signals_hold();
		if (is_idle())
			adapter_end();
		signals_release();
	}
	pthread_mutex_unlock(&withdrawing);
}

static void in_child(void)
{
	withdrawing = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
}

CONSTRUCTOR(RANK_SDP) static void follow_forks(void)
{
	pthread_atfork(NULL, NULL, in_child);
}
