/* SPDX-License-Identifier: BSD-3-Clause */
/* Writing a ledger back to a TCP connection on loopback, and the kernel's counts that it needs. */
#include <criterion/criterion.h>
#include <linux/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "stack/sdp/ledger.h"
#include "stack/sdp/tcp.h"
#include "stack/sdp/tenure.h"

static int client;
static int server;
static struct ledger *ledger;

/* A size of 0 leaves it to the kernel. */
static void connect_with_receive_buffer(int size)
{
	union cm_address address = {
		.ipv4 = {.sin_family = AF_INET, .sin_addr = {htobe32(INADDR_LOOPBACK)}}};
	socklen_t length = sizeof(address.ipv4);
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	client = socket(AF_INET, SOCK_STREAM, 0);
	cr_assert(!size || !setsockopt(listener, SOL_SOCKET, SO_RCVBUF, &size, sizeof(size)));
	cr_assert(!bind(listener, &address.any, length) && !listen(listener, 1));
	cr_assert(!getsockname(listener, &address.any, &length));
	cr_assert(!connect(client, &address.any, length));
	server = accept(listener, NULL, NULL);
	ledger = ledger_map(ledger_create());
	cr_assert(server >= 0 && ledger);
	ledger->queued = tcp_queued(client);
}

static void connect_ends(void)
{
	connect_with_receive_buffer(0);
}

TestSuite(ledger, .init = connect_ends);

/* It starts near the end of the ring, so that the bytes wrap. */
static void fill(uint64_t consumed, uint64_t written)
{
	ledger->origin = 10 - (uint64_t)STREAM_RING;
	for (uint64_t at = consumed; at < written; at++)
		ledger->ring[ring_index(at, ledger->origin)] = at % 251;
	ledger->consumed = consumed;
	ledger->written = written;
}

static void expect(uint64_t from, uint64_t to)
{
	static uint8_t bytes[STREAM_RING + 1];

	cr_assert(!shutdown(client, SHUT_WR));
	cr_assert_eq(recv(server, bytes, sizeof(bytes), MSG_WAITALL), (ssize_t)(to - from));
	for (uint64_t at = from; at < to; at++)
		cr_assert_eq(bytes[at - from], at % 251);
}

Test(ledger, unconsumed_bytes_go_back_once) {
	fill(3, 5000);
	cr_assert(ledger_return(ledger, client) && ledger_return(ledger, client));
	cr_assert(!ledger_commit(&ledger->consumed, 3, 1) &&
		  !ledger_commit(&ledger->written, 5000, 1));
	expect(3, 5000);
}

Test(ledger, the_other_end_finishes_for_one_that_died_halfway) {
	fill(3, 5000);
	ledger->state = LEDGER_RETURNING;
	cr_assert_eq(write(client, "\3\4\5", 3), 3);
	cr_assert(ledger_return(ledger, client));
	expect(3, 5000);
}

Test(ledger, bytes_are_stranded_behind_an_unseen_write) {
	fill(3, 5000);
	cr_assert_eq(write(client, "", 1), 1);
	cr_assert(!ledger_return(ledger, client));
	expect(0, 1);
}

Test(ledger, nonsense_from_the_peer_resets_the_connection) {
	char byte;

	fill(3, 5000);
	ledger->consumed = 5001;
	ledger_return(ledger, client);
	cr_assert(read(server, &byte, 1) < 0 && errno == ECONNRESET);
}

Test(ledger, the_limits_of_the_program_do_not_hold_it_up_and_stay) {
	cr_assert(!setsockopt(client, SOL_SOCKET, SO_SNDBUF, &(int){4096}, sizeof(int)));
	cr_assert(!setsockopt(client, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){100}, sizeof(int)));
	fill(0, STREAM_RING);
	cr_assert(ledger_return(ledger, client));
	cr_assert_eq(tcp_option(client, SOL_SOCKET, SO_SNDBUF), 8192);
	cr_assert_eq(tcp_option(client, IPPROTO_TCP, TCP_NOTSENT_LOWAT), 100);
	cr_assert_eq(tcp_option(client, IPPROTO_TCP, TCP_NODELAY), 0);
	expect(0, STREAM_RING);
}

Test(ledger, both_ends_count_the_same_bytes) {
	const int sides[] = {client, server};

	for (int side = 0; side < 2; side++) {
		char bytes[7] = {0};
		uint64_t written;

		cr_assert_eq(write(sides[side], bytes, 7), 7);
		cr_assert(tcp_written(sides[side], TCP_ROLE_UNKNOWN, &written) && written == 7);
		cr_assert_eq(read(sides[!side], bytes, 3), 3);
		cr_assert_eq(tcp_consumed(sides[!side]), 3);
	}
	cr_assert(!shutdown(client, SHUT_WR));
	cr_assert_eq(tcp_consumed(server), 3);
}

Test(ledger, a_mark_is_found_only_in_its_place_and_no_read_gets_it) {
	char bytes[8];
	uint8_t mark;

	cr_assert(write(client, "ab", 2) == 2 && tcp_send_mark(client, 7));
	cr_assert(write(client, "cd", 2) == 2 && !tcp_peek_mark(server, 2, &mark));
	cr_assert(read(server, bytes, 8) == 2 && tcp_consumed(server) == 2);
	cr_assert(!tcp_peek_mark(server, 1, &mark) && tcp_peek_mark(server, 2, &mark) && mark == 7);
	tcp_drop_mark(server);
	cr_assert(tcp_unread(server) == 2 && !tcp_events(server, POLLPRI));
	cr_assert(read(server, bytes, 8) == 2 && tcp_send_mark(client, 8));
	cr_assert(write(client, "e", 1) == 1 && read(server, bytes, 8) == 1 && bytes[0] == 'e');
}

Test(ledger, only_a_mark_that_was_expected_is_dropped_before_a_close) {
	cr_assert(tcp_send_mark(client, 7));
	cr_assert_eq(poll(&(struct pollfd){server, POLLPRI, 0}, 1, 5000), 1);
	tenure_expect_stray(server, 1);
	tenure_drop_stray(server);
	cr_assert(tcp_events(server, POLLPRI) & POLLPRI);
	tenure_expect_stray(server, 0);
	tenure_drop_stray(server);
	close(server);
	cr_assert_eq(recv(client, &(char){0}, 1, 0), 0);
}

/* Each record of the kernel's then holds one small segment. */
Test(ledger, a_send_buffer_takes_its_capacity_toward_a_narrow_window) {
	static const uint8_t bytes[STREAM_RING];
	size_t capacity;

	connect_with_receive_buffer(1024);
	cr_assert(!setsockopt(client, SOL_SOCKET, SO_SNDBUF, &(int){100000}, sizeof(int)));
	capacity = tcp_capacity(client, STREAM_RING);
	cr_assert_eq(send(client, bytes, capacity, MSG_DONTWAIT), (ssize_t)capacity);
}
