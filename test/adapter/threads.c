/* SPDX-License-Identifier: BSD-3-Clause */
/* The adapter with its real threads: lent engines and pinned ones. */
#include <criterion/criterion.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "test/adapter/pair.h"

#define THREADS 3
#define WRITES 300

TestSuite(threads, .timeout = TEST_SECONDS);

/* Every thread posts to one queue pair, and takes whichever completion comes. */
static void *share_a_pair(void *argument)
{
	struct pair *shared = argument;

	for (int i = 0; i < WRITES; i++) {
		struct pair *own = i % 50 ? NULL : pair_open();

		if (pair_write(shared, 9000, shared->region->key) || pair_wait(shared))
			return "a write failed";
		if (own && (pair_write(own, 8, own->region->key) || pair_wait(own)))
			return "a new pair failed";
		if (own)
			pair_close(own);
	}
	return NULL;
}

static void post_from_many_threads(void)
{
	struct pair *pair = pair_open();
	pthread_t threads[THREADS];
	struct ibv_wc extra;

	memset(pair->memory[0], 7, PAIR_MEMORY);
	for (size_t i = 0; i < THREADS; i++)
		pthread_create(&threads[i], NULL, share_a_pair, pair);
	for (size_t i = 0; i < THREADS; i++) {
		void *failure;

		pthread_join(threads[i], &failure);
		cr_assert_null(failure, "%s", (char *)failure);
	}
	cr_assert_eq(cq_poll(pair->cq, 1, &extra, NULL), 0);
	cr_assert_eq(cq_destroy(pair->cq), -EBUSY);
	cr_assert_eq(pd_destroy(pair->pd), -EBUSY);
	cr_assert_eq(qp_modify(pair->qps[1], &(struct ibv_qp_attr){0}, IBV_QP_STATE), 0);
	cr_assert_arr_eq(pair->memory[1], pair->memory[0], 9000);
	pair_close(pair);
}

Test(threads, many_threads_share_an_inline_engine) {
	post_from_many_threads();
}

Test(threads, many_threads_share_two_pinned_engines, .init = use_lcores) {
	cpu_set_t before;
	cpu_set_t after;

	sched_getaffinity(0, sizeof(before), &before);
	post_from_many_threads();
	sched_getaffinity(0, sizeof(after), &after);
	cr_assert(CPU_EQUAL(&before, &after));
	cr_assert(engines_are_pinned());
}

/* cq_take() never runs the engine, and nothing says that the thread will sleep. */
Test(threads, requests_complete_while_the_application_sleeps) {
	struct pair *pair = pair_open();
	struct ibv_wc completion;

	for (useconds_t pause_us = 0; pause_us <= 40000; pause_us += 20000) {
		usleep(pause_us);
		for (int i = 0; i < PAIR_DEPTH; i++)
			cr_assert_eq(pair_write(pair, PAIR_MEMORY, pair->region->key), 0);
		for (int done = 0; done < PAIR_DEPTH; usleep(100))
			done += cq_take(pair->cq, 1, &completion, NULL);
		cr_assert_eq(completion.status, IBV_WC_SUCCESS);
	}
	cr_assert_eq(adapter_counter(COUNTER_RESENT_PACKETS), 0);
	pair_close(pair);
}

static void *post_when_cancelled(void *argument)
{
	struct pair *pair = argument;

	pthread_cancel(pthread_self());
	pair_write(pair, 8, pair->region->key);
	pthread_testcancel();
	return NULL;
}

/* After a rest the post rings a doorbell, and that system call is a cancellation point. */
Test(threads, a_cancelled_thread_does_not_take_the_engine_with_it, .timeout = TEST_SECONDS) {
	struct pair *pair = pair_open();
	pthread_t thread;
	void *result;

	adapter_rest();
	pthread_create(&thread, NULL, post_when_cancelled, pair);
	pthread_join(thread, &result);
	cr_assert_eq(result, PTHREAD_CANCELED);
	cr_assert_eq(pair_wait(pair), IBV_WC_SUCCESS);
	pair_close(pair);
}

/* WRITEs are landing on another thread at the moment that the key is taken away. */
Test(threads, memory_is_never_touched_once_it_is_deregistered, .init = use_lcores) {
	static const uint8_t zeros[PAIR_MEMORY];
	static uint8_t target[PAIR_MEMORY];
	struct region_layout layout = {
		.address = target,
		.length = sizeof(target),
		.iova = PAIR_MEMORY,
		.access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
	};

	for (int round = 0; round < 20; round++) {
		struct pair *pair = pair_open();
		struct region *region;
		uint32_t key;
		int status;

		memset(pair->memory[0], 7, PAIR_MEMORY);
		cr_assert_eq(region_create(pair->pd, &layout, &region), 0);
		key = region->key;
		for (int i = 0; i < PAIR_DEPTH; i++)
			cr_assert_eq(pair_write(pair, PAIR_MEMORY, key), 0);
		cr_assert_eq(pair_wait(pair), IBV_WC_SUCCESS);
		cr_assert_eq(region_destroy(region), 0);
		memset(target, 0, sizeof(target));
		cr_assert_eq(pair_write(pair, PAIR_MEMORY, key), 0);
		while ((status = pair_wait(pair)) == IBV_WC_SUCCESS)
			;
		cr_assert_eq(status, IBV_WC_REM_ACCESS_ERR);
		cr_assert_eq(memcmp(target, zeros, sizeof(target)), 0);
		pair_close(pair);
	}
	cr_assert(engines_are_pinned());
}
