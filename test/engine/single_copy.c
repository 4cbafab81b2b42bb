/* SPDX-License-Identifier: BSD-3-Clause */
/* Streams between two queue pairs of this process, whose link is made to prefer the single copy. */
#include <criterion/criterion.h>
#include <sys/mman.h>

#include "stack/base/random.h"
#include "stack/engine/engines.h"
#include "test/adapter/pair.h"

#define MESSAGES PAIR_DEPTH
#define LENGTH_MAX ((size_t)400 * 1024)
#define AREA (MESSAGES * LENGTH_MAX)
#define ALL_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

static struct pair *pair;
static uint8_t *original;
static uint8_t *source;
static uint8_t *target;
static struct region *source_region;
static struct region *target_region;
static uint32_t lengths[MESSAGES];

static uint8_t *map_area(void)
{
	return mmap(NULL, AREA, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static struct region *register_area(uint8_t *area, unsigned int access)
{
	struct region_layout layout = {.address = area, .length = AREA, .access = access};
	struct region *region;

	cr_assert_eq(region_create(pair->pd, &layout, &region), 0);
	return region;
}

static void set_up(void)
{
	uint64_t random = 1;

	cr_assert_eq(adapter_start(), 0);
	pair = pair_open();
	original = map_area();
	source = map_area();
	target = map_area();
	for (size_t i = 0; i < AREA / sizeof(uint64_t); i++)
		((uint64_t *)original)[i] = random_next(&random);
	memcpy(source, original, AREA);
	for (size_t i = 0; i < MESSAGES; i++)
		lengths[i] = i % 8 == 7 ? 100 : 32768 + random_below(&random, LENGTH_MAX - 32768);
	source_region = register_area(source, ALL_ACCESS);
	target_region = register_area(target, ALL_ACCESS);
}

TestSuite(single_copy, .init = set_up, .timeout = TEST_SECONDS);

static void prefer_single_copy(void)
{
	struct engine *engine = engine_enter_owner(pair->qps[0]);

	pair->qps[0]->egress->link->wants_references = true;
	engine_leave(engine);
}

static void post(enum ibv_wr_opcode opcode, size_t index, bool split)
{
	uint64_t at = index * LENGTH_MAX;
	uint32_t key = target_region->key;
	uint32_t head = split ? 50 : lengths[index];
	struct ibv_sge to[] = {{at, head, key}, {at + head, lengths[index] - head, key}};
	struct ibv_sge from = {at, lengths[index], source_region->key};
	struct ibv_recv_wr receive = {.wr_id = MESSAGES, .sg_list = to, .num_sge = 1 + split};
	bool read = opcode == IBV_WR_RDMA_READ;
	struct ibv_send_wr request = {
		.wr_id = index,
		.sg_list = read ? to : &from,
		.num_sge = read ? 1 + split : 1,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = {at, read ? from.lkey : key},
	};

	prefer_single_copy();
	if (opcode == IBV_WR_SEND)
		cr_assert_eq(qp_post_receive(pair->qps[1], &receive, &(struct ibv_recv_wr *){0}),
			     0);
	cr_assert_eq(qp_post_send(pair->qps[0], &request, &(struct ibv_send_wr *){0}), 0);
}

static void post_all(enum ibv_wr_opcode opcode, bool split)
{
	for (size_t i = 0; i < MESSAGES; i++)
		post(opcode, i, split);
}

/* Takes the completions up to `end`, checks the bytes of each success, and returns the first error.
 */
static enum ibv_wc_status complete(size_t index, size_t end)
{
	enum ibv_wc_status error = IBV_WC_SUCCESS;

	while (index < end) {
		size_t at = index * LENGTH_MAX;
		struct ibv_wc completion;

		prefer_single_copy();
		if (cq_poll(pair->cq, 1, &completion, NULL) != 1 || completion.wr_id == MESSAGES)
			continue;
		cr_assert_eq(completion.wr_id, index);
		if (completion.status == IBV_WC_SUCCESS) {
			cr_assert_arr_eq(target + at, original + at, lengths[index], "%zu", index);
			cr_assert_eq(target[at + lengths[index]], 0);
		}
		error = error ?: completion.status;
		index++;
	}
	return error;
}

static void stream(enum ibv_wr_opcode opcode, bool split)
{
	uint64_t before = adapter_counter(COUNTER_SINGLE_COPY);

	memset(target, 0, AREA);
	post_all(opcode, split);
	cr_assert_eq(complete(0, MESSAGES), IBV_WC_SUCCESS);
	cr_assert(split || adapter_counter(COUNTER_SINGLE_COPY) > before);
	cr_assert_eq(adapter_counter(COUNTER_RESENT_PACKETS), 0);
	cr_assert_eq(adapter_counter(COUNTER_FETCH_FAILED), 0);
}

Test(single_copy, carries_writes_sends_and_reads) {
	stream(IBV_WR_RDMA_WRITE, false);
	stream(IBV_WR_SEND, false);
	stream(IBV_WR_RDMA_READ, false);
	cr_assert_eq(adapter_counter(COUNTER_SENT_BYTES), adapter_counter(COUNTER_RECEIVED_BYTES));
}

Test(single_copy, reaches_a_target_in_two_pieces) {
	stream(IBV_WR_SEND, true);
	stream(IBV_WR_RDMA_READ, true);
}

Test(single_copy, is_not_for_what_a_ring_would_hold) {
	for (size_t i = 0; i < MESSAGES; i++) {
		post(IBV_WR_RDMA_WRITE, i, false);
		cr_assert_eq(complete(i, i + 1), IBV_WC_SUCCESS);
	}
	cr_assert_eq(adapter_counter(COUNTER_SINGLE_COPY), 0);
}

/* Returns how many have completed, once some have gone by reference and most are yet to. */
static size_t get_under_way(enum ibv_wr_opcode opcode)
{
	size_t done = 0;

	post_all(opcode, false);
	for (; done < 2 || !adapter_counter(COUNTER_SINGLE_COPY); done++)
		cr_assert_eq(complete(done, done + 1), IBV_WC_SUCCESS);
	return done;
}

/* The background thread may finish the stream meanwhile, so success is allowed too. */
static void ends_with(size_t done, enum ibv_wc_status expected)
{
	enum ibv_wc_status status = complete(done, MESSAGES);

	cr_assert(status == expected || status == IBV_WC_SUCCESS, "status %d", status);
}

Test(single_copy, sends_nothing_that_was_written_after_deregistration) {
	size_t done = get_under_way(IBV_WR_RDMA_WRITE);

	cr_assert_eq(region_destroy(source_region), 0);
	memset(source, 0xee, AREA);
	ends_with(done, IBV_WC_LOC_PROT_ERR);
}

Test(single_copy, answers_no_read_after_deregistration) {
	size_t done = get_under_way(IBV_WR_RDMA_READ);

	cr_assert_eq(region_destroy(source_region), 0);
	memset(source, 0xee, AREA);
	ends_with(done, IBV_WC_REM_ACCESS_ERR);
}

Test(single_copy, writes_nothing_after_the_target_is_deregistered) {
	size_t done = get_under_way(IBV_WR_RDMA_WRITE);
	uint8_t *copy = map_area();

	cr_assert_eq(region_destroy(target_region), 0);
	memcpy(copy, target, AREA);
	ends_with(done, IBV_WC_REM_ACCESS_ERR);
	cr_assert_arr_eq(copy, target, AREA);
}

Test(single_copy, sends_nothing_that_was_written_after_a_flush) {
	size_t done = get_under_way(IBV_WR_SEND);

	cr_assert_eq(qp_modify(pair->qps[0], &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
			       IBV_QP_STATE),
		     0);
	memset(source, 0xee, AREA);
	ends_with(done, IBV_WC_WR_FLUSH_ERR);
	for (size_t i = 0; i < 1000; i++)
		adapter_poll();
	for (size_t at = 0; at < AREA; at++)
		if (target[at] && target[at] != original[at])
			cr_assert_fail("byte %zu is wrong", at);
}
