/* SPDX-License-Identifier: BSD-3-Clause */
/* The XDP program: RoCE for our addresses goes to the stack, and all else to the kernel. */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/udp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define ROCE_UDP_PORT 4791
#define FRAGMENT_OFFSET_MASK 0x1fff
#define VLAN_TAG_LENGTH 4
#define BTH_LENGTH 12
#define BTH_QPN 5
#define QPN_BLOCKS 4096

/* DPDK looks for this name. */
struct {
	__uint(type, BPF_MAP_TYPE_XSKMAP);
	__uint(max_entries, 64);
	__type(key, __u32);
	__type(value, __u32);
} xsks_map SEC(".maps");

/* The keys are GIDs. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 64);
	__type(key, struct in6_addr);
	__type(value, __u8);
} addresses SEC(".maps");

/* A bit for each block of QPNs that is left to packet sockets. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u8[QPN_BLOCKS / 8]);
} passed SEC(".maps");

static __always_inline int is_passed(const __u8 *bth, void *end)
{
	__u32 key = 0;
	const __u8 *blocks = bpf_map_lookup_elem(&passed, &key);
	__u32 block;

	if (!blocks || (void *)(bth + BTH_LENGTH) > end)
		return 0;
	block = bth[BTH_QPN] << 4 | bth[BTH_QPN + 1] >> 4;
	return blocks[block / 8 % (QPN_BLOCKS / 8)] >> block % 8 & 1;
}

static __always_inline struct udphdr *open_ipv4(struct iphdr *ip, void *end, struct in6_addr *gid)
{
	if ((void *)(ip + 1) > end || ip->protocol != IPPROTO_UDP ||
	    ip->frag_off & bpf_htons(FRAGMENT_OFFSET_MASK))
		return NULL;
	gid->in6_u.u6_addr32[2] = bpf_htonl(0xffff);
	gid->in6_u.u6_addr32[3] = ip->daddr;
	return (struct udphdr *)((__u32 *)ip + ip->ihl);
}

static __always_inline struct udphdr *open_ipv6(struct ipv6hdr *ip, void *end, struct in6_addr *gid)
{
	if ((void *)(ip + 1) > end || ip->nexthdr != IPPROTO_UDP)
		return NULL;
	*gid = ip->daddr;
	return (struct udphdr *)(ip + 1);
}

SEC("xdp")
int uroce_filter(struct xdp_md *context)
{
	/* NOLINTBEGIN(performance-no-int-to-ptr): the kernel gives these as 32-bit fields. */
	struct ethhdr *ethernet = (void *)(long)context->data;
	void *end = (void *)(long)context->data_end;
	/* NOLINTEND(performance-no-int-to-ptr) */
	__be16 *type = (__be16 *)(ethernet + 1) - 1;
	struct in6_addr gid = {0};
	struct udphdr *udp = NULL;

	if ((char *)(ethernet + 1) + VLAN_TAG_LENGTH > (char *)end)
		return XDP_PASS;
	if (*type == bpf_htons(ETH_P_8021Q))
		type += VLAN_TAG_LENGTH / sizeof(*type);
	if (*type == bpf_htons(ETH_P_IP))
		udp = open_ipv4((void *)(type + 1), end, &gid);
	else if (*type == bpf_htons(ETH_P_IPV6))
		udp = open_ipv6((void *)(type + 1), end, &gid);
	if (!udp || (void *)(udp + 1) > end || udp->dest != bpf_htons(ROCE_UDP_PORT))
		return XDP_PASS;
	if (!(ethernet->h_dest[0] & 1) && !bpf_map_lookup_elem(&addresses, &gid))
		return XDP_PASS;
	if (is_passed((__u8 *)(udp + 1), end))
		return XDP_PASS;
	return (int)bpf_redirect_map(&xsks_map, context->rx_queue_index, XDP_PASS);
}
