/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/adapter/waiting.h"

#include "stack/base/cleanup.h"
#include "stack/engine/engines.h"
#include "stack/engine/yield.h"

/* Events that come together are taken together, but a stream must not hide the first. */
#define ROUNDS_PER_BATCH 8
#define SPINS_PER_CLOCK 16
#define DOORBELLS_LISTED 2

_Static_assert(WAIT_LINKS_MAX > DOORBELLS_LISTED + PORT_FDS_MAX, "the ports and the doorbells");

struct waiter_state {
	struct waiting *waiting;
	struct engine *engine; /* NULL if others run it */
	uint64_t now_ns;
	uint64_t counted_ns; /* up to when `awake_ns` is complete */
	uint64_t awake_ns;
	unsigned int doorbells; /* among the links of its last sleep, which list them first */
	bool has_lease;
	bool has_napped; /* on a silent port, where a wake-up costs twice as much */
};

static THREAD_LOCAL struct pace pace;
/* A signal handler that waits finds its thread already counted among these. */
static THREAD_LOCAL atomic_uint *counted_in;

/* `rung_fd` is -1 unless a doorbell has woken this thread. */
static void take_lease(struct waiter_state *state, int rung_fd)
{
	struct engine *engine = state->engine;

	if (!engine)
		return;
	engine_enter(engine);
	if (custody_take_lease(engine, KEEPER_WAITER, pace_is_busy(&pace)))
		rung_fd = engine->receivers.doorbells_fd;
	engine_unlock(engine);
	state->has_lease = true;
	if (rung_fd >= 0)
		custody_answer(engine, rung_fd);
}

/* Whether the engine is this thread's to give away. Another may spin, or sleep on the links. */
static bool is_keeper(const struct custody *custody)
{
	return !load_relaxed(&custody->spinners) &&
	       (load_relaxed(&custody->keeper) != KEEPER_WAITER ||
		load_relaxed(&custody->tenant) == thread_id() || !custody_keeper_sleeps(custody));
}

static void leave(struct engine *engine, bool has_lease, bool busy)
{
	struct custody *custody = &engine->custody;
	bool renewed = false;

	if (!busy && !has_lease && load_relaxed(&custody->keeper) != KEEPER_PROGRAM)
		return;
	engine_enter(engine);
	if (is_keeper(custody)) {
		/* Threads that sleep in the kernel would have to wait for this one's own work. */
		if (busy && !load_relaxed(&custody->sleepers) && custody_may_keep(engine))
			renewed = custody_take_lease(engine, KEEPER_PROGRAM, true);
		else
			custody_hand_over(engine);
	}
	engine_unlock(engine);
	if (renewed)
		custody_answer(engine, engine->receivers.doorbells_fd);
}

static bool run_batch(const struct waiting *waiting)
{
	unsigned int rounds = 0;

	empty_polls = 0;
	while (rounds < ROUNDS_PER_BATCH && waiting->progress())
		rounds++;
	return rounds;
}

/* Returns false if the core went to a thread that wanted it for long. */
static bool offer_core(struct waiter_state *state)
{
	uint64_t before_ns = state->now_ns;

	sched_yield();
	state->now_ns = clock_now_ns();
	return pace_note_yield(&pace, state->now_ns, state->now_ns - before_ns);
}

/* Goes on until the result is not 0, the engine has had work, or it is time to sleep. */
static int spin(struct waiter_state *state, uint64_t end_ns, bool *busy)
{
	struct waiting *waiting = state->waiting;
	uint64_t yield_at_ns = pace_yield_at(&pace, state->now_ns);
	uint64_t look_at_ns = state->now_ns + LOOK_IN_WAIT_NS;
	uint64_t limit_ns = MIN(end_ns, waiting->deadline_ns);
	bool pays = true;
	int result = 0;

	if (state->engine)
		state->engine->custody.spinners++;
	take_lease(state, -1);
	while (!result && !*busy && pays && state->now_ns < limit_ns) {
		if (state->now_ns >= yield_at_ns) {
			pays = offer_core(state);
			yield_at_ns = pace_yield_at(&pace, state->now_ns);
		}
		if (state->now_ns >= look_at_ns) {
			look_at_ns = state->now_ns + LOOK_IN_WAIT_NS;
			result = waiting->look(waiting, true);
		}
		for (unsigned int left = SPINS_PER_CLOCK; left && !result && !*busy; left--) {
			*busy = run_batch(waiting);
			result = waiting->look(waiting, *busy);
		}
		state->now_ns = clock_now_ns();
	}
	if (state->engine)
		state->engine->custody.spinners--;
	if (pays && (result || *busy || state->now_ns >= end_ns))
		bet_settle(&pace.spin, result || *busy);
	return result;
}

