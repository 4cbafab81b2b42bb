/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/uplink/access.h"

#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

#include "stack/base/log.h"
#include "stack/host/leases.h"
#include "stack/ipc/socket.h"
#include "stack/net/text.h"
#include "stack/uplink/screen.h"

/* Stands for no user or group, as in chown(). */
#define NOBODY UINT32_MAX

static _Atomic uint32_t users[ARRAY_SIZE(((struct access *)0)->users)];
static _Atomic uint32_t groups[ACCESS_NAMES_MAX];

static uint32_t look_up(const char *name, bool is_group)
{
	const struct group *group = is_group ? getgrnam(name) : NULL;
	const struct passwd *user = is_group ? NULL : getpwnam(name);
	unsigned int number;

	if (group || user)
		return group ? group->gr_gid : user->pw_uid;
	return text_to_number(name, NOBODY, &number) ? number : NOBODY;
}

int access_parse(struct access *access, const char *list)
{
	char item[TEXT_ITEM_MAX];

	*access = (struct access){.user_count = ACCESS_HOSTS, .users = {0, geteuid()}};
	for (int count = 0; text_next_item(&list, item); count++) {
		bool is_group = *item == '@';
		uint32_t id = look_up(item + is_group, is_group);

		if (id == NOBODY) {
			log_error(
				"--allow: there is no %s '%s'; give USER or @GROUP, by name or number",
				is_group ? "group" : "user", item + is_group);
			return -EINVAL;
		}
		if (count == ACCESS_NAMES_MAX) {
			log_error("--allow takes at most %d names: put the users in a group",
				  ACCESS_NAMES_MAX);
			return -EINVAL;
		}
		if (is_group)
			access->groups[access->group_count++] = id;
		else
			access->users[access->user_count++] = id;
	}
	return 0;
}

static bool is_among(uint32_t id, const _Atomic uint32_t *ids, size_t count)
{
	while (count--)
		if (id != NOBODY && load_relaxed(&ids[count]) == id)
			return true;
	return false;
}

static bool has_further_group(int connection)
{
	socklen_t size = 0;
	bool found = false;
	gid_t *further;

	getsockopt(connection, SOL_SOCKET, SO_PEERGROUPS, NULL, &size);
	further = size ? malloc(size) : NULL;
	if (further && !getsockopt(connection, SOL_SOCKET, SO_PEERGROUPS, further, &size))
		for (size_t i = 0; i < size / sizeof(*further); i++)
			found |= is_among(further[i], groups, ARRAY_SIZE(groups));
	free(further);
	return found;
}

static bool allows(int connection, const struct ucred *peer)
{
	return is_among(peer->uid, users, ARRAY_SIZE(users)) ||
	       is_among(peer->gid, groups, ARRAY_SIZE(groups)) || has_further_group(connection);
}

/* Root and the holder pass on what others have sent. */
static struct link_rx *screen_guest(struct link_rx *link, uid_t user)
{
	return user == geteuid() || is_among(user, users, ACCESS_HOSTS) ? link
									: screen_wrap(link, user);
}

static const struct link_filter guest_filter = {screen_guest};

void access_enforce(const struct access *access)
{
	for (size_t i = 0; i < ARRAY_SIZE(users); i++)
		store_relaxed(&users[i], i < access->user_count ? access->users[i] : NOBODY);
	for (size_t i = 0; i < ARRAY_SIZE(groups); i++)
		store_relaxed(&groups[i], i < access->group_count ? access->groups[i] : NOBODY);
	leases_set_filter(&guest_filter);
	host_set_trust(allows);
}
