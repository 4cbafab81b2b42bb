/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * `last_turn STORY`: two processes on the default link run by turns, each while the other is
 * stopped or dead. What one has completed by the end of its last turn must reach the other.
 */
#include <dlfcn.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/endurance/partner.h"
#include "test/lab/masks.h"

/* Frames this short may fill a ring to its last line. */
#define MESSAGE_BYTES 900
/* Many of the scheduler's turns; and more than a ring holds. */
#define SHORT_LIST 200
#define LONG_LIST 2000
/* Well within the time after which a full ring drops datagrams. */
#define PUSH_BACK_SECONDS 0.1
#define PATIENCE_SECONDS (DEADLINE_SECONDS / 6.0)

struct story {
	const char *name;
	void (*leaver)(void);
	void (*stayer)(void);
};

static const union ibv_gid group = {.raw = {[10] = 0xff, 0xff, 239, 1, 2, 3}};
static int (*unwrapped_kill)(pid_t process, int number);
static struct side side;
static struct ibv_sge message;
static double posted_at;
/* It takes many of the scheduler's turns, and fits a ring. Both have it at one address. */
static char readable[512 << 10];

/* As from outside: the stack gets no chance to flush. */
static void end_turn(int number)
{
	unwrapped_kill(getpid(), number);
}

static void open_side(void)
{
	static char bytes[MESSAGE_BYTES];
	struct ibv_mr *mr;

	side_open(&side);
	mr = ibv_reg_mr(side.qp->pd, bytes, sizeof(bytes), IBV_ACCESS_LOCAL_WRITE);
	insist(mr);
	message = (struct ibv_sge){(uintptr_t)bytes, sizeof(bytes), mr->lkey};
}

static void post_receives(struct ibv_qp *qp, unsigned int count)
{
	while (count--)
		insist(!ibv_post_recv(qp, &(struct ibv_recv_wr){.sg_list = &message, .num_sge = 1},
				      &(struct ibv_recv_wr *){NULL}));
}

static void await_all(bool receives, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++) {
		int status = side_await(&side, receives, PATIENCE_SECONDS);

		if (status)
			fail("%s %u of %u: status %d", receives ? "receive" : "send", i, count,
			     status);
	}
}

/* A first message opens the rings, which a stopped process could not. */
static void connect_and_stop(void)
{
	open_side();
	insist(!side_connect(&side));
	post_receives(side.qp, QUEUE_DEPTH);
	side_meet(&side);
	side_post(&side, IBV_WR_RDMA_WRITE);
	await_all(false, 1);
	side_meet(&side);
	end_turn(SIGSTOP);
}

/* Its own posts fill the ring back again long before it has read all that came. */
static void take_behind_full_ring(void)
{
	struct ibv_send_wr request = {.sg_list = &message, .num_sge = 1, .opcode = IBV_WR_SEND};

	connect_and_stop();
	for (int i = 0; i < QUEUE_DEPTH; i++)
		insist(!ibv_post_send(side.qp, &request, &(struct ibv_send_wr *){NULL}));
	end_turn(SIGSTOP);
	await_all(true, QUEUE_DEPTH);
}

static void take_and_die(void)
{
	take_behind_full_ring();
	end_turn(SIGKILL);
}

static void take_and_destroy(void)
{
	take_behind_full_ring();
	insist(!ibv_destroy_qp(side.qp));
	for (;;)
		end_turn(SIGSTOP);
}

static void send_and_expect_acks(void)
{
	connect_and_stop();
	for (int i = 0; i < QUEUE_DEPTH; i++)
		side_post(&side, IBV_WR_SEND);
	end_turn(SIGSTOP);
	await_all(false, QUEUE_DEPTH);
}

/* The responder's next connection is to another queue pair of the same process. */
static void take_and_connect_anew(void)
{
	struct ibv_qp_attr attributes = {.port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE};

	take_behind_full_ring();
	insist(read(side.socket, &side.peer.qpn, sizeof(side.peer.qpn)) > 0);
	insist(!ibv_modify_qp(side.qp, &attributes, IBV_QP_STATE));
	attributes.qp_state = IBV_QPS_INIT;
	insist(!ibv_modify_qp(side.qp, &attributes, mask_to_reach(IBV_QPT_RC, IBV_QPS_INIT)));
	insist(!side_connect(&side));
	post_receives(side.qp, 1);
	end_turn(SIGSTOP);
	await_all(true, 1);
	end_turn(SIGKILL);
}

