/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/work.h"

#include "stack/wire/opcode.h"

#define SENDS(last, only)                                                                          \
	{                                                                                          \
		OP_SEND_MIDDLE, last, OP_SEND_FIRST, only                                          \
	}
#define WRITES(last, only)                                                                         \
	{                                                                                          \
		OP_WRITE_MIDDLE, last, OP_WRITE_FIRST, only                                        \
	}
#define SINGLE(only)                                                                               \
	{                                                                                          \
		only, only, only, only                                                             \
	}
#define ATOMIC (WORK_AWAITS_RESPONSE | WORK_EIGHT_BYTES)

const struct work_kind work_kinds[] = {
	[IBV_WR_SEND] = {SENDS(OP_SEND_LAST, OP_SEND_ONLY), IBV_WC_SEND, 0},
	[IBV_WR_SEND_WITH_IMM] = {SENDS(OP_SEND_LAST_IMMEDIATE, OP_SEND_ONLY_IMMEDIATE),
				  IBV_WC_SEND, WORK_IMMEDIATE},
	[IBV_WR_SEND_WITH_INV] = {SENDS(OP_SEND_LAST_INVALIDATE, OP_SEND_ONLY_INVALIDATE),
				  IBV_WC_SEND, 0},
	[IBV_WR_RDMA_WRITE] = {WRITES(OP_WRITE_LAST, OP_WRITE_ONLY), IBV_WC_RDMA_WRITE, 0},
	[IBV_WR_RDMA_WRITE_WITH_IMM] = {WRITES(OP_WRITE_LAST_IMMEDIATE, OP_WRITE_ONLY_IMMEDIATE),
					IBV_WC_RDMA_WRITE, WORK_IMMEDIATE},
	[IBV_WR_RDMA_READ] = {SINGLE(OP_READ_REQUEST), IBV_WC_RDMA_READ, WORK_AWAITS_RESPONSE},
	[IBV_WR_ATOMIC_CMP_AND_SWP] = {SINGLE(OP_COMPARE_SWAP), IBV_WC_COMP_SWAP, ATOMIC},
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = {SINGLE(OP_FETCH_ADD), IBV_WC_FETCH_ADD, ATOMIC},
	[WR_ATOMIC_WRITE] = {SINGLE(OP_ATOMIC_WRITE), WC_ATOMIC_WRITE, ATOMIC},
	[WR_FLUSH] = {SINGLE(OP_FLUSH), WC_FLUSH, WORK_AWAITS_RESPONSE},
	[IBV_WR_LOCAL_INV] = {{0}, IBV_WC_LOCAL_INV, WORK_LOCAL},
	[IBV_WR_BIND_MW] = {{0}, IBV_WC_BIND_MW, WORK_LOCAL},
};
