/* SPDX-License-Identifier: BSD-3-Clause */
/* Regions and windows. Nothing here assumes the host's page size. */
#include <sys/mman.h>
#include <unistd.h>

#include "stack/uroce.h"
#include "test/abi/verbs/rig.h"

#define IOVA (UINT64_C(7) << 40)

RIG_SUITE(memory);

static size_t host_page(void)
{
	return (size_t)sysconf(_SC_PAGESIZE);
}

/* An error ends a connection, so each try has its own. */
static enum ibv_wc_status try_remote(enum ibv_wr_opcode opcode, uint64_t address, uint32_t rkey)
{
	struct end a, b;

	pair_create(&a, &b);
	memset(a.buffer, 0x5a, 8);
	return transfer(&a, opcode, 8, address, rkey);
}

Test(memory, unmapped_or_read_only_memory_is_refused_as_on_hardware) {
	size_t page = host_page();
	uint8_t *bytes = map_bytes(3 * page);

	succeeds(mprotect(bytes, page, PROT_READ));
	succeeds(munmap(bytes + 2 * page, page));
	refused(ibv_reg_mr(pd, bytes + page, page + 1, 0), EFAULT);
	refused(ibv_reg_mr(pd, bytes, 2 * page, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	refused(ibv_reg_mr(pd, NULL, 8, 0), EFAULT);
	made(ibv_reg_mr(pd, bytes, 2 * page, IBV_ACCESS_REMOTE_READ));
	refused(ibv_reg_mr(pd, bytes + page, page, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	made(ibv_reg_mr(pd, bytes + page, page, ACCESS_ALL | IBV_ACCESS_RELAXED_ORDERING));
}

Test(memory, memory_that_has_gone_gives_an_access_error) {
	uint8_t *bytes = map_bytes(host_page());
	struct ibv_mr *mr = made(ibv_reg_mr(pd, bytes, host_page(), ACCESS_ALL));
	struct end ends[4][2];

	/* Made first, so that nothing else is mapped into the hole. */
	for (int i = 0; i < 4; i++)
		pair_create(&ends[i][0], &ends[i][1]);
	succeeds(munmap(bytes, host_page()));
	gives(transfer(ends[0], IBV_WR_RDMA_WRITE, 8, (uintptr_t)bytes, mr->rkey),
	      IBV_WC_REM_ACCESS_ERR);
	expect_event(IBV_EVENT_QP_ACCESS_ERR, ends[0][1].qp);
	gives(transfer(ends[1], IBV_WR_RDMA_READ, 8, (uintptr_t)bytes, mr->rkey),
	      IBV_WC_REM_ACCESS_ERR);

	struct ibv_sge sge = sge_of(ends[2], 0, 8);

	succeeds(post(ends[2]->qp,
		      (struct ibv_send_wr){.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
					   .sg_list = &sge,
					   .wr.atomic = {(uintptr_t)bytes, 1, 0, mr->rkey}}));
	gives(next_completion(ends[2]->cq).status, IBV_WC_REM_ACCESS_ERR);
	ends[3]->buffer = bytes;
	ends[3]->mr = mr;
	succeeds(post_send(ends[3], 0, 8));
	gives(next_completion(ends[3]->cq).status, IBV_WC_LOC_PROT_ERR);
}

/* The pages are listed backwards, so neighbours in the region are not neighbours in memory. */
static void check_page_list(const struct end *from, size_t page_size)
{
	const size_t offset = page_size - 1001;
	const size_t length = BUFFER_BYTES - 7;
	const size_t count = (offset + length + page_size - 1) / page_size;
	uint8_t *area = map_bytes((count + 1) * page_size);
	void *pages[count];

	area += -(uintptr_t)area & (page_size - 1);
	for (size_t i = 0; i < count; i++)
		pages[i] = area + (count - 1 - i) * page_size;
	struct ibv_mr *mr = made(uroce_reg_pages(pd, pages, count, page_size, offset, length,
						 IOVA + offset, ACCESS_ALL));

	fill_pattern(from->buffer, length, page_size);
	gives(transfer(from, IBV_WR_RDMA_WRITE, length, IOVA + offset, mr->rkey), IBV_WC_SUCCESS);
	for (size_t at = 0; at < count * page_size; at++) {
		bool inside = at >= offset && at < offset + length;

		gives(((uint8_t *)pages[at / page_size])[at % page_size],
		      inside ? from->buffer[at - offset] : 0);
	}
	gives(try_remote(IBV_WR_RDMA_READ, IOVA + offset + length - 7, mr->rkey),
	      IBV_WC_REM_ACCESS_ERR);
	refused(uroce_reg_pages(pd, pages, count - 1, page_size, offset, length, 0, 0), EINVAL);
}

Test(memory, a_region_has_its_own_page_size) {
	struct end a, b;

	pair_create(&a, &b);
	for (size_t page_size = 4096; page_size <= 1 << 20; page_size *= 4)
		check_page_list(&a, page_size);
	uint64_t iova = IOVA + ((uintptr_t)b.buffer & 0xffff);
	struct ibv_mr *mr = made(uroce_reg_range(pd, b.buffer, 100, 65536, iova, ACCESS_ALL));

	gives(transfer(&a, IBV_WR_RDMA_WRITE, 100, iova, mr->rkey), IBV_WC_SUCCESS);
	cr_assert_arr_eq(a.buffer, b.buffer, 100);
	refused(uroce_reg_range(pd, b.buffer, 100, 65536, iova + 4096, 0), EINVAL);
	refused(uroce_reg_range(pd, b.buffer, 100, 2048, iova, 0), EINVAL);
	refused(uroce_reg_range(pd, b.buffer, 100, 0, iova, 0), EINVAL);
}

Test(memory, a_region_is_named_by_its_iova) {
	uint8_t *bytes = map_bytes(64);
	struct ibv_mr *moved = made(ibv_reg_mr_iova(pd, bytes, 64, IOVA, ACCESS_ALL));
	struct ibv_mr *zero = made(ibv_reg_mr(pd, bytes, 64, ACCESS_ALL | IBV_ACCESS_ZERO_BASED));

	gives(try_remote(IBV_WR_RDMA_WRITE, IOVA + 8, moved->rkey), IBV_WC_SUCCESS);
	gives(try_remote(IBV_WR_RDMA_WRITE, 32, zero->rkey), IBV_WC_SUCCESS);
	cr_assert(bytes[8] && bytes[32] && !bytes[0] && !bytes[16]);
	gives(try_remote(IBV_WR_RDMA_WRITE, (uintptr_t)bytes, moved->rkey), IBV_WC_REM_ACCESS_ERR);
}

Test(memory, a_failed_reregistration_leaves_the_region_as_it_was) {
	uint8_t *first = map_bytes(8);
	uint8_t *second = map_bytes(8);
	struct ibv_mr *mr = made(ibv_reg_mr(pd, first, 8, ACCESS_ALL));
	struct ibv_pd *other = made(ibv_alloc_pd(context));
	uint32_t old_key = mr->rkey;

	gives(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, NULL, 8, 0),
	      IBV_REREG_MR_ERR_INPUT);
	gives(errno, EINVAL);
	gives(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, second, 0, 0),
	      IBV_REREG_MR_ERR_INPUT);
	gives(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, first, 1UL << 40, 0),
	      IBV_REREG_MR_ERR_INPUT);
	gives(try_remote(IBV_WR_RDMA_WRITE, (uintptr_t)first, mr->rkey), IBV_WC_SUCCESS);
	succeeds(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, second, 8, 0));
	gives(try_remote(IBV_WR_RDMA_WRITE, (uintptr_t)second, old_key), IBV_WC_SUCCESS);
	gives(try_remote(IBV_WR_RDMA_WRITE, (uintptr_t)first, old_key), IBV_WC_REM_ACCESS_ERR);
	succeeds(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, other, NULL, 0, 0));
	gives(try_remote(IBV_WR_RDMA_WRITE, (uintptr_t)second, mr->rkey), IBV_WC_REM_ACCESS_ERR);
	gives(ibv_dealloc_pd(other), EBUSY);
}

