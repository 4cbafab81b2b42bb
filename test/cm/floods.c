/* SPDX-License-Identifier: BSD-3-Clause */
/* More datagrams and callers than the adapter will keep: each is counted, and it works afterwards.
 */
#include <criterion/criterion.h>
#include <errno.h>
#include <poll.h>
#include <semaphore.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/descriptor.h"
#include "stack/cm/cm.h"
#include "stack/cm/mad_queue.h"
#include "stack/host/qpn.h"
#include "stack/net/path.h"
#include "test/adapter/pair.h"
#include "test/host/isolation.h"

#define SERVICE 0xb0e0
#define EXCESS 100

static const uint8_t nonsense[MAD_LENGTH];
static union ibv_gid loopback;
static union ibv_gid elsewhere;
static struct cm_id *listener;
static atomic_uint requests;
static sem_t leave_handler;

/* It keeps the dispatcher until the test lets it go. */
static void on_request(struct cm_id *id, const struct cm_event *event UNUSED, void *context UNUSED)
{
	requests++;
	sem_wait(&leave_handler);
	cm_destroy(id);
}

static void start(void)
{
	isolate();
	loopback = gid_from_ipv4(htobe32(INADDR_LOOPBACK));
	elsewhere = gid_from_ipv4(htobe32(0xc0000263));
	sem_init(&leave_handler, 0, 0);
	cr_assert(!cm_create(0, IBV_QPT_RC, on_request, NULL, &listener) &&
		  !cm_set_service(listener, SERVICE, 0) && !cm_listen(listener, 1));
}

TestSuite(floods, .init = start, .timeout = TEST_SECONDS);

/* Puts it in the adapter's own ring, as if it had come from `source`. */
static void arrive(const union ibv_gid *source, const uint8_t mad[MAD_LENGTH])
{
	struct path path = {.local = true};

	envelope_build(&path.envelope,
		       &(struct addressing){.source = *source, .destination = loopback});
	while (adapter_send_mad(&path, mad) == -EAGAIN)
		adapter_poll();
	adapter_poll();
}

static void request_from(const union ibv_gid *source, uint32_t id)
{
	uint8_t mad[MAD_LENGTH];

	message_build(&(struct cm_message){.kind = CM_REQ,
					   .sender_id = id,
					   .service = SERVICE,
					   .way = {.local = *source, .remote = loopback},
					   .type = IBV_QPT_RC,
					   .mtu = IBV_MTU_256,
					   .parameters.qpn = id},
		      mad);
	arrive(source, mad);
}

static void await_count(enum counter counter, uint64_t wanted)
{
	while (adapter_counter(counter) < wanted)
		usleep(100);
	cr_assert_eq(adapter_counter(counter), wanted, "%s", counter_descriptions[counter].name);
}

static void expect_a_request_to_get_in(uint32_t id)
{
	unsigned int before = requests;

	request_from(&loopback, id);
	while (requests == before)
		usleep(100);
}

Test(floods, datagrams_that_outrun_the_dispatcher_are_dropped) {
	expect_a_request_to_get_in(1);
	for (unsigned int i = 0; i < MAD_UNREAD_MAX + EXCESS; i++)
		arrive(&loopback, nonsense);
	await_count(COUNTER_CM_OVERFLOW, EXCESS);
	sem_post(&leave_handler);
	sem_post(&leave_handler);
	await_count(COUNTER_CM_MALFORMED, MAD_UNREAD_MAX);
	expect_a_request_to_get_in(2);
}

Test(floods, requests_with_no_way_back_never_reach_the_listener) {
	for (uint32_t id = 1; id <= EXCESS; id++)
		request_from(&elsewhere, id);
	await_count(COUNTER_CM_NO_WAY_BACK, EXCESS);
	cr_assert_eq(requests, 0);
	sem_post(&leave_handler);
	expect_a_request_to_get_in(1);
}

Test(floods, answers_with_no_way_are_dropped) {
	uint8_t mad[MAD_LENGTH];

	message_build(&(struct cm_message){.kind = CM_DREQ, .sender_id = 1, .receiver_id = 2}, mad);
	for (unsigned int i = 0; i < EXCESS; i++)
		arrive(&elsewhere, mad);
	await_count(COUNTER_CM_UNSENT, EXCESS);
}

Test(floods, callers_that_say_nothing_displace_each_other) {
	struct pollfd lines[128 + EXCESS];

	for (size_t i = 0; i < ARRAY_SIZE(lines); i++)
		lines[i] = (struct pollfd){
			.fd = qpn_connect(qpn_block(adapter_home_qpn()), &(struct ucred){0}),
			.events = POLLIN};
	await_count(COUNTER_PEER_REFUSED, EXCESS);
	cr_assert_eq(poll(&lines[EXCESS - 1], 1, -1), 1);
	cr_assert_eq(poll(lines, ARRAY_SIZE(lines), 0), EXCESS);
	for (size_t i = 0; i < ARRAY_SIZE(lines); i++)
		descriptor_close(lines[i].fd);
	await_count(COUNTER_PEER_REFUSED, ARRAY_SIZE(lines));
}
