/* SPDX-License-Identifier: BSD-3-Clause */
/* The model's data path. Its two copies, to the wire and from it, stand for DMA. */
#include <net/ethernet.h>
#include <rte_hash_crc.h>

#include "stack/base/clock.h"
#include "test/drivers/ethdev/model/model.h"

/* An untagged IPv4 frame has its addresses here, and then its UDP ports. */
#define HASHED_AT 26
#define HASHED_BYTES 12

static bool has_type(const uint8_t *frame, uint16_t type)
{
	return (frame[12] << 8 | frame[13]) == type;
}

static void put_on_wire(const uint8_t *frame, uint32_t length)
{
	uint32_t queue_count = model.far->queue_count;
	uint32_t hash =
		has_type(frame, ETH_P_IP) ? rte_hash_crc(frame + HASHED_AT, HASHED_BYTES, 0) : 0;
	struct wire_ring *ring;

	if (!queue_count || (model.habits.no_padding && length < ETH_ZLEN) ||
	    (has_type(frame, ETH_P_8021Q) && !model.far->takes_tags))
		return;
	ring = &model.far->rings[hash % queue_count];
	while (!spin_trylock(&ring->senders))
		sched_yield();
	if (ring->head - ring->tail < model.far->ring_size) {
		ring->frames[ring->head % MODEL_RING_MAX].length = length;
		memcpy(ring->frames[ring->head % MODEL_RING_MAX].bytes, frame, length);
		ring->head++;
	} else {
		model.far->missed++;
	}
	spin_unlock(&ring->senders);
}

static void count_frame(void)
{
	uint64_t number = ++model.frames_sent;

	if (number == model.habits.hang_at)
		model.hung = true;
	if (number != model.habits.reset_at)
		return;
	model.dead = true;
	if (model.on_reset)
		model.on_reset(model.port_id, RTE_ETH_EVENT_INTR_RESET, NULL, NULL);
}

uint16_t model_transmit(void *queue, struct rte_mbuf **frames, uint16_t count)
{
	struct held_buffers *sent = &((struct model_queue *)queue)->sent;
	uint16_t taken = 0;

	if (!count || sent->count + count > model.habits.hoard)
		held_free(sent);
	for (; taken < count && !model.hung; taken++) {
		if (!model.dead && clock_now_ns() >= model.link_up_ns)
			put_on_wire(rte_pktmbuf_mtod(frames[taken], uint8_t *),
				    frames[taken]->data_len);
		sent->each[sent->count++] = frames[taken];
		count_frame();
	}
	return taken;
}

static bool is_due(struct model_queue *queue)
{
	uint64_t now_ns = clock_now_ns();

	if (now_ns < queue->next_frame_ns)
		return false;
	queue->next_frame_ns = now_ns + model.habits.pace_ns;
	return true;
}

/* As on a card, a frame is given up only for a buffer that takes its place. */
uint16_t model_receive(void *argument, struct rte_mbuf **frames, uint16_t capacity)
{
	struct model_queue *queue = argument;
	struct wire_ring *ring = queue->ring;
	uint16_t count = 0;

	for (; count < capacity && ring->tail != ring->head && !model.dead && is_due(queue);
	     count++) {
		struct rte_mbuf **posted = &queue->posted.each[ring->tail % queue->posted.count];
		struct rte_mbuf *fresh = rte_pktmbuf_alloc(queue->pool);
		uint32_t length = ring->frames[ring->tail % MODEL_RING_MAX].length;

		if (!fresh)
			break;
		frames[count] = *posted;
		*posted = fresh;
		memcpy(rte_pktmbuf_append(frames[count], length),
		       ring->frames[ring->tail % MODEL_RING_MAX].bytes, length);
		ring->tail++;
	}
	return count;
}
