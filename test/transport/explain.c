/* SPDX-License-Identifier: BSD-3-Clause */
/* Each failure leaves a line that names the side, the check and the values. */
#include <criterion/criterion.h>
#include <fnmatch.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "test/sim/sim.h"

#define REQUESTER "qp 0x100 (requester, at 192.0.2.1; its peer is qp 0x200 at 192.0.2.2): "
#define RESPONDER "qp 0x200 (responder, at 192.0.2.2; its peer is qp 0x100 at 192.0.2.1): "
#define FIRST_PSN 0x700

static struct sim *sim;
static struct ibv_sge sge;
static FILE *log_file;
static int real_stderr;

static void open_with(struct sim_options options)
{
	if (sim)
		sim_close(sim);
	options.first_psn = FIRST_PSN;
	sim = sim_open(options);
	sge = sim_sge(&sim->a, 0, 5000);
}

static void start(void)
{
	log_file = tmpfile();
	real_stderr = dup(STDERR_FILENO);
	dup2(fileno(log_file), STDERR_FILENO);
	open_with((struct sim_options){0});
}

static void finish(void)
{
	dup2(real_stderr, STDERR_FILENO);
	fclose(log_file);
	sim_close(sim);
}

TestSuite(explain, .init = start, .fini = finish);

/* The pattern is a shell's, for a whole line. */
static unsigned int count_lines(const char *pattern, char log[static 16384])
{
	ssize_t length = pread(fileno(log_file), log, 16383, 0);
	unsigned int count = 0;
	char line[1100];

	log[MAX(length, 0)] = '\0';
	for (const char *next = log; sscanf(next, "uroce: %1099[^\n]", line) == 1;
	     next = strchr(next, '\n') + 1)
		count += !fnmatch(pattern, line, 0);
	return count;
}

static PRINTF(2, 3) void expect_lines(unsigned int count, const char *format, ...)
{
	char pattern[512];
	char log[16384];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(pattern, sizeof(pattern), format, arguments);
	va_end(arguments);
	cr_assert_eq(count_lines(pattern, log), count, "not %u of\n%s\nin\n%s", count, pattern,
		     log);
}

#define expect_line(...) expect_lines(1, __VA_ARGS__)

static void run(struct ibv_send_wr request)
{
	request.wr_id = 0xabc;
	sim_post(&sim->a, request);
	sim_run(sim);
}

static void run_plain(enum ibv_wr_opcode opcode)
{
	run(sim_request(sim, opcode, &sge));
}

static void run_remote(enum ibv_wr_opcode opcode, const void *address, uint32_t rkey)
{
	struct ibv_send_wr request = sim_request(sim, opcode, &sge);

	request.wr.rdma.remote_addr = (uintptr_t)address;
	*(opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? &request.wr.atomic.rkey : &request.wr.rdma.rkey) =
		rkey;
	run(request);
}

static struct region *register_page(void *address, unsigned int access)
{
	return sim_register(&sim->b, (struct region_layout){.address = address,
							    .length = 4096,
							    .iova = (uintptr_t)address,
							    .access = access});
}

Test(explain, success_says_nothing) {
	run_plain(IBV_WR_RDMA_WRITE);
	sim_expect(sim->a.send_cq, IBV_WC_SUCCESS);
	cr_assert_eq(lseek(fileno(log_file), 0, SEEK_END), 0);
}

Test(explain, a_range_outside_its_region) {
	void *memory = sim->b.memory;
	struct region *region = register_page(memory, IBV_ACCESS_REMOTE_READ);
	uint32_t key = region->key;

	run_remote(IBV_WR_RDMA_READ, memory, key);
	expect_line(RESPONDER "refused * at PSN 0x700: 5000 bytes at %p with rkey %#x, for "
			      "REMOTE_READ: the range is outside the key's; the region is 4096 "
			      "bytes at %p with key %#x, and allows REMOTE_READ",
		    memory, key, memory, key);
	expect_line(REQUESTER
		    "READ 0xabc of 5000 bytes, at PSN 0x700, fails with "
		    "IBV_WC_REM_ACCESS_ERR: the peer refused 5000 bytes at %p with rkey %#x",
		    memory, key);
	expect_lines(2, "*");
	sim_deregister(region);
}

