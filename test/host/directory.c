/* SPDX-License-Identifier: BSD-3-Clause */
/* The directory across processes, which are killed and stopped at any moment. */
#include "stack/host/directory.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/descriptor.h"
#include "stack/base/log.h"
#include "stack/base/random.h"
#include "stack/base/reactor.h"
#include "stack/host/groups.h"
#include "stack/host/rendezvous.h"
#include "stack/ipc/socket.h"
#include "test/host/members.h"

#define RIVALS 6
#define GUEST 65534

struct arena {
	atomic_uint arrived;
	atomic_uint winners;
	_Atomic pid_t holder;
	_Atomic pid_t doomed;
	atomic_uint turns;
	atomic_uint clashes;
};

static const union ibv_gid somewhere = {.raw = {0xff, 0x0e}};
static struct arena *arena;
static struct holding conflict;

static void start(void)
{
	isolate();
	arena = mmap(NULL, sizeof(*arena), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
}

TestSuite(directory, .init = start, .timeout = TEST_SECONDS);

/* Returns 0 or errno, as a new member. */
static int try_service(uint32_t service)
{
	static struct claim claim;
	uint32_t owner = become_member(geteuid(), 1000);
	int error;

	claim = listener_on(service, SERVICE_EXACT);
	error = owner ? -claim_take(&claim, NULL, owner, &conflict) : ENODEV;
	claim_release(&claim);
	return error;
}

static void end(pid_t child)
{
	kill(child, SIGKILL);
	cr_assert_eq(outcome(child), -SIGKILL);
}

Test(directory, a_claim_ends_with_its_process) {
	pid_t listener = spawn_listener(7);

	cr_assert(try_service(7) == EADDRINUSE && conflict.process == listener);
	cr_assert_eq(owner_block(service_owner(7, &somewhere, 0)), 7);
	end(listener);
	cr_assert_eq(try_service(7), 0);
	cr_assert_eq(service_owner(7, &somewhere, 0), 0);
}

Test(directory, a_block_leased_again_does_not_revive_the_claims_of_the_dead) {
	cr_assert_eq(try_service(7), 0);
	end(spawn_listener(7));
	cr_assert(become_member(geteuid(), 7));
	cr_assert_eq(service_owner(7, &somewhere, 0), 0);
}

Test(directory, it_outlives_its_founder) {
	pid_t founder = spawn_listener(7);
	pid_t second = spawn_listener(8);

	end(founder);
	cr_assert(try_service(8) == EADDRINUSE && conflict.process == second);
}

Test(directory, a_forked_child_holds_nothing_of_its_parents) {
	struct claim claim = listener_on(7, SERVICE_EXACT);

	cr_assert_eq(claim_take(&claim, NULL, become_member(geteuid(), 1), &conflict), 0);
	cr_assert_eq(outcome(spawn(try_service, 7)), EADDRINUSE);
	cr_assert_eq(outcome(spawn(try_service, 7)), EADDRINUSE, "the first child took it along");
}

static int join_group(uint32_t block)
{
	return !become_member(geteuid(), block) || group_join(&somewhere, block << QPN_BLOCK_BITS);
}

Test(directory, the_dead_make_room_in_a_group) {
	uint32_t members[GROUP_MEMBERS_MAX];

	cr_assert_eq(join_group(1), 0);
	for (uint32_t block = 2; block < GROUP_MEMBERS_MAX + 4; block++)
		cr_assert_eq(outcome(spawn(join_group, block)), 0);
	cr_assert_eq(group_members(&somewhere, members), 2);
}

static int dial(void)
{
	char name[32];

	snprintf(name, sizeof(name), RENDEZVOUS_NAME, geteuid());
	return host_connect(name, &(struct ucred){0});
}

Test(directory, a_newcomer_gets_in_while_every_member_is_stopped) {
	pid_t stopped = spawn_listener(7);
	pid_t late;
	int probe;

	stop(stopped);
	late = spawn_listener(8);
	cr_assert_eq(outcome(spawn(try_service, 7)), EADDRINUSE);
	/* The name dies with the stopped one, and the late one takes it over. */
	end(stopped);
	while ((probe = dial()) < 0)
		usleep(1000);
	descriptor_close(probe);
	cr_assert(try_service(8) == EADDRINUSE && conflict.process == late);
}

static int race_to_found(uint32_t block)
{
	struct claim claim = listener_on(7, SERVICE_EXACT);
	uint32_t owner;

	for (arena->arrived++; arena->arrived < RIVALS;)
		sched_yield();
	owner = become_member(geteuid(), block);
	arena->winners += owner && !claim_take(&claim, NULL, owner, &conflict);
	for (arena->turns++; arena->turns < RIVALS;)
		usleep(100);
	return !owner;
}

Test(directory, processes_that_start_together_found_one) {
	for (int round = 0; round < 10; round++) {
		pid_t rivals[RIVALS];

		*arena = (struct arena){0};
		for (uint32_t i = 0; i < RIVALS; i++)
			rivals[i] = spawn(race_to_found, i + 1);
		for (uint32_t i = 0; i < RIVALS; i++)
			cr_assert_eq(outcome(rivals[i]), 0);
		cr_assert_eq(arena->winners, 1);
	}
}

/* Every rival's range holds ID 0, under a mask of its own. */
static int contend(uint32_t block)
{
	uint32_t owner = become_member(geteuid(), block);

	if (!owner)
		return 1;
	for (;;) {
		struct claim claim = listener_on(0, ~(uint64_t)(block % 8));
		pid_t before;

		if (claim_take(&claim, NULL, owner, &conflict))
			continue;
		before = atomic_exchange(&arena->holder, getpid());
		arena->clashes += before && !kill(before, 0) && before != arena->doomed;
		arena->turns++;
		atomic_compare_exchange_strong(&arena->holder, &(pid_t){getpid()}, 0);
		claim_release(&claim);
	}
}

Test(directory, rivals_never_hold_together_and_none_can_block_the_rest) {
	uint32_t block = 1;
	uint64_t random = 1;
	unsigned int clashes;
	pid_t rivals[3];

	cr_assert_eq(try_service(100), 0);
	for (size_t i = 0; i < ARRAY_SIZE(rivals); i++)
		rivals[i] = spawn(contend, block++);
	for (int round = 0; round < 40; round++) {
		pid_t *victim = &rivals[random_below(&random, ARRAY_SIZE(rivals))];
		unsigned int turns;

		usleep(random_below(&random, 3000));
		stop(*victim);
		/* Wherever it has stopped, a member and a newcomer get their answers. */
		cr_assert_eq(try_service(100), 0);
		cr_assert_eq(outcome(spawn(try_service, 100)), 0);
		arena->doomed = *victim; /* from here on its mark may stay behind */
		end(*victim);
		for (turns = arena->turns; arena->turns == turns;)
			usleep(100);
		*victim = spawn(contend, block++);
	}
	clashes = arena->clashes;
	for (size_t i = 0; i < ARRAY_SIZE(rivals); i++)
		end(rivals[i]);
	cr_assert_eq(clashes, 0, "in %u turns", arena->turns);
}

/* Returns the version in the answer to a hello, or 0 if the line is closed with none. */
static int greet(uint32_t version)
{
	struct hello hello = hello_offer();
	struct pollfd line = {.fd = dial(), .events = POLLIN};

	hello.version = version;
	host_send(line.fd, &hello, sizeof(hello), -1);
	if (line.fd < 0 || poll(&line, 1, 10000) != 1)
		return 255;
	return host_receive(line.fd, &hello, sizeof(hello), NULL) > 0 ? (int)hello.version : 0;
}

Test(directory, a_hello_is_answered_with_the_lower_version) {
	cr_assert_eq(try_service(7), 0);
	cr_assert_eq(outcome(spawn(greet, HOST_VERSION + 41)), HOST_VERSION);
	cr_assert_eq(outcome(spawn(greet, 0)), 0);
}

static void greet_from_a_callback(struct task *task UNUSED)
{
	struct hello hello = hello_offer();
	int line = dial();

	host_send(line, &hello, sizeof(hello), -1);
	arena->turns = line;
}

Test(directory, a_hello_to_oneself_ends_there) {
	struct task task = {.run = greet_from_a_callback};
	struct claim claim = listener_on(7, SERVICE_EXACT);
	struct pollfd line = {.events = POLLIN};
	struct hello hello;

	cr_assert_eq(claim_take(&claim, NULL, become_member(geteuid(), 1), &conflict), 0);
	cr_assert_eq(greet(HOST_VERSION), 0);
	reactor_schedule(&task, 0);
	while (!(line.fd = (int)arena->turns))
		usleep(100);
	cr_assert_eq(poll(&line, 1, 10000), 1);
	cr_assert_leq(host_receive(line.fd, &hello, sizeof(hello), NULL), 0);
	/* We still answer others, and still hold our claim. */
	cr_assert_eq(outcome(spawn(try_service, 7)), EADDRINUSE);
}

static int try_with_small_files(uint32_t service)
{
	log_threshold = LOG_LEVEL_QUIET;
	return setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, 4096}) ? errno : try_service(service);
}

