/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/engine/custody.h"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "stack/base/descriptor.h"
#include "stack/engine/round.h"
#include "stack/transport/urgency.h"

/* Keeping the engine between waits has paid once this many have passed with no lapse. */
#define KEPT_TO_WIN 256

static int change_gate(const struct custody *custody, int operation, int fd, uint32_t events)
{
	int saved_errno = errno;
	int error =
		epoll_ctl(custody->gate_fd, operation, fd, &(struct epoll_event){.events = events})
			? -errno
			: 0;

	errno = saved_errno;
	return error;
}

int custody_open(struct engine *engine)
{
	struct custody *custody = &engine->custody;

	custody->alarm_ns = NEVER;
	custody->alarm_fd =
		descriptor_keep(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
	custody->gate_fd = descriptor_keep(epoll_create1(EPOLL_CLOEXEC));
	if (custody->alarm_fd < 0 || custody->gate_fd < 0)
		return MIN(custody->alarm_fd, custody->gate_fd);
	return change_gate(custody, EPOLL_CTL_ADD, engine->receivers.doorbells_fd, 0);
}

void custody_drop_ports(struct engine *engine)
{
	struct custody *custody = &engine->custody;

	while (custody->ports_in_gate)
		change_gate(custody, EPOLL_CTL_DEL,
			    engine->receivers.port_fds[--custody->ports_in_gate], 0);
}

static void close_gate(struct engine *engine)
{
	if (engine->custody.gate_is_open)
		change_gate(&engine->custody, EPOLL_CTL_MOD, engine->receivers.doorbells_fd, 0);
	engine->custody.gate_is_open = false;
	custody_drop_ports(engine);
}

/* False if the kernel has no memory for a port, which is then tried again at the alarm. */
static bool open_gate(struct engine *engine)
{
	struct custody *custody = &engine->custody;
	struct receivers *receivers = &engine->receivers;

	if (!custody->gate_is_open)
		change_gate(custody, EPOLL_CTL_MOD, receivers->doorbells_fd, EPOLLIN);
	custody->gate_is_open = true;
	for (; custody->ports_in_gate < receivers->port_fd_count; custody->ports_in_gate++) {
		int error = change_gate(custody, EPOLL_CTL_ADD,
					receivers->port_fds[custody->ports_in_gate], EPOLLIN);

		if (error && error != -EEXIST)
			return false;
	}
	return true;
}

static void set_alarm(struct custody *custody, uint64_t due_ns)
{
	struct itimerspec when = {0};

	if (due_ns != NEVER)
		when.it_value = timespec_from_ns(due_ns);
	custody->alarm_ns = due_ns;
	timerfd_settime(custody->alarm_fd, TFD_TIMER_ABSTIME, &when, NULL);
}

static void ring_by(struct custody *custody, uint64_t due_ns)
{
	if (custody->alarm_ns > due_ns)
		set_alarm(custody, due_ns);
}

/* The same, but an alarm that is near moves away. Setting it is dear, so that is done lazily. */
static bool push_alarm(struct engine *engine, uint64_t due_ns)
{
	struct custody *custody = &engine->custody;
	uint64_t now_ns = engine->transport.now_ns;

	if (custody->alarm_ns <= due_ns &&
	    custody->alarm_ns >= now_ns + MIN(due_ns - now_ns, LONG_LEASE_NS) / 2)
		return false;
	set_alarm(custody, due_ns);
	return true;
}

/* The latest that a sleeping keeper may act on the transport's next deadline. */
static uint64_t lenient_deadline_ns(const struct engine *engine, enum urgency urgency)
{
	uint64_t slack_ns = urgency == URGENCY_NONE ? LONG_LEASE_NS : SHORT_LEASE_NS;

	return MAX(transport_deadline(&engine->transport), engine->transport.now_ns + slack_ns);
}

static uint64_t exact_deadline_ns(const struct engine *engine)
{
	return MAX(transport_deadline(&engine->transport), engine->transport.now_ns + NAP_NS);
}

static void set_doorbells(struct engine *engine, enum doorbell wanted)
{
	store_relaxed(&engine->custody.armed, wanted);
	receivers_arm(&engine->receivers, wanted);
}

static enum urgency arm(struct engine *engine)
{
	enum urgency urgency = transport_urgency(&engine->transport);

	set_doorbells(engine, urgency == URGENCY_NONE ? DOORBELL_UNLESS_ACKS : DOORBELL_ALWAYS);
	return urgency;
}

/* A port always may have frames, but its descriptor tells of those that it has not read yet. */
static bool rings_have_frames(struct engine *engine)
{
	list_for_each(node, &engine->receivers.active)
		if (receiver_at(node)->next_word && receiver_may_have_frames(receiver_at(node)))
			return true;
	return false;
}

static void send_held_acks(struct engine *engine)
{
	if (list_empty(&engine->transport.held_acks))
		return;
	transport_release_acks(&engine->transport);
	transport_transmit(&engine->transport);
}

static void begin_lease(struct engine *engine, enum keeper keeper, bool busy)
{
	struct custody *custody = &engine->custody;

	close_gate(engine);
	store_relaxed(&custody->keeper, keeper);
	store_relaxed(&custody->tenant, thread_id());
	store_relaxed(&custody->lease_end_ns,
		      engine->transport.now_ns +
			      (keeper == KEEPER_WAITER ? LONG_LEASE_NS : SHORT_LEASE_NS));
	engine->transport.ack_hold_ns = custody->ack_hold_ns = busy ? ACK_HOLD_EVENT_NS : 0;
	note_rest(&engine->progress);
	if (keeper == KEEPER_WAITER)
		send_held_acks(engine);
}

/* A busy thread is about to want a short lease, so its alarm stays that near even in a wait. */
static uint64_t alarm_for_lease_ns(const struct engine *engine, bool busy)
{
	return engine->transport.now_ns + (busy ? SHORT_LEASE_NS : LONG_LEASE_NS);
}

bool custody_take_lease(struct engine *engine, enum keeper keeper, bool busy)
{
	begin_lease(engine, keeper, busy);
	if (custody_keeper_sleeps(&engine->custody))
		set_doorbells(engine, DOORBELL_NONE);
	return push_alarm(engine, alarm_for_lease_ns(engine, busy));
}

bool custody_may_keep(struct engine *engine)
{
	struct custody *custody = &engine->custody;

	if (!bet_is_on(&custody->between_waits))
		return false;
	if (++custody->kept_in_a_row == KEPT_TO_WIN)
		bet_settle(&custody->between_waits, true);
	return true;
}

uint64_t custody_sleep_on_links(struct engine *engine, bool busy)
{
	uint64_t now_ns = engine->transport.now_ns;
	enum urgency urgency;
	uint64_t deadline_ns;

	begin_lease(engine, KEEPER_WAITER, busy);
	urgency = arm(engine);
	if (engine_round(engine)) {
		custody_take_lease(engine, KEEPER_WAITER, busy);
		return 0;
	}
	deadline_ns = lenient_deadline_ns(engine, urgency);
	push_alarm(engine, MIN(alarm_for_lease_ns(engine, busy), deadline_ns));
	deadline_ns = transport_deadline(&engine->transport);
	if (deadline_ns == NEVER || (urgency != URGENCY_POSTS && deadline_ns > now_ns))
		return NEVER;
	return exact_deadline_ns(engine) - now_ns;
}

void custody_hand_over(struct engine *engine)
{
	struct custody *custody = &engine->custody;
	enum urgency urgency;
	bool heard;

	note_rest(&engine->progress);
	store_relaxed(&custody->keeper, KEEPER_BACKGROUND);
	engine->transport.ack_hold_ns = 0;
	send_held_acks(engine);
	heard = open_gate(engine);
	urgency = arm(engine);
	/* Pairs with the store in watch(): it sees that the program rests, or this sees it. */
	atomic_thread_fence(memory_order_seq_cst);
	if (!heard || engine->receivers.silent_ports ||
	    (engine->receivers.ports && load_relaxed(&engine->background.watches))) {
		background_wake(engine);
		return;
	}
	/* A second round tells a burst that has ended from a stream that goes on. */
	if (engine_round(engine)) {
		urgency = arm(engine);
		if (engine_round(engine)) {
			background_wake(engine);
			return;
		}
	}
	if (!transport_deadline(&engine->transport))
		background_wake(engine);
	else
		push_alarm(engine, urgency == URGENCY_POSTS ? exact_deadline_ns(engine)
							    : lenient_deadline_ns(engine, urgency));
}

/* A keeper may have gone to sleep meanwhile, and the doorbell have been meant for it. */
void custody_answer(struct engine *engine, int fd)
{
	if (fd == engine->receivers.doorbells_fd)
		receivers_answer(engine);
	else
		receivers_answer_one(engine, fd);
	if (!custody_keeper_sleeps(&engine->custody))
		return;
	engine_lock(engine);
	background_wake(engine);
	engine_unlock(engine);
}

void custody_review(struct engine *engine)
{
	struct custody *custody = &engine->custody;
	enum urgency urgency = URGENCY_RESULT;

	if (!transport_deadline(&engine->transport)) {
		background_wake(engine);
		return;
	}
	if (load_relaxed(&custody->armed) == DOORBELL_UNLESS_ACKS) {
		urgency = transport_urgency(&engine->transport);
		if (urgency != URGENCY_NONE) {
			set_doorbells(engine, DOORBELL_ALWAYS);
			if (rings_have_frames(engine))
				background_wake(engine);
		}
	}
	ring_by(custody, lenient_deadline_ns(engine, urgency));
}

/* The background thread may have answered a doorbell that was meant for the tenant. */
void custody_stand_by(struct engine *engine)
{
	struct custody *custody = &engine->custody;
	uint64_t due_ns = custody->lease_end_ns;

	if (custody_keeper_sleeps(custody)) {
		engine->transport.ack_hold_ns = 0;
		arm(engine);
		due_ns = engine_round(engine) ? engine->transport.now_ns
					      : MIN(due_ns, exact_deadline_ns(engine));
	}
	if (custody->alarm_ns <= engine->transport.now_ns || custody->alarm_ns > due_ns)
		set_alarm(custody, due_ns);
}

/* If a message lay unread when the lease ended, the program should not have kept the engine. */
void custody_take_back(struct engine *engine)
{
	struct custody *custody = &engine->custody;
	_Atomic uint64_t *sent = &engine->transport.counters.value[COUNTER_SENT_PACKETS];

	if (load_relaxed(&custody->keeper) == KEEPER_PROGRAM) {
		uint32_t completions_before = engine->transport.completions;
		uint64_t sent_before;

		engine->transport.ack_hold_ns = 0;
		send_held_acks(engine);
		sent_before = load_relaxed(sent);
		engine_round(engine);
		if (load_relaxed(sent) != sent_before ||
		    engine->transport.completions != completions_before) {
			bet_settle(&custody->between_waits, false);
			custody->kept_in_a_row = 0;
		}
	}
	store_relaxed(&custody->keeper, KEEPER_BACKGROUND);
	store_relaxed(&custody->armed, DOORBELL_NONE);
}

bool custody_arm_for_background(struct engine *engine)
{
	struct custody *custody = &engine->custody;

	if (custody->alarm_ns <= engine->transport.now_ns)
		custody->alarm_ns = NEVER;
	if (!open_gate(engine))
		ring_by(custody, engine->transport.now_ns + SHORT_LEASE_NS);
	arm(engine);
	if (!engine_round(engine))
		return true;
	store_relaxed(&custody->armed, DOORBELL_NONE);
	return false;
}
