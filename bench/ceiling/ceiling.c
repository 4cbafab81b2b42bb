/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The most that a link gives with no protocol: frames as long as the stack's, and nothing kept
 * about them. A stream has only credits, without which a port would drop what it has no room for.
 */
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "bench/ceiling/raw.h"
#include "stack/base/clock.h"
#include "stack/mem/copy.h"
#include "stack/wire/icrc.h"

#define WARM_UP_NS (100 * MILLISECOND)
#define RUN_NS (500 * MILLISECOND)
#define GIVE_UP_SECONDS 30
#define MESSAGE_BYTES 65536
#define SMALL_BYTES 8
#define ROUNDS_PER_CLOCK_READ 256

enum kind {
	PING = 1,
	SMALL,
	BULK,
	STOP,
};

/* It stands where the BTH does. */
struct mark {
	uint32_t kind;
	uint32_t sequence;
	uint32_t wants_answer;
};

static struct raw_link raw;
static uint32_t trailer_length;
static uint32_t frame_flags;
static CACHE_ALIGNED uint8_t message[MESSAGE_BYTES];

/* A frame whose headers are made once. */
static struct template
{
	uint8_t bytes[2 * CACHE_LINE];
	uint32_t length;
}
like_send, like_write;

static void make_template(struct template *template, uint32_t transport_length)
{
	template->length = raw.envelope.length + transport_length + trailer_length;
	if (trailer_length)
		envelope_seal(&raw.envelope, template->bytes, transport_length);
}

static uint8_t *reserve(uint32_t length)
{
	uint8_t *frame;

	while (!(frame = raw.tx->ops->reserve(raw.tx, length, frame_flags)))
		raw.tx->ops->flush(raw.tx, 0);
	return frame;
}

static void flush(void)
{
	while (raw.tx->ops->flush(raw.tx, 0) == 0)
		continue;
}

static void send_small(const struct template *template, struct mark mark)
{
	uint8_t *frame = reserve(template->length);

	memcpy(frame, template->bytes, template->length);
	memcpy(frame + raw.envelope.length, &mark, sizeof(mark));
}

static uint8_t *part_of_message(uint32_t sequence)
{
	return message + sequence * raw.mtu % MESSAGE_BYTES;
}

static void attach_bulk(uint8_t *frame, uint8_t *hole, const uint8_t *payload)
{
	const uint8_t *ip = frame + raw.envelope.ip_offset;
	uint32_t icrc;

	envelope_write(&raw.envelope, frame, sizeof(struct mark) + raw.mtu);
	icrc = htole32(icrc_extend(icrc_compute(ip, hole - ip, false), payload, raw.mtu));
	memcpy(hole + raw.mtu, &icrc, sizeof(icrc));
	raw.tx->attacher->attach(raw.tx, hole, &(struct link_payload){payload, 0, raw.mtu});
}

static void copy_and_seal(uint8_t *frame, uint8_t *hole, const uint8_t *payload)
{
	uint8_t *ip = frame + raw.envelope.ip_offset;
	uint32_t icrc;

	envelope_write(&raw.envelope, frame, sizeof(struct mark) + raw.mtu);
	icrc = htole32(icrc_copy(ip, hole - ip, false, payload, raw.mtu));
	memcpy(hole + raw.mtu, &icrc, sizeof(icrc));
}

static void send_bulk(struct mark mark)
{
	uint32_t transport_length = sizeof(mark) + raw.mtu;
	uint8_t *frame = reserve(raw.envelope.length + transport_length + trailer_length);
	uint8_t *hole = frame + raw.envelope.length + sizeof(mark);

	memcpy(frame + raw.envelope.length, &mark, sizeof(mark));
	if (raw.tx->attacher && !raw.tx->attacher->needs_dma && raw.mtu >= LINK_ATTACH_FROM) {
		attach_bulk(frame, hole, part_of_message(mark.sequence));
		return;
	}
	if (trailer_length)
		copy_and_seal(frame, hole, part_of_message(mark.sequence));
	else
		copy_payload(hole, part_of_message(mark.sequence), raw.mtu,
			     raw.tx->wants_streaming ? COPY_STREAMING : COPY_TO_LINK);
}

static void take_bulk(const struct frame *frame, uint32_t sequence)
{
	struct envelope_view view;
	enum counter cause;

	if (trailer_length && !(envelope_open(&view, frame->data, frame->length, &cause) &&
				envelope_icrc_matches(&view)))
		errx(1, "a frame arrived damaged");
	copy_payload(part_of_message(sequence),
		     frame->data + raw.envelope.length + sizeof(struct mark), raw.mtu, COPY_PLAIN);
}

static struct mark mark_of(const struct frame *frame)
{
	struct mark mark;

