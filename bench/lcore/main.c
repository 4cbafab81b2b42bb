/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Loads the lcores of one process in one direction, against the card of the model NIC:
 *
 *   bench_lcore write|read|written|read-from MTU BYTES MESSAGES QUEUE-PAIRS [steps]
 *
 * In the last two the card makes the requests, and this program sleeps. Each queue pair moves that
 * many messages, after a tenth as many to warm up. It prints Gb/s of payload; or with `steps`, the
 * instructions that the lcore spends on each message.
 */
#include <arpa/inet.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/lcore/steps.h"
#include "bench/verbs/stock.h"
#include "stack/base/clock.h"
#include "test/drivers/ethdev/model/order.h"

#define CARD_ADDRESS "::ffff:192.0.2.2"
#define DEPTH 512U
#define LIST 32U
#define SHORT_BYTES 1024

enum load {
	WRITE,
	READ,
	WRITTEN,
	READ_FROM,
	LOADS
};

static enum load load;
static uint32_t mtu;
static uint32_t bytes;
static uint32_t qp_count;
static struct ibv_cq *cq;
static struct ibv_qp *qps[CARD_QPS];
static struct ibv_mr *mrs[CARD_QPS];

/* It has no timeout, since an lcore that is being stepped is very slow. */
static void connect_to_card(struct ibv_qp *qp, uint32_t index)
{
	struct ibv_qp_attr to = {
		.port_num = 1,
		.qp_access_flags = ACCESS | IBV_ACCESS_REMOTE_READ,
		.ah_attr = {.grh.sgid_index = 1, .is_global = 1, .port_num = 1},
		.path_mtu = __builtin_ctz(mtu / 128),
		.dest_qp_num = CARD_QPN + index,
		.max_rd_atomic = CARD_READS,
		.max_dest_rd_atomic = CARD_READS,
	};

	inet_pton(AF_INET6, CARD_ADDRESS, &to.ah_attr.grh.dgid);
	for (to.qp_state = IBV_QPS_INIT; to.qp_state <= IBV_QPS_RTS; to.qp_state++)
		check(ibv_modify_qp(qp, &to, mask_to_reach(IBV_QPT_RC, to.qp_state)),
		      "ibv_modify_qp");
}

static void set_up(void)
{
	struct ibv_pd *pd = open_domain();
	struct ibv_comp_channel *channel = need(ibv_create_comp_channel(pd->context), "a channel");

	cq = need(ibv_create_cq(pd->context, DEPTH, NULL, load >= WRITTEN ? channel : NULL, 0),
		  "a CQ");
	for (uint32_t i = 0; i < qp_count; i++) {
		struct ibv_qp_init_attr wanted = {
			.send_cq = cq,
			.recv_cq = cq,
			.cap = {DEPTH, 1, 1, 1, sizeof(struct card_order)},
			.qp_type = IBV_QPT_RC,
		};
		void *memory = memset(need(valloc(bytes), "memory"), 0xff, bytes);

		mrs[i] = need(ibv_reg_mr(pd, memory, bytes, ACCESS | IBV_ACCESS_REMOTE_READ),
			      "a region");
		qps[i] = need(ibv_create_qp(pd, &wanted), "a queue pair");
		connect_to_card(qps[i], i);
	}
}

static struct ibv_wc next_completion(void)
{
	struct ibv_wc completion;
	void *ignored;

	for (bool armed = false; !ibv_poll_cq(cq, 1, &completion); armed = !armed) {
		if (cq->channel && !armed)
			check(ibv_req_notify_cq(cq, 0), "ibv_req_notify_cq");
		else if (cq->channel)
			check(ibv_get_cq_event(cq->channel, &cq, &ignored), "ibv_get_cq_event");
	}
	check(completion.status, "a request");
	return completion;
}

