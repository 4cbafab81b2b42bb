/* SPDX-License-Identifier: BSD-3-Clause */
/* A capture that is asked of this very process, while it talks to itself. */
#include <criterion/criterion.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "stack/base/descriptor.h"
#include "stack/ipc/names.h"
#include "stack/observe/observation.h"
#include "test/adapter/pair.h"

/* The other cases' processes are listed too. */
static void connect_if_ours(const struct host_name *name, void *found)
{
	struct ucred owner;
	int connection = host_connect(name->text, &owner);

	if (connection >= 0 && owner.pid == getpid())
		*(int *)found = connection;
	else
		descriptor_close(connection);
}

static int ask(enum observation_kind kind, int file)
{
	struct observation_request request = {hello_offer(), kind, {1000}};
	int connection = -1;

	cr_assert_eq(host_names(OBSERVER_NAME_PREFIX, connect_if_ours, &connection), 0);
	cr_assert_eq(host_send(connection, &request, sizeof(request), file), 0);
	return connection;
}

static struct observation_reply hear(int connection)
{
	struct observation_reply reply;

	poll(&(struct pollfd){.fd = connection, .events = POLLIN}, 1, -1);
	cr_assert_eq(host_receive(connection, &reply, sizeof(reply), NULL), sizeof(reply));
	return reply;
}

static void write_once(struct pair *pair)
{
	cr_assert_eq(pair_write(pair, 8, pair->region->key), 0);
	cr_assert_eq(pair_wait(pair), IBV_WC_SUCCESS);
}

static void capture_ten_writes(void)
{
	struct pair *pair = pair_open();
	struct observation_reply reply;
	int connection;

	write_once(pair);
	connection = ask(OBSERVE_FRAMES, memfd_create("frames", 0));
	cr_assert_eq(hear(connection).error, 0);
	for (int i = 0; i < 10; i++)
		write_once(pair);
	shutdown(connection, SHUT_WR);
	reply = hear(connection);
	write_once(pair);
	pair_close(pair);
	/* A slow machine adds probes, but no frame is there twice. */
	cr_assert_geq(reply.captured, 20);
	cr_assert_leq(reply.captured, adapter_counter(COUNTER_SENT_PACKETS));
	cr_assert_eq(adapter_counter(COUNTER_CAPTURED), reply.captured);
}

TestSuite(live, .timeout = TEST_SECONDS);

Test(live, has_each_frame_once_and_ends) {
	capture_ten_writes();
}

Test(live, with_lcores) {
	use_lcores();
	capture_ten_writes();
	cr_assert(engines_are_pinned());
}

Test(live, with_faults) {
	setenv("UROCE_FAULT", "delay=1us,duplicate=100%", 1);
	capture_ten_writes();
	cr_assert_geq(adapter_counter(COUNTER_FAULT_DUPLICATED), 20);
}

Test(live, a_request_that_could_block_or_is_unknown_is_refused) {
	int ends[2];

	cr_assert_eq(adapter_start(), 0);
	cr_assert_eq(pipe(ends), 0);
	cr_assert_eq(hear(ask(OBSERVE_STATE, ends[1])).error, -EBADF);
	cr_assert_eq(hear(ask(OBSERVE_FRAMES + 1, memfd_create("state", 0))).error, -EPROTO);
}
