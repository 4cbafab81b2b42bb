/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/net/neighbour.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "stack/base/clock.h"
#include "stack/base/fork.h"
#include "stack/base/log.h"
#include "stack/base/reactor.h"
#include "stack/net/address.h"
#include "stack/net/resolution.h"
#include "stack/net/route.h"

#define BUCKET_BITS 10
/* How long an entry outlives its last use. */
#define LINGER_NS (30 * SECOND)
/* How often a hop that is not fresh is asked again. */
#define REFRESH_NS SECOND
/* `ip neigh flush` fails if entries come straight back. Only an unresolved one is in a hurry. */
#define FLUSHED_UNRESOLVED_NS (10 * MILLISECOND)
#define FLUSHED_NS (200 * MILLISECOND)

struct neighbour {
	_Atomic uint64_t mac; /* 0 until something is known or guessed */
	atomic_bool routed;
	bool resolved;
	enum hop_state state;
	struct gid_entry source;
	union ibv_gid destination;
	struct hop hop;
	unsigned int users;
	unsigned int failures;
	uint64_t used_ns;
	uint64_t refresh_due_ns;  /* unless it is fresh */
	uint64_t failed_until_ns; /* so that every caller who polls gets to see a failure */
	struct list waiters;
	struct list node;
	struct neighbour *next_in_bucket;
};

static void tend(struct task *task);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t news = PTHREAD_COND_INITIALIZER;
static const struct neighbour_source *origin;
static struct neighbour *buckets[1 << BUCKET_BITS];
static struct list entries = LIST_INITIALIZER(entries);
static unsigned int entry_count;
static struct list finished = LIST_INITIALIZER(finished); /* resolutions yet to be told */
static struct task tending = {.run = tend};

static struct neighbour *entry_at(struct list *node)
{
	return container_of(node, struct neighbour, node);
}

/* The link that points to the entry, or at which it would be added. */
static struct neighbour **place_of(const struct gid_entry *source, const union ibv_gid *destination)
{
	uint64_t key =
		be64toh(destination->global.subnet_prefix ^ destination->global.interface_id);
	struct neighbour **place =
		&buckets[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS)];

	while (*place && !(gid_equal(&(*place)->destination, destination) &&
			   gid_equal(&(*place)->source.gid, &source->gid) &&
			   (*place)->source.ifindex == source->ifindex))
		place = &(*place)->next_in_bucket;
	return place;
}

static void finish(struct list *node, int error)
{
	container_of(node, struct resolution, node)->error = error;
	list_remove(node);
	list_append(&finished, node);
	reactor_schedule(&tending, 0);
}

static void store_mac(struct neighbour *entry, const uint8_t mac[ETH_ALEN])
{
	uint64_t word = 0;

	memcpy(&word, mac, ETH_ALEN);
	if (entry->resolved && word != load_relaxed(&entry->mac))
		count_shared(COUNTER_NEIGHBOUR_CHANGES, 1);
	store_relaxed(&entry->mac, word);
}

static void update(struct neighbour *entry, enum hop_state state, const uint8_t *mac)
{
	entry->state = state;
	if (state == HOP_UNKNOWN)
		return;
	if (state == HOP_FAILED) {
		entry->failures++;
		entry->failed_until_ns = clock_now_ns() + REFRESH_NS;
		count_shared(COUNTER_NEIGHBOUR_FAILURES, 1);
	} else {
		store_mac(entry, mac);
		entry->resolved = true;
	}
	entry->used_ns = list_empty(&entry->waiters) ? entry->used_ns : clock_now_ns();
	list_for_each(node, &entry->waiters)
		finish(node, entry->resolved ? 0 : -EHOSTUNREACH);
	pthread_cond_broadcast(&news);
}

static void refresh(struct neighbour *entry)
{
	uint8_t mac[ETH_ALEN];
	enum hop_state state = origin->refresh(&entry->hop, mac);

	entry->refresh_due_ns = clock_now_ns() + REFRESH_NS;
	/* An old failure says nothing of the attempt that has just begun. */
	update(entry, state == HOP_FAILED ? HOP_UNKNOWN : state, mac);
}