Test(memory, the_null_region_reads_zeros_and_drops_writes) {
	struct end a, b;

	pair_create(&a, &b);
	a.mr = made(ibv_alloc_null_mr(pd));
	memset(a.buffer, 1, 16);
	memset(b.buffer, 2, 16);
	gives(transfer(&a, IBV_WR_RDMA_READ, 16, (uintptr_t)b.buffer, b.mr->rkey), IBV_WC_SUCCESS);
	gives(transfer(&a, IBV_WR_RDMA_WRITE, 8, (uintptr_t)b.buffer, b.mr->rkey), IBV_WC_SUCCESS);
	cr_assert(a.buffer[0] == 1 && b.buffer[7] == 0 && b.buffer[8] == 2);
}

Test(memory, the_implicit_region_covers_later_mappings) {
	struct ibv_mr *mr = made(ibv_reg_mr(pd, NULL, SIZE_MAX, ACCESS_ALL | IBV_ACCESS_ON_DEMAND));
	uint8_t *bytes = map_bytes(8);

	gives(try_remote(IBV_WR_RDMA_WRITE, (uintptr_t)bytes, mr->rkey), IBV_WC_SUCCESS);
	gives(bytes[7], 0x5a);
	gives(try_remote(IBV_WR_RDMA_WRITE, 8, mr->rkey), IBV_WC_REM_ACCESS_ERR);
}

