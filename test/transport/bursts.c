/* SPDX-License-Identifier: BSD-3-Clause */
/* Where a burst or a run must stop, and a queue pair that changes engine in the middle of one. */
#include <criterion/criterion.h>
#include <sys/mman.h>
#include <unistd.h>

#include "stack/base/random.h"
#include "stack/transport/express.h"
#include "stack/transport/migration.h"
#include "stack/transport/run.h"
#include "test/sim/sim.h"

#define MTU 1024
#define RUN 6
#define FLAWED 3

static void fill(uint8_t *memory, size_t length)
{
	for (size_t i = 0; i < length; i++)
		memory[i] = 1 + i % 251;
}

enum load {
	LONG_WRITE,
	LONG_READ,
	SHORT_WRITES,
	LOADS
};

static size_t payload_of(enum load load)
{
	return load == SHORT_WRITES ? 64 : MTU;
}

/* Leaves RUN packets with payloads on the wire, and returns their source. */
static struct sim_node *send_run(struct sim *sim, enum load load)
{
	bool read = load == LONG_READ;
	struct sim_node *source = read ? &sim->b : &sim->a;
	uint32_t length = load == SHORT_WRITES ? payload_of(load) : RUN * MTU;

	fill(source->memory, RUN * payload_of(load));
	for (uint32_t at = 0; at < RUN * payload_of(load); at += length) {
		struct ibv_sge sge = sim_sge(&sim->a, at, length);

		sim_post(&sim->a,
			 sim_request(sim, read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, &sge));
	}
	transport_transmit(&sim->a.transport);
	if (read)
		sim_step(sim);
	cr_assert_eq(source->wire.sent, RUN);
	return source;
}

/* Flips one bit of one frame, and with `reseal` makes its ICRC right again. */
static bool run_takes_flawed_frame(enum load load, bool ipv6, uint32_t bit, bool reseal)
{
	struct sim *sim = sim_open((struct sim_options){.ipv6 = ipv6});
	struct sim_node *source = send_run(sim, load);
	struct sim_node *sink = load == LONG_READ ? &sim->a : &sim->b;
	uint8_t *flawed = source->wire.frames[FLAWED];
	uint32_t end = source->wire.lengths[FLAWED] - ICRC_LENGTH;
	struct envelope_view first, view;
	struct packet packet = {0};
	struct frame frames[RUN];
	enum counter cause;
	unsigned int taken;

	flawed[bit / 8] ^= 1 << bit % 8;
	if (reseal)
		memcpy(flawed + end,
		       &(uint32_t){htole32(icrc_compute(flawed + ETH_HLEN, end - ETH_HLEN, ipv6))},
		       ICRC_LENGTH);
	for (size_t i = 0; i < RUN; i++)
		frames[i] = (struct frame){source->wire.frames[i], source->wire.lengths[i], 0};
	cr_assert(envelope_open(&first, frames->data, frames->length, &cause));
	taken = express_receive_run(&(struct frame_run){
		.qp = sink->qp, .frames = frames, .count = RUN, .envelope = &first});
	cr_assert(taken == FLAWED || taken == RUN, "bit %u: %u", bit, taken);
	cr_assert_eq(sim_counter(sink, COUNTER_RECEIVED_PACKETS), taken);
	cr_assert(!memcmp(sink->memory, source->memory, taken * payload_of(load)) &&
		  !sink->memory[taken * payload_of(load)]);
	/* Whatever a run takes, the parser would have given to the same queue pair. */
	cr_assert(taken == FLAWED ||
			  (envelope_open(&view, flawed, end + ICRC_LENGTH, &cause) &&
			   envelope_icrc_matches(&view) && express_admits(sink->qp, &view) &&
			   packet_parse(&packet, view.transport, view.transport_length, &cause) &&
			   packet.qpn == sink->qp->qpn && packet.psn == FLAWED &&
			   !packet.selective),
		  "bit %u", bit);
	sim_close(sim);
	return taken == RUN;
}

Test(bursts, a_run_ends_at_any_frame_that_the_parser_would_refuse) {
	for (unsigned int kind = 0; kind < 2 * LOADS; kind++) {
		enum load load = kind / 2;
		bool ipv6 = kind % 2;
		uint32_t end = ETH_HLEN + ip_and_udp_length(ipv6) + sizeof(struct bth);
		unsigned int harmless = 0;

		for (uint32_t bit = 8 * ETH_ALEN * 2 + load % 2; bit < 8 * end; bit += 3)
			harmless += run_takes_flawed_frame(load, ipv6, bit, true);
		cr_assert_gt(harmless, 0);
		cr_assert_not(run_takes_flawed_frame(load, ipv6, 8 * (end + 40), false));
		/* The RETH, but for the low bytes of its address. */
		for (uint32_t at = 0; load == SHORT_WRITES && at < sizeof(struct reth); at++)
			cr_assert((at >= 5 && at < 8) ||
				  !run_takes_flawed_frame(load, ipv6, 8 * (end + at), true));
	}
}

