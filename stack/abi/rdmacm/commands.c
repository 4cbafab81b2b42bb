/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The commands of <rdma/rdma_user_cm.h>. librdmacm has two sets, and uses the one for IP addresses
 * alone when its first BIND, which tries AF_IB, is refused.
 */
#include <errno.h>
#include <string.h>

#include "stack/abi/rdmacm/device.h"
#include "stack/base/clock.h"
#include "stack/base/log.h"
#include "stack/uroce.h"
#include "stack/wire/headers.h"

/* The kernel's net.rdma_ucm.max_backlog. */
#define BACKLOG_MAX 1024
/* RoCE has no LIDs, but programs hand this one back to ibv_attach_mcast(). */
#define MULTICAST_LID 0xc000

/* Newer than Debian 12's headers. The kernel's structure goes on, with what librdmacm never sets.
 */
#define COMMAND_WRITE_CM_EVENT 24
struct rdma_ucm_own_event {
	uint32_t id;
	uint32_t reserved;
	uint32_t event;
	uint32_t status;
	uint64_t argument;
};

struct call {
	struct channel *channel;
	struct ucma_context *context;
	union {
		struct rdma_ucm_create_id create;
		struct rdma_ucm_bind_ip bind;
		struct rdma_ucm_resolve_ip resolve;
		struct rdma_ucm_connect connect;
		struct rdma_ucm_listen listen;
		struct rdma_ucm_accept accept;
		struct rdma_ucm_reject reject;
		struct rdma_ucm_init_qp_attr attributes;
		struct rdma_ucm_set_option option;
		struct rdma_ucm_notify notify;
		struct rdma_ucm_join_ip_mcast join;
		struct rdma_ucm_migrate_id migrate;
		struct rdma_ucm_own_event own_event;
	} in;
	union {
		uint32_t number; /* a handle, or a count of events */
		struct rdma_ucm_query_route_resp route;
		struct ib_uverbs_qp_attr attributes;
		struct rdma_ucm_event_resp event;
	} out;
};

