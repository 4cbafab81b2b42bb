/* SPDX-License-Identifier: BSD-3-Clause */
/* The manager on the running adapter, with both ends in this process. */
#include <criterion/criterion.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include "stack/adapter/adapter.h"
#include "stack/base/clock.h"
#include "stack/cm/cm.h"
#include "stack/net/qos.h"
#include "test/host/isolation.h"

#define SERVICE 0xb0e0
#define LINKS 200
#define THREADS 3

static atomic_uint qpns;
static atomic_uint seen[CM_EVENT_TIME_WAIT_EXIT + 1];
static atomic_uint inside;
static atomic_uint failures;

TestSuite(manager, .init = isolate, .timeout = TEST_SECONDS);

/* Criterion's assertions are for the test's own thread. */
static void expect(bool truth)
{
	failures += !truth;
}

static void await(atomic_uint *counter, unsigned int wanted)
{
	uint64_t end_ns = clock_now_ns() + 20 * SECOND;

	while (*counter < wanted && clock_now_ns() < end_ns)
		if (!cm_progress())
			sched_yield();
	adapter_rest();
	expect(*counter >= wanted);
}

static uint64_t counted(enum counter counter)
{
	return shared_counters.value[counter];
}

static struct cm_id *listen_on(uint64_t service, uint64_t mask, unsigned int backlog,
			       cm_handler *handler, void *context)
{
	struct cm_id *id = NULL;

	expect(!cm_create(0, IBV_QPT_RC, handler, context, &id) &&
	       !cm_set_service(id, service, mask) && !cm_listen(id, backlog));
	return id;
}

static struct cm_id *connect_to(uint64_t service, uint8_t tos, cm_handler *handler, void *context)
{
	union cm_address loopback = {.ipv4 = {AF_INET, 0, {htobe32(INADDR_LOOPBACK)}, {0}}};
	struct cm_id *id = NULL;

	expect(!cm_create(0, IBV_QPT_RC, handler, context, &id) &&
	       !cm_set_service(id, service, 0) && !cm_set_option(id, CM_OPTION_TOS, tos) &&
	       !cm_resolve(id, &loopback, SECOND) &&
	       !cm_connect(id, &(struct cm_parameters){.qpn = ++qpns}));
	return id;
}

/* Agrees to everything, and lets go of what has ended. */
static void agree(struct cm_id *id, const struct cm_event *event, void *context UNUSED)
{
	if (event->type == CM_EVENT_REQUEST)
		expect(!cm_accept(id, &(struct cm_parameters){.qpn = ++qpns}));
	else if (event->type == CM_EVENT_REPLY)
		expect(!cm_establish(id) && !cm_disconnect(id, NULL, 0));
	else if (event->type != CM_EVENT_ESTABLISHED)
		cm_destroy(id);
	seen[event->type]++;
}

/* Each request closes the listener that took it, opens the next and connects to that. */
static void relay(struct cm_id *id, const struct cm_event *event, void *context)
{
	struct cm_id **listener = context;

	expect(!inside++);
	if (event->type == CM_EVENT_REQUEST) {
		cm_destroy(*listener);
		if (seen[CM_EVENT_REQUEST] + 1 < LINKS) {
			*listener = listen_on(SERVICE, 0, 1, relay, listener);
			connect_to(SERVICE, 0, relay, NULL);
		}
	}
	/* There is mail for ourselves by now, and it must wait its turn. */
	for (int i = 0; i < 4; i++)
		cm_progress();
	inside--;
	agree(id, event, NULL);
}

Test(manager, a_handler_may_listen_connect_destroy_and_poll_and_is_never_entered_twice) {
	struct cm_id *listener = listen_on(SERVICE, 0, 1, relay, &listener);

	connect_to(SERVICE, 0, relay, NULL);
	await(&seen[CM_EVENT_DISCONNECTED], 2 * LINKS);
	cr_assert(!failures && seen[CM_EVENT_REQUEST] == LINKS && !seen[CM_EVENT_REJECTED]);
}

Test(manager, nobody_needs_to_poll) {
	struct cm_id *listener = listen_on(SERVICE, 0, 1, agree, NULL);

	connect_to(SERVICE, 0, agree, NULL);
	while (seen[CM_EVENT_DISCONNECTED] < 2)
		usleep(100);
	cm_destroy(listener);
	cr_assert_eq(failures, 0);
}