Test(directory, a_limit_on_file_size_is_an_error_and_no_signal) {
	cr_assert_eq(outcome(spawn(try_with_small_files, 7)), ENODEV);
}

static int try_elsewhere(uint32_t service)
{
	return unshare(CLONE_NEWNET) ? errno : try_service(service);
}

Test(directory, each_namespace_has_its_own) {
	spawn_listener(7);
	cr_assert_eq(outcome(spawn(try_elsewhere, 7)), 0);
}

static bool trust_anyone(int connection UNUSED, const struct ucred *peer UNUSED)
{
	return true;
}

static int try_as_guest(uint32_t host_user)
{
	log_threshold = LOG_LEVEL_QUIET;
	host_set_trust(trust_anyone);
	if (setuid(GUEST))
		return errno;
	return become_member(host_user, 1000) ? try_service(7) : EACCES;
}

Test(directory, another_user_shares_it_only_when_admitted) {
	struct claim claim = listener_on(7, SERVICE_EXACT);

	if (geteuid())
		cr_skip("only root can become another user");
	cr_assert_eq(claim_take(&claim, NULL, become_member(0, 1), &conflict), 0);
	cr_assert_eq(outcome(spawn(try_as_guest, GUEST)), 0);
	cr_assert_eq(outcome(spawn(try_as_guest, 0)), EACCES);
	host_set_trust(trust_anyone);
	cr_assert_eq(outcome(spawn(try_as_guest, 0)), EADDRINUSE);
}
