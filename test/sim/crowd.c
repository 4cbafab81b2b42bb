/* SPDX-License-Identifier: BSD-3-Clause */
#include "test/sim/crowd.h"

#include <criterion/criterion.h>
#include <sys/mman.h>

#include "stack/base/random.h"
#include "stack/transport/express.h"
#include "stack/transport/lateness.h"

#define FLOWS_MAX 4096
#define FRAME_BYTES (CROWD_MTU + 256)
#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

struct queued_frame {
	uint32_t length;
	uint8_t bytes[FRAME_BYTES];
};

/* With rings, the queue from one host to another. With ports, a host's queue to itself is its
 * input. */
struct crowd_queue {
	struct egress egress;
	struct link_tx link;
	struct link_reader reader;
	struct crowd_host *to;
	_Atomic uint64_t shown_acks[LINK_SHOWN_WORDS];
	uint32_t written;
	uint32_t read;
	struct queued_frame leaving; /* a port's newest frame, which is being filled */
	struct queued_frame frames[CROWD_QUEUE_FRAMES];
};

static struct crowd_queue *queue_of(struct link_tx *link)
{
	return container_of(link, struct crowd_queue, link);
}

static bool is_full(const struct crowd_queue *queue)
{
	return queue->written - queue->read == CROWD_QUEUE_FRAMES;
}

static uint8_t *ring_reserve(struct link_tx *link, uint32_t length, uint32_t flags UNUSED)
{
	struct crowd_queue *queue = queue_of(link);
	struct queued_frame *frame = &queue->frames[queue->written % CROWD_QUEUE_FRAMES];

	if (queue->to->dead)
		return queue->leaving.bytes;
	if (is_full(queue))
		return NULL;
	queue->written++;
	frame->length = length;
	return frame->bytes;
}

static uint32_t ring_mark(struct link_tx *link)
{
	return queue_of(link)->written;
}

static bool ring_has_unread(struct link_tx *link, uint32_t mark, uint64_t now_ns UNUSED)
{
	return !queue_of(link)->to->dead && (int32_t)(mark - queue_of(link)->read) > 0;
}

/* A frame's destination MAC ends with the number of its host. */
static uint64_t port_flush(struct link_tx *link, uint64_t now_ns UNUSED)
{
	struct queued_frame *frame = &queue_of(link)->leaving;
	struct crowd *crowd = queue_of(link)->to->crowd;
	unsigned int to = frame->bytes[ETH_ALEN - 1] % CROWD_HOSTS_MAX;
	struct crowd_queue *input = crowd->hosts[to].outgoing[to];

	if (frame->length && random_fraction(&crowd->random) >= crowd->options.loss) {
		if (is_full(input))
			crowd->overflows++;
		else
			input->frames[input->written++ % CROWD_QUEUE_FRAMES] = *frame;
	}
	frame->length = 0;
	return NEVER;
}

static uint8_t *port_reserve(struct link_tx *link, uint32_t length, uint32_t flags UNUSED)
{
	port_flush(link, 0);
	queue_of(link)->leaving.length = length;
	return queue_of(link)->leaving.bytes;
}

static struct crowd_queue *open_queue(struct crowd_host *to, bool ring)
{
	static const struct link_tx_ops ring_ops = {.reserve = ring_reserve, .flush = port_flush};
	static const struct link_tx_ops port_ops = {.reserve = port_reserve, .flush = port_flush};
	struct crowd_queue *queue = calloc(1, sizeof(*queue));

	cr_assert_not_null(queue);
	queue->to = to;
	queue->reader = (struct link_reader){&queue->link, ring_mark, ring_has_unread,
					     .shown_acks = queue->shown_acks};
	queue->link = (struct link_tx){.ops = ring ? &ring_ops : &port_ops,
				       .reader = ring ? &queue->reader : NULL,
				       .window = ring ? 65536 : CROWD_QUEUE_FRAMES / 2,
				       .takes_bare = ring};
	egress_init(&queue->egress, &queue->link);
	return queue;
}

struct crowd *crowd_open(struct crowd_options options)
{
	struct region_layout null = {.length = UINT64_MAX, .access = ACCESS, .null = true};
	struct cq_attributes cq = {.depth = FLOWS_MAX};
	struct crowd *crowd = calloc(1, sizeof(*crowd));
	bool rings = options.link == CROWD_RINGS;

