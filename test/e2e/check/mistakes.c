/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A verbs program between two queue pairs of its own. Each argument names a story: one that makes a
 * mistake, or one that comes close to a mistake and is right.
 */
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define BYTES (1 << 17)
#define DEPTH 16
#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)

#define must(condition)                                                                            \
	((condition) ? (void)0 : (fprintf(stderr, "line %d failed\n", __LINE__), _exit(3)))

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq, *far_cq;
static struct ibv_qp *near, *far;
static struct ibv_srq *srq;
static struct ibv_mr *mr;
static char *buffer;

static struct ibv_qp *make_qp(struct ibv_cq *queue, uint32_t inline_bytes, struct ibv_srq *shared)
{
	struct ibv_qp_init_attr_ex wanted = {
		.send_cq = queue,
		.recv_cq = queue,
		.srq = shared,
		.cap = {DEPTH, DEPTH, 2, 2, inline_bytes},
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
	};

	return ibv_create_qp_ex(context, &wanted);
}

static void connect_to(struct ibv_qp *qp, const struct ibv_qp *peer, bool global)
{
	struct ibv_qp_attr wanted = {
		.qp_state = IBV_QPS_INIT,
		.qp_access_flags = ACCESS,
		.port_num = 1,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer->qp_num,
		.ah_attr = {.is_global = global, .port_num = 1},
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	must(!ibv_query_gid(context, 1, 0, &wanted.ah_attr.grh.dgid));
	must(!ibv_modify_qp(qp, &wanted,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	wanted.qp_state = IBV_QPS_RTR;
	must(!ibv_modify_qp(qp, &wanted,
			    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				    IBV_QP_MIN_RNR_TIMER));
	wanted.qp_state = IBV_QPS_RTS;
	must(!ibv_modify_qp(qp, &wanted,
			    IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				    IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void make_pair(int cq_depth, bool global)
{
	struct ibv_cq_init_attr_ex extended = {.cqe = (uint32_t)cq_depth};

	cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &extended));
	far_cq = ibv_create_cq(context, 2 * DEPTH, NULL, NULL, 0);
	must(cq && far_cq && (near = make_qp(cq, 64, NULL)) && (far = make_qp(far_cq, 64, srq)));
	connect_to(near, far, global);
	connect_to(far, near, true);
}

static void end_pair(void)
{
	must(!ibv_destroy_qp(near) && !ibv_destroy_qp(far));
	must(!ibv_destroy_cq(cq) && !ibv_destroy_cq(far_cq));
}

static struct ibv_sge sge_at(size_t offset, uint32_t length)
{
	return (struct ibv_sge){(uintptr_t)buffer + offset, length, mr->lkey};
}

static int post(struct ibv_qp *qp, enum ibv_wr_opcode opcode, struct ibv_sge sge,
		unsigned int flags, const struct ibv_mr *target)
{
	struct ibv_send_wr request = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = flags,
		.wr.rdma = {(uintptr_t)target->addr + target->length - sge.length, target->rkey},
	};
	struct ibv_send_wr *bad;

	return ibv_post_send(qp, &request, &bad);
}

static void post_write(uint32_t length, unsigned int flags)
{
	must(!post(near, IBV_WR_RDMA_WRITE, sge_at(0, length), flags, mr));
}

static void post_receive(struct ibv_qp *qp, size_t offset)
{
	struct ibv_sge sge = sge_at(offset, 100);
	struct ibv_recv_wr request = {.wr_id = offset, .sg_list = &sge, .num_sge = 1};
	struct ibv_recv_wr *bad;

	must(!(qp->srq ? ibv_post_srq_recv(srq, &request, &bad)
		       : ibv_post_recv(qp, &request, &bad)));
}

static void await_completion(struct ibv_cq *queue)
{
	struct ibv_wc completion;

	while (!ibv_poll_cq(queue, 1, &completion))
		continue;
	must(completion.status == IBV_WC_SUCCESS);
}

static void change_last_byte(uint32_t length)
{
	post_write(length, IBV_SEND_SIGNALED);
	buffer[length - 1]++;
	await_completion(cq);
}

static void changed_short(void)
{
	for (int i = 0; i < 3; i++)
		change_last_byte(7);
}

static void changed_long(void)
{
	change_last_byte(BYTES / 2);
}

static void changed_unsignalled(void)
{
	post_write(100, 0);
	buffer[50]++;
	post_write(0, IBV_SEND_SIGNALED);
	await_completion(cq);
}

static void changed_in_batch(void)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(near);
	struct ibv_sge sges[] = {sge_at(0, 8), sge_at(200, 40)};

	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_rdma_write(qp, mr->rkey, (uintptr_t)buffer + 1000);
	ibv_wr_set_sge_list(qp, 2, sges);
	must(!ibv_wr_complete(qp));
	buffer[239]++;
	while (ibv_start_poll((struct ibv_cq_ex *)cq, &(struct ibv_poll_cq_attr){0}))
		continue;
	ibv_end_poll((struct ibv_cq_ex *)cq);
}

static void changed_at_an_iova(void)
{
	struct ibv_mr *moved = ibv_reg_mr_iova(pd, buffer, 4096, 0x5000, ACCESS);

	must(!post(near, IBV_WR_RDMA_WRITE, (struct ibv_sge){0x5010, 8, moved->lkey},
		   IBV_SEND_SIGNALED, mr));
	buffer[0x10]++;
	await_completion(cq);
	must(!ibv_dereg_mr(moved));
}

static void overlap(void)
{
	post_receive(near, 0);
	post_receive(far, 99);
}

static void deliver_to(size_t offset)
{
	post_receive(far, offset);
	must(!post(near, IBV_WR_SEND, sge_at(0, 50), IBV_SEND_SIGNALED, mr));
	await_completion(cq);
	await_completion(far_cq);
}

static void overlap_after_reuse(void)
{
	deliver_to(1000);
	post_receive(far, 1000);
	post_receive(near, 1050);
}

static void with_srq(void)
{
	end_pair();
	must(srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1, 0}}));
	make_pair(2 * DEPTH, true);
}