/* Returns when to call it again. */
static uint64_t refresh_if_due(struct neighbour *entry, uint64_t now_ns)
{
	if (entry->state != HOP_FRESH && now_ns >= entry->refresh_due_ns)
		refresh(entry);
	return entry->state == HOP_FRESH ? now_ns + REFRESH_NS : entry->refresh_due_ns;
}

static int reroute(struct neighbour *entry)
{
	struct gid_entry source = entry->source;
	int error;

	source.ifindex = entry->hop.ifindex;
	error = origin->route(&source, &entry->destination, &entry->hop.address);
	if (error)
		return error;
	store_relaxed(&entry->routed, !gid_equal(&entry->hop.address, &entry->destination));
	refresh(entry);
	return 0;
}

static int find_or_add(struct neighbour **found, const struct gid_entry *source,
		       const union ibv_gid *destination)
{
	struct neighbour **place = place_of(source, destination);
	struct neighbour *entry = *place;
	uint8_t guess[ETH_ALEN];

	if (!entry) {
		if (entry_count == NEIGHBOURS_MAX)
			return refuse(ENOBUFS, "the neighbour table is full");
		entry = calloc(1, sizeof(*entry));
		if (!entry)
			return -ENOMEM;
		entry->source = *source;
		entry->destination = *destination;
		entry->hop.ifindex = source->ifindex;
		list_init(&entry->waiters);
		/* GID 0 must work even while, or where, the peer's kernel lacks that address. */
		if (gid_to_mac(destination, guess))
			store_mac(entry, guess);
		if (!origin || reroute(entry)) {
			free(entry);
			return -ENETUNREACH;
		}
		*place = entry;
		list_append(&entries, &entry->node);
		entry_count++;
		count_shared(COUNTER_NEIGHBOUR_LOOKUPS, 1);
	} else if (!entry->resolved && entry->state == HOP_FAILED) {
		refresh(entry);
	}
	entry->used_ns = clock_now_ns();
	reactor_schedule(&tending, refresh_if_due(entry, entry->used_ns));
	*found = entry;
	return 0;
}

static int await_mac(struct neighbour *entry, uint64_t timeout_ns)
{
	struct timespec deadline = timespec_from_ns(clock_now_ns() + MIN(timeout_ns, LINGER_NS));
	unsigned int failures = entry->failures;

	while (!load_relaxed(&entry->mac)) {
		if (!timeout_ns)
			return entry->used_ns < entry->failed_until_ns ? -EHOSTUNREACH : -EAGAIN;
		if (entry->failures != failures)
			return -EHOSTUNREACH;
		if (pthread_cond_clockwait(&news, &lock, CLOCK_MONOTONIC, &deadline))
			return -ETIMEDOUT;
	}
	return 0;
}

int neighbour_get(struct neighbour **found, const struct gid_entry *source,
		  const union ibv_gid *destination, uint64_t timeout_ns)
{
	struct neighbour *entry;
	int error;

	pthread_mutex_lock(&lock);
	error = find_or_add(&entry, source, destination);
	if (!error) {
		entry->users++;
		error = await_mac(entry, timeout_ns);
		if (error)
			entry->users--;
		else
			*found = entry;
	}
	pthread_mutex_unlock(&lock);
	return error;
}

void neighbour_put(struct neighbour *neighbour)
{
	pthread_mutex_lock(&lock);
	neighbour->users--;
	neighbour->used_ns = clock_now_ns();
	pthread_mutex_unlock(&lock);
}

const _Atomic uint64_t *neighbour_mac(const struct neighbour *neighbour)
{
	return &neighbour->mac;
}

bool neighbour_is_routed(const struct neighbour *neighbour)
{
	return load_relaxed(&neighbour->routed);
}

int resolution_start(struct resolution *resolution, unsigned int gid_index,
		     const union ibv_gid *destination, uint64_t timeout_ns)
{
	struct neighbour *entry;
	struct gid_entry source;
	int error;

	if (port_owns(destination) || gid_is_multicast(destination))
		return 0;
	if (port_gid(gid_index, &source))
		return -EADDRNOTAVAIL;
	pthread_mutex_lock(&lock);
	error = find_or_add(&entry, &source, destination);
	if (!error && !entry->resolved) {
		resolution->due_ns = entry->used_ns + MIN(timeout_ns, LINGER_NS);
		list_append(&entry->waiters, &resolution->node);
		reactor_schedule(&tending, resolution->due_ns);
		error = -EINPROGRESS;
	}
	pthread_mutex_unlock(&lock);
	return error == -ENETUNREACH ? route_unreachable(destination) : error;
}

