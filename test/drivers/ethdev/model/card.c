/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A model of a RoCE card at the far end, which takes next to none of the lcore's time: see order.h.
 * It picks its own UDP source ports, goes back N, and follows DCQCN. Bulk may go only one way in a
 * process, since what it sends relies on the buffers holding zeros.
 */
#include <net/if_arp.h>
#include <netinet/if_ether.h>

#include "stack/base/clock.h"
#include "stack/base/spinlock.h"
#include "test/drivers/ethdev/model/model.h"
#include "test/drivers/ethdev/model/order.h"
#include "test/drivers/ethdev/model/stencil.h"

#define WINDOW_PACKETS 8192
#define TIMEOUT_NS (67 * MILLISECOND)
#define TURN_FRAMES 32
/* DCQCN, with the values of its paper. Rates are in bits a nanosecond. */
#define PERIOD_NS (55 * MICROSECOND)
#define GAIN (1.0 / 256)
#define FAST_RECOVERY_STAGES 5
#define ADDITIVE_INCREASE 0.04
#define RATE_MIN 0.1

struct rate_limit {
	double rate;
	double target;
	double alpha;
	double credit_bits;
	unsigned int stage;
	uint64_t credited_ns;
	uint64_t period_end_ns;
};

/* PSNs run free over 32 bits. */
struct connection {
	/* Of its frames, plus one; 0 before any order. Every lcore reads it. */
	_Alignas(2 * CACHE_LINE) _Atomic unsigned int queue;
	_Alignas(2 * CACHE_LINE) struct spinlock lock;
	struct card_order order;
	uint32_t packets; /* of a message */
	struct envelope envelope;

	uint32_t expected_psn;
	bool owes_ack;
	uint32_t response_psn; /* responses are owed from here to `expected_psn`, if
				  `owes_responses` */
	uint32_t read_psn;     /* the first of them all */
	bool owes_responses;

	uint32_t first_psn; /* of this order's requests */
	uint32_t last_psn;  /* the SEND that follows them */
	uint32_t end_psn;
	uint32_t next_psn;
	uint32_t unacked_psn;
	uint64_t answered_ns;
	struct rate_limit limit;
	struct stencil stencils[OP_ACKNOWLEDGE + 1];
};

/* The frames that wait in one of the NIC's receive rings. */
struct arrivals {
	CACHE_ALIGNED uint32_t first;
	uint32_t end;
	unsigned int turn;
	struct {
		const struct stencil *stencil;
		uint32_t psn;
	} each[MODEL_RING_MAX];
};

static const uint8_t card_mac[ETH_ALEN] = {0x02, [5] = 0xca};
static struct connection connections[CARD_QPS];
static _Atomic unsigned int connections_used;
static struct arrivals arrivals[MODEL_QUEUES];
static _Atomic uint64_t frames_missed;
static struct stencil arp_reply;
static atomic_bool owes_arp_reply;

static void zero_one(struct rte_mempool *pool UNUSED, void *argument UNUSED, void *object,
		     unsigned int index UNUSED)
{
	struct rte_mbuf *mbuf = object;

	memset(mbuf->buf_addr, 0, mbuf->buf_len);
}

static void adopt(struct rte_mempool *pool)
{
	rte_mempool_obj_iter(pool, zero_one, NULL);
}

static void set_running(bool running UNUSED)
{
}

/* A stencil's own fields fall in the padding of so short a frame. */
static void answer_arp(const uint8_t *frame)
{
	struct ether_arp asked;
	struct ether_arp answer;

	memcpy(&asked, frame + ETH_HLEN, sizeof(asked));
	if (get16(frame + ETH_HLEN - ETHER_TYPE_LEN) != ETH_P_ARP || arp_reply.length ||
	    !memcmp(asked.arp_spa, asked.arp_tpa, sizeof(asked.arp_spa))) {
		owes_arp_reply = arp_reply.length;
		return;
	}
	answer = asked;
	answer.arp_op = htobe16(ARPOP_REPLY);
	memcpy(answer.arp_sha, card_mac, ETH_ALEN);
	memcpy(answer.arp_spa, asked.arp_tpa, sizeof(asked.arp_tpa));
	memcpy(answer.arp_tha, asked.arp_sha, ETH_ALEN);
	memcpy(answer.arp_tpa, asked.arp_spa, sizeof(asked.arp_spa));
	memcpy(arp_reply.head, frame + ETH_ALEN, ETH_ALEN);
	memcpy(arp_reply.head + ETH_ALEN, card_mac, ETH_ALEN);
	memcpy(arp_reply.head + ETH_HLEN - ETHER_TYPE_LEN, frame + ETH_HLEN - ETHER_TYPE_LEN,
	       ETHER_TYPE_LEN);
	memcpy(arp_reply.head + ETH_HLEN, &answer, sizeof(answer));
	arp_reply.psn_at = ETH_HLEN + sizeof(answer);
	arp_reply.length = ETH_ZLEN;
	owes_arp_reply = true;
}

