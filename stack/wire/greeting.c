/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/wire/greeting.h"

#include <string.h>

#define VERSION 0x22
#define IP_VERSION_4 0x40
#define IP_VERSION_6 0x60
#define FLAG_LEADS 0x80
#define HIGH_NIBBLE 0xf0
/* An IPv4 address stands in the last four bytes, behind zeros. */
#define IPV4_OFFSET 12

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
		.buffers = htobe16(SDP_BUFFERS),
		.length = htobe32(sizeof(header)),
		.version = VERSION,
		.ip_version = gid_is_ipv4(&greeting->source.address) ? IP_VERSION_4 : IP_VERSION_6,
		.tos = greeting->tos,
		.buffer_sizes = {htobe32(SDP_BUFFER_BYTES), htobe32(SDP_BUFFER_BYTES)},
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
	return header.id == id && be32toh(header.length) == sizeof(header) &&
	       !((header.version ^ VERSION) & HIGH_NIBBLE) &&
	       (ip_version == IP_VERSION_4 || ip_version == IP_VERSION_6);
}