/* Its context is freed as soon as cm_destroy() returns, which the sanitizers watch. */
static void touch_context(struct cm_id *id, const struct cm_event *event, void *context)
{
	expect(*(int *)context == 1);
	sched_yield();
	expect(*(int *)context == 1);
	if (event->type == CM_EVENT_REQUEST) {
		cm_accept(id, &(struct cm_parameters){.qpn = ++qpns});
		cm_destroy(id);
	}
	seen[event->type]++;
}

static void *come_and_go(void *argument)
{
	uint64_t service = SERVICE + *(int *)argument;

	for (unsigned int round = 0; round < 300; round++) {
		int *context = malloc(sizeof(*context));
		struct cm_id *ids[2];

		*context = 1;
		ids[0] = listen_on(service, 0, 4, touch_context, context);
		ids[1] = connect_to(service, 0, touch_context, context);
		for (unsigned int i = 0; i < round % 8; i++)
			cm_progress();
		cm_destroy(ids[round % 2]);
		cm_destroy(ids[!(round % 2)]);
		*(volatile int *)context = 0;
		free(context);
	}
	adapter_rest();
	return NULL;
}

Test(manager, no_handler_runs_once_destroy_has_returned) {
	pthread_t threads[THREADS];
	int numbers[THREADS];

	for (int i = 0; i < THREADS; i++) {
		numbers[i] = i;
		pthread_create(&threads[i], NULL, come_and_go, &numbers[i]);
	}
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	cr_assert(!failures && seen[CM_EVENT_REQUEST] > 0);
}

static void hold(struct cm_id *id, const struct cm_event *event, void *held)
{
	if (event->type == CM_EVENT_REQUEST)
		((struct cm_id **)held)[seen[CM_EVENT_REQUEST]] = id;
	else if (event->type == CM_EVENT_DISCONNECTED)
		cm_destroy(id);
	seen[event->type]++;
}

Test(manager, the_backlog_bounds_requests_and_the_rest_get_in_later) {
	struct cm_id *held[5];
	struct cm_id *listener = listen_on(SERVICE, 0, 2, hold, held);

	for (size_t i = 0; i < ARRAY_SIZE(held); i++)
		connect_to(SERVICE, 0, agree, NULL);
	while (counted(COUNTER_CM_BACKLOG_FULL) < 3)
		usleep(100);
	cr_assert_eq(seen[CM_EVENT_REQUEST], 2);
	for (unsigned int i = 0; i < ARRAY_SIZE(held); i++) {
		await(&seen[CM_EVENT_REQUEST], i + 1);
		cm_accept(held[i], &(struct cm_parameters){.qpn = ++qpns});
	}
	await(&seen[CM_EVENT_DISCONNECTED], 2 * ARRAY_SIZE(held));
	cm_destroy(listener);
	cr_assert_eq(failures, 0);
}

/* The service ID's low byte is the TOS that was asked for. */
static void check_path(struct cm_id *id, const struct cm_event *event, void *context)
{
	static const uint8_t linux_priorities[] = {0, 2, 6, 4};
	struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_RTR};
	const struct ibv_ah_attr *path = &attributes.ah_attr;
	struct cm_description description;
	uint32_t *labels = context;
	uint8_t tos;
	int mask;

	if (event->type == CM_EVENT_REQUEST || event->type == CM_EVENT_REPLY) {
		cm_describe(id, &description);
		tos = (uint8_t)description.service;
		expect(!cm_qp_attributes(id, &attributes, &mask) && mask & IBV_QP_AV);
		expect(path->grh.traffic_class == tos && path->grh.hop_limit == HOP_LIMIT_DEFAULT);
		expect(path->sl == 7 - linux_priorities[tos >> 3 & 3]);
		if (event->type == CM_EVENT_REQUEST)
			labels[tos] = path->grh.flow_label;
		expect(path->grh.flow_label == labels[tos]);
	}
	agree(id, event, NULL);
}

Test(manager, every_tos_reaches_both_queue_pairs_with_its_sl) {
	uint32_t labels[UINT8_MAX + 1];
	struct cm_id *listener;

	setenv("UROCE_PRIORITY_MAP", "0:7,2:5,4:3,6:1", 1);
	listener = listen_on(0x100, ~UINT64_C(0xff), 256, check_path, labels);
	for (unsigned int tos = 0; tos <= UINT8_MAX; tos++)
		connect_to(0x100 + tos, tos, check_path, labels);
	await(&seen[CM_EVENT_DISCONNECTED], 512);
	cm_destroy(listener);
	cr_assert_eq(failures, 0);
}
