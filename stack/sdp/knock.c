/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/sdp/knock.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "stack/base/clock.h"
#include "stack/net/address.h"
#include "stack/net/port.h"
#include "stack/sdp/unseen.h"

#define KNOCK_TIMEOUT (200 * MILLISECOND)
#define REQUESTS_MAX 4096
/* The CM takes a datagram's Hello only with no addresses, so one that has them stands here. */
#define SECOND_HELLO 96
/* After this long, a port that has knocked may be another client's. */
#define NOTE_SECONDS 60

/* By the client's port: the listener's port, and the second at which it knocked. */
static struct {
	atomic_bool any;
	_Atomic uint32_t by_port[UINT16_MAX + 1];
} * notes;

static uint16_t seconds_now(void)
{
	return (uint16_t)(clock_now_ns() / SECOND);
}

void knocks_prepare(void)
{
	void *memory = notes
			       ?: mmap(NULL, sizeof(*notes), PROT_READ | PROT_WRITE,
				       MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	notes = memory == MAP_FAILED ? NULL : memory;
}

bool knocks_any(void)
{
	return notes && load_relaxed(&notes->any);
}

bool knocks_take(const struct tcp_ends *ends)
{
	uint32_t note = notes ? atomic_exchange(&notes->by_port[ends->remote.port], 0) : 0;

	return note >> 16 == ends->local.port && (uint16_t)(seconds_now() - note) < NOTE_SECONDS;
}

/* Only the client's own host is told how its connection stands. */
static enum knock_answer welcome(struct cm_id *id, const struct cm_parameters *request)
{
	struct cm_description way;
	struct greeting named;
	struct tcp_ends ends;
	uid_t owner;
	bool queued;

	cm_describe(id, &way);
	if (!greeting_parse(&named, SDP_HELLO, request->private_data + SECOND_HELLO,
			    CM_PRIVATE_MAX - SECOND_HELLO) ||
	    gid_is_any(&named.source.address) ||
	    !(port_owns(&way.path.grh.dgid) ||
	      gid_equal(&way.path.grh.dgid, &named.source.address)))
		return KNOCK_WELCOMED;
	ends = (struct tcp_ends){named.source, named.destination, 0};
	if (!tcp_find_peer(&ends, &owner, &queued))
		return queued ? KNOCK_QUEUED : KNOCK_AWAITED;
	return unseen_wait_is_possible() ? KNOCK_AWAITED : KNOCK_WELCOMED;
}

static void answer(struct cm_id *id, enum knock_answer given)
{
	cm_accept(id, &(struct cm_parameters){.private_data = {given}, .private_length = 1});
}

static void on_knock(struct cm_id *id, const struct cm_event *event, void *defers)
{
	const struct cm_parameters *request = &event->parameters;
	struct greeting hello;

	if (event->type != CM_EVENT_REQUEST)
		return;
	if (!greeting_parse(&hello, SDP_HELLO, request->private_data, request->private_length)) {
		count_shared(COUNTER_SDP_MALFORMED, 1);
	} else if (*(atomic_bool *)defers) {
		answer(id, KNOCK_DEFERRED);
	} else if (notes) {
		notes->by_port[hello.source.port] =
			(uint32_t)hello.destination.port << 16 | seconds_now();
		notes->any = true;
		answer(id, welcome(id, request));
	}
	cm_destroy(id);
}

int knocks_listen(uint16_t port, atomic_bool *defers, struct cm_id **id)
{
	union cm_address any = address_from_endpoint(&(struct endpoint){.port = port}, 0);
	struct cm_id *created;
	int error = cm_create(SDP_SPACE, IBV_QPT_UD, on_knock, defers, &created);

	if (error)
		return error;
	error = cm_set_option(created, CM_OPTION_SHARED, true);
	if (!error)
		error = cm_bind(created, &any);
	if (!error)
		error = cm_listen(created, REQUESTS_MAX);
	if (error)
		cm_destroy(created);
	else
		*id = created;
	return error;
}

int knock_resolve(struct cm_id *id, const struct tcp_ends *ends, bool near, uint64_t timeout_ns)
{
	struct endpoint remote = ends->remote;
	union cm_address address =
		address_from_endpoint(&(struct endpoint){ends->local.address, 0}, ends->scope);
	int error = cm_set_option(id, CM_OPTION_CONNECT_TIMEOUT,
				  (unsigned int)(timeout_ns / MILLISECOND));

	if (near && !port_owns(&remote.address))
		remote.address = gid_from_ipv4(htobe32(INADDR_LOOPBACK));
	if (!error && !near && !gid_is_any(&ends->local.address))
		error = cm_bind(id, &address);
	address = address_from_endpoint(&remote, ends->scope);
	return error ? error : cm_resolve(id, &address, timeout_ns);
}

static int ask(struct knock *knock)
{
	const struct tcp_ends *ends = &knock->ends;
	struct greeting hello = {.source.port = ends->local.port,
				 .destination.port = ends->remote.port};
	struct greeting named = {.source = ends->local, .destination = ends->remote};
	struct cm_parameters parameters = {.private_length = 2 * SECOND_HELLO};

	greeting_build(parameters.private_data, SDP_HELLO, &hello);
	greeting_build(parameters.private_data + SECOND_HELLO, SDP_HELLO, &named);
	return cm_connect(knock->id, &parameters);
}

static void on_answer(struct cm_id *id UNUSED, const struct cm_event *event, void *context)
{
	struct knock *knock = context;

	hub_lock();
	if (event->type == CM_EVENT_ESTABLISHED)
		knock->answer =
			MIN(MAX(event->parameters.private_data[0], KNOCK_WELCOMED), KNOCK_AWAITED);
	else if (event->type == CM_EVENT_REJECTED)
		knock->answer = KNOCK_REFUSED;
	else if (event->type != CM_EVENT_RESOLVED || event->status || ask(knock))
		knock->answer = KNOCK_UNHEARD;
	if (knock->owner)
		knock->owner->changed(knock->owner, POLLMSG);
	hub_unlock();
}

static void dispose(struct task *task)
{
	struct knock *knock = container_of(task, struct knock, disposal);

	if (knock->id)
		cm_destroy(knock->id);
	free(knock);
}

void knock_end(struct knock *knock)
{
	knock->owner = NULL;
	reactor_schedule(&knock->disposal, 0);
}

int knock_start(const struct tcp_ends *ends, bool near, struct owner *owner, struct knock **started)
{
	struct knock *knock = malloc(sizeof(*knock));
	int error;

	if (!knock)
		return -ENOMEM;
	*knock = (struct knock){.ends = *ends, .owner = owner, .disposal.run = dispose};
	error = cm_create(SDP_SPACE, IBV_QPT_UD, on_answer, knock, &knock->id);
	if (!error)
		error = knock_resolve(knock->id, ends, near, KNOCK_TIMEOUT);
	if (!error)
		error = ask(knock);
	if (error && error != -EINPROGRESS) {
		knock_end(knock);
		return error;
	}
	*started = knock;
	return 0;
}
