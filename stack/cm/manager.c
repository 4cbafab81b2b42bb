/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The dispatcher, and the life of an ID. Datagrams, timers and events are only ever queued. One
 * thread at a time takes them from the queues; another that comes meanwhile, or the same one from
 * inside a handler, goes away again. So dispatch is never re-entered, and needs no lock to wait on.
 */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "stack/adapter/adapter.h"
#include "stack/base/fork.h"
#include "stack/base/log.h"
#include "stack/base/reactor.h"
#include "stack/cm/id.h"
#include "stack/cm/ip_header.h"
#include "stack/cm/mad_queue.h"
#include "stack/host/directory.h"
#include "stack/net/address.h"
#include "stack/net/port.h"

/* After this many steps the dispatching thread goes back to its own work. */
#define STEPS_MAX 64
#define EXIT_WAIT_NS (100 * MILLISECOND)

static void send_datagram(struct exchange *exchange, const struct way *way, const uint8_t *mad);
static void report_event(struct cm_connection *connection, const struct cm_event *event);
static bool waits_for_stopped(const struct cm_connection *connection);
static void hear_lifeline(struct cm_connection *connection);
static void dispatch_task(struct task *task);

static const struct exchange_ops exchange_ops = {send_datagram, listener_admit, report_event,
						 waits_for_stopped, hear_lifeline};

struct exchange manager_exchange = {.ops = &exchange_ops, .counters = &shared_counters};
_Atomic uint32_t manager_owner;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t handler_returned = PTHREAD_COND_INITIALIZER;
static unsigned int generation;
static struct list ready = LIST_INITIALIZER(ready); /* IDs with events */
static struct task task = {.run = dispatch_task};
static uint64_t task_due_ns = NEVER;
static atomic_bool mail;

static bool dispatching;
static struct cm_id *running;
static struct cm_id *running_listener;
static THREAD_LOCAL bool dispatching_here;
static THREAD_LOCAL bool will_dispatch;

void manager_lock(void)
{
	pthread_mutex_lock(&lock);
}

int manager_enter(const struct cm_id *id)
{
	if (id->generation != generation)
		return refuse(EBADF, "this connection ID stayed with the parent of a fork");
	manager_lock();
	return 0;
}

static void run_task_by(uint64_t due_ns)
{
	if (due_ns < task_due_ns) {
		task_due_ns = due_ns;
		reactor_schedule(&task, due_ns);
	}
}

int manager_leave(int result)
{
	if (!dispatching)
		run_task_by(list_empty(&ready) ? timers_next_ns(&manager_exchange.timers) : 0);
	pthread_mutex_unlock(&lock);
	return result;
}

static void send_datagram(struct exchange *exchange UNUSED, const struct way *way,
			  const uint8_t *mad)
{
	mad_queue_send(way, mad);
}

static bool waits_for_stopped(const struct cm_connection *connection)
{
	const struct cm_id *id = connection->user;

	return !id->options.has_patience && port_owns(&connection->way.remote) &&
	       adapter_mad_owner_is_stopped(connection->last);
}

static void hear_lifeline(struct cm_connection *connection)
{
	lifeline_expect(connection->user);
	farewell_update(connection->user);
}

void id_resume(struct cm_id *id)
{
	if (id->pending && !id->muted && !list_linked(&id->ready_node))
		list_append(&ready, &id->ready_node);
}

/* Only a datagram brings parameters, and its events are handled before the next one is read. */
void id_report(struct cm_id *id, const struct cm_event *event)
{
	if (id->muted)
		return;
	id->pending |= 1U << event->type;
	id->statuses[event->type] = event->status;
	if (event->parameters.private_length) {
		id->parameters_of = event->type;
		id->parameters = event->parameters;
	}
	id_resume(id);
}

/* A firewall that drops gives no other sign. The commands and SDP have words of their own. */
static void explain_silence(const struct cm_connection *connection)
{
	static struct log_limit limit;

	if (service_has_ip_header(connection->service) && !port_owns(&connection->way.remote) &&
	    log_admit(&limit, LOG_LEVEL_ERROR, clock_now_ns()))
		log_error(
			"%s never answered the connection manager: check that its program runs with a port (--iface), and that no firewall drops UDP port %d; `uroce doctor` tests the path",
			gid_text(&connection->way.remote).text, ROCE_UDP_PORT);
}

