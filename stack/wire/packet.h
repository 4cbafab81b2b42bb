/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A transport packet, from its BTH to its padding, as a typed view. Parsing and building are inline
 * so that the view lives in registers.
 */
#pragma once

#include <string.h>

#include "stack/base/counters.h"
#include "stack/wire/opcode.h"

/* A field past `traits` has a meaning only if the opcode has its header. */
struct packet {
	const uint8_t *payload; /* of a parsed packet, still in the link's memory */
	uint32_t payload_length;
	uint32_t qpn;
	uint32_t psn;
	uint8_t opcode;
	bool solicited;
	bool ack_request;
	bool selective;	 /* it has the signature that offers selective repeat */
	uint32_t traits; /* of a parsed packet */

	uint32_t other_queue; /* XRCETH: the SRQ number. DETH: the source QPN */
	uint32_t qkey;
	uint32_t flush_kind;
	uint32_t rkey;
	uint32_t dma_length;
	uint64_t address;
	uint64_t swap_add; /* also the original value, in an atomic's response */
	uint64_t compare;
	uint32_t msn;
	uint8_t syndrome;
	__be32 immediate; /* also the key to invalidate */
};

/* Each field is read exactly once, since a peer can rewrite shared memory under us. */
static inline __be32 take_raw32(const uint8_t **at)
{
	const volatile struct {
		__be32 value;
	} WIRE *field = (const volatile void *)*at;

	*at += 4;
	return field->value;
}

static inline uint32_t take32(const uint8_t **at)
{
	return be32toh(take_raw32(at));
}

static inline uint64_t take64(const uint8_t **at)
{
	const volatile struct {
		__be64 value;
	} WIRE *field = (const volatile void *)*at;

	*at += 8;
	return be64toh(field->value);
}

static inline void put32(uint8_t **at, uint32_t value)
{
	__be32 field = htobe32(value);

	memcpy(*at, &field, sizeof(field));
	*at += sizeof(field);
}

static inline void put64(uint8_t **at, uint64_t value)
{
	__be64 field = htobe64(value);

	memcpy(*at, &field, sizeof(field));
	*at += sizeof(field);
}

static ALWAYS_INLINE void packet_parse_extensions(struct packet *packet, const uint8_t *at)
{
	uint32_t traits = packet->traits;

	packet->qkey = traits & HAS_DETH ? take32(&at) : 0;
	packet->other_queue = traits & (HAS_XRCETH | HAS_DETH) ? take32(&at) & QPN_MASK : 0;
	if (traits & HAS_FETH)
		packet->flush_kind = take32(&at);
	if (traits & (HAS_RETH | HAS_ATOMIC_ETH)) {
		packet->address = take64(&at);
		packet->rkey = take32(&at);
	}
	if (traits & HAS_RETH)
		packet->dma_length = take32(&at);
	if (traits & HAS_AETH) {
		uint32_t aeth = take32(&at);

		packet->syndrome = aeth >> 24;
		packet->msn = aeth & PSN_MASK;
	}
	if (traits & (HAS_ATOMIC_ETH | HAS_ATOMIC_ACK_ETH))
		packet->swap_add = take64(&at);
	if (traits & HAS_ATOMIC_ETH)
		packet->compare = take64(&at);
	if (traits & (HAS_IMMEDIATE | HAS_IETH))
		packet->immediate = take_raw32(&at);
}

static inline bool dropped_for(enum counter *cause, enum counter why)
{
	*cause = why;
	return false;
}

/* Returns false, and the cause, for what no queue pair could accept. */
static ALWAYS_INLINE bool packet_parse(struct packet *packet, const uint8_t *bytes, uint32_t length,
				       enum counter *cause)
{
	const uint8_t *at = bytes;
	struct opcode_info info;
	uint32_t word;
	uint32_t overhead;

