/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What plain UDP sockets give with no protocol: the ceiling of the UDP link. Both ends spin.
 *
 *   datagrams server ADDRESS
 *   datagrams latency ADDRESS     us one way, for a packet as long as an 8 B SEND
 *   datagrams rate ADDRESS        M/s of packets as long as an 8 B WRITE, with one call for each
 *   datagrams bulk ADDRESS MTU    Gb/s of payload, with UDP_SEGMENT and UDP_GRO, and with a copy
 * and a CRC at each end
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stack/base/clock.h"
#include "stack/wire/headers.h"
#include "stack/wire/icrc.h"

#define PORT 4792
#define RUN_NS SECOND
#define PATIENCE_NS (10 * SECOND)
#define MESSAGE_BYTES 65536
#define DATAGRAM_MAX 65507
#define OVERHEAD (sizeof(struct bth) + ICRC_LENGTH)
#define SEND_LENGTH (OVERHEAD + 8)
#define WRITE_LENGTH (SEND_LENGTH + sizeof(struct reth))
/* Few enough for the default socket buffer, so that nothing is lost. */
#define TRAINS_IN_FLIGHT 4
#define SHORT_BATCH 64

/* A datagram's first byte. */
enum request {
	REQUEST_NOTHING,
	REQUEST_ANSWER,
	REQUEST_CHECK_AND_ANSWER,
	REQUEST_END,
};

static int fd;
static struct sockaddr_in peer;
static CACHE_ALIGNED uint8_t memory[MESSAGE_BYTES];
static CACHE_ALIGNED uint8_t datagram[DATAGRAM_MAX];

static void put(enum request request, size_t length)
{
	*datagram = request;
	if (sendto(fd, datagram, length, 0, (struct sockaddr *)&peer, sizeof(peer)) < 0)
		err(EXIT_FAILURE, "sendto");
}

/* Returns its length, and that of each packet in it. */
static size_t get(size_t *segment)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	struct iovec buffer = {datagram, sizeof(datagram)};
	uint64_t give_up_ns = 0;

	for (unsigned int tries = 1;; tries++) {
		struct msghdr message = {.msg_name = &peer,
					 .msg_namelen = sizeof(peer),
					 .msg_iov = &buffer,
					 .msg_iovlen = 1,
					 .msg_control = control,
					 .msg_controllen = sizeof(control)};
		ssize_t length = recvmsg(fd, &message, MSG_DONTWAIT);

		if (length > 0) {
			*segment = message.msg_controllen
					   ? (size_t) * (int *)CMSG_DATA((struct cmsghdr *)control)
					   : (size_t)length;
			return length;
		}
		if (tries % 4096)
			continue;
		give_up_ns = give_up_ns ?: clock_now_ns() + PATIENCE_NS;
		if (clock_now_ns() > give_up_ns)
			errx(EXIT_FAILURE, "the peer is silent");
	}
}

static void await_answer(void)
{
	size_t segment;

	get(&segment);
}

static void check_and_copy(size_t length, size_t segment)
{
	size_t payload = segment - OVERHEAD;

	for (size_t at = 0, to = 0; at + segment <= length; at += segment, to += payload) {
		const uint8_t *bytes = datagram + at + sizeof(struct bth);
		uint32_t crc = icrc_extend(0, bytes, payload);

		if (memcmp(&crc, bytes + payload, sizeof(crc)) != 0)
			errx(EXIT_FAILURE, "a CRC is wrong");
		memcpy(memory + to, bytes, payload);
	}
}

static void serve(void)
{
	if (bind(fd, (struct sockaddr *)&peer, sizeof(peer)))
		err(EXIT_FAILURE, "bind");
	puts("ready");
	fflush(stdout);
	for (;;) {
		size_t segment;
		size_t length = get(&segment);

		if (*datagram == REQUEST_END)
			return;
		if (*datagram == REQUEST_CHECK_AND_ANSWER)
			check_and_copy(length, segment);
		if (*datagram != REQUEST_NOTHING)
			put(REQUEST_NOTHING, SEND_LENGTH);
	}
}

static size_t train_packets(size_t mtu)
{
	return MIN(DATAGRAM_MAX / (mtu + OVERHEAD), 64);
}

static void send_train(size_t mtu)
{
	for (size_t i = 0; i < train_packets(mtu); i++) {
		uint8_t *bytes = datagram + i * (mtu + OVERHEAD) + sizeof(struct bth);
		uint32_t crc = icrc_extend(0, memcpy(bytes, memory + i * mtu, mtu), mtu);

		memcpy(bytes + mtu, &crc, sizeof(crc));
	}
	put(REQUEST_CHECK_AND_ANSWER, train_packets(mtu) * (mtu + OVERHEAD));
}

static void send_batch(size_t mtu UNUSED)
{
	for (int left = SHORT_BATCH; left--;)
		put(left ? REQUEST_NOTHING : REQUEST_ANSWER, WRITE_LENGTH);
}

static void send_one(size_t mtu UNUSED)
{
	put(REQUEST_ANSWER, SEND_LENGTH);
}

/* Returns how many times a second `step` was answered, with that many answers outstanding. */
static double repeat(void (*step)(size_t mtu), size_t mtu, unsigned int outstanding)
{
	uint64_t start_ns = clock_now_ns();
	unsigned int answers = 0;

	for (unsigned int i = 1; i < outstanding; i++)
		step(mtu);
	for (; answers % 16 || clock_now_ns() < start_ns + RUN_NS; answers++) {
		step(mtu);
		await_answer();
	}
	return (double)answers * SECOND / (double)(clock_now_ns() - start_ns);
}

static void set(int level, int name, int value)
{
	if (setsockopt(fd, level, name, &value, sizeof(value)))
		err(EXIT_FAILURE, "setsockopt");
}

int main(int argc, char **argv)
{
	size_t mtu = argc == 4 ? strtoul(argv[3], NULL, 10) : 0;

	peer = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htobe16(PORT)};
	if (argc < 3 || inet_pton(AF_INET, argv[2], &peer.sin_addr) != 1 || mtu > MTU_MAX)
		errx(2, "usage: datagrams server|latency|rate|bulk IPV4-ADDRESS [MTU]");
	fd = socket(AF_INET, SOCK_DGRAM, 0);
	set(IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
	set(IPPROTO_UDP, UDP_GRO, true);
	set(SOL_SOCKET, SO_RCVBUF, 4 << 20);
	if (!strcmp(argv[1], "server")) {
		serve();
		return EXIT_SUCCESS;
	}
	if (mtu) {
		set(IPPROTO_UDP, UDP_SEGMENT, (int)(mtu + OVERHEAD));
		printf("%f\n", repeat(send_train, mtu, TRAINS_IN_FLIGHT) *
				       (double)(train_packets(mtu) * mtu) * 8 / 1e9);
	} else if (!strcmp(argv[1], "rate")) {
		printf("%f\n", repeat(send_batch, 0, 2) * SHORT_BATCH / 1e6);
	} else {
		printf("%f\n", 1e6 / 2 / repeat(send_one, 0, 1));
	}
	put(REQUEST_END, 1);
	return EXIT_SUCCESS;
}
