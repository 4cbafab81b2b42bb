/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What one queue pair costs another. Each measurement prints its figure and then its baseline,
 * which are taken in alternate slices of time where they can be.
 *
 *   bench_queues GID-INDEX
 *       The server.
 *   bench_queues GID-INDEX ADDRESS beside
 *       The 99th percentile of 8 B SENDs, in us one way: beside 64 KiB WRITEs, and alone. Then the
 *       Gb/s of those WRITEs: beside the SENDs, and alone.
 *   bench_queues GID-INDEX ADDRESS active N LIST
 *       Million 8 B WRITEs a second, in lists of that length, dealt to N queue pairs and to 8.
 *   bench_queues GID-INDEX ADDRESS idle N
 *       The median us one way, with N more queue pairs and without. Then the heap bytes of each.
 */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench/queues/end.h"
#include "bench/verbs/stock.h"
#include "stack/base/clock.h"

#define SMALL 8
#define SLICE_NS (20 * MILLISECOND)
#define SLICES 10
#define SAMPLES_MAX (1 << 21)
#define BULK_POSTS 32
#define FEW_PAIRS 8
#define POLL_BATCH 32

/* Pair 0 carries the SENDs. One of no bytes has the server read an order from the socket. */
struct order {
	uint32_t pairs; /* 0 to end */
	uint32_t depth;
};

struct samples {
	uint32_t count;
	uint32_t ns[SAMPLES_MAX];
};

static struct end end;
static struct samples loaded;
static struct samples unloaded;
static uint32_t writes_posted;
static uint64_t writes_done;

/* Returns the length of a message that has arrived, or -1. */
static int take_completions(void)
{
	struct ibv_wc completions[POLL_BATCH];
	int length = -1;

	for (int i = 0, taken = end_poll(&end, completions, POLL_BATCH); i < taken; i++) {
		if (completions[i].opcode == IBV_WC_RECV) {
			length = (int)completions[i].byte_len;
			end_post_receive(&end);
		} else if (completions[i].opcode == IBV_WC_RDMA_WRITE) {
			writes_posted -= completions[i].wr_id;
			writes_done += completions[i].wr_id;
		}
	}
	return length;
}

static void serve(void)
{
	for (struct order order = {.pairs = 1}; order.pairs;) {
		int length = take_completions();

		if (length >= 0)
			end_post(&end, 0, IBV_WR_SEND, length, 1);
		if (!length) {
			end_hear(&end, &order, sizeof(order));
			end_add_pairs(&end, order.pairs, order.depth);
		}
	}
}

static void give_order(struct order order)
{
	end_post(&end, 0, IBV_WR_SEND, 0, 1);
	while (take_completions())
		;
	end_tell(&end, &order, sizeof(order));
	end_add_pairs(&end, order.pairs, order.depth);
}

static void finish_writes(void)
{
	while (writes_posted)
		take_completions();
}

/* Meanwhile it keeps `bulk_posts` WRITEs posted on pair 1. */
static void time_round_trips(struct samples *samples, uint32_t bulk_posts)
{
	uint64_t now_ns = clock_now_ns();

	for (uint64_t end_ns = now_ns + SLICE_NS;
	     now_ns < end_ns && samples->count < SAMPLES_MAX;) {
		uint64_t start_ns = now_ns;

		end_post(&end, 0, IBV_WR_SEND, SMALL, 1);
		do
			for (; writes_posted < bulk_posts; writes_posted++)
				end_post(&end, 1, IBV_WR_RDMA_WRITE, END_MEMORY, 1);
		while (take_completions() < 0);
		now_ns = clock_now_ns();
		samples->ns[samples->count++] = now_ns - start_ns;
	}
	finish_writes();
}

static int compare(const void *a, const void *b)
{
	return (*(const uint32_t *)a > *(const uint32_t *)b) -
	       (*(const uint32_t *)a < *(const uint32_t *)b);
}

static double one_way_us(struct samples *samples, uint32_t percentile)
{
	uint32_t place = samples->count * percentile / 100;

	qsort(samples->ns, samples->count, sizeof(samples->ns[0]), compare);
	return samples->ns[place] / 2.0 / MICROSECOND;
}