	if (unlikely(length < sizeof(struct bth) || length % 4))
		return dropped_for(cause, COUNTER_BAD_LENGTH);
	word = take32(&at);
	packet->opcode = word >> 24;
	info = opcodes[packet->opcode];
	if (unlikely(!info.traits || (word >> 16 & BTH_VERSION_MASK)))
		return dropped_for(cause, COUNTER_BAD_OPCODE);
	/* We are a full member of the default partition, so its limited members match too. */
	if (unlikely(((word & 0xffff) | PKEY_FULL_MEMBER) != PKEY_DEFAULT))
		return dropped_for(cause, COUNTER_BAD_PKEY);
	overhead = info.header_length + (word >> (16 + BTH_PAD_SHIFT) & 3);
	packet->payload_length = length - overhead;
	if (unlikely(packet->payload_length > (info.traits & HAS_PAYLOAD ? MTU_MAX : 0)))
		return dropped_for(cause, COUNTER_BAD_LENGTH);
	packet->payload = bytes + info.header_length;
	packet->traits = info.traits;
	packet->solicited = word >> 16 & BTH_SOLICITED;
	packet->qpn = take32(&at) & QPN_MASK;
	word = take32(&at);
	packet->psn = word & PSN_MASK;
	packet->ack_request = word & BTH_ACK_REQUEST;
	packet->selective = (word & BTH_RESERVED_MASK) == BTH_SELECTIVE;
	packet_parse_extensions(packet, at);
	return true;
}

/* Of a packet that has at least its BTH. */
static inline uint32_t packet_peek_qpn(const uint8_t *bytes)
{
	bytes += offsetof(struct bth, qpn);
	return take32(&bytes) & QPN_MASK;
}

static inline uint32_t packet_length(const struct packet *packet)
{
	return opcodes[packet->opcode].header_length + ((packet->payload_length + 3) & ~3U);
}

/* Returns its end. */
static ALWAYS_INLINE uint8_t *packet_build_bth(const struct packet *packet, uint8_t *at)
{
	uint32_t padding = -packet->payload_length & 3;
	uint32_t flags =
		BTH_MIGRATED | padding << BTH_PAD_SHIFT | (packet->solicited ? BTH_SOLICITED : 0);

	put32(&at, (uint32_t)packet->opcode << 24 | flags << 16 | PKEY_DEFAULT);
	put32(&at, packet->qpn);
	put32(&at, (packet->psn & PSN_MASK) | (packet->ack_request ? BTH_ACK_REQUEST : 0) |
			   (packet->selective ? BTH_SELECTIVE : 0));
	return at;
}

/* Returns where the payload goes. */
static ALWAYS_INLINE uint8_t *packet_build_headers(const struct packet *packet, uint8_t *at)
{
	uint32_t traits = opcodes[packet->opcode].traits;

	at = packet_build_bth(packet, at);
	if (traits & HAS_DETH)
		put32(&at, packet->qkey);
	if (traits & (HAS_XRCETH | HAS_DETH))
		put32(&at, packet->other_queue & QPN_MASK);
	if (traits & HAS_FETH)
		put32(&at, packet->flush_kind);
	if (traits & (HAS_RETH | HAS_ATOMIC_ETH)) {
		put64(&at, packet->address);
		put32(&at, packet->rkey);
	}
	if (traits & HAS_RETH)
		put32(&at, packet->dma_length);
	if (traits & HAS_AETH)
		put32(&at, (uint32_t)packet->syndrome << 24 | (packet->msn & PSN_MASK));
	if (traits & (HAS_ATOMIC_ETH | HAS_ATOMIC_ACK_ETH))
		put64(&at, packet->swap_add);
	if (traits & HAS_ATOMIC_ETH)
		put64(&at, packet->compare);
	if (traits & (HAS_IMMEDIATE | HAS_IETH))
		put32(&at, be32toh(packet->immediate));
	return at;
}

/* The same, and the padding after the payload: packet_length() bytes in all. */
static ALWAYS_INLINE uint8_t *packet_build(const struct packet *packet, uint8_t *at)
{
	at = packet_build_headers(packet, at);
	if (packet->payload_length % 4)
		memset(at + (packet->payload_length & ~3U), 0, 4);
	return at;
}

/* Follows packet_build(). A CNP alone has BECN set and MigReq clear (A17.9.3). */
static inline void packet_finish_cnp(uint8_t *payload)
{
	struct bth *bth = (struct bth *)payload - 1;

	bth->flags = 0;
	bth->qpn |= htobe32(BTH_BECN);
	memset(payload, 0, CNP_RESERVED_LENGTH);
}