static int advise(struct ibv_mr *mr, enum ibv_advise_mr_advice advice, size_t offset)
{
	struct ibv_sge sge = {(uintptr_t)mr->addr + offset, 100, mr->lkey};

	return ibv_advise_mr(pd, advice, IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1);
}

static bool resident(void *page)
{
	unsigned char states[16];

	succeeds(mincore(page, 1, states));
	return states[0] & 1;
}

Test(memory, advice_brings_pages_in) {
	size_t page = host_page();
	uint8_t *bytes = map_bytes(page);
	struct ibv_mr *mr = made(ibv_reg_mr(pd, bytes, page, ACCESS_ALL | IBV_ACCESS_ON_DEMAND));

	succeeds(advise(mr, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, 10));
	cr_assert_not(resident(bytes));
	succeeds(advise(mr, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, 10));
	cr_assert(resident(bytes));
	gives(advise(mr, IBV_ADVISE_MR_ADVICE_PREFETCH, page - 99), EFAULT);
	gives(advise(mr, 9, 0), EOPNOTSUPP);
	mr = made(ibv_reg_mr(pd, bytes, page, IBV_ACCESS_ON_DEMAND));
	gives(advise(mr, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, 0), EPERM);
	gives(advise(made(ibv_reg_mr(pd, bytes, page, 0)), IBV_ADVISE_MR_ADVICE_PREFETCH, 0),
	      EINVAL);
}

Test(memory, a_type_1_window_opens_part_of_a_region_and_holds_it) {
	struct ibv_mw *mw = made(ibv_alloc_mw(pd, IBV_MW_TYPE_1));
	struct end a, b;

	pair_create(&a, &b);
	uint64_t start = (uintptr_t)b.buffer + 64;
	struct ibv_mw_bind bind = {
		9, IBV_SEND_SIGNALED, {b.mr, start, 16, IBV_ACCESS_REMOTE_WRITE}};

	succeeds(ibv_bind_mw(b.qp, mw, &bind));
	gives(next_success(b.cq, IBV_WC_BIND_MW).wr_id, 9);
	gives(try_remote(IBV_WR_RDMA_WRITE, start + 8, mw->rkey), IBV_WC_SUCCESS);
	gives(try_remote(IBV_WR_RDMA_WRITE, start + 9, mw->rkey), IBV_WC_REM_ACCESS_ERR);
	gives(try_remote(IBV_WR_RDMA_READ, start, mw->rkey), IBV_WC_REM_ACCESS_ERR);
	gives(ibv_dereg_mr(b.mr), EBUSY);
	succeeds(ibv_dealloc_mw(mw));
	succeeds(ibv_dereg_mr(b.mr));
}

