/* SPDX-License-Identifier: BSD-3-Clause */
#include "test/sim/sim.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "stack/base/random.h"
#include "stack/observe/fault.h"
#include "stack/transport/express.h"
#include "stack/transport/run.h"
#include "test/lab/masks.h"

#define DEPTH 64
#define STEP_NS MICROSECOND

static uint8_t *wire_reserve(struct link_tx *link, uint32_t length, uint32_t flags UNUSED)
{
	struct sim_wire *wire = container_of(link, struct sim_wire, link);

	if (wire->sent - wire->delivered == SIM_WIRE_FRAMES)
		return NULL;
	wire->lengths[wire->sent % SIM_WIRE_FRAMES] = length;
	return wire->frames[wire->sent++ % SIM_WIRE_FRAMES];
}

static unsigned int wire_reserve_many(struct link_tx *link, const uint32_t *lengths,
				      uint8_t **frames, unsigned int count)
{
	unsigned int taken = 0;

	while (taken < count && (frames[taken] = wire_reserve(link, lengths[taken], 0)))
		taken++;
	return taken;
}

static void wire_cancel(struct link_tx *link)
{
	container_of(link, struct sim_wire, link)->sent--;
}

static uint64_t wire_flush(struct link_tx *link UNUSED, uint64_t now_ns UNUSED)
{
	return NEVER;
}

static void wire_close(struct link_tx *link UNUSED)
{
}

static struct egress *only_egress(struct transport *transport, const struct path *path UNUSED,
				  uint32_t qpn UNUSED)
{
	return &container_of(transport, struct sim_node, transport)->egress;
}

static void note_event(void *context, enum ibv_event_type event)
{
	((struct sim_node *)context)->events |= 1U << event;
}

static void note_completion(void *context)
{
	((struct sim_node *)context)->notifications++;
}

static union ibv_gid address_of(unsigned int number, bool ipv6)
{
	return ipv6 ? (union ibv_gid){.raw = {0xfd, [15] = number}}
		    : gid_from_ipv4(htobe32(0xc0000200 + number));
}

static void open_link(struct sim_node *node, const struct sim_options *options, unsigned int number)
{
	static const struct link_tx_ops ops = {wire_reserve, wire_cancel, wire_flush, wire_close};
	static const struct transport_upcalls upcalls = {only_egress};
	struct fault_settings faults = options->faults;
	struct addressing addressing = {
		.source = address_of(number, options->ipv6),
		.destination = address_of(3 - number, options->ipv6),
		.hop_limit = 64,
	};

	faults.seed = faults.seed * 2 + number;
	node->wire.batcher = (struct link_batcher){&node->wire.link, wire_reserve_many};
	node->wire.link = (struct link_tx){
		.ops = &ops, .batcher = &node->wire.batcher, .window = options->link_window};
	transport_init(&node->transport, 0);
	node->transport.owner = &upcalls;
	node->transport.ack_hold_ns = options->ack_hold_ns;
	node->transport.now_is_exact = true;
	node->transport.go_back_n = options->go_back_n & number;
	cr_assert_eq(timers_reserve(&node->transport.timers, 1), 0);
	egress_init(&node->egress, faults.enabled ? fault_wrap(&node->wire.link, &faults,
							       &node->transport.counters)
						  : &node->wire.link);
	envelope_build(&node->peer.path.envelope, &addressing);
}

static void open_queues(struct sim_node *node, const struct sim_options *options,
			unsigned int number)
{
	struct notifier notifier = {note_event, note_completion, node};
	struct cq_attributes cq = {.depth = options->cq_depth, .notifier = notifier};
	struct qp_attributes qp = {
		.type = options->type,
		.pd = &node->pd,
		.capacity = {DEPTH, DEPTH, 4, 4, 128},
		.notifier = notifier,
	};

	node->pd.keys = mmap(NULL, sizeof(struct key_table), PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	cr_assert_neq(node->pd.keys, MAP_FAILED);
	keys_init(node->pd.keys, UINT64_C(0x9e3779b97f4a7c15) * number);
	node->memory = calloc(1, SIM_MEMORY);
	node->region = sim_register(node, (struct region_layout){.address = node->memory,
								 .length = SIM_MEMORY,
								 .access = SIM_ALL_ACCESS});
	cr_assert_eq(cq_allocate(&cq, 1, &node->send_cq), 0);
	cr_assert_eq(cq_allocate(&cq, 1, &node->receive_cq), 0);
	qp.send_cq = node->send_cq;
	qp.receive_cq = node->receive_cq;
	cr_assert_eq(qp_allocate(&qp, &node->qp), 0);
	node->qp->transport = &node->transport;
	node->qp->qpn = 0x100 * number;
}

int sim_modify(struct sim_node *node, struct ibv_qp_attr attributes, int mask)
{
	struct qp_route route = {node->peer.path, &node->egress};
	int error = qp_check_change(node->qp, &attributes, mask, IBV_MTU_4096);

	if (!error)
		qp_apply(node->qp, &attributes, mask, IBV_MTU_4096, &route);
	return error;
}

static void connect_to(struct sim_node *node, const struct sim_options *options, uint32_t qpn)
{
	struct ibv_qp_attr attributes = {
		.path_mtu = options->mtu,
		.qkey = SIM_QKEY,
		.rq_psn = options->first_psn,
		.sq_psn = options->first_psn,
		.dest_qp_num = qpn,
		.qp_access_flags = SIM_ALL_ACCESS,
		.max_rd_atomic = options->max_rd_atomic,
		.max_dest_rd_atomic = options->max_rd_atomic,
		.min_rnr_timer = 12,
		.port_num = 1,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = options->no_rnr_retries ? 0 : 7,
	};

	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		attributes.qp_state = state;
		cr_assert_eq(sim_modify(node, attributes, mask_to_reach(options->type, state)), 0);
	}
}