/*
 * A doorbell tells the scheduler that its sender is about to sleep, and on a crowded host that
 * keeps the two on one core. An epoll set loses the hint, so a few links are also listed
 * themselves.
 */
static unsigned int list_links(struct waiter_state *state, struct pollfd *links)
{
	struct receivers *receivers = &state->engine->receivers;
	unsigned int count = 0;

	links[count++] = (struct pollfd){.fd = receivers->doorbells_fd, .events = POLLIN};
	for (struct list *node = receivers->active.previous;
	     node != &receivers->active && count <= DOORBELLS_LISTED; node = node->previous)
		if (receiver_at(node)->ops->arm)
			links[count++] = (struct pollfd){receiver_at(node)->wake_fd, POLLIN, 0};
	state->doorbells = count;
	for (unsigned int i = 0; i < receivers->port_fd_count; i++)
		links[count++] = (struct pollfd){.fd = receivers->port_fds[i], .events = POLLIN};
	return count;
}

/* Returns how many links to sleep on, and shortens the timeout; to 0 if the engine had work. */
static unsigned int lie_down(struct waiter_state *state, struct pollfd *links, uint64_t *timeout_ns)
{
	struct engine *engine = state->engine;
	unsigned int count = 0;

	engine_enter(engine);
	if (load_relaxed(&engine->custody.spinners)) {
		state->has_lease = false;
	} else if (engine->receivers.silent_ports) {
		state->has_napped = true;
		custody_hand_over(engine);
		state->has_lease = false;
	} else {
		uint64_t most_ns = custody_sleep_on_links(engine, pace_is_busy(&pace));

		*timeout_ns = MIN(*timeout_ns, most_ns);
		count = most_ns ? list_links(state, links) : 0;
		state->has_lease = true;
	}
	if (!counted_in && !state->waiting->gives_way) {
		counted_in = &engine->custody.sleepers;
		(*counted_in)++;
	}
	engine_unlock(engine);
	return count;
}

static void get_up(void)
{
	if (counted_in)
		(*counted_in)--;
	counted_in = NULL;
}

static void abandon(void *argument)
{
	const struct waiter_state *state = argument;

	get_up();
	if (state->engine && state->engine->mode == ENGINE_INLINE)
		leave(state->engine, state->has_lease, false);
}

static int sleep_cancellably(struct waiter_state *state, struct pollfd *links, unsigned int count,
			     uint64_t timeout_ns)
{
	struct _pthread_cleanup_buffer cleanup;
	int result;

	cleanup_push(&cleanup, abandon, state);
	result = state->waiting->sleep(state->waiting, links, count, timeout_ns);
	cleanup_pop(&cleanup, false);
	return result;
}

/* Once other threads have run the engine, this one would only be woken for their messages. */
static bool is_in_the_way(const struct engine *engine)
{
	return load_relaxed(&engine->custody.tenant) != thread_id() ||
	       !application_rests(&engine->progress);
}

static void withdraw(struct waiter_state *state)
{
	struct engine *engine = state->engine;

	if (load_relaxed(&engine->custody.tenant) == thread_id())
		leave(engine, true, false);
	state->has_lease = false;
	state->engine = NULL;
	/* It is woken through its descriptor from here on, so nobody may keep the engine idle. */
	if (!state->waiting->gives_way) {
		engine_enter(engine);
		counted_in = &engine->custody.sleepers;
		(*counted_in)++;
		if (load_relaxed(&engine->custody.keeper) == KEEPER_PROGRAM)
			custody_hand_over(engine);
		engine_unlock(engine);
	}
}

