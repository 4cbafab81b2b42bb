/* SPDX-License-Identifier: BSD-3-Clause */
/* Attached payloads on DPDK's memif driver. A child at its far end sends every frame back. */
#include <criterion/criterion.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/random.h"
#include "stack/mem/guard.h"
#include "test/drivers/ethdev/module.h"

#define HEADERS 54
#define PAYLOAD 4096
#define TRAILER 4
#define FRAME (HEADERS + PAYLOAD + TRAILER)

static pid_t mirror;
static char socket_path[64];

static void open_memif(const char *role)
{
	char device[128];

	snprintf(device, sizeof(device), "net_memif,role=%s,socket=%s", role, socket_path);
	module_open(device);
}

static void reflect(void)
{
	for (;; sched_yield()) {
		struct frame frame;
		uint8_t *copy;

		tx->ops->flush(tx, 0);
		if (!rx->ops->receive(rx, &frame, 1))
			continue;
		copy = tx->ops->reserve(tx, frame.length, 0);
		if (copy)
			memcpy(copy, frame.data, frame.length);
		rx->ops->release(rx, copy != NULL);
	}
}

static void start(void)
{
	struct ethdev_status status;
	struct frame frame;

	snprintf(socket_path, sizeof(socket_path), "/tmp/uroce-test-%jx",
		 (uintmax_t)random_secret());
	mirror = fork();
	if (!mirror) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		open_memif("server");
		reflect();
	}
	guard_install();
	open_memif("client");
	/* The port takes the frame once both ends are connected. */
	tx->ops->reserve(tx, HEADERS, 0);
	while (!rx->ops->receive(rx, &frame, 1)) {
		ops->check(&status);
		tx->ops->flush(tx, 0);
		usleep(1000);
	}
	rx->ops->release(rx, 1);
}

static void finish(void)
{
	kill(mirror, SIGKILL);
	waitpid(mirror, NULL, 0);
	unlink(socket_path);
}

TestSuite(chain, .init = start, .fini = finish, .timeout = TEST_SECONDS);

static uint8_t *map_payloads(size_t count)
{
	return mmap(NULL, count * PAYLOAD, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
		    0);
}

/* Every byte of the frame is `number`. False if the link is full. */
static bool attach(uint8_t *payload, uint8_t number)
{
	uint8_t *frame = tx->ops->reserve(tx, FRAME, 0);

	if (!frame)
		return false;
	memset(payload, number, PAYLOAD);
	memset(frame, number, FRAME);
	memset(frame + HEADERS, ~number, PAYLOAD);
	tx->attacher->attach(tx, frame + HEADERS, &(struct link_payload){payload, 0, PAYLOAD});
	return true;
}

static void expect(uint8_t number)
{
	uint8_t wanted[FRAME];
	struct frame frame;

	while (!rx->ops->receive(rx, &frame, 1)) {
		tx->ops->flush(tx, 0);
		sched_yield();
	}
	if (frame.length != FRAME || memcmp(frame.data, memset(wanted, number, FRAME), FRAME) != 0)
		cr_assert_fail("frame %u is wrong", number);
	rx->ops->release(rx, 1);
}

Test(chain, nothing_is_read_after_a_flush_or_a_recall) {
	size_t most = 2 * (size_t)tx->window;
	uint8_t *payloads = map_payloads(most);
	size_t count = 0;

	kill(mirror, SIGSTOP);
	waitpid(mirror, NULL, WUNTRACED);
	cr_assert(attach(payloads, count++));
	tx->attacher->recall(tx);
	memset(payloads, 0xee, PAYLOAD);
	while (count < most && attach(payloads + count * PAYLOAD, count))
		count++;
	cr_assert_neq(tx->ops->flush(tx, 0), NEVER, "the port is not full");
	munmap(payloads, most * PAYLOAD);
	kill(mirror, SIGCONT);
	for (size_t i = 0; i < count; i++)
		expect(i);
}

/* More rounds than there are mbufs, so that losing one each time would show. */
Test(chain, memory_that_goes_under_the_driver_costs_only_its_burst) {
	const uint64_t rounds = 400;
	uint8_t *kept = map_payloads(1);
	struct ethdev_status status;

	for (uint64_t round = 0; round < rounds; round++) {
		uint8_t *doomed = map_payloads(1);

		for (uint64_t place = 0; place < 3; place++)
			if (!attach(place == round % 3 ? doomed : kept, 1))
				cr_assert_fail("the link is full in round %lu",
					       (unsigned long)round);
		munmap(doomed, PAYLOAD);
		tx->ops->flush(tx, 0);
	}
	cr_assert(attach(kept, 2));
	expect(2);
	ops->check(&status);
	cr_assert_eq(status.discarded, 3 * rounds);
}
