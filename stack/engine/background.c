/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/engine/background.h"

#include <poll.h>
#include <sys/eventfd.h>

#include "stack/base/thread.h"
#include "stack/engine/round.h"

#define TICK_NS MILLISECOND
/* Each tick preempts the application, so the tick grows with how long that has been polling. */
#define LONG_TICK_NS (4 * MILLISECOND)
#define TICKS_PER_SPELL 8
#define SPIN_NS (50 * MICROSECOND)
#define NAP_NS (50 * MICROSECOND)
/* How long after the last frame it goes on ticking. */
#define LINGER_NS (10 * MILLISECOND)
/* A port that cannot wake us is polled ever more rarely while idle, down to this. */
#define SILENT_PORT_NS (2 * MILLISECOND)
/* An application that does less than one thing in this long is not polling. */
#define POLLING_GAP_NS (10 * MICROSECOND)
/* Long enough for the application to get the core back and reply. */
#define ACK_HOLD_BACKGROUND_NS (100 * MICROSECOND)

void background_wake(struct engine *engine)
{
	int saved_errno = errno;

	if (engine->mode != ENGINE_INLINE)
		return;
	store_relaxed(&engine->background.waits, BACKGROUND_AWAITS_FRAME_OR_TICK);
	eventfd_write(engine->background.wake_fd, 1);
	errno = saved_errno;
}

void background_ensure(struct engine *engine)
{
	if (unlikely(load_relaxed(&engine->background.waits) == BACKGROUND_AWAITS_FRAME))
		background_wake(engine);
}

/* Returns whether something woke it before the time was up. */
static bool sleep_for(struct engine *engine, uint64_t duration_ns, bool hear_ports)
{
	struct timespec timeout = timespec_from_ns(duration_ns);
	struct pollfd sources[2 + PORT_FDS_MAX];
	/* Pairs with the release in watch_link(). */
	unsigned int ports = hear_ports ? load_acquire(&engine->receivers.port_fd_count) : 0;
	eventfd_t wakes;

	sources[0] = (struct pollfd){.fd = engine->background.wake_fd, .events = POLLIN};
	sources[1] = (struct pollfd){.fd = engine->receivers.doorbells_fd, .events = POLLIN};
	for (unsigned int i = 0; i < ports; i++)
		sources[2 + i] =
			(struct pollfd){.fd = engine->receivers.port_fds[i], .events = POLLIN};
	if (ppoll(sources, 2 + ports, duration_ns == NEVER ? NULL : &timeout, NULL) <= 0)
		return false;
	if (sources[0].revents)
		eventfd_read(engine->background.wake_fd, &wakes);
	if (sources[1].revents)
		receivers_answer(engine);
	return true;
}

struct background_state {
	uint32_t activity; /* the application's, at the last look */
	uint64_t looked_ns;
	uint64_t busy_ns; /* when the engine last had work, or the application was polling */
	/* The application holds the engine. A port stays readable meanwhile, so it is not heard. */
	bool shut_out;
};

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

/* With the engine held and idle, and its doorbells armed. */
static uint64_t plan_sleep(struct engine *engine, const struct background_state *state)
{
	uint64_t now_ns = engine->transport.now_ns;
	uint64_t deadline_ns = transport_deadline(&engine->transport);
	uint64_t idle_ns = now_ns - MIN(state->busy_ns, now_ns);
	uint64_t sleep_ns = idle_ns < LINGER_NS ? TICK_NS : NEVER;

	store_relaxed(&engine->background.waits, sleep_ns == NEVER
							 ? BACKGROUND_AWAITS_FRAME
							 : BACKGROUND_AWAITS_FRAME_OR_TICK);
	if (engine->receivers.silent_ports)
		sleep_ns = MIN(sleep_ns, MIN(MAX(idle_ns / 4, NAP_NS), SILENT_PORT_NS));
	if (deadline_ns != NEVER)
		sleep_ns = MIN(sleep_ns, MAX(deadline_ns, now_ns + NAP_NS) - now_ns);
	return sleep_ns;
}

/* Runs the engine for as long as that helps. Returns for how long to sleep then. */
static uint64_t serve(struct engine *engine, struct background_state *state)
{
	struct transport *transport = &engine->transport;
	bool delivered = false;

	for (;;) {
		uint64_t sleep_ns = 0;
		uint64_t now_ns;
		uint32_t completions;
		bool busy;

		engine_let_waiters_in(engine);
		/* The holder may be a thread that we have just taken the core from. */
		state->shut_out = !spin_trylock(&engine->lock);
		if (state->shut_out)
			return NAP_NS;
		engine_note_holder(engine);
		engine_read_clock(engine);
		now_ns = transport->now_ns;
		transport->ack_hold_ns =
			application_rests(&engine->progress) ? 0 : ACK_HOLD_BACKGROUND_NS;
		completions = transport->completions;
		busy = engine_round(engine);
		delivered |= transport->completions != completions;
		if (!busy && (delivered || !list_empty(&transport->held_acks) ||
			      now_ns > state->busy_ns + SPIN_NS)) {
			receivers_arm(&engine->receivers);
			busy = engine_round(engine);
			sleep_ns = busy ? 0 : plan_sleep(engine, state);
		}
		if (busy) {
			state->busy_ns = now_ns;
			store_relaxed(&engine->background.waits, BACKGROUND_AWAITS_FRAME_OR_TICK);
		}
		spin_unlock(&engine->lock);
		if (sleep_ns)
			return sleep_ns;
		if (load_relaxed(&engine->progress.activity) != state->activity &&
		    application_polls(engine, state))
			return NAP_NS;
		/* New links and ended ones must not wait for a long transfer. */
		if (now_ns > state->looked_ns + TICK_NS)
			return 0;
	}
}

/* A doorbell came though the application seems to poll, so this runs one round. It arms nothing. */
static void help_out(struct engine *engine)
{
	if (!spin_trylock(&engine->lock))
		return;
	engine_note_holder(engine);
	engine_read_clock(engine);
	engine->transport.ack_hold_ns = ACK_HOLD_BACKGROUND_NS;
	engine_round(engine);
	spin_unlock(&engine->lock);
}

static uint64_t tick_after(uint64_t polled_ns)
{
	return MIN(MAX(polled_ns / TICKS_PER_SPELL, TICK_NS), LONG_TICK_NS);
}

static void run_in_background(void *argument)
{
	struct engine *engine = argument;
	struct background_state state = {0};
	uint64_t spell_start_ns = clock_now_ns();
	uint64_t sleep_ns = 0;

	for (bool watching = false;;) {
		bool woken = sleep_for(engine, sleep_ns, !watching && !state.shut_out);

		watching = application_polls(engine, &state);
		if (watching) {
			/* Pairs with engine_rest(), which wakes us if it sees this. */
			engine->background.waits = BACKGROUND_AWAITS_TICK;
			watching = !application_rests(&engine->progress);
		}
		if (!watching) {
			sleep_ns = serve(engine, &state);
			spell_start_ns = state.looked_ns;
			continue;
		}
		/* After a doorbell, the application may have stopped polling just now. */
		sleep_ns = woken ? 2 * NAP_NS : tick_after(state.looked_ns - spell_start_ns);
		if (woken)
			help_out(engine);
	}
}

int background_start(struct engine *engine)
{
	engine->progress.rested_at = -RESTING_ACTIVITY;
	return thread_start("uroce-progress", THREAD_SLEEPS, run_in_background, engine);
}
