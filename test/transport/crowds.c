/* SPDX-License-Identifier: BSD-3-Clause */
/* Many queue pairs and peers: a queue pair fails only if its own peer was silent, and then on time.
 */
#include <criterion/criterion.h>

#include "stack/base/random.h"
#include "stack/transport/destination.h"
#include "stack/transport/shown_ack.h"
#include "test/sim/crowd.h"

#define RETRIES 7
#define ALL_RETRIES_NS ((RETRIES + 1) * CROWD_TIMEOUT_NS)
#define PACKETS(count) ((count)*CROWD_MTU)
#ifndef SEEDS
#define SEEDS 16
#endif

static const enum crowd_link links[] = {CROWD_PORTS, CROWD_RINGS};

static struct crowd *open_on(enum crowd_link link, unsigned int hosts)
{
	return crowd_open((struct crowd_options){link, hosts, .retry_count = RETRIES});
}

static void start_many(struct crowd *crowd, unsigned int to, unsigned int count,
		       enum ibv_wr_opcode opcode, uint32_t length, uint32_t messages)
{
	while (count--)
		flow_start(crowd, crowd_connect(crowd, 0, to, 0), opcode, length, messages);
}

static unsigned int count_failures(const struct crowd *crowd)
{
	unsigned int failures = 0;

	for (unsigned int i = 0; i < crowd->flow_count; i++)
		failures += crowd->flows[i].status != IBV_WC_SUCCESS;
	return failures;
}

static void start_at_random(struct crowd *crowd, uint64_t *seed)
{
	unsigned int hosts = MAX(crowd->options.hosts, 2);

	for (unsigned int i = 0; i < hosts; i++) {
		crowd->hosts[i].speed = 1 + random_below(seed, LINK_BURST);
		crowd->hosts[i].clock_lag = 1 + random_below(seed, 16);
	}
	for (uint64_t count = 20 + random_below(seed, 400); count; count--) {
		unsigned int from = random_below(seed, hosts);
		unsigned int to = (from + 1 + random_below(seed, hosts - 1)) % hosts;

		flow_start(crowd, crowd_connect(crowd, from, to, random_below(seed, 3)),
			   random_below(seed, 3) ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
			   random_below(seed, PACKETS(random_below(seed, 2) ? 2 : 100)),
			   1 + random_below(seed, 8));
	}
}

/* A port cannot tell a stall from a death, so there a host runs again within half of the retries.
 */
static void disturb(struct crowd *crowd, uint64_t *seed)
{
	uint64_t longest_ns = crowd->options.link == CROWD_RINGS ? 5 * SECOND : ALL_RETRIES_NS / 2;
	struct crowd_host *host = &crowd->hosts[random_below(seed, crowd->options.hosts)];

	if (!random_below(seed, 40) && host != crowd->hosts)
		host->dead = true;
	else if (!random_below(seed, 4))
		flow_reset_end(&crowd->flows[random_below(seed, crowd->flow_count)], 1);
	else if (host->stalled_until_ns + MILLISECOND < crowd->now_ns)
		host->stalled_until_ns =
			crowd->now_ns + random_below(seed, longest_ns >> random_below(seed, 8));
}

static bool peer_was_silent(const struct flow *flow)
{
	return flow_host(flow, 1)->dead || flow->ends[1]->attributes.qp_state == IBV_QPS_RESET;
}

Test(crowds, a_queue_pair_fails_only_if_its_own_peer_was_silent, .timeout = TEST_SECONDS) {
	unsigned int failures = 0;

	for (uint64_t run = 0; run < SEEDS; run++) {
		struct crowd *crowd = crowd_open((struct crowd_options){
			links[run % 2], 3 + run % 5, .loss = run % 4 ? 0 : 0.01,
			.ack_hold_ns = 20000, .retry_count = RETRIES, .seed = run});
		uint64_t seed = run;

		start_at_random(crowd, &seed);
		for (int event = 0; event < 60; event++) {
			disturb(crowd, &seed);
			crowd_run_for(crowd, random_below(&seed, 30 * MILLISECOND >> event % 8));
		}
		crowd_run_for(crowd, 30 * SECOND);
		for (const struct flow *flow = crowd->flows;
		     flow < crowd->flows + crowd->flow_count; flow++) {
			bool succeeded = flow->ended_ns && !flow->status && !flow->remaining;

			cr_assert(succeeded || flow_host(flow, 0)->dead ||
					  (flow->status == IBV_WC_RETRY_EXC_ERR &&
					   peer_was_silent(flow)),
				  "seed %lu, flow %td: status %d", run, flow - crowd->flows,
				  flow->status);
		}
		failures += count_failures(crowd);
		crowd_close(crowd);
	}
	cr_assert_gt(failures, 0);
}

