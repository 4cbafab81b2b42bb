/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/verbs/query.h"

#include "stack/abi/verbs/objects.h"
#include "stack/abi/verbs/undeclared.h"
#include "stack/base/clock.h"
#include "stack/engine/engines.h"
#include "stack/net/port.h"

#undef ibv_query_port

#define DEVICE_FLUSH_GLOBAL (UINT64_C(1) << 38)
#define DEVICE_ATOMIC_WRITE (UINT64_C(1) << 40)
/* What a port of unknown speed reports. Frameworks rank transports by it. */
#define NOMINAL_MBPS 100000

/* Verbs has no field for an Ethernet speed: it is the nearest product of lanes and their speed. */
static const struct rate {
	uint32_t mbps;
	uint8_t width; /* 1 is one lane, 2 is four */
	uint8_t speed;
} rates[] = {
	{2500, 1, 1},	{10000, 1, 4},	 {20000, 2, 2},	  {25000, 1, 32},   {40000, 2, 4},
	{50000, 1, 64}, {100000, 2, 32}, {200000, 2, 64}, {400000, 2, 128},
};

static const struct rate *rate_of(const struct port_info *port)
{
	uint32_t mbps = port->speed_mbps ? port->speed_mbps : NOMINAL_MBPS;
	size_t i = 0;

	while (i < ARRAY_SIZE(rates) - 1 && rates[i].mbps < mbps)
		i++;
	return &rates[i];
}

uint32_t describe_speed_mbps(void)
{
	struct port_info port;

	port_query(&port);
	return rate_of(&port)->mbps;
}

static void describe_device(struct ibv_device_attr *attributes)
{
	*attributes = (struct ibv_device_attr){
		.fw_ver = UROCE_VERSION,
		.node_guid = port_guid(),
		.sys_image_guid = port_guid(),
		.max_mr_size = UINT64_MAX,
		.page_size_cap = (REGION_PAGE_MAX << 1) - REGION_PAGE_MIN,
		.vendor_id = VENDOR_ID,
		.vendor_part_id = 1,
		.device_cap_flags = IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR |
				    IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_PORT_ACTIVE_EVENT |
				    IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
				    IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_XRC | IBV_DEVICE_MEM_WINDOW |
				    IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS,
		.max_qp = registry_limit(OBJECT_QP),
		.max_qp_wr = LIMIT_QUEUE_DEPTH,
		.max_sge = LIMIT_SGES,
		.max_sge_rd = LIMIT_SGES,
		.max_cq = registry_limit(OBJECT_CQ),
		.max_cqe = LIMIT_CQ_DEPTH,
		.max_mr = registry_limit(OBJECT_MR),
		.max_pd = registry_limit(OBJECT_PD),
		.max_qp_rd_atom = LIMIT_READS,
		.max_qp_init_rd_atom = LIMIT_READS,
		.max_res_rd_atom = LIMIT_READS * LIMIT_QPS,
		.atomic_cap = IBV_ATOMIC_GLOB,
		.max_mw = registry_limit(OBJECT_MW),
		.max_mcast_grp = LIMIT_GROUPS,
		.max_mcast_qp_attach = LIMIT_GROUP_QPS,
		.max_total_mcast_qp_attach = LIMIT_GROUPS * LIMIT_GROUP_QPS,
		.max_ah = registry_limit(OBJECT_AH),
		.max_srq = registry_limit(OBJECT_SRQ),
		.max_srq_wr = LIMIT_QUEUE_DEPTH,
		.max_srq_sge = LIMIT_SGES,
		.max_pkeys = 1,
		.local_ca_ack_delay = 15,
		.phys_port_cnt = 1,
	};
}

