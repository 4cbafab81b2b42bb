/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What `uroce stat` and `uroce capture` say to a running process. Each process listens under a
 * random name, which nobody can take first. A connection carries one request, with a descriptor
 * of the regular file to write to, and hanging up ends it.
 */
#pragma once

#include <infiniband/verbs.h>

#include "stack/ipc/socket.h"

#define OBSERVER_NAME_PREFIX "observer/"

enum observation_kind {
	/* The file gets a line of JSON and a record for each queue pair. One reply follows that. */
	OBSERVE_STATE = 1,
	/* One reply says that frames are being appended, and a second that this has ended. */
	OBSERVE_FRAMES,
	/* The file is one of totals.h. One reply follows the adding. */
	OBSERVE_TOTALS,
};

struct observation_request {
	struct hello hello;
	uint32_t kind;
	union {
		uint32_t frames; /* the most to capture */
		uint32_t layout; /* of the totals */
	};
};

struct observation_reply {
	int64_t error; /* 0 or -errno */
	uint64_t captured;
	uint64_t missed;
};

struct qp_record {
	union ibv_gid peer_gid;
	uint64_t packets_resent;
	uint32_t qpn;
	uint32_t peer_qpn;
	uint32_t messages_sent; /* this and the next wrap */
	uint32_t messages_received;
	uint32_t packets_in_flight;
	uint32_t window_packets;
	uint32_t round_trip_ns;
	uint16_t mtu;
	uint8_t connected; /* it has a peer */
	uint8_t type;	   /* enum ibv_qp_type */
	uint8_t state;	   /* enum ibv_qp_state */
	uint8_t sl;
	uint8_t tos;
	uint8_t reserved[5];
};
