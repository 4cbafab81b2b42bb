/* SPDX-License-Identifier: BSD-3-Clause */
#include "drivers/udp/checker.h"

#include <netinet/ip.h>
#include <string.h>

#include "stack/base/log.h"
#include "stack/net/address.h"
#include "stack/wire/icrc.h"

#define RESTARTS_TRUSTED 2
#define RESTARTS_MAX 3
/* So many bad packets and no good one are no accident of the wire. */
#define FAILURES_EXPLAINED 4

void checker_meet(struct checker *checker, const union ibv_gid *address, uint16_t port)
{
	struct flow_habits *flow = &checker->flows[(port + address->raw[15] * 17U) % CHECKER_FLOWS];

	if (flow->port != port || !gid_equal(&flow->address, address))
		*flow = (struct flow_habits){.address = *address, .port = port};
	checker->flow = flow;
}

static void put_be16(uint8_t *at, uint16_t value)
{
	at[0] = value >> 8;
	at[1] = value;
}

/* RFC 1624. */
void ipv4_identify(uint8_t *ip, uint16_t identification)
{
	uint8_t *check = ip + offsetof(struct iphdr, check);
	uint32_t sum = (uint16_t) ~(check[0] << 8 | check[1]) + identification;

	put_be16(ip + offsetof(struct iphdr, id), identification);
	put_be16(check, ~(sum + (sum >> 16)));
}

/* Returns the bits in which the packet's ICRC differs from the right one. */
static uint32_t compare_icrc(const struct envelope *envelope, uint8_t *packet, uint32_t length,
			     uint16_t identification)
{
	uint8_t *frame = packet - envelope->length;
	uint8_t *ip = frame + envelope->ip_offset;
	const uint8_t *end = packet + length - ICRC_LENGTH;
	uint8_t before[ENVELOPE_MAX];
	uint32_t icrc;

	memcpy(&icrc, end, sizeof(icrc));
	memcpy(before, packet - sizeof(before), sizeof(before));
	envelope_write(envelope, frame, length - ICRC_LENGTH);
	if (!envelope->ipv6)
		put_be16(ip + offsetof(struct iphdr, id), identification);
	icrc = le32toh(icrc) ^ icrc_compute(ip, end - ip, envelope->ipv6);
	memcpy(packet - sizeof(before), before, sizeof(before));
	return icrc;
}

/* A sender that has changed its habit, as after a restart, loses two packets at most. */
static bool is_believable(struct flow_habits *flow, uint16_t identification)
{
	if (identification < TRAIN_PACKETS_MAX || flow->restarts < RESTARTS_TRUSTED ||
	    identification == (uint16_t)(flow->last_identification + 1))
		return true;
	flow->restarts--;
	return false;
}

static COLD void note_failure(struct flow_habits *flow)
{
	static atomic_bool explained;

	if (flow->has_passed || ++flow->failures != FAILURES_EXPLAINED)
		return;
	count_shared(COUNTER_UDP_REWRITTEN_FLOWS, 1);
	if (!atomic_exchange(&explained, true))
		log_error(
			"every packet from %s fails its ICRC, which covers the addresses and ports: a NAT on the way is changing them. Route between the hosts without NAT, or through a tunnel such as VXLAN or WireGuard",
			gid_text(&flow->address).text);
}

bool checker_passes(struct checker *checker, const struct envelope *envelope, uint8_t *packet,
		    uint32_t length, uint32_t place_in_train, uint16_t *identification)
{
	struct flow_habits *flow = checker->flow;
	uint32_t difference;
	uint16_t bits = 0;

	*identification = place_in_train || flow->restarts < RESTARTS_TRUSTED
				  ? flow->last_identification + 1
				  : 0;
	if (unlikely(length < sizeof(struct bth) + ICRC_LENGTH || length % 4))
		return false;
	difference = compare_icrc(envelope, packet, length, *identification);
	if (unlikely(difference) &&
	    (envelope->ipv6 || !identification_solve(difference, length, &bits) ||
	     !is_believable(flow, *identification ^ bits))) {
		note_failure(flow);
		return false;
	}
	flow->last_identification = *identification ^= bits;
	flow->restarts += !*identification && flow->restarts < RESTARTS_MAX;
	flow->has_passed = true;
	return true;
}