static void describe_port(struct ibv_port_attr *attributes)
{
	uint64_t counters[COUNTERS];
	struct port_info port;

	port_query(&port);
	engines_read_counters(counters);
	*attributes = (struct ibv_port_attr){
		.state = port.up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
		.max_mtu = IBV_MTU_4096,
		.active_mtu = port.active_mtu,
		.gid_tbl_len = GID_TABLE_LENGTH,
		.port_cap_flags = PORT_CAPABILITIES,
		.max_msg_sz = MESSAGE_MAX,
		.bad_pkey_cntr = (uint32_t)counters[COUNTER_BAD_PKEY],
		.qkey_viol_cntr = (uint32_t)counters[COUNTER_BAD_QKEY],
		.pkey_tbl_len = 1,
		.max_vl_num = 1,
		.active_width = rate_of(&port)->width,
		.active_speed = rate_of(&port)->speed,
		.phys_state = port.up ? PHYSICAL_LINK_UP : PHYSICAL_DISABLED,
		.link_layer = IBV_LINK_LAYER_ETHERNET,
		.flags = IBV_QPF_GRH_REQUIRED,
	};
}

int reach_port(uint32_t port_number)
{
	if (port_number != PORT_NUMBER)
		return refuse(EINVAL, "port_num is %u, but the only port is 1", port_number);
	return adapter_start();
}

/* The caller's struct may be from an older or a newer release than ours. */
static void copy_sized(void *theirs, size_t their_size, const void *ours, size_t our_size)
{
	memset(theirs, 0, their_size);
	memcpy(theirs, ours, MIN(their_size, our_size));
}

EXPORT int ibv_query_device(struct ibv_context *context UNUSED, struct ibv_device_attr *device_attr)
{
	describe_device(device_attr);
	return 0;
}

static int query_device_ex(struct ibv_context *context UNUSED,
			   const struct ibv_query_device_ex_input *input UNUSED,
			   struct ibv_device_attr_ex *attributes, size_t size)
{
	const uint32_t messages =
		IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
	const uint32_t unreliable = messages | IBV_ODP_SUPPORT_WRITE;
	const uint32_t reliable = unreliable | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC;
	struct ibv_device_attr_ex ours = {
		.odp_caps.general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
		.odp_caps.per_transport_caps = {reliable, unreliable, messages},
		.xrc_odp_caps = reliable,
		.completion_timestamp_mask = UINT64_MAX,
		.hca_core_clock = SECOND / 1000, /* in kHz: a tick is a nanosecond */
		.phys_port_cnt_ex = 1,
	};

	describe_device(&ours.orig_attr);
	ours.device_cap_flags_ex =
		ours.orig_attr.device_cap_flags | DEVICE_FLUSH_GLOBAL | DEVICE_ATOMIC_WRITE;
	copy_sized(attributes, size, &ours, sizeof(ours));
	return 0;
}

static int query_port(struct ibv_context *context UNUSED, uint8_t port_number,
		      struct ibv_port_attr *attributes, size_t size)
{
	struct ibv_port_attr ours;
	int error = reach_port(port_number);

	if (error)
		return as_errno(error);
	describe_port(&ours);
	copy_sized(attributes, size, &ours, sizeof(ours));
	return 0;
}

EXPORT int ibv_query_port(struct ibv_context *context, uint8_t port_num,
			  struct _compat_ibv_port_attr *port_attr)
{
	return query_port(context, port_num, (struct ibv_port_attr *)port_attr,
			  offsetof(struct ibv_port_attr, port_cap_flags2));
}

EXPORT int ibv_query_port_speed(struct ibv_context *context UNUSED, uint32_t port_num,
				uint64_t *port_speed)
{
	int error = reach_port(port_num);

	if (!error)
		*port_speed = describe_speed_mbps() / 100;
	return as_errno(error);
}

static int read_gid(uint32_t port_number, uint32_t index, struct ibv_gid_entry *entry)
{
	struct gid_entry found;
	int error = reach_port(port_number);

	if (!error)
		error = port_gid(index, &found);
	if (error)
		return error;
	*entry = (struct ibv_gid_entry){found.gid, index, PORT_NUMBER, IBV_GID_TYPE_ROCE_V2,
					found.ifindex};
	return 0;
}

/* The two older calls give an empty entry as zeros. */
static int read_gid_or_zeros(uint32_t port_number, uint32_t index, struct ibv_gid_entry *entry)
{
	*entry = (struct ibv_gid_entry){0};
	int error = read_gid(port_number, index, entry);

	return as_minus_one(error == -ENODATA ? 0 : error);
}