static void report_event(struct cm_connection *connection, const struct cm_event *event)
{
	struct cm_id *id = connection->user;

	if (event->type == CM_EVENT_UNREACHABLE)
		explain_silence(connection);
	id_report(id, event);
	if (event->type == CM_EVENT_REQUEST && service_has_ip_header(id->service))
		ip_header_remove(&id->parameters);
	if (event->type == CM_EVENT_REQUEST || event->type == CM_EVENT_REPLY)
		peer_watch(id);
	if (event->type == CM_EVENT_REPLY)
		lifeline_expect(id);
	else if (id->type == IBV_QPT_UD && event->type != CM_EVENT_REQUEST)
		lifeline_leave(id);
	farewell_update(id);
}

static void run_handler(struct cm_id *id)
{
	struct cm_event event = {.type = (enum cm_event_type)__builtin_ctz(id->pending)};
	cm_handler *handler = id->handler;
	void *context = id->context;

	event.status = id->statuses[event.type];
	if (id->parameters_of == event.type)
		event.parameters = id->parameters;
	id->pending &= id->pending - 1;
	if (!id->pending)
		list_remove(&id->ready_node);
	running = id;
	running_listener = event.type == CM_EVENT_REQUEST ? id->listener : NULL;
	pthread_mutex_unlock(&lock);
	handler(id, &event, context);
	pthread_mutex_lock(&lock);
	running = running_listener = NULL;
	pthread_cond_broadcast(&handler_returned);
}

/* uroce, which offers a lifeline, asks again with a smaller MTU. Linux takes the refusal as final.
 */
static void explain_large_mtu(const struct cm_message *request, const struct port_info *port,
			      uint64_t now_ns)
{
	static struct log_limit limit;

	if (request->mtu > port->active_mtu && request->mtu <= IBV_MTU_4096 &&
	    log_admit(&limit, request->lifeline_port ? LOG_LEVEL_DEBUG : LOG_LEVEL_ERROR, now_ns))
		log_error(
			"refused %s, which asks for a RoCE MTU of %u where %s has %u: raise our link's MTU to %u, or lower the client's",
			gid_text(&request->way.local).text, 128U << request->mtu, port->netdev,
			128U << port->active_mtu, link_mtu_for(request->mtu));
}

static bool receive(uint64_t now_ns)
{
	struct cm_message message;
	struct port_info port = {0};
	enum delivery delivery;
	struct way way;

	mail = false;
	delivery = mad_queue_receive(&message, &way);
	if (delivery != MAD_MESSAGE)
		return delivery == MAD_SET_ASIDE;
	if (message_is_request(&message))
		port_query(&port);
	if (message.kind == CM_REQ)
		explain_large_mtu(&message, &port, now_ns);
	if (message_is_request(&message) || message.kind == CM_REP)
		peer_heard(&way, message.sender_id);
	exchange_receive(&manager_exchange, &message, &way, port.active_mtu, now_ns);
	lifelines_take_due_call();
	return true;
}

static bool step(void)
{
	uint64_t now_ns;

	if (!list_empty(&ready)) {
		struct cm_id *id = container_of(ready.next, struct cm_id, ready_node);

		if (id->pending == 1U << CM_EVENT_REQUEST && lifeline_holds_request(id))
			list_remove(&id->ready_node);
		else
			run_handler(id);
		return true;
	}
	now_ns = clock_now_ns();
	/* Timers come first, or a flood of datagrams would starve them. */
	return exchange_expire(&manager_exchange, now_ns) || receive(now_ns);
}

/* Called with the lock, which it drops. Returns whether there was anything to do. */
static bool dispatch(void)
{
	unsigned int steps = 0;

	if (!dispatching) {
		dispatching = dispatching_here = true;
		while (steps < STEPS_MAX && step())
			steps++;
		dispatching = dispatching_here = false;
		if (steps == STEPS_MAX) {
			mail = true;
			run_task_by(0);
		}
	}
	return manager_leave(steps > 0);
}

static void dispatch_task(struct task *unused UNUSED)
{
	manager_lock();
	task_due_ns = NEVER;
	dispatch();
}

