/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/net/port.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

#include "stack/base/fork.h"
#include "stack/net/address.h"

/* As Linux reckons: IPv6, UDP, BTH, XRCETH, AtomicETH and ICRC. */
#define HEADERS_MAX (40 + 8 + 12 + 4 + 28 + 4)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct port_info port;
static _Atomic uint32_t generation;
static struct gid_entry table[GID_TABLE_LENGTH]; /* an empty entry's GID is zero */
static void (*_Atomic event_handler)(enum ibv_event_type event);

/* The table's GIDs again, for port_owns(). A reader may misjudge only an entry that changes. */
static struct {
	_Atomic uint64_t prefix;
	_Atomic uint64_t id;
} owned[GID_TABLE_LENGTH];

void port_query(struct port_info *info)
{
	pthread_mutex_lock(&lock);
	*info = port;
	pthread_mutex_unlock(&lock);
}

uint32_t port_generation(void)
{
	return load_relaxed(&generation);
}

int port_gid(unsigned int index, struct gid_entry *entry)
{
	if (index >= GID_TABLE_LENGTH)
		return -EINVAL;
	pthread_mutex_lock(&lock);
	*entry = table[index];
	pthread_mutex_unlock(&lock);
	return gid_is_any(&entry->gid) ? -ENODATA : 0;
}

int port_gid_index(const union ibv_gid *address)
{
	if (gid_is_any(address))
		return -EADDRNOTAVAIL;
	for (int i = 0; i < GID_TABLE_LENGTH; i++)
		if (load_relaxed(&owned[i].id) == address->global.interface_id &&
		    load_relaxed(&owned[i].prefix) == address->global.subnet_prefix)
			return i;
	return -EADDRNOTAVAIL;
}

bool port_owns(const union ibv_gid *address)
{
	return port_gid_index(address) >= 0 || gid_is_loopback(address);
}

void port_on_event(void (*handler)(enum ibv_event_type event))
{
	event_handler = handler;
}

static bool replace_table(const struct gid_entry *entries, unsigned int count)
{
	bool changed = false;

	for (unsigned int i = 0; i < GID_TABLE_LENGTH; i++) {
		struct gid_entry entry = i < count ? entries[i] : (struct gid_entry){0};

		changed |=
			!gid_equal(&entry.gid, &table[i].gid) || entry.ifindex != table[i].ifindex;
		table[i] = entry;
		store_relaxed(&owned[i].prefix, entry.gid.global.subnet_prefix);
		store_relaxed(&owned[i].id, entry.gid.global.interface_id);
	}
	return changed;
}

void port_update(const struct port_info *info, const struct gid_entry *entries, unsigned int count)
{
	void (*handler)(enum ibv_event_type event) = event_handler;
	bool gids_changed;
	bool was_up;

	pthread_mutex_lock(&lock);
	was_up = port.up;
	port = *info;
	gids_changed = replace_table(entries, count);
	generation++;
	pthread_mutex_unlock(&lock);
	if (handler && gids_changed)
		handler(IBV_EVENT_GID_CHANGE);
	if (handler && was_up != info->up)
		handler(info->up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

unsigned int link_mtu_for(enum ibv_mtu mtu)
{
	return (128U << mtu) + HEADERS_MAX;
}

enum ibv_mtu mtu_from_link(unsigned int link_mtu)
{
	enum ibv_mtu mtu = IBV_MTU_4096;

	while (mtu && link_mtu_for(mtu) > link_mtu)
		mtu--;
	return mtu;
}

HOLD_OVER_FORK(RANK_NET, &lock, (void)0)
