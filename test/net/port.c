/* SPDX-License-Identifier: BSD-3-Clause */
#include <criterion/criterion.h>
#include <errno.h>

#include "test/net/world.h"

static unsigned int events[IBV_EVENT_GID_CHANGE + 1];

static void note(enum ibv_event_type event)
{
	events[event]++;
}

static int index_of(const char *address)
{
	union ibv_gid gid = gid_of(address);

	return port_gid_index(&gid);
}

Test(port, changes_of_the_table_and_the_link_are_events) {
	const struct gid_entry gids[] = {{.gid = gid_of("192.0.2.1")},
					 {.gid = gid_of("192.0.2.2")},
					 {.gid = gid_of("192.0.2.3")}};
	const struct port_info up = {.up = true};
	struct gid_entry entry;

	port_update(&up, gids, 2);
	port_on_event(note);
	port_update(&up, gids, 2);
	cr_assert_eq(events[IBV_EVENT_GID_CHANGE], 0);

	port_update(&up, (struct gid_entry[]){{.ifindex = 0}, gids[1]}, 2);
	cr_assert_eq(port_gid(0, &entry), -ENODATA);
	cr_assert_not(port_owns(&gids[0].gid));
	cr_assert_eq(index_of("::"), -EADDRNOTAVAIL);
	port_update(&up, gids + 1, 2);
	cr_assert_eq(index_of("192.0.2.2"), 0);
	cr_assert_eq(index_of("192.0.2.3"), 1);
	cr_assert_eq(events[IBV_EVENT_GID_CHANGE], 2);
	cr_assert_eq(port_gid(GID_TABLE_LENGTH, &entry), -EINVAL);

	port_update(&(struct port_info){0}, gids + 1, 2);
	cr_assert(events[IBV_EVENT_PORT_ERR] == 1 && !events[IBV_EVENT_PORT_ACTIVE]);
	port_update(&up, gids + 1, 2);
	cr_assert(events[IBV_EVENT_PORT_ERR] == 1 && events[IBV_EVENT_PORT_ACTIVE] == 1);
}

Test(port, the_active_mtu_leaves_room_for_the_headers) {
	cr_assert_eq(mtu_from_link(351), 0);
	cr_assert_eq(mtu_from_link(352), IBV_MTU_256);
	cr_assert_eq(mtu_from_link(1500), IBV_MTU_1024);
	cr_assert_eq(mtu_from_link(4191), IBV_MTU_2048);
	cr_assert_eq(mtu_from_link(4192), IBV_MTU_4096);
	cr_assert_eq(mtu_from_link(9000), IBV_MTU_4096);
}