/* Each waits for its turn many times longer than its timeout, and has no retry to spare. */
Test(crowds, waiting_for_a_turn_spends_no_retry, .timeout = TEST_SECONDS) {
	for (size_t i = 0; i < 2 * ARRAY_SIZE(links); i++) {
		struct crowd *crowd = crowd_open((struct crowd_options){links[i / 2], .hosts = 2});

		crowd->hosts[0].speed = crowd->hosts[1].speed = 1;
		start_many(crowd, 1, 1000, i % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
			   PACKETS(70), 1);
		crowd_finish(crowd, NULL, 10 * SECOND);
		cr_assert_gt(crowd->now_ns, SECOND + ALL_RETRIES_NS);
		cr_assert_eq(count_failures(crowd), 0, "case %zu", i);
		cr_assert_eq(crowd->overflows, 0, "case %zu", i);
		crowd_close(crowd);
	}
}

/* The responder has read every request long before it has answered the last. */
Test(crowds, nor_does_waiting_for_a_local_responders_turn, .timeout = TEST_SECONDS) {
	for (int destroys = 0; destroys < 2; destroys++) {
		struct crowd *crowd = crowd_open((struct crowd_options){CROWD_RINGS, .hosts = 2});
		struct flow *last;

		crowd->hosts[0].speed = 1;
		start_many(crowd, 1, 1000, IBV_WR_RDMA_READ, PACKETS(64), 1);
		last = &crowd->flows[crowd->flow_count - 1];
		crowd_run_for(crowd, 2 * CROWD_TIMEOUT_NS);
		cr_assert(last->ends[1]->responder.resources_pending);
		if (destroys)
			flow_reset_end(last, 1);
		crowd_finish(crowd, NULL, 10 * SECOND);
		cr_assert_eq(count_failures(crowd), destroys);
		cr_assert_eq(last->status, destroys ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS);
		crowd_close(crowd);
	}
}

Test(crowds, a_promise_that_follows_a_long_stop_soon_runs_out) {
	struct crowd *crowd = open_on(CROWD_RINGS, 2);
	struct flow *last;

	crowd->hosts[0].speed = 1;
	crowd->hosts[1].stalled_until_ns = crowd->now_ns + 60 * SECOND;
	start_many(crowd, 1, 100, IBV_WR_RDMA_READ, PACKETS(64), 1);
	last = &crowd->flows[crowd->flow_count - 1];
	crowd_run_for(crowd, 60 * SECOND + 5 * MILLISECOND);
	cr_assert(last->ends[1]->responder.resources_pending);
	flow_reset_end(last, 1);
	crowd_finish(crowd, last, 2 * SECOND + ALL_RETRIES_NS);
	crowd_close(crowd);
}

Test(crowds, timers_that_come_due_together_take_several_rounds) {
	struct crowd *crowd = open_on(CROWD_RINGS, 2);
	struct transport *transport = &crowd->hosts[0].transport;
	unsigned int rounds = 0;

	crowd->hosts[1].dead = true;
	start_many(crowd, 1, 4000, IBV_WR_RDMA_WRITE, 8, 1);
	crowd_run_for(crowd, 10 * MILLISECOND);
	for (transport->now_ns += CROWD_TIMEOUT_NS / 4;
	     timers_next_ns(&transport->timers) <= transport->now_ns; rounds++) {
		cr_assert(!rounds || !transport_deadline(transport));
		transport_expire(transport);
	}
	cr_assert_gt(rounds, 4);
	crowd_close(crowd);
}