static void overlap_shared(void)
{
	with_srq();
	post_receive(far, 50);
	post_receive(far, 0);
}

static void freed(void)
{
	char *block = malloc(100);
	struct ibv_mr *region = ibv_reg_mr(pd, block + 10, 20, ACCESS);

	free(block);
	must(!ibv_dereg_mr(region));
}

static void freed_by_munmap(void)
{
	char *pages = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *region = ibv_reg_mr(pd, pages, BYTES, ACCESS);

	munmap(pages + BYTES / 2, BYTES / 2);
	must(!ibv_dereg_mr(region));
}

static void cq_size(void)
{
	end_pair();
	make_pair(DEPTH / 4, true);
}

static void cq_size_in_sum(void)
{
	end_pair();
	make_pair(DEPTH, true);
	for (size_t i = 0; i < DEPTH; i++)
		post_receive(near, 1000 + 100 * i);
	post_write(8, IBV_SEND_SIGNALED);
}

static void unsignalled(void)
{
	while (!post(near, IBV_WR_RDMA_WRITE, sge_at(0, 8), 0, mr))
		continue;
}

static void destroy(void)
{
	must(ibv_destroy_cq(cq));
}

static void leak(void)
{
	for (int i = 0; i < 3; i++)
		must(ibv_create_cq(context, 1, NULL, NULL, 0));
}

static void leak_at_exit(void)
{
	must(ibv_alloc_pd(ibv_open_device(context->device)));
}

static void grh(void)
{
	end_pair();
	make_pair(2 * DEPTH, false);
}

static void inline_limit(void)
{
	must(!ibv_destroy_qp(make_qp(cq, 512, NULL)));
}

/* Its test allows 1 MiB, and each region is charged in full. */
static void memlock(void)
{
	struct ibv_mr *regions[8];

	for (int i = 0; i < 8; i++)
		must(regions[i] = ibv_reg_mr(pd, buffer, BYTES, ACCESS));
	for (int i = 0; i < 8; i++)
		must(!ibv_dereg_mr(regions[i]));
}

static void right_reuse(void)
{
	for (int i = 0; i < 10 * DEPTH; i++) {
		post_receive(far, 1000);
		must(!post(near, IBV_WR_SEND, sge_at(0, 50), IBV_SEND_SIGNALED, mr));
		await_completion(cq);
		await_completion(far_cq);
		buffer[0]++;
		post_write(8, IBV_SEND_SIGNALED | IBV_SEND_INLINE);
		buffer[0]++;
		await_completion(cq);
	}
	post_receive(far, 1000);
	post_receive(far, 1100);
	end_pair();
	make_pair(2 * DEPTH, true);
	post_receive(far, 1000);
}

/* Each buffer covers parts of earlier ones. */
static void right_sliding(void)
{
	for (size_t i = 0; i < 200; i++)
		deliver_to(1000 + i * 37 % 500);
}

static void right_reuse_shared(void)
{
	with_srq();
	right_reuse();
}

/* The answer proves that the request has arrived. */
static void right_answered(void)
{
	post_receive(near, 1000);
	post_receive(far, 2000);
	must(!post(near, IBV_WR_SEND, sge_at(0, 50), 0, mr));
	await_completion(far_cq);
	must(!post(far, IBV_WR_SEND, sge_at(2000, 50), 0, mr));
	await_completion(cq);
	buffer[0]++;
	post_write(8, IBV_SEND_SIGNALED);
	await_completion(cq);
}

static void right_answered_in_place(void)
{
	post_receive(near, 0);
	post_receive(far, 2000);
	must(!post(near, IBV_WR_SEND, sge_at(0, 50), IBV_SEND_SIGNALED, mr));
	await_completion(far_cq);
	buffer[2000]++;
	must(!post(far, IBV_WR_SEND, sge_at(2000, 50), IBV_SEND_SIGNALED, mr));
	await_completion(far_cq);
	await_completion(cq);
	await_completion(cq);
}

