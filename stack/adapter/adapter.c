/* SPDX-License-Identifier: BSD-3-Clause */
/* Starting the adapter, and carrying it over a fork and an exit. */
#include <pthread.h>
#include <unistd.h>

#include "stack/adapter/adapter.h"
#include "stack/adapter/foresight.h"
#include "stack/adapter/sentry.h"
#include "stack/base/allocation.h"
#include "stack/base/descriptor.h"
#include "stack/base/fork.h"
#include "stack/engine/engines.h"
#include "stack/engine/flush.h"
#include "stack/engine/yield.h"
#include "stack/mem/fatal_signals.h"
#include "stack/mem/fault_mask.h"
#include "stack/observe/monitor.h"
#include "stack/observe/observer.h"
#include "stack/observe/report.h"
#include "stack/uplink/holder.h"
#include "stack/uplink/uplink.h"

/* For the links and lifelines that come unannounced while the program has no descriptor left. */
#define SPARE_DESCRIPTORS 8
/* The most that starting has open at once, without a port. */
#define DESCRIPTORS_TO_START 12
#define DESCRIPTORS_PER_ENGINE 6

/* Guards starting, which may take long, and is held around whatever holds all the engines. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Taken before that. The control thread must be free to take the other while it is awaited. */
static pthread_mutex_t ending = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool has_verbs_users;
static atomic_bool running;
static pid_t started_in;
static int start_error;
static bool lcores_taken; /* by this process or one that it was forked from */
static unsigned int exact_clock_users;

static int add_engine(const struct settings *settings, int cpu)
{
	int error = engines_add((struct engine_options){.cpu = cpu,
							.capture = settings->capture,
							.monitor = &frame_monitor,
							.go_back_n = settings->go_back_n,
							.exact_clock_users = exact_clock_users});

	if (error)
		log_error(
			"cannot start engine %u: %s. Check `ulimit -n -u`, and name at most %u lcores.",
			engines_count(), strerror(-error), LIMIT_ENGINES);
	return error;
}

static int add_engines(const struct settings *settings)
{
	int error = 0;

	if (lcores_taken || !CPU_COUNT(&settings->lcores))
		return add_engine(settings, -1);
	lcores_taken = true;
	for (int cpu = 0; cpu < CPU_SETSIZE && !error; cpu++)
		if (CPU_ISSET(cpu, &settings->lcores))
			error = add_engine(settings, cpu);
	return error;
}

/* Many steps of a start would make do without a descriptor, and leave the adapter lame for good. */
static int secure_descriptors(const struct settings *settings)
{
	static struct log_limit limit;
	unsigned int engines = lcores_taken ? 1 : MAX(CPU_COUNT(&settings->lcores), 1);
	unsigned int needed = DESCRIPTORS_TO_START + DESCRIPTORS_PER_ENGINE * engines +
			      uplink_descriptors(settings, engines);
	int error = descriptors_set_aside(SPARE_DESCRIPTORS + needed);

	if (!error)
		descriptors_put_back(needed);
	else if (log_admit(&limit, LOG_LEVEL_ERROR, clock_now_ns()))
		log_error(
			"cannot have the %u descriptors that starting takes: %s. Raise `ulimit -n`.",
			SPARE_DESCRIPTORS + needed, strerror(-error));
	return error;
}

static void flush_for_good(void)
{
	if (!adapter_runs_here())
		return;
	allocator_is_barred = true;
	adapter_flush_and_go_on();
	allocator_is_barred = false;
}

static int start_rooms(const struct settings *settings)
{
	int error = monitor_start(settings);

	if (error)
		return error;
	error = reactor_start();
	if (error) {
		log_error("cannot start the control thread: %s. Check `ulimit -n -u`.",
			  strerror(-error));
		return error;
	}
	error = add_engines(settings);
	if (!error)
		error = uplink_start(settings, engines_array(), engines_count());
	if (error)
		return error;
	foresight_start();
	fatal_signals_start(flush_for_good);
	sentry_watch_inherited();
	observer_start();
	report_counters_at_exit(settings->counters);
	return 0;
}

static void start_and_note_error(void *error)
{
	*(int *)error = start_rooms(settings_get());
}

/* Once a room has been started, a failure is final: half a start is never repeated. */
static int start(void)
{
	const struct settings *settings = settings_get();
	int error;

	if (!settings)
		return settings_error();
	error = secure_descriptors(settings);
	/* Each stream would try again, and for a moment take the last ones that the program has. */
	if (settings->sdp != SDP_OFF)
		start_error = error;
	if (error)
		return error;
	started_in = getpid();
	/* Under --sdp any read or write may start it, on a stack only large enough for those. */
	if (settings->sdp == SDP_OFF ||
	    thread_run(THREAD_NAME_PREFIX "start", start_and_note_error, &start_error))
		start_and_note_error(&start_error);
	running = !start_error;
	return start_error;
}

