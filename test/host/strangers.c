/* SPDX-License-Identifier: BSD-3-Clause */
/* Another user has taken our sockets' names first. */
#include <criterion/criterion.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "stack/base/descriptor.h"
#include "stack/host/directory.h"
#include "stack/host/rendezvous.h"
#include "stack/ipc/names.h"
#include "stack/ipc/socket.h"
#include "test/host/members.h"

#define STRANGER 4321
#define FRIEND 4322
#define NAME "qpn/007"

enum manner {
	LISTENS,
	ONLY_BINDS,
	HAS_A_FULL_BACKLOG,
	MANNERS,
};

static void start(void)
{
	if (geteuid())
		cr_skip("only root can become another user");
	isolate();
}

TestSuite(strangers, .init = start, .timeout = TEST_SECONDS);

/* A socket is the user's who made it and listened on it, whoever has it afterwards. */
static int squat(struct host_address address, uid_t user, enum manner manner)
{
	const struct sockaddr *where = (const struct sockaddr *)&address.socket;
	int fd;

	cr_assert_eq(seteuid(user), 0);
	fd = descriptor_keep(socket(AF_UNIX, SOCK_SEQPACKET, 0));
	cr_assert_eq(bind(fd, where, address.length), 0);
	cr_assert(manner == ONLY_BINDS || !listen(fd, manner == LISTENS ? SOMAXCONN : 0));
	if (manner == HAS_A_FULL_BACKLOG) {
		int filler = socket(AF_UNIX, SOCK_SEQPACKET, 0);

		cr_assert_eq(connect(filler, where, address.length), 0);
		close(filler);
	}
	cr_assert_eq(seteuid(0), 0);
	return fd;
}

static int user_at(const char *name)
{
	struct ucred peer;
	int connection = host_connect(name, &peer);

	descriptor_close(connection);
	return connection < 0 ? connection : (int)peer.uid;
}

Test(strangers, a_name_is_ours_alone_whether_they_stay_or_go) {
	for (enum manner manner = LISTENS; manner < MANNERS; manner++) {
		int theirs = squat(host_address_of(NAME), STRANGER, manner);
		int decoy = squat(host_alias_of(NAME), STRANGER, manner);
		uid_t owner = STRANGER;
		int ours;

		cr_assert_eq(host_listen_alone(NAME), -EADDRINUSE);
		ours = host_listen(NAME);
		cr_assert_geq(ours, 0);
		for (int round = 0; round < 2; round++) {
			cr_assert_eq(host_listen(NAME), -EADDRINUSE);
			cr_assert_eq(user_at(NAME), 0);
			cr_assert(!qpn_owner(7, &owner) && owner == 0);
			descriptor_close(round ? decoy : theirs);
		}
		descriptor_close(ours);
		cr_assert_eq(user_at(NAME), -ECONNREFUSED);
		cr_assert_eq(qpn_owner(7, &owner), -ENOENT);
	}
}

static bool trust_friend(int connection UNUSED, const struct ucred *peer)
{
	return peer->uid == FRIEND;
}

Test(strangers, an_admitted_user_is_found_behind_them_and_keeps_its_name) {
	squat(host_address_of(NAME), STRANGER, LISTENS);
	squat(host_alias_of(NAME), FRIEND, LISTENS);
	squat(host_alias_of(NAME), STRANGER, LISTENS);
	cr_assert_eq(user_at(NAME), STRANGER);
	host_set_trust(trust_friend);
	cr_assert_eq(user_at(NAME), FRIEND);
	cr_assert_eq(host_listen(NAME), -EADDRINUSE);
}

static int try_service(uint32_t service)
{
	struct claim claim = listener_on(service, SERVICE_EXACT);
	uint32_t owner = become_member(0, 1000);

	return owner ? -claim_take(&claim, NULL, owner, &(struct holding){0}) : ENODEV;
}

Test(strangers, there_is_one_directory_whether_they_stay_or_go) {
	char name[32];

	snprintf(name, sizeof(name), RENDEZVOUS_NAME, 0);
	for (enum manner manner = LISTENS; manner < MANNERS; manner++) {
		int theirs = squat(host_address_of(name), STRANGER, manner);
		pid_t listener = spawn_listener(7);

		cr_assert_eq(outcome(spawn(try_service, 7)), EADDRINUSE);
		descriptor_close(theirs);
		cr_assert_eq(outcome(spawn(try_service, 7)), EADDRINUSE);
		kill(listener, SIGKILL);
		outcome(listener);
		cr_assert_eq(user_at(name), -ECONNREFUSED, "something is left");
	}
}