Test(crowds, long_messages_in_a_crowd_do_not_all_end_together, .timeout = TEST_SECONDS) {
	for (size_t i = 0; i < ARRAY_SIZE(links); i++) {
		struct crowd *crowd = open_on(links[i], 2);
		uint64_t first_ns = NEVER;

		start_many(crowd, 1, 400, IBV_WR_RDMA_WRITE, PACKETS(512), 1);
		crowd_finish(crowd, NULL, 10 * SECOND);
		for (unsigned int flow = 0; flow < crowd->flow_count; flow++)
			first_ns = MIN(first_ns, crowd->flows[flow].ended_ns);
		cr_assert_lt(first_ns - crowd->flows->posted_ns,
			     (crowd->now_ns - crowd->flows->posted_ns) / 4);
		crowd_close(crowd);
	}
}

Test(crowds, a_peer_that_seldom_has_a_core_fails_nobody, .timeout = TEST_SECONDS) {
	struct crowd *crowd = open_on(CROWD_PORTS, 2);

	start_many(crowd, 1, 2000, IBV_WR_RDMA_WRITE, PACKETS(40), 1);
	for (int spell = 0; crowd->running && spell < 1000; spell++) {
		crowd->hosts[1].stalled_until_ns = crowd->now_ns + 150 * MILLISECOND;
		crowd_run_for(crowd, 151 * MILLISECOND);
	}
	cr_assert_eq(crowd->running + count_failures(crowd), 0);
	crowd_close(crowd);
}

/* Each sender's share for each process is modest, but together they overflow the one port many
 * times. */
Test(crowds, an_overrun_port_fails_nobody, .timeout = TEST_SECONDS) {
	struct crowd *crowd = open_on(CROWD_PORTS, CROWD_HOSTS_MAX);

	for (unsigned int i = 0; i < 200 * (CROWD_HOSTS_MAX - 1); i++)
		flow_start(crowd, crowd_connect(crowd, 1 + i / 200, 0, i % 200),
			   i % 3 ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, PACKETS(16), 2);
	for (int spell = 0; crowd->running && spell < 3000; spell++) {
		crowd->hosts[0].stalled_until_ns = crowd->now_ns + 60 * MILLISECOND;
		crowd_run_for(crowd, 60 * MILLISECOND + 20 * CROWD_STEP_NS);
	}
	cr_assert_gt(crowd->overflows, 0);
	cr_assert_eq(crowd->running + count_failures(crowd), 0, "%u run, and %u failed",
		     crowd->running, count_failures(crowd));
	crowd_close(crowd);
}

/* Host 0 runs for one step after each stall. */
static void starve(struct crowd *crowd, uint64_t stall_ns, unsigned int spells)
{
	while (spells-- && crowd->running) {
		crowd->hosts[0].stalled_until_ns = crowd->now_ns + stall_ns;
		crowd_run_for(crowd, stall_ns + CROWD_STEP_NS);
	}
}

/* A round of its answers takes longer than all retries, so some senders hear nothing else. */
/* Host 3 keeps answering only after a timeout, as one does that connects its end late. */
Test(crowds, what_is_gone_fails_while_others_keep_timing_out, .timeout = TEST_SECONDS) {
	struct crowd *crowd = open_on(CROWD_PORTS, 4);
	struct flow *dead = crowd_connect(crowd, 0, 1, 0);
	struct flow *gone = crowd_connect(crowd, 0, 2, 0);
	struct flow *neighbour = crowd_connect(crowd, 0, 2, 0);
	uint64_t start_ns = crowd->now_ns;

	crowd->hosts[1].dead = true;
	flow_reset_end(gone, 1);
	flow_start(crowd, dead, IBV_WR_RDMA_WRITE, 8, 1);
	flow_start(crowd, gone, IBV_WR_RDMA_WRITE, 8, 1);
	for (unsigned int round = 0; round < 200; round++) {
		crowd->hosts[3].stalled_until_ns = crowd->now_ns + 2 * CROWD_TIMEOUT_NS;
		flow_start(crowd, crowd_connect(crowd, 0, 3, round), IBV_WR_RDMA_WRITE, 8, 1);
		flow_start(crowd, neighbour, IBV_WR_RDMA_WRITE, 8, 1);
		crowd_run_for(crowd, 3 * CROWD_TIMEOUT_NS);
	}
	cr_assert(dead->status && gone->status && count_failures(crowd) == 2);
	cr_assert(dead->ended_ns > start_ns + 2 * SECOND && dead->ended_ns < start_ns + 5 * SECOND);
	crowd_close(crowd);
}