	cr_assert_not_null(crowd);
	log_threshold = LOG_LEVEL_QUIET;
	crowd->options = options;
	crowd->random = options.seed;
	crowd->now_ns = SECOND;
	crowd->flows = calloc(FLOWS_MAX, sizeof(*crowd->flows));
	crowd->pd.keys = mmap(NULL, sizeof(struct key_table), PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	keys_init(crowd->pd.keys, 1);
	cr_assert_eq(region_create(&crowd->pd, &null, &crowd->region), 0);
	cr_assert_eq(cq_allocate(&cq, 1, &crowd->cq), 0);
	for (unsigned int i = 0; i < options.hosts; i++) {
		struct crowd_host *host = &crowd->hosts[i];

		*host = (struct crowd_host){
			.speed = LINK_BURST / 2, .clock_lag = 1, .crowd = crowd};
		transport_init(&host->transport, 0);
		host->transport.now_ns = crowd->now_ns;
		host->transport.ack_hold_ns = options.ack_hold_ns;
		cr_assert_eq(timers_reserve(&host->transport.timers, FLOWS_MAX), 0);
		for (unsigned int to = 0; to < options.hosts; to++)
			if (rings ? to != i : to == i)
				host->outgoing[to] = open_queue(&crowd->hosts[to], rings);
	}
	return crowd;
}

void flow_reset_end(struct flow *flow, unsigned int end)
{
	qp_apply(flow->ends[end], &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE, 0,
		 NULL);
}

void crowd_close(struct crowd *crowd)
{
	for (unsigned int i = 0; i < 2 * crowd->flow_count; i++) {
		flow_reset_end(&crowd->flows[i / 2], i % 2);
		qp_free(crowd->flows[i / 2].ends[i % 2]);
	}
	for (struct crowd_host *host = crowd->hosts; host < crowd->hosts + crowd->options.hosts;
	     host++) {
		for (size_t to = 0; to < CROWD_HOSTS_MAX; to++) {
			struct crowd_queue *queue = host->outgoing[to];

			cr_assert(!queue ||
				  (!queue->egress.busy_destinations && !queue->egress.remote));
			free(queue);
		}
		transport_free(&host->transport);
	}
	cq_free(crowd->cq);
	cr_assert_eq(region_revoke(crowd->region), 0);
	region_free(crowd->region);
	munmap(crowd->pd.keys, sizeof(struct key_table));
	free(crowd->flows);
	free(crowd);
}

static void connect_end(struct crowd *crowd, struct qp *qp, unsigned int from, unsigned int to)
{
	bool rings = crowd->options.link == CROWD_RINGS;
	struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_RTR,
					 .path_mtu = IBV_MTU_256,
					 .dest_qp_num = qp->qpn,
					 .rq_psn = crowd->options.first_psn,
					 .sq_psn = crowd->options.first_psn,
					 .qp_access_flags = ACCESS,
					 .max_rd_atomic = LIMIT_READS,
					 .max_dest_rd_atomic = LIMIT_READS,
					 .timeout = 14,
					 .retry_cnt = crowd->options.retry_count};
	struct addressing addressing = {.source = gid_from_ipv4(htobe32(0x0a000001 + from)),
					.destination = gid_from_ipv4(htobe32(0x0a000001 + to)),
					.destination_mac = {[ETH_ALEN - 1] = to}};
	struct qp_route route = {.path.local = rings,
				 .egress = &crowd->hosts[from].outgoing[rings ? to : from]->egress};

	envelope_build(&route.path.envelope, &addressing);
	qp_apply(qp, &attributes, ~IBV_QP_CUR_STATE, IBV_MTU_256, &route);
	attributes.qp_state = IBV_QPS_RTS;
	qp_apply(qp, &attributes, IBV_QP_STATE, IBV_MTU_256, NULL);
}

