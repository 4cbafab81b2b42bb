/* SPDX-License-Identifier: BSD-3-Clause */
/* When objects may be destroyed, and what their ends take with them. */
#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>

#include "test/abi/verbs/rig.h"

RIG_SUITE(lifetimes);

Test(lifetimes, an_object_in_use_is_busy) {
	struct ibv_comp_channel *channel = made(ibv_create_comp_channel(context));
	struct ibv_cq *cq = made(ibv_create_cq(context, 8, NULL, channel, 0));
	struct ibv_srq *srq =
		made(ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}}));
	struct end end = END(.send_cq = cq, .srq = srq);

	gives(ibv_destroy_srq(srq), EBUSY);
	gives(ibv_destroy_cq(cq), EBUSY);
	succeeds(ibv_destroy_qp(end.qp));
	gives(ibv_destroy_comp_channel(channel), EBUSY);
	succeeds(ibv_destroy_cq(cq));
	succeeds(ibv_destroy_comp_channel(channel));
	succeeds(ibv_dereg_mr(end.mr));
	gives(ibv_dealloc_pd(pd), EBUSY);
	succeeds(ibv_destroy_srq(srq));

	struct ibv_ah_attr address = own_address();
	struct ibv_ah *ah = made(ibv_create_ah(pd, &address));

	gives(ibv_dealloc_pd(pd), EBUSY);
	succeeds(ibv_destroy_ah(ah));
	succeeds(ibv_dealloc_pd(pd));
}

Test(lifetimes, a_parent_domain_stands_for_its_protection_domain) {
	struct ibv_td *td = made(ibv_alloc_td(context, &(struct ibv_td_init_attr){0}));
	struct ibv_parent_domain_init_attr wanted = {.pd = pd, .td = td};
	struct ibv_pd *parent = made(ibv_alloc_parent_domain(context, &wanted));
	struct end a = END(.pd = parent);
	struct end b = END(0);

	join(&a, &b);
	gives(transfer(&b, IBV_WR_RDMA_WRITE, 8, (uintptr_t)b.buffer + 8, b.mr->rkey),
	      IBV_WC_SUCCESS);
	gives(ibv_dealloc_td(td), EBUSY);
	gives(ibv_dealloc_pd(parent), EBUSY);
	succeeds(ibv_destroy_qp(a.qp));
	succeeds(ibv_dereg_mr(a.mr));
	succeeds(ibv_dealloc_pd(parent));
	succeeds(ibv_dealloc_td(td));
	refused(ibv_alloc_parent_domain(context, &(struct ibv_parent_domain_init_attr){0}), EINVAL);
}

Test(lifetimes, closing_a_context_ends_its_queue_pairs) {
	struct ibv_context *first = context;
	struct end survivor = END(0);

	rig_open();
	struct end doomed = END(0);
	uint32_t rkey = doomed.mr->rkey;
	struct ibv_qp_attr impatient = rig_attributes(IBV_QPS_RTS, 0);

	bring_up(doomed.qp, survivor.qp->qp_num, IBV_QPS_RTS);
	bring_up(survivor.qp, doomed.qp->qp_num, IBV_QPS_RTR);
	impatient.timeout = 8;
	succeeds(ibv_modify_qp(survivor.qp, &impatient, mask_to_reach(IBV_QPT_RC, IBV_QPS_RTS)));
	rig_close();
	context = first;
	survivor.buffer[0] = 1;
	gives(transfer(&survivor, IBV_WR_RDMA_WRITE, 1, (uintptr_t)doomed.buffer, rkey),
	      IBV_WC_RETRY_EXC_ERR);
	gives(doomed.buffer[0], 0);
}

Test(lifetimes, closing_a_context_frees_its_multicast_groups) {
	struct ibv_device_attr device;

	succeeds(ibv_query_device(context, &device));
	for (uint8_t round = 0; round < 2; round++) {
		struct end end = END(.qp_type = IBV_QPT_UD);

		for (int i = 0; i < device.max_mcast_grp; i++)
			succeeds(ibv_attach_mcast(
				end.qp, &(union ibv_gid){.raw = {0xff, 0x0e, round, i >> 8, i}},
				0));
		rig_close();
		rig_open();
	}
}

