/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Checking the ICRC of a packet whose IPv4 identification is not known. One that can be foreseen
 * gets all 32 bits of the check. Any other is solved for, which leaves 16.
 */
#pragma once

#include "drivers/udp/identification.h"

#define CHECKER_FLOWS 64

/* What the packets from one address and port have been like. */
struct flow_habits {
	union ibv_gid address;
	uint16_t port;
	uint16_t last_identification;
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
 * are written to, and put back. If it fails, `*identification` is one with which it does.
 */
bool checker_passes(struct checker *checker, const struct envelope *envelope, uint8_t *packet,
		    uint32_t length, uint32_t place_in_train, uint16_t *identification);

/* Sets the identification in a header where it is 0, and mends the checksum. */
void ipv4_identify(uint8_t *ip, uint16_t identification);
