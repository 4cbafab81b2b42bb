/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A peer that breaks the rules, against a server that the test has started.
 *
 *   rogue malformed|oversized|overrun ADDRESS PORT   as a stream's true end, sends a bad message
 *   rogue impostor ADDRESS PORT OWN_ADDRESS OWN_PORT claims to be the end of another's stream
 *   rogue lucky|mute ...                             the same, with the right echo or with none
 *   rogue hasty ...                                  as lucky, but it then asks to go back to TCP
 *   rogue server ...                                 as lucky, but it claims to be the server
 *
 * It prints how many bytes it got by SDP, and how many marks it drew over IPv4.
 */
#include <err.h>
#include <linux/tcp.h>
#include <netinet/ip.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "stack/net/address.h"
#include "stack/net/port.h"
#include "stack/sdp/detour.h"

/* How long an impostor keeps calling, and how long it lets TCP's bytes be read. */
#define CALLS_MS 1000
#define DRAIN_MS 100

static struct detour *detour;
static unsigned int marks_drawn;
static uint8_t last_mark;

static void ignore(struct owner *owner UNUSED, unsigned int events UNUSED)
{
}

static bool always(struct owner *owner UNUSED, enum direction direction UNUSED)
{
	return true;
}

static void let_others_run(void)
{
	hub_unlock();
	usleep(1000);
	hub_lock();
}

static struct endpoint parse(char **words)
{
	struct endpoint endpoint = {.port = (uint16_t)strtoul(words[1], NULL, 10)};

	if (!gid_parse(&endpoint.address, words[0]))
		errx(1, "%s is no address", words[0]);
	return endpoint;
}

static void open_detour(const struct endpoint *server)
{
	static struct owner owner = {ignore, always};
	union cm_address address = address_from_endpoint(server, 0);
	int fd = socket(AF_INET6, SOCK_STREAM, 0);

	if (connect(fd, &address.any, sizeof(address)) ||
	    detour_open(fd, TCP_ROLE_CLIENT, HASTE_NONE, &owner, &detour))
		errx(1, "cannot connect");
}

static void meet(void)
{
	while (detour->state < DETOUR_OPEN) {
		detour_call(detour);
		let_others_run();
	}
}

static void send_data(uint32_t length, uint32_t claimed_length)
{
	static uint8_t message[CHUNK_LARGE + 1];
	struct ibv_sge sge = {(uintptr_t)message, length, hub_local_key()};
	struct ibv_send_wr request = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND};

	*(struct bsdh *)message = (struct bsdh){.id = SDP_DATA,
						.length = htobe32(claimed_length),
						.sequence = htobe32(++detour->stream.sent)};
	detour->stream.in_flight++;
	qp_post_send(detour->member.qp, &request, &(struct ibv_send_wr *){NULL});
	while (detour->stream.in_flight && detour->linked)
		let_others_run();
}

static void offend(const char *offence)
{
	meet();
	stream_say(&detour->stream, NOTICE_MOVE, 0, 0);
	detour_transmit(detour);
	if (!strcmp(offence, "malformed"))
		send_data(100, 101);
	else if (!strcmp(offence, "oversized"))
		send_data(CHUNK_LARGE + 1, CHUNK_LARGE + 1);
	else
		while (detour->linked)
			send_data(CHUNK_LARGE, CHUNK_LARGE);
	while (detour->state != DETOUR_OVER)
		let_others_run();
}

/* No guess could be luckier than one that reads the wire. A mark may be sent again. */
static void watch_marks(int wire)
{
	static uint32_t last_sequence;
	_Alignas(struct iphdr) uint8_t packet[128];
	const struct tcphdr *header = (const struct tcphdr *)(packet + sizeof(struct iphdr));
	ssize_t length;

	while ((length = recv(wire, packet, sizeof(packet), MSG_DONTWAIT)) > 0) {
		if (!header->urg || header->seq == last_sequence ||
		    length != (ssize_t)sizeof(struct iphdr) + header->doff * 4L + 1)
			continue;
		last_sequence = header->seq;
		last_mark = packet[length - 1];
		marks_drawn++;
	}
	let_others_run();
}

/* Its own connection, to a listener of its own, only serves to make a detour. */
static void impose(const struct endpoint *server, const struct endpoint *claimed, const char *role)
{
	union cm_address decoy = {.any.sa_family = AF_INET6};
	int listener = socket(AF_INET6, SOCK_STREAM, 0);
	int wire;

	if (listen(listener, 1) || getsockname(listener, &decoy.any, &(socklen_t){sizeof(decoy)}))
		err(1, "cannot listen");
	open_detour(&(struct endpoint){claimed->address, be16toh(decoy.ipv6.sin6_port)});
	while (detour->id)
		let_others_run();
	detour->ends = (struct tcp_ends){*claimed, *server, 0};
	detour->near = gid_is_loopback(&server->address) || port_owns(&server->address);
	detour->leads = !strcmp(role, "server");
	for (int calls = 0; calls < CALLS_MS && detour->state < DETOUR_OPEN; calls++) {
		detour_call(detour);
		let_others_run();
	}
	wire = socket(AF_INET, SOCK_RAW, IPPROTO_TCP);
	stream_say(&detour->stream, NOTICE_READY, 0, 0);
	detour_transmit(detour);
	for (int waited = 0; waited < DRAIN_MS; waited++)
		watch_marks(wire);
	stream_say(&detour->stream, NOTICE_REACHED, 0, 0);
	stream_say(&detour->stream, NOTICE_ECHO, 0, 0);
	detour_transmit(detour);
	while (detour->linked && !marks_drawn)
		watch_marks(wire);
	if (strcmp(role, "mute") != 0)
		stream_say(&detour->stream, NOTICE_ECHO, last_mark ^ !strcmp(role, "impostor"), 1);
	if (!strcmp(role, "hasty")) {
		stream_say(&detour->stream, NOTICE_RETURN, 0, 0);
		stream_say(&detour->stream, NOTICE_HALT, 0, 0);
	}
	detour_transmit(detour);
	while (detour->linked)
		watch_marks(wire);
	watch_marks(wire);
}

int main(int count, char **arguments)
{
	struct endpoint server;
	struct endpoint claimed;

	if (count != 4 && count != 6)
		errx(1, "see the source for the arguments");
	server = parse(arguments + 2);
	hub_lock();
	if (count == 6) {
		claimed = parse(arguments + 4);
		impose(&server, &claimed, arguments[1]);
	} else {
		open_detour(&server);
		offend(arguments[1]);
	}
	printf("%ju %u\n", (uintmax_t)detour->stream.arrived, marks_drawn);
	hub_unlock();
	return EXIT_SUCCESS;
}
