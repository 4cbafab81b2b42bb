/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * How a program drives the model card. It connects RC queue pairs to CARD_QPN and up, with PSNs
 * that start at 0, and first SENDs an order on each. The card takes any WRITE, and answers READs of
 * `length` with zeros. After `count` requests of its own, of zeros too, it SENDs no bytes.
 */
#pragma once

#include <stdint.h>

#define CARD_QPN 0x100
#define CARD_QPS 16
#define CARD_READS 16

/* `length` is a multiple of the MTU or of 4, and the first order settles all but `count`. */
struct card_order {
	uint64_t address;
	uint32_t rkey;
	uint32_t length;
	uint32_t mtu;
	uint32_t qpn;
	uint32_t reads; /* its requests are READs, and otherwise WRITEs */
	uint32_t count;
};
