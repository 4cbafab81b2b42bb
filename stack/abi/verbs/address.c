/* SPDX-License-Identifier: BSD-3-Clause */
/* Address handles, and the way back to a datagram's sender. */
#include <netinet/ip.h>

#include "stack/abi/verbs/checking.h"
#include "stack/abi/verbs/objects.h"
#include "stack/abi/verbs/query.h"
#include "stack/base/clock.h"
#include "stack/net/port.h"

/* As long as Linux waits for a next hop. */
#define RESOLUTION_NS SECOND
#define NO_VLAN 0xffff
#define VLAN_ID_MASK 0xfff

struct verbs_ah {
	struct object object;
	struct address_handle handle;
};

static int open_path(struct path *path, const struct ibv_ah_attr *attributes)
{
	int error = reach_port(attributes->port_num);

	return error ? error : path_open(path, attributes, 0, 0, RESOLUTION_NS);
}

static int release_ah(struct object *object)
{
	struct address_handle *handle = &container_of(object, struct verbs_ah, object)->handle;

	path_close(&handle->path);
	object_drop(&pd_of(handle->verbs.pd)->object);
	return 0;
}

EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	static const struct object_class class = {OBJECT_AH, sizeof(struct verbs_ah), release_ah};
	struct verbs_ah *ah = context_create_object(pd->context, &class);

	if (!ah)
		return NULL;
	checking_note_address(attr);
	int error = open_path(&ah->handle.path, attr);

	if (error)
		return object_abandon(&ah->object, error);
	object_hold(&pd_of(pd)->object);
	ah->handle.verbs = (struct ibv_ah){pd->context, pd, ah->object.handle};
	return &ah->handle.verbs;
}

EXPORT int ibv_destroy_ah(struct ibv_ah *ah)
{
	return object_destroy(&container_of(ah, struct verbs_ah, handle.verbs)->object);
}

/* The 40 bytes before a datagram hold its IPv6 header, or zeros and then its IPv4 header. */
static int read_header(const struct ibv_grh *grh, struct ibv_global_route *back,
		       union ibv_gid *reached)
{
	uint32_t first_word = be32toh(grh->version_tclass_flow);
	struct iphdr ipv4;

	memcpy(&ipv4, (const uint8_t *)(grh + 1) - sizeof(ipv4), sizeof(ipv4));
	if (first_word >> 28 == 6) {
		back->dgid = grh->sgid;
		back->flow_label = first_word & IB_GRH_FLOWLABEL_MASK;
		back->traffic_class = (uint8_t)(first_word >> 20);
		*reached = grh->dgid;
	} else if (ipv4.version == 4) {
		back->dgid = gid_from_ipv4(ipv4.saddr);
		back->traffic_class = ipv4.tos;
		*reached = gid_from_ipv4(ipv4.daddr);
	} else {
		return refuse(EPROTONOSUPPORT, "address from completion: grh holds no IP header");
	}
	/* What is left of the sender's limit need not be enough for the way back. */
	back->hop_limit = UINT8_MAX;
	return 0;
}

/* The answer to a multicast comes from the first address of the same family. */
static int find_source(const union ibv_gid *reached, uint8_t *index)
{
	for (unsigned int i = 0; i < GID_TABLE_LENGTH; i++) {
		struct gid_entry entry;

		if (port_gid(i, &entry))
			continue;
		if (gid_is_multicast(reached) ? gid_is_ipv4(&entry.gid) == gid_is_ipv4(reached)
					      : gid_equal(&entry.gid, reached)) {
			*index = (uint8_t)i;
			return 0;
		}
	}
	return refuse(ENOENT, "address from completion: grh's destination is not in the GID table");
}

EXPORT int ibv_init_ah_from_wc(struct ibv_context *context UNUSED, uint8_t port_num,
			       struct ibv_wc *wc, struct ibv_grh *grh, struct ibv_ah_attr *ah_attr)
{
	union ibv_gid reached;
	int error = reach_port(port_num);

	*ah_attr = (struct ibv_ah_attr){.sl = wc->sl, .is_global = 1, .port_num = port_num};
	if (!error && !(wc->wc_flags & IBV_WC_GRH && grh))
		error = refuse(EINVAL, "address from completion: RoCE needs grh and IBV_WC_GRH");
	if (!error)
		error = read_header(grh, &ah_attr->grh, &reached);
	if (!error)
		error = find_source(&reached, &ah_attr->grh.sgid_index);
	return as_minus_one(error);
}

EXPORT struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc,
					    struct ibv_grh *grh, uint8_t port_num)
{
	struct ibv_ah_attr attributes;

	if (ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &attributes))
		return NULL;
	return ibv_create_ah(pd, &attributes);
}

/* Alone among the verbs, this one returns -errno. */
EXPORT int ibv_resolve_eth_l2_from_gid(struct ibv_context *context UNUSED, struct ibv_ah_attr *attr,
				       uint8_t eth_mac[ETHERNET_LL_SIZE], uint16_t *vid)
{
	struct addressing addressing;
	struct path path;
	int error = open_path(&path, attr);

	if (error)
		return error;
	path_address_frame(&path, path.envelope.bytes);
	envelope_describe(&path.envelope, &addressing);
	memcpy(eth_mac, addressing.destination_mac, ETH_ALEN);
	if (vid)
		*vid = addressing.tagged ? addressing.vlan_tag & VLAN_ID_MASK : NO_VLAN;
	path_close(&path);
	return 0;
}
