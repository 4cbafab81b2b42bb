/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The CM's parser and state machines. Two exchanges make and end connections while messages are
 * lost, replayed and forged. Each user sees its events once and in order, and nothing is left.
 */
#include <string.h>

#include "stack/cm/ip_header.h"
#include "test/fuzz/input.h"

#include "test/cm/fabric.h"

/* Few enough for the fabric's tables. */
#define MOVES_MAX 60

static uint64_t fates;

static enum fault next_fate(unsigned int message_number UNUSED)
{
	enum fault fate = fates % FAULTS;

	fates /= FAULTS;
	return fate;
}

static struct script draw_script(void)
{
	static const enum action offers[] = {DO_AGREE, DO_NOTHING, DO_REJECT, DO_ABANDON};
	static const enum action afterwards[] = {DO_NOTHING, DO_NOTHING, DO_DISCONNECT, DO_ABANDON};
	unsigned int bits = draw(256);

	return (struct script){offers[bits % 4], afterwards[bits / 4 % 4],
			       MICROSECOND << (bits / 16 * 3 / 2)};
}

static struct end *draw_end(struct side *side)
{
	return side->end_count ? &side->ends[draw(side->end_count)] : NULL;
}

static void start_connection(struct side *side UNUSED)
{
	static const enum ibv_qp_type types[] = {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD,
						 IBV_QPT_XRC_SEND};
	enum ibv_qp_type type = draw_from(types);
	struct end *end = end_prepare(type, draw_script());

	end_connect(end, 0x1000 + draw(8));
}

static void change_terms(struct side *side)
{
	side->script = draw_script();
	side->mtu = IBV_MTU_4096 - draw(IBV_MTU_4096);
	side->listens = !rarely();
}

static void act(struct side *side)
{
	struct end *end = draw_end(side);

	if (end && end->connection && rarely())
		connection_lose_peer(end->connection, fabric.now_ns);
	else if (end)
		end_do(end, DO_AGREE + draw(DO_ABANDON));
}

static void deliver(struct side *side, const struct cm_message *message)
{
	const struct side *other = side == &fabric.client ? &fabric.server : &fabric.client;
	struct way way = {.local = side->address, .remote = other->address};
	uint8_t mad[MAD_LENGTH];
	struct cm_message parsed;
	struct ip_header header;

	message_build(message, mad);
	damage(mad, sizeof(mad));
	way.remote.raw[15] ^= rarely();
	if (!message_parse(&parsed, mad))
		return;
	if (message_is_request(&parsed))
		ip_header_read(&header, &parsed);
	exchange_receive(&side->exchange, &parsed, &way, side->mtu, fabric.now_ns);
}

static void forge(struct side *side)
{
	const struct end *end = draw_end(side);
	const struct cm_connection *known = end ? end->connection : NULL;
	struct cm_message message = {.kind = CM_REQ + draw(CM_SIDR_REP - CM_REQ + 1),
				     .service = SERVICE,
				     .type = IBV_QPT_RC,
				     .mtu = IBV_MTU_1024};

	if (known) {
		message.transaction = draw_near(known->transaction);
		message.receiver_id = rarely() ? 0 : known->id;
		message.sender_id = draw_near(known->peer_id.number);
		message.parameters.qpn =
			draw_near(message.kind == CM_DREQ ? known->qpn : known->peer_qpn.number);
		message.way = (struct way){.local = known->way.remote, .remote = known->way.local};
	}
	message.reason = draw_bytes(1);
	message.subject = message.reason % 4;
	message.wait_time = message.ack_time = message.reason / 8;
	deliver(side, &message);
}

static void replay(struct side *side)
{
	struct cm_message message = fabric.last_sent;

	if (fabric.sent)
		deliver(side, &message);
}

static void spoil_link(struct side *side UNUSED)
{
	fates = draw_bytes(2);
}

static void pass_time(struct side *side UNUSED)
{
	fabric_run(8 * MICROSECOND << draw(24));
}

void target_prepare(void)
{
}

void target_run(void)
{
	static void (*const moves[])(struct side *) = {
		pass_time, start_connection, forge, replay, act, change_terms, spoil_link, forge};
	struct side *sides[] = {&fabric.client, &fabric.server};

	fabric_start(1);
	fabric.fault = next_fate;
	fates = 0;
	for (int i = 0; i < MOVES_MAX && input_left(); i++) {
		unsigned int choice = draw(2 * ARRAY_SIZE(moves));

		moves[choice / 2](sides[choice % 2]);
	}
	/* A forgery may leave the two sides in disagreement, so every user gives up first. */
	for (size_t i = 0; i < ARRAY_SIZE(sides); i++) {
		exchange_say_farewell(&sides[i]->exchange);
		sides[i]->listens = false;
		for (unsigned int end = 0; end < sides[i]->end_count; end++)
			end_do(&sides[i]->ends[end], DO_ABANDON);
	}
	fabric_finish();
}