/* Queue pairs that were dealt out in turn then each start on the wrong lcore. */
static void choose_path(struct connection *connection, const uint8_t *frame, uint32_t length)
{
	unsigned int number = connection - connections;
	unsigned int queue = (number + 1) % model.queue_count;
	struct addressing addressing;
	struct envelope_view view;
	enum counter cause;

	envelope_open(&view, frame, length, &cause);
	envelope_read(&view, &addressing);
	envelope_build(&connection->envelope, &addressing);
	envelope_reverse(&connection->envelope, &connection->envelope);
	envelope_describe(&connection->envelope, &addressing);
	addressing.udp_source_port = 0xc000 + 64 * number;
	do {
		addressing.udp_source_port++;
		envelope_build(&connection->envelope, &addressing);
	} while (model_rss_hash(connection->envelope.bytes) % model.queue_count != queue);
	connection->queue = queue + 1;
	/* Another lcore may be doing the same. */
	for (unsigned int used = connections_used;
	     used <= number && !atomic_compare_exchange_weak(&connections_used, &used, number + 1);)
		continue;
}

static void take_order(struct connection *connection, const uint8_t *payload)
{
	struct card_order *order = &connection->order;

	memcpy(order, payload, sizeof(*order));
	connection->packets = (order->length + order->mtu - 1) / order->mtu;
	connection->first_psn = connection->next_psn = connection->unacked_psn =
		connection->end_psn;
	connection->last_psn = connection->first_psn + order->count * connection->packets;
	connection->end_psn = connection->last_psn + (order->count != 0);
	connection->answered_ns = clock_now_ns();
	connection->limit = (struct rate_limit){.rate = (double)model.habits.gbps,
						.target = (double)model.habits.gbps,
						.alpha = 1,
						.credited_ns = connection->answered_ns,
						.period_end_ns = NEVER};
}

static void cut_rate(struct rate_limit *limit)
{
	limit->target = limit->rate;
	limit->rate = MAX(limit->rate * (1 - limit->alpha / 2), RATE_MIN);
	limit->alpha = limit->alpha * (1 - GAIN) + GAIN;
	limit->stage = 0;
	limit->period_end_ns = clock_now_ns() + PERIOD_NS;
}

/* Returns how many frames of this many bytes the card has sent since the last call. */
static uint32_t count_due(struct rate_limit *limit, uint64_t now_ns, uint32_t bytes)
{
	uint32_t due;

	limit->credit_bits += limit->rate * (double)(now_ns - limit->credited_ns);
	limit->credited_ns = now_ns;
	for (; limit->period_end_ns <= now_ns; limit->period_end_ns += PERIOD_NS) {
		limit->alpha *= 1 - GAIN;
		if (++limit->stage > FAST_RECOVERY_STAGES)
			limit->target =
				MIN(limit->target + ADDITIVE_INCREASE, (double)model.habits.gbps);
		limit->rate = (limit->rate + limit->target) / 2;
	}
	due = (uint32_t)MIN(limit->credit_bits / 8 / bytes, INT32_MAX);
	limit->credit_bits -= 8.0 * due * bytes;
	return due;
}

