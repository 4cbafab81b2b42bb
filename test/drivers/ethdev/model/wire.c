/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A cable between the models of two processes. The data of every mbuf lies in a file that both have
 * mapped, and so does a buffer for each place in a ring. A frame crosses by two exchanges of
 * pointers: the sender's mbuf with its place in the ring, and that with the receiver's mbuf.
 */
#include <err.h>
#include <fcntl.h>
#include <net/ethernet.h>
#include <sys/mman.h>

#include "stack/base/spinlock.h"
#include "stack/wire/envelope.h"
#include "test/drivers/ethdev/model/model.h"

#define WIRE_BUFFERS 65536
#define WIRE_BUFFER_SIZE (RTE_PKTMBUF_HEADROOM + 5120)

/* What has arrived for one queue. A frame that finds it full is lost, as there are no pauses. */
struct wire_ring {
	CACHE_ALIGNED struct spinlock senders;
	_Atomic uint32_t head;
	CACHE_ALIGNED _Atomic uint32_t tail;
	struct wire_place {
		uint32_t buffer; /* 0 until its first use */
		uint16_t offset;
		uint16_t length;
	} places[MODEL_RING_MAX];
};

struct wire_end {
	_Atomic uint32_t queue_count; /* 0 while it is stopped */
	_Atomic uint32_t ring_size;
	_Atomic uint64_t missed;
	atomic_bool takes_tags;
	atomic_bool takes_roce;
	atomic_bool takes_the_rest;
	struct wire_ring rings[MODEL_QUEUES];
};

static struct wire_file {
	struct wire_end ends[2];
	_Atomic uint32_t buffers_given;
	CACHE_ALIGNED uint8_t buffers[WIRE_BUFFERS][WIRE_BUFFER_SIZE];
} * file;

static struct wire_end *near;
static struct wire_end *far;

static uint32_t new_buffer(void)
{
	uint32_t buffer = ++file->buffers_given;

	if (buffer >= WIRE_BUFFERS)
		errx(EXIT_FAILURE, "the wire has run out of buffers");
	return buffer;
}

static uint32_t buffer_of(const struct rte_mbuf *mbuf)
{
	return MIN(((uintptr_t)mbuf->buf_addr - (uintptr_t)file->buffers) / WIRE_BUFFER_SIZE,
		   WIRE_BUFFERS);
}

static void adopt_one(struct rte_mempool *pool UNUSED, void *argument UNUSED, void *object,
		      unsigned int index UNUSED)
{
	struct rte_mbuf *mbuf = object;

	if (buffer_of(mbuf) == WIRE_BUFFERS)
		mbuf->buf_addr = file->buffers[new_buffer()];
}

static void adopt(struct rte_mempool *pool)
{
	rte_mempool_obj_iter(pool, adopt_one, NULL);
}

static void exchange(struct rte_mbuf *mbuf, struct wire_place *place)
{
	uint32_t given = buffer_of(mbuf);

	mbuf->buf_addr = file->buffers[place->buffer ?: new_buffer()];
	place->buffer = given;
}

static void set_running(bool running)
{
	for (unsigned int i = 0; !near->queue_count && i < MODEL_QUEUES; i++)
		near->rings[i].tail = near->rings[i].head;
	near->ring_size = model.ring_size;
	near->takes_tags = model.takes_tags;
	near->takes_roce = !model.isolated || model.takes_roce;
	near->takes_the_rest = !model.isolated;
	near->queue_count = running ? model.queue_count : 0;
}

static bool gets_through(const uint8_t *frame, uint32_t length)
{
	if (model.habits.no_padding && length < ETH_ZLEN)
		return false;
	if (get16(frame + ETH_HLEN - ETHER_TYPE_LEN) == ETH_P_8021Q && !far->takes_tags)
		return false;
	return model_frame_is_roce(frame) ? far->takes_roce : far->takes_the_rest;
}

static void send_one(struct rte_mbuf *mbuf)
{
	const uint8_t *frame = rte_pktmbuf_mtod(mbuf, uint8_t *);
	uint32_t rehashes = model.habits.rehash_at ? model.frames_sent / model.habits.rehash_at : 0;
	uint32_t queue_count = far->queue_count;
	struct wire_ring *ring;

	if (!queue_count || !gets_through(frame, mbuf->data_len))
		return;
	ring = &far->rings[(model_rss_hash(frame) + rehashes) % queue_count];
	spin_lock(&ring->senders);
	if (ring->head - ring->tail < far->ring_size) {
		struct wire_place *place = &ring->places[ring->head % MODEL_RING_MAX];

		place->offset = mbuf->data_off;
		place->length = mbuf->data_len;
		exchange(mbuf, place);
		ring->head++;
	} else {
		far->missed++;
	}
	spin_unlock(&ring->senders);
}

static void send_all(struct rte_mbuf **frames, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		send_one(frames[i]);
}

static unsigned int waiting(unsigned int queue)
{
	return near->rings[queue].head - near->rings[queue].tail;
}

static void take(unsigned int queue, struct rte_mbuf **buffers, unsigned int count)
{
	struct wire_ring *ring = &near->rings[queue];

	for (unsigned int i = 0; i < count; i++) {
		struct wire_place *place = &ring->places[(ring->tail + i) % MODEL_RING_MAX];

		buffers[i]->data_off = place->offset;
		buffers[i]->pkt_len = buffers[i]->data_len = place->length;
		exchange(buffers[i], place);
	}
	ring->tail += count;
}

static uint64_t missed(void)
{
	return near->missed;
}

/* ThreadSanitizer cannot see a buffer pass between two lcores through the far end's process. */
void AnnotateBenignRaceSized(const char *source, int line, void *start, size_t size,
			     const char *name);

const struct cable *cable_to_wire(const char *path)
{
	static const struct cable cable = {adopt, set_running, send_all, waiting, take, missed};
	int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	if (fd < 0 || ftruncate(fd, sizeof(*file)))
		err(EXIT_FAILURE, "%s", path);
	file = mmap(NULL, sizeof(*file), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	close(fd);
#ifdef __SANITIZE_THREAD__
	AnnotateBenignRaceSized(__FILE__, __LINE__, file, sizeof(*file), "the wire");
#endif
	near = &file->ends[model.habits.end];
	far = &file->ends[!model.habits.end];
	return &cable;
}