Test(crowds, what_is_gone_fails_on_time_beside_a_trickle, .timeout = TEST_SECONDS) {
	for (size_t run = 0; run < 2 * ARRAY_SIZE(links); run++) {
		struct crowd *crowd = open_on(links[run / 2], 2);
		struct flow *trickle = crowd_connect(crowd, 0, 1, 0);
		uint64_t limit_ns = crowd->now_ns + 3 * ALL_RETRIES_NS;
		const unsigned int gone = 1000;

		start_many(crowd, 1, gone, IBV_WR_RDMA_WRITE, run % 2 ? PACKETS(200) : 8, 1);
		for (unsigned int i = 1; i <= gone; i++)
			flow_reset_end(&crowd->flows[i], 1);
		while (count_failures(crowd) < gone && crowd->now_ns < limit_ns) {
			flow_start(crowd, trickle, IBV_WR_RDMA_WRITE, 8, 1);
			crowd_finish(crowd, trickle, SECOND);
			crowd_run_for(crowd, 600 * MICROSECOND);
		}
		cr_assert_eq(count_failures(crowd), gone, "run %zu: %u", run,
			     count_failures(crowd));
		cr_assert_eq(trickle->status, IBV_WC_SUCCESS);
		crowd_close(crowd);
	}
}

Test(crowds, a_peer_that_has_fallen_behind_fails_only_what_is_gone, .timeout = TEST_SECONDS) {
	for (int run = 0; run < 3; run++) {
		struct crowd *crowd = open_on(CROWD_PORTS, CROWD_HOSTS_MAX);
		/* In the last, some senders get nothing through for many seconds. */
		uint64_t stall_ns = (run < 2 ? 10 : 200) * MILLISECOND;
		unsigned int each = run < 2 ? 40 : 200;

		crowd->hosts[0].speed = 4;
		for (unsigned int i = 0; i < each * (CROWD_HOSTS_MAX - 1); i++)
			flow_start(crowd, crowd_connect(crowd, 1 + i / each, 0, i % 3),
				   run ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, PACKETS(32), 1);
		flow_reset_end(&crowd->flows[0], 1);
		starve(crowd, stall_ns, 30000);
		cr_assert_eq(crowd->running, 0);
		cr_assert_eq(count_failures(crowd), 1, "%u failed", count_failures(crowd));
		cr_assert_eq(crowd->flows[0].status, IBV_WC_RETRY_EXC_ERR);
		crowd_close(crowd);
	}
}

static struct crowd *open_readers(unsigned int each, uint32_t messages)
{
	struct crowd *crowd = open_on(CROWD_PORTS, CROWD_HOSTS_MAX);

	for (unsigned int i = 0; i < each * (CROWD_HOSTS_MAX - 1); i++)
		flow_start(crowd, crowd_connect(crowd, 1 + i / each, 0, 0), IBV_WR_RDMA_READ,
			   PACKETS(32), messages);
	return crowd;
}

Test(crowds, a_peer_that_was_behind_may_then_lose_its_core_for_seconds, .timeout = TEST_SECONDS) {
	for (int dies = 0; dies < 2; dies++) {
		struct crowd *crowd = open_readers(2, 100);

		starve(crowd, 50 * MILLISECOND, 10);
		crowd->hosts[0].dead = dies;
		starve(crowd, 3500 * MILLISECOND, 1);
		crowd_finish(crowd, NULL, 3 * SECOND);
		cr_assert_eq(count_failures(crowd), dies ? crowd->flow_count : 0);
		crowd_close(crowd);
	}
}