static void send_on_two_connections(void)
{
	struct ibv_qp_init_attr wanted = {
		.qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1, 0}, .sq_sig_all = true};
	struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_INIT, .port_num = 1};

	connect_and_stop();
	for (int i = 0; i < QUEUE_DEPTH; i++)
		side_post(&side, IBV_WR_SEND);
	wanted.send_cq = wanted.recv_cq = side.cq;
	side.qp = ibv_create_qp(side.qp->pd, &wanted);
	insist(side.qp && write(side.socket, &side.qp->qp_num, sizeof(side.qp->qp_num)) > 0);
	insist(!ibv_modify_qp(side.qp, &attributes, mask_to_reach(IBV_QPT_RC, IBV_QPS_INIT)));
	end_turn(SIGSTOP);
	insist(!side_connect(&side));
	side_post(&side, IBV_WR_SEND);
	end_turn(SIGSTOP);
	await_all(false, QUEUE_DEPTH + 1);
}

static void take_behind_read_and_die(void)
{
	struct ibv_mr *mr;

	connect_and_stop();
	mr = ibv_reg_mr(side.qp->pd, readable, sizeof(readable), IBV_ACCESS_REMOTE_READ);
	insist(mr && write(side.socket, &mr->rkey, sizeof(mr->rkey)) > 0);
	end_turn(SIGSTOP);
	await_all(true, 1);
	end_turn(SIGKILL);
}

static void read_then_send(void)
{
	struct ibv_sge sge = {(uintptr_t)readable, sizeof(readable), 0};
	struct ibv_send_wr request = {.sg_list = &sge,
				      .num_sge = 1,
				      .opcode = IBV_WR_RDMA_READ,
				      .wr.rdma.remote_addr = sge.addr};
	struct ibv_mr *mr;

	connect_and_stop();
	mr = ibv_reg_mr(side.qp->pd, readable, sizeof(readable), IBV_ACCESS_LOCAL_WRITE);
	insist(mr && read(side.socket, &request.wr.rdma.rkey, sizeof(mr->rkey)) > 0);
	sge.lkey = mr->lkey;
	insist(!ibv_post_send(side.qp, &request, &(struct ibv_send_wr *){NULL}));
	side_post(&side, IBV_WR_SEND);
	end_turn(SIGSTOP);
	await_all(false, 2);
}

static void post_list_to_group(unsigned int count)
{
	static struct ibv_send_wr requests[LONG_LIST];
	struct ibv_ah_attr address = {.grh.dgid = group, .is_global = true, .port_num = 1};
	struct ibv_qp *qp;
	struct ibv_ah *ah;

	open_side();
	qp = side_open_datagram_qp(&side);
	address.grh.sgid_index = side.gid_index;
	ah = ibv_create_ah(qp->pd, &address);
	insist(ah);
	message.length -= sizeof(struct ibv_grh);
	for (unsigned int i = 0; i < count; i++)
		requests[i] = (struct ibv_send_wr){.next = i + 1 < count ? &requests[i + 1] : NULL,
						   .sg_list = &message,
						   .num_sge = 1,
						   .opcode = IBV_WR_SEND,
						   .send_flags = IBV_SEND_SIGNALED,
						   .wr.ud = {ah, 0xffffff, 0}};
	end_turn(SIGSTOP);
	posted_at = seconds_now();
	insist(!ibv_post_send(qp, requests, &(struct ibv_send_wr *){NULL}));
}

static void die_owing(unsigned int datagrams)
{
	insist(write(side.socket, &datagrams, sizeof(datagrams)) > 0);
	end_turn(SIGKILL);
}

static void send_to_group_and_die(void)
{
	post_list_to_group(SHORT_LIST);
	die_owing(SHORT_LIST);
}

