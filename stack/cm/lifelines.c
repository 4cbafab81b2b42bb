/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Ends the connections of a process on another host that was killed, as its kernel's CM would.
 *
 * A lifeline is an idle TCP connection between two uroce processes. The kernel closes it when
 * either ends, however that happens, and keeps it while either is stopped or has no port. A REQ
 * names the TCP port on which its sender listens. The passive side dials that before its user hears
 * of the request, once for all its connections from that process. An MRA, and then the REP, name
 * the port that it dialled from. The active side confirms that.
 *
 * A call that ends unconfirmed says nothing: a firewall or a proxy looks like a dead process, and
 * one that is stopped could not answer if it were asked over RoCE.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#include "stack/base/descriptor.h"
#include "stack/base/log.h"
#include "stack/base/reactor.h"
#include "stack/cm/id.h"
#include "stack/cm/ip_header.h"
#include "stack/cm/tcp.h"
#include "stack/net/address.h"
#include "stack/net/port.h"

/* What a process sent before it ended has this long to arrive. */
#define LAST_WORDS_NS (200 * MILLISECOND)
/* How long an unused lifeline is kept. The side that dialled lets go first. */
#define DIALLED_LINGER_NS (2 * SECOND)
#define ACCEPTED_LINGER_NS (30 * SECOND)
/* After this, requests no longer wait for the handshake: a firewall may be dropping it. */
#define HANDSHAKE_WAIT_NS (32 * MILLISECOND)
/* Long enough for a SYN to be sent three times. */
#define CALL_WAIT_NS (4 * SECOND)
#define ACCEPT_PAUSE_NS (100 * MILLISECOND)
#define EVENTS_AT_ONCE 64

enum lifeline_state {
	LIFELINE_LISTENS,	   /* no lifeline, but where those to one address are accepted */
	LIFELINE_AWAITS_HANDSHAKE, /* we have dialled */
	LIFELINE_AWAITS_CALL,	   /* the peer has named it, and it has no socket yet */
	LIFELINE_UP,
	LIFELINE_CUT,
};

/* The block tells the process that we dialled from an earlier one that had its port. */
struct lifeline_name {
	union ibv_gid local;
	union ibv_gid remote; /* zeros for a listener, like the rest */
	uint32_t remote_port;
	uint32_t dialled_block; /* 0 on the side that accepts */
};

struct lifeline {
	struct lifeline_name name;
	enum lifeline_state state;
	bool confirmed;
	bool holds_requests; /* until the handshake, or until it is due */
	int fd;
	uint16_t local_port;
	uint64_t due_ns;
	struct list ids;
	struct list node;
};

static void hear_sockets(struct watch *watch);
static void expire_due(struct task *task);

static struct list lifelines = LIST_INITIALIZER(lifelines);
static struct list callers = LIST_INITIALIZER(callers); /* IDs whose REQ has named a listener */
static unsigned int socket_count;
static bool calls_are_waiting; /* in the kernel, for want of a descriptor */
static bool call_is_due;       /* the last message named one that was not accepted yet */
/* An epoll of its own, so that whichever thread has the manager's lock can close a socket. */
static struct watch sockets = {.fd = -1, .ready = hear_sockets};
static struct task expiring = {.run = expire_due};

static struct lifeline *lifeline_at(struct list *node)
{
	return container_of(node, struct lifeline, node);
}

static struct cm_id *id_at(struct list *node)
{
	return container_of(node, struct cm_id, peer_node);
}

static struct lifeline *find(const struct lifeline_name *name)
{
	list_for_each(node, &lifelines)
		if (!memcmp(&lifeline_at(node)->name, name, sizeof(*name)))
			return lifeline_at(node);
	return NULL;
}

static struct lifeline *add(const struct lifeline_name *name, enum lifeline_state state)
{
	struct lifeline *lifeline = malloc(sizeof(*lifeline));

	if (!lifeline)
		return NULL;
	*lifeline = (struct lifeline){.name = *name, .state = state, .fd = -1, .due_ns = NEVER};
	list_init(&lifeline->ids);
	list_append(&lifelines, &lifeline->node);
	return lifeline;
}

static void expire_in(struct lifeline *lifeline, uint64_t wait_ns)
{
	lifeline->due_ns = clock_now_ns() + wait_ns;
	reactor_schedule(&expiring, lifeline->due_ns);
}

static void linger(struct lifeline *lifeline)
{
	bool accepted = !lifeline->name.dialled_block && lifeline->state == LIFELINE_UP;

	expire_in(lifeline, accepted ? ACCEPTED_LINGER_NS : DIALLED_LINGER_NS);
}

