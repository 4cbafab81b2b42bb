/* SPDX-License-Identifier: BSD-3-Clause */
/* fork(), system() and popen(), with no call to ibv_fork_init(). */
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/abi/verbs/rig.h"

RIG_SUITE(forks);

Test(forks, the_parent_sees_data_that_arrives_after_a_child_was_made) {
	struct end a, b;
	char line[8];

	pair_create(&a, &b);
	gives(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED);
	succeeds(post_receive(&b, 0, BUFFER_BYTES));
	succeeds(system("true"));
	FILE *child = made(popen("echo hello", "r"));

	cr_assert_str_eq(made(fgets(line, sizeof(line), child)), "hello\n");
	succeeds(pclose(child));
	pid_t pid = fork();

	if (!pid)
		_exit(ibv_destroy_qp(b.qp) || ibv_close_device(context));
	int status;

	gives(waitpid(pid, &status, 0), pid);
	gives(status, 0);
	fill_pattern(a.buffer, BUFFER_BYTES, 9);
	succeeds(post_send(&a, 0, BUFFER_BYTES));
	next_success(b.cq, IBV_WC_RECV);
	cr_assert_arr_eq(a.buffer, b.buffer, BUFFER_BYTES);
}

/* It uses the parent's context, domain, region, queue and channel, with a queue pair of its own. */
static bool receive_in_child(const struct end *inherited, uint32_t peer_qpn, int report)
{
	struct end end = *inherited;
	struct ibv_cq *cq;
	void *cq_context;

	end.qp = END(.send_cq = end.cq).qp;
	bring_up(end.qp, peer_qpn, IBV_QPS_RTS);
	return !post_receive(&end, 0, 8) && !ibv_req_notify_cq(end.cq, 0) &&
	       write(report, &end.qp->qp_num, sizeof(uint32_t)) > 0 &&
	       !ibv_get_cq_event(end.cq->channel, &cq, &cq_context) && end.buffer[0] == 77 &&
	       !ibv_req_notify_cq(end.cq, 0) && !post_send(&end, 0, 8) &&
	       readable(end.cq->channel->fd, 60000);
}

Test(forks, a_child_uses_the_context_and_has_its_own_events) {
	struct ibv_comp_channel *channel = made(ibv_create_comp_channel(context));
	struct end inherited = END(.send_cq = made(ibv_create_cq(context, 8, NULL, channel, 0)));
	struct end parent = END(0);
	uint32_t child_qpn;
	int report[2];
	int status;

	succeeds(pipe(report));
	pid_t pid = fork();

	if (!pid)
		_exit(!receive_in_child(&inherited, parent.qp->qp_num, report[1]));
	close(report[1]);
	gives(read(report[0], &child_qpn, sizeof(child_qpn)), sizeof(child_qpn));
	bring_up(parent.qp, child_qpn, IBV_QPS_RTS);
	parent.buffer[0] = 77;
	succeeds(post_receive(&parent, 0, 8));
	succeeds(post_send(&parent, 0, 8));
	gives(waitpid(pid, &status, 0), pid);
	gives(status, 0);
	gives(inherited.buffer[0], 0);
	cr_assert_not(readable(channel->fd, 0));
}

static int send_in_a_batch(const struct end *from)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(from->qp);

	ibv_wr_start(qp);
	ibv_wr_send(qp);
	ibv_wr_set_sge(qp, from->mr->lkey, (uintptr_t)from->buffer, 8);
	return ibv_wr_complete(qp);
}

Test(forks, a_child_cannot_post_to_an_inherited_queue_pair_in_either_way) {
	struct end a = END(.send_ops_flags = IBV_QP_EX_WITH_SEND);
	struct end b = END(0);
	int status;

	join(&a, &b);
	pid_t pid = fork();

	if (!pid)
		_exit((post_send(&a, 0, 8) != EIO) + 2 * (send_in_a_batch(&a) != EIO));
	gives(waitpid(pid, &status, 0), pid);
	gives(status, 0);
}

static void *hold_queue(void *qp)
{
	ibv_wr_start(ibv_qp_to_qp_ex(qp));
	return NULL;
}

Test(forks, a_child_does_not_wait_for_a_lock_that_another_thread_had) {
	struct end a = END(.send_ops_flags = IBV_QP_EX_WITH_SEND);
	pthread_t thread;
	int status;

	succeeds(pthread_create(&thread, NULL, hold_queue, a.qp) ?: pthread_join(thread, NULL));
	pid_t pid = fork();

	if (!pid)
		_exit(!send_in_a_batch(&a));
	gives(waitpid(pid, &status, 0), pid);
	gives(status, 0);
	ibv_wr_abort(ibv_qp_to_qp_ex(a.qp));
}
