/* SPDX-License-Identifier: BSD-3-Clause */
#include "test/abi/verbs/rig.h"

#include <poll.h>
#include <sys/mman.h>

#include "stack/base/clock.h"

#define PATIENCE_MS 60000

struct ibv_context *context;
struct ibv_pd *pd;

void rig_expect(long long given, long long expected, const char *call, int line)
{
	if (given != expected)
		cr_assert_fail("line %d: %s gave %lld, not %lld", line, call, given, expected);
}

void *rig_made(void *object, const char *call)
{
	if (!object) {
		cr_assert_fail("%s: %s", call, strerror(errno));
		abort();
	}
	return object;
}

void rig_open(void)
{
	struct ibv_device **devices = made(ibv_get_device_list(NULL));

	context = made(ibv_open_device(devices[0]));
	ibv_free_device_list(devices);
	pd = made(ibv_alloc_pd(context));
}

void rig_close(void)
{
	succeeds(ibv_close_device(context));
}

uint8_t *map_bytes(size_t length)
{
	void *bytes = mmap(NULL, length, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	return made(bytes == MAP_FAILED ? NULL : bytes);
}

void fill_pattern(uint8_t *bytes, size_t length, unsigned int seed)
{
	for (size_t i = 0; i < length; i++)
		bytes[i] = (uint8_t)((i + seed) % 251 + 1);
}

struct end end_create(struct ibv_qp_init_attr_ex wanted)
{
	struct end end = {.buffer = map_bytes(BUFFER_BYTES), .cq = wanted.send_cq};

	if (!wanted.cap.max_send_wr)
		wanted.cap = (struct ibv_qp_cap){16, 16, 4, 4, 64};
	if (!end.cq)
		end.cq = made(ibv_create_cq(context,
					    (int)(wanted.cap.max_send_wr + wanted.cap.max_recv_wr),
					    NULL, NULL, 0));
	wanted.send_cq = end.cq;
	wanted.recv_cq = end.cq;
	wanted.qp_type = wanted.qp_type ? wanted.qp_type : IBV_QPT_RC;
	wanted.pd = wanted.pd ? wanted.pd : pd;
	wanted.comp_mask |= IBV_QP_INIT_ATTR_PD;
	if (wanted.send_ops_flags)
		wanted.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	end.qp = made(ibv_create_qp_ex(context, &wanted));
	end.mr = made(
		ibv_reg_mr(wanted.pd, end.buffer, BUFFER_BYTES, ACCESS_ALL | IBV_ACCESS_MW_BIND));
	return end;
}

struct ibv_ah_attr own_address(void)
{
	struct ibv_ah_attr address = {.is_global = 1, .port_num = 1, .grh.hop_limit = 64};

	succeeds(ibv_query_gid(context, 1, 0, &address.grh.dgid));
	return address;
}

struct ibv_qp_attr rig_attributes(enum ibv_qp_state state, uint32_t peer_qpn)
{
	return (struct ibv_qp_attr){
		.qp_state = state,
		.port_num = 1,
		.qkey = QKEY,
		.qp_access_flags = ACCESS_ALL,
		.ah_attr = own_address(),
		.path_mtu = IBV_MTU_4096,
		.dest_qp_num = peer_qpn,
		.max_rd_atomic = 4,
		.max_dest_rd_atomic = 4,
		.min_rnr_timer = 1,
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
}

void bring_up(struct ibv_qp *qp, uint32_t peer_qpn, enum ibv_qp_state last)
{
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= last; state++) {
		struct ibv_qp_attr attributes = rig_attributes(state, peer_qpn);

		succeeds(ibv_modify_qp(qp, &attributes, mask_to_reach(qp->qp_type, state)));
	}
}

void join(const struct end *a, const struct end *b)
{
	bring_up(a->qp, b->qp->qp_num, IBV_QPS_RTS);
	bring_up(b->qp, a->qp->qp_num, IBV_QPS_RTS);
}

void pair_create(struct end *a, struct end *b)
{
	*a = END(0);
	*b = END(0);
	join(a, b);
}

int move_to(struct ibv_qp *qp, enum ibv_qp_state state)
{
	return ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = state}, IBV_QP_STATE);
}