static int watch_for(struct lifeline *lifeline, int operation, uint32_t events)
{
	struct epoll_event event = {.events = events, .data.ptr = lifeline};

	return epoll_ctl(sockets.fd, operation, lifeline->fd, &event) ? -errno : 0;
}

/* Takes the result of a call that makes a socket. On failure, drop() closes it. */
static int give_socket(struct lifeline *lifeline, int fd, uint32_t events)
{
	if (fd < 0)
		return fd;
	lifeline->fd = fd;
	socket_count++;
	return watch_for(lifeline, EPOLL_CTL_ADD, events);
}

static void close_socket(struct lifeline *lifeline)
{
	if (lifeline->fd < 0)
		return;
	watch_for(lifeline, EPOLL_CTL_DEL, 0);
	descriptor_close(lifeline->fd);
	lifeline->fd = -1;
	socket_count--;
}

static void release_requests(struct lifeline *lifeline)
{
	lifeline->holds_requests = false;
	list_for_each(node, &lifeline->ids)
		id_resume(id_at(node));
}

static void leave_unwatched(struct cm_id *id)
{
	count_shared(COUNTER_CM_UNWATCHED, 1);
	id->unwatched = true;
}

/* Its connections go on, unwatched. The side that accepted may have new ones on their way. */
static void drop(struct lifeline *lifeline)
{
	release_requests(lifeline);
	list_for_each(node, &lifeline->ids) {
		leave_unwatched(id_at(node));
		id_at(node)->lifeline = NULL;
		list_remove(node);
	}
	if (lifeline->state == LIFELINE_UP && !lifeline->name.dialled_block)
		tcp_tell(lifeline->fd, TCP_NEWS_VOID);
	close_socket(lifeline);
	list_remove(&lifeline->node);
	free(lifeline);
}

/* As on Linux, a datagram service hears nothing of a client that has gone. */
static void lose_peer(struct cm_id *id)
{
	id->lifeline = NULL;
	list_remove(&id->peer_node);
	if (id->type != IBV_QPT_UD || id->connection->state == CONNECTION_AWAITS_REP)
		connection_lose_peer(id->connection, clock_now_ns());
	else
		id->unwatched = true;
}

static void end_connections(struct lifeline *lifeline)
{
	list_for_each(node, &lifeline->ids)
		lose_peer(id_at(node));
}

static void stop_holding(struct lifeline *lifeline)
{
	release_requests(lifeline);
	lifeline->due_ns = NEVER;
	if (list_empty(&lifeline->ids))
		linger(lifeline);
}

static void confirm(struct lifeline *lifeline)
{
	if (lifeline->state == LIFELINE_UP && !lifeline->confirmed)
		tcp_tell(lifeline->fd, TCP_NEWS_CONFIRMED);
	lifeline->confirmed |= lifeline->state == LIFELINE_UP;
}

static void join(struct lifeline *lifeline, struct cm_id *id)
{
	id->lifeline = lifeline;
	list_append(&lifeline->ids, &id->peer_node);
	if (lifeline->state == LIFELINE_CUT)
		expire_in(lifeline, LAST_WORDS_NS);
	else if (lifeline->state == LIFELINE_AWAITS_CALL)
		expire_in(lifeline, CALL_WAIT_NS);
	else if (!lifeline->holds_requests)
		lifeline->due_ns = NEVER;
}

/* The program keeps at least half of its descriptors for itself. */
static bool has_room(void)
{
	static bool explained;
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) || socket_count < limit.rlim_cur / 2)
		return true;
	if (!explained)
		log_error(
			"%u processes on other hosts are connected, and the end of a further one may go unnoticed: raise `ulimit -n`",
			socket_count);
	explained = true;
	return false;
}

static bool is_calling(const union ibv_gid *remote)
{
	list_for_each(node, &callers)
		if (id_at(node)->connection->state == CONNECTION_AWAITS_REP &&
		    gid_equal(&id_at(node)->way.remote, remote))
			return true;
	return false;
}

/* A call may come before the message that names it, or after. Returns NULL for a stranger's. */
static struct lifeline *place_for_call(const struct lifeline_name *name)
{
	struct lifeline *lifeline = find(name);

	if (lifeline && lifeline->state == LIFELINE_AWAITS_CALL)
		return lifeline;
	if (lifeline) { /* TCP has let the ports be used again, so their last user is gone */
		end_connections(lifeline);
		drop(lifeline);
	}
	return is_calling(&name->remote) ? add(name, LIFELINE_AWAITS_CALL) : NULL;
}

