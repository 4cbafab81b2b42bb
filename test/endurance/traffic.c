/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The operations of the soak. The active end keeps a model of its peer's memory, and reads back
 * each WRITE with a margin. A SEND's bytes follow from its number, so that its receiver sees one
 * that is lost, repeated or out of order.
 */
#include <string.h>

#include "stack/base/compiler.h"
#include "stack/base/random.h"
#include "test/endurance/soak.h"

/* The operations of a batch each have a slot, so that they need no fence. */
#define SLOTS 6
#define MARGIN 64
#define LENGTH_MAX (SLOT_BYTES - 2 * MARGIN)
#define RECEIVES 3 /* fewer than a batch may need, which brings RNR NAKs */
#define INLINE_MAX 64

enum kind {
	KIND_WRITE,
	KIND_WRITE_IMMEDIATE,
	KIND_SEND,
	KIND_FETCH_ADD,
	KIND_COMPARE_SWAP,
	KINDS
};

struct traffic {
	struct rdma_cm_id *id;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	uint32_t messages; /* that took a receive */
	uint32_t posted;
	uint32_t completed;
	struct {
		const void *expected; /* of what is fetched, in `landing` */
		uint32_t length;
		uint64_t original;
	} checks[SLOTS];
	_Alignas(8) uint8_t target[SLOTS][SLOT_BYTES]; /* at the active end, the model of it */
	_Alignas(8) uint8_t landing[SLOTS][SLOT_BYTES];
};

/* Every payload is a part of this. */
static uint64_t noise[2 * SLOT_BYTES / sizeof(uint64_t)];
static struct ibv_mr *noise_mr;

void traffic_prepare(void)
{
	uint64_t dice = 1;

	for (size_t i = 0; i < ARRAY_SIZE(noise); i++)
		noise[i] = random_next(&dice);
}

/* As many short as long ones. */
static struct ibv_sge payload_of(uint64_t number)
{
	uint32_t offset = random_below(&number, SLOT_BYTES);
	uint32_t bound = LENGTH_MAX >> random_below(&number, 4) * 3;

	return (struct ibv_sge){(uintptr_t)noise + offset, random_below(&number, bound + 1),
				noise_mr->lkey};
}

static void post_receive(struct traffic *traffic, uint64_t slot)
{
	struct ibv_sge sge = {(uintptr_t)traffic->landing[slot], SLOT_BYTES, traffic->mr->lkey};
	struct ibv_recv_wr request = {.wr_id = slot, .sg_list = &sge, .num_sge = 1};
	struct ibv_recv_wr *bad;

	insist(!ibv_post_recv(traffic->id->qp, &request, &bad));
}

struct traffic *traffic_open(struct rdma_cm_id *id, bool active, struct introduction *ours)
{
	struct traffic *traffic = calloc(1, sizeof(*traffic));
	struct ibv_qp_init_attr wanted = {.qp_type = IBV_QPT_RC,
					  .cap = {2 * SLOTS, RECEIVES, 1, 1, INLINE_MAX}};

	insist(traffic);
	traffic->id = id;
	traffic->cq = ibv_create_cq(id->verbs, 2 * SLOTS + RECEIVES, NULL, NULL, 0);
	wanted.send_cq = wanted.recv_cq = traffic->cq;
	insist(traffic->cq && !rdma_create_qp(id, NULL, &wanted));
	if (!noise_mr)
		noise_mr = ibv_reg_mr(id->pd, noise, sizeof(noise), 0);
	traffic->mr = ibv_reg_mr(id->pd, traffic, sizeof(*traffic),
				 IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
					 IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC);
	insist(traffic->mr && noise_mr);
	ours->address = (uintptr_t)traffic->target;
	ours->key = traffic->mr->rkey;
	for (unsigned int slot = 0; !active && slot < RECEIVES; slot++)
		post_receive(traffic, slot);
	return traffic;
}

void traffic_close(struct traffic *traffic)
{
	rdma_destroy_qp(traffic->id);
	insist(!ibv_dereg_mr(traffic->mr) && !ibv_destroy_cq(traffic->cq));
	free(traffic);
}

bool traffic_is_idle(const struct traffic *traffic)
{
	return traffic->completed == traffic->posted;
}

static void post(struct traffic *traffic, struct ibv_send_wr request, struct ibv_sge sge, bool last)
{
	struct ibv_send_wr *bad;

	request.sg_list = &sge;
	request.num_sge = 1;
	if (last) {
		request.wr_id = traffic->posted++;
		request.send_flags |= IBV_SEND_SIGNALED;
	}
	if (sge.lkey == noise_mr->lkey && sge.length <= INLINE_MAX)
		request.send_flags |= IBV_SEND_INLINE;
	insist(!ibv_post_send(traffic->id->qp, &request, &bad));
	board->operations++;
}