Test(memory, a_type_2_window_serves_one_queue_pair_until_it_is_invalidated) {
	struct ibv_mw *mw = made(ibv_alloc_mw(pd, IBV_MW_TYPE_2));
	uint32_t key = ibv_inc_rkey(mw->rkey);
	struct end a, b;

	pair_create(&a, &b);
	uint64_t start = (uintptr_t)b.buffer;

	succeeds(post(b.qp,
		      (struct ibv_send_wr){
			      .opcode = IBV_WR_BIND_MW,
			      .bind_mw = {mw, key, {b.mr, start, 16, IBV_ACCESS_REMOTE_READ}}}));
	next_success(b.cq, IBV_WC_BIND_MW);
	gives(transfer(&a, IBV_WR_RDMA_READ, 16, start, key), IBV_WC_SUCCESS);
	gives(try_remote(IBV_WR_RDMA_READ, start, key), IBV_WC_REM_ACCESS_ERR);
	succeeds(post_receive(&b, 0, 8));
	succeeds(post(a.qp, (struct ibv_send_wr){.opcode = IBV_WR_SEND_WITH_INV,
						 .invalidate_rkey = key}));
	struct ibv_wc completion = next_success(b.cq, IBV_WC_RECV);

	cr_assert(completion.wc_flags & IBV_WC_WITH_INV && completion.invalidated_rkey == key);
	next_success(a.cq, IBV_WC_SEND);
	gives(transfer(&a, IBV_WR_RDMA_READ, 16, start, key), IBV_WC_REM_ACCESS_ERR);
}

Test(memory, a_type_2_window_does_not_pass_to_the_next_queue_pair_of_that_number) {
	struct ibv_mw *mw = made(ibv_alloc_mw(pd, IBV_MW_TYPE_2));
	uint32_t key = ibv_inc_rkey(mw->rkey);
	struct end later = END(0);
	struct end a, b;

	pair_create(&a, &b);
	uint64_t start = (uintptr_t)b.buffer;
	uint32_t qpn = b.qp->qp_num;
	struct ibv_qp_init_attr alike = {.send_cq = b.cq, .recv_cq = b.cq, .qp_type = IBV_QPT_RC};

	succeeds(post(b.qp,
		      (struct ibv_send_wr){
			      .opcode = IBV_WR_BIND_MW,
			      .bind_mw = {mw, key, {b.mr, start, 16, IBV_ACCESS_REMOTE_READ}}}));
	next_success(b.cq, IBV_WC_BIND_MW);
	do {
		succeeds(ibv_destroy_qp(b.qp));
		b.qp = made(ibv_create_qp(pd, &alike));
	} while (b.qp->qp_num != qpn);
	join(&later, &b);
	gives(transfer(&later, IBV_WR_RDMA_READ, 16, start, key), IBV_WC_REM_ACCESS_ERR);
}

Test(memory, a_bind_chooses_only_the_low_byte_of_the_key) {
	struct ibv_mw *mw = made(ibv_alloc_mw(pd, IBV_MW_TYPE_2));
	uint32_t key = mw->rkey ^ 0x5a;
	struct end a, b;

	pair_create(&a, &b);
	uint64_t start = (uintptr_t)b.buffer;
	const uint32_t upper_bits[] = {0, b.mr->rkey & ~0xffU, ~0xffU};

	for (size_t i = 0; i < 3; i++, key = ibv_inc_rkey(key)) {
		succeeds(post(b.qp, (struct ibv_send_wr){.opcode = IBV_WR_BIND_MW,
							 .bind_mw = {mw,
								     upper_bits[i] | (key & 0xff),
								     {b.mr, start, 16,
								      IBV_ACCESS_REMOTE_READ}}}));
		next_success(b.cq, IBV_WC_BIND_MW);
		gives(transfer(&a, IBV_WR_RDMA_READ, 16, start, key), IBV_WC_SUCCESS);
		succeeds(post(b.qp, (struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV,
							 .invalidate_rkey = key}));
		next_success(b.cq, IBV_WC_LOCAL_INV);
	}
}
