/* SPDX-License-Identifier: BSD-3-Clause */
/* SDP's Hello and HelloAck, by which the two ends of a TCP connection name it to each other. */
#pragma once

#include "stack/wire/envelope.h"

enum sdp_message_id {
	SDP_HELLO = 0x00,
	SDP_HELLO_ACK = 0x01,
	SDP_FIRST_NOTICE = 0x40, /* ours; the annex has no such messages */
	SDP_DATA = 0xff,
};

/* What every greeting offers: so many messages at a time, each with a header and 32 KiB. */
#define SDP_BUFFERS 12
#define SDP_BUFFER_BYTES (20 + (32U << 10))

/* An IPv4 address is held as an IPv4-mapped GID. */
struct endpoint {
	union ibv_gid address;
	uint16_t port;
};

/* What a Hello or a HelloAck says. */
struct greeting {
	struct endpoint source; /* these two name the TCP connection */
	struct endpoint destination;
	uint8_t tos;
	bool leads; /* it sends the first mark */
	/* On one host: the sender's descriptor for the connection, and its Unix socket's name. */
	uint32_t fd;
	uint64_t rendezvous;
};

static inline bool endpoint_equal(const struct endpoint *a, const struct endpoint *b)
{
	return a->port == b->port && gid_equal(&a->address, &b->address);
}

/* `id` is SDP_HELLO or SDP_HELLO_ACK, and `bytes` a request's or a reply's private data. */
size_t greeting_build(uint8_t *bytes, enum sdp_message_id id, const struct greeting *greeting);
bool greeting_parse(struct greeting *greeting, enum sdp_message_id id, const uint8_t *bytes,
		    size_t length);
