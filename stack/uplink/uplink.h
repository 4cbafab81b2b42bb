/* SPDX-License-Identifier: BSD-3-Clause */
/* The adapter's way off the host: the UDP link, a DPDK port, or a loan of either. */
#pragma once

#include <infiniband/verbs.h>

#include "stack/base/settings.h"
#include "stack/engine/links.h"

struct plan;

/*
 * Brings up the port and its addresses, and gives each engine its links; on the default link there
 * are only addresses. The control thread and the engines already run. A forked child calls it
 * again, with new engines. Returns 0, or -errno after one line with the cause and the fix.
 */
int uplink_start(const struct settings *settings, struct engine *const *engines,
		 unsigned int engine_count);

/* At most how many descriptors that opens for a port which the settings name. */
unsigned int uplink_descriptors(const struct settings *settings, unsigned int engine_count);

/* Whether the port's settings make sense here. If not, one line has given the cause and the fix. */
bool uplink_check_settings(const struct settings *settings);

/*
 * Makes this process hold its port for others: for programs that name no port, and for the users
 * that `allow` names ("USER,@GROUP", or NULL). Before the adapter starts. Returns as above.
 */
int uplink_serve(const char *allow);

/* Gets ready to open a shared interface at short notice. Before the adapter starts. */
void uplink_prepare(const struct settings *settings);

/*
 * Tells guests that another `uroce serve` will follow this one at once, so that none of them takes
 * the port. Before the adapter starts, or from the control thread, like the next.
 */
void uplink_promise_successor(void);

/* `changed` is called on the control thread when the first guest comes, and when the last goes. */
void uplink_on_guests(void (*changed)(bool has_guests));

/* Whether this process is a guest of another's port. Once the adapter has started. */
bool uplink_is_borrowed(void);

/*
 * A guest gives a private descriptor, which is passed to each of its holders. When the guest has
 * gone, its holder's `speak` is lent that, on the control thread. See stack/cm/farewells.c.
 */
void uplink_give_farewells(int fd);
void uplink_on_farewells(void (*speak)(int fd));

/* Whether some process holds a port whose addresses are on this interface. Needs no adapter. */
bool uplink_is_on(unsigned int ifindex);

/* Who holds that port, or with none named, who serves one; or -1. Needs no adapter. */
pid_t uplink_find_holder(const struct plan *wanted);

/*
 * Has the kernel bring the requests for a service straight to this process, where it can. Returns a
 * ticket to give back, which may be 0. From any thread.
 */
uint32_t uplink_attract(uint64_t service, uint64_t mask, const union ibv_gid *address);
void uplink_stop_attracting(uint32_t ticket);

/* Asks the port to receive a multicast group, or no longer to. Calls are counted. */
int uplink_join(const union ibv_gid *group);
void uplink_leave(const union ibv_gid *group);
