/* SPDX-License-Identifier: BSD-3-Clause */
/* A key reaches the pages that were registered, and never those that come to lie at their address.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "stack/base/compiler.h"
#include "stack/uroce.h"
#include "test/abi/verbs/probe.h"

#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

PROBE_SUITE(unmapping);

/* The C library's own function, as Python's ctypes finds it. */
static void *looked_up(const char *name)
{
	return made(dlsym(made(dlopen("libc.so.6", RTLD_LAZY)), name));
}

/* The same by that library's own dlsym(), so that no wrapper sees either the look-up or the call.
 */
static void *unseen(const char *name)
{
	__typeof__(&dlsym) find = looked_up("dlsym");

	return made(find(made(dlopen("libc.so.6", RTLD_LAZY)), name));
}

/* So that a test rests on the call that took the pages away, and on no later one. */
static void refill(uint8_t *address, size_t length)
{
	long (*call)(long number, ...) = unseen("syscall");

	gives(call(SYS_mmap, address, length, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0L),
	      (long)address);
}

static void by_munmap(uint8_t *address)
{
	succeeds(munmap(address, page));
	refill(address, page);
}

static void by_munmap_of_one_byte(uint8_t *address)
{
	succeeds((int)syscall(SYS_munmap, address, 1));
	refill(address, page);
}

static void by_fixed_mmap(uint8_t *address)
{
	cr_assert_eq(mmap(address, page, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0), address);
}

static void by_fixed_syscall(uint8_t *address)
{
	gives(syscall(SYS_mmap, address, page, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0L),
	      (long)address);
}

static void by_mmap_after_an_unseen_munmap(uint8_t *address)
{
	succeeds(((__typeof__(&munmap))unseen("munmap"))(address, page));
	cr_assert_eq(mmap(address, page, READ_WRITE, ANONYMOUS, -1, 0), address);
}

static void by_growing(uint8_t *address)
{
	void *moved = mremap(address, page, 2 * page, MREMAP_MAYMOVE);

	cr_assert(moved != MAP_FAILED && moved != address);
	refill(address, page);
}

static void by_moving_away(uint8_t *address)
{
	uint8_t *target = map_bytes(page);

	cr_assert_eq(mremap(address, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, target), target);
	refill(address, page);
}

static void by_moving_onto(uint8_t *address)
{
	cr_assert_eq(mremap(map_bytes(page), page, page, MREMAP_MAYMOVE | MREMAP_FIXED, address),
		     address);
}

static void by_shrinking(uint8_t *address)
{
	cr_assert_eq(mremap(address - page, 2 * page, page, 0), address - page);
	refill(address, page);
}

static void by_discarding(uint8_t *address)
{
	succeeds(madvise(address, page, MADV_DONTNEED));
}

static void by_discarding_after_a_look_up(uint8_t *address)
{
	succeeds(((__typeof__(&madvise))looked_up("madvise"))(address, page, MADV_DONTNEED));
}

static uint8_t *attach(void *address, size_t length, int flags)
{
	int id = shmget(IPC_PRIVATE, length, 0600);
	void *attached = shmat(id, address, flags);

	succeeds(shmctl(id, IPC_RMID, NULL));
	return made((intptr_t)attached == -1 ? NULL : attached);
}

static void by_attaching(uint8_t *address)
{
	attach(address, page, SHM_REMAP);
}

Test(unmapping, a_region_loses_just_the_page_that_went) {
	void (*const ways[])(uint8_t * address) = {
		by_munmap,
		by_munmap_of_one_byte,
		by_fixed_mmap,
		by_fixed_syscall,
		by_mmap_after_an_unseen_munmap,
		by_growing,
		by_moving_away,
		by_moving_onto,
		by_shrinking,
		by_discarding,
		by_discarding_after_a_look_up,
		by_attaching,
	};

	for (size_t i = 0; i < ARRAY_SIZE(ways); i++) {
		uint8_t *bytes = map_bytes(3 * page);
		uint32_t key = region_over(bytes + 8, 3 * page - 16)->rkey;
		uint32_t on_demand =
			made(ibv_reg_mr(pd, bytes, 3 * page, ACCESS_ALL | IBV_ACCESS_ON_DEMAND))
				->rkey;

		reaches(bytes + page, key);
		ways[i](bytes + page);
		cr_assert_not(probe_reach(bytes + page, key), "way %zu", i);
		misses(bytes + page - 7, key);
		misses(bytes + 2 * page - 1, key);
		reaches(bytes + page - 8, key);
		reaches(bytes + 2 * page, key);
		reaches(bytes + page, on_demand);
		reaches(bytes + page, region_over(bytes, 3 * page)->rkey);
	}
}