static void overfill_group_and_die(void)
{
	static struct ibv_wc completions[LONG_LIST];
	int completed;

	post_list_to_group(LONG_LIST);
	completed = ibv_poll_cq(side.cq, LONG_LIST, completions);
	insist(completed >= SHORT_LIST);
	die_owing(seconds_now() - posted_at < PUSH_BACK_SECONDS ? completed : SHORT_LIST);
}

/* While the rest of its list waits for the stopped member, a datagram for another group goes. */
static void overfill_one_group_of_two(void)
{
	struct ibv_ah_attr address = {.grh.dgid = group, .is_global = true, .port_num = 1};
	struct ibv_send_wr request = {.wr_id = 1,
				      .sg_list = &message,
				      .num_sge = 1,
				      .opcode = IBV_WR_SEND,
				      .send_flags = IBV_SEND_SIGNALED,
				      .wr.ud.remote_qpn = 0xffffff};
	struct ibv_wc completion = {0};

	post_list_to_group(LONG_LIST);
	while (ibv_poll_cq(side.cq, 1, &completion))
		continue;
	address.grh.sgid_index = side.gid_index;
	address.grh.dgid.raw[15]++;
	request.wr.ud.ah = ibv_create_ah(side.qp->pd, &address);
	insist(request.wr.ud.ah && !ibv_post_send(side_open_datagram_qp(&side), &request,
						  &(struct ibv_send_wr *){NULL}));
	insist(seconds_now() - posted_at > PUSH_BACK_SECONDS ||
	       (ibv_poll_cq(side.cq, 1, &completion) && completion.wr_id && !completion.status));
	die_owing(SHORT_LIST);
}

static void expect_datagrams(void)
{
	struct ibv_qp *qp;
	unsigned int owed;

	open_side();
	qp = side_open_datagram_qp(&side);
	post_receives(qp, LONG_LIST);
	insist(!ibv_attach_mcast(qp, &group, 0));
	end_turn(SIGSTOP);
	insist(read(side.socket, &owed, sizeof(owed)) == sizeof(owed));
	await_all(true, owed);
}

static const struct story stories[] = {
	{"acks-kill", take_and_die, send_and_expect_acks},
	{"acks-destroy", take_and_destroy, send_and_expect_acks},
	{"acks-reuse", take_and_connect_anew, send_on_two_connections},
	{"acks-read", take_behind_read_and_die, read_then_send},
	{"group", send_to_group_and_die, expect_datagrams},
	{"two-groups", overfill_one_group_of_two, expect_datagrams},
	{"full-group", overfill_group_and_die, expect_datagrams},
};

static pid_t start(void (*part)(void), int socket)
{
	pid_t child = fork();

	insist(child >= 0);
	if (child)
		return child;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	side.socket = socket;
	part();
	exit(EXIT_SUCCESS);
}

/* Returns whether it has only stopped. */
static bool await_turn_end(pid_t child)
{
	int status;

	insist(waitpid(child, &status, WUNTRACED) == child);
	insist(WIFSTOPPED(status) || !status || status == SIGKILL);
	return WIFSTOPPED(status);
}

static bool give_turn(pid_t child)
{
	insist(!kill(child, SIGCONT));
	return await_turn_end(child);
}

int main(int count, char **arguments)
{
	const struct story *story = stories;
	int sockets[2];
	pid_t leaver;
	pid_t stayer;
	bool lives;

	unwrapped_kill = dlsym(dlopen("libc.so.6", RTLD_LAZY), "kill");
	insist(count == 2 && unwrapped_kill && !socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	while (strcmp(story->name, arguments[1]) != 0)
		insist(++story < stories + sizeof(stories) / sizeof(*stories));
	leaver = start(story->leaver, sockets[0]);
	stayer = start(story->stayer, sockets[1]);
	lives = await_turn_end(leaver);
	insist(await_turn_end(stayer));
	do
		lives = lives && give_turn(leaver);
	while (give_turn(stayer));
	insist(!lives || (!kill(leaver, SIGKILL) && !await_turn_end(leaver)));
	return EXIT_SUCCESS;
}