bool resolution_cancel(struct resolution *resolution)
{
	bool waiting;

	pthread_mutex_lock(&lock);
	waiting = list_linked(&resolution->node);
	list_remove(&resolution->node);
	pthread_mutex_unlock(&lock);
	return waiting;
}

void neighbours_set_source(const struct neighbour_source *source)
{
	pthread_mutex_lock(&lock);
	origin = source;
	pthread_mutex_unlock(&lock);
}

void neighbours_learn(const struct hop *hop, enum hop_state state, const uint8_t *mac)
{
	pthread_mutex_lock(&lock);
	list_for_each(node, &entries) {
		struct neighbour *entry = entry_at(node);

		if (entry->hop.ifindex != hop->ifindex ||
		    !gid_equal(&entry->hop.address, &hop->address))
			continue;
		update(entry, state, mac);
		if (state == HOP_UNKNOWN) {
			entry->refresh_due_ns =
				clock_now_ns() +
				(entry->resolved ? FLUSHED_NS : FLUSHED_UNRESOLVED_NS);
			reactor_schedule(&tending, entry->refresh_due_ns);
		}
	}
	pthread_mutex_unlock(&lock);
}

/* An owned port's tap is made anew, under another index, each time that the port is opened. */
static void follow_source(struct neighbour *entry)
{
	struct gid_entry source;
	int index = port_gid_index(&entry->source.gid);

	if (index >= 0 && !gid_is_link_local(&entry->source.gid) && !port_gid(index, &source))
		entry->hop.ifindex = source.ifindex;
}

void neighbours_review(void)
{
	pthread_mutex_lock(&lock);
	list_for_each(node, &entries) {
		follow_source(entry_at(node));
		reroute(entry_at(node));
	}
	if (entry_count)
		reactor_schedule(&tending, clock_now_ns() + REFRESH_NS);
	pthread_mutex_unlock(&lock);
}

/* Returns when the entry next needs tending. */
static uint64_t tend_entry(struct neighbour *entry, uint64_t now_ns)
{
	uint64_t next_ns = now_ns + REFRESH_NS;

	list_for_each(node, &entry->waiters) {
		uint64_t due_ns = container_of(node, struct resolution, node)->due_ns;

		if (due_ns <= now_ns)
			finish(node, -ETIMEDOUT);
		else
			next_ns = MIN(next_ns, due_ns);
	}
	if (entry->users || !list_empty(&entry->waiters)) {
		uint64_t due_ns = refresh_if_due(entry, now_ns);

		next_ns = MIN(next_ns, due_ns);
	} else if (now_ns >= entry->used_ns + LINGER_NS) {
		*place_of(&entry->source, &entry->destination) = entry->next_in_bucket;
		list_remove(&entry->node);
		entry_count--;
		free(entry);
	}
	return next_ns;
}

static void tend(struct task *task)
{
	uint64_t now_ns = clock_now_ns();
	uint64_t next_ns = NEVER;

	pthread_mutex_lock(&lock);
	list_for_each(node, &entries) {
		uint64_t due_ns = tend_entry(entry_at(node), now_ns);

		next_ns = MIN(next_ns, due_ns);
	}
	reactor_schedule(task, next_ns);
	while (!list_empty(&finished)) {
		struct resolution *resolution =
			container_of(finished.next, struct resolution, node);

		list_remove(&resolution->node);
		pthread_mutex_unlock(&lock);
		resolution->done(resolution, resolution->error);
		pthread_mutex_lock(&lock);
	}
	pthread_mutex_unlock(&lock);
}

/* The entries stay, since inherited address handles point to them. Their waiters do not. */
static void in_child(void)
{
	list_for_each(node, &entries)
		list_for_each(waiter, &entry_at(node)->waiters)
			list_remove(waiter);
	list_for_each(node, &finished)
		list_remove(node);
	pthread_cond_init(&news, NULL);
}

HOLD_OVER_FORK(RANK_NET + 1, &lock, in_child())