	memcpy(&mark, frame->data + raw.envelope.length, sizeof(mark));
	return mark;
}

static void serve(void)
{
	for (bool stopped = false; !stopped;) {
		struct frame frames[LINK_BURST];
		unsigned int count = raw.rx->ops->receive(raw.rx, frames, LINK_BURST);

		for (unsigned int i = 0; i < count; i++) {
			struct mark mark = mark_of(&frames[i]);

			if (mark.kind == BULK)
				take_bulk(&frames[i], mark.sequence);
			if (mark.wants_answer) {
				send_small(&like_send, mark);
				flush();
			}
			stopped |= mark.kind == STOP;
		}
		if (count)
			raw.rx->ops->release(raw.rx, count);
	}
}

/* Returns the sequence number of the newest answer, which is `known` if none came. */
static uint32_t poll_answers(uint32_t known)
{
	struct frame frames[LINK_BURST];
	unsigned int count = raw.rx->ops->receive(raw.rx, frames, LINK_BURST);

	if (!count)
		return known;
	known = mark_of(&frames[count - 1]).sequence;
	raw.rx->ops->release(raw.rx, count);
	return known;
}

static uint32_t sent;
static uint32_t answered;

/* A port may lose frames while it comes up. */
static void meet(void)
{
	while (!answered) {
		send_small(&like_send, (struct mark){PING, 1, true});
		raw.tx->ops->flush(raw.tx, clock_now_ns());
		usleep(10000);
		answered = poll_answers(answered);
	}
	sent = answered;
}

static void ping(void)
{
	send_small(&like_send, (struct mark){PING, ++sent, true});
	flush();
	while (answered != sent)
		answered = poll_answers(answered);
}

static void stream_burst(enum kind kind, uint32_t frames)
{
	uint32_t credit_interval = round_up_to_power_of_two(raw.tx->window) / 4;

	while (sent + frames - answered > raw.tx->window)
		answered = poll_answers(answered);
	for (uint32_t i = 0; i < frames; i++) {
		struct mark mark = {kind, ++sent, false};

		mark.wants_answer = (sent & (credit_interval - 1)) == 0;
		if (kind == BULK)
			send_bulk(mark);
		else
			send_small(&like_write, mark);
	}
	flush();
}

/* Returns the nanoseconds for each frame that the server took. */
static double run_for(enum kind kind, uint64_t duration_ns)
{
	uint64_t start_ns = clock_now_ns();
	uint32_t first = sent;

	do {
		for (int round = 0; round < ROUNDS_PER_CLOCK_READ; round++) {
			if (kind == PING)
				ping();
			else
				stream_burst(kind,
					     kind == BULK ? MESSAGE_BYTES / raw.mtu : LINK_BURST);
		}
	} while (clock_now_ns() - start_ns < duration_ns);
	ping();
	return (double)(clock_now_ns() - start_ns) / (sent - first);
}

/* A memif ring goes with either end, unread frames and all: so the answer may be lost too. */
static void part(void)
{
	uint64_t give_up_ns = clock_now_ns() + SECOND;

	send_small(&like_send, (struct mark){STOP, ++sent, true});
	flush();
	while (answered != sent && clock_now_ns() < give_up_ns)
		answered = poll_answers(answered);
}

/* Prints microseconds one way, millions of frames a second, or gigabits of payload a second. */
static void measure(enum kind kind)
{
	double ns;

	meet();
	run_for(kind, WARM_UP_NS);
	ns = run_for(kind, RUN_NS);
	printf("%g\n", kind == PING ? ns / 2e3 : kind == SMALL ? 1e3 / ns : raw.mtu * 8 / ns);
	part();
}

int main(int count, char **arguments)
{
	static const char *const roles[] = {
		"server", [PING] = "latency", [SMALL] = "rate", [BULK] = "bulk"};
	size_t role = 0;

	while (count == 4 && role < ARRAY_SIZE(roles) && strcmp(arguments[1], roles[role]) != 0)
		role++;
	if (count != 4 || role == ARRAY_SIZE(roles))
		errx(2, "usage: ceiling server|latency|rate|bulk OWN-ADDRESS PEER-ADDRESS");
	alarm(GIVE_UP_SECONDS);
	raw_open(&raw, role == 0, arguments[2], arguments[3]);
	trailer_length = raw.envelope.length ? ICRC_LENGTH : 0;
	frame_flags = raw.envelope.length ? 0 : FRAME_BARE;
	make_template(&like_send, sizeof(struct bth) + SMALL_BYTES);
	make_template(&like_write, sizeof(struct bth) + sizeof(struct reth) + SMALL_BYTES);
	memset(message, 0xa5, sizeof(message));
	if (role == 0)
		serve();
	else
		measure((enum kind)role);
	return 0;
}
