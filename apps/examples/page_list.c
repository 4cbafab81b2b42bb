/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A region of three 64 KiB pages that are out of order in memory, whatever the host's page size is.
 * One RDMA WRITE fills it, from a queue pair that is connected to itself.
 *
 *	cc page_list.c -o page_list $(pkg-config --cflags --libs uroce)
 *	uroce run -- ./page_list
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <uroce.h>

#define PAGE ((size_t)65536)
#define PAGES 3
#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)

static struct ibv_qp *connect_to_self(struct ibv_pd *pd)
{
	struct ibv_cq *cq = ibv_create_cq(pd->context, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr wanted = {
		.qp_type = IBV_QPT_RC,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = {.max_send_wr = 1, .max_send_sge = 1},
	};
	struct ibv_qp *qp = cq ? ibv_create_qp(pd, &wanted) : NULL;
	struct ibv_qp_attr attributes = {
		.port_num = 1,
		.qp_access_flags = ACCESS,
		.path_mtu = IBV_MTU_1024,
		.ah_attr = {.port_num = 1, .is_global = 1, .grh.hop_limit = 1},
	};
	const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};

	if (!qp || ibv_query_gid(pd->context, 1, 0, &attributes.ah_attr.grh.dgid))
		err(1, "cannot make a queue pair");
	attributes.dest_qp_num = qp->qp_num;
	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		attributes.qp_state = state;
		if (ibv_modify_qp(qp, &attributes, IBV_QP_STATE | masks[state]))
			err(1, "cannot connect");
	}
	return qp;
}

/* Address 0 is the target's first byte, since that is its `iova`. */
static void write_all(struct ibv_qp *qp, const struct ibv_mr *source, const struct ibv_mr *target)
{
	struct ibv_sge bytes = {(uintptr_t)source->addr, source->length, source->lkey};
	struct ibv_send_wr request = {
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.sg_list = &bytes,
		.num_sge = 1,
		.wr.rdma = {.remote_addr = 0, .rkey = target->rkey},
	};
	struct ibv_send_wr *refused;
	struct ibv_wc completion = {.status = IBV_WC_GENERAL_ERR};

	if (ibv_post_send(qp, &request, &refused))
		errx(1, "cannot post the WRITE");
	while (ibv_poll_cq(qp->send_cq, 1, &completion) == 0)
		continue;
	if (completion.status != IBV_WC_SUCCESS)
		errx(1, "the WRITE failed: %s", ibv_wc_status_str(completion.status));
}

int main(void)
{
	static char message[PAGES][PAGE] = {"first", "second", "third"};
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;
	struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
	char *memory = aligned_alloc(PAGE, PAGES * PAGE);

	if (!pd || !memory)
		err(1, "cannot open the device");

	void *pages[PAGES] = {memory + 2 * PAGE, memory, memory + PAGE};
	struct ibv_mr *target = uroce_reg_pages(pd, pages, PAGES, PAGE, /* offset */ 0,
						PAGES * PAGE, /* iova */ 0, ACCESS);
	struct ibv_mr *source = ibv_reg_mr(pd, message, sizeof(message), 0);

	if (!target || !source)
		err(1, "cannot register");
	struct ibv_qp *qp = connect_to_self(pd);
	struct ibv_cq *cq = qp->send_cq;

	write_all(qp, source, target);
	printf("in memory: %s, %s, %s\n", memory, memory + PAGE, memory + 2 * PAGE);

	if (ibv_destroy_qp(qp) || ibv_destroy_cq(cq) || ibv_dereg_mr(source) ||
	    ibv_dereg_mr(target) || ibv_dealloc_pd(pd) || ibv_close_device(context))
		errx(1, "cannot clean up");
	ibv_free_device_list(devices);
	free(memory);
	return 0;
}
