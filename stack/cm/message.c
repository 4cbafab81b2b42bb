/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/cm/message.h"

#include <string.h>

#define BASE_VERSION 1
#define CLASS_CM 7
#define CLASS_VERSION 2
#define METHOD_SEND 3
#define LID_PERMISSIVE 0xffff

/* Bytes of the body that no one field of the view stands for. */
#define REQ_REMOTE_WAIT_AND_TRANSPORT 43
#define REQ_PKEY 48
#define REQ_EXTENDED_TRANSPORT 51
#define REQ_LIDS 52
#define REQ_LOCAL_GID 56
#define REQ_REMOTE_GID 72
#define REJ_INFORMATION_LENGTH 9
#define SIDR_REQ_PKEY 4
/*
 * Only reliable datagrams use the Q_Key of a REQ or REP, and Linux sends 0 and ignores it. Ours is
 * this mark, and then the TCP port of a lifeline. An MRA has the two as its private data, which
 * rdma_cm never shows.
 */
#define REQ_QKEY 28
#define REP_QKEY 8
#define MRA_PRIVATE_DATA 10
#define LIFELINE_MARK 0x7572

enum cm_transport {
	TRANSPORT_RC = 0,
	TRANSPORT_UC = 1,
	TRANSPORT_EXTENDED = 3,
	EXTENDED_XRC = 1,
};

struct mad {
	uint8_t base_version;
	uint8_t class;
	uint8_t class_version;
	uint8_t method;
	__be32 status;
	__be64 transaction;
	__be16 attribute;
	__be16 reserved;
	__be32 modifier; /* carries the ECE options */
	uint8_t body[MAD_LENGTH - 24];
} WIRE;

/* `width` bits at `byte` and `bit` of the body, which stand `shift` bits up in their member. */
struct field {
	uint8_t byte, bit, width, shift;
	uint16_t member;
	uint8_t size;
};

/* A list of fields ends with one that has no width. Private data fills the end of the body. */
struct layout {
	const struct field *fields;
	uint8_t private_room;
};

/* clang-format off */
#define PART(name, byte, bit, width, shift) \
	{byte, bit, width, shift, offsetof(struct cm_message, name), \
	 sizeof(((struct cm_message *)0)->name)}
#define FIELD(name, byte, bit, width) PART(name, byte, bit, width, 0)
#define IDS FIELD(sender_id, 0, 0, 32), FIELD(receiver_id, 4, 0, 32)
#define FIELDS(...) (const struct field[]){__VA_ARGS__, {0}}

