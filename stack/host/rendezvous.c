/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/host/rendezvous.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/descriptor.h"
#include "stack/base/fork.h"
#include "stack/base/log.h"
#include "stack/base/reactor.h"
#include "stack/ipc/memory.h"
#include "stack/ipc/socket.h"

#define ANSWER_WAIT_MS 100
#define JOIN_WAIT_NS (2 * SECOND)
#define HOLD_BACK_NS (20 * MILLISECOND)

static void on_newcomer(struct watch *watch);
static void on_hello(struct watch *watch);
static void on_late_answer(struct watch *watch);
static void admit_late(struct task *task);

static uid_t host_user;
static char socket_name[32];
static char memory_name[64];
static size_t memory_size;
/* Closing any descriptor of this memory would end our locks on it, so we never take a second. */
static _Atomic int memory = -1;
static struct watch listener = {.fd = -1, .ready = on_newcomer};
static struct watch newcomer = {.fd = -1, .ready = on_hello};
static struct watch unanswered = {.fd = -1, .ready = on_late_answer};
static struct task holding_back = {.run = admit_late};

static void hang_up(struct watch *watch)
{
	if (watch->fd >= 0)
		reactor_unwatch(watch);
	descriptor_close(watch->fd);
	watch->fd = -1;
}

static void on_hello(struct watch *watch)
{
	struct hello hello;
	ssize_t length = host_receive(watch->fd, &hello, sizeof(hello), NULL);

	if (length == -EAGAIN)
		return;
	if (length == sizeof(hello) && hello_settle(&hello) &&
	    !host_send(watch->fd, &hello, sizeof(hello), listener.fd))
		host_send(watch->fd, &hello, sizeof(hello), memory);
	hang_up(watch);
}

/*
 * One newcomer waits at a time: one that is slow to say hello is displaced, and asks again.
 * Returns false if we cannot take it, as when we have no descriptor to spare.
 */
static bool admit(void)
{
	struct ucred peer;
	int connection = host_accept(listener.fd, &peer);

	if (connection < 0)
		return connection == -EAGAIN;
	/* A hello to oneself ends here. */
	if (peer.pid == getpid() || !host_trusts(connection, &peer)) {
		descriptor_close(connection);
		return true;
	}
	hang_up(&newcomer);
	newcomer.fd = connection;
	if (reactor_watch(&newcomer))
		hang_up(&newcomer);
	else
		on_hello(&newcomer);
	return true;
}

static void admit_late(struct task *task UNUSED)
{
	admit();
	reactor_watch(&listener);
}

static void on_newcomer(struct watch *watch)
{
	/* A guest may not admit other guests, so it lets the adapter's own user answer first. */
	if (host_user == geteuid() && admit())
		return;
	reactor_unwatch(watch);
	reactor_schedule(&holding_back, clock_now_ns() + HOLD_BACK_NS);
}

static void keep_watching(struct watch *watch, int fd)
{
	watch->fd = fd;
	reactor_watch(watch);
}

/* Returns a connection on which our hello has been sent. */
static int ask(struct ucred *founder)
{
	struct hello hello = hello_offer();
	int connection = host_connect(socket_name, founder);
	int error;

	if (connection < 0)
		return connection;
	if (founder->uid != host_user || !host_trusts(connection, founder))
		error = -EACCES;
	else
		error = host_send(connection, &hello, sizeof(hello), -1);
	if (!error)
		return connection;
	descriptor_close(connection);
	return error;
}

/* Returns the descriptor that comes with the next reply, or -1. */
static int hear(int connection, int timeout_ms)
{
	struct pollfd wait = {.fd = connection, .events = POLLIN};
	struct hello hello;
	int fd = -1;

	poll(&wait, 1, timeout_ms);
	if (host_receive(connection, &hello, sizeof(hello), &fd) == sizeof(hello) &&
	    hello_settle(&hello))
		return fd;
	descriptor_close(fd);
	return -1;
}

/* The stopped members have woken and sent the listener, or died and left the name to us. */
static void on_late_answer(struct watch *watch)
{
	struct ucred founder;
	int fd = hear(watch->fd, 0);

	hang_up(watch);
	if (fd < 0)
		fd = host_listen(socket_name);
	if (fd >= 0)
		keep_watching(&listener, fd);
	else if ((fd = ask(&founder)) >= 0)
		keep_watching(watch, fd);
}