/* Each probe asks for a whole response again, and waits in the same queue as the first request. */
Test(crowds, a_peer_that_is_behind_answers_each_read_about_once, .timeout = TEST_SECONDS) {
	struct crowd *crowd = open_readers(4, 1);
	uint64_t sent;

	crowd->hosts[0].speed = 1;
	starve(crowd, 20 * MILLISECOND, 3000);
	cr_assert_eq(crowd->running + count_failures(crowd), 0);
	crowd_run_for(crowd, SECOND);
	sent = crowd->hosts[0].transport.counters.value[COUNTER_SENT_PACKETS];
	cr_assert_lt(sent, crowd->flow_count * 32 * 3 / 2, "%lu for %u READs", sent,
		     crowd->flow_count);
	crowd_close(crowd);
}

/* Its notices never stop, and its host's other process has many queue pairs to fail. */
Test(crowds, what_is_gone_fails_while_its_host_stays_behind, .timeout = TEST_SECONDS) {
	struct crowd *crowd = open_on(CROWD_PORTS, 2);
	const unsigned int gone = 200;

	crowd->hosts[1].speed = 4;
	for (unsigned int i = 0; i < gone + 40; i++)
		flow_start(crowd, crowd_connect(crowd, 0, 1, i && i < gone), IBV_WR_RDMA_WRITE,
			   PACKETS(8), UINT32_MAX);
	for (unsigned int i = 0; i < gone; i++)
		flow_reset_end(&crowd->flows[i], 1);
	while (count_failures(crowd) < gone && crowd->now_ns < 60 * SECOND) {
		crowd->hosts[1].stalled_until_ns = crowd->now_ns + MILLISECOND;
		crowd_run_for(crowd, MILLISECOND + CROWD_STEP_NS);
	}
	cr_assert_gt(crowd_counter(crowd, COUNTER_LATE_HEARD), 20);
	for (unsigned int i = 0; i < crowd->flow_count; i++)
		cr_assert_eq(crowd->flows[i].status, i < gone ? IBV_WC_RETRY_EXC_ERR : 0, "%u", i);
	cr_assert_lt(crowd->flows[gone - 1].ended_ns, 10 * SECOND);
	crowd_close(crowd);
}

#define OTHERS 1000

enum fate {
	FATE_ALIVE,
	FATE_DESTROYED, /* among the live queue pairs of the same process */
	FATE_DEAD_HOST,
};

/* The longest that a message of two healthy flows takes. */
struct longest_waits {
	uint64_t at_first_ns; /* while the others' messages still wait for their first turns */
	uint64_t later_ns;
};

static struct longest_waits wait_beside(enum crowd_link link, enum fate fate)
{
	struct crowd *crowd = open_on(link, 3);
	struct flow *small = crowd_connect(crowd, 0, 1, 0);
	struct flow *large = crowd_connect(crowd, 0, 1, 0);
	struct longest_waits waits = {0, 0};

	crowd->hosts[2].dead = true;
	start_many(crowd, fate == FATE_DEAD_HOST ? 2 : 1, OTHERS, IBV_WR_RDMA_WRITE, PACKETS(32),
		   1);
	for (unsigned int flow = 0; fate == FATE_DESTROYED && flow < OTHERS; flow++)
		flow_reset_end(&crowd->flows[2 + flow], 1);
	while (crowd->running && crowd->now_ns < SECOND + 4 * ALL_RETRIES_NS) {
		uint64_t *longest_ns = crowd->now_ns < SECOND + CROWD_TIMEOUT_NS
					       ? &waits.at_first_ns
					       : &waits.later_ns;

		small->longest_ns = large->longest_ns = 0;
		flow_start(crowd, small, IBV_WR_RDMA_WRITE, 8, 1);
		flow_start(crowd, large, IBV_WR_RDMA_WRITE, PACKETS(20), 1);
		crowd_finish(crowd, small, SECOND);
		crowd_finish(crowd, large, SECOND);
		*longest_ns = MAX(*longest_ns, MAX(small->longest_ns, large->longest_ns));
		crowd_run_for(crowd, 3 * MILLISECOND);
	}
	cr_assert_eq(count_failures(crowd), fate == FATE_ALIVE ? 0 : OTHERS);
	cr_assert(fate == FATE_ALIVE || (crowd->now_ns >= SECOND + ALL_RETRIES_NS &&
					 crowd->now_ns < SECOND + ALL_RETRIES_NS * 5 / 4),
		  "link %d, fate %d: %lu ns", link, fate, crowd->now_ns);
	crowd_close(crowd);
	return waits;
}