static int sleep_once(struct waiter_state *state)
{
	uint64_t deadline_ns = state->waiting->deadline_ns;
	uint64_t timeout_ns =
		deadline_ns == NEVER ? NEVER : deadline_ns - MIN(deadline_ns, state->now_ns);
	struct pollfd links[WAIT_LINKS_MAX];
	unsigned int count = state->engine && timeout_ns ? lie_down(state, links, &timeout_ns) : 0;
	int result = sleep_cancellably(state, links, count, timeout_ns);
	bool stirred = false;
	int rung_fd = -1;

	state->counted_ns = state->now_ns = clock_now_ns();
	/* A signal handler may have forked. */
	if (state->engine && state->engine->mode != ENGINE_INLINE)
		state->engine = NULL;
	if (!state->engine)
		return result;
	get_up();
	for (unsigned int i = 0; i < count; i++) {
		stirred |= links[i].revents;
		if (links[i].revents && i < state->doorbells)
			rung_fd = links[i].fd;
	}
	if (stirred && is_in_the_way(state->engine))
		withdraw(state);
	else if (stirred)
		take_lease(state, rung_fd);
	return result;
}

/* NULL if this thread cannot have it, as in a signal handler; or should not. */
static struct engine *engine_for(bool gives_way)
{
	struct engine *engine = load_acquire(&inline_engine);

	if (!engine)
		return NULL;
	if (gives_way && load_relaxed(&engine->custody.keeper) == KEEPER_POLLERS &&
	    load_relaxed(&engine->holder) != thread_id())
		return NULL;
	if (unlikely(load_relaxed(&engine->lock.held))) {
		if (!engine_lock_unless_stuck(engine))
			return NULL;
		engine_unlock(engine);
	}
	return engine;
}

/* With pinned engines there is none to run, but a busy thread still spins for what they bring. */
static bool may_poll(const struct waiter_state *state)
{
	return state->engine || !load_relaxed(&inline_engine);
}

/* While this thread is awake, a signal for the process goes to another, or waits. */
static void note_work_without_event(struct waiter_state *state)
{
	state->now_ns = clock_now_ns();
	state->awake_ns += state->now_ns - state->counted_ns;
	state->counted_ns = state->now_ns;
	pace_note_events(&pace, state->now_ns, 1);
	if (state->engine && state->awake_ns >= AWAKE_MAX_NS)
		withdraw(state);
}

/* One spin, or one sleep. `*busy` says whether the engine had work just before, and just after. */
static int wait_once(struct waiter_state *state, bool *busy)
{
	struct waiting *waiting = state->waiting;
	uint64_t end_ns;
	int result = 0;

	if (*busy)
		note_work_without_event(state);
	*busy = false;
	if (may_poll(state) && (end_ns = pace_spin_until(&pace, state->now_ns)))
		result = spin(state, end_ns, busy);
	if (result || (*busy && state->now_ns < waiting->deadline_ns))
		return result;
	result = sleep_once(state);
	if (result)
		return result;
	*busy = may_poll(state) && run_batch(waiting);
	result = waiting->look(waiting, true);
	return !result && state->now_ns >= waiting->deadline_ns ? -ETIMEDOUT : result;
}

int adapter_wait(struct waiting *waiting)
{
	struct waiter_state state = {.waiting = waiting, .engine = engine_for(waiting->gives_way)};
	bool busy = state.engine && run_batch(waiting);
	int result = waiting->look(waiting, busy || !waiting->has_looked);

	state.counted_ns = state.now_ns = clock_now_ns();
	while (!result)
		result = wait_once(&state, &busy);
	get_up();
	if (result > 0)
		pace_note_events(&pace, state.now_ns, (uint32_t)result << state.has_napped);
	if (state.engine)
		leave(state.engine, state.has_lease, result > 0 && pace_is_busy(&pace));
	return result;
}

void adapter_note_events(unsigned int events)
{
	struct engine *engine = engine_for(false);

	pace_note_events(&pace, clock_now_ns(), events);
	if (engine)
		leave(engine, false, pace_is_busy(&pace));
}

void adapter_note_work(size_t bytes)
{
	pace_note_work(&pace, bytes);
}

void adapter_note_takeover(void)
{
	pace_take_over(&pace, clock_now_ns());
}

bool adapter_yield(void)
{
	struct engine *engine = empty_polls ? load_acquire(&inline_engine) : NULL;
	int saved_errno = errno;

	if (engine)
		yield_core(engine);
	errno = saved_errno;
	return engine;
}