static void accept_call(struct lifeline *listener)
{
	struct lifeline_name name = {.local = listener->name.local};
	struct lifeline *lifeline;
	uint16_t port;
	int fd = tcp_accept(listener->fd, &name.remote, &port);

	if (fd == -EMFILE && descriptors_borrow(2)) {
		fd = tcp_accept(listener->fd, &name.remote, &port);
		descriptors_repay(2);
	}
	calls_are_waiting = fd < 0 && fd != -EAGAIN && fd != -ECONNABORTED;
	if (calls_are_waiting) {
		watch_for(listener, EPOLL_CTL_MOD, 0);
		expire_in(listener, ACCEPT_PAUSE_NS);
	}
	if (fd < 0)
		return;
	name.remote_port = port;
	lifeline = has_room() ? place_for_call(&name) : NULL;
	if (!lifeline) {
		tcp_tell(fd, TCP_NEWS_VOID);
		descriptor_close(fd);
		return;
	}
	lifeline->state = LIFELINE_UP;
	lifeline->due_ns = NEVER;
	if (give_socket(lifeline, fd, EPOLLIN))
		drop(lifeline);
	else if (list_empty(&lifeline->ids))
		linger(lifeline);
	else
		confirm(lifeline);
}

static void hear(struct lifeline *lifeline)
{
	enum tcp_news news = tcp_read_news(lifeline->fd);

	lifeline->confirmed |= news == TCP_NEWS_CONFIRMED;
	if (news == TCP_NEWS_VOID ||
	    (news == TCP_NEWS_CLOSED && lifeline->name.dialled_block && !lifeline->confirmed)) {
		drop(lifeline);
	} else if (news == TCP_NEWS_CLOSED) {
		close_socket(lifeline);
		lifeline->state = LIFELINE_CUT;
		expire_in(lifeline, list_empty(&lifeline->ids) ? DIALLED_LINGER_NS : LAST_WORDS_NS);
	} else if (lifeline->state == LIFELINE_AWAITS_HANDSHAKE) {
		lifeline->state = LIFELINE_UP;
		watch_for(lifeline, EPOLL_CTL_MOD, EPOLLIN);
		stop_holding(lifeline);
	}
}

/* One event at a time, since each may free any lifeline. */
static void catch_up(void)
{
	struct epoll_event event;

	for (int i = 0; i < EVENTS_AT_ONCE && epoll_wait(sockets.fd, &event, 1, 0) == 1; i++) {
		struct lifeline *lifeline = event.data.ptr;

		if (lifeline->state == LIFELINE_LISTENS)
			accept_call(lifeline);
		else
			hear(lifeline);
	}
}

static void hear_sockets(struct watch *watch UNUSED)
{
	manager_lock();
	catch_up();
	manager_leave(0);
}

static void expire(struct lifeline *lifeline)
{
	lifeline->due_ns = NEVER;
	if (lifeline->state == LIFELINE_LISTENS) {
		watch_for(lifeline, EPOLL_CTL_MOD, EPOLLIN);
	} else if (lifeline->holds_requests) {
		stop_holding(lifeline);
	} else if (lifeline->state == LIFELINE_CUT && !list_empty(&lifeline->ids)) {
		end_connections(lifeline);
		linger(lifeline);
	} else if (lifeline->state == LIFELINE_AWAITS_CALL && calls_are_waiting) {
		expire_in(lifeline, CALL_WAIT_NS);
	} else {
		drop(lifeline);
	}
}

/* A process that was stopped finds its timers due, and must first read what came meanwhile. */
static void expire_due(struct task *task)
{
	uint64_t now_ns = clock_now_ns();
	uint64_t next_ns = NEVER;

	manager_lock();
	catch_up();
	list_for_each(node, &lifelines) {
		if (lifeline_at(node)->due_ns <= now_ns)
			expire(lifeline_at(node));
		else
			next_ns = MIN(next_ns, lifeline_at(node)->due_ns);
	}
	reactor_schedule(task, next_ns);
	manager_leave(0);
}

static int start_watching(void)
{
	int error;

	if (sockets.fd >= 0)
		return 0;
	sockets.fd = descriptor_keep(epoll_create1(EPOLL_CLOEXEC));
	error = sockets.fd < 0 ? sockets.fd : reactor_watch(&sockets);
	if (error) {
		descriptor_close(sockets.fd);
		sockets.fd = -1;
	}
	return error;
}

/* A shortage fails the call. Where the kernel has no TCP between the two, they do without. */
static int judge_failure(int error, struct cm_id *id)
{
	log_debug("no lifeline to %s: %s", gid_text(&id->way.remote).text, strerror(-error));
	if (error == -EMFILE || error == -ENFILE || error == -ENOMEM || error == -EBADF)
		return error;
	leave_unwatched(id);
	return 0;
}

static bool has_lifeline_to(const union ibv_gid *remote)
{
	list_for_each(node, &lifelines)
		if (gid_equal(&lifeline_at(node)->name.remote, remote))
			return true;
	return false;
}

/* Only the answer will say which process answers. Those past a host's first take the common spares.
 */
