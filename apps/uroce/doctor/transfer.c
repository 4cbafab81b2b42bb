/* SPDX-License-Identifier: BSD-3-Clause */
/* A real transfer: connect, WRITE a pattern, READ it back, and compare every byte. */
#include <errno.h>
#include <inttypes.h>
#include <semaphore.h>
#include <string.h>

#include "apps/uroce/doctor/checks.h"
#include "stack/adapter/adapter.h"
#include "stack/base/clock.h"
#include "stack/base/random.h"
#include "stack/cm/cm.h"
#include "stack/cm/explain.h"
#include "stack/net/address.h"

/* "uroce" in ASCII. A transfer to ourselves takes a random ID beside it. */
#define SERVICE UINT64_C(0x75726f6365000000)
#define SERVICE_SPREAD 0xffffff
#define TRANSFER_BYTES (1U << 20)
#define CONNECT_MS 5000
/* Half a second, as verbs encodes it. */
#define ACK_TIMEOUT 17
#define TRANSFER_NS (30 * SECOND)
#define RETRIES 7
#define LOOK_NS (100 * MILLISECOND)

/* One side of the connection. Its memory is two halves: what is sent, and what comes back. */
struct side {
	struct pd *pd;
	struct cq *cq;
	struct qp *qp;
	struct region *region;
	struct cm_id *id;
	struct cm_event event; /* the one that `heard` was posted for */
	sem_t heard;
	uint64_t memory[2][TRANSFER_BYTES / sizeof(uint64_t)];
};

static struct side asker;
static struct side answerer;

static int side_open(struct side *side)
{
	struct region_layout layout = {
		.address = side->memory,
		.length = sizeof(side->memory),
		.access =
			IBV_ACCESS_LOCAL_WRITE |
			(side == &answerer ? IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ : 0),
	};
	struct qp_attributes qp = {.type = IBV_QPT_RC,
				   .capacity = {.max_send_wr = 2, .max_send_sge = 1},
				   .signal_all = true};
	int error = 0;

	sem_init(&side->heard, 0, 0);
	side->id = NULL;
	if (!side->pd)
		error = pd_create(&side->pd) ?: cq_create(&(struct cq_attributes){.depth = 2}, &side->cq)
			?: region_create(side->pd, &layout, &side->region);
	qp.pd = side->pd;
	qp.send_cq = qp.receive_cq = side->cq;
	return error ?: qp_create(&qp, &side->qp);
}

static void side_close(struct side *side)
{
	if (side->id)
		cm_destroy(side->id);
	if (side->qp)
		qp_destroy(side->qp);
	side->id = NULL;
	side->qp = NULL;
}

static int make_ready(struct side *side)
{
	int error = 0;

	for (enum ibv_qp_state state = IBV_QPS_INIT; !error && state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attributes = {.qp_state = state};
		int mask;

		error = cm_qp_attributes(side->id, &attributes, &mask)
				?: qp_modify(side->qp, &attributes, mask);
	}
	return error;
}

static struct cm_parameters offer_of(const struct side *side)
{
	struct cm_parameters offer = {.qpn = qp_number(side->qp),
				      .responder_resources = 1,
				      .initiator_depth = 1,
				      .retry_count = RETRIES,
				      .private_length = sizeof(uint32_t)};

	memcpy(offer.private_data, &(uint32_t){htobe32(side->region->key)}, sizeof(uint32_t));
	return offer;
}

static void await(struct side *side)
{
	while (sem_wait(&side->heard))
		continue;
}

static void hear_asker(struct cm_id *id, const struct cm_event *event, void *context UNUSED)
{
	struct cm_parameters offer;

	if (event->type == CM_EVENT_REQUEST && answerer.id) {
		cm_destroy(id);
	} else if (event->type == CM_EVENT_REQUEST) {
		answerer.id = id;
		offer = offer_of(&answerer);
		if (make_ready(&answerer) || cm_accept(id, &offer))
			sem_post(&answerer.heard);
	} else if (event->type != CM_EVENT_ESTABLISHED && event->type != CM_EVENT_TIME_WAIT_EXIT) {
		sem_post(&answerer.heard);
	}
}

static int start_answering(uint64_t service, struct cm_id **listener)
{
	int error = side_open(&answerer) ?: cm_create(0, IBV_QPT_RC, hear_asker, NULL, listener);

	if (error)
		return error;
	error = cm_set_service(*listener, service, 0) ?: cm_listen(*listener, 1);
	if (error)
		cm_destroy(*listener);
	return error;
}

/* The end of a connection may come while its reply is still being read. */
static void hear_answerer(struct cm_id *id UNUSED, const struct cm_event *event,
			  void *context UNUSED)
{
	if (event->type != CM_EVENT_DISCONNECTED && event->type != CM_EVENT_TIME_WAIT_EXIT)
		asker.event = *event;
	sem_post(&asker.heard);
}

/* Returns 0 once `asker.event` holds the peer's answer, or its silence. */
static int ask(const union ibv_gid *peer, uint64_t service)
{
	union cm_address address = {.ipv6.sin6_family = AF_INET6};
	struct cm_parameters offer;
	int error = side_open(&asker) ?: cm_create(0, IBV_QPT_RC, hear_answerer, NULL, &asker.id);

	if (error)
		return error;
	memcpy(&address.ipv6.sin6_addr, peer, sizeof(*peer));
	cm_set_service(asker.id, service, 0);
	cm_set_option(asker.id, CM_OPTION_ACK_TIMEOUT, ACK_TIMEOUT);
	cm_set_option(asker.id, CM_OPTION_CONNECT_TIMEOUT, CONNECT_MS);
	error = cm_resolve(asker.id, &address, CONNECT_MS * MILLISECOND);
	if (error == -EINPROGRESS) {
		await(&asker);
		error = asker.event.status;
	}
	offer = offer_of(&asker);
	error = error ?: cm_connect(asker.id, &offer);
	if (!error)
		await(&asker);
	return error;
}