/* Both ends of a flow have one QPN, whose low bits are the flow's number. */
static struct qp *open_end(struct crowd *crowd, unsigned int from, unsigned int to, uint32_t qpn)
{
	struct qp_attributes wanted = {.type = IBV_QPT_RC,
				       .pd = &crowd->pd,
				       .send_cq = crowd->cq,
				       .receive_cq = crowd->cq,
				       .capacity = {.max_send_wr = 2, .max_send_sge = 1}};
	struct qp *qp;

	cr_assert_eq(qp_allocate(&wanted, &qp), 0);
	qp->transport = &crowd->hosts[from].transport;
	qp->qpn = qpn;
	connect_end(crowd, qp, from, to);
	return qp;
}

struct flow *crowd_connect(struct crowd *crowd, unsigned int from, unsigned int to,
			   unsigned int process)
{
	uint32_t qpn = (1 + process) * FLOWS_MAX + crowd->flow_count;
	struct flow *flow = &crowd->flows[crowd->flow_count++];

	cr_assert_leq(crowd->flow_count, FLOWS_MAX);
	flow->ends[0] = open_end(crowd, from, to, qpn);
	flow->ends[1] = open_end(crowd, to, from, qpn);
	return flow;
}

struct crowd_host *flow_host(const struct flow *flow, unsigned int end)
{
	return container_of(flow->ends[end]->transport, struct crowd_host, transport);
}

void flow_reconnect(struct crowd *crowd, struct flow *flow)
{
	const unsigned int hosts[] = {flow_host(flow, 0) - crowd->hosts,
				      flow_host(flow, 1) - crowd->hosts};
	uint32_t qpn = flow->ends[0]->qpn;

	for (unsigned int end = 0; end < 2; end++) {
		flow_reset_end(flow, end);
		qp_free(flow->ends[end]);
		flow->ends[end] = open_end(crowd, hosts[end], hosts[!end], qpn);
	}
}

void flow_reconnect_requester(struct crowd *crowd, struct flow *flow)
{
	flow_reset_end(flow, 0);
	connect_end(crowd, flow->ends[0], flow_host(flow, 0) - crowd->hosts,
		    flow_host(flow, 1) - crowd->hosts);
}

static void post(struct crowd *crowd, struct flow *flow)
{
	struct ibv_sge sge = {.length = flow->length, .lkey = crowd->region->key};
	struct ibv_send_wr request = {.wr_id = flow - crowd->flows,
				      .sg_list = &sge,
				      .num_sge = 1,
				      .opcode = flow->opcode,
				      .send_flags = IBV_SEND_SIGNALED,
				      .wr.rdma.rkey = crowd->region->key};
	struct ibv_send_wr *bad;

	flow->remaining--;
	flow->posted_ns = crowd->now_ns;
	flow->ended_ns = 0;
	crowd->running++;
	cr_assert_eq(send_queue_post(&flow->ends[0]->send_queue, &request, &bad), 0);
	if (random_below(&crowd->random, 2) || !express_post(flow->ends[0]))
		qp_notice_posts(flow->ends[0]);
}

void flow_start(struct crowd *crowd, struct flow *flow, enum ibv_wr_opcode opcode, uint32_t length,
		uint32_t messages)
{
	flow->opcode = opcode;
	flow->length = length;
	flow->remaining = messages;
	post(crowd, flow);
}

static void take_completions(struct crowd *crowd)
{
	struct ibv_wc completion;

	while (cq_take(crowd->cq, 1, &completion, NULL) == 1) {
		struct flow *flow = &crowd->flows[completion.wr_id];

		crowd->running--;
		flow->status = completion.status;
		flow->done += !completion.status;
		flow->ended_ns = crowd->now_ns;
		flow->longest_ns = MAX(flow->longest_ns, crowd->now_ns - flow->posted_ns);
		if (!completion.status && flow->remaining)
			post(crowd, flow);
	}
}

static void arrive(struct crowd_host *host, const struct queued_frame *frame, bool bare)
{
	struct envelope_view envelope = {.transport = frame->bytes,
					 .transport_length = frame->length};
	struct packet packet = {0};
	const struct flow *flow;
	enum counter cause;

	if ((!bare && !envelope_open(&envelope, frame->bytes, frame->length, &cause)) ||
	    !packet_parse(&packet, envelope.transport, envelope.transport_length, &cause))
		cr_assert_fail("a frame is unsound: %s", counter_descriptions[cause].name);
	flow = &host->crowd->flows[packet.qpn % FLOWS_MAX];
	qp_receive(flow->ends[flow_host(flow, 1) == host], &packet, bare ? NULL : &envelope);
}

