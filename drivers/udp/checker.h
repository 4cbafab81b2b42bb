/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Checking the ICRC of a packet whose IPv4 identification and DF flag are not known. They are
 * solved for, which leaves 15 bits of the check; or 26, for a sender that is seen to count from 0.
 */
#pragma once

#include "drivers/udp/identification.h"

#define CHECKER_FLOWS 64

struct unseen_fields {
	uint16_t identification;
	bool may_fragment; /* against annex A17, but adapters do not mind */
};

/* What the packets from one address and port have been like. */
struct flow_habits {
	union ibv_gid address;
	uint16_t port;
	struct unseen_fields last;
	uint8_t restarts; /* from 0, lately: such a sender counts within each train, or not at all
			   */
	uint8_t failures; /* before its first good packet */
	bool has_passed;
};

/* Zero it. */
struct checker {
	struct flow_habits *flow;
	struct flow_habits flows[CHECKER_FLOWS];
};

/* Says whose the next packets are. */
void checker_meet(struct checker *checker, const union ibv_gid *address, uint16_t port);

/*
 * `length` includes the ICRC, and is at most FRAME_MAX. The ENVELOPE_MAX bytes before the packet
 * are written to, and put back. If it fails, it does so with `*fields` too.
 */
bool checker_passes(struct checker *checker, const struct envelope *envelope, uint8_t *packet,
		    uint32_t length, uint32_t place_in_train, struct unseen_fields *fields);

/* Writes them into an IPv4 header, and its checksum anew. */
void unseen_fields_restore(uint8_t *ip, struct unseen_fields fields);