static void right_refused_post(void)
{
	for (int i = 1; i <= DEPTH; i++)
		post_write(8, i == DEPTH ? IBV_SEND_SIGNALED : 0);
	for (int i = 0; i < 4 * DEPTH; i++)
		must(post(near, IBV_WR_RDMA_WRITE, sge_at(100, 8), i % 2 * IBV_SEND_SIGNALED, mr));
	buffer[100]++;
	await_completion(cq);
	post_write(8, IBV_SEND_SIGNALED);
	await_completion(cq);
}

static void right_freeing(void)
{
	char *neighbour = malloc(100);
	char *block = malloc(BYTES / 4);
	struct ibv_mr *page = ibv_reg_mr(pd, neighbour - (uintptr_t)neighbour % 4096, 4096, 0);
	struct ibv_mr *on_demand = ibv_reg_mr(pd, block, BYTES / 4, IBV_ACCESS_ON_DEMAND);

	free(neighbour);
	free(block);
	must(!ibv_dereg_mr(page) && !ibv_dereg_mr(on_demand));
}

static void right_fork(void)
{
	int status;

	fflush(stdout);
	if (!fork())
		exit(0);
	must(wait(&status) > 0 && !status);
}

static struct ibv_pd *late_pd;

static void right_destructor(void)
{
	must(late_pd = ibv_alloc_pd(ibv_open_device(context->device)));
}

static __attribute__((destructor)) void destroy_late(void)
{
	must(!late_pd || !ibv_dealloc_pd(late_pd));
}

/* These are for AddressSanitizer and valgrind. */
static void write_into_freed(uint32_t length)
{
	char *block = malloc(length);
	struct ibv_mr *region = ibv_reg_mr(pd, block, length, ACCESS);

	free(block);
	must(!post(near, IBV_WR_RDMA_WRITE, sge_at(0, length), IBV_SEND_SIGNALED, region));
	await_completion(cq);
	must(!ibv_dereg_mr(region));
}

static void stale_8(void)
{
	write_into_freed(8);
}

static void stale_100(void)
{
	write_into_freed(100);
}

static void stale_60000(void)
{
	write_into_freed(60000);
}

/* What arrives counts as initialised. */
static void right_arrival(void)
{
	char *block = malloc(BYTES / 2);
	struct ibv_mr *region = ibv_reg_mr(pd, block, BYTES / 2, ACCESS);

	must(!post(near, IBV_WR_RDMA_WRITE, sge_at(0, BYTES / 2), IBV_SEND_SIGNALED, region));
	await_completion(cq);
	must(!memcmp(block, buffer, BYTES / 2) && !ibv_dereg_mr(region));
	free(block);
}

#define STORY(name)                                                                                \
	{                                                                                          \
#name, name                                                                        \
	}

static const struct {
	const char *name;
	void (*tell)(void);
} stories[] = {
	STORY(changed_short),
	STORY(changed_long),
	STORY(changed_unsignalled),
	STORY(changed_in_batch),
	STORY(changed_at_an_iova),
	STORY(overlap),
	STORY(overlap_after_reuse),
	STORY(overlap_shared),
	STORY(freed),
	STORY(freed_by_munmap),
	STORY(cq_size),
	STORY(cq_size_in_sum),
	STORY(unsignalled),
	STORY(destroy),
	STORY(leak),
	STORY(leak_at_exit),
	STORY(grh),
	STORY(inline_limit),
	STORY(memlock),
	STORY(right_reuse),
	STORY(right_sliding),
	STORY(right_reuse_shared),
	STORY(right_answered),
	STORY(right_answered_in_place),
	STORY(right_refused_post),
	STORY(right_freeing),
	STORY(right_fork),
	STORY(right_destructor),
	STORY(right_arrival),
	STORY(stale_8),
	STORY(stale_100),
	STORY(stale_60000),
};

int main(int count, char **words)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	must(devices && *devices && (context = ibv_open_device(*devices)));
	ibv_free_device_list(devices);
	must((pd = ibv_alloc_pd(context)) && (buffer = calloc(1, BYTES)));
	must(mr = ibv_reg_mr(pd, buffer, BYTES, ACCESS));
	for (int word = 1; word < count; word++) {
		size_t i = 0;

		while (strcmp(stories[i].name, words[word]) != 0)
			must(++i < sizeof(stories) / sizeof(*stories));
		make_pair(2 * DEPTH, true);
		stories[i].tell();
		end_pair();
		must(!srq || !ibv_destroy_srq(srq));
		srq = NULL;
	}
	must(!ibv_dereg_mr(mr) && !ibv_dealloc_pd(pd) && !ibv_close_device(context));
	free(buffer);
	return puts("done") < 0;
}
