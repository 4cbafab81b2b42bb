/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/sdp/wire.h"

#include "stack/base/random.h"

/* Annex A3 leaves the service IDs that start with this byte to each host's own use. */
#define LOCAL_SERVICES 0x02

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
