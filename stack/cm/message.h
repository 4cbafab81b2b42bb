/* SPDX-License-Identifier: BSD-3-Clause */
/* The CM's management datagrams (IBTA volume 1, 12.6), parsed once into one typed view. */
#pragma once

#include "stack/cm/parameters.h"
#include "stack/wire/headers.h"

/* A datagram's attribute ID. */
enum cm_kind {
	CM_REQ = 0x10,
	CM_MRA,
	CM_REJ,
	CM_REP,
	CM_RTU,
	CM_DREQ,
	CM_DREP,
	CM_SIDR_REQ,
	CM_SIDR_REP,
};

/* What an MRA or a REJ answers. */
enum cm_subject {
	CM_SUBJECT_REQ,
	CM_SUBJECT_REP,
	CM_SUBJECT_OTHER,
};

enum sidr_status {
	SIDR_VALID,
	SIDR_NO_SERVICE,
	SIDR_REJECTED,
};

/* The way between two ports, as one of them sees it. */
struct way {
	union ibv_gid local;
	union ibv_gid remote;
	uint32_t flow_label;
	uint8_t traffic_class;
	uint8_t hop_limit;
	uint8_t sl;
};

/* A field that its kind lacks is zero. A time is 4.096 us times two to that power. */
struct cm_message {
	enum cm_kind kind;
	uint64_t transaction;
	uint32_t sender_id;
	uint32_t receiver_id;
	uint64_t service;
	uint64_t guid;
	struct way way;	       /* the sender's view */
	enum ibv_qp_type type; /* of the queue pair that a request is for; 0 if we have none such */
	uint32_t psn;	       /* the first that the sender expects to receive */
	uint32_t xrc_qpn;      /* where a REP names an XRC target */
	uint8_t mtu;
	uint8_t ack_time;  /* a REQ's timeout, or a REP's delay */
	uint8_t wait_time; /* how long the sender may take to answer, in a REQ or an MRA */
	uint8_t retries;
	uint8_t subject;
	uint16_t reason;	/* or a SIDR status */
	uint16_t lifeline_port; /* in uroce's own request, MRA or REP: see lifelines.c */
	struct cm_parameters parameters;
};

/* False if it is not one of the kinds above. */
bool message_parse(struct cm_message *message, const uint8_t mad[MAD_LENGTH]);

/* The private data must fit. */
void message_build(const struct cm_message *message, uint8_t mad[MAD_LENGTH]);

size_t message_private_room(enum cm_kind kind);

static inline bool message_is_request(const struct cm_message *message)
{
	return message->kind == CM_REQ || message->kind == CM_SIDR_REQ;
}

static inline uint64_t ns_from_exponent(unsigned int exponent)
{
	return UINT64_C(4096) << exponent;
}