/* Until each has been tried, the destroyed take their turns as they would have alive. */
Test(crowds, silent_peers_fail_on_time_and_cost_the_others_little, .timeout = TEST_SECONDS) {
	for (size_t i = 0; i < ARRAY_SIZE(links); i++) {
		struct longest_waits alive = wait_beside(links[i], FATE_ALIVE);
		struct longest_waits destroyed = wait_beside(links[i], FATE_DESTROYED);
		struct longest_waits dead = wait_beside(links[i], FATE_DEAD_HOST);

		cr_assert_lt(MAX(dead.at_first_ns, dead.later_ns), 5 * MILLISECOND, "link %zu", i);
		cr_assert_lt(destroyed.at_first_ns, alive.at_first_ns + 5 * MILLISECOND,
			     "link %zu: %lu against %lu ns", i, destroyed.at_first_ns,
			     alive.at_first_ns);
		cr_assert_lt(destroyed.later_ns, 5 * MILLISECOND, "link %zu", i);
	}
}

Test(crowds, a_local_peer_may_stop_for_ten_minutes_at_any_moment, .timeout = TEST_SECONDS) {
	for (unsigned int steps = 0; steps < 12; steps++) {
		struct crowd *crowd = crowd_open((struct crowd_options){CROWD_RINGS, .hosts = 2});
		unsigned int turns = 0;

		start_many(crowd, 1, 3, steps % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
			   PACKETS(200), 1);
		crowd_run_for(crowd, steps / 2 * CROWD_STEP_NS);
		crowd->hosts[1].stalled_until_ns = crowd->now_ns + 600 * SECOND;
		for (; crowd->now_ns < crowd->hosts[1].stalled_until_ns; turns++)
			crowd_step(crowd, crowd->hosts[1].stalled_until_ns);
		cr_assert_lt(turns, 100 * 600, "it did not sleep meanwhile");
		crowd_finish(crowd, NULL, SECOND);
		cr_assert_eq(count_failures(crowd), 0);
		crowd_close(crowd);
	}
}

Test(crowds, a_stopped_local_peer_that_is_killed_fails_on_time) {
	struct crowd *crowd = open_on(CROWD_RINGS, 2);

	crowd->hosts[1].stalled_until_ns = NEVER;
	start_many(crowd, 1, 20, IBV_WR_RDMA_WRITE, PACKETS(200), 1);
	crowd_run_for(crowd, 60 * SECOND);
	cr_assert_eq(crowd->running, 20);
	crowd->hosts[1].dead = true;
	crowd_finish(crowd, NULL, 2 * ALL_RETRIES_NS);
	cr_assert_eq(count_failures(crowd), 20);
	crowd_close(crowd);
}

Test(crowds, an_ack_that_a_local_peer_held_when_it_died_still_counts) {
	struct crowd *crowd =
		crowd_open((struct crowd_options){CROWD_RINGS, 2, .ack_hold_ns = MILLISECOND});
	struct flow *flow = crowd_connect(crowd, 0, 1, 0);
	struct ibv_send_wr reply = {.opcode = IBV_WR_RDMA_WRITE};

	cr_assert_eq(
		send_queue_post(&flow->ends[1]->send_queue, &reply, &(struct ibv_send_wr *){0}), 0);
	qp_notice_posts(flow->ends[1]);
	crowd_run_for(crowd, MILLISECOND);
	flow_start(crowd, flow, IBV_WR_RDMA_WRITE, 8, 1);
	crowd_run_for(crowd, 3 * CROWD_STEP_NS);
	cr_assert(flow->ends[1]->responder.ack_held);
	/* It dies after it has stopped waiting for a reply, and before its next turn. */
	transport_release_acks(&crowd->hosts[1].transport);
	crowd->hosts[1].dead = true;
	crowd_finish(crowd, flow, CROWD_TIMEOUT_NS);
	cr_assert_eq(flow->status, IBV_WC_SUCCESS);
	crowd_close(crowd);
}