Test(unmapping, a_detached_segment_goes_whole) {
	uint8_t *bytes = attach(map_bytes(4 * page), 3 * page, SHM_REMAP);
	uint32_t key = region_over(bytes, 4 * page)->rkey;

	succeeds(mprotect(bytes + page, page, PROT_READ));
	gives(shmdt(bytes + page), -1);
	reaches(bytes + 2 * page, key);
	succeeds(shmdt(bytes));
	refill(bytes, 3 * page);
	misses(bytes, key);
	misses(bytes + 3 * page - 8, key);
	reaches(bytes + 3 * page, key);
}

/* The kernel tells of neither. The first look-up comes before any registration. */
Test(unmapping, so_does_one_that_goes_by_a_call_that_was_looked_up) {
	__typeof__(&shmdt) detach = looked_up("shmdt");

	for (int by_number = 0; by_number < 2; by_number++) {
		uint8_t *bytes = attach(map_bytes(page), page, SHM_REMAP);
		uint32_t key = region_over(bytes, page)->rkey;

		succeeds(by_number ? ((__typeof__(&syscall))looked_up("syscall"))(SYS_shmdt, bytes)
				   : detach(bytes));
		cr_assert_eq(((__typeof__(&mmap))unseen("mmap"))(bytes, page, READ_WRITE,
								 ANONYMOUS | MAP_FIXED, -1, 0),
			     bytes);
		misses(bytes, key);
	}
}

static struct ibv_mr *left_behind;

static void fill_the_hole(void)
{
	pair_create(&prober, &probed);
	refill(left_behind->addr, page);
	_exit(probe_reach(left_behind->addr, left_behind->rkey));
}

Test(unmapping, a_child_loses_the_pages_that_it_did_not_inherit) {
	left_behind = region_over(map_bytes(page), page);
	succeeds(madvise(left_behind->addr, page, MADV_DONTFORK));
	gives(status_of_child(fill_the_hole), 0);
	reaches(left_behind->addr, left_behind->rkey);
}

Test(unmapping, also_behind_a_hole) {
	uint8_t *bytes = attach(map_bytes(3 * page), 3 * page, SHM_REMAP);
	uint32_t key = region_over(bytes + 2 * page, page)->rkey;

	succeeds(munmap(bytes + page, page));
	succeeds(shmdt(bytes));
	refill(bytes, 3 * page);
	misses(bytes + 2 * page, key);
}

