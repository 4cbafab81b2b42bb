/* SPDX-License-Identifier: BSD-3-Clause */
/* The codec. tshark and Linux judge the layouts from outside; these are the fields they skip. */
#include "stack/cm/message.h"

#include <criterion/criterion.h>
#include <string.h>

#include "stack/base/random.h"
#include "stack/cm/ip_header.h"
#include "stack/net/address.h"

#define BODY 24

Test(message, other_classes_versions_methods_and_kinds_are_refused) {
	static const uint8_t changes[][2] = {{0, 2},	{1, 3},	    {2, 1},    {3, 0x81},
					     {16, 0x1}, {17, 0x0f}, {17, 0x19}};
	struct cm_message message = {.kind = CM_RTU};
	uint8_t mad[MAD_LENGTH];

	for (size_t i = 0; i < ARRAY_SIZE(changes); i++) {
		message_build(&(struct cm_message){.kind = CM_RTU}, mad);
		cr_assert(message_parse(&message, mad));
		mad[changes[i][0]] = changes[i][1];
		cr_assert_not(message_parse(&message, mad), "byte %u", changes[i][0]);
	}
}

Test(message, what_was_parsed_builds_into_the_same_view) {
	uint64_t random = 1;

	for (int round = 0; round < 2000; round++) {
		struct cm_message first;
		struct cm_message second;
		uint8_t mads[2][MAD_LENGTH];

		message_build(&(struct cm_message){.kind = CM_REQ + round % 9}, mads[0]);
		for (size_t i = BODY - 4; i < MAD_LENGTH; i++)
			mads[0][i] = (uint8_t)random_next(&random);
		cr_assert(message_parse(&first, mads[0]));
		message_build(&first, mads[0]);
		cr_assert(message_parse(&second, mads[0]));
		message_build(&second, mads[1]);
		cr_assert_arr_eq(mads[0], mads[1], MAD_LENGTH);
		cr_assert_arr_eq(first.parameters.private_data, second.parameters.private_data,
				 first.parameters.private_length);
		cr_assert(first.parameters.qpn == second.parameters.qpn &&
			  first.psn == second.psn &&
			  first.parameters.ece_vendor == second.parameters.ece_vendor);
	}
}

Test(message, ece_and_xrc_lie_where_linux_has_them) {
	struct cm_message message = {
		.kind = CM_REP,
		.xrc_qpn = 0x445566,
		.parameters = {.ece_vendor = 0xa1b2c3, .ece_options = 0x01020304}};
	uint8_t mad[MAD_LENGTH];

	message_build(&message, mad);
	cr_assert_arr_eq(mad + 20, "\x01\x02\x03\x04", 4);
	cr_assert_arr_eq(mad + BODY + 15, "\xa1\x44\x55\x66\xb2\0\0\0\xc3", 9);
	message.kind = CM_SIDR_REP;
	message_build(&message, mad);
	cr_assert_arr_eq(mad + BODY + 6, "\xa1\xb2\0\0\0\xc3", 6);
	message.kind = CM_REQ;
	message.type = IBV_QPT_XRC_RECV;
	message_build(&message, mad);
	cr_assert_arr_eq(mad + BODY + 5, "\xa1\xb2\xc3", 3);
	cr_assert(mad[BODY + 43] == 3 << 1 && mad[BODY + 51] == 1);
}

Test(message, a_lifeline_is_a_marked_q_key) {
	static const struct {
		enum cm_kind kind;
		size_t qkey;
	} cases[] = {{CM_REQ, BODY + 28}, {CM_REP, BODY + 8}, {CM_MRA, BODY + 10}};
	struct cm_message message;
	uint8_t mad[MAD_LENGTH];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		message_build(&(struct cm_message){.kind = cases[i].kind}, mad);
		cr_assert_arr_eq(mad + cases[i].qkey, "\0\0\0\0", 4);
		message_build(&(struct cm_message){.kind = cases[i].kind, .lifeline_port = 0x1234},
			      mad);
		cr_assert_arr_eq(mad + cases[i].qkey, "ur\x12\x34", 4);
		cr_assert(message_parse(&message, mad) && message.lifeline_port == 0x1234);
		mad[cases[i].qkey] = 0x01;
		cr_assert(message_parse(&message, mad) && !message.lifeline_port);
	}
}

Test(message, the_ip_header_leaves_56_bytes_of_a_request) {
	struct cm_message request = {.service = 0x01061234,
				     .parameters = {.private_length = 57, .private_data = "data"}};
	struct ip_header header = {.source_port = 0xabcd};
	struct ip_header read;

	gid_parse(&header.source, "192.0.2.1");
	gid_parse(&header.destination, "192.0.2.2");
	cr_assert_not(ip_header_add(&request.parameters, &header, CM_PRIVATE_REQUEST));
	request.parameters.private_length = 56;
	cr_assert(ip_header_add(&request.parameters, &header, CM_PRIVATE_REQUEST));
	cr_assert_arr_eq(request.parameters.private_data,
			 "\0\x40\xab\xcd\0\0\0\0\0\0\0\0\0\0\0\0\xc0\0\x02\x01", 20);
	cr_assert(ip_header_read(&read, &request));
	cr_assert(gid_equal(&read.destination, &header.destination) && read.source_port == 0xabcd);
	request.parameters.private_data[0] = 1;
	cr_assert_not(ip_header_read(&read, &request));
	ip_header_remove(&request.parameters);
	cr_assert_str_eq((char *)request.parameters.private_data, "data");
}
