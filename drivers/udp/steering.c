/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The classic BPF program that picks a socket, and the probes that test it. It sees a datagram's
 * payload. When it answers with a place that the group does not have, the kernel picks by a hash of
 * the addresses.
 */
#include <errno.h>
#include <linux/filter.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <netpacket/packet.h>
#include <stdlib.h>
#include <string.h>

#include "drivers/udp/probe.h"
#include "drivers/udp/socket.h"
#include "stack/base/next.h"
#include "stack/base/random.h"

/* A probe that is steered nowhere may still be hashed to us, so there are several. */
#define PROBES_BY_QPN 4
/* Only their source enters that hash, so it varies. Each costs the host an entry in conntrack. */
#define PROBE_ADDRESSES 128

#define BLOCK_BITS 12
#define MAD_AT (sizeof(struct bth) + sizeof(struct deth))
#define ATTRIBUTE_AT (MAD_AT + 16)
#define BODY_AT (MAD_AT + 24)
#define SERVICE_AT (BODY_AT + 8)
#define ATTRIBUTE_REQ 0x10
#define ATTRIBUTE_SIDR_REQ 0x17
#define ATTRIBUTE_SIDR_REP 0x18
#define RANDOM_AT (SKF_AD_OFF + SKF_AD_RANDOM)
#define PROGRAM_MAX (64 + 4 * UDP_ROUTES_MAX + 12 * UDP_LISTENERS_MAX)

enum scratch_word {
	SERVICE_HIGH,
	SERVICE_LOW,
	DESTINATION,
};

struct program {
	unsigned int length;
	struct sock_filter code[PROGRAM_MAX];
};

static void emit(struct program *program, uint16_t code, uint32_t operand)
{
	program->code[program->length++] = (struct sock_filter)BPF_STMT(code, operand);
}

static void load(struct program *program, uint16_t size, uint32_t offset)
{
	emit(program, BPF_LD | size | BPF_ABS, offset);
}

/* Skips `if_equal` instructions or `if_not`. */
static void compare(struct program *program, uint32_t value, uint8_t if_equal, uint8_t if_not)
{
	program->code[program->length++] =
		(struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, if_equal, if_not);
}

static void answer_if(struct program *program, uint32_t value, uint32_t place)
{
	compare(program, value, 0, 1);
	emit(program, BPF_RET | BPF_K, place);
}

/* Shares out what no socket owns, by the number in A. False if no socket takes that. */
static bool answer_for_strays(struct program *program, const struct udp_steering *steering)
{
	unsigned int takers = 0;

	for (unsigned int i = 0; i < steering->route_count; i++)
		takers += !steering->routes[i].block;
	if (!takers)
		return false;
	emit(program, BPF_ALU | BPF_MOD | BPF_K, takers);
	for (unsigned int i = 0; i < steering->route_count; i++)
		if (!steering->routes[i].block)
			answer_if(program, --takers, steering->routes[i].place);
	return true;
}

static void match_word(struct program *program, enum scratch_word word, uint32_t value,
		       uint32_t mask)
{
	if (!mask)
		return;
	emit(program, BPF_LD | BPF_MEM, word);
	if (mask != UINT32_MAX)
		emit(program, BPF_ALU | BPF_AND | BPF_K, mask);
	compare(program, value & mask, 0, 0);
}

/* Listeners that share a claim get its requests at random, so a retry passes a stopped one by. */
static void answer_for_listener(struct program *program, const struct udp_listener *listener,
				const struct udp_listener *end)
{
	unsigned int start = program->length;
	unsigned int sharers = 0;

	for (const struct udp_listener *other = listener; other < end; other++)
		sharers += !memcmp(other, listener, offsetof(struct udp_listener, place));
	match_word(program, SERVICE_LOW, listener->service, listener->mask);
	match_word(program, SERVICE_HIGH, listener->service >> 32, listener->mask >> 32);
	match_word(program, DESTINATION, listener->address, listener->address ? UINT32_MAX : 0);
	if (sharers > 1) {
		load(program, BPF_W, RANDOM_AT);
		emit(program, BPF_ALU | BPF_MOD | BPF_K, sharers);
		compare(program, 0, 0, 0);
	}
	emit(program, BPF_RET | BPF_K, listener->place);
	for (unsigned int at = start; at < program->length; at++)
		if (BPF_CLASS(program->code[at].code) == BPF_JMP)
			program->code[at].jf = program->length - at - 1;
}

