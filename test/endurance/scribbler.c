/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A peer in another process scribbles on the rings that it shares with this one: on its own frames
 * as they are read, and on the ring that it should only read. It even knows every key. This process
 * goes on working, and no byte changes or leaves that no key grants.
 */
#include <criterion/criterion.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "drivers/shm/ring.h"
#include "drivers/shm/shm.h"
#include "stack/base/random.h"
#include "stack/host/qpn.h"
#include "stack/ipc/socket.h"
#include "test/adapter/pair.h"
#include "test/fuzz/exposed.h"
#include "test/fuzz/forgery.h"
#include "test/host/isolation.h"

#define ROUNDS 250
#define FRAMES 6
/* So long a run of one byte is no chance. */
#define TELLING_RUN 8

/* The linker's --wrap shows the scribbler where its rings are. */
struct ring *__real_ring_map(int fd);
struct ring *__wrap_ring_map(int fd);

/* What the scribbler tells after each round. */
struct report {
	uint32_t qpn;
	bool saw_public;
	bool saw_secret;
};

static struct arena arena;
static bool is_scribbler;
static uint8_t *newest_ring;
static uint64_t dice;

struct ring *__wrap_ring_map(int fd)
{
	struct ring *ring = __real_ring_map(fd);

	if (is_scribbler)
		newest_ring = (uint8_t *)ring;
	return ring;
}

static void roll_dice(void)
{
	static uint64_t words[1024];

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		words[i] = random_next(&dice);
	input_set((const uint8_t *)words, sizeof(words));
}

/* Flips bits and puts them back, so that a field differs between two looks at it. */
static void flicker(volatile uint8_t *start, size_t length)
{
	for (int i = 0; i < 200; i++) {
		volatile uint8_t *byte = start + random_below(&dice, length);
		uint8_t bits = random_next(&dice);

		*byte ^= bits;
		for (int pause = 0; pause < 8; pause++)
			cpu_relax();
		*byte ^= bits;
	}
}

/* The two words that steer the far end come first in a ring, and its frames follow. */
static void deface(uint8_t *ring)
{
	size_t reach = draw(2) ? offsetof(struct ring, bytes) : 16384;

	for (size_t at = 0; at < reach; at += draw(2) ? 4 : 4 * (1 + draw(8)))
		*(volatile uint32_t *)(ring + at) = random_next(&dice) & (draw(2) ? ~0xf000U : ~0U);
}

/* On a fresh link, since the last may be broken. */
static struct link_tx *send_forgeries(uint32_t qpn)
{
	struct ucred owner;
	struct shm_end end = {.connection = qpn_connect(qpn_block(qpn), &owner)};
	uint8_t *frames[FRAMES];
	struct link_tx *link;
	uint8_t *ring;

	demand(!shm_tx_open(&end, 0, &link));
	ring = newest_ring;
	poll(&(struct pollfd){.fd = end.connection, .events = POLLIN}, 1, -1);
	for (uint32_t psn = 0; psn < FRAMES; psn++) {
		struct packet packet = draw_packet(&arena, SERVICE_RC, EXPOSED_MTU, psn, psn);
		uint8_t bytes[FRAME_MAX];
		uint32_t length;

		/* Half are sure to be executed, or few rounds would get past their first. */
		if (!draw(2)) {
			bool read = draw(2);
			struct ibv_sge range =
				arena_draw(&arena, read ? ZONE_READABLE : ZONE_WRITABLE, 512);

			packet = (struct packet){.opcode = read ? OP_READ_REQUEST : OP_WRITE_ONLY,
						 .payload_length = read ? 0 : range.length,
						 .psn = psn,
						 .address = range.addr,
						 .rkey = range.lkey,
						 .dma_length = range.length};
		}
		packet.qpn = qpn;
		length = forge_packet(bytes, &packet, NULL);
		frames[psn] = memcpy(link->ops->reserve(link, length, FRAME_BARE), bytes, length);
	}
	link->ops->flush(link, 0);
	flicker(draw_from(frames) - RECORD_HEADER, RECORD_HEADER + 28);
	if (!draw(3))
		deface(ring);
	return link;
}

static bool holds_run(const uint8_t *ring, uint8_t byte)
{
	uint8_t run[TELLING_RUN];

	return memmem(ring, SHORT_LAP_BYTES, memset(run, byte, sizeof(run)), sizeof(run));
}

