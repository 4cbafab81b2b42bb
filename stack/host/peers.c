/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/host/peers.h"

#include <stdlib.h>
#include <unistd.h>

#include "drivers/shm/shm.h"
#include "stack/base/allocation.h"
#include "stack/base/descriptor.h"
#include "stack/host/backlog.h"
#include "stack/host/host.h"
#include "stack/ipc/socket.h"
#include "stack/transport/shown_ack.h"

#define RECONNECT_NS MILLISECOND
/* While the holder of the uplink is away for less than this, as in a restart, no retry is spent. */
#define HOLDER_ABSENCE_NS (10 * SECOND)

/* Whether a link may take spare descriptors: only if there is no call to refuse instead. */
enum occasion {
	FOR_A_CALL,
	FOR_A_FRAME,
};

static void connect_local(struct peer *peer, enum occasion occasion);

static uint8_t *reserve_nowhere(struct link_tx *link, uint32_t length UNUSED, uint32_t flags UNUSED)
{
	struct host *host = container_of(link, struct peer, nowhere)->host;

	host_count(host, COUNTER_NO_ROUTE);
	return host->peers.discard;
}

static void do_nothing(struct link_tx *link UNUSED)
{
}

static uint64_t flush_nowhere(struct link_tx *link, uint64_t now_ns UNUSED)
{
	connect_local(container_of(link, struct peer, nowhere), FOR_A_FRAME);
	return NEVER;
}

static struct peer *peer_without(struct link_tx *nowhere)
{
	return container_of(nowhere, struct peer, nowhere);
}

static uint32_t mark_nowhere(struct link_tx *link UNUSED)
{
	return 0;
}

static bool reader_is_expected(struct link_tx *link, uint32_t mark UNUSED, uint64_t now_ns)
{
	return now_ns < peer_without(link)->expected_until_ns;
}

static void init_peer(struct peer *peer, struct host *host, uint32_t block)
{
	static const struct link_tx_ops ops = {reserve_nowhere, do_nothing, flush_nowhere,
					       do_nothing};

	*peer = (struct peer){
		.raw = &peer->nowhere,
		.nowhere = {.ops = &ops, .window = INT32_MAX, .peer = -1, .hangup_fd = -1},
		.host = host,
		.block = block,
		.process = -1,
	};
	peer->absent_reader =
		(struct link_reader){&peer->nowhere, mark_nowhere, reader_is_expected, NULL, NULL};
	peer->nowhere.reader = &peer->absent_reader;
	egress_init(&peer->egress, &peer->nowhere);
}

static void put_spare_back(struct peer *peer)
{
	if (peer->has_spare)
		descriptors_put_back(1);
	peer->has_spare = false;
}

/* The word leads to the queue pair that needs it, so nothing of the ring has to be kept. */
void peer_save_shown_ack(struct peer *peer, uint32_t responder_qpn)
{
	_Static_assert(LINK_SHOWN_ACKS == QPN_BLOCK_SIZE, "each responder needs its own word");
	_Atomic uint64_t *words = peer->raw->reader ? peer->raw->reader->shown_acks : NULL;
	uint64_t word = words ? load_relaxed(&words[responder_qpn % LINK_SHOWN_ACKS]) : 0;
	struct qp *qp =
		word ? leases_find_qp(&peer->host->leases, shown_ack_requester(word)) : NULL;

	/* One that has moved is another engine's to touch. */
	if (qp && __atomic_load_n(&qp->transport, __ATOMIC_RELAXED) == peer->host->transport &&
	    qp->egress == &peer->egress)
		shown_ack_save(qp);
}

static void note_departure(struct peer *peer)
{
	backlog_clear(peer);
	put_spare_back(peer);
	for (uint32_t qpn = 0; peer->block && qpn < QPN_BLOCK_SIZE; qpn++)
		peer_save_shown_ack(peer, qpn);
}