enum ibv_qp_state state_of(struct ibv_qp *qp)
{
	struct ibv_qp_attr attributes;
	struct ibv_qp_init_attr created;

	succeeds(ibv_query_qp(qp, &attributes, IBV_QP_STATE, &created));
	return attributes.qp_state;
}

struct ibv_sge sge_of(const struct end *end, size_t offset, uint32_t length)
{
	return (struct ibv_sge){(uintptr_t)end->buffer + offset, length, end->mr->lkey};
}

int post(struct ibv_qp *qp, struct ibv_send_wr request)
{
	struct ibv_send_wr *bad = NULL;

	request.send_flags |= IBV_SEND_SIGNALED;
	request.num_sge = request.num_sge ? request.num_sge : request.sg_list != NULL;
	int error = ibv_post_send(qp, &request, &bad);

	gives(bad == &request, error != 0);
	return error;
}

int post_send(const struct end *from, uint64_t wr_id, uint32_t length)
{
	struct ibv_sge sge = sge_of(from, 0, length);

	return post(from->qp, (struct ibv_send_wr){wr_id, .opcode = IBV_WR_SEND, .sg_list = &sge});
}

int post_receive(const struct end *to, uint64_t wr_id, uint32_t length)
{
	struct ibv_sge sge = sge_of(to, 0, length);
	struct ibv_recv_wr request = {wr_id, NULL, &sge, 1};
	struct ibv_recv_wr *bad = NULL;
	int error = ibv_post_recv(to->qp, &request, &bad);

	gives(bad == &request, error != 0);
	return error;
}

int post_shared_receive(struct ibv_srq *srq, const struct end *to, uint64_t wr_id)
{
	struct ibv_sge sge = sge_of(to, 0, BUFFER_BYTES);
	struct ibv_recv_wr request = {wr_id, NULL, &sge, 1};
	struct ibv_recv_wr *bad = NULL;
	int error = ibv_post_srq_recv(srq, &request, &bad);

	gives(bad == &request, error != 0);
	return error;
}

enum ibv_wc_status transfer(const struct end *from, enum ibv_wr_opcode opcode, uint32_t length,
			    uint64_t remote_address, uint32_t rkey)
{
	struct ibv_sge sge = sge_of(from, 0, length);

	succeeds(post(from->qp, (struct ibv_send_wr){.opcode = opcode,
						     .sg_list = &sge,
						     .wr.rdma = {remote_address, rkey}}));
	return next_completion(from->cq).status;
}

static int poll_for(struct ibv_cq *cq, struct ibv_wc *completion, uint64_t milliseconds)
{
	uint64_t deadline_ns = clock_now_ns() + milliseconds * MILLISECOND;
	int taken;

	do
		taken = ibv_poll_cq(cq, 1, completion);
	while (!taken && clock_now_ns() < deadline_ns);
	return taken;
}

struct ibv_wc next_completion(struct ibv_cq *cq)
{
	struct ibv_wc completion;

	gives(poll_for(cq, &completion, PATIENCE_MS), 1);
	return completion;
}

struct ibv_wc next_success(struct ibv_cq *cq, enum ibv_wc_opcode opcode)
{
	struct ibv_wc completion = next_completion(cq);

	gives(completion.status, IBV_WC_SUCCESS);
	gives(completion.opcode, opcode);
	return completion;
}

void expect_no_completion(struct ibv_cq *cq)
{
	struct ibv_wc completion;

	gives(poll_for(cq, &completion, 10), 0);
}

bool readable(int fd, int timeout_ms)
{
	return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms) == 1;
}

void expect_event(enum ibv_event_type type, const void *element)
{
	struct ibv_async_event event;

	cr_assert(readable(context->async_fd, PATIENCE_MS), "no %s", ibv_event_type_str(type));
	succeeds(ibv_get_async_event(context, &event));
	ibv_ack_async_event(&event);
	gives(event.event_type, type);
	cr_assert_eq((void *)event.element.qp, element);
}