/* Any running process can pass a request on, or refuse it, so each retry tries another. */
static void steer_requests(struct program *program, const struct udp_steering *steering,
			   unsigned int listeners)
{
	uint32_t places = 1;

	load(program, BPF_W, SERVICE_AT);
	emit(program, BPF_ST, SERVICE_HIGH);
	load(program, BPF_W, SERVICE_AT + 4);
	emit(program, BPF_ST, SERVICE_LOW);
	load(program, BPF_B, SKF_NET_OFF);
	compare(program, IPVERSION << 4 | sizeof(struct iphdr) / 4, 0, 2);
	load(program, BPF_W, SKF_NET_OFF + (int)offsetof(struct iphdr, daddr));
	emit(program, BPF_JMP | BPF_JA, 1);
	load(program, BPF_W, SKF_NET_OFF + (int)sizeof(struct ip6_hdr) - 4);
	emit(program, BPF_ST, DESTINATION);
	for (unsigned int i = 0; i < listeners; i++)
		answer_for_listener(program, &steering->listeners[i],
				    &steering->listeners[listeners]);
	for (unsigned int i = 0; i < steering->route_count; i++)
		places = MAX(places, steering->routes[i].place + 1);
	load(program, BPF_W, RANDOM_AT);
	if (!answer_for_strays(program, steering))
		emit(program, BPF_ALU | BPF_MOD | BPF_K, places);
	emit(program, BPF_RET | BPF_A, 0);
}

/* Returns the jump, which the caller aims. */
static unsigned int jump_with_block(struct program *program, unsigned int bits)
{
	emit(program, BPF_ALU | BPF_RSH | BPF_K, bits - BLOCK_BITS);
	emit(program, BPF_JMP | BPF_JA, 0);
	return program->length - 1;
}

static void write_program(struct program *program, const struct udp_steering *steering,
			  unsigned int routes, unsigned int listeners)
{
	unsigned int jumps[2];

	program->length = 0;
	load(program, BPF_B, offsetof(struct probe, kind));
	compare(program, PROBE_BY_PLACE, 0, 2);
	load(program, BPF_W, offsetof(struct probe, place));
	emit(program, BPF_RET | BPF_A, 0);

	load(program, BPF_W, offsetof(struct bth, qpn));
	emit(program, BPF_ALU | BPF_AND | BPF_K, QPN_MASK);
	compare(program, QPN_GSI, 2, 0);
	jumps[0] = jump_with_block(program, 24);

	/* Every CM message but a request has its receiver's ID, which SIDR has first. */
	load(program, BPF_H, ATTRIBUTE_AT);
	compare(program, ATTRIBUTE_REQ, 7, 0);
	compare(program, ATTRIBUTE_SIDR_REQ, 6, 0);
	compare(program, ATTRIBUTE_SIDR_REP, 0, 2);
	load(program, BPF_W, BODY_AT);
	emit(program, BPF_JMP | BPF_JA, 1);
	load(program, BPF_W, BODY_AT + 4);
	jumps[1] = jump_with_block(program, 32);
	steer_requests(program, steering, listeners);

	for (size_t i = 0; i < ARRAY_SIZE(jumps); i++)
		program->code[jumps[i]].k = program->length - jumps[i] - 1;
	for (unsigned int i = 0; i < routes; i++)
		if (steering->routes[i].block)
			answer_if(program, steering->routes[i].block, steering->routes[i].place);
	answer_for_strays(program, steering);
	emit(program, BPF_RET | BPF_K, UDP_NO_PLACE);
}

