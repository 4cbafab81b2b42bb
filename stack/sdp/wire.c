/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/sdp/wire.h"

#include <string.h>

#include "stack/base/random.h"
#include "stack/sdp/stream.h"

#define VERSION 0x22
#define IP_VERSION_4 0x40
#define IP_VERSION_6 0x60
#define FLAG_LEADS 0x80
#define HIGH_NIBBLE 0xf0
/* An IPv4 address stands in the last four bytes, behind zeros. */
#define IPV4_OFFSET 12
/* Annex A3 leaves the service IDs that start with this byte to each host's own use. */
#define LOCAL_SERVICES 0x02

/* The annex's Hello, up to `destination`. */
struct greeting_header {
	uint8_t id;
	uint8_t flags;
	__be16 buffers;
	__be32 length;
	__be32 sequences[2];
	uint8_t version;
	uint8_t ip_version; /* above the capabilities */
	uint8_t tos;
	uint8_t adverts;
	__be32 buffer_sizes[2];
	__be16 source_port;
	__be16 destination_port;
	uint8_t source[16];
	uint8_t destination[16];
	__be64 rendezvous;
	__be32 fd;
} WIRE;

static void write_address(uint8_t field[16], const union ibv_gid *address)
{
	memcpy(field, address->raw, sizeof(address->raw));
	if (gid_is_ipv4(address))
		memset(field, 0, IPV4_OFFSET);
}

static union ibv_gid read_address(const uint8_t field[16], bool ipv4)
{
	union ibv_gid address = gid_from_ipv4(0);
	size_t offset = ipv4 ? IPV4_OFFSET : 0;

	memcpy(address.raw + offset, field + offset, sizeof(address.raw) - offset);
	return address;
}

size_t greeting_build(uint8_t *bytes, enum sdp_message_id id, const struct greeting *greeting)
{
	struct greeting_header header = {
		.id = id,
		.flags = greeting->leads ? FLAG_LEADS : 0,
		.buffers = htobe16(STREAM_BUFFERS),
		.length = htobe32(sizeof(header)),
		.version = VERSION,
		.ip_version = gid_is_ipv4(&greeting->source.address) ? IP_VERSION_4 : IP_VERSION_6,
		.tos = greeting->tos,
		.buffer_sizes = {htobe32(CHUNK_LARGE), htobe32(CHUNK_LARGE)},
		.source_port = htobe16(greeting->source.port),
		.destination_port = htobe16(greeting->destination.port),
		.rendezvous = htobe64(greeting->rendezvous),
		.fd = htobe32(greeting->fd),
	};

	write_address(header.source, &greeting->source.address);
	write_address(header.destination, &greeting->destination.address);
	memcpy(bytes, &header, sizeof(header));
	return sizeof(header);
}

bool greeting_parse(struct greeting *greeting, enum sdp_message_id id, const uint8_t *bytes,
		    size_t length)
{
	struct greeting_header header;
	unsigned int ip_version;

	if (length < sizeof(header))
		return false;
	memcpy(&header, bytes, sizeof(header));
	ip_version = header.ip_version & HIGH_NIBBLE;
	*greeting = (struct greeting){
		.source = {read_address(header.source, ip_version == IP_VERSION_4),
			   be16toh(header.source_port)},
		.destination = {read_address(header.destination, ip_version == IP_VERSION_4),
				be16toh(header.destination_port)},
		.tos = header.tos,
		.leads = header.flags & FLAG_LEADS,
		.fd = be32toh(header.fd),
		.rendezvous = be64toh(header.rendezvous),
	};
	return header.id == id && !((header.version ^ VERSION) & HIGH_NIBBLE) &&
	       (ip_version == IP_VERSION_4 || ip_version == IP_VERSION_6);
}

/* A hash of both ends. Protocol analysers know SDP by the bit of its port space. */
uint64_t service_of_end(const struct endpoint *called, const struct endpoint *caller)
{
	const __be64 words[] = {
		called->address.global.subnet_prefix, called->address.global.interface_id,
		caller->address.global.subnet_prefix, caller->address.global.interface_id};
	uint64_t hash = (uint64_t)called->port << 16 | caller->port;

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		hash = random_next(&hash) ^ be64toh(words[i]);
	return (uint64_t)LOCAL_SERVICES << 56 | random_next(&hash) >> 8 | SDP_SPACE << 16;
}
