/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The copy and ICRC of an lcore with no protocol and no driver: `bench_bare send|receive MTU
 * BUFFERS` moves a 64 KiB message through a ring of that many frames, and prints Gb/s of payload.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "bench/verbs/stock.h"
#include "drivers/ethdev/profile.h"
#include "stack/base/clock.h"
#include "stack/mem/copy.h"
#include "stack/wire/envelope.h"
#include "stack/wire/icrc.h"

#define MESSAGE_BYTES 65536
#define HUGE_PAGE ((size_t)2 << 20)
#define RUN_NS (400 * MILLISECOND)
#define MESSAGES_PER_CLOCK 256

static _Alignas(4096) uint8_t message[MESSAGE_BYTES];
static uint8_t *buffers;
static uint32_t buffer_count;
static uint32_t mtu;
static int ip_offset;

static void move_message(bool sending)
{
	const uint32_t headers = ip_and_udp_length(false) + sizeof(struct bth);
	static uint32_t next;

	for (uint8_t *part = message; part < message + MESSAGE_BYTES; part += mtu) {
		uint8_t *ip = buffers + (size_t)next * BUFFER_SIZE + BUFFER_OVERHEAD + ip_offset;
		uint32_t icrc;

		next = next + 1 == buffer_count ? 0 : next + 1;
		if (sending) {
			icrc = htole32(icrc_copy(ip, headers, false, part, mtu));
			memcpy(ip + headers + mtu, &icrc, sizeof(icrc));
			continue;
		}
		prefetch_bytes(buffers + (size_t)next * BUFFER_SIZE + BUFFER_OVERHEAD,
			       ip_offset + headers + mtu + ICRC_LENGTH);
		check(icrc_compute(ip, headers + mtu, false) != icrc_stored_at(ip + headers + mtu),
		      "an ICRC");
		copy_payload(part, ip + headers, mtu, COPY_PLAIN);
	}
}

int main(int argc, char **argv)
{
	uint64_t messages = 0;
	uint64_t start_ns;
	size_t size;

	if (argc != 4 || (strcmp(argv[1], "send") != 0 && strcmp(argv[1], "receive") != 0))
		errx(2, "give send|receive MTU BUFFERS");
	mtu = round_up_to_power_of_two(number(argv[2], 256, MTU_MAX));
	buffer_count = number(argv[3], 1, UINT16_MAX);
	/* As the DPDK module places them: the sender's payloads start a cache line. */
	ip_offset =
		*argv[1] == 's' ? -(int)(ip_and_udp_length(false) + sizeof(struct bth)) : ETH_HLEN;
	size = align_up((size_t)buffer_count * BUFFER_SIZE, HUGE_PAGE);
	buffers = need(aligned_alloc(HUGE_PAGE, size), "memory");
	madvise(buffers, size, MADV_HUGEPAGE);
	memset(buffers, 0, size);
	memset(message, 0xa5, sizeof(message));
	for (uint32_t i = 0; i < buffer_count; i++)
		move_message(true);
	for (start_ns = clock_now_ns(); clock_now_ns() < start_ns + RUN_NS;)
		for (int i = 0; i < MESSAGES_PER_CLOCK; i++, messages++)
			move_message(*argv[1] == 's');
	printf("%g\n",
	       8.0 * MESSAGE_BYTES * (double)messages / (double)(clock_now_ns() - start_ns));
	return 0;
}