struct sim *sim_open(struct sim_options options)
{
	struct sim *sim = aligned_alloc(CACHE_LINE, align_up(sizeof(*sim), CACHE_LINE));

	cr_assert_not_null(sim);
	memset(sim, 0, sizeof(*sim));
	options.type = options.type ? options.type : IBV_QPT_RC;
	options.mtu = options.mtu ? options.mtu : IBV_MTU_1024;
	options.link_window = options.link_window ? options.link_window : 4 * SIM_WIRE_FRAMES;
	options.cq_depth = options.cq_depth ? options.cq_depth : 4 * DEPTH;
	options.max_rd_atomic = options.max_rd_atomic ? options.max_rd_atomic : LIMIT_READS;
	sim->options = options;
	open_link(&sim->a, &options, 1);
	open_link(&sim->b, &options, 2);
	open_queues(&sim->a, &options, 1);
	open_queues(&sim->b, &options, 2);
	connect_to(&sim->a, &options, sim->b.qp->qpn);
	connect_to(&sim->b, &options, sim->a.qp->qpn);
	return sim;
}

static void close_node(struct sim_node *node)
{
	sim_modify(node, (struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE);
	cr_assert_eq(node->egress.busy_destinations, 0);
	cr_assert_eq(node->transport.timers.count, 0);
	qp_free(node->qp);
	cq_free(node->send_cq);
	cq_free(node->receive_cq);
	sim_deregister(node->region);
	cr_assert_eq(node->pd.users, 0);
	munmap(node->pd.keys, sizeof(struct key_table));
	free(node->memory);
	cr_assert_eq(node->transport.pool.slots_in_use, 0);
	transport_free(&node->transport);
	node->egress.link->ops->close(node->egress.link);
}

void sim_close(struct sim *sim)
{
	close_node(&sim->a);
	close_node(&sim->b);
	free(sim);
}

/* The express paths and the general ones must be able to take over from each other anywhere. */
static bool try_express(struct sim_node *node)
{
	return random_below(&node->express_random, 4);
}

static void arrive(struct sim_node *node, const uint8_t *frame, uint32_t length)
{
	enum counter cause = COUNTER_BAD_ICRC;
	struct envelope_view envelope;
	struct packet packet = {0};

	if (!envelope_open(&envelope, frame, length, &cause) || !envelope_icrc_matches(&envelope) ||
	    !packet_parse(&packet, envelope.transport, envelope.transport_length, &cause))
		count(&node->transport.counters, cause);
	else if ((!node->filter || node->filter(node, &packet)) &&
		 !(try_express(node) && express_admits(node->qp, &envelope) &&
		   express_receive(node->qp, envelope.transport, envelope.transport_length)))
		qp_receive(node->qp, &packet, &envelope);
}

/* Returns how many frames the express path for runs has taken. A filter must see each one. */
static unsigned int arrive_together(struct sim_node *node, const struct frame *frames,
				    unsigned int count)
{
	struct envelope_view envelope;
	enum counter cause;

	if (node->filter || !try_express(node) ||
	    !envelope_open(&envelope, frames->data, frames->length, &cause) ||
	    !express_admits(node->qp, &envelope))
		return 0;
	return express_receive_run(&(struct frame_run){
		.qp = node->qp, .frames = frames, .count = count, .envelope = &envelope});
}

/* A receiver is slower than a sender, so that the wire fills. */
static void run_node(struct sim *sim, struct sim_node *node, struct sim_wire *incoming)
{
	struct frame frames[LINK_BURST / 2];
	unsigned int count = MIN(ARRAY_SIZE(frames), incoming->sent - incoming->delivered);

	node->transport.now_ns = sim->now_ns;
	for (unsigned int i = 0; i < count; i++) {
		uint32_t place = incoming->delivered++ % SIM_WIRE_FRAMES;

		frames[i] = (struct frame){incoming->frames[place], incoming->lengths[place], 0};
	}
	for (unsigned int done = 0, taken; done < count; done += MAX(taken, 1)) {
		taken = arrive_together(node, frames + done, count - done);
		if (!taken)
			arrive(node, frames[done].data, frames[done].length);
	}
	transport_expire(&node->transport);
	transport_transmit(&node->transport);
}

static uint64_t next_event_ns(const struct sim *sim)
{
	if (sim->a.wire.sent != sim->a.wire.delivered || sim->b.wire.sent != sim->b.wire.delivered)
		return sim->now_ns + STEP_NS;
	return MAX(
		MIN(transport_deadline(&sim->a.transport), transport_deadline(&sim->b.transport)),
		sim->now_ns + STEP_NS);
}

bool sim_step(struct sim *sim)
{
	uint64_t next_ns = next_event_ns(sim);

	if (next_ns == NEVER)
		return false;
	sim->now_ns = next_ns;
	run_node(sim, &sim->a, &sim->b.wire);
	run_node(sim, &sim->b, &sim->a.wire);
	return true;
}

void sim_run_for(struct sim *sim, uint64_t duration_ns)
{
	for (uint64_t end_ns = sim->now_ns + duration_ns; next_event_ns(sim) <= end_ns;)
		sim_step(sim);
}

void sim_run(struct sim *sim)
{
	sim_run_for(sim, 10 * SECOND);
	cr_assert_not(sim_step(sim), "still busy after ten seconds");
}

/* A range is named by its own addresses. */
struct region *sim_register(struct sim_node *node, struct region_layout layout)
{
	struct region *region;

	layout.iova = layout.pages ? layout.iova : (uintptr_t)layout.address;
	cr_assert_eq(region_create(&node->pd, &layout, &region), 0);
	return region;
}

void sim_deregister(struct region *region)
{
	cr_assert_eq(region_revoke(region), 0);
	region_free(region);
}

struct ibv_sge sim_sge(const struct sim_node *node, uint32_t offset, uint32_t length)
{
	return (struct ibv_sge){(uintptr_t)node->memory + offset, length, node->region->key};
}

struct ibv_send_wr sim_request(struct sim *sim, enum ibv_wr_opcode opcode, struct ibv_sge *sge)
{
	uint64_t remote = sge->addr - (uintptr_t)sim->a.memory + (uintptr_t)sim->b.memory;
	struct ibv_send_wr request = {
		.sg_list = sge,
		.num_sge = 1,
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = {remote, sim->b.region->key},
	};

	if (sim->options.type == IBV_QPT_UD) {
		request.wr.ud.ah = &sim->a.peer.verbs;
		request.wr.ud.remote_qpn = sim->b.qp->qpn;
		request.wr.ud.remote_qkey = SIM_QKEY;
	} else if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		request.wr.atomic.compare_add = 1;
		request.wr.atomic.rkey = sim->b.region->key;
	}
	return request;
}

