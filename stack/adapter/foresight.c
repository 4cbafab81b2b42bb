/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/adapter/foresight.h"

#include <link.h>

#include "stack/adapter/adapter.h"
#include "stack/base/fork.h"
#include "stack/base/log.h"
#include "stack/base/own_calls.h"
#include "stack/engine/engines.h"
#include "stack/engine/flush.h"
#include "stack/mem/fatal_signals.h"
#include "stack/mem/fault_handler.h"
#include "stack/uplink/uplink.h"

/* Nothing tells when dlopen() has returned. By then, the loader has at least begun. */
#define LOADING_NS (100 * MILLISECOND)

static pthread_mutex_t searching = PTHREAD_MUTEX_INITIALIZER;
static bool on_port;
static atomic_bool has_other_means;
static _Atomic uint64_t library_asked_ns;

/* Only what goes to a port can be lost with the process. */
static void expect(bool unseen_end, bool unseen_signal_changes)
{
	for (unsigned int i = 0; on_port && i < engines_count(); i++)
		engine_expect_unseen_end(engines_at(i), unseen_end);
	guard_trust_ns = unseen_signal_changes || has_other_means ? 0 : GUARD_TRUST_NS;
	/* Another thread may just have said so. */
	if (has_other_means)
		guard_trust_ns = 0;
}

static void search(void)
{
	pthread_mutex_lock(&searching);
	expect(on_port && (program_has_own_exit() || fatal_signals_are_ignored()),
	       program_has_own_signal_changes());
	pthread_mutex_unlock(&searching);
	if (!guard_trust_ns)
		log_debug(
			"the program can set signals' actions past the C library, so each burst of frames costs three system calls");
}

void foresight_start(void)
{
	engines_lock();
	on_port = uplink_is_borrowed() || peer_is_connected(&engines_at(0)->host.peers.uplink);
	engines_unlock();
	search();
}

static void search_new_code(struct task *task)
{
	uint64_t asked_ns = library_asked_ns;

	if (clock_now_ns() < asked_ns + LOADING_NS || _r_debug.r_state != RT_CONSISTENT)
		reactor_schedule(task, clock_now_ns() + LOADING_NS);
	else
		search();
	if (library_asked_ns != asked_ns)
		expect(true, true);
}

void foresight_expect_library(void)
{
	static struct task task = {.run = search_new_code};

	if (!adapter_runs_here())
		return;
	library_asked_ns = clock_now_ns();
	expect(true, true);
	reactor_schedule(&task, clock_now_ns() + LOADING_NS);
}

void foresight_expect_unseen_end(void)
{
	if (adapter_runs_here())
		expect(true, !guard_trust_ns);
}

UNINSTRUMENTED void foresight_expect_unseen_signal_changes(void)
{
	has_other_means = true;
	guard_trust_ns = 0;
}

/* A child would inherit the loader's lock, and never get it. */
HOLD_OVER_FORK(RANK_ADAPTER - 2, &searching, )
