/* SPDX-License-Identifier: BSD-3-Clause */
/* Hello and HelloAck, byte for byte. */
#include <criterion/criterion.h>

#include "stack/sdp/wire.h"

/* From 192.0.2.1 port 4660 to 192.0.2.2 port 80, with 12 buffers of 32788 bytes. */
static const uint8_t hello[76] = {
	[3] = 12,   [7] = 76,	[16] = 0x22, [17] = 0x40, [18] = 104, [22] = 128, [23] = 20,
	[26] = 128, [27] = 20,	[28] = 0x12, [29] = 0x34, [31] = 80,  [44] = 192, [46] = 2,
	[47] = 1,   [60] = 192, [62] = 2,    [63] = 2,	  [71] = 9,   [75] = 5,
};

Test(greeting, hello_extends_the_layout_of_the_annex) {
	struct endpoint destination = {gid_from_ipv4(htobe32(0xc0000202)), 80};
	struct greeting greeting;
	uint8_t built[sizeof(hello)];

	cr_assert(greeting_parse(&greeting, SDP_HELLO, hello, sizeof(hello)));
	cr_assert_eq(greeting.source.port, 4660);
	cr_assert(endpoint_equal(&greeting.destination, &destination));
	cr_assert(greeting.tos == 104 && greeting.rendezvous == 9 && greeting.fd == 5);
	cr_assert_eq(greeting_build(built, SDP_HELLO, &greeting), sizeof(hello));
	cr_assert_arr_eq(built, hello, sizeof(hello));
}

Test(greeting, a_wrong_hello_is_refused) {
	/* The ID, the length, the version and the IP version. */
	static const uint8_t changes[][2] = {{0, 1}, {7, 77}, {16, 0x12}, {17, 0x50}};
	struct greeting greeting;

	cr_assert(!greeting_parse(&greeting, SDP_HELLO, hello, sizeof(hello) - 1));
	for (size_t i = 0; i < ARRAY_SIZE(changes); i++) {
		uint8_t wrong[sizeof(hello)];

		memcpy(wrong, hello, sizeof(hello));
		wrong[changes[i][0]] = changes[i][1];
		cr_assert(!greeting_parse(&greeting, SDP_HELLO, wrong, sizeof(wrong)), "change %zu",
			  i);
	}
}

Test(greeting, each_end_of_each_connection_has_its_own_service) {
	const struct endpoint ends[] = {{gid_from_ipv4(1), 80},
					{gid_from_ipv4(1), 81},
					{gid_from_ipv4(2), 80},
					{{.raw = {0x20, 1, [15] = 1}}, 80}};
	uint64_t services[ARRAY_SIZE(ends) * ARRAY_SIZE(ends)];

	for (size_t i = 0; i < ARRAY_SIZE(services); i++) {
		services[i] =
			service_of_end(&ends[i / ARRAY_SIZE(ends)], &ends[i % ARRAY_SIZE(ends)]);
		cr_assert_eq(services[i] >> 56, 2);
		for (size_t earlier = 0; earlier < i; earlier++)
			cr_assert_neq(services[i], services[earlier]);
	}
}