EXPORT int ibv_query_gid(struct ibv_context *context UNUSED, uint8_t port_num, int index,
			 union ibv_gid *gid)
{
	struct ibv_gid_entry entry;

	if (read_gid_or_zeros(port_num, (uint32_t)index, &entry))
		return -1;
	*gid = entry.gid;
	return 0;
}

EXPORT int ibv_query_gid_type(struct ibv_context *context UNUSED, uint8_t port_num,
			      unsigned int index, enum ibv_gid_type_sysfs *type)
{
	struct ibv_gid_entry entry;

	if (read_gid_or_zeros(port_num, index, &entry))
		return -1;
	*type = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? IBV_GID_TYPE_SYSFS_ROCE_V2
						       : IBV_GID_TYPE_SYSFS_IB_ROCE_V1;
	return 0;
}

static int check_gid_query(uint32_t flags, size_t entry_size)
{
	if (flags || entry_size < sizeof(struct ibv_gid_entry))
		return refuse(EINVAL, "query GID: flags are %#x and entry_size is %zu", flags,
			      entry_size);
	return 0;
}

EXPORT int _ibv_query_gid_ex(struct ibv_context *context UNUSED, uint32_t port_num,
			     uint32_t gid_index, struct ibv_gid_entry *entry, uint32_t flags,
			     size_t entry_size)
{
	struct ibv_gid_entry ours;
	int error = check_gid_query(flags, entry_size);

	if (!error)
		error = read_gid(port_num, gid_index, &ours);
	if (!error)
		copy_sized(entry, entry_size, &ours, sizeof(ours));
	return as_errno(error);
}

EXPORT ssize_t _ibv_query_gid_table(struct ibv_context *context UNUSED,
				    struct ibv_gid_entry *entries, size_t max_entries,
				    uint32_t flags, size_t entry_size)
{
	int error = check_gid_query(flags, entry_size);
	size_t found = 0;

	if (error)
		return error;
	for (uint32_t index = 0; index < GID_TABLE_LENGTH; index++) {
		struct ibv_gid_entry ours;

		error = read_gid(PORT_NUMBER, index, &ours);
		if (error == -ENODATA)
			continue;
		if (error)
			return error;
		if (found == max_entries)
			return refuse(EINVAL, "query GID table: max_entries %zu is too few", found);
		copy_sized((char *)entries + found++ * entry_size, entry_size, &ours, sizeof(ours));
	}
	return (ssize_t)found;
}

EXPORT int ibv_query_pkey(struct ibv_context *context UNUSED, uint8_t port_num, int index,
			  __be16 *pkey)
{
	int error = index ? refuse(EINVAL, "query P_Key: index is %d, but there is only 0", index)
			  : reach_port(port_num);

	if (!error)
		*pkey = htobe16(PKEY_DEFAULT);
	return as_minus_one(error);
}

EXPORT int ibv_get_pkey_index(struct ibv_context *context UNUSED, uint8_t port_num, __be16 pkey)
{
	if (be16toh(pkey) != PKEY_DEFAULT)
		return as_minus_one(refuse(ENOENT, "pkey %#x is not the default", be16toh(pkey)));
	return as_minus_one(reach_port(port_num));
}

static int query_clock(struct ibv_context *context UNUSED, struct ibv_values_ex *values)
{
	if (values->comp_mask & ~(uint32_t)IBV_VALUES_MASK_RAW_CLOCK)
		return as_errno(refuse(EINVAL, "query values: comp_mask %#x", values->comp_mask));
	/* Programs take tv_nsec alone for the tick count, since that is where hardware puts it. */
	if (values->comp_mask)
		values->raw_clock = (struct timespec){.tv_nsec = (long)clock_now_ns()};
	return 0;
}

void query_install(struct verbs_context *verbs)
{
	verbs->context.ops._compat_query_device = ibv_query_device;
	verbs->context.ops._compat_query_port = ibv_query_port;
	verbs->query_device_ex = query_device_ex;
	verbs->query_port = query_port;
	verbs->query_rt_values = query_clock;
}