static void give_orders(uint32_t count)
{
	for (uint32_t i = 0; i < qp_count; i++) {
		struct card_order order = {(uintptr_t)mrs[i]->addr, mrs[i]->rkey,      bytes, mtu,
					   qps[i]->qp_num,	    load == READ_FROM, count};
		struct ibv_sge sge = {(uintptr_t)&order, sizeof(order), 0};
		struct ibv_send_wr request = {.sg_list = &sge,
					      .num_sge = 1,
					      .opcode = IBV_WR_SEND,
					      .send_flags = IBV_SEND_INLINE |
							    (count ? 0 : IBV_SEND_SIGNALED)};

		check(ibv_post_recv(qps[i], &(struct ibv_recv_wr){0}, &(struct ibv_recv_wr *){0}),
		      "ibv_post_recv");
		check(ibv_post_send(qps[i], &request, &(struct ibv_send_wr *){0}), "ibv_post_send");
	}
	for (uint32_t i = 0; i < qp_count; i++)
		next_completion();
}

/* Only the last of a list is signalled. */
static void post_list(uint32_t index, uint32_t length)
{
	struct ibv_sge sge = {(uintptr_t)mrs[index]->addr, bytes, mrs[index]->lkey};
	struct ibv_send_wr requests[LIST];

	for (uint32_t i = 0; i < length; i++)
		requests[i] = (struct ibv_send_wr){
			.wr_id = index,
			.next = i + 1 < length ? &requests[i + 1] : NULL,
			.sg_list = &sge,
			.num_sge = 1,
			.opcode = load == READ ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
			.send_flags = i + 1 < length ? 0 : IBV_SEND_SIGNALED,
		};
	check(ibv_post_send(qps[index], requests, &(struct ibv_send_wr *){0}), "ibv_post_send");
}

/* Returns how many messages each queue pair has moved. */
static uint32_t move_messages(uint32_t count)
{
	uint32_t length = bytes <= SHORT_BYTES ? LIST : LIST / 4;
	uint32_t lists = (count + length - 1) / length;
	uint32_t posted[CARD_QPS] = {0};

	if (load >= WRITTEN) {
		give_orders(count);
		return count;
	}
	for (uint32_t i = 0; i < qp_count; i++)
		for (; posted[i] < lists && posted[i] < DEPTH / LIST; posted[i]++)
			post_list(i, length);
	for (uint32_t done = 0; done < lists * qp_count; done++) {
		uint64_t index = next_completion().wr_id;

		if (posted[index]++ < lists)
			post_list(index, length);
	}
	return lists * length;
}

static void check_memory(void)
{
	for (uint32_t i = 0; i < qp_count; i++)
		for (uint32_t at = 0; at < bytes; at++)
			if (((uint8_t *)mrs[i]->addr)[at] !=
			    (load == READ || load == WRITTEN ? 0 : 0xff))
				errx(1, "byte %u of region %u is wrong", at, i);
}

int main(int argc, char **argv)
{
	static const char *const loads[] = {"write", "read", "written", "read-from"};
	uint32_t messages;
	uint64_t start_ns;

	while (argc >= 6 && load < LOADS && strcmp(argv[1], loads[load]) != 0)
		load++;
	if (argc < 6 || argc > 7 || load == LOADS)
		errx(2, "give write|read|written|read-from MTU BYTES MESSAGES QUEUE-PAIRS [steps]");
	mtu = number(argv[2], 256, 4096);
	bytes = number(argv[3], 4, 64L * mtu);
	messages = number(argv[4], 10, INT32_MAX / 128);
	qp_count = number(argv[5], 1, CARD_QPS);
	set_up();
	if (load < WRITTEN)
		give_orders(0);
	move_messages(messages / 10);
	if (argc == 7)
		steps_begin();
	start_ns = clock_now_ns();
	messages = move_messages(messages) * qp_count;
	printf("%g\n", argc == 7 ? (double)steps_end() / messages
				 : 8.0 * messages * bytes / (double)(clock_now_ns() - start_ns));
	check_memory();
	return 0;
}