int peer_set_link(struct peer *peer, struct link_tx *link)
{
	struct link_tx *monitored =
		link ? peer->host->monitor->wrap(link, &peer->host->transport->counters)
		     : &peer->nowhere;

	if (!monitored)
		return -ENOMEM;
	if (peer_is_connected(peer) && peer->raw->reader)
		note_departure(peer);
	if (peer_is_connected(peer) && !peer->block)
		peer->expected_until_ns = peer->host->transport->now_ns + HOLDER_ABSENCE_NS;
	peer->egress.link->ops->close(peer->egress.link);
	peer->egress.link = monitored;
	peer->mad_sent_ns = 0;
	peer->paid_for = false;
	peer->raw = link ? link : &peer->nowhere;
	store_relaxed(&peer->host->peers.linked[peer->block], link != NULL);
	egress_touch(peer->host->transport, &peer->egress);
	return 0;
}

int peers_open_link(const struct host *host, uint32_t block, uint32_t flags, struct link_tx **link)
{
	struct ucred owner;
	int connection = geteuid() == host->leases.user
				 ? qpn_connect(block, &owner)
				 : qpn_connect_as(block, qpn_block(host->leases.home_qpn), &owner);
	int error = -EACCES;

	if (connection < 0)
		return connection;
	if (host_trusts(connection, &owner))
		error = shm_tx_open(&(struct shm_end){connection, owner.pid, host->capture_id},
				    flags, link);
	if (error)
		descriptor_close(connection);
	return error;
}

/* Both ends of the engine's link to itself are made here, so it works from the first frame. */
static int open_loopback(struct host *host, struct link_tx **link)
{
	struct shm_end ends[2];
	struct link_rx *receiver;
	int connections[2];
	int error = host_pair(connections);

	if (error)
		return error;
	for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
		ends[i] = (struct shm_end){connections[i], getpid(), host->capture_id};
	error = shm_tx_open(&ends[0], 0, link);
	if (error) {
		descriptor_close(connections[0]);
		descriptor_close(connections[1]);
		return error;
	}
	error = shm_rx_open(&ends[1], &receiver);
	if (error)
		descriptor_close(connections[1]);
	else if ((error = host->engine->add_receiver(host, receiver)) != 0)
		receiver->ops->close(receiver);
	if (error)
		(*link)->ops->close(*link);
	return error;
}

static void check_hangup(struct watch *watch)
{
	struct peer *peer = container_of(watch, struct peer, hangup);

	peer->host->engine->enter(peer->host);
	if (!shm_tx_alive(peer->raw)) {
		reactor_unwatch(watch);
		peer_set_link(peer, NULL);
	}
	peer->host->engine->leave(peer->host);
}

static bool says_gone(int error)
{
	return error == -ECONNREFUSED || error == -ECONNRESET || error == -EPIPE;
}

static void explain_failure(const struct peer *peer, int error)
{
	static atomic_bool explained;

	if (says_gone(error) || atomic_exchange(&explained, true))
		log_debug("QPN block %#x: %s", peer->block, strerror(-error));
	else if (error == -EACCES)
		log_error(
			"a peer on this host belongs to another user. Run both as one user, or share an adapter with `uroce serve`.");
	else
		log_error(
			"cannot reach a peer on this host: %s. Check `ulimit -n -f` and free memory.",
			strerror(-error));
}

static int link_up(struct peer *peer)
{
	struct link_tx *link;
	int error = peer->host->leases.by_block[peer->block]
			    ? open_loopback(peer->host, &link)
			    : peers_open_link(peer->host, peer->block, 0, &link);

	if (error)
		return error;
	error = peer_set_link(peer, link);
	if (error) {
		link->ops->close(link);
		return error;
	}
	peer->process = link->peer;
	peer->hangup = (struct watch){link->hangup_fd, check_hangup};
	error = reactor_watch(&peer->hangup);
	if (error)
		peer_set_link(peer, NULL);
	return error;
}

static COLD void connect_local(struct peer *peer, enum occasion occasion)
{
	/* One for each end of the link that is ours, and for a moment one for its ring. */
	unsigned int descriptors = peer->host->leases.by_block[peer->block] ? 3 : 2;
	uint64_t now_ns = peer->host->transport->now_ns;
	int saved_errno = errno;

	if (!peer->block || now_ns < peer->retry_ns || allocator_is_barred)
		return;
	peer->retry_ns = now_ns + RECONNECT_NS;
	peer->error = link_up(peer);
	if (peer->error == -EMFILE && occasion == FOR_A_FRAME && descriptors_borrow(descriptors)) {
		peer->error = link_up(peer);
		descriptors_repay(descriptors);
	}
	if (peer->error)
		explain_failure(peer, peer->error);
	errno = saved_errno;
}