/* Takes `fd` as the directory's memory if nobody can cut it short, and otherwise closes it. */
static bool adopt(int fd)
{
	struct stat status;

	if (host_memory_is_sound(fd, memory_size) && !fstat(fd, &status) &&
	    status.st_uid == host_user) {
		memory = fd;
		return true;
	}
	descriptor_close(fd);
	return false;
}

/* When every member is stopped, as under a debugger, the kernel still shows their descriptors. */
static bool adopt_from_stopped(void)
{
	char wanted[sizeof(memory_name) + 32];
	glob_t paths;

	snprintf(wanted, sizeof(wanted), "/memfd:%s (deleted)", memory_name);
	if (glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, NULL, &paths))
		return false;
	for (size_t i = 0; i < paths.gl_pathc && memory < 0; i++) {
		char target[sizeof(wanted)] = "";
		struct stat link;

		/* Root must not open what a stranger has put there. */
		if (readlink(paths.gl_pathv[i], target, sizeof(target) - 1) > 0 &&
		    !strcmp(target, wanted) && !lstat(paths.gl_pathv[i], &link) &&
		    (link.st_uid == host_user || link.st_uid == geteuid()))
			adopt(descriptor_keep(open(paths.gl_pathv[i], O_RDWR | O_CLOEXEC)));
	}
	globfree(&paths);
	return memory >= 0;
}

static bool hung_up(int connection)
{
	struct pollfd state = {.fd = connection, .events = POLLIN};

	return poll(&state, 1, 0) == 1 && (state.revents & POLLHUP);
}

static int join(struct ucred *founder)
{
	int connection = ask(founder);
	int fd;

	if (connection < 0)
		return connection;
	fd = hear(connection, ANSWER_WAIT_MS);
	if (fd >= 0 && adopt(hear(connection, ANSWER_WAIT_MS))) {
		descriptor_close(connection);
		keep_watching(&listener, fd);
		return 0;
	}
	if (fd < 0 && !hung_up(connection) && adopt_from_stopped()) {
		keep_watching(&unanswered, connection);
		return 0;
	}
	descriptor_close(fd);
	descriptor_close(connection);
	return -ETIMEDOUT;
}

/* The memory comes first, so that it exists whenever the name does. */
static int found(void)
{
	int made = host_memory_create(memory_name, memory_size);
	int fd;

	if (made < 0)
		return made;
	fd = host_listen(socket_name);
	if (fd < 0) {
		descriptor_close(made);
		return fd;
	}
	memory = made;
	keep_watching(&listener, fd);
	return 0;
}

static void explain(int error, const struct ucred *founder)
{
	if (error == -EACCES)
		log_error(
			"the name of the host directory is held by pid %d of user %u, which is not trusted. Stop that process, or `modprobe unix_diag`.",
			founder->pid, founder->uid);
	else if (error == -ETIMEDOUT)
		log_error(
			"no process lets us into the host directory that pid %d founded. Continue or end the stopped uroce programs; or, for another user's adapter, see --allow.",
			founder->pid);
	else
		log_error("cannot open the host directory: %s. Check `ulimit -f -n`.",
			  strerror(-error));
}

int rendezvous_join(uid_t user, size_t size)
{
	uint64_t deadline_ns = clock_now_ns() + JOIN_WAIT_NS;
	struct ucred founder = {0};
	struct stat namespace = {0};
	int error;

	if (memory >= 0)
		return memory;
	host_user = user;
	memory_size = size;
	stat("/proc/thread-self/ns/net", &namespace);
	snprintf(socket_name, sizeof(socket_name), RENDEZVOUS_NAME, user);
	snprintf(memory_name, sizeof(memory_name), "uroce-%s.%ju", socket_name,
		 (uintmax_t) namespace.st_ino);
	for (;;) {
		error = join(&founder);
		if (error && error != -ETIMEDOUT && user == geteuid()) {
			int failure = found();

			error = failure == -EADDRINUSE ? error : failure;
		}
		if (!error)
			return memory;
		if ((error == -EACCES && user != geteuid()) || error == -EMFILE ||
		    error == -EFBIG || clock_now_ns() > deadline_ns)
			break;
		usleep(1000);
	}
	explain(error, &founder);
	return error;
}

static void in_child(void)
{
	memory = listener.fd = newcomer.fd = unanswered.fd = -1;
}

CONSTRUCTOR(RANK_HOST) static void follow_forks(void)
{
	FOLLOW_FORKS(NULL, NULL, in_child);
}
