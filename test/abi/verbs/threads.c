/* SPDX-License-Identifier: BSD-3-Clause */
/* Every verb is thread-safe. CI runs this under ThreadSanitizer too. */
#include <stdatomic.h>

#include "test/abi/verbs/rig.h"

#define THREADS 4
#define MESSAGES 500

RIG_SUITE(threads);

static struct end sender, receiver;
static struct ibv_srq *srq;
static atomic_uint seen[THREADS * MESSAGES];
static atomic_int next_id, arrived;

static void run_threads(void *(*run)(void *))
{
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		succeeds(pthread_create(&threads[i], NULL, run, NULL));
	for (int i = 0; i < THREADS; i++)
		succeeds(pthread_join(threads[i], NULL));
}

static void take_arrivals(void)
{
	struct ibv_wc completions[4];
	int taken = ibv_poll_cq(receiver.cq, 4, completions);

	for (int i = 0; i < taken; i++) {
		gives(completions[i].status, IBV_WC_SUCCESS);
		seen[completions[i].imm_data]++;
		arrived++;
		succeeds(post_shared_receive(srq, &receiver, 0));
	}
	gives(ibv_poll_cq(sender.cq, 4, completions) < 0, false);
}

static void *post_and_poll(void *unused)
{
	for (int i = 0; i < MESSAGES; i++) {
		struct ibv_send_wr request = {.opcode = IBV_WR_SEND_WITH_IMM,
					      .imm_data = next_id++};

		while (post(sender.qp, request) == ENOMEM)
			take_arrivals();
	}
	while (arrived < THREADS * MESSAGES)
		take_arrivals();
	return unused;
}

Test(threads, share_a_queue_pair_a_shared_queue_and_completion_queues) {
	srq = made(ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {32, 1, 0}}));
	sender = END(0);
	receiver = END(.srq = srq);
	join(&sender, &receiver);
	for (int i = 0; i < 16; i++)
		succeeds(post_shared_receive(srq, &receiver, 0));
	run_threads(post_and_poll);
	for (int i = 0; i < THREADS * MESSAGES; i++)
		gives(seen[i], 1);
}

static void *create_use_and_destroy(void *unused)
{
	for (int i = 0; i < 25; i++) {
		struct ibv_context *another = made(ibv_open_device(context->device));
		struct end ends[2];

		pair_create(&ends[0], &ends[1]);
		succeeds(ibv_resize_cq(ends[0].cq, 100));
		gives(transfer(ends, IBV_WR_RDMA_READ, 5000, (uintptr_t)ends[1].buffer,
			       ends[1].mr->rkey),
		      IBV_WC_SUCCESS);
		/* This leaves an event unread. */
		gives(transfer(ends, IBV_WR_RDMA_READ, 1, 0, 0), IBV_WC_REM_ACCESS_ERR);
		for (int side = 0; side < 2; side++) {
			succeeds(ibv_destroy_qp(ends[side].qp));
			succeeds(ibv_destroy_cq(ends[side].cq));
			succeeds(ibv_dereg_mr(ends[side].mr));
		}
		succeeds(ibv_close_device(another));
	}
	return unused;
}

Test(threads, create_use_and_destroy_side_by_side) {
	run_threads(create_use_and_destroy);
	succeeds(ibv_dealloc_pd(pd));
}