Test(crowds, acks_that_found_the_ring_full_outlast_their_responders) {
	for (int dies = 0; dies < 2; dies++) {
		struct crowd *crowd = crowd_open((struct crowd_options){CROWD_RINGS, .hosts = 2});
		struct flow *back = crowd_connect(crowd, 1, 0, 0);

		crowd->hosts[0].speed = 0;
		flow_start(crowd, back, IBV_WR_RDMA_WRITE, PACKETS(2 * CROWD_QUEUE_FRAMES), 1);
		crowd_run_for(crowd, MILLISECOND);
		start_many(crowd, 1, 2000, IBV_WR_RDMA_WRITE, 8, 1);
		crowd_run_for(crowd, 2 * MILLISECOND);
		crowd->hosts[1].dead = dies;
		for (struct flow *flow = back + 1; flow < back + crowd->flow_count; flow++) {
			cr_assert(flow->ends[1]->responder.syndrome && !flow->ended_ns);
			if (!dies)
				flow_reset_end(flow, 1);
		}
		crowd->hosts[0].speed = LINK_BURST;
		for (struct flow *flow = back + 1; flow < back + crowd->flow_count; flow++)
			crowd_finish(crowd, flow, CROWD_TIMEOUT_NS);
		cr_assert_eq(count_failures(crowd), 0);
		crowd_close(crowd);
	}
}

static enum ibv_wc_status pass_one(struct crowd *crowd, struct flow *flow,
				   enum ibv_wr_opcode opcode)
{
	flow_start(crowd, flow, opcode, 8, 1);
	crowd_finish(crowd, flow, 2 * ALL_RETRIES_NS);
	return flow->status;
}

Test(crowds, an_ack_that_was_shown_to_an_earlier_connection_counts_for_nothing) {
	for (int late = 0; late < 2; late++) {
		struct crowd *crowd = open_on(CROWD_RINGS, 2);
		struct flow *flow = crowd_connect(crowd, 0, 1, 0);

		crowd->hosts[1].speed = !late;
		flow_start(crowd, flow, IBV_WR_RDMA_WRITE, 8, 1);
		crowd_run_for(crowd, MILLISECOND);
		flow_reconnect(crowd, flow);
		crowd->hosts[1].speed = 1;
		crowd_run_for(crowd, MILLISECOND);
		crowd->hosts[1].dead = true;
		cr_assert_eq(pass_one(crowd, flow, IBV_WR_RDMA_WRITE), IBV_WC_RETRY_EXC_ERR);
		crowd_close(crowd);
	}
}

/* The old request is executed after the reset, and its ACK finds the ring full. */
Test(crowds, nor_does_one_that_is_shown_late_and_never_sent) {
	struct crowd *crowd = open_on(CROWD_RINGS, 2);
	struct flow *flow = crowd_connect(crowd, 0, 1, 0);

	crowd->hosts[0].speed = crowd->hosts[1].speed = 0;
	flow_start(crowd, crowd_connect(crowd, 1, 0, 0), IBV_WR_RDMA_WRITE,
		   PACKETS(2 * CROWD_QUEUE_FRAMES), 1);
	flow_start(crowd, flow, IBV_WR_RDMA_WRITE, 8, 1);
	crowd_run_for(crowd, MILLISECOND);
	flow_reconnect_requester(crowd, flow);
	crowd->hosts[1].speed = 1;
	crowd_run_for(crowd, MILLISECOND);
	crowd->hosts[1].dead = true;
	crowd->hosts[0].speed = LINK_BURST;
	cr_assert_eq(pass_one(crowd, flow, IBV_WR_RDMA_WRITE), IBV_WC_RETRY_EXC_ERR);
	crowd_close(crowd);
}