static struct peer *find(struct host *host, uint32_t qpn, enum occasion occasion)
{
	struct peer **peer = &host->peers.by_block[qpn_block(qpn)];

	if (unlikely(!*peer)) {
		*peer = round_malloc(sizeof(**peer));
		if (!*peer)
			return NULL;
		init_peer(*peer, host, qpn_block(qpn));
	}
	if (unlikely(!peer_is_connected(*peer)))
		connect_local(*peer, occasion);
	return *peer;
}

static struct peer *dial(struct host *host, uint32_t qpn, enum occasion occasion)
{
	if (host->peers.by_block[qpn_block(qpn)])
		host->peers.by_block[qpn_block(qpn)]->retry_ns = 0;
	return find(host, qpn, occasion);
}

struct peer *peers_find(struct host *host, uint32_t qpn)
{
	return find(host, qpn, FOR_A_FRAME);
}

struct peer *peers_dial(struct host *host, uint32_t qpn)
{
	return dial(host, qpn, FOR_A_FRAME);
}

/* Why there is no link, unless the far end is gone, a stranger's or too busy to answer; or 0. */
static int shortage(const struct peer *peer)
{
	int error = peer_is_connected(peer) ? 0 : peer->error;

	return says_gone(error) || error == -EACCES || error == -EAGAIN ? 0 : error;
}

int peers_dial_for_datagram(struct host *host, uint32_t qpn)
{
	struct peer *peer = host->peers.by_block[qpn_block(qpn)];

	peer = peer && shortage(peer) ? dial(host, qpn, FOR_A_CALL) : find(host, qpn, FOR_A_CALL);
	return peer ? shortage(peer) : -ENOMEM;
}

/* The first connection over a link also replaces the spares that either direction has taken. */
static int expect_link_from(struct peer *peer)
{
	bool needs_spare =
		!peer->has_spare && !peer->host->engine->receives_from(peer->host, peer->process);
	int error = needs_spare || !peer->paid_for ? descriptors_set_aside(needs_spare) : 0;

	if (error)
		return error;
	peer->has_spare |= needs_spare;
	peer->paid_for = true;
	return 0;
}

int peers_dial_both_ways(struct host *host, uint32_t qpn, struct peer **peer)
{
	*peer = dial(host, qpn, FOR_A_CALL);
	if (!*peer)
		return -ENOMEM;
	return peer_is_connected(*peer) ? expect_link_from(*peer) : shortage(*peer);
}

void peers_note_link_from(struct host *host, int process)
{
	for (size_t block = 0; block < QPN_BLOCKS; block++)
		if (host->peers.by_block[block] && host->peers.by_block[block]->process == process)
			put_spare_back(host->peers.by_block[block]);
}

struct egress *peers_datagram_egress(struct host *host, const struct path *path, uint32_t qpn)
{
	struct peer *peer;

	if (path->multicast || (path->local && qpn == QPN_GSI))
		return fanout_egress(host);
	if (!path->local)
		return &host->peers.uplink.egress;
	peer = peers_find(host, qpn);
	return peer ? &peer->egress : &host->peers.unreachable.egress;
}

void peers_init(struct host *host)
{
	init_peer(&host->peers.uplink, host, 0);
	init_peer(&host->peers.unreachable, host, 0);
	init_peer(&host->fanout.peer, host, 0);
}

uint8_t *peer_forward(struct peer *peer, const struct frame *frame, uint32_t flags)
{
	uint8_t *copy = peer->raw->ops->reserve(peer->raw, frame->length, flags);

	egress_touch(peer->host->transport, &peer->egress);
	if (!copy)
		return NULL;
	host_count(peer->host, COUNTER_FORWARDED);
	return memcpy(copy, frame->data, frame->length);
}

void peer_flush(struct peer *peer)
{
	struct transport *transport = peer->host->transport;
	struct egress *egress = &peer->egress;

	egress->flush_ns = egress->link->ops->flush(egress->link, transport->now_ns);
	egress_activate(transport, egress);
}