static struct crowd_queue *queue_between(const struct crowd *crowd, unsigned int from,
					 const struct crowd_host *to)
{
	return crowd->hosts[from].outgoing[to - crowd->hosts];
}

static void run_host(struct crowd *crowd, struct crowd_host *host, bool after_a_wait)
{
	struct transport *transport = &host->transport;
	struct crowd_queue *own_port = host->outgoing[host - crowd->hosts];

	transport->now_is_exact = after_a_wait || ++host->steps % host->clock_lag == 0;
	if (transport->now_is_exact)
		transport->now_ns = crowd->now_ns;
	transport_begin_round(transport);
	for (unsigned int from = 0; from < crowd->options.hosts; from++) {
		struct crowd_queue *queue = queue_between(crowd, from, host);

		if (!queue)
			continue;
		transport->shown_acks = queue->shown_acks;
		for (unsigned int i = 0; i < host->speed && queue->read != queue->written; i++)
			arrive(host, &queue->frames[queue->read++ % CROWD_QUEUE_FRAMES],
			       queue->link.takes_bare);
		transport->input_waits |= queue->read != queue->written;
	}
	transport_expire(transport);
	transport_transmit(transport);
	transport_publish(transport);
	if (own_port)
		lateness_note_round(transport, &own_port->egress, transport->input_waits);
	take_completions(crowd);
}

static uint64_t next_event_ns(const struct crowd *crowd, const struct crowd_host *host)
{
	uint64_t next_ns = transport_deadline(&host->transport);

	if (host->dead)
		return NEVER;
	for (unsigned int from = 0; from < crowd->options.hosts; from++) {
		const struct crowd_queue *queue = queue_between(crowd, from, host);

		if (queue && queue->read != queue->written)
			next_ns = 0;
	}
	return MAX(next_ns, host->stalled_until_ns);
}

/* A host that wakes for a deadline reads the clock. One that finds frames after a stall may not. */
void crowd_step(struct crowd *crowd, uint64_t until_ns)
{
	uint64_t next_ns = until_ns;

	for (struct crowd_host *host = crowd->hosts; host < crowd->hosts + crowd->options.hosts;
	     host++) {
		uint64_t due_ns = next_event_ns(crowd, host);

		if (due_ns <= crowd->now_ns)
			run_host(crowd, host, due_ns > host->stalled_until_ns);
	}
	for (unsigned int i = 0; i < crowd->options.hosts; i++)
		next_ns = MIN(next_ns, next_event_ns(crowd, &crowd->hosts[i]));
	crowd->now_ns = MAX(next_ns, crowd->now_ns + CROWD_STEP_NS);
}

void crowd_run_for(struct crowd *crowd, uint64_t duration_ns)
{
	for (uint64_t until_ns = crowd->now_ns + duration_ns; crowd->now_ns < until_ns;)
		crowd_step(crowd, until_ns);
	for (unsigned int i = 0; i < crowd->options.hosts; i++)
		if (crowd->hosts[i].stalled_until_ns <= crowd->now_ns &&
		    crowd->hosts[i].clock_lag == 1)
			crowd->hosts[i].transport.now_ns = crowd->now_ns;
}

void crowd_finish(struct crowd *crowd, const struct flow *flow, uint64_t limit_ns)
{
	uint64_t until_ns = crowd->now_ns + limit_ns;

	while (flow ? !flow->ended_ns : crowd->running) {
		if (crowd->now_ns >= until_ns)
			cr_assert_fail("seed %lu: %u flows still run", crowd->options.seed,
				       crowd->running);
		crowd_step(crowd, MIN(until_ns, crowd->now_ns + MILLISECOND));
	}
}

uint64_t crowd_counter(const struct crowd *crowd, enum counter counter)
{
	uint64_t sum = 0;

	for (unsigned int i = 0; i < crowd->options.hosts; i++)
		sum += crowd->hosts[i].transport.counters.value[counter];
	return sum;
}
