/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The ICRC covers two fields that a socket does not let us write: IPv4's identification, which the
 * kernel counts from 0 within each call and never shows to a receiver, and the source port. A CRC
 * is linear, so what a change to either does to it depends only on how many bytes follow.
 *
 * `length` is that of the UDP payload, ICRC included: a multiple of 4, and at most FRAME_MAX.
 */
#pragma once

#include "drivers/udp/socket.h"

/* What each identification of a train changes, against 0. Zero it. */
struct identification_table {
	uint32_t length;
	uint32_t changes[TRAIN_PACKETS_MAX];
};

/* Before any other call. From any thread. */
void identification_prepare(void);

void identification_tabulate(struct identification_table *table, uint32_t length);

uint32_t icrc_change_for_port(uint16_t from, uint16_t to, uint32_t length);

/* The bits of the header's second word, from the identification on, that make this change. */
uint32_t identification_solve(uint32_t icrc_change, uint32_t length);
