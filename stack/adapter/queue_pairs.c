/* SPDX-License-Identifier: BSD-3-Clause */
/* Queue pairs as other threads reach them: each call takes the queue pair's engine. */
#include "stack/adapter/adapter.h"
#include "stack/adapter/placement.h"
#include "stack/base/priority.h"
#include "stack/engine/engines.h"
#include "stack/host/groups.h"
#include "stack/host/multicast.h"
#include "stack/net/port.h"
#include "stack/uplink/uplink.h"

/* As long as Linux waits for a neighbour. */
#define RESOLVE_TIMEOUT_NS (3 * SECOND)

static atomic_uint live_qps;

static bool inherited(const struct qp *qp)
{
	return engine_of(qp)->mode == ENGINE_INHERITED;
}

static COLD int refuse_inherited(const struct qp *qp)
{
	return refuse(EIO, "qp %#x belongs to the process that this one was forked from", qp->qpn);
}

static int give_qpn(struct qp *qp)
{
	struct engine *engine = place_qp(qp);
	int error;

	if (live_qps++ >= LIMIT_QPS) {
		error = refuse(ENOMEM, "create QP: all %u of max_qp are in use", LIMIT_QPS);
	} else {
		engine_lock(engine);
		error = leases_add_qp(&engine->host, qp);
		if (!error)
			steering_note_qp(engine, qp);
		engine_unlock(engine);
	}
	if (error)
		live_qps--;
	return error;
}

int qp_create(struct qp_attributes *attributes, struct qp **qp)
{
	int error = adapter_start();

	if (!error)
		error = qp_allocate(attributes, qp);
	if (error)
		return error;
	error = give_qpn(*qp);
	if (error)
		qp_free(*qp);
	return error;
}

/* With no uplink only this host can be meant, so an address without a GRH is not ambiguous. */
static int open_path(struct qp *qp, const struct port_info *port, struct ibv_ah_attr address,
		     uint32_t remote_qpn, struct path *path)
{
	struct gid_entry first;

	if (!address.is_global && !port->has_uplink && !port_gid(0, &first)) {
		address.is_global = true;
		address.grh = (struct ibv_global_route){.dgid = first.gid,
							.hop_limit = HOP_LIMIT_DEFAULT};
	}
	if (gid_is_multicast(&address.grh.dgid) && address.is_global)
		return refuse(EINVAL, "modify QP: a connected queue pair cannot send to a group");
	return path_open(path, &address, qp->qpn, remote_qpn, RESOLVE_TIMEOUT_NS);
}

static int find_egress(const struct qp *qp, uint32_t remote_qpn, struct qp_route *route)
{
	struct engine *engine = engine_of(qp);
	struct peer *peer = &engine->host.peers.uplink;
	int error = 0;

	if (route->path.local && !leases_include(&engine->host.leases, qp->qpn))
		return refuse(EOPNOTSUPP,
			      "modify QP: reset it before it turns to a peer on this host");
	if (route->path.local)
		error = peers_dial_both_ways(&engine->host, remote_qpn, &peer);
	if (error)
		return error;
	route->egress = &peer->egress;
	return 0;
}

/* Posts that wait for a burst or for an lcore first get the turn that a card would have given. */
static struct engine *enter_to_change(struct qp *qp)
{
	struct engine *engine = engine_enter_owner(qp);

	transport_transmit(&engine->transport);
	return engine;
}

static void apply(struct qp *qp, const struct ibv_qp_attr *attributes, int mask,
		  enum ibv_mtu port_mtu, struct qp_route *route)
{
	const struct receivers *receivers = &engine_of(qp)->receivers;
	enum ibv_qp_state state = mask & IBV_QP_STATE ? attributes->qp_state : IBV_QPS_UNKNOWN;

	if (state == IBV_QPS_RESET || state == IBV_QPS_ERR)
		receivers_show_presence(receivers, qp, false);
	qp_apply(qp, attributes, mask, port_mtu, route);
	if (mask & IBV_QP_AV)
		receivers_show_presence(receivers, qp, true);
}

int qp_modify(struct qp *qp, const struct ibv_qp_attr *attributes, int mask)
{
	struct qp_route route = {0};
	struct engine *engine;
	struct port_info port;
	int error;

	if (inherited(qp))
		return refuse_inherited(qp);
	if (mask & IBV_QP_AV)
		threads_outrank_caller();
	port_query(&port);
	engine = enter_to_change(qp);
	error = qp_check_change(qp, attributes, mask, port.active_mtu);
	if (!error && mask & IBV_QP_AV) {
		uint32_t remote_qpn =
			(mask & IBV_QP_DEST_QPN ? attributes : &qp->attributes)->dest_qp_num;

		/* The engine must run while the next hop is sought, so the state may change. */
		engine_leave(engine);
		error = open_path(qp, &port, attributes->ah_attr, remote_qpn, &route.path);
		engine = engine_enter_owner(qp);
		error = error ? error : qp_check_change(qp, attributes, mask, port.active_mtu);
		error = error ? error : find_egress(qp, remote_qpn, &route);
	}
	if (!error)
		apply(qp, attributes, mask, port.active_mtu, &route);
	if (!error && qp->reliable && qp->path.local && qp->attributes.qp_state == IBV_QPS_RTS)
		peer_save_shown_ack(container_of(qp->egress, struct peer, egress),
				    qp->attributes.dest_qp_num);
	engine_leave(engine);
	path_close(&route.path);
	if (!error && mask & IBV_QP_STATE && attributes->qp_state == IBV_QPS_RESET)
		steering_bring_home(qp);
	return error;
}

