/* SPDX-License-Identifier: BSD-3-Clause */
/* Header layouts of RoCEv2: IBTA volume 1, chapter 9 and annex A17. */
#pragma once

#include <endian.h>
#include <linux/types.h>

#include "stack/base/compiler.h"

#define ROCE_UDP_PORT 4791
#define ICRC_LENGTH 4
#define GRH_LENGTH 40
#define MTU_MAX 4096
#define MESSAGE_MAX (UINT32_C(1) << 31)

#define PSN_MASK 0xffffffU
#define QPN_MASK 0xffffffU
#define QPN_GSI 1U
#define QPN_MULTICAST 0xffffffU
#define QKEY_GSI 0x80010000U
#define MAD_LENGTH 256
#define PKEY_DEFAULT 0xffffU
#define PKEY_FULL_MEMBER 0x8000U

#define WIRE __attribute__((packed))

struct bth {
	uint8_t opcode;
	uint8_t flags;
	__be16 pkey;
	__be32 qpn; /* under the congestion bits */
	__be32 psn; /* under BTH_ACK_REQUEST */
} WIRE;

#define BTH_SOLICITED 0x80U
#define BTH_MIGRATED 0x40U
#define BTH_PAD_SHIFT 4
#define BTH_VERSION_MASK 0x0fU
#define BTH_BECN 0x40000000U
#define BTH_ACK_REQUEST 0x80000000U
/* Seven bits that a standard end sends as 0 and ignores. This value offers selective repeat. */
#define BTH_RESERVED_MASK 0x7f000000U
#define BTH_SELECTIVE 0x15000000U

#define CNP_RESERVED_LENGTH 16

struct deth {
	__be32 qkey;
	__be32 source_qpn;
} WIRE;

struct reth {
	__be64 address;
	__be32 rkey;
	__be32 length;
} WIRE;

struct atomic_eth {
	__be64 address;
	__be32 rkey;
	__be64 swap_add;
	__be64 compare;
} WIRE;

/* The AETH is a syndrome above a 24-bit message sequence number. */
enum syndrome {
	SYNDROME_KIND_MASK = 0x60,
	SYNDROME_VALUE_MASK = 0x1f,
	SYNDROME_ACK = 0x00,
	SYNDROME_RNR = 0x20,
	SYNDROME_NAK = 0x60,
	SYNDROME_ACK_NO_CREDITS = 0x1f, /* end-to-end credits are not in use */
	SYNDROME_NAK_SEQUENCE = 0x60,
	SYNDROME_NAK_INVALID_REQUEST = 0x61,
	SYNDROME_NAK_ACCESS = 0x62,
	SYNDROME_NAK_OPERATION = 0x63,
};

/* The FETH, of a FLUSH. */
#define FETH_PLACEMENT_MASK 0x0fU
#define FETH_SELECTIVITY_SHIFT 4

/* Under selective repeat, a requester has fewer PSNs outstanding than this. */
#define SELECTIVE_SPAN 1024

/* A bit for each PSN, modulo the span, from the lowest bit of the first byte. */
struct psn_set {
	uint8_t bits[SELECTIVE_SPAN / 8];
};

/* The payload of OPCODE_SELECTIVE_NAK. */
struct selective_report {
	__be32 seen_end;
	struct psn_set kept;
} WIRE;

static inline bool psn_set_has(const struct psn_set *set, uint32_t psn)
{
	return set->bits[psn % SELECTIVE_SPAN / 8] >> psn % 8 & 1;
}

static inline void psn_set_add(struct psn_set *set, uint32_t psn)
{
	set->bits[psn % SELECTIVE_SPAN / 8] |= 1U << psn % 8;
}

static inline void psn_set_remove(struct psn_set *set, uint32_t psn)
{
	set->bits[psn % SELECTIVE_SPAN / 8] &= ~(1U << psn % 8);
}

/* How far `psn` is ahead of `base`; negative when it is behind. Only the low 24 bits count. */
static inline int32_t psn_diff(uint32_t psn, uint32_t base)
{
	return (int32_t)((psn - base) << 8) >> 8;
}

static inline uint32_t psn_add(uint32_t psn, uint32_t count)
{
	return (psn + count) & PSN_MASK;
}
