/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/engine/background.h"

#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>

#include "stack/base/priority.h"
#include "stack/base/thread.h"
#include "stack/engine/round.h"

/* What the thread sleeps on next, besides its alarm and background_wake(). */
struct repose {
	uint64_t timeout_ns;
	int links_fd; /* the gate, the doorbells alone, or -1 */
};

/* The holder may be a thread that we have just taken the core from. A port stays readable. */
#define SHUT_OUT ((struct repose){NAP_NS, -1})

struct background_state {
	uint32_t activity; /* the application's, at the last look */
	uint64_t looked_ns;
	uint64_t busy_ns;  /* when the engine last had work, or the application ran it */
	uint64_t check_ns; /* the time between checks on a polling application */
	struct pace pace;
	uint64_t spin_end_ns; /* 0 unless it spins */
	bool on_silent_port;  /* where a wake-up costs twice as much */
	bool takes_turns;     /* with guests, since it last slept */
	uint64_t yield_at_ns;
	uint32_t handed_over; /* the engine's count, when it last offered its core */
};

void background_wake(struct engine *engine)
{
	int saved_errno = errno;

	if (engine->mode != ENGINE_INLINE)
		return;
	store_relaxed(&engine->custody.keeper, KEEPER_BACKGROUND);
	store_relaxed(&engine->custody.armed, DOORBELL_NONE);
	eventfd_write(engine->background.wake_fd, 1);
	errno = saved_errno;
}

void background_ensure(struct engine *engine)
{
	if (unlikely(custody_keeper_sleeps(&engine->custody)))
		custody_review(engine);
}

/* Returns whether another thread or process woke it. */
static bool sleep_on(struct engine *engine, struct repose repose)
{
	struct timespec timeout = timespec_from_ns(repose.timeout_ns);
	struct pollfd sources[] = {
		{.fd = engine->custody.alarm_fd, .events = POLLIN},
		{.fd = engine->background.wake_fd, .events = POLLIN},
		{.fd = repose.links_fd, .events = POLLIN},
	};
	uint64_t count;

	ppoll(sources, ARRAY_SIZE(sources), repose.timeout_ns == NEVER ? NULL : &timeout, NULL);
	for (int i = 0; i < 2; i++)
		if (sources[i].revents)
			eventfd_read(sources[i].fd, &count);
	return sources[1].revents || sources[2].revents;
}

static bool application_polls(struct engine *engine, struct background_state *state)
{
	uint64_t now_ns = clock_now_ns();
	uint32_t activity = load_relaxed(&engine->progress.activity);
	bool polls = activity - state->activity > (now_ns - state->looked_ns) / POLLING_GAP_NS &&
		     !application_rests(&engine->progress);

	if (activity != state->activity)
		state->busy_ns = now_ns;
	state->activity = activity;
	state->looked_ns = now_ns;
	return polls;
}

static bool lease_runs(const struct engine *engine, uint64_t now_ns)
{
	return custody_is_leased(&engine->custody) &&
	       now_ns < load_relaxed(&engine->custody.lease_end_ns);
}

static bool take_engine(struct engine *engine)
{
	if (!spin_trylock(&engine->lock))
		return false;
	engine_note_holder(engine);
	engine_read_clock(engine);
	return true;
}

/* With the engine held and idle, and its doorbells armed. */
static uint64_t plan_sleep(struct engine *engine, const struct background_state *state)
{
	uint64_t now_ns = engine->transport.now_ns;
	uint64_t deadline_ns = transport_deadline(&engine->transport);
	uint64_t idle_ns = now_ns - MIN(state->busy_ns, now_ns);
	uint64_t sleep_ns = NEVER;

	if (engine->receivers.silent_ports)
		sleep_ns = MIN(MAX(idle_ns / 4, NAP_NS), SILENT_PORT_NS);
	if (deadline_ns != NEVER)
		sleep_ns = MIN(sleep_ns, MAX(deadline_ns, now_ns + NAP_NS) - now_ns);
	return sleep_ns;
}

/* Follows each round. Returns whether to run another before sleeping. */
static bool goes_on(struct background_state *state, uint64_t now_ns, bool busy, bool may_spin)
{
	bool was_spinning = state->spin_end_ns;

	if (busy) {
		pace_note_events(&state->pace, now_ns, 1 + state->on_silent_port);
		state->busy_ns = now_ns;
	} else if (may_spin && !was_spinning) {
		state->spin_end_ns = pace_spin_until(&state->pace, now_ns);
		return state->spin_end_ns;
	} else if (may_spin && now_ns < state->spin_end_ns) {
		return true;
	}
	if (was_spinning && may_spin)
		bet_settle(&state->pace.spin, busy);
	state->spin_end_ns = 0;
	return busy;
}

/* A guest that has been handed a frame may be waiting for this very core. */
static void offer_core(struct background_state *state, uint32_t handed_over, uint64_t now_ns)
{
	uint64_t after_ns;

	if (!state->spin_end_ns || (handed_over == state->handed_over &&
				    (!state->takes_turns || now_ns < state->yield_at_ns)))
		return;
	if (!state->takes_turns)
		priority_wake_promptly(false);
	state->takes_turns = true;
	state->handed_over = handed_over;
	sched_yield();
	after_ns = clock_now_ns();
	state->yield_at_ns = after_ns + YIELD_IN_WAIT_NS;
	if (!pace_note_yield(&state->pace, after_ns, after_ns - now_ns))
		state->spin_end_ns = now_ns;
}