void sim_post(struct sim_node *node, struct ibv_send_wr request)
{
	struct ibv_send_wr *bad;

	cr_assert_eq(send_queue_post(&node->qp->send_queue, &request, &bad), 0);
	if (!(try_express(node) && express_post(node->qp)))
		qp_notice_posts(node->qp);
}

void sim_post_receive(struct sim_node *node, uint64_t wr_id, struct ibv_sge sge)
{
	struct ibv_recv_wr request = {.wr_id = wr_id, .sg_list = &sge, .num_sge = 1};
	struct ibv_recv_wr *bad;
	bool flush;

	cr_assert_eq(receive_queue_post(&node->qp->receive_queue, &request, &bad, &flush), 0);
	if (flush)
		qp_notice_posts(node->qp);
}

void sim_inject(struct sim_node *node, struct packet packet)
{
	uint8_t frame[FRAME_MAX] = {0};
	struct envelope envelope;

	packet.qpn = node->qp->qpn;
	envelope_reverse(&envelope, &node->peer.path.envelope);
	packet_build(&packet, frame + envelope.length);
	envelope_seal(&envelope, frame, packet_length(&packet));
	arrive(node, frame, envelope.length + packet_length(&packet) + ICRC_LENGTH);
}

struct ibv_wc sim_expect(struct cq *cq, enum ibv_wc_status status)
{
	struct ibv_wc completion;

	cr_assert_eq(cq_take(cq, 1, &completion, NULL), 1, "there is no completion");
	cr_assert_eq(completion.status, status, "status %d, not %d", completion.status, status);
	return completion;
}

uint64_t sim_counter(const struct sim_node *node, enum counter counter)
{
	return node->transport.counters.value[counter];
}

bool sim_untouched(const struct sim_node *node)
{
	return !node->memory[0] && !memcmp(node->memory, node->memory + 1, SIM_MEMORY - 1);
}