/* A program must fit net.core.optmem_max, which is 20 KiB before Linux 6.9. */
int udp_steer(const struct udp_receiver *receiver, const struct udp_steering *steering)
{
	struct program *program = malloc(sizeof(*program));
	unsigned int listeners = steering->listener_count;
	unsigned int routes = steering->route_count;
	int error = -ENOMEM;

	while (program) {
		struct sock_fprog code = {.filter = program->code};

		write_program(program, steering, routes, listeners);
		code.len = program->length;
		error = setsockopt(udp_prober(receiver)->fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF,
				   &code, sizeof(code))
				? -errno
				: 0;
		if ((error != -ENOMEM && code.len <= BPF_MAXINSNS) || !routes)
			break;
		routes /= listeners ? 1 : 2;
		listeners /= 2;
	}
	free(program);
	return error;
}

/* Every address of 127.0.0.0/8 is this host's. */
static int send_probe(const struct prober *prober, struct probe probe)
{
	uint32_t source = probe.kind == PROBE_BY_QPN ? random_secret() % PROBE_ADDRESSES : 0;
	struct sockaddr_in to = {.sin_family = AF_INET,
				 .sin_port = htobe16(ROCE_UDP_PORT),
				 .sin_addr.s_addr = htobe32(INADDR_LOOPBACK)};
	struct in_pktinfo from = {.ipi_spec_dst.s_addr = htobe32(INADDR_LOOPBACK + source)};
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(from))] = {0};
	struct msghdr message = {.msg_name = &to,
				 .msg_namelen = sizeof(to),
				 .msg_iov = &(struct iovec){&probe, sizeof(probe)},
				 .msg_iovlen = 1,
				 .msg_control = control};

	probe.secret = prober->secret;
	udp_add_control(&message, IPPROTO_IP, IP_PKTINFO, &from, sizeof(from));
	return NEXT(sendmsg)(prober->fd, &message, 0) < 0 ? -errno : 0;
}

int udp_seek_place(struct udp_receiver *receiver, uint32_t places)
{
	struct prober *prober = udp_prober(receiver);
	int error = 0;

	for (uint32_t place = 0; place < places && !error; place++)
		error = send_probe(prober,
				   (struct probe){.kind = PROBE_BY_PLACE, .place = htobe32(place)});
	return error;
}

/* A place only ever falls, so an old probe does no harm. */
uint32_t udp_found_place(const struct udp_receiver *receiver)
{
	return udp_prober(receiver)->least_place;
}

int udp_test_steering(struct udp_receiver *receiver, uint32_t qpn)
{
	struct prober *prober = udp_prober(receiver);
	int error = 0;

	prober->heard_by_qpn = 0;
	for (int i = 0; i < PROBES_BY_QPN && !error; i++)
		error = send_probe(prober,
				   (struct probe){.kind = PROBE_BY_QPN, .qpn = htobe32(qpn)});
	return error;
}

bool udp_steering_passed(const struct udp_receiver *receiver)
{
	return udp_prober(receiver)->heard_by_qpn >= PROBES_BY_QPN;
}

/*
 * The kernel says that a datagram to one of our addresses came over that address's interface, even
 * if a user of this host sent it, who may choose any IPv6 source. Only a filter can tell. It leaves
 * nothing of such a datagram, or of a multicast that was looped back, unless that may be a probe.
 */
int prober_screen(int fd)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_IFINDEX),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, LOOPBACK_IFINDEX, 3, 0),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_PKTTYPE),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PACKET_LOOPBACK, 4, 0),
		BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, sizeof(struct udphdr)),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, PROBE_BY_PLACE, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, sizeof(struct udphdr) + sizeof(struct probe)),
		BPF_STMT(BPF_RET | BPF_K, sizeof(struct udphdr)),
	};
	struct sock_fprog program = {ARRAY_SIZE(code), code};

	return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program)) ? -errno : 0;
}

bool prober_hear(struct prober *prober, const uint8_t *datagram, uint32_t length)
{
	struct probe probe;

	if (length != sizeof(probe) || *datagram < PROBE_BY_PLACE)
		return false;
	memcpy(&probe, datagram, sizeof(probe));
	if (probe.secret != prober->secret)
		return true;
	if (probe.kind == PROBE_BY_QPN)
		prober->heard_by_qpn++;
	else
		prober->least_place = MIN(prober->least_place, be32toh(probe.place));
	return true;
}