/* Takes the victim's link when it comes, searches it, and scribbles on it or hangs up. */
static void misread(int lease, struct report *report)
{
	static struct link_rx *link;
	static uint8_t *ring;
	struct ucred peer;
	struct shm_end end = {.connection = link ? -1 : host_accept(lease, &peer)};

	if (end.connection >= 0) {
		poll(&(struct pollfd){.fd = end.connection, .events = POLLIN}, 1, -1);
		demand(!shm_rx_open(&end, &link));
		ring = newest_ring;
	}
	if (!link)
		return;
	report->saw_public |= holds_run(ring, PUBLIC_BYTE);
	report->saw_secret |= holds_run(ring, SECRET_BYTE);
	if (rarely()) {
		link->ops->close(link);
		link = NULL;
	} else if (draw(2)) {
		deface(ring);
	}
}

static void scribble(int channel)
{
	struct link_tx *link = NULL;
	struct report report = {0};
	uint32_t block;
	int lease = qpn_lease(&block);
	uint32_t qpn;

	demand(lease >= 0);
	report.qpn = block << QPN_BLOCK_BITS | 1;
	is_scribbler = true;
	dice++;
	while (write(channel, &report, sizeof(report)) > 0 &&
	       read(channel, &qpn, sizeof(qpn)) > 0) {
		roll_dice();
		if (link)
			link->ops->close(link);
		link = send_forgeries(qpn);
		misread(lease, &report);
	}
}

static pid_t start_scribbler(int *channel)
{
	int ends[2];
	pid_t child;

	cr_assert_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
	child = fork();
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		close(ends[0]);
		scribble(ends[1]);
		_exit(0);
	}
	close(ends[1]);
	*channel = ends[0];
	return child;
}

/* Works with the scribbler as its peer until that reports. */
static void endure_round(struct qp *qp, struct cq *cq, int channel, struct report *report)
{
	uint32_t qpn = qp_number(qp);
	struct ibv_wc completions[8];

	roll_dice();
	exposed_connect(qp, report->qpn);
	for (int i = 0; i < 3; i++) {
		exposed_post_receive(qp, &arena);
		exposed_post_send(qp, &arena);
	}
	cr_assert_eq(write(channel, &qpn, sizeof(qpn)), sizeof(qpn));
	while (!poll(&(struct pollfd){.fd = channel, .events = POLLIN}, 1, 0))
		cq_poll(cq, ARRAY_SIZE(completions), completions, NULL);
	cr_assert_eq(read(channel, report, sizeof(*report)), sizeof(*report));
	cq_poll(cq, ARRAY_SIZE(completions), completions, NULL);
	cr_assert_not(report->saw_secret);
	arena_check(&arena);
}

/* Whether the scribbler has got as far as it can, which takes as many rounds as it takes. */
static bool was_tried_hard(const struct report *report)
{
	return report->saw_public && memchr(arena.bytes, FORGED_BYTE, ZONE_BYTES) &&
	       adapter_counter(COUNTER_BAD_RING) && adapter_counter(COUNTER_ACCESS_REFUSED);
}

Test(scribbler, cannot_crash_its_peer_or_reach_memory_without_a_key, .timeout = TEST_SECONDS) {
	struct qp_attributes attributes = {
		.type = IBV_QPT_RC, .capacity = {8, 8, 1, 1, 0}, .signal_all = true};
	struct report report;
	struct pair *bystander;
	struct qp *qp;
	pid_t scribbler;
	int channel;
	int status;

	isolate();
	setenv("UROCE_LOG", "quiet", true);
	cr_assert_eq(pd_create(&attributes.pd), 0);
	arena_open(&arena, attributes.pd, region_destroy);
	scribbler = start_scribbler(&channel);
	bystander = pair_open();
	cr_assert_eq(cq_create(&(struct cq_attributes){.depth = 64}, &attributes.send_cq), 0);
	attributes.receive_cq = attributes.send_cq;
	cr_assert_eq(qp_create(&attributes, &qp), 0);
	cr_assert_eq(read(channel, &report, sizeof(report)), sizeof(report));

	for (int round = 0; round < ROUNDS || !was_tried_hard(&report); round++)
		endure_round(qp, attributes.send_cq, channel, &report);
	cr_assert_eq(pair_write(bystander, PAIR_MEMORY, bystander->region->key), 0);
	cr_assert_eq(pair_wait(bystander), IBV_WC_SUCCESS);

	close(channel);
	cr_assert(waitpid(scribbler, &status, 0) == scribbler && !status);
	cr_assert(!qp_destroy(qp) && !cq_destroy(attributes.send_cq));
	arena_close(&arena);
	cr_assert_eq(pd_destroy(attributes.pd), 0);
	pair_close(bystander);
}