int adapter_start(void)
{
	int error;

	if (likely(load_acquire(&running)))
		return 0;
	pthread_mutex_lock(&lock);
	error = running || start_error ? start_error : start();
	pthread_mutex_unlock(&lock);
	return error;
}

int adapter_start_for_verbs(void)
{
	pthread_mutex_lock(&ending);
	has_verbs_users = true;
	pthread_mutex_unlock(&ending);
	return adapter_start();
}

bool adapter_can_end(void)
{
	return reactor_is_running() && !has_verbs_users && engines_count() == !!inline_engine &&
	       !holder_is_open();
}

void adapter_end(void)
{
	pthread_mutex_lock(&ending);
	if (adapter_can_end()) {
		reactor_stop();
		adapter_flush_and_go_on();
		if (inline_engine)
			background_stop(inline_engine);
		observer_conclude();
		fork_pretend();
		pds_abandon();
	}
	pthread_mutex_unlock(&ending);
}

bool adapter_is_running(void)
{
	return running;
}

bool adapter_runs_here(void)
{
	return running && getpid() == started_in;
}

static void lock_adapter(void)
{
	pthread_mutex_lock(&lock);
}

static void unlock_adapter(void)
{
	pthread_mutex_unlock(&lock);
}

void adapter_stop_engines(void)
{
	lock_adapter();
	engines_lock();
}

void adapter_resume_engines(void)
{
	engines_unlock();
	unlock_adapter();
}

/* Neither wait lasts if this thread is the holder, as it may be in a signal handler. */
struct stilling adapter_still_threads(void)
{
	struct stilling stilling = {.control = reactor_pause()};

	while (adapter_runs_here() && stilling.engines < engines_count() &&
	       engine_lock_unless_stuck(engines_at(stilling.engines)))
		stilling.engines++;
	return stilling;
}

void adapter_free_threads(struct stilling stilling)
{
	int error = errno;

	while (stilling.engines--)
		engine_unlock(engines_at(stilling.engines));
	reactor_resume(stilling.control);
	errno = error;
}

/* A thread that took an engine before the change is open to cancellation, so it is waited for. */
void adapter_expect_cancellation(bool expected)
{
	static atomic_bool settled;

	cancellation_expected = expected;
	if (!expected || settled)
		return;
	for (unsigned int i = 0; i < engines_count(); i++)
		if (engine_lock_unless_stuck(engines_at(i)))
			engine_unlock(engines_at(i));
	settled = true;
}

void adapter_want_exact_clock(int change)
{
	lock_adapter();
	exact_clock_users += change;
	for (unsigned int i = 0; i < engines_count(); i++)
		engines_at(i)->exact_clock_users = exact_clock_users;
	unlock_adapter();
}

bool adapter_poll(void)
{
	struct engine *engine = load_acquire(&inline_engine);
	bool busy = engine && engine_poll(engine);

	yield_after_poll(engine, busy);
	return busy;
}

void adapter_rest(void)
{
	struct engine *engine = load_acquire(&inline_engine);

	if (engine)
		engine_rest(engine);
}

uint32_t adapter_home_qpn(void)
{
	return engine_home_qpn(engines_at(0));
}

int adapter_reach(uint32_t home_qpn)
{
	struct peer *peer;
	int error;

	engine_enter(engines_at(0));
	error = peers_dial_both_ways(&engines_at(0)->host, home_qpn, &peer);
	engine_leave(engines_at(0));
	return error;
}

int adapter_send_mad(const struct path *path, const void *mad)
{
	int error = adapter_start();

	if (error)
		return error;
	engine_enter(engines_at(0));
	error = gsi_send(&engines_at(0)->host, path, mad);
	engine_leave(engines_at(0));
	return error;
}

bool adapter_mad_owner_is_stopped(const void *mad)
{
	bool stopped;

	engine_enter(engines_at(0));
	stopped = gsi_owner_is_stopped(&engines_at(0)->host, mad);
	engine_leave(engines_at(0));
	return stopped;
}

static void unlock_in_child(void)
{
	running = false;
	start_error = 0;
	unlock_adapter();
}

static void forget_ending(void)
{
	pthread_mutex_init(&ending, NULL);
}

CONSTRUCTOR(RANK_ADAPTER) static void follow_forks(void)
{
	pthread_atfork(NULL, NULL, forget_ending);
	FOLLOW_FORKS(lock_adapter, unlock_adapter, unlock_in_child);
}

/* The child of a vfork() shares this memory, but its end is not ours. */
void adapter_flush_and_go_on(void)
{
	int saved_errno = errno;

	if (!adapter_runs_here())
		return;
	for (unsigned int i = 0; i < engines_count(); i++)
		engine_flush(engines_at(i));
	/* An exec passes the signal mask on. */
	fault_mask_restore();
	errno = saved_errno;
}

void adapter_flush(void)
{
	flush_for_good();
	fatal_signals_await();
}

DESTRUCTOR(RANK_ADAPTER) static void at_exit(void)
{
	adapter_flush();
}