static int join_callers(struct cm_id *id)
{
	bool first = !has_lifeline_to(&id->way.remote) && !is_calling(&id->way.remote);
	int error = descriptors_set_aside(first);

	if (error)
		return error;
	id->has_spare = first;
	list_append(&callers, &id->peer_node);
	return 0;
}

static void leave_list(struct cm_id *id)
{
	list_remove(&id->peer_node);
	if (id->has_spare)
		descriptors_put_back(1);
	id->has_spare = false;
}

int lifeline_offer(struct cm_id *id, struct cm_connection *connection)
{
	struct lifeline_name name = {.local = id->way.local};
	struct lifeline *listener;
	int error;

	/* SDP's own datagram service needs none, with its short patience. */
	if (port_owns(&id->way.remote) ||
	    (id->type == IBV_QPT_UD && !service_has_ip_header(connection->service)))
		return 0;
	listener = find(&name);
	if (!listener) {
		listener = add(&name, LIFELINE_LISTENS);
		error = listener ? start_watching() : -ENOMEM;
		if (!error)
			error = give_socket(
				listener, tcp_listen(&name.local, &listener->local_port), EPOLLIN);
		if (error && listener)
			drop(listener);
		if (error)
			return judge_failure(error, id);
	}
	connection->lifeline_port = listener->local_port;
	return join_callers(id);
}

static int dial(const struct lifeline_name *name, const struct way *way, struct lifeline **dialled)
{
	struct lifeline *lifeline;
	int error = has_room() ? start_watching() : -EDQUOT;

	if (error)
		return error;
	lifeline = add(name, LIFELINE_AWAITS_HANDSHAKE);
	if (!lifeline)
		return -ENOMEM;
	error = give_socket(lifeline, tcp_dial(way, name->remote_port, &lifeline->local_port),
			    EPOLLIN | EPOLLOUT);
	if (error) {
		drop(lifeline);
		return error;
	}
	lifeline->holds_requests = true;
	expire_in(lifeline, HANDSHAKE_WAIT_NS);
	*dialled = lifeline;
	return 0;
}

int lifeline_dial(struct cm_id *id)
{
	struct cm_connection *connection = id->connection;
	struct lifeline_name name = {id->way.local, id->way.remote, connection->peer_lifeline_port,
				     connection->peer_id.number >> CONNECTION_ID_BITS};
	struct lifeline *lifeline;
	int error;

	if (connection->state != CONNECTION_AWAITS_ACCEPT || !name.remote_port ||
	    !name.dialled_block || id->lifeline || id->unwatched || port_owns(&name.remote))
		return 0;
	if (sockets.fd >= 0)
		catch_up();
	lifeline = find(&name);
	error = lifeline ? 0 : dial(&name, &id->way, &lifeline);
	if (error)
		return judge_failure(error, id);
	join(lifeline, id);
	connection->lifeline_port = lifeline->local_port;
	return 0;
}

/*
 * Otherwise the program could hear of the request and be killed before there was a lifeline to
 * close. A shortage is left for the call that accepts.
 */
bool lifeline_holds_request(struct cm_id *id)
{
	if (id->lifeline || lifeline_dial(id) || !id->lifeline)
		return false;
	connection_name_lifeline(id->connection);
	return id->lifeline->holds_requests;
}

/* Listeners that share a claim may each name one for the same request. The last stands. */
void lifeline_expect(struct cm_id *id)
{
	struct lifeline_name name = {id->way.local, id->way.remote,
				     id->connection->peer_lifeline_port, 0};
	struct lifeline *lifeline = id->lifeline;

	if (!id->connection->lifeline_port || id->unwatched ||
	    (lifeline && lifeline->name.remote_port == name.remote_port))
		return;
	lifeline_leave(id);
	if (!name.remote_port)
		return;
	lifeline = find(&name) ?: add(&name, LIFELINE_AWAITS_CALL);
	if (!lifeline) {
		leave_unwatched(id);
		return;
	}
	join(lifeline, id);
	confirm(lifeline);
	call_is_due = lifeline->state == LIFELINE_AWAITS_CALL;
}

void lifelines_take_due_call(void)
{
	if (call_is_due)
		catch_up();
	call_is_due = false;
}

void lifeline_leave(struct cm_id *id)
{
	struct lifeline *lifeline = id->lifeline;

	leave_list(id);
	if (lifeline && list_empty(&lifeline->ids) && !lifeline->holds_requests)
		linger(lifeline);
	id->lifeline = NULL;
}

void lifelines_forget(void)
{
	list_for_each(node, &lifelines)
		free(lifeline_at(node));
	list_init(&lifelines);
	list_init(&callers);
	socket_count = 0;
	calls_are_waiting = false;
	sockets.fd = -1;
}