/* Runs the engine for as long as that helps. */
static struct repose serve(struct engine *engine, struct background_state *state)
{
	struct transport *transport = &engine->transport;
	struct repose repose = {0, engine->custody.gate_fd};
	bool worked = state->spin_end_ns;
	bool delivered = false;

	while (!repose.timeout_ns) {
		uint32_t handed_over;
		uint32_t completions;
		uint64_t now_ns;
		bool busy;

		engine_let_waiters_in(engine);
		if (!take_engine(engine))
			return SHUT_OUT;
		now_ns = transport->now_ns;
		if (lease_runs(engine, now_ns)) {
			custody_stand_by(engine);
			spin_unlock(&engine->lock);
			state->spin_end_ns = 0;
			return (struct repose){NEVER, engine->custody.gate_fd};
		}
		completions = transport->completions;
		state->on_silent_port = engine->receivers.silent_ports;
		custody_take_back(engine);
		transport->ack_hold_ns =
			application_rests(&engine->progress) ? 0 : ACK_HOLD_EVENT_NS;
		busy = engine_round(engine);
		worked |= busy;
		delivered |= transport->completions != completions;
		/* After a completion or a held ACK, the application needs the core. */
		if (!goes_on(state, now_ns, busy,
			     worked && !delivered && list_empty(&transport->held_acks)) &&
		    custody_arm_for_background(engine))
			repose.timeout_ns = plan_sleep(engine, state);
		handed_over = engine->handed_over;
		spin_unlock(&engine->lock);
		if (repose.timeout_ns)
			break;
		offer_core(state, handed_over, now_ns);
		if (load_relaxed(&engine->progress.activity) != state->activity &&
		    application_polls(engine, state)) {
			state->spin_end_ns = 0;
			return (struct repose){NAP_NS, engine->receivers.doorbells_fd};
		}
		/* New links and ended ones must not wait for a long transfer. */
		if (now_ns > state->looked_ns + MILLISECOND)
			return (struct repose){0, engine->receivers.doorbells_fd};
	}
	return repose;
}

/* Returns false if the application has just said that it would sleep. */
static bool watch(struct engine *engine)
{
	/* Pairs with the fence in custody_hand_over(). */
	engine->background.watches = true;
	atomic_thread_fence(memory_order_seq_cst);
	return !application_rests(&engine->progress);
}

/* After a doorbell it runs one round, since the application may have stopped polling just now. */
static struct repose check_on_pollers(struct engine *engine, struct background_state *state,
				      bool woken)
{
	struct custody *custody = &engine->custody;

	state->check_ns = next_check_ns(woken ? 0 : state->check_ns);
	if ((woken || load_relaxed(&custody->keeper) != KEEPER_POLLERS) && take_engine(engine)) {
		/* The doorbell may then have been a sleeper's, for whom serve() arms it again. */
		if (application_rests(&engine->progress)) {
			spin_unlock(&engine->lock);
			return (struct repose){0, -1};
		}
		store_relaxed(&custody->keeper, KEEPER_POLLERS);
		store_relaxed(&custody->armed, DOORBELL_NONE);
		custody_drop_ports(engine);
		engine->transport.ack_hold_ns = ACK_HOLD_EVENT_NS;
		engine_round(engine);
		spin_unlock(&engine->lock);
	}
	if (load_relaxed(&custody->keeper) != KEEPER_POLLERS)
		state->check_ns = next_check_ns(0);
	return (struct repose){state->check_ns, engine->receivers.doorbells_fd};
}

static void run_in_background(void *argument)
{
	struct engine *engine = argument;
	struct background_state state = {0};
	struct repose repose = {0, -1};

	engine->background.thread = thread_id();
	while (!engine->background.ends) {
		bool woken = sleep_on(engine, repose);
		bool polled = application_polls(engine, &state);
		bool leased = lease_runs(engine, state.looked_ns);

		if (woken)
			receivers_answer(engine);
		if (polled && !leased && watch(engine)) {
			repose = check_on_pollers(engine, &state, woken);
			continue;
		}
		store_relaxed(&engine->background.watches, false);
		state.check_ns = SHORT_LEASE_NS / 16;
		repose = serve(engine, &state);
		if (state.takes_turns && repose.timeout_ns) {
			priority_wake_promptly(true);
			state.takes_turns = false;
		}
	}
}

void background_stop(struct engine *engine)
{
	engine->background.ends = true;
	engine_lock(engine);
	background_wake(engine);
	engine_unlock(engine);
	thread_await_end(&engine->background.thread);
}

int background_start(struct engine *engine)
{
	int error = custody_open(engine);

	engine->progress.rested_at = -RESTING_POLLS;
	return error ?: thread_start("uroce-progress", THREAD_SLEEPS, run_in_background, engine);
}