Test(explain, a_key_that_lacks_the_right_or_is_wrong) {
	struct region *region = register_page(sim->b.memory, IBV_ACCESS_LOCAL_WRITE);

	sge.length = 8;
	run_remote(IBV_WR_ATOMIC_FETCH_AND_ADD, sim->b.memory, region->key);
	expect_line(RESPONDER "*for REMOTE_ATOMIC: the key does not allow*allows LOCAL_WRITE");
	sim_deregister(region);
	open_with((struct sim_options){0});
	run_remote(IBV_WR_RDMA_WRITE, sim->b.memory, sim->b.region->key ^ 1);
	expect_line(RESPONDER
		    "refused a WRITE *: 5000 bytes at * with rkey %#x, for REMOTE_WRITE: *",
		    sim->b.region->key ^ 1);
}

Test(explain, memory_that_has_gone) {
	void *memory = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct region *region = register_page(memory, SIM_ALL_ACCESS);

	mprotect(memory, 4096, PROT_NONE);
	sge.length = 100;
	run_remote(IBV_WR_RDMA_READ, memory, region->key);
	expect_line(RESPONDER "gave up answering a READ at PSN 0x700: 100 bytes at %p *unmapped*",
		    memory);
	sim_deregister(region);
}

Test(explain, a_bad_lkey_on_either_side) {
	sge.lkey = 0x12345;
	run_plain(IBV_WR_SEND);
	expect_line(REQUESTER "SEND *LOC_PROT_ERR: 5000 bytes at %p with lkey 0x12345, for local*",
		    (void *)sim->a.memory);
	open_with((struct sim_options){0});
	sim_post_receive(&sim->b, 7, (struct ibv_sge){0x4000, 9000, 0x6789});
	run_plain(IBV_WR_SEND);
	expect_line(RESPONDER
		    "receive 0x7 *LOC_PROT_ERR: 9000 bytes at 0x4000 with lkey 0x6789, *");
	expect_line(REQUESTER "*REM_OP_ERR: *lkey of the receive");
}

Test(explain, a_receive_that_is_too_short) {
	sim_post_receive(&sim->b, 7, sim_sge(&sim->b, 0, 4999));
	run_plain(IBV_WR_SEND);
	expect_line(RESPONDER "receive 0x7 of 4999 bytes, at PSN 0x704, fails with "
			      "IBV_WC_LOC_LEN_ERR: the message needs 5000 bytes");
	expect_line(REQUESTER "*REM_INV_REQ_ERR: *the length of the receive*");
}

Test(explain, a_length_that_the_request_cannot_have) {
	run_plain(IBV_WR_ATOMIC_CMP_AND_SWP);
	expect_line(REQUESTER "COMPARE AND SWAP 0xabc of 5000 bytes*LOC_LEN_ERR: it must be 8*");
}

Test(explain, datagrams) {
	open_with((struct sim_options){.type = IBV_QPT_UD});
	sim_post_receive(&sim->b, 7, sim_sge(&sim->b, 0, 100));
	sge.length = 100;
	run_plain(IBV_WR_SEND);
	expect_lines(0, "*");
	log_threshold = LOG_LEVEL_DEBUG;
	run_plain(IBV_WR_SEND);
	expect_line("qp 0x200 (responder): receive 0x7 *stays posted*as resp_local_length_error: "
		    "the message needs 140 bytes, with 40 for the GRH");

	sim->b.qp->attributes.qkey = 0x99;
	run_plain(IBV_WR_SEND);
	expect_line("*from 192.0.2.1 to 192.0.2.2, as rx_bad_qkey*qkey 0x99, and the datagram %#x",
		    SIM_QKEY);
	sge.length = 5000;
	run_plain(IBV_WR_SEND);
	expect_line("qp 0x100 (requester): SEND 0xabc of 5000 bytes*LOC_LEN_ERR: *MTU of 4096");
}

Test(explain, ends_with_different_mtus) {
	sim->b.qp->mtu = 2048;
	run_plain(IBV_WR_RDMA_WRITE);
	expect_line(RESPONDER "refused a WRITE (opcode 0x06) of 1024 bytes*path_mtu is 2048*");
	expect_line(REQUESTER "*REM_INV_REQ_ERR: *path_mtu is 1024");
	open_with((struct sim_options){0});
	sim->b.qp->mtu = 2048;
	run_plain(IBV_WR_RDMA_READ);
	expect_line(REQUESTER "READ *BAD_RESP_ERR: *path_mtu, here 1024");
}

Test(explain, a_right_that_the_queue_pair_lacks) {
	struct ibv_qp_attr rights = {.qp_access_flags = IBV_ACCESS_REMOTE_READ};

	cr_assert_eq(sim_modify(&sim->b, rights, IBV_QP_ACCESS_FLAGS), 0);
	run_plain(IBV_WR_RDMA_WRITE);
	expect_line(RESPONDER
		    "refused a WRITE *does not allow it*qp_access_flags allows REMOTE_READ");
}