static const struct layout layouts[] = {
	[CM_REQ] = {FIELDS(
		FIELD(sender_id, 0, 0, 32),
		FIELD(parameters.ece_vendor, 5, 0, 24),
		FIELD(service, 8, 0, 64),
		FIELD(guid, 16, 0, 64),
		FIELD(parameters.qpn, 32, 0, 24),
		FIELD(parameters.responder_resources, 35, 0, 8),
		FIELD(parameters.initiator_depth, 39, 0, 8),
		FIELD(parameters.flow_control, 43, 7, 1),
		FIELD(psn, 44, 0, 24),
		FIELD(wait_time, 47, 0, 5),
		FIELD(parameters.retry_count, 47, 5, 3),
		FIELD(mtu, 50, 0, 4),
		FIELD(parameters.rnr_retry_count, 50, 5, 3),
		FIELD(retries, 51, 0, 4),
		FIELD(parameters.srq, 51, 4, 1),
		FIELD(way.flow_label, 88, 0, 20),
		FIELD(way.traffic_class, 92, 0, 8),
		FIELD(way.hop_limit, 93, 0, 8),
		FIELD(way.sl, 94, 0, 4),
		FIELD(ack_time, 95, 0, 5)), CM_PRIVATE_REQUEST},
	[CM_MRA] = {FIELDS(IDS, FIELD(subject, 8, 0, 2), FIELD(wait_time, 9, 0, 5)), 222},
	[CM_REJ] = {FIELDS(
		IDS,
		FIELD(subject, 8, 0, 2),
		FIELD(reason, 10, 0, 16),
		FIELD(guid, 12, 0, 64)), CM_PRIVATE_REJECT},
	[CM_REP] = {FIELDS(
		IDS,
		FIELD(parameters.qpn, 12, 0, 24),
		PART(parameters.ece_vendor, 15, 0, 8, 16),
		FIELD(xrc_qpn, 16, 0, 24),
		PART(parameters.ece_vendor, 19, 0, 8, 8),
		FIELD(psn, 20, 0, 24),
		FIELD(parameters.ece_vendor, 23, 0, 8),
		FIELD(parameters.responder_resources, 24, 0, 8),
		FIELD(parameters.initiator_depth, 25, 0, 8),
		FIELD(ack_time, 26, 0, 5),
		FIELD(parameters.flow_control, 26, 7, 1),
		FIELD(parameters.rnr_retry_count, 27, 0, 3),
		FIELD(parameters.srq, 27, 3, 1),
		FIELD(guid, 28, 0, 64)), CM_PRIVATE_REPLY},
	[CM_RTU] = {FIELDS(IDS), 224},
	[CM_DREQ] = {FIELDS(IDS, FIELD(parameters.qpn, 8, 0, 24)), 220},
	[CM_DREP] = {FIELDS(IDS), 224},
	[CM_SIDR_REQ] = {FIELDS(
		FIELD(sender_id, 0, 0, 32),
		FIELD(lifeline_port, 6, 0, 16), /* reserved, so others send 0 */
		FIELD(service, 8, 0, 64)), 216},
	[CM_SIDR_REP] = {FIELDS(
		FIELD(receiver_id, 0, 0, 32),
		FIELD(reason, 4, 0, 8),
		PART(parameters.ece_vendor, 6, 0, 16, 8),
		FIELD(parameters.qpn, 8, 0, 24),
		FIELD(parameters.ece_vendor, 11, 0, 8),
		FIELD(service, 12, 0, 64),
		FIELD(parameters.qkey, 20, 0, 32)), 136},
};
/* clang-format on */

size_t message_private_room(enum cm_kind kind)
{
	return layouts[kind].private_room;
}

static uint64_t read_member(const struct cm_message *message, const struct field *field)
{
	const void *member = (const char *)message + field->member;

	switch (field->size) {
	case sizeof(uint8_t):
		return *(const uint8_t *)member;
	case sizeof(uint16_t):
		return *(const uint16_t *)member;
	case sizeof(uint32_t):
		return *(const uint32_t *)member;
	default:
		return *(const uint64_t *)member;
	}
}

static void add_to_member(struct cm_message *message, const struct field *field, uint64_t bits)
{
	void *member = (char *)message + field->member;

	switch (field->size) {
	case sizeof(uint8_t):
		*(uint8_t *)member |= bits;
		break;
	case sizeof(uint16_t):
		*(uint16_t *)member |= bits;
		break;
	case sizeof(uint32_t):
		*(uint32_t *)member |= bits;
		break;
	default:
		*(uint64_t *)member |= bits;
	}
}

static uint16_t parse_lifeline(const uint8_t *qkey)
{
	__be16 halves[2];

	memcpy(halves, qkey, sizeof(halves));
	return be16toh(halves[0]) == LIFELINE_MARK ? be16toh(halves[1]) : 0;
}

static void build_lifeline(uint8_t *qkey, uint16_t port)
{
	const __be16 halves[] = {htobe16(LIFELINE_MARK), htobe16(port)};

	if (port)
		memcpy(qkey, halves, sizeof(halves));
}

static void parse_request(struct cm_message *message, const uint8_t *body)
{
	unsigned int transport = body[REQ_REMOTE_WAIT_AND_TRANSPORT] >> 1 & 3;

	message->lifeline_port = parse_lifeline(body + REQ_QKEY);
	memcpy(&message->way.local, body + REQ_LOCAL_GID, sizeof(union ibv_gid));
	memcpy(&message->way.remote, body + REQ_REMOTE_GID, sizeof(union ibv_gid));
	if (transport == TRANSPORT_RC)
		message->type = IBV_QPT_RC;
	else if (transport == TRANSPORT_UC)
		message->type = IBV_QPT_UC;
	else if (transport == TRANSPORT_EXTENDED &&
		 (body[REQ_EXTENDED_TRANSPORT] & 7) == EXTENDED_XRC)
		message->type = IBV_QPT_XRC_RECV;
}

