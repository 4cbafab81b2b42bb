/* SPDX-License-Identifier: BSD-3-Clause */
#include "bench/fabric/incast.h"

#include <err.h>
#include <stdlib.h>

#include "bench/fabric/network.h"
#include "stack/transport/qp.h"

#define MESSAGE_BYTES 65536
#define MESSAGES_POSTED 16
/* How often each host polls. */
#define STEP_NS MICROSECOND
#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)
#define FIRST_QPN 0x100

struct host {
	struct transport transport;
	struct egress egress;
};

/* Host 0 is the one. Flow `n` joins it to host `n + 1`, and has the same QPN at both ends. */
struct flow {
	struct qp *at_one;
	struct qp *at_many;
	uint64_t messages;
	bool failed;
};

/* The hosts share a null region, since the payload's bytes are of no interest. */
struct run {
	struct incast incast;
	struct network *network;
	struct host *hosts;
	struct flow *flows;
	struct pd pd;
	struct region *region;
	struct cq *cq;
};

static void check(int error)
{
	if (error)
		errx(1, "cannot set the fabric up: %s", strerror(-error));
}

static void ignore_event(void *context UNUSED, enum ibv_event_type event UNUSED)
{
}

static struct qp *open_qp(struct run *run, unsigned int from, unsigned int to)
{
	struct qp_attributes wanted = {
		.type = IBV_QPT_RC,
		.pd = &run->pd,
		.send_cq = run->cq,
		.receive_cq = run->cq,
		.capacity = {.max_send_wr = MESSAGES_POSTED, .max_send_sge = 1},
		.signal_all = true,
		.notifier.event = ignore_event,
	};
	struct ibv_qp_attr attributes = {
		.path_mtu = IBV_MTU_4096,
		.dest_qp_num = FIRST_QPN + from + to - 1,
		.qp_access_flags = ACCESS,
		.max_rd_atomic = LIMIT_READS,
		.max_dest_rd_atomic = LIMIT_READS,
		.timeout = 14,
		.retry_cnt = 7,
	};
	struct addressing addressing = {
		.source = gid_from_ipv4(htobe32(0x0a000001 + from)),
		.destination = gid_from_ipv4(htobe32(0x0a000001 + to)),
		.destination_mac = {[4] = to >> 8, to},
	};
	struct qp_route route = {.egress = &run->hosts[from].egress};
	struct qp *qp;

	check(qp_allocate(&wanted, &qp));
	qp->transport = &run->hosts[from].transport;
	qp->qpn = attributes.dest_qp_num;
	envelope_build(&route.path.envelope, &addressing);
	attributes.qp_state = IBV_QPS_RTR;
	qp_apply(qp, &attributes, ~IBV_QP_CUR_STATE, IBV_MTU_4096, &route);
	attributes.qp_state = IBV_QPS_RTS;
	qp_apply(qp, &attributes, IBV_QP_STATE, IBV_MTU_4096, NULL);
	return qp;
}

static void post(struct run *run, unsigned int flow)
{
	struct qp *qp = run->incast.reads ? run->flows[flow].at_one : run->flows[flow].at_many;
	struct ibv_sge sge = {.length = MESSAGE_BYTES, .lkey = run->region->key};
	struct ibv_send_wr request = {
		.wr_id = flow,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = run->incast.reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
		.wr.rdma.rkey = run->region->key,
	};
	struct ibv_send_wr *bad;

	check(send_queue_post(&qp->send_queue, &request, &bad));
	qp_notice_posts(qp);
}