static void *user_pointer(uint64_t address)
{
	return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

static int create_id(struct call *call)
{
	const struct rdma_ucm_create_id *in = &call->in.create;
	struct ucma_context *context;
	int error;

	if (in->ps != RDMA_PS_TCP && in->ps != RDMA_PS_UDP && in->ps != RDMA_PS_IPOIB &&
	    in->ps != RDMA_PS_IB)
		return refuse(EINVAL, "port space %#x", in->ps);
	context = context_create();
	if (!context)
		return -ENOMEM;
	context->uid = in->uid;
	context->type = in->ps == RDMA_PS_TCP ? IBV_QPT_RC : IBV_QPT_UD;
	if (in->ps == RDMA_PS_IB)
		context->type = in->qp_type;
	context_move(context, call->channel);
	call->out.number = context->handle;
	error = cm_create(in->ps, context->type, on_manager_event, context, &context->id);
	if (error)
		context_destroy(context);
	return error;
}

static int destroy(struct call *call)
{
	call->out.number = context_destroy(call->context);
	return 0;
}

static int refuse_af_ib(struct call *call UNUSED)
{
	return -EAFNOSUPPORT;
}

static int bind_ip(struct call *call)
{
	return cm_bind(call->context->id, &(union cm_address){.ipv6 = call->in.bind.addr});
}

static int announce(struct ucma_context *context, enum event_number number, int status)
{
	return event_add(context, number, status) ? 0 : -ENOMEM;
}

static int resolve_ip(struct call *call)
{
	const struct rdma_ucm_resolve_ip *in = &call->in.resolve;
	struct ucma_context *context = call->context;
	struct cm_description description;
	int error = 0;

	if (in->src_addr.sin6_family) {
		cm_describe(context->id, &description);
		if (!description.local.any.sa_family)
			error = cm_bind(context->id, &(union cm_address){.ipv6 = in->src_addr});
	}
	if (!error)
		error = cm_resolve(context->id, &(union cm_address){.ipv6 = in->dst_addr},
				   in->timeout_ms * MILLISECOND);
	if (error == -ENETUNREACH || error == -EHOSTUNREACH)
		return announce(context, EVENT_ADDR_ERROR, error);
	if (!error)
		return announce(context, EVENT_ADDR_RESOLVED, 0);
	return error == -EINPROGRESS ? 0 : error;
}

/* On RoCE the address has settled the route. */
static int resolve_route(struct call *call)
{
	struct cm_description description;

	cm_describe(call->context->id, &description);
	if (!description.path.is_global || call->context->has_route)
		return refuse(EINVAL, "the ID has no resolved address, or has its route already");
	call->context->has_route = true;
	return announce(call->context, EVENT_ROUTE_RESOLVED, 0);
}

static int query_route(struct call *call)
{
	struct cm_description description;

	cm_describe(call->context->id, &description);
	call->out.route = route_to_library(&description, call->context->has_route);
	return 0;
}

static int connect_id(struct call *call)
{
	struct cm_parameters parameters =
		parameters_from_library(&call->in.connect.conn_param, &call->in.connect.ece);

	return cm_connect(call->context->id, &parameters);
}

static int listen_id(struct call *call)
{
	uint32_t backlog = call->in.listen.backlog;

	return cm_listen(call->context->id, backlog ? MIN(backlog, BACKLOG_MAX) : BACKLOG_MAX);
}

/* With no parameters, it is the active side's answer to a reply. */
static int accept_id(struct call *call)
{
	const struct rdma_ucm_accept *in = &call->in.accept;
	struct cm_parameters parameters = parameters_from_library(&in->conn_param, &in->ece);
	int error;

	if (!in->conn_param.valid)
		return call->context->passive ? -EINVAL : cm_establish(call->context->id);
	error = cm_accept(call->context->id, &parameters);
	if (!error)
		call->context->uid = in->uid;
	return error;
}

static int reject_id(struct call *call)
{
	const struct rdma_ucm_reject *in = &call->in.reject;
	enum cm_reason reason = in->reason ? in->reason : CM_REASON_CONSUMER;

	if (reason != CM_REASON_CONSUMER && reason != CM_REASON_VENDOR_OPTION)
		return refuse(EINVAL, "reject reason %u", reason);
	return cm_reject(call->context->id, reason, in->private_data, in->private_data_len);
}

static int disconnect_id(struct call *call)
{
	return cm_disconnect(call->context->id, NULL, 0);
}

static int init_qp_attr(struct call *call)
{
	struct ibv_qp_attr attributes = {.qp_state = call->in.attributes.qp_state};
	int mask = 0;
	int error = cm_qp_attributes(call->context->id, &attributes, &mask);

	call->out.attributes = qp_attributes_to_library(&attributes, mask);
	return error;
}

static int get_event(struct call *call)
{
	return event_take(call->channel, &call->out.event);
}

static int service_option(struct cm_id *id, const struct rdma_ucm_set_option *in)
{
	uint64_t *values = user_pointer(in->optval);
	struct cm_description description;

	if (in->optname == UROCE_OPTION_SET_SERVICE && in->optlen == 2 * sizeof(*values))
		return cm_set_service(id, values[0], values[1]);
	if (in->optname != UROCE_OPTION_GET_SERVICE || in->optlen != sizeof(*values))
		return refuse(EINVAL, "service option %u of %u bytes", in->optname, in->optlen);
	cm_describe(id, &description);
	values[0] = description.service;
	return 0;
}

static int set_option(struct call *call)
{
	static const struct {
		enum cm_option option;
		uint32_t size;
	} options[] = {
		[RDMA_OPTION_ID_TOS] = {CM_OPTION_TOS, sizeof(uint8_t)},
		[RDMA_OPTION_ID_REUSEADDR] = {CM_OPTION_REUSE_ADDRESS, sizeof(int)},
		[RDMA_OPTION_ID_AFONLY] = {CM_OPTION_IPV6_ONLY, sizeof(int)},
		[RDMA_OPTION_ID_ACK_TIMEOUT] = {CM_OPTION_ACK_TIMEOUT, sizeof(uint8_t)},
	};
	const struct rdma_ucm_set_option *in = &call->in.option;
	const void *value = user_pointer(in->optval);

	if (!value)
		return -EFAULT;
	if (in->level == UROCE_OPTION_LEVEL)
		return service_option(call->context->id, in);
	if (in->level != RDMA_OPTION_ID || in->optname >= ARRAY_SIZE(options))
		return refuse(ENOSYS, "option %u at level %u", in->optname, in->level);
	if (in->optlen != options[in->optname].size)
		return refuse(EINVAL, "option %u has %u bytes, not %u", in->optname,
			      options[in->optname].size, in->optlen);
	return cm_set_option(call->context->id, options[in->optname].option,
			     in->optlen == 1 ? *(const uint8_t *)value : *(const int *)value != 0);
}

static int notify(struct call *call)
{
	if (call->in.notify.event != IBV_EVENT_COMM_EST || !call->context->passive)
		return refuse(EINVAL, "only a passive ID takes an event, and only COMM_EST");
	return cm_establish(call->context->id);
}

/* The library attaches the queue pair, and that is what joins the group on the port. */
static int join_group(struct call *call)
{
	struct ucma_context *member = call->context;
	struct ucma_context *group;
	struct ibv_ah_attr path;
	struct event *event;
	int error = cm_multicast_path(member->id, &(union cm_address){.ipv6 = call->in.join.addr},
				      &path);

	if (error)
		return error;
	group = context_create();
	if (!group)
		return -ENOMEM;
	group->uid = call->in.join.uid;
	group->channel = member->channel;
	group->member = member;
	list_append(&member->dependants, &group->node);
	event = event_add(group, EVENT_MULTICAST_JOIN, 0);
	if (!event) {
		context_destroy(group);
		return -ENOMEM;
	}
	event->body.param.ud = (struct rdma_ucm_ud_param){
		.qp_num = QPN_MULTICAST, .qkey = CM_QKEY, .ah_attr = path_to_library(&path)};
	event->body.param.ud.ah_attr.dlid = MULTICAST_LID;
	call->out.number = group->handle;
	return 0;
}

static int migrate_id(struct call *call)
{
	struct channel *old = channel_of((int)call->in.migrate.fd);
	struct ucma_context *context = old ? context_find(old, call->in.migrate.id) : NULL;

	if (!context || context->member)
		return -ENOENT;
	context_move(context, call->channel);
	channel_announce(old);
	channel_announce(call->channel);
	call->out.number = context->events_reported;
	return 0;
}

/* For rdma_write_cm_event(), and for rdma_resolve_addrinfo(), which ends in one. */
static int write_event(struct call *call)
{
	const struct rdma_ucm_own_event *in = &call->in.own_event;
	struct event *event;

	if (in->event != EVENT_USER && in->event != EVENT_INTERNAL)
		return refuse(EINVAL, "event %u is not the library's to write", in->event);
	event = event_add(call->context, in->event, (int)in->status);
	if (event)
		memcpy(&event->body.param, &in->argument, sizeof(in->argument));
	return event ? 0 : -ENOMEM;
}

/* Where a command has its handle and the address for its response, and how long that is. */
struct ucma_command {
	int (*serve)(struct call *call);
	uint16_t shortest; /* a newer field that is left out counts as zero */
	int16_t handle_at;
	int16_t response_at;
	uint16_t response_size;
};

#define NONE (-1)
#define AT(type, field) offsetof(struct rdma_ucm_##type, field)
#define SIZE(type) sizeof(struct rdma_ucm_##type)
#define ON_ID(serve, type) serve, AT(type, id) + sizeof(uint32_t), AT(type, id)
#define WHOLE(serve, type) serve, SIZE(type), AT(type, id)
#define RESPONDS(type, out_field) AT(type, response), sizeof(((struct call *)0)->out.out_field)

static const struct ucma_command commands[] = {
	[RDMA_USER_CM_CMD_CREATE_ID] = {create_id, SIZE(create_id), NONE,
					RESPONDS(create_id, number)},
	[RDMA_USER_CM_CMD_DESTROY_ID] = {ON_ID(destroy, destroy_id), RESPONDS(destroy_id, number)},
	[RDMA_USER_CM_CMD_BIND_IP] = {ON_ID(bind_ip, bind_ip), NONE, 0},
	[RDMA_USER_CM_CMD_RESOLVE_IP] = {WHOLE(resolve_ip, resolve_ip), NONE, 0},
	[RDMA_USER_CM_CMD_RESOLVE_ROUTE] = {ON_ID(resolve_route, resolve_route), NONE, 0},
	[RDMA_USER_CM_CMD_QUERY_ROUTE] = {ON_ID(query_route, query), RESPONDS(query, route)},
	[RDMA_USER_CM_CMD_CONNECT] = {ON_ID(connect_id, connect), NONE, 0},
	[RDMA_USER_CM_CMD_LISTEN] = {WHOLE(listen_id, listen), NONE, 0},
	[RDMA_USER_CM_CMD_ACCEPT] = {ON_ID(accept_id, accept), NONE, 0},
	[RDMA_USER_CM_CMD_REJECT] = {WHOLE(reject_id, reject), NONE, 0},
	[RDMA_USER_CM_CMD_DISCONNECT] = {WHOLE(disconnect_id, disconnect), NONE, 0},
	[RDMA_USER_CM_CMD_INIT_QP_ATTR] = {WHOLE(init_qp_attr, init_qp_attr),
					   RESPONDS(init_qp_attr, attributes)},
	[RDMA_USER_CM_CMD_GET_EVENT] = {get_event, SIZE(get_event), NONE,
					RESPONDS(get_event, event)},
	[RDMA_USER_CM_CMD_SET_OPTION] = {WHOLE(set_option, set_option), NONE, 0},
	[RDMA_USER_CM_CMD_NOTIFY] = {WHOLE(notify, notify), NONE, 0},
	[RDMA_USER_CM_CMD_JOIN_IP_MCAST] = {ON_ID(join_group, join_ip_mcast),
					    RESPONDS(join_ip_mcast, number)},
	[RDMA_USER_CM_CMD_LEAVE_MCAST] = {ON_ID(destroy, destroy_id), RESPONDS(destroy_id, number)},
	[RDMA_USER_CM_CMD_MIGRATE_ID] = {migrate_id, SIZE(migrate_id), NONE,
					 RESPONDS(migrate_id, number)},
	[RDMA_USER_CM_CMD_BIND] = {refuse_af_ib, 0, NONE, NONE, 0},
	[COMMAND_WRITE_CM_EVENT] = {WHOLE(write_event, own_event), NONE, 0},
};

int command_serve(struct channel *channel, const void *command, size_t length)
{
	struct call call = {.channel = channel};
	const char *in = (const char *)&call.in;
	struct rdma_ucm_cmd_hdr header;
	const struct ucma_command *row;
	void *response = NULL;
	int error;

	if (length < sizeof(header))
		return refuse(EINVAL, "an rdma_cm command of %zu bytes", length);
	memcpy(&header, command, sizeof(header));
	if (header.cmd >= ARRAY_SIZE(commands) || !commands[header.cmd].serve)
		return refuse(ENOSYS, "rdma_cm command %u", header.cmd);
	row = &commands[header.cmd];
	if (header.in > length - sizeof(header) || header.in < row->shortest)
		return refuse(EINVAL, "rdma_cm command %u with %u bytes", header.cmd, header.in);
	memcpy(&call.in, (const char *)command + sizeof(header), MIN(header.in, sizeof(call.in)));
	if (row->response_at != NONE) {
		response = user_pointer(*(const uint64_t *)(in + row->response_at));
		if (!response || header.out < sizeof(call.out.number))
			return response ? -ENOSPC : -EFAULT;
	}
	if (row->handle_at != NONE) {
		call.context = context_find(channel, *(const uint32_t *)(in + row->handle_at));
		if (!call.context ||
		    (header.cmd == RDMA_USER_CM_CMD_LEAVE_MCAST) != (call.context->member != NULL))
			return refuse(ENOENT, "rdma_cm command %u for no ID of ours", header.cmd);
	}
	error = row->serve(&call);
	if (!error && response)
		memcpy(response, &call.out, MIN(header.out, row->response_size));
	return error;
}
