/* SPDX-License-Identifier: BSD-3-Clause */
/* The calls of DPDK's that the model answers. It refuses them out of order, as a driver does. */
#include <err.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/next.h"
#include "test/drivers/ethdev/model/model.h"

struct model model;

static uint16_t queue_count;
static uint16_t ring_size;
static bool started;

static unsigned long read_habit(const char *name)
{
	const char *found = strstr(getenv("MODEL_NIC") ?: "", name);

	return found ? strtoul(found + strlen(name), NULL, 10) : 0;
}

static void plug_in(void)
{
	int fd = open(getenv("MODEL_WIRE") ?: "", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	struct wire_end *ends;

#define HABIT(name) .name = read_habit(#name "=")
	model.habits = (struct habits){HABIT(end),	HABIT(ring),	     HABIT(fill),
				       HABIT(hoard),	HABIT(no_padding),   HABIT(vlan_filter),
				       HABIT(mtu),	HABIT(link_ms),	     HABIT(pace_ns),
				       HABIT(reset_at), HABIT(reset_faults), HABIT(hang_at)};
	if (fd < 0 || ftruncate(fd, 2 * sizeof(*ends)))
		err(EXIT_FAILURE, "MODEL_WIRE");
	ends = mmap(NULL, 2 * sizeof(*ends), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	close(fd);
	model.near = &ends[model.habits.end];
	model.far = &ends[!model.habits.end];
}

int rte_eth_dev_info_get(uint16_t port_id, struct rte_eth_dev_info *dev_info)
{
	int error = NEXT(rte_eth_dev_info_get)(port_id, dev_info);

	if (!model.near)
		plug_in();
	dev_info->max_rx_queues = dev_info->max_tx_queues = MODEL_QUEUES;
	dev_info->flow_type_rss_offloads = RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP;
	dev_info->rx_offload_capa = model.habits.vlan_filter ? RTE_ETH_RX_OFFLOAD_VLAN_FILTER : 0;
	dev_info->max_mtu = model.habits.mtu ?: 9000;
	dev_info->max_rx_pktlen = dev_info->max_mtu + RTE_ETHER_HDR_LEN;
	return error;
}

int rte_eth_dev_configure(uint16_t port_id, uint16_t nb_rx_queue, uint16_t nb_tx_queue UNUSED,
			  const struct rte_eth_conf *eth_conf)
{
	if (started || (model.habits.mtu && eth_conf->rxmode.mtu > model.habits.mtu))
		return -EINVAL;
	model.port_id = port_id;
	queue_count = nb_rx_queue;
	model.near->takes_tags = !model.habits.vlan_filter;
	return 0;
}

int rte_eth_dev_adjust_nb_rx_tx_desc(uint16_t port_id UNUSED, uint16_t *nb_rx_desc,
				     uint16_t *nb_tx_desc UNUSED)
{
	*nb_rx_desc = MIN(*nb_rx_desc, model.habits.ring ?: MODEL_RING_MAX);
	return 0;
}

int rte_eth_rx_queue_setup(uint16_t port_id UNUSED, uint16_t rx_queue_id, uint16_t nb_rx_desc,
			   unsigned int socket_id UNUSED,
			   const struct rte_eth_rxconf *rx_conf UNUSED, struct rte_mempool *mb_pool)
{
	if (started || rx_queue_id >= queue_count)
		return -EINVAL;
	model.queues[rx_queue_id].pool = mb_pool;
	model.queues[rx_queue_id].ring = &model.near->rings[rx_queue_id];
	ring_size = nb_rx_desc;
	return 0;
}

int rte_eth_tx_queue_setup(uint16_t port_id UNUSED, uint16_t tx_queue_id,
			   uint16_t nb_tx_desc UNUSED, unsigned int socket_id UNUSED,
			   const struct rte_eth_txconf *tx_conf UNUSED)
{
	return started || tx_queue_id >= queue_count ? -EINVAL : 0;
}

/* Like vmxnet3, it starts with as many buffers as it can get. */
static void post_buffers(struct model_queue *queue)
{
	struct held_buffers *posted = &queue->posted;

	while (posted->count < ring_size * (model.habits.fill ?: 1) &&
	       (posted->each[posted->count] = rte_pktmbuf_alloc(queue->pool)))
		posted->count++;
	queue->ring->tail = queue->ring->head;
}

int rte_eth_dev_start(uint16_t port_id)
{
	static void *no_callbacks[MODEL_QUEUES];
	static void *queues[MODEL_QUEUES];

	for (unsigned int i = 0; i < MAX(queue_count, 1); i++) {
		if (!model.queues[i].pool)
			return -EINVAL;
		post_buffers(&model.queues[i]);
		queues[i] = &model.queues[i];
	}
	rte_eth_fp_ops[port_id] = (struct rte_eth_fp_ops){.rx_pkt_burst = model_receive,
							  .rxq = {queues, no_callbacks},
							  .tx_pkt_burst = model_transmit,
							  .txq = {queues, no_callbacks}};
	model.link_up_ns = clock_now_ns() + model.habits.link_ms * MILLISECOND;
	model.near->ring_size = ring_size;
	model.near->queue_count = queue_count;
	started = true;
	return 0;
}

/* A burst on the stopped port then crashes. */
int rte_eth_dev_stop(uint16_t port_id)
{
	rte_eth_fp_ops[port_id] = (struct rte_eth_fp_ops){0};
	model.near->queue_count = 0;
	for (unsigned int i = 0; i < queue_count; i++) {
		held_free(&model.queues[i].posted);
		held_free(&model.queues[i].sent);
	}
	model.hung = started = false;
	return 0;
}

/* A model that never asks for one has no reset, as most physical functions have none. */
int rte_eth_dev_reset(uint16_t port_id)
{
	if (!model.habits.reset_at)
		return -ENOTSUP;
	rte_eth_dev_stop(port_id);
	if (model.habits.reset_faults && model.habits.reset_faults--)
		return -EIO;
	for (; queue_count; queue_count--)
		model.queues[queue_count - 1].pool = NULL;
	model.dead = false;
	return 0;
}

int rte_eth_dev_callback_register(uint16_t port_id UNUSED, enum rte_eth_event_type event,
				  rte_eth_dev_cb_fn cb_fn, void *cb_arg UNUSED)
{
	if (event == RTE_ETH_EVENT_INTR_RESET)
		model.on_reset = cb_fn;
	return 0;
}

int rte_eth_dev_vlan_filter(uint16_t port_id UNUSED, uint16_t vlan_id UNUSED, int on)
{
	model.near->takes_tags = on;
	return 0;
}

int rte_eth_link_get_nowait(uint16_t port_id UNUSED, struct rte_eth_link *link)
{
	*link = (struct rte_eth_link){.link_speed = RTE_ETH_SPEED_NUM_100G,
				      .link_status = started && clock_now_ns() >= model.link_up_ns};
	return 0;
}

int rte_eth_stats_get(uint16_t port_id UNUSED, struct rte_eth_stats *stats)
{
	*stats = (struct rte_eth_stats){.imissed = model.near->missed};
	return 0;
}

int rte_eth_tx_done_cleanup(uint16_t port_id UNUSED, uint16_t queue_id UNUSED,
			    uint32_t free_cnt UNUSED)
{
	return -ENOTSUP;
}
