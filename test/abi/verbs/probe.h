/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One connection for trying keys. It is made first and mended after each error, so that trying maps
 * nothing into a hole that a test has made.
 */
#pragma once

#include "test/abi/verbs/rig.h"

#define PROBE_SUITE(name)                                                                          \
	TestSuite(name, .init = probe_open, .fini = rig_close, .timeout = TEST_SECONDS)

#define PROBE_BYTE 0x5a

extern struct end prober;
extern struct end probed;
extern size_t page;

void probe_open(void);
void probe_mend(void);

/* The status of a WRITE or READ. */
enum ibv_wc_status probe(enum ibv_wr_opcode opcode, const void *address, uint32_t length,
			 uint32_t rkey);

struct ibv_mr *region_over(void *address, size_t length);

/* Both take 8 bytes that are mapped. The first leaves PROBE_BYTE there. */
#define reaches(address, rkey) gives(probe_reach(address, rkey), true)
#define misses(address, rkey) gives(probe_reach(address, rkey), false)
bool probe_reach(uint8_t *address, uint32_t rkey);

/* The wait status of a child that runs `body`. */
int status_of_child(void (*body)(void));
