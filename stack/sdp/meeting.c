/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * How the two ends find each other through the connection manager. Each listens at a service ID
 * that names its end of the connection, and then calls the other's, so the later one gets through.
 */
#include "stack/base/clock.h"
#include "stack/base/descriptor.h"
#include "stack/net/address.h"
#include "stack/net/port.h"
#include "stack/sdp/detour.h"
#include "stack/sdp/knock.h"

#define RETRY_FOREVER 7
/* 4.096 us times two to this power: about 4 ms, which is how long a lost tail stalls a stream. */
#define ACK_TIMEOUT 10
/* The shortest wait after an RNR NAK, 10 us: buffers come back as soon as a thread looks. */
#define RNR_TIMER 1
/* How long a silent peer keeps its queue pair: as long as TCP would go on sending. */
#define PATIENCE (900 * SECOND)
#define CALL_TIMEOUT SECOND
/* The pause between calls doubles from this, up to about a minute. */
#define CALL_PAUSE (10 * MILLISECOND)
#define CALL_PAUSE_SHIFT_MAX 13
/* An end that is expected listens already, or very soon. */
#define EXPECTANT_CALLS 6
/* Enough rounds to empty the link from a process that has just died. */
#define LAST_ROUNDS 64
#define REQUESTS_MAX 4

static void on_event(struct cm_id *id, const struct cm_event *event, void *context);

static struct cm_parameters greet(const struct detour *detour, enum sdp_message_id id)
{
	struct greeting greeting = {detour->ends.local,
				    detour->ends.remote,
				    tcp_tos(detour->fd, &detour->ends),
				    detour->leads,
				    detour->near ? (uint32_t)detour->fd : 0,
				    detour->rendezvous};
	struct cm_parameters parameters = {
		.qpn = detour->member.qpn,
		.retry_count = RETRY_FOREVER,
		.rnr_retry_count = RETRY_FOREVER,
		.srq = true,
	};

	parameters.private_length = (uint8_t)greeting_build(parameters.private_data, id, &greeting);
	return parameters;
}

static bool hear_greeting(struct detour *detour, enum sdp_message_id id,
			  const struct cm_parameters *parameters, struct greeting *greeting)
{
	if (!greeting_parse(greeting, id, parameters->private_data, parameters->private_length)) {
		count_shared(COUNTER_SDP_MALFORMED, 1);
		return false;
	}
	return endpoint_equal(&greeting->source, &detour->ends.remote) &&
	       endpoint_equal(&greeting->destination, &detour->ends.local) &&
	       (detour->near || greeting->leads != detour->leads);
}