static struct ibv_sge expect(struct traffic *traffic, unsigned int slot, const void *expected,
			     uint32_t length)
{
	traffic->checks[slot].expected = expected;
	traffic->checks[slot].length = length;
	memset(traffic->landing[slot], 0xa5, length);
	return (struct ibv_sge){(uintptr_t)traffic->landing[slot], length, traffic->mr->lkey};
}

static void post_write(struct traffic *traffic, const struct introduction *peer, unsigned int slot,
		       bool immediate, uint64_t *dice)
{
	struct ibv_sge sge = payload_of(immediate ? traffic->messages : random_next(dice));
	uint32_t offset = random_below(dice, LENGTH_MAX - sge.length + 1);
	uint64_t start = peer->address + (uint64_t)slot * SLOT_BYTES + offset;
	uint8_t *model = traffic->target[slot] + offset;
	struct ibv_send_wr write = {.wr.rdma = {start + MARGIN, peer->key}};
	struct ibv_send_wr read = {.opcode = IBV_WR_RDMA_READ, .wr.rdma = {start, peer->key}};

	write.opcode = immediate ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
	write.imm_data = immediate ? traffic->messages++ : 0;
	memcpy(model + MARGIN, (const void *)(uintptr_t)sge.addr, sge.length);
	post(traffic, write, sge, false);
	post(traffic, read, expect(traffic, slot, model, sge.length + 2 * MARGIN), true);
}

static void post_atomic(struct traffic *traffic, const struct introduction *peer, unsigned int slot,
			bool add, uint64_t *dice)
{
	uint64_t *model = (uint64_t *)traffic->target[slot];
	uint64_t *original = &traffic->checks[slot].original;
	uint64_t operand = random_next(dice);
	struct ibv_send_wr request = {
		.opcode = add ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP,
		.wr.atomic = {peer->address + (uint64_t)slot * SLOT_BYTES, add ? operand : *model,
			      operand, peer->key},
	};

	*original = *model;
	*model = add ? *model + operand : operand;
	post(traffic, request, expect(traffic, slot, original, sizeof(*original)), true);
}

void traffic_post_batch(struct traffic *traffic, const struct introduction *peer, uint64_t *dice)
{
	for (unsigned int left = 1 + random_below(dice, SLOTS); left; left--) {
		unsigned int slot = traffic->posted % SLOTS;
		enum kind kind = random_below(dice, KINDS);

		if (kind <= KIND_WRITE_IMMEDIATE) {
			post_write(traffic, peer, slot, kind == KIND_WRITE_IMMEDIATE, dice);
		} else if (kind == KIND_SEND) {
			expect(traffic, slot, noise, 0);
			post(traffic, (struct ibv_send_wr){.opcode = IBV_WR_SEND},
			     payload_of(traffic->messages++), true);
		} else {
			post_atomic(traffic, peer, slot, kind == KIND_FETCH_ADD, dice);
		}
	}
}

static void check_arrival(struct traffic *traffic, const struct ibv_wc *completion)
{
	struct ibv_sge sent = payload_of(traffic->messages);

	insist(completion->byte_len == sent.length);
	if (completion->opcode == IBV_WC_RECV) {
		insist(!memcmp(traffic->landing[completion->wr_id], (void *)(uintptr_t)sent.addr,
			       sent.length));
		board->bytes += sent.length;
	} else {
		insist(completion->imm_data == traffic->messages);
	}
	traffic->messages++;
	post_receive(traffic, completion->wr_id);
}

static void check_result(struct traffic *traffic, const struct ibv_wc *completion)
{
	unsigned int slot = traffic->completed % SLOTS;

	insist(completion->wr_id == traffic->completed++);
	insist(!memcmp(traffic->landing[slot], traffic->checks[slot].expected,
		       traffic->checks[slot].length));
	board->bytes += traffic->checks[slot].length;
}

enum ibv_wc_status traffic_check(struct traffic *traffic)
{
	struct ibv_wc completion;
	int count;

	while ((count = ibv_poll_cq(traffic->cq, 1, &completion)) == 1) {
		if (completion.status)
			return completion.status;
		if (completion.opcode & IBV_WC_RECV)
			check_arrival(traffic, &completion);
		else
			check_result(traffic, &completion);
	}
	insist(!count);
	return IBV_WC_SUCCESS;
}