Test(unmapping, a_page_of_a_file_that_is_put_in_anothers_place_is_not_reached) {
	uint8_t *bytes = mmap(NULL, 2 * page, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	uint32_t key = region_over(bytes, 2 * page)->rkey;
	bool replaced = !remap_file_pages(bytes, page, 0, 1, 0);

	cr_assert_eq(probe_reach(bytes, key), !replaced);
	reaches(bytes + page, key);
}

/* Older kernels refuse both, and the page then stays. */
Test(unmapping, newer_ways_to_discard_are_seen) {
	const int install_guard = 102, remove_guard = 103;
	uint8_t *bytes = map_bytes(3 * page);
	uint32_t key = region_over(bytes, 3 * page)->rkey;
	bool guarded = !madvise(bytes, page, install_guard) && !madvise(bytes, page, remove_guard);
	bool discarded =
		process_madvise((int)syscall(SYS_pidfd_open, getpid(), 0),
				&(struct iovec){bytes + page, page}, 1, MADV_DONTNEED, 0) > 0;

	cr_assert_eq(probe_reach(bytes, key), !guarded);
	cr_assert_eq(probe_reach(bytes + page, key), !discarded);
	reaches(bytes + 2 * page, key);
}

Test(unmapping, what_lay_above_a_lowered_break_goes) {
	for (int way = 0; way < 3; way++) {
		__typeof__(&brk) set_break = way == 2 ? looked_up("brk") : (void *)brk;
		uint8_t *old = sbrk((intptr_t)(3 * page));
		uint8_t *bytes = old + (-(uintptr_t)old & (page - 1));
		uint8_t *end = sbrk(0);
		uint32_t key = region_over(bytes, 2 * page)->rkey;

		cr_assert_eq(sbrk(0), end);
		succeeds(brk(NULL));
		reaches(bytes + page, key);
		if (way)
			succeeds(set_break(bytes + 8));
		else
			sbrk(bytes + 8 - end);
		succeeds(set_break(end));
		reaches(bytes + page - 8, key);
		misses(bytes + page, key);
	}
}

Test(unmapping, calls_that_leave_the_pages_leave_the_key) {
	uint8_t *bytes = map_bytes(3 * page);
	uint32_t key = region_over(bytes, page)->rkey;

	gives(munmap(bytes + 1, page), -1);
	cr_assert_eq(mmap(bytes, page, READ_WRITE, MAP_PRIVATE | MAP_FIXED, -1, 0), MAP_FAILED);
	gives(errno, EBADF);
	cr_assert_eq(mmap(bytes, page, READ_WRITE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
		     MAP_FAILED);
	cr_assert_neq(mmap(bytes, page, READ_WRITE, ANONYMOUS, -1, 0), bytes);
	cr_assert_eq(mremap(bytes, page, 2 * page, 0), MAP_FAILED);
	cr_assert_eq(mremap(bytes, page, (size_t)1 << 60, MREMAP_MAYMOVE), MAP_FAILED);
	cr_assert_eq(mremap(bytes, 3 * page, page, MREMAP_MAYMOVE), bytes);
	cr_assert_eq(mremap(bytes, page, 2 * page, MREMAP_MAYMOVE), bytes);
	succeeds(madvise(bytes, page, MADV_WILLNEED));
	succeeds(mprotect(bytes, page, PROT_NONE));
	succeeds(mprotect(bytes, page, READ_WRITE));
	reaches(bytes, key);
}

Test(unmapping, shared_pages_outlast_advice_until_they_are_removed) {
	uint8_t *bytes = map_bytes(3 * page);
	uint8_t *shared =
		mmap(bytes + page, page, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	uint32_t key = region_over(bytes, 3 * page)->rkey;

	succeeds(madvise(bytes, 3 * page, MADV_DONTNEED));
	misses(bytes, key);
	reaches(shared, key);
	misses(bytes + 2 * page, key);
	succeeds(madvise(shared, page, MADV_REMOVE));
	misses(shared, key);
}

Test(unmapping, local_keys_and_atomics_are_refused_too) {
	struct end stale = probed;

	stale.buffer = map_bytes(page);
	stale.mr = region_over(stale.buffer, page);
	by_fixed_mmap(stale.buffer);
	succeeds(post_send(&stale, 0, 8));
	gives(next_completion(stale.cq).status, IBV_WC_LOC_PROT_ERR);
	probe_mend();
	succeeds(post_receive(&stale, 0, 8));
	succeeds(post_send(&prober, 0, 8));
	gives(next_completion(stale.cq).status, IBV_WC_LOC_PROT_ERR);
	gives(next_completion(prober.cq).status, IBV_WC_REM_OP_ERR);
	probe_mend();
	gives(transfer(&stale, IBV_WR_RDMA_READ, 8, (uintptr_t)prober.buffer, prober.mr->rkey),
	      IBV_WC_LOC_PROT_ERR);
	probe_mend();
	struct ibv_sge sge = sge_of(&prober, 0, 8);

	succeeds(post(prober.qp, (struct ibv_send_wr){.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
						      .sg_list = &sge,
						      .wr.atomic = {(uintptr_t)stale.buffer, 1, 0,
								    stale.mr->rkey}}));
	gives(next_completion(prober.cq).status, IBV_WC_REM_ACCESS_ERR);
	gives(stale.buffer[0], 0);
}

Test(unmapping, a_window_loses_what_its_region_does) {
	uint8_t *bytes = map_bytes(3 * page);
	struct ibv_mw *mw = made(ibv_alloc_mw(pd, IBV_MW_TYPE_1));
	struct ibv_mw_bind bind = {
		0,
		IBV_SEND_SIGNALED,
		{region_over(bytes, 3 * page), (uintptr_t)bytes + page, 2 * page, ACCESS_ALL}};

	succeeds(ibv_bind_mw(probed.qp, mw, &bind));
	next_success(probed.cq, IBV_WC_BIND_MW);
	reaches(bytes + 2 * page, mw->rkey);
	by_munmap(bytes + 2 * page);
	reaches(bytes + 2 * page - 8, mw->rkey);
	misses(bytes + 2 * page, mw->rkey);
}

Test(unmapping, a_page_list_loses_a_page_wherever_it_is_listed) {
	uint8_t *bytes = map_bytes(3 * page);
	void *pages[] = {bytes + page, bytes + 2 * page, bytes, bytes + 2 * page};
	uint32_t key =
		made(uroce_reg_pages(pd, pages, 4, page, 16, 4 * page - 32, 16, ACCESS_ALL))->rkey;

	by_munmap(bytes + 2 * page);
	for (size_t i = 0; i < ARRAY_SIZE(pages); i++)
		gives(probe(IBV_WR_RDMA_WRITE, (void *)(i * page + 16), 8, key),
		      i % 2 ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS);
	gives(bytes[2 * page + 16], 0);
}

Test(unmapping, only_a_new_range_revives_a_key) {
	uint8_t *bytes = map_bytes(page);
	struct ibv_mr *mr = region_over(bytes, page);

	by_munmap(bytes);
	gives(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ACCESS_ALL),
	      IBV_REREG_MR_ERR_INPUT);
	misses(bytes, mr->rkey);
	succeeds(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, bytes, page, 0));
	reaches(bytes, mr->rkey);
	by_munmap(bytes);
	misses(bytes, mr->rkey);
}

static struct ibv_mr *inherited;

static void lose_in_child(void)
{
	pair_create(&prober, &probed);
	reaches(inherited->addr, inherited->rkey);
	by_munmap(inherited->addr);
	misses(inherited->addr, inherited->rkey);
}

Test(unmapping, a_child_loses_only_its_own_pages) {
	inherited = region_over(map_bytes(page), page);
	succeeds(status_of_child(lose_in_child));
	reaches(inherited->addr, inherited->rkey);
}

static _Atomic uint32_t contested_key;
static atomic_uint writes;
static atomic_bool finished;
static uint8_t *contested;

static void *write_on(void *argument UNUSED)
{
	while (!finished) {
		probe(IBV_WR_RDMA_WRITE, contested, BUFFER_BYTES, contested_key);
		writes++;
	}
	return NULL;
}

static void await_writes(unsigned int count)
{
	for (unsigned int start = writes; writes - start < count;)
		sched_yield();
}

Test(unmapping, a_copy_under_way_never_lands_in_the_next_mapping) {
	pthread_t writer;

	contested = map_bytes(BUFFER_BYTES);
	succeeds(pthread_create(&writer, NULL, write_on, NULL));
	for (int round = 0; round < 100; round++) {
		struct ibv_mr *mr = region_over(contested, BUFFER_BYTES);

		contested_key = mr->rkey;
		await_writes(2);
		usleep(round);
		cr_assert_eq(
			mmap(contested, BUFFER_BYTES, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0),
			contested);
		await_writes(1);
		cr_assert_null(memchr(contested, PROBE_BYTE, BUFFER_BYTES));
		succeeds(ibv_dereg_mr(mr));
	}
	finished = true;
	succeeds(pthread_join(writer, NULL));
}

/* Registration caches patch the function that they find, and need the one that malloc calls. */
Test(unmapping, a_look_up_by_name_finds_the_c_librarys_functions) {
	const char *const names[] = {"munmap", "mremap", "madvise", "shmdt", "brk", "sbrk"};
	void *ours = made(dlopen("liburoce.so", RTLD_LAZY | RTLD_NOLOAD));

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		cr_assert_eq(dlsym(ours, names[i]), unseen(names[i]), "%s", names[i]);
}