/* Returns a queue with no queue pair, whose channel holds one event. */
static struct ibv_cq *cq_with_event(struct ibv_comp_channel *channel)
{
	struct end end = END(.send_cq = made(ibv_create_cq(context, 8, channel, channel, 0)));

	bring_up(end.qp, 0, IBV_QPS_INIT);
	succeeds(ibv_req_notify_cq(end.cq, 0));
	succeeds(post_receive(&end, 0, 8));
	succeeds(move_to(end.qp, IBV_QPS_ERR));
	gives(next_completion(end.cq).status, IBV_WC_WR_FLUSH_ERR);
	succeeds(ibv_destroy_qp(end.qp));
	return end.cq;
}

Test(lifetimes, unread_events_go_with_their_object) {
	struct ibv_comp_channel *channel = made(ibv_create_comp_channel(context));
	struct ibv_cq *queues[41];
	struct ibv_cq *cq;
	void *cq_context;

	succeeds(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	for (int i = 0; i < 41; i++)
		queues[i] = cq_with_event(channel);
	for (int i = 0; i < 41; i += 2)
		succeeds(ibv_destroy_cq(queues[i]));
	for (int i = 1; i < 41; i += 2) {
		succeeds(ibv_get_cq_event(channel, &cq, &cq_context));
		cr_assert(cq == queues[i] && cq_context == channel);
	}
	cr_assert_not(readable(channel->fd, 0));
	gives(ibv_get_cq_event(channel, &cq, &cq_context), -1);
	gives(errno, EAGAIN);
}

static atomic_bool acknowledged;

static void *acknowledge_late(void *cq)
{
	usleep(20000);
	acknowledged = true;
	ibv_ack_cq_events(cq, 1);
	return NULL;
}

Test(lifetimes, destroying_waits_for_the_acknowledgement) {
	struct ibv_comp_channel *channel = made(ibv_create_comp_channel(context));
	struct ibv_cq *cq = cq_with_event(channel);
	void *cq_context;
	pthread_t thread;

	succeeds(ibv_get_cq_event(channel, &cq, &cq_context));
	succeeds(pthread_create(&thread, NULL, acknowledge_late, cq));
	succeeds(ibv_destroy_cq(cq));
	cr_assert(acknowledged);
	succeeds(pthread_join(thread, NULL));
}

static void *wait_for_event(void *channel)
{
	struct ibv_cq *cq;
	void *cq_context;

	return ibv_get_cq_event(channel, &cq, &cq_context) ? NULL : cq;
}

Test(lifetimes, a_waiting_thread_can_be_cancelled) {
	struct ibv_comp_channel *channel = made(ibv_create_comp_channel(context));
	pthread_t thread;
	void *result;

	succeeds(pthread_create(&thread, NULL, wait_for_event, channel));
	succeeds(pthread_cancel(thread));
	succeeds(pthread_join(thread, &result));
	cr_assert_eq(result, PTHREAD_CANCELED);
	struct ibv_cq *cq = cq_with_event(channel);

	cr_assert_eq(wait_for_event(channel), cq);
}

static void *send_when_cancelled(void *end)
{
	pthread_cancel(pthread_self());
	post_send(end, 1, 8);
	pthread_testcancel();
	return NULL;
}

/* Arming a queue makes the next post ring a doorbell, and that is a cancellation point. */
Test(lifetimes, the_first_cancellation_does_not_take_the_engine_with_it, .timeout = TEST_SECONDS) {
	struct end sender, receiver;
	pthread_t thread;
	void *result;

	pair_create(&sender, &receiver);
	succeeds(post_receive(&receiver, 2, 8));
	succeeds(ibv_req_notify_cq(receiver.cq, 0));
	succeeds(pthread_create(&thread, NULL, send_when_cancelled, &sender));
	succeeds(pthread_join(thread, &result));
	cr_assert_eq(result, PTHREAD_CANCELED);
	next_success(sender.cq, IBV_WC_SEND);
}
