/* SPDX-License-Identifier: BSD-3-Clause */
/* The single copy, with both ends of the link in one thread. */
#include <criterion/criterion.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "drivers/shm/copy_choice.h"
#include "drivers/shm/reference.h"
#include "drivers/shm/shm.h"
#include "stack/ipc/socket.h"

#define LENGTH 65536U

static struct link_tx *tx;
static struct link_rx *rx;
static struct frame frame;
static uint8_t *source;
static uint8_t target[LENGTH];

static void open_both(void)
{
	int connections[2];

	cr_assert_eq(host_pair(connections), 0);
	cr_assert_eq(shm_tx_open(&(struct shm_end){.connection = connections[0]}, 0, &tx), 0);
	cr_assert_eq(shm_rx_open(&(struct shm_end){.connection = connections[1]}, &rx), 0);
	source = mmap(NULL, LENGTH, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memset(source, 1, LENGTH);
}

TestSuite(references, .init = open_both);

static int refer(void)
{
	int error = tx->referrer->refer(tx, (uint8_t[sizeof(struct bth)]){0}, source, LENGTH);

	tx->ops->flush(tx, 0);
	return error;
}

static int32_t take_frame(void)
{
	cr_assert_eq(rx->ops->receive(rx, &frame, 1), 1);
	cr_assert_eq(frame.flags, FRAME_REFERS);
	return rx->fetcher->measure(rx->fetcher, &frame);
}

static void ask(void)
{
	cr_assert_eq(refer(), -EOPNOTSUPP);
	cr_assert_eq(take_frame(), 0);
	rx->ops->release(rx, 1);
}

static bool fetches(uint8_t expected)
{
	bool whole;

	cr_assert_eq(take_frame(), LENGTH);
	whole = rx->fetcher->fetch(rx->fetcher, &frame, target, LENGTH);
	cr_assert(!whole || (target[0] == expected && !memcmp(target, target + 1, LENGTH - 1)));
	return whole;
}

Test(references, a_recall_keeps_what_each_was_through_many_laps) {
	const unsigned int most = RING_BYTES / LENGTH;
	unsigned int sent = 0;

	ask();
	for (unsigned int read = 0; read < 100; read++) {
		for (; memset(source, (int)sent, LENGTH), !refer(); sent++)
			tx->referrer->recall(tx);
		cr_assert_eq(sent - read, most);
		cr_assert(fetches(read));
		rx->ops->release(rx, 1);
	}
}

Test(references, are_pending_until_released) {
	ask();
	cr_assert_not(tx->referrer->is_pending(tx));
	cr_assert_eq(refer(), 0);
	cr_assert(fetches(1));
	cr_assert(tx->referrer->is_pending(tx));
	rx->ops->release(rx, 1);
	cr_assert_not(tx->referrer->is_pending(tx));
}

Test(references, end_for_good_when_memory_cannot_be_fetched) {
	ask();
	cr_assert_eq(refer(), 0);
	mprotect(source, LENGTH, PROT_NONE);
	tx->referrer->recall(tx);
	cr_assert_not(fetches(1));
	cr_assert_null(rx->fetcher->fetch_aside(rx->fetcher, &frame, LENGTH));
	cr_assert_eq(refer(), -EOPNOTSUPP);
}

Test(references, give_nothing_of_a_process_that_does_not_map_the_ring) {
	ask();
	cr_assert_eq(refer(), 0);
	container_of(rx->fetcher, struct fetcher, link)->ring->token++;
	cr_assert_not(fetches(1));
	cr_assert_null(memchr(target, 1, LENGTH));
	cr_assert_eq(refer(), -EOPNOTSUPP);
}

Test(references, of_a_wrong_size_are_refused) {
	ask();
	cr_assert_eq(refer(), 0);
	cr_assert_eq(take_frame(), LENGTH);
	reference_in(frame.data)->length = LINK_REFER_MAX + 1;
	cr_assert_eq(rx->fetcher->measure(rx->fetcher, &frame), -1);
	frame.length = sizeof(struct bth);
	cr_assert_eq(rx->fetcher->measure(rx->fetcher, &frame), -1);
}

static void forbid_fetching_on_pain_of_death(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	cr_assert_eq(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
	cr_assert_eq(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
			   &(struct sock_fprog){ARRAY_SIZE(code), code}),
		     0);
}

Test(references, are_not_tried_under_a_seccomp_filter) {
	forbid_fetching_on_pain_of_death();
	ask();
	cr_assert_eq(refer(), -EOPNOTSUPP);
	cr_assert_eq(rx->ops->receive(rx, &frame, 1), 0);
}

Test(references, end_when_a_seccomp_filter_comes_later) {
	ask();
	cr_assert_eq(refer(), 0);
	forbid_fetching_on_pain_of_death();
	cr_assert_not(fetches(1));
	cr_assert_eq(refer(), -EOPNOTSUPP);
}

/* The share of 8 GiB that goes by reference, when a burst takes so long by each way. */
static double share_referred(struct copy_choice *choice, uint64_t ring_ns, uint64_t reference_ns)
{
	const unsigned int bursts = 131072;
	unsigned int referred = 0;
	bool refer = false;

	for (unsigned int i = 0; i < bursts; i++, referred += refer)
		refer = copy_choice_update(choice, refer, LENGTH,
					   choice->last_ns + (i % 100 ? 0 : SECOND) +
						   (refer ? reference_ns : ring_ns));
	return (double)referred / bursts;
}

Test(references, are_chosen_while_they_are_faster_whatever_the_pauses) {
	struct copy_choice choice = {0};

	cr_assert_gt(share_referred(&choice, 6000, 4000), 0.95);
	cr_assert_lt(share_referred(&choice, 6000, 9000), 0.05);
	cr_assert_gt(share_referred(&choice, 12000, 9000), 0.95);
	cr_assert_lt(share_referred(&(struct copy_choice){0}, 5000, 5000), 0.05);
}
