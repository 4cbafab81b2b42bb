/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Both ends of a shared ring, while a third party scribbles on it. Neither is led outside its
 * mapping, and until the first scribble every frame arrives whole and in order.
 */
#include <sanitizer/asan_interface.h>
#include <string.h>

#include "drivers/shm/ring.h"
#include "drivers/shm/shm.h"
#include "stack/base/clock.h"
#include "stack/ipc/socket.h"
#include "test/fuzz/input.h"

#define FRAMES_MAX 4096
#define BYTES_END (offsetof(struct ring, bytes) + RING_BYTES + RING_SLACK)

/* The linker's --wrap shows us where each end has the ring, which ASan does not watch. */
struct ring *__real_ring_map(int fd);
struct ring *__wrap_ring_map(int fd);

static struct link_tx *tx;
static struct link_rx *rx;
static struct {
	uint8_t *mappings[2]; /* the writer's, and the reader's */
	size_t reached[2];    /* the end of the last frame that each has had */
	unsigned int mapped;
	uint16_t lengths[FRAMES_MAX];
	uint32_t written;
	uint32_t read;
	uint64_t now_ns;
	bool spoiled;
} model;

struct ring *__wrap_ring_map(int fd)
{
	struct ring *ring = __real_ring_map(fd);

	model.mappings[model.mapped++] = (uint8_t *)ring;
	return ring;
}

static bool is_inside(unsigned int end, const uint8_t *frame, uint32_t length)
{
	size_t offset = (uintptr_t)frame - (uintptr_t)model.mappings[end];

	if (offset < offsetof(struct ring, bytes) || offset > BYTES_END - length)
		return false;
	model.reached[end] = offset + length;
	return true;
}

static void write_frames(void)
{
	uint32_t length = 1 + (draw(2) ? draw(FRAME_MAX) : draw(128));

	for (unsigned int left = 1U << draw(9); left && model.written < FRAMES_MAX; left--) {
		uint8_t *frame = tx->ops->reserve(tx, length, 0);

		if (!frame)
			return;
		if (!is_inside(0, frame, length)) {
			demand(!strcmp(__asan_locate_address(frame, NULL, 0, NULL, NULL), "heap"));
			model.spoiled = true; /* the reader seems stopped, so it is discarded */
		}
		frame[0] = frame[length - 1] = model.written | 1;
		if (left == 1 && rarely())
			tx->ops->cancel(tx);
		else
			model.lengths[model.written++] = length;
	}
}

static void flush(void)
{
	model.now_ns += MICROSECOND << draw(20);
	tx->ops->flush(tx, model.now_ns);
}

static void check_frame(const struct frame *frame, uint32_t number)
{
	demand(frame->length <= FRAME_MAX && is_inside(1, frame->data, frame->length));
	demand(model.spoiled || (number < model.written && frame->length == model.lengths[number] &&
				 frame->data[0] == (uint8_t)(number | 1) &&
				 frame->data[frame->length - 1] == frame->data[0]));
}

static void read_frames(void)
{
	unsigned int capacity = LINK_BURST - draw(LINK_BURST);
	unsigned int kept = draw(4);

	for (unsigned int left = 1U << draw(5); left; left--) {
		struct frame frames[LINK_BURST];
		unsigned int count = rx->ops->receive(rx, frames, capacity);

		demand(count <= capacity);
		if (!count)
			return;
		for (unsigned int i = 0; i < count; i++)
			check_frame(&frames[i], model.read + i);
		count -= MIN(count, kept);
		rx->ops->release(rx, count);
		model.read += count;
	}
}

static void doze(void)
{
	rx->ops->arm(rx, DOORBELL_ALWAYS);
	demand(rx->ops->woken(rx) || model.spoiled);
}

/* Words matter where an end is about to look: its own place, the controls, the ring's end. */
static void scribble(void)
{
	const size_t places[] = {model.reached[1], model.reached[0], 0, BYTES_END - 8192};
	size_t offset = draw_from(places);
	unsigned int words = 1U << draw(12);
	uint32_t word = draw_bytes(4);

	offset = (offset & ~3UL) + 4 * draw(256);
	for (; words && offset + sizeof(word) <= sizeof(struct ring); words--, offset += 4)
		memcpy(model.mappings[0] + offset, &word, sizeof(word));
	model.spoiled = true;
}

void target_prepare(void)
{
}

void target_run(void)
{
	static void (*const moves[])(void) = {write_frames, flush, read_frames, scribble, doze};
	int ends[2];

	memset(&model, 0, sizeof(model));
	demand(!host_pair(ends));
	demand(!shm_tx_open(&(struct shm_end){.connection = ends[0]}, 0, &tx));
	demand(!shm_rx_open(&(struct shm_end){.connection = ends[1]}, &rx));
	while (input_left())
		draw_from(moves)();
	tx->ops->close(tx);
	rx->ops->close(rx);
}