static void hear_response(struct connection *connection, uint32_t psn, bool nak)
{
	int32_t ahead = psn_diff(psn + !nak, connection->unacked_psn);

	if (ahead < 0)
		return;
	connection->unacked_psn += ahead;
	if (nak || (int32_t)(connection->next_psn - connection->unacked_psn) < 0)
		connection->next_psn = connection->unacked_psn;
	if (model.habits.gbps && ahead)
		connection->answered_ns = clock_now_ns();
}

static ALWAYS_INLINE void hear(struct connection *connection, const struct rte_mbuf *mbuf,
			       const uint8_t *bth)
{
	const uint8_t *at = bth + offsetof(struct bth, psn);
	uint32_t psn = take32(&at);
	bool expected = !psn_diff(psn, connection->expected_psn);

	if (*bth == OPCODE_CNP) {
		if (!model.habits.no_dcqcn)
			cut_rate(&connection->limit);
	} else if (*bth > OP_READ_REQUEST) {
		hear_response(connection, psn,
			      *bth == OP_ACKNOWLEDGE && (*at & SYNDROME_KIND_MASK) != SYNDROME_ACK);
	} else if (*bth == OP_READ_REQUEST) {
		if (expected && !connection->owes_responses)
			connection->read_psn = connection->response_psn = connection->expected_psn;
		connection->owes_responses |= expected;
		connection->expected_psn += expected ? connection->packets : 0;
	} else {
		if (*bth == OP_SEND_ONLY && expected && !connection->queue)
			choose_path(connection, rte_pktmbuf_mtod(mbuf, uint8_t *), mbuf->data_len);
		if (*bth == OP_SEND_ONLY && expected)
			take_order(connection, at);
		connection->expected_psn += expected;
		connection->owes_ack |= psn >> 31;
	}
}

static void send_all(struct rte_mbuf **frames, unsigned int count)
{
	struct connection *held = NULL;

	for (unsigned int i = 0; i < count; i++) {
		uint8_t *frame = rte_pktmbuf_mtod(frames[i], uint8_t *);
		const uint8_t *bth = frame + ETH_HLEN + ip_and_udp_length(false);
		struct connection *connection = &connections[packet_peek_qpn(bth) % CARD_QPS];

		if (unlikely(!model_frame_is_roce(frame))) {
			answer_arp(frame);
			memset(frame, 0, frames[i]->data_len);
			continue;
		}
		if (connection != held) {
			if (held)
				spin_unlock(&held->lock);
			spin_lock(&(held = connection)->lock);
		}
		hear(connection, frames[i], bth);
	}
	if (held)
		spin_unlock(&held->lock);
}

static NOINLINE void cut_stencil(struct connection *connection, uint8_t opcode)
{
	const struct card_order *order = &connection->order;
	uint32_t traits = opcodes[opcode].traits;
	bool has_data = traits & HAS_PAYLOAD && !(traits & IS_SEND);

	stencil_cut(&connection->stencils[opcode], &connection->envelope,
		    (struct packet){.opcode = opcode,
				    .qpn = order->qpn,
				    .payload_length = has_data ? MIN(order->length, order->mtu) : 0,
				    .ack_request = traits & IS_LAST && !(traits & IS_RESPONSE),
				    .address = order->address,
				    .rkey = order->rkey,
				    .dma_length = order->length,
				    .syndrome = SYNDROME_ACK_NO_CREDITS});
}

static ALWAYS_INLINE void emit(struct arrivals *ring, struct connection *connection, uint8_t opcode,
			       uint32_t psn)
{
	if (unlikely(!connection->stencils[opcode].length))
		cut_stencil(connection, opcode);
	if (unlikely(ring->end - ring->first == model.ring_size)) {
		frames_missed++;
		return;
	}
	ring->each[ring->end % MODEL_RING_MAX].stencil = &connection->stencils[opcode];
	ring->each[ring->end++ % MODEL_RING_MAX].psn = psn;
}

/* `operations` is by first * 2 + last. */
static void emit_parts(struct arrivals *ring, struct connection *connection,
		       const uint8_t operations[4], uint32_t first_psn, uint32_t *psn,
		       uint32_t count)
{
	uint32_t index = (*psn - first_psn) % connection->packets;

	for (; count; count--) {
		bool last = index + 1 == connection->packets;

		emit(ring, connection, operations[!index * 2 + last], (*psn)++);
		index = last ? 0 : index + 1;
	}
}