void qp_query(struct qp *qp, struct ibv_qp_attr *attributes)
{
	if (inherited(qp)) {
		qp_read_attributes(qp, attributes);
		attributes->qp_state = attributes->cur_qp_state = IBV_QPS_ERR;
		return;
	}
	engine_lock_owner(qp);
	qp_read_attributes(qp, attributes);
	engine_unlock(engine_of(qp));
}

uint32_t qp_number(const struct qp *qp)
{
	return qp->qpn;
}

static void reset_and_remove(struct qp *qp)
{
	static const struct ibv_qp_attr reset = {.qp_state = IBV_QPS_RESET};
	struct engine *engine = enter_to_change(qp);

	apply(qp, &reset, IBV_QP_STATE, 0, NULL);
	if (!leases_include(&engine->host.leases, qp->qpn) || qp->doorbell_rung) {
		engine_leave(engine);
		steering_bring_home(qp);
		lcore_forget_doorbell(qp);
		engine = engine_enter_owner(qp);
	}
	leases_remove_qp(&engine->host, qp);
	engine_leave(engine);
	path_close(&qp->path);
}

int qp_destroy(struct qp *qp)
{
	if (inherited(qp)) {
		/* The child's one engine may be filling the same ring of a completion queue. */
		adapter_stop_engines();
		qp_purge_completions(qp);
		adapter_resume_engines();
	} else if (qp->groups) {
		return refuse(EBUSY, "qp %#x is still in %u multicast groups", qp->qpn, qp->groups);
	} else {
		reset_and_remove(qp);
	}
	live_qps--;
	qp_free(qp);
	return 0;
}

int qp_reach(struct qp *qp, const struct path *path, uint32_t qpn)
{
	struct engine *engine = engine_of(qp);
	int error;

	qpn &= QPN_MASK;
	if (inherited(qp) ||
	    (!path->multicast && (!path->local || qpn == QPN_GSI ||
				  load_relaxed(&engine->host.peers.linked[qpn_block(qpn)]))))
		return 0;
	engine_enter(engine);
	error = path->multicast ? multicast_dial(&engine->host, path)
				: peers_dial_for_datagram(&engine->host, qpn);
	engine_leave(engine);
	return error;
}

static NOINLINE int reach_all(struct qp *qp, const struct ibv_send_wr *request)
{
	int error = 0;

	for (; request && request->wr.ud.ah && !error; request = request->next)
		error = qp_reach(
			qp, &container_of(request->wr.ud.ah, struct address_handle, verbs)->path,
			request->wr.ud.remote_qpn);
	return error;
}

int qp_post_send(struct qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad)
{
	int error;

	qp_prefetch_requester(qp);
	if (unlikely(inherited(qp))) {
		*bad = request;
		return refuse_inherited(qp);
	}
	error = qp->send_queue.datagram ? reach_all(qp, request) : 0;
	if (unlikely(error)) {
		*bad = request;
		return error;
	}
	error = send_queue_post(&qp->send_queue, request, bad);
	engine_ring_doorbell(qp);
	return error;
}

int qp_post_receive(struct qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **bad)
{
	bool flush;
	int error = receive_queue_post(&qp->receive_queue, request, bad, &flush);

	if (unlikely(flush))
		engine_ring_doorbell(qp);
	return error;
}

struct send_queue *qp_send_queue(struct qp *qp)
{
	return &qp->send_queue;
}

int qp_ring_doorbell(struct qp *qp)
{
	if (unlikely(inherited(qp)))
		return refuse_inherited(qp);
	engine_ring_doorbell(qp);
	return 0;
}

static int change_group(struct qp *qp, const union ibv_gid *group, bool *changed,
			int (*change)(struct qp *, const union ibv_gid *, bool *))
{
	int error;

	if (inherited(qp))
		return refuse_inherited(qp);
	if (qp->service != SERVICE_UD || !gid_is_multicast(group))
		return refuse(EINVAL, "multicast needs a UD queue pair and a multicast GID");
	adapter_stop_engines();
	error = change(qp, group, changed);
	adapter_resume_engines();
	return error;
}

int qp_attach_multicast(struct qp *qp, const union ibv_gid *group)
{
	uint32_t home_qpn = engine_home_qpn(engine_of(qp));
	bool first = false;
	int error = change_group(qp, group, &first, multicast_attach);

	if (error || !first)
		return error;
	error = group_join(group, home_qpn);
	if (!error) {
		error = uplink_join(group);
		if (error)
			group_leave(group, home_qpn);
	}
	if (error)
		change_group(qp, group, &first, multicast_detach);
	return error;
}

int qp_detach_multicast(struct qp *qp, const union ibv_gid *group)
{
	bool last = false;
	int error = change_group(qp, group, &last, multicast_detach);

	if (!error && last) {
		uplink_leave(group);
		group_leave(group, engine_home_qpn(engine_of(qp)));
	}
	return error;
}

void qp_leave_groups(struct qp *qp)
{
	union ibv_gid group;
	bool member = qp->groups && !inherited(qp);

	while (member) {
		engine_lock(engine_of(qp));
		member = multicast_any_group(qp, &group);
		engine_unlock(engine_of(qp));
		member = member && !qp_detach_multicast(qp, &group);
	}
}

void qp_read_statistics(struct qp *qp, struct qp_statistics *statistics)
{
	const struct requester *requester = &qp->requester;

	*statistics = (struct qp_statistics){0};
	if (inherited(qp))
		return;
	engine_lock_owner(qp);
	*statistics = (struct qp_statistics){
		.packets_resent = requester->packets_resent,
		.round_trip_ns = requester->round_trip_ns,
		.round_trip_variation_ns = requester->round_trip_variation_ns,
		.window_packets = requester->window,
		.packets_in_flight = requester->high_psn - requester->unacked_psn,
	};
	engine_unlock(engine_of(qp));
}