/* An end that has set no type of service follows the other's. */
static int bring_up(struct detour *detour)
{
	static const enum ibv_qp_state states[] = {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
	int error = 0;

	for (size_t i = 0; i < ARRAY_SIZE(states) && !error; i++) {
		struct ibv_qp_attr attributes = {.qp_state = states[i]};
		int mask;

		error = cm_qp_attributes(detour->id, &attributes, &mask);
		attributes.qp_access_flags = 0;
		attributes.timeout = ACK_TIMEOUT;
		attributes.min_rnr_timer = RNR_TIMER;
		attributes.ah_attr.grh.traffic_class =
			tcp_tos(detour->fd, &detour->ends) ?: detour->peer.tos;
		if (!error)
			error = qp_modify(detour->member.qp, &attributes, mask);
	}
	return error;
}

/* From a handler, or while the ID can have no event: cm_destroy() then waits for nothing. */
static void hang_up(struct detour *detour)
{
	if (detour->id)
		cm_destroy(detour->id);
	detour->id = NULL;
	hub_part(&detour->member);
	descriptor_close(detour->doorway);
	detour->doorway = -1;
}

static void call_failed(struct detour *detour)
{
	hang_up(detour);
	if (!detour->haste || detour->haste == HASTE_INSISTS ||
	    (detour->haste == HASTE_EXPECTS && detour->calls < EXPECTANT_CALLS))
		return;
	detour->haste = HASTE_NONE;
	detour_tell(detour, POLLMSG);
	if (output_is_ours(detour))
		detour_return(detour, "the other end does not answer");
}

static int request(struct detour *detour)
{
	struct cm_parameters parameters = greet(detour, SDP_HELLO);

	return cm_connect(detour->id, &parameters);
}

static int dial(struct detour *detour)
{
	int error = hub_join(&detour->member, PATIENCE);

	if (!error && detour->near && !near_listen(detour))
		error = -EMFILE;
	if (!error)
		error = cm_create(SDP_SPACE, IBV_QPT_RC, on_event, detour, &detour->id);
	if (!error)
		error = cm_set_option(detour->id, CM_OPTION_TOS,
				      tcp_tos(detour->fd, &detour->ends));
	if (!error)
		error = cm_set_option(detour->id, CM_OPTION_ACK_TIMEOUT, ACK_TIMEOUT);
	if (!error)
		error = cm_set_service(
			detour->id, service_of_end(&detour->ends.remote, &detour->ends.local), 0);
	if (!error)
		error = knock_resolve(detour->id, &detour->ends, detour->near, CALL_TIMEOUT);
	if (!error)
		error = request(detour);
	return error == -EINPROGRESS ? 0 : error;
}

void detour_call(struct detour *detour)
{
	uint64_t now_ns = clock_now_ns();

	if (detour->state != DETOUR_SEEKING || detour->id || now_ns < detour->next_call_ns)
		return;
	detour->next_call_ns = now_ns + (CALL_PAUSE << MIN(detour->calls, CALL_PAUSE_SHIFT_MAX));
	detour->calls++;
	detour->is_caller = true;
	if (dial(detour))
		call_failed(detour);
}

/* Its last owner may not have let go of the service ID yet, so the claim is a shared one. */
int meeting_start(struct detour *detour)
{
	int error = cm_create(SDP_SPACE, IBV_QPT_RC, on_event, detour, &detour->listener);

	if (!error)
		error = cm_set_option(detour->listener, CM_OPTION_SHARED, true);
	if (!error)
		error = cm_set_service(detour->listener,
				       service_of_end(&detour->ends.local, &detour->ends.remote),
				       0);
	if (!error)
		error = cm_listen(detour->listener, REQUESTS_MAX);
	if (!error)
		detour_call(detour);
	return error;
}

static void fail(struct detour *detour, const char *reason)
{
	detour_give_up(detour, reason);
	detour->link_failed = true;
	hub_touch(&detour->member);
}

static void disbelieve(struct detour *detour)
{
	count_shared(COUNTER_SDP_UNPROVEN, detour->doorway >= 0);
	fail(detour, "the other end has left, is another user's, or is unproven");
}

static void open_up(struct detour *detour)
{
	detour->state = DETOUR_OPEN;
	detour->linked = true;
	detour->has_met = true;
	detour_tell(detour, POLLMSG);
	detours_make_room(detour->fd);
	detours_make_room(detour->twin);
}

/* The CM has checked that the request's frame came from the address in its path. */
static bool comes_from_peer(const struct detour *detour, struct cm_id *id)
{
	struct cm_description description;

	cm_describe(id, &description);
	if (detour->near)
		return port_owns(&description.path.grh.dgid);
	return gid_equal(&detour->ends.remote.address, &description.path.grh.dgid) &&
	       gid_equal(&detour->ends.local.address, &description.source);
}

/* When both ends call at once, the call of the one with the lower address and port stands. */
static bool has_right_of_way(const struct tcp_ends *ends)
{
	int order = memcmp(&ends->local.address, &ends->remote.address, sizeof(union ibv_gid));

	return order ? order < 0 : ends->local.port < ends->remote.port;
}

static void answer(struct detour *detour)
{
	struct cm_parameters parameters;

	detour->state = DETOUR_MEETING;
	detour->is_caller = false;
	detour_tell(detour, POLLMSG);
	if (hub_join(&detour->member, PATIENCE) || bring_up(detour)) {
		fail(detour, "memory or queue pairs are short");
	} else if (detour->near && !near_connect(detour)) {
		disbelieve(detour);
	} else {
		if (detour->near)
			near_exchange(detour);
		vouching_start(detour);
		parameters = greet(detour, SDP_HELLO_ACK);
		if (cm_accept(detour->id, &parameters))
			fail(detour, "memory or queue pairs are short");
	}
}

static void hear_request(struct detour *detour, struct cm_id *id,
			 const struct cm_parameters *parameters)
{
	struct greeting hello;

	if (detour->declines_until_ns) {
		cm_reject(id, CM_REASON_CONSUMER, NULL, 0);
		cm_destroy(id);
	} else if (detour->state != DETOUR_SEEKING ||
		   (detour->id && has_right_of_way(&detour->ends))) {
		/* Our own call may have come too early, and must then be made again at once. */
		detour->next_call_ns = 0;
		cm_reject(id, CM_REASON_NO_RESOURCES, NULL, 0);
		cm_destroy(id);
	} else if (!hear_greeting(detour, SDP_HELLO, parameters, &hello) ||
		   !comes_from_peer(detour, id)) {
		count_shared(COUNTER_SDP_UNPROVEN, 1);
		cm_destroy(id);
	} else if (!detour_take(detour)) {
		cm_destroy(id);
	} else {
		hang_up(detour);
		detour->id = id;
		detour->peer = hello;
		detour->peer_qpn = parameters->qpn;
		answer(detour);
	}
}

static void hear_reply(struct detour *detour, const struct cm_parameters *reply)
{
	detour->state = DETOUR_MEETING;
	detour->peer_qpn = reply->qpn;
	detour_tell(detour, POLLMSG);
	if (!detour_take(detour))
		return;
	vouching_start(detour);
	if (!hear_greeting(detour, SDP_HELLO_ACK, reply, &detour->peer) ||
	    (detour->near && !(near_accept(detour) && (near_exchange(detour) || detour->given))))
		disbelieve(detour);
	else if (bring_up(detour) || cm_establish(detour->id))
		fail(detour, "memory or queue pairs are short");
}

static void complete(struct detour *detour)
{
	if (detour->near && detour->doorway >= 0 && !near_exchange(detour))
		disbelieve(detour);
	else
		open_up(detour);
}

void meeting_advance(struct detour *detour)
{
	if (detour->is_caller && stream_heard(&detour->stream, NOTICE_MET) && !detour->reason)
		complete(detour);
}

static void hear_failure(struct detour *detour, const struct cm_event *event)
{
	bool rejected = event->type == CM_EVENT_REJECTED;

	if (detour->state != DETOUR_SEEKING) {
		fail(detour, "the other end took it back, or is gone");
	} else if (rejected && event->status == CM_REASON_CONSUMER) {
		fail(detour, "the other end declined");
	} else if (!detour->next_call_ns) {
		hang_up(detour);
		detour_call(detour);
	} else if (rejected && event->status == CM_REASON_NO_RESOURCES) {
		hang_up(detour);
	} else {
		call_failed(detour);
	}
}

static void hear_parting(struct detour *detour, const struct parting *parting)
{
	struct stream *stream = &detour->stream;

	detour->peer_sent_no_mark = parting->has_sent_no_mark;
	if (!parting->has_left)
		return;
	detour->peer_has_left = true;
	stream->released = MAX(stream->released, MIN(be64toh(parting->consumed), stream->posted));
}

static void hear(struct detour *detour, const struct cm_event *event)
{
	switch (event->type) {
	case CM_EVENT_RESOLVED:
		if (event->status || request(detour))
			call_failed(detour);
		break;
	case CM_EVENT_REPLY:
		hear_reply(detour, &event->parameters);
		break;
	case CM_EVENT_ESTABLISHED:
		stream_say(&detour->stream, NOTICE_MET, 0, 0);
		complete(detour);
		break;
	case CM_EVENT_DISCONNECTED:
		hear_parting(detour, (const struct parting *)event->parameters.private_data);
		hear_failure(detour, event);
		break;
	case CM_EVENT_REJECTED:
	case CM_EVENT_UNREACHABLE:
		hear_failure(detour, event);
		break;
	default:
		break;
	}
}

static void on_event(struct cm_id *id, const struct cm_event *event, void *context)
{
	struct detour *detour = context;

	hub_lock();
	detour_check(detour, detour->fd);
	if (event->type == CM_EVENT_REQUEST)
		hear_request(detour, id, &event->parameters);
	else if (detour->member.qp && !detour->link_failed)
		hear(detour, event);
	hub_unlock();
}

void meeting_fall_silent(struct detour *detour)
{
	bool awaits_bytes = !detour->near && detour->input == INPUT_SDP && detour->member.qp;

	for (int round = 0; awaits_bytes && round < LAST_ROUNDS && adapter_poll(); round++)
		hub_collect();
	detour->owes_parting |= detour->linked;
	detour->linked = false;
	hub_part(&detour->member);
	detour->link_failed = true;
}

void meeting_end(struct detour *detour)
{
	struct parting parting = {!detour->marks_sent, detour->has_left,
				  htobe64(detour->stream.consumed)};

	meeting_fall_silent(detour);
	if (detour->owes_parting)
		cm_disconnect(detour->id, &parting, sizeof(parting));
	detour->owes_parting = false;
}