Test(explain, binds_and_invalidations) {
	struct ibv_mw window = {.rkey = 0x4400, .type = IBV_MW_TYPE_2};

	run((struct ibv_send_wr){.opcode = IBV_WR_BIND_MW,
				 .bind_mw = {.mw = &window, .rkey = 0x4401}});
	expect_line(REQUESTER "BIND *MW_BIND_ERR: window 0x4400 *there is no window of that type*");
	open_with((struct sim_options){0});
	run((struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = 0x5500});
	expect_line(REQUESTER "LOCAL INVALIDATE *key 0x5500 cannot be invalidated*");
	open_with((struct sim_options){0});
	sim_post_receive(&sim->b, 7, sim_sge(&sim->b, 0, 8));
	run((struct ibv_send_wr){.opcode = IBV_WR_SEND_WITH_INV, .invalidate_rkey = 0x6600});
	expect_line(RESPONDER "refused a SEND *key 0x6600 cannot be invalidated*");
	expect_line(REQUESTER "*REM_ACCESS_ERR: the peer refused to invalidate key 0x6600");
}

Test(explain, no_receive) {
	open_with((struct sim_options){.no_rnr_retries = true});
	run_plain(IBV_WR_SEND);
	expect_line(REQUESTER "*RNR_RETRY_EXC_ERR: the peer had no receive posted*rnr_retry is 0");
}

Test(explain, a_peer_that_never_answers_and_one_that_stops) {
	log_threshold = LOG_LEVEL_DEBUG;
	cr_assert_eq(
		sim_modify(&sim->b, (struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE),
		0);
	run_plain(IBV_WR_RDMA_WRITE);
	expect_lines(LOG_LIMIT_LINES, RESPONDER "dropped *as rx_bad_state: *; it is in ERR");
	expect_line("more lines like these are left out*");
	expect_line(REQUESTER "*RETRY_EXC_ERR: *retry_cnt 7 and timeout 14*never acknowledged*");

	log_threshold = LOG_LEVEL_ERROR;
	open_with((struct sim_options){0});
	run_plain(IBV_WR_RDMA_WRITE);
	sim_modify(&sim->b, (struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
	run_plain(IBV_WR_RDMA_WRITE);
	expect_line(REQUESTER "*at PSN 0x705*RETRY_EXC_ERR: *The peer answered before*");
}

Test(explain, ends_with_different_psns) {
	sim->b.qp->responder.expected_psn = 0x900;
	run_plain(IBV_WR_RDMA_WRITE);
	expect_line(REQUESTER "*RETRY_EXC_ERR: *answered for PSN 0x8ff instead*sq_psn, 0x700");
	open_with((struct sim_options){0});
	sim->b.qp->responder.expected_psn = 0x300;
	run_plain(IBV_WR_RDMA_WRITE);
	expect_line(REQUESTER "*RETRY_EXC_ERR: *answered for PSN 0x300 instead*sq_psn, 0x700");
}

Test(explain, a_peer_at_another_address) {
	struct addressing addressing;

	log_threshold = LOG_LEVEL_DEBUG;
	envelope_describe(&sim->b.qp->path.envelope, &addressing);
	addressing.destination.raw[15] = 9;
	envelope_build(&sim->b.qp->path.envelope, &addressing);
	run_plain(IBV_WR_RDMA_WRITE);
	expect_lines(LOG_LIMIT_LINES,
		     "qp 0x200 (*its peer is qp 0x100 at 192.0.2.9): dropped a WRITE "
		     "* from 192.0.2.1 to 192.0.2.2, as rx_bad_source*");
}

Test(explain, the_limit_lifts_again) {
	struct log_limit limit = {0};
	unsigned int admitted = 0;

	for (uint64_t now_ns = 0; now_ns < 10 * SECOND; now_ns += MILLISECOND)
		admitted += log_admit(&limit, LOG_LEVEL_ERROR, now_ns);
	cr_assert_eq(admitted, 2 * LOG_LIMIT_LINES);
}

Test(explain, a_broken_stderr_ends_nothing) {
	sigset_t pending;
	int ends[2];

	signal(SIGPIPE, SIG_DFL);
	cr_assert_eq(pipe(ends), 0);
	dup2(ends[1], STDERR_FILENO);
	close(ends[0]);
	run_plain(IBV_WR_ATOMIC_CMP_AND_SWP);
	sim_expect(sim->a.send_cq, IBV_WC_LOC_LEN_ERR);
	cr_assert(!sigpending(&pending) && !sigismember(&pending, SIGPIPE));
}