/* Returns NULL, or what went wrong. */
static const char *write_and_read(void)
{
	struct ibv_sge halves[] = {{0, TRANSFER_BYTES, asker.region->key},
				   {TRANSFER_BYTES, TRANSFER_BYTES, asker.region->key}};
	struct ibv_send_wr read = {.sg_list = &halves[1], .num_sge = 1, .opcode = IBV_WR_RDMA_READ};
	struct ibv_send_wr write = {
		.next = &read, .sg_list = halves, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};
	uint64_t give_up_ns = clock_now_ns() + TRANSFER_NS;
	uint64_t seed = random_secret();
	struct ibv_send_wr *bad;
	uint32_t key;

	memcpy(&key, asker.event.parameters.private_data, sizeof(key));
	write.wr.rdma.rkey = read.wr.rdma.rkey = be32toh(key);
	for (size_t i = 0; i < ARRAY_SIZE(asker.memory[0]); i++)
		asker.memory[0][i] = random_next(&seed);
	if (make_ready(&asker) || cm_establish(asker.id) || qp_post_send(asker.qp, &write, &bad))
		return "the queue pair could not be made ready";
	for (int done = 0; done < 2;) {
		struct ibv_wc completion = {0};

		done += cq_poll(asker.cq, 1, &completion, NULL) > 0;
		if (completion.status != IBV_WC_SUCCESS || clock_now_ns() > give_up_ns)
			return "it connected, but the data did not arrive";
	}
	return memcmp(asker.memory[0], asker.memory[1], TRANSFER_BYTES)
		       ? "the data came back changed"
		       : NULL;
}

static void transfer(const char *where)
{
	const char *fault = write_and_read();
	struct qp_statistics statistics;

	qp_read_statistics(asker.qp, &statistics);
	if (fault) {
		finding(VERDICT_FAIL, "transfer", "%s: %s", where, fault);
		remedy("look for drops with `uroce stat` at both ends, and check the MTU of each hop");
	} else {
		finding(VERDICT_OK, "transfer",
			"%s: 1 MiB written and read back, every byte right; packets sent again: %" PRIu64,
			where, statistics.packets_resent);
	}
	adapter_rest();
	if (!fault && !cm_disconnect(asker.id, NULL, 0))
		await(&asker);
}

static void report_error(int error)
{
	finding(VERDICT_FAIL, "transfer", "cannot connect: %s", strerror(-error));
	remedy("add --log debug, which gives the cause");
}

void transfer_to_self(void)
{
	uint64_t service = SERVICE + 1 + random_secret() % SERVICE_SPREAD;
	union ibv_gid loopback = gid_from_ipv4(htobe32(INADDR_LOOPBACK));
	struct cm_id *listener;
	int error = start_answering(service, &listener);

	if (!error) {
		error = ask(&loopback, service)
				?: asker.event.type == CM_EVENT_REPLY ? 0
								      : -ETIMEDOUT;
		cm_destroy(listener);
	}
	if (error)
		report_error(error);
	else
		transfer("on this host");
	side_close(&asker);
	side_close(&answerer);
}

static void explain_silence(const char *peer)
{
	if (check_nat())
		return;
	if (load_relaxed(&shared_counters.value[COUNTER_UDP_REFUSALS])) {
		finding(VERDICT_FAIL, "roce",
			"%s does not answer a connection request, and ICMP says that it is refused",
			peer);
		remedy("start its RoCE device or `uroce doctor --iface NAME --listen`, or have its firewall accept UDP port 4791");
	} else {
		finding(VERDICT_FAIL, "roce",
			"%s does not answer a connection request: it is not running, or a firewall or a NAT is in the way",
			peer);
		remedy("let UDP port 4791 through both ways, and run `uroce doctor --iface NAME --listen` there, which sees a NAT");
	}
}

void transfer_to_peer(const union ibv_gid *peer)
{
	struct address_text name = gid_text(peer);
	int error = ask(peer, SERVICE);

	if (error) {
		report_error(error);
	} else if (asker.event.type == CM_EVENT_UNREACHABLE) {
		explain_silence(name.text);
	} else if (asker.event.type == CM_EVENT_REJECTED) {
		finding(VERDICT_OK, "roce", "%s answers, so RoCE passes both ways", name.text);
		finding(VERDICT_NOTE, "transfer", "%s takes none: %s", name.text,
			reason_text(asker.event.status));
		remedy("run `uroce doctor --listen` there, with its port's options");
	} else {
		transfer(name.text);
	}
	side_close(&asker);
}

/* A request that has crossed a NAT never becomes an event. */
static bool await_visit(void)
{
	for (;;) {
		struct timespec until = timespec_from_ns(clock_now_ns() + LOOK_NS);

		if (!sem_clockwait(&answerer.heard, CLOCK_MONOTONIC, &until))
			return true;
		if (check_nat())
			return false;
	}
}

void transfer_from_peer(void)
{
	bool has_come;
	struct cm_description connection;
	struct cm_id *listener;
	int error = start_answering(SERVICE, &listener);

	if (error) {
		report_error(error);
		return;
	}
	finding(VERDICT_OK, "listen", "waiting for a peer's `uroce doctor ADDRESS`");
	adapter_rest();
	has_come = await_visit();
	cm_destroy(listener);
	if (has_come) {
		cm_describe(answerer.id, &connection);
		finding(VERDICT_OK, "listen", "%s has come and gone; it has the verdict",
			gid_text(&connection.path.grh.dgid).text);
	}
	side_close(&answerer);
}