static void open_run(struct run *run)
{
	unsigned int senders = run->incast.senders;
	struct cq_attributes cq = {.depth = senders * MESSAGES_POSTED};
	struct region_layout null = {.length = UINT64_MAX, .access = ACCESS, .null = true};

	run->network = network_open(senders + 1, run->incast.ecn, run->incast.seed);
	run->hosts = need(calloc(senders + 1, sizeof(*run->hosts)));
	run->flows = need(calloc(senders, sizeof(*run->flows)));
	run->pd.keys = need(calloc(1, sizeof(*run->pd.keys)));
	keys_init(run->pd.keys, 1);
	check(region_create(&run->pd, &null, &run->region));
	check(cq_allocate(&cq, 1, &run->cq));
	for (unsigned int i = 0; i <= senders; i++) {
		struct transport *transport = &run->hosts[i].transport;

		transport_init(transport, 0);
		transport->now_is_exact = true;
		transport->go_back_n = run->incast.go_back_n;
		check(timers_reserve(&transport->timers, i ? 1 : senders));
		egress_init(&run->hosts[i].egress, &run->network->ports[i].link);
	}
	for (unsigned int i = 0; i < senders; i++) {
		run->flows[i].at_one = open_qp(run, 0, i + 1);
		run->flows[i].at_many = open_qp(run, i + 1, 0);
		for (int message = 0; message < MESSAGES_POSTED; message++)
			post(run, i);
	}
}

static void close_qp(struct qp *qp)
{
	qp_apply(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE, 0, NULL);
	qp_free(qp);
}

static void close_run(struct run *run)
{
	for (unsigned int i = 0; i < run->incast.senders; i++) {
		close_qp(run->flows[i].at_one);
		close_qp(run->flows[i].at_many);
	}
	for (unsigned int i = 0; i <= run->incast.senders; i++)
		transport_free(&run->hosts[i].transport);
	cq_free(run->cq);
	check(region_revoke(run->region));
	region_free(run->region);
	free(run->pd.keys);
	free(run->flows);
	free(run->hosts);
	network_close(run->network);
}

static void poll_host(struct run *run, unsigned int number)
{
	struct transport *transport = &run->hosts[number].transport;
	struct travelling_frame *frame;

	transport->now_ns = run->network->now_ns;
	while ((frame = network_receive(&run->network->ports[number]))) {
		struct envelope_view envelope;
		struct packet packet = {0};
		const struct flow *flow;
		enum counter cause;

		if (!envelope_open(&envelope, frame->bytes, frame->length, &cause) ||
		    !packet_parse(&packet, envelope.transport, envelope.transport_length, &cause))
			errx(1, "a frame is unsound: %s", counter_descriptions[cause].name);
		flow = &run->flows[packet.qpn - FIRST_QPN];
		qp_receive(number ? flow->at_many : flow->at_one, &packet, &envelope);
		free(frame);
	}
	transport_expire(transport);
	transport_transmit(transport);
}

static void replace_completed(struct run *run)
{
	struct ibv_wc completion;

	while (cq_take(run->cq, 1, &completion, NULL) == 1) {
		struct flow *flow = &run->flows[completion.wr_id];

		flow->failed |= completion.status != IBV_WC_SUCCESS;
		if (!flow->failed) {
			flow->messages++;
			post(run, completion.wr_id);
		}
	}
}

static struct incast_result sum_up(const struct run *run)
{
	const struct network *network = run->network;
	struct incast_result result = {
		.dropped =
			(double)network->dropped / (double)(network->dropped + network->forwarded),
	};
	double sum = 0;
	double squares = 0;

	for (unsigned int i = 0; i < run->incast.senders; i++) {
		double messages = (double)run->flows[i].messages;

		sum += messages;
		squares += messages * messages;
		result.failed += run->flows[i].failed;
	}
	result.share = sum * MESSAGE_BYTES / NETWORK_BYTES_PER_NS / (double)network->now_ns;
	result.fairness = sum * sum / squares / run->incast.senders;
	return result;
}

struct incast_result incast_run(struct incast incast)
{
	struct run run = {.incast = incast};
	struct incast_result result;

	open_run(&run);
	while (run.network->now_ns < incast.duration_ns) {
		network_advance(run.network, STEP_NS);
		for (unsigned int number = 0; number <= incast.senders; number++)
			poll_host(&run, number);
		replace_completed(&run);
	}
	result = sum_up(&run);
	close_run(&run);
	return result;
}
