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

static void write_fields(uint8_t *ip, struct unseen_fields fields)
{
	put_be16(ip + offsetof(struct iphdr, id), fields.identification);
	put_be16(ip + offsetof(struct iphdr, frag_off), fields.may_fragment ? 0 : IP_DF);
}

void unseen_fields_restore(uint8_t *ip, struct unseen_fields fields)
{
	uint32_t sum = 0;

	write_fields(ip, fields);
	put_be16(ip + offsetof(struct iphdr, check), 0);
	for (size_t at = 0; at < sizeof(struct iphdr); at += 2)
		sum += ip[at] << 8 | ip[at + 1];
	sum = (sum & 0xffff) + (sum >> 16);
	put_be16(ip + offsetof(struct iphdr, check), ~(sum + (sum >> 16)));
}

/* Returns the bits in which the packet's ICRC differs from the right one. */
static uint32_t compare_icrc(const struct envelope *envelope, uint8_t *packet, uint32_t length,
			     struct unseen_fields fields)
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
		write_fields(ip, fields);
	icrc = le32toh(icrc) ^ icrc_compute(ip, end - ip, envelope->ipv6);
	memcpy(packet - sizeof(before), before, sizeof(before));
	return icrc;
}

/* A sender that has changed its habit, as after a restart, loses two packets at most. */
static NOINLINE bool solve(struct flow_habits *flow, uint32_t difference, uint32_t length,
			   struct unseen_fields *fields)
{
	uint32_t bits = identification_solve(difference, length);
	struct unseen_fields solved = {fields->identification ^ bits >> 16,
				       fields->may_fragment != !!(bits & IP_DF)};

	if (bits & UINT16_MAX & ~IP_DF)
		return false;
	if (flow->restarts >= RESTARTS_TRUSTED &&
	    (solved.may_fragment != fields->may_fragment ||
	     (solved.identification >= TRAIN_PACKETS_MAX &&
	      solved.identification != flow->last.identification + 1))) {
		flow->restarts--;
		return false;
	}
	*fields = solved;
	return true;
}

static COLD void note_failure(struct flow_habits *flow)
{
	static atomic_bool explained;

	if (flow->has_passed || flow->failures == FAILURES_EXPLAINED ||
	    ++flow->failures < FAILURES_EXPLAINED)
		return;
	count_shared(COUNTER_UDP_REWRITTEN_FLOWS, 1);
	if (!atomic_exchange(&explained, true))
		log_error(
			"every packet from %s fails its ICRC, which covers the addresses and ports: a NAT on the way is changing them. Route between the hosts without NAT, or through a tunnel such as VXLAN or WireGuard",
			gid_text(&flow->address).text);
}

bool checker_passes(struct checker *checker, const struct envelope *envelope, uint8_t *packet,
		    uint32_t length, uint32_t place_in_train, struct unseen_fields *fields)
{
	struct flow_habits *flow = checker->flow;
	bool starts_anew = !place_in_train && flow->restarts >= RESTARTS_TRUSTED;
	uint32_t difference;

	*fields = (struct unseen_fields){starts_anew ? 0 : flow->last.identification + 1,
					 flow->last.may_fragment};
	if (unlikely(length < sizeof(struct bth) + ICRC_LENGTH || length % 4))
		return false;
	difference = compare_icrc(envelope, packet, length, *fields);
	if (unlikely(difference) && (envelope->ipv6 || !solve(flow, difference, length, fields))) {
		note_failure(flow);
		return false;
	}
	flow->last = *fields;
	flow->restarts += !fields->identification && flow->restarts < RESTARTS_MAX;
	/* A count that goes on past the longest train passes 0 only because it wraps. */
	if (unlikely(fields->identification >= TRAIN_PACKETS_MAX))
		flow->restarts = 0;
	flow->has_passed = true;
	return true;
}