/* The last page of one end's memory goes without the stack's knowledge. */
static void check_fault(enum ibv_wr_opcode opcode, bool local, enum ibv_wc_status status)
{
	const uint32_t page = getpagesize();
	uint8_t *pages =
		mmap(NULL, 3UL * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct sim *sim = sim_open((struct sim_options){0});
	struct region *region = sim_register(local ? &sim->a : &sim->b,
					     (struct region_layout){.address = pages,
								    .length = 3UL * page,
								    .access = SIM_ALL_ACCESS});
	struct ibv_sge sge = sim_sge(&sim->a, 0, 3 * page);
	struct ibv_send_wr request = sim_request(sim, opcode, &sge);
	uint8_t *other = local ? sim->b.memory : sim->a.memory;

	fill(local == (opcode == IBV_WR_RDMA_WRITE) ? pages : other, sge.length);
	cr_assert_eq(mprotect(pages + 2UL * page, page, PROT_NONE), 0);
	if (local)
		sge = (struct ibv_sge){(uintptr_t)pages, sge.length, region->key};
	else
		request.wr.rdma = (typeof(request.wr.rdma)){(uintptr_t)pages, region->key};
	sim_post(&sim->a, request);
	sim_run(sim);
	sim_expect(sim->a.send_cq, status);
	cr_assert_arr_eq(pages, other, 2UL * page);
	cr_assert_eq(
		sim_counter(&sim->a, COUNTER_BAD_ICRC) + sim_counter(&sim->b, COUNTER_BAD_ICRC), 0);
	sim_deregister(region);
	sim_close(sim);
	munmap(pages, 3UL * page);
}

Test(bursts, a_fault_in_the_middle_fails_the_request_and_sends_no_half_frame) {
	log_threshold = LOG_LEVEL_QUIET;
	check_fault(IBV_WR_RDMA_WRITE, true, IBV_WC_LOC_PROT_ERR);
	check_fault(IBV_WR_RDMA_WRITE, false, IBV_WC_REM_ACCESS_ERR);
	check_fault(IBV_WR_RDMA_READ, true, IBV_WC_LOC_PROT_ERR);
	check_fault(IBV_WR_RDMA_READ, false, IBV_WC_REM_ACCESS_ERR);
}

/* The simulated node has one engine, so the queue pair goes to a spare one and comes back. */
static bool move_there_and_back(struct sim_node *node)
{
	static struct transport spare;
	struct egress egress;

	if (qp_mobility(node->qp) != QP_CAN_MOVE)
		return false;
	transport_init(&spare, 0);
	spare.now_ns = node->transport.now_ns;
	egress_init(&egress, node->egress.link);
	cr_assert_eq(timers_reserve(&spare.timers, 1), 0);
	qp_move(node->qp, &spare, &egress);
	cr_assert(!node->egress.in_flight && !node->transport.timers.count);
	qp_move(node->qp, &node->transport, &node->egress);
	cr_assert(!egress.in_flight && !egress_has_waiters(&egress) && !egress.remote);
	transport_free(&spare);
	memset(&spare, 0, sizeof(spare));
	return true;
}

Test(bursts, a_queue_pair_that_moves_loses_nothing) {
	static const enum ibv_wr_opcode kinds[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						   IBV_WR_SEND};
	unsigned int moves = 0;

	for (uint64_t run = 0; run < 60; run++) {
		struct sim *sim = sim_open((struct sim_options){
			.faults = {.enabled = true, .loss = run % 2 * 0.02, .seed = run},
			.ack_hold_ns = 5000});
		struct ibv_sge sge = sim_sge(&sim->a, 0, 300 * MTU + 1);
		enum ibv_wr_opcode opcode = kinds[run % ARRAY_SIZE(kinds)];
		uint64_t seed = run;

		fill(opcode == IBV_WR_RDMA_READ ? sim->b.memory : sim->a.memory, sge.length);
		sim_post_receive(&sim->b, 0, sim_sge(&sim->b, 0, sge.length));
		sim_post(&sim->a, sim_request(sim, opcode, &sge));
		while (sim_step(sim))
			if (cq_looks_empty(sim->a.send_cq) && !random_below(&seed, 8))
				moves += move_there_and_back(random_below(&seed, 2) ? &sim->a
										    : &sim->b);
		cr_assert_eq(qp_mobility(sim->a.qp), QP_CAN_MOVE_SOON);
		sim_expect(sim->a.send_cq, IBV_WC_SUCCESS);
		cr_assert_eq(qp_mobility(sim->a.qp), QP_CAN_MOVE);
		cr_assert_arr_eq(sim->a.memory, sim->b.memory, sge.length);
		cr_assert(run % 2 || !sim_counter(&sim->a, COUNTER_RESENT_PACKETS));
		sim_close(sim);
	}
	cr_assert_gt(moves, 100);
}
