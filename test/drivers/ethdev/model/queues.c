/* SPDX-License-Identifier: BSD-3-Clause */
/* The model's rings, which take and give back mbufs as the vector paths of real drivers do. */
#include <net/ethernet.h>
#include <rte_hash_crc.h>

#include "stack/base/clock.h"
#include "stack/wire/envelope.h"
#include "test/drivers/ethdev/model/model.h"
#include "test/drivers/ethdev/model/sdk.h"

/* An untagged IPv4 frame has its addresses here, and then its UDP ports. */
#define HASHED_AT 26
#define HASHED_BYTES 12
#define REAPED_TOGETHER 32

static bool is_ipv4(const uint8_t *frame)
{
	return get16(frame + ETH_HLEN - ETHER_TYPE_LEN) == ETH_P_IP;
}

uint32_t model_rss_hash(const uint8_t *frame)
{
	uint64_t first;
	uint32_t last;

	_Static_assert(sizeof(first) + sizeof(last) == HASHED_BYTES, "both addresses and ports");
	if (!is_ipv4(frame))
		return 0;
	memcpy(&first, frame + HASHED_AT, sizeof(first));
	memcpy(&last, frame + HASHED_AT + sizeof(first), sizeof(last));
	return rte_hash_crc_4byte(last, rte_hash_crc_8byte(first, 0)) >> 8;
}

bool model_frame_is_roce(const uint8_t *frame)
{
	return is_ipv4(frame) && get16(frame + HASHED_AT + HASHED_BYTES - 2) == ROCE_UDP_PORT;
}

/* Frees as under RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE. */
void model_free_held(struct held_buffers *held, uint32_t keep)
{
	while (held->end - held->first > keep) {
		uint32_t at = held->first % MODEL_HELD_MAX;
		uint32_t count = MIN(held->end - held->first - keep, MODEL_HELD_MAX - at);

		rte_mempool_put_bulk(held->each[at]->pool, (void **)&held->each[at], count);
		held->first += count;
	}
}

static void hold(struct held_buffers *held, struct rte_mbuf **buffers, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		held->each[(held->end + i) % MODEL_HELD_MAX] = buffers[i];
	held->end += count;
}

static void count_frames(unsigned int count)
{
	uint64_t before = atomic_fetch_add(&model.frames_sent, count);

	if (model.habits.hang_at - before - 1 < count)
		model.hung = true;
	if (model.habits.reset_at - before - 1 < count) {
		model.dead = true;
		rte_eth_dev_callback_process(model.port, RTE_ETH_EVENT_INTR_RESET, NULL);
	}
}

static bool has_link(void)
{
	uint64_t up_ns = load_relaxed(&model.link_up_ns);

	if (up_ns && clock_now_ns() >= up_ns)
		model.link_up_ns = up_ns = 0;
	return !up_ns && !load_relaxed(&model.dead);
}

/* It reaps only when its ring is full, or in a burst of nothing. */
uint16_t model_transmit(void *argument, struct rte_mbuf **frames, uint16_t count)
{
	struct model_queue *queue = argument;
	struct held_buffers *sent = &queue->sent;

	if (!count || sent->end - sent->first + count > queue->sent_max)
		model_free_held(sent, count ? queue->sent_max - MAX(count, REAPED_TOGETHER) : 0);
	if (load_relaxed(&model.hung))
		return 0;
	if (has_link())
		model.cable->send(frames, count);
	hold(sent, frames, count);
	if (model.habits.hang_at | model.habits.reset_at | model.habits.rehash_at)
		count_frames(count);
	return count;
}

/* As on a card, a frame is given up only for a buffer that takes its place. */
uint16_t model_receive(void *argument, struct rte_mbuf **frames, uint16_t capacity)
{
	struct model_queue *queue = argument;
	struct held_buffers *posted = &queue->posted;
	struct rte_mbuf *fresh[LINK_BURST];
	unsigned int count = model.cable->waiting(queue->id);

	count = MIN(MIN(count, capacity), MIN(posted->end - posted->first, LINK_BURST));
	if (count && model.habits.pace_ns) {
		if (clock_now_ns() < queue->next_frame_ns)
			return 0;
		queue->next_frame_ns = clock_now_ns() + count * model.habits.pace_ns;
	}
	if (!count || load_relaxed(&model.dead) ||
	    rte_mempool_get_bulk(queue->pool, (void **)fresh, count))
		return 0;
	for (unsigned int i = 0; i < count; i++) {
		frames[i] = posted->each[(posted->first + i) % MODEL_HELD_MAX];
		frames[i]->data_off = RTE_PKTMBUF_HEADROOM;
		frames[i]->ol_flags = 0;
		rte_prefetch0(posted->each[(posted->first + count + i) % MODEL_HELD_MAX]);
	}
	model.cable->take(queue->id, frames, count);
	posted->first += count;
	hold(posted, fresh, count);
	return count;
}

int model_descriptor_status(void *queue, uint16_t offset)
{
	if (offset >= model.ring_size)
		return -EINVAL;
	return model.cable->waiting(((struct model_queue *)queue)->id) > offset
		       ? RTE_ETH_RX_DESC_DONE
		       : RTE_ETH_RX_DESC_AVAIL;
}