static void write_alone(void)
{
	for (uint64_t end_ns = clock_now_ns() + SLICE_NS; clock_now_ns() < end_ns;) {
		for (; writes_posted < BULK_POSTS; writes_posted++)
			end_post(&end, 1, IBV_WR_RDMA_WRITE, END_MEMORY, 1);
		take_completions();
	}
	finish_writes();
}

static void write_beside(void)
{
	time_round_trips(&loaded, BULK_POSTS);
}

static double gigabits_of(void (*slice)(void))
{
	uint64_t start_ns = clock_now_ns();

	writes_done = 0;
	slice();
	return (double)writes_done * END_MEMORY * 8 / (double)(clock_now_ns() - start_ns);
}

/* Bulk goes on yielding for a while after the last SEND, so its first slice alone does not count.
 */
static void measure_beside(void)
{
	double beside = 0;
	double alone = 0;

	give_order((struct order){1, BULK_POSTS});
	for (int slice = 0; slice < SLICES; slice++) {
		time_round_trips(&unloaded, 0);
		beside += gigabits_of(write_beside) / SLICES;
		write_alone();
		alone += gigabits_of(write_alone) / SLICES;
	}
	printf("%f %f %f %f\n", one_way_us(&loaded, 99), one_way_us(&unloaded, 99), beside, alone);
}

/* Returns millions a second. However many the pairs, the same number of WRITEs is in flight. */
static double write_in_turn(uint32_t pairs, uint32_t list)
{
	uint64_t start_ns = clock_now_ns();
	uint32_t pair = 0;

	writes_done = 0;
	do {
		for (int round = 0; round < 64; round++) {
			for (; writes_posted + list <= END_POSTS_MAX; writes_posted += list) {
				end_post(&end, pair + 1, IBV_WR_RDMA_WRITE, SMALL, list);
				pair = pair + 1 < pairs ? pair + 1 : 0;
			}
			take_completions();
		}
	} while (clock_now_ns() - start_ns < SLICE_NS);
	finish_writes();
	return (double)writes_done * MICROSECOND / (double)(clock_now_ns() - start_ns);
}

static void measure_active(uint32_t pairs, uint32_t list)
{
	double many = 0;
	double few = 0;

	give_order((struct order){FEW_PAIRS, END_POSTS_MAX});
	give_order((struct order){pairs - FEW_PAIRS, 2 * list});
	for (int slice = 0; slice < 3; slice++)
		write_in_turn(pairs, list);
	for (int slice = 0; slice < SLICES; slice++) {
		many += write_in_turn(pairs, list) / SLICES;
		few += write_in_turn(FEW_PAIRS, list) / SLICES;
	}
	printf("%f %f\n", many, few);
}

static size_t heap_bytes(void)
{
	struct mallinfo2 heap = mallinfo2();

	return heap.uordblks + heap.hblkhd;
}

/* The idle pairs have queues of one request each, which the figure includes. */
static void measure_idle(uint32_t pairs)
{
	size_t before = heap_bytes();

	for (int slice = 0; slice < SLICES / 2; slice++)
		time_round_trips(&unloaded, 0);
	give_order((struct order){pairs, 1});
	for (int slice = 0; slice < SLICES / 2; slice++)
		time_round_trips(&loaded, 0);
	before = heap_bytes() - before;
	printf("%f %f %zu\n", one_way_us(&loaded, 50), one_way_us(&unloaded, 50), before / pairs);
}

int main(int argc, char **argv)
{
	const long pairs_max = 1000000;

	if (argc < 2 || argc == 3)
		errx(2, "give GID-INDEX [ADDRESS beside | ADDRESS active N LIST | ADDRESS idle N]");
	end_open(&end, (int)number(argv[1], 0, UINT8_MAX), argv[2]);
	end_add_pairs(&end, 1, END_POSTS_MAX);
	end_post_receive(&end);
	if (argc == 2) {
		serve();
		return 0;
	}
	if (argc == 4 && !strcmp(argv[3], "beside"))
		measure_beside();
	else if (argc == 6 && !strcmp(argv[3], "active"))
		measure_active(number(argv[4], END_POSTS_MAX, pairs_max),
			       number(argv[5], 1, END_POSTS_MAX / FEW_PAIRS));
	else if (argc == 5 && !strcmp(argv[3], "idle"))
		measure_idle(number(argv[4], 1, pairs_max));
	else
		errx(2, "'%s' is not beside, active N LIST or idle N", argv[3]);
	give_order((struct order){0});
	return 0;
}