/* READs leave the word as it is. All but one of those that would fill the lap are skipped. */
Test(crowds, an_ack_that_was_shown_before_the_psns_wrapped_counts_for_nothing) {
	const uint32_t psn = SHOWN_ACK_SWEEP_PSNS - 2;
	struct crowd *crowd = crowd_open((struct crowd_options){CROWD_RINGS, 2, .first_psn = psn});
	struct flow *flow = crowd_connect(crowd, 0, 1, 0);
	struct requester *requester = &flow->ends[0]->requester;

	cr_assert_eq(pass_one(crowd, flow, IBV_WR_RDMA_WRITE), IBV_WC_SUCCESS);
	cr_assert_eq(pass_one(crowd, flow, IBV_WR_RDMA_READ), IBV_WC_SUCCESS);
	requester->unacked_psn = requester->next_psn = requester->high_psn = psn + PSN_MASK + 1;
	crowd->hosts[1].dead = true;
	cr_assert_eq(pass_one(crowd, flow, IBV_WR_RDMA_WRITE), IBV_WC_RETRY_EXC_ERR);
	crowd_close(crowd);
}

Test(crowds, destinations_share_a_port_equally_and_so_do_their_queue_pairs) {
	struct crowd *crowd = open_on(CROWD_PORTS, 3);
	uint32_t sum = 0;

	for (unsigned int i = 0; i < 3; i++)
		crowd->hosts[i].speed = 2 * LINK_BURST;
	start_many(crowd, 1, 2, IBV_WR_RDMA_WRITE, PACKETS(1000), UINT32_MAX);
	start_many(crowd, 2, 20, IBV_WR_RDMA_WRITE, PACKETS(1000), UINT32_MAX);
	crowd_run_for(crowd, 100 * MILLISECOND);
	for (unsigned int i = 2; i < crowd->flow_count; i++) {
		sum += crowd->flows[i].done;
		cr_assert_float_eq((double)crowd->flows[i].done, crowd->flows[2].done, 2);
	}
	cr_assert_gt(sum, 100);
	cr_assert_float_eq((double)crowd->flows[0].done + crowd->flows[1].done, sum, sum * 0.15);
	crowd_close(crowd);
}

static uint32_t bulk_done_in(struct crowd *crowd, uint64_t duration_ns)
{
	uint32_t before = crowd->flows[0].done + crowd->flows[1].done;

	crowd_run_for(crowd, duration_ns);
	return crowd->flows[0].done + crowd->flows[1].done - before;
}

Test(crowds, bulk_yields_to_a_stream_of_short_messages_but_not_to_one) {
	for (size_t i = 0; i < 2 * ARRAY_SIZE(links); i++) {
		struct crowd *crowd = open_on(links[i / 2], 2);
		struct flow *small;
		uint32_t alone;

		crowd->hosts[0].speed = crowd->hosts[1].speed = 4;
		start_many(crowd, 1, 2, i % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, PACKETS(128),
			   UINT32_MAX);
		small = crowd_connect(crowd, 0, 1, 0);
		alone = bulk_done_in(crowd, 20 * MILLISECOND);
		flow_start(crowd, small, IBV_WR_RDMA_WRITE, 8, 1);
		crowd_finish(crowd, small, SECOND);
		cr_assert_gt(small->longest_ns, 20 * CROWD_STEP_NS, "case %zu", i);
		cr_assert_not(egress_bulk_yields(small->ends[0]->egress, crowd->now_ns));
		flow_start(crowd, small, IBV_WR_RDMA_WRITE, 8, UINT32_MAX);
		crowd_run_for(crowd, 5 * MILLISECOND);
		small->longest_ns = 0;
		cr_assert_geq(bulk_done_in(crowd, 20 * MILLISECOND), alone * 7 / 10, "case %zu", i);
		cr_assert_leq(small->longest_ns, 16 * CROWD_STEP_NS, "case %zu: %lu ns", i,
			      small->longest_ns);
		crowd_close(crowd);
	}
}
