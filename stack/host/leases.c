/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/host/leases.h"

#include <stdlib.h>

#include "drivers/shm/shm.h"
#include "stack/base/descriptor.h"
#include "stack/base/random.h"
#include "stack/host/host.h"
#include "stack/ipc/socket.h"
#include "stack/transport/qp.h"

/*
 * A freed QPN is not given out again until this many more queue pairs have been created, so that
 * late packets find nothing. SPARE_QPNS of each block stay unused, so a QPN that old is always
 * there.
 */
#define REST_CREATIONS 128
#define SPARE_QPNS 256
#define ACCEPT_PAUSE_NS (100 * MILLISECOND)
/* Connections that may wait for their hello. Past this the oldest is closed, and its peer retries.
 */
#define PENDING_MAX 128

/* A lease, and what the data path has no use for. */
struct leased_block {
	struct lease lease;
	struct list pending;
	unsigned int pending_count;
	bool shortage_explained;
	uint32_t creations;
	uint32_t freed_at[QPN_BLOCK_SIZE]; /* `creations` at the time */
};

/* A connection whose hello has not come yet. */
struct pending_link {
	struct watch watch;
	struct list node;
	struct leased_block *leased;
	struct ucred peer;
};

static const struct link_filter *_Atomic link_filter;
static void (*hear_new_block)(void);

void leases_set_filter(const struct link_filter *filter)
{
	link_filter = filter;
}

static struct leased_block *leased_of(struct lease *lease)
{
	return container_of(lease, struct leased_block, lease);
}

static void turn_away(int connection)
{
	count_shared(COUNTER_PEER_REFUSED, 1);
	descriptor_close(connection);
}

/* Returns its connection. */
static int forget(struct pending_link *pending)
{
	int connection = pending->watch.fd;

	reactor_unwatch(&pending->watch);
	list_remove(&pending->node);
	pending->leased->pending_count--;
	free(pending);
	return connection;
}

static void add_link(struct host *host, struct link_rx *link, uid_t user)
{
	const struct link_filter *filter = link_filter;
	struct link_rx *filtered = filter ? filter->wrap(link, user) : link;
	int error;

	if (filter && !filtered) {
		link->ops->close(link);
		return;
	}
	host->engine->enter(host);
	peers_note_link_from(host, link->peer);
	error = host->engine->add_receiver(host, filtered);
	host->engine->leave(host);
	if (error)
		filtered->ops->close(filtered);
}

static void hear_hello(struct watch *watch)
{
	struct pending_link *pending = container_of(watch, struct pending_link, watch);
	struct host *host = pending->leased->lease.host;
	struct shm_end end = {watch->fd, pending->peer.pid, host->capture_id};
	uid_t user = pending->peer.uid;
	/* The kernel would drop the ring's descriptor if it had no place for it. */
	bool borrowed = descriptors_borrow(1);
	struct link_rx *link;
	int error = shm_rx_open(&end, &link);

	descriptors_repay(borrowed);
	if (error == -EAGAIN)
		return;
	forget(pending);
	if (error)
		turn_away(end.connection);
	else
		add_link(host, link, user);
}

static bool await_hello(struct leased_block *leased, int connection, struct ucred *peer)
{
	struct pending_link *pending =
		host_trusts(connection, peer) || qpn_vouches_for(connection, peer)
			? malloc(sizeof(*pending))
			: NULL;

	if (!pending)
		return false;
	*pending = (struct pending_link){
		.watch = {connection, hear_hello}, .leased = leased, .peer = *peer};
	if (reactor_watch(&pending->watch)) {
		free(pending);
		return false;
	}
	list_append(&leased->pending, &pending->node);
	if (++leased->pending_count > PENDING_MAX)
		turn_away(forget(container_of(leased->pending.next, struct pending_link, node)));
	return true;
}

static int take_call(struct lease *lease)
{
	struct ucred peer;
	int connection = host_accept(lease->listener.fd, &peer);

	if (connection >= 0 && !await_hello(leased_of(lease), connection, &peer))
		turn_away(connection);
	return connection == -EAGAIN ? 0 : MIN(connection, 0);
}

/* A call that cannot be taken waits in the kernel, and its frames in its ring. */
static void accept_link(struct watch *watch)
{
	struct lease *lease = container_of(watch, struct lease, listener);
	int error = take_call(lease);

	if (error == -EMFILE && descriptors_borrow(2)) {
		error = take_call(lease);
		descriptors_repay(2);
	}
	if (error && !leased_of(lease)->shortage_explained)
		log_error("cannot accept a local peer, which must wait: %s. Raise `ulimit -n`.",
			  strerror(-error));
	leased_of(lease)->shortage_explained = error;
	if (error) {
		reactor_unwatch(watch);
		reactor_schedule(&lease->resume, clock_now_ns() + ACCEPT_PAUSE_NS);
	}
}

static void resume_accepting(struct task *task)
{
	if (reactor_watch(&container_of(task, struct lease, resume)->listener))
		reactor_schedule(task, clock_now_ns() + ACCEPT_PAUSE_NS);
}

void leases_on_new_block(void (*hear)(void))
{
	hear_new_block = hear;
}

int leases_add_block(struct host *host)
{
	struct leased_block *leased = calloc(1, sizeof(*leased));
	struct lease *lease;
	int error;

	if (!leased)
		return -ENOMEM;
	list_init(&leased->pending);
	leased->creations = REST_CREATIONS;
	lease = &leased->lease;
	lease->host = host;
	lease->resume.run = resume_accepting;
	lease->listener = (struct watch){qpn_lease(&lease->block), accept_link};
	error = lease->listener.fd < 0 ? lease->listener.fd : reactor_watch(&lease->listener);
	if (error) {
		descriptor_close(lease->listener.fd);
		free(leased);
		return error == -EADDRINUSE ? refuse(ENOMEM, "every block of QPNs is leased")
					    : error;
	}
	lease->next = host->leases.first;
	host->leases.first = lease;
	host->leases.by_block[lease->block] = lease;
	if (hear_new_block)
		hear_new_block();
	return 0;
}

/* The seed is fresh each time, so no QPN says anything of another in its block. */
static uint32_t draw_slot(struct leased_block *leased)
{
	uint64_t seed = random_secret();
	uint32_t slot;

	do
		slot = random_below(&seed, QPN_BLOCK_SIZE);
	while (!slot || leased->lease.qps[slot] ||
	       leased->creations - leased->freed_at[slot] < REST_CREATIONS);
	leased->creations++;
	return slot;
}

int leases_add_qp(struct host *host, struct qp *qp)
{
	struct lease *lease = host->leases.first;
	int error = timers_reserve(&host->transport->timers, host->leases.qp_count + 1);
	uint32_t slot;

	while (lease && lease->used >= QPN_BLOCK_SIZE - SPARE_QPNS)
		lease = lease->next;
	if (!error && !lease)
		error = leases_add_block(host);
	if (error)
		return error;
	lease = lease ? lease : host->leases.first;
	slot = draw_slot(leased_of(lease));
	lease->qps[slot] = qp;
	lease->used++;
	host->leases.qp_count++;
	qp->qpn = lease->block << QPN_BLOCK_BITS | slot;
	qp->transport = host->transport;
	return 0;
}

void leases_remove_qp(struct host *host, struct qp *qp)
{
	struct lease *lease = host->leases.by_block[qpn_block(qp->qpn)];

	lease->qps[qp->qpn % QPN_BLOCK_SIZE] = NULL;
	leased_of(lease)->freed_at[qp->qpn % QPN_BLOCK_SIZE] = leased_of(lease)->creations;
	lease->used--;
	host->leases.qp_count--;
}