static void respond(struct arrivals *ring, struct connection *connection)
{
	static const uint8_t responses[] = {OP_READ_RESPONSE_MIDDLE, OP_READ_RESPONSE_LAST,
					    OP_READ_RESPONSE_FIRST, OP_READ_RESPONSE_ONLY};

	if (connection->owes_responses) {
		emit_parts(ring, connection, responses, connection->read_psn,
			   &connection->response_psn,
			   MIN(connection->expected_psn - connection->response_psn, TURN_FRAMES));
		connection->owes_responses = connection->response_psn != connection->expected_psn;
	} else if (connection->owes_ack) {
		emit(ring, connection, OP_ACKNOWLEDGE, connection->expected_psn - 1);
		connection->owes_ack = false;
	}
}

static void request(struct arrivals *ring, struct connection *connection)
{
	static const uint8_t writes[] = {OP_WRITE_MIDDLE, OP_WRITE_LAST, OP_WRITE_FIRST,
					 OP_WRITE_ONLY};
	uint32_t in_flight = connection->next_psn - connection->unacked_psn;
	uint32_t count = TURN_FRAMES;

	if (model.habits.gbps) {
		uint64_t now_ns = clock_now_ns();

		count = count_due(&connection->limit, now_ns, connection->order.mtu);
		if (in_flight && now_ns > connection->answered_ns + TIMEOUT_NS) {
			hear_response(connection, connection->unacked_psn, true);
			connection->answered_ns = now_ns;
		}
	}
	if (connection->next_psn == connection->end_psn)
		return;
	if (connection->next_psn == connection->last_psn) {
		if (!connection->order.reads || !in_flight)
			emit(ring, connection, OP_SEND_ONLY, connection->next_psn++);
	} else if (!connection->order.reads) {
		count = MIN(MIN(count, WINDOW_PACKETS - MIN(in_flight, WINDOW_PACKETS)),
			    connection->last_psn - connection->next_psn);
		emit_parts(ring, connection, writes, connection->first_psn, &connection->next_psn,
			   count);
	} else if (in_flight <= CARD_READS / 2 * connection->packets) {
		for (count = CARD_READS / 2; count && connection->next_psn != connection->last_psn;
		     count--) {
			emit(ring, connection, OP_READ_REQUEST, connection->next_psn);
			connection->next_psn += connection->packets;
		}
	}
}

/* With no rate of its own, it sends just enough to fill the next burst. */
static unsigned int waiting(unsigned int queue)
{
	struct arrivals *ring = &arrivals[queue];
	unsigned int used = connections_used;

	if (!queue && unlikely(owes_arp_reply) && ring->end == ring->first) {
		ring->each[ring->end++ % MODEL_RING_MAX].stencil = &arp_reply;
		owes_arp_reply = false;
	}
	for (unsigned int i = 0;
	     i < used && (model.habits.gbps || ring->end - ring->first < TURN_FRAMES); i++) {
		struct connection *connection = &connections[ring->turn = (ring->turn + 1) % used];

		if (connection->queue != queue + 1)
			continue;
		spin_lock(&connection->lock);
		respond(ring, connection);
		request(ring, connection);
		spin_unlock(&connection->lock);
	}
	return ring->end - ring->first;
}

static void take(unsigned int queue, struct rte_mbuf **buffers, unsigned int count)
{
	struct arrivals *ring = &arrivals[queue];

	for (unsigned int i = 0; i < count; i++)
		stencil_fetch(ring->each[(ring->first + i) % MODEL_RING_MAX].stencil,
			      rte_pktmbuf_mtod(buffers[i], uint8_t *));
	for (unsigned int i = 0; i < count; i++) {
		const typeof(*ring->each) *arrival = &ring->each[ring->first++ % MODEL_RING_MAX];

		stencil_print(arrival->stencil, arrival->psn,
			      rte_pktmbuf_mtod(buffers[i], uint8_t *));
		buffers[i]->pkt_len = buffers[i]->data_len = arrival->stencil->length;
	}
}

static uint64_t missed(void)
{
	return frames_missed;
}

const struct cable cable_to_card = {adopt, set_running, send_all, waiting, take, missed};