bool message_parse(struct cm_message *message, const uint8_t mad[MAD_LENGTH])
{
	const struct mad *wire = (const struct mad *)mad;
	unsigned int kind = be16toh(wire->attribute);
	size_t room;

	if (wire->base_version != BASE_VERSION || wire->class != CLASS_CM ||
	    wire->class_version != CLASS_VERSION || wire->method != METHOD_SEND || kind < CM_REQ ||
	    kind > CM_SIDR_REP)
		return false;
	room = message_private_room(kind);
	*message = (struct cm_message){.kind = kind, .transaction = be64toh(wire->transaction)};
	for (const struct field *field = layouts[kind].fields; field->width; field++) {
		__be64 word;

		memcpy(&word, wire->body + field->byte, sizeof(word));
		add_to_member(message, field,
			      be64toh(word) << field->bit >> (64 - field->width) << field->shift);
	}
	message->parameters.ece_options = be32toh(wire->modifier);
	message->parameters.private_length = room;
	memcpy(message->parameters.private_data, mad + MAD_LENGTH - room, room);
	if (kind == CM_REQ)
		parse_request(message, wire->body);
	else if (kind == CM_REP)
		message->lifeline_port = parse_lifeline(wire->body + REP_QKEY);
	else if (kind == CM_MRA)
		message->lifeline_port = parse_lifeline(wire->body + MRA_PRIVATE_DATA);
	else if (kind == CM_SIDR_REQ)
		message->type = IBV_QPT_UD;
	return true;
}

/* RoCE has no LIDs, and is never "subnet local". */
static void build_request(const struct cm_message *message, uint8_t *body)
{
	enum cm_transport transport = message->type == IBV_QPT_UC ? TRANSPORT_UC : TRANSPORT_RC;

	if (message->type == IBV_QPT_XRC_RECV) {
		transport = TRANSPORT_EXTENDED;
		body[REQ_EXTENDED_TRANSPORT] |= EXTENDED_XRC;
	}
	body[REQ_REMOTE_WAIT_AND_TRANSPORT] |= message->wait_time << 3 | transport << 1;
	build_lifeline(body + REQ_QKEY, message->lifeline_port);
	memcpy(body + REQ_PKEY, &(__be16){htobe16(PKEY_DEFAULT)}, sizeof(__be16));
	memcpy(body + REQ_LIDS, (__be16[]){LID_PERMISSIVE, LID_PERMISSIVE}, 2 * sizeof(__be16));
	memcpy(body + REQ_LOCAL_GID, &message->way.local, sizeof(union ibv_gid));
	memcpy(body + REQ_REMOTE_GID, &message->way.remote, sizeof(union ibv_gid));
}

void message_build(const struct cm_message *message, uint8_t mad[MAD_LENGTH])
{
	const struct cm_parameters *parameters = &message->parameters;
	struct mad *wire = (struct mad *)mad;

	*wire = (struct mad){.base_version = BASE_VERSION,
			     .class = CLASS_CM,
			     .class_version = CLASS_VERSION,
			     .method = METHOD_SEND,
			     .transaction = htobe64(message->transaction),
			     .attribute = htobe16(message->kind),
			     .modifier = htobe32(parameters->ece_options)};
	for (const struct field *field = layouts[message->kind].fields; field->width; field++) {
		uint64_t bits = read_member(message, field) >> field->shift;
		__be64 word;

		memcpy(&word, wire->body + field->byte, sizeof(word));
		word |= htobe64(bits << (64 - field->width) >> field->bit);
		memcpy(wire->body + field->byte, &word, sizeof(word));
	}
	memcpy(mad + MAD_LENGTH - message_private_room(message->kind), parameters->private_data,
	       parameters->private_length);
	if (message->kind == CM_REQ)
		build_request(message, wire->body);
	else if (message->kind == CM_REP)
		build_lifeline(wire->body + REP_QKEY, message->lifeline_port);
	else if (message->kind == CM_MRA)
		build_lifeline(wire->body + MRA_PRIVATE_DATA, message->lifeline_port);
	else if (message->kind == CM_SIDR_REQ)
		memcpy(wire->body + SIDR_REQ_PKEY, &(__be16){htobe16(PKEY_DEFAULT)},
		       sizeof(__be16));
	else if (message->kind == CM_REJ && message->guid)
		wire->body[REJ_INFORMATION_LENGTH] = sizeof(message->guid) << 1;
}