/* A thread that is about to look at the queue, or is looking, needs no help from another. */
static void on_mail(void)
{
	mail = true;
	if (!will_dispatch && !dispatching_here)
		reactor_schedule(&task, 0);
}

bool cm_progress(void)
{
	bool busy;

	will_dispatch = true;
	busy = adapter_poll();
	will_dispatch = false;
	if (!mail)
		return busy;
	manager_lock();
	return dispatch() || busy;
}

static int enrol(void)
{
	int error = adapter_start();
	uint32_t owner;

	if (!error)
		error = directory_open(geteuid());
	if (error)
		return error;
	owner = owner_enrol(adapter_home_qpn());
	if (!owner)
		return refuse(ENOLCK, "the host directory refused this process's lock");
	manager_lock();
	manager_exchange.id_prefix = owner_block(owner);
	manager_exchange.guid = be64toh(port_guid());
	manager_owner = owner;
	farewells_start();
	return manager_leave(0);
}

int cm_create(uint16_t space, enum ibv_qp_type type, cm_handler *handler, void *context,
	      struct cm_id **id)
{
	int error;

	if (type != IBV_QPT_RC && type != IBV_QPT_UC && type != IBV_QPT_UD &&
	    type != IBV_QPT_XRC_SEND && type != IBV_QPT_XRC_RECV)
		return refuse(EINVAL, "qp_type %d cannot be connected", type);
	error = manager_owner ? 0 : enrol();
	if (error)
		return error;
	*id = malloc(sizeof(**id));
	if (!*id)
		return -ENOMEM;
	**id = (struct cm_id){.handler = handler,
			      .context = context,
			      .generation = generation,
			      .space = space,
			      .type = type,
			      .options.patience_ns = PATIENCE_NS};
	return 0;
}

static void mute(struct cm_id *id)
{
	id->muted = true;
	list_remove(&id->ready_node);
	listener_close(id);
}

void id_free(struct cm_id *id)
{
	mute(id);
	id_leave_backlog(id);
	id_stop_resolving(id);
	lifeline_leave(id);
	farewell_remove(id);
	claim_release(&id->port);
	if (id->connection)
		connection_abandon(id->connection, clock_now_ns());
	free(id);
}

void cm_destroy(struct cm_id *id)
{
	int cancel_state;

	if (id->generation != generation) {
		free(id->connection);
		free(id);
		return;
	}
	manager_lock();
	mute(id);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	while (!dispatching_here && (running == id || running_listener == id))
		pthread_cond_wait(&handler_returned, &lock);
	pthread_setcancelstate(cancel_state, NULL);
	if (running == id)
		running = NULL;
	if (running_listener == id)
		running_listener = NULL;
	id_free(id);
	manager_leave(0);
}

void cm_set_context(struct cm_id *id, void *context)
{
	manager_lock();
	id->context = context;
	pthread_mutex_unlock(&lock);
}

static void in_parent(void)
{
	pthread_mutex_unlock(&lock);
}

static void in_child(void)
{
	generation++;
	timers_free(&manager_exchange.timers);
	manager_exchange = (struct exchange){.ops = &exchange_ops, .counters = &shared_counters};
	manager_owner = 0;
	peers_forget();
	lifelines_forget();
	farewells_forget();
	list_init(&ready);
	task_due_ns = NEVER;
	dispatching = dispatching_here;
	running = running_listener = NULL;
	handler_returned = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	pthread_mutex_unlock(&lock);
}

CONSTRUCTOR(RANK_CM) static void start(void)
{
	FOLLOW_FORKS(manager_lock, in_parent, in_child);
	mad_queue_start(on_mail);
}

/* As the kernel does for a process that exits. A signal's handler may exit with the lock held. */
DESTRUCTOR(RANK_CM) static void say_farewell(void)
{
	struct timespec deadline;

	if (!adapter_runs_here())
		return;
	/* A peer that hears the DREQ ends its queue pair. */
	adapter_flush();
	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline = timespec_from_ns((uint64_t)deadline.tv_sec * SECOND +
				    (uint64_t)deadline.tv_nsec + EXIT_WAIT_NS);
	if (pthread_mutex_timedlock(&lock, &deadline))
		return;
	exchange_say_farewell(&manager_exchange);
	farewells_withdraw();
	pthread_mutex_unlock(&lock);
}
