/* SPDX-License-Identifier: BSD-3-Clause */
#include "apps/uroce/launch/standby.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "stack/adapter/adapter.h"
#include "stack/base/descriptor.h"
#include "stack/base/reactor.h"
#include "stack/ipc/socket.h"
#include "stack/uplink/uplink.h"

/* The next `uroce serve` connects here, and sends one byte when it is ready to open the port. */
#define STANDBY_NAME "uplink/standby"
#define HOLD_SECONDS 3
#define RELIEF_WAIT_MS 2000

static void hear_successor(struct watch *watch);

static int to_standby = -1;
static struct watch successor = {.fd = -1, .ready = hear_successor};

/* A successor that has hung up since it spoke has given up. */
static void hear_successor(struct watch *watch)
{
	char ready;
	bool spoke = host_receive(watch->fd, &ready, sizeof(ready), NULL) > 0;

	if (spoke && host_receive(watch->fd, &ready, sizeof(ready), NULL) == -EAGAIN) {
		uplink_promise_successor();
		_exit(EXIT_SUCCESS);
	}
	reactor_unwatch(watch);
	descriptor_close(watch->fd);
	watch->fd = -1;
}

static void answer_door(struct watch *door)
{
	struct ucred peer;
	int fd = host_accept(door->fd, &peer);

	if (fd < 0 || peer.uid != geteuid()) {
		descriptor_close(fd);
		return;
	}
	if (successor.fd >= 0)
		hear_successor(&successor);
	successor.fd = fd;
	reactor_watch(&successor);
}

static void leave_with_last_guest(bool has_guests)
{
	if (!has_guests)
		_exit(EXIT_SUCCESS);
}

/*
 * Returns whether the parent had guests when it ended. Its pipe closes before its port does, so it
 * is the process that is waited for.
 */
static bool outlive(int parent, int news, struct watch *door)
{
	bool has_guests = false;

	while (read(news, &has_guests, sizeof(has_guests)) > 0) {
		if (door->fd < 0)
			door->fd = host_listen(STANDBY_NAME);
		uplink_prepare(settings_get());
	}
	return has_guests && door->fd >= 0 &&
	       poll(&(struct pollfd){.fd = parent, .events = POLLIN}, 1, -1) == 1;
}

static void stand_by(int parent, int news)
{
	static struct watch door = {.fd = -1, .ready = answer_door};

	prctl(PR_SET_NAME, "uroce-standby");
	/* Whoever reads the parent's output waits for its end. */
	dup2(STDERR_FILENO, STDOUT_FILENO);
	if (!outlive(parent, news, &door))
		return;
	uplink_on_guests(leave_with_last_guest);
	if (!adapter_start() && !reactor_watch(&door))
		sleep(HOLD_SECONDS);
}

static void tell_standby(bool has_guests)
{
	if (write(to_standby, &has_guests, sizeof(has_guests)) < 0 && errno == EPIPE)
		uplink_on_guests(NULL);
}

void standby_start(void)
{
	int parent = pidfd_open(getpid(), 0);
	int ends[2];
	pid_t child;

	if (parent < 0)
		return;
	if (!pipe2(ends, O_CLOEXEC)) {
		child = fork();
		if (!child) {
			close(ends[1]);
			stand_by(parent, ends[0]);
			_exit(EXIT_SUCCESS);
		}
		close(ends[0]);
		to_standby = ends[1];
		fcntl(to_standby, F_SETFL, O_NONBLOCK);
		uplink_on_guests(tell_standby);
		if (child > 0)
			uplink_promise_successor();
	}
	close(parent);
}

void standby_relieve(void)
{
	struct pollfd process = {.fd = -1, .events = POLLIN};
	struct ucred standby;
	int connection = host_connect(STANDBY_NAME, &standby);

	if (connection >= 0 && standby.uid == geteuid())
		process.fd = pidfd_open(standby.pid, 0);
	if (process.fd >= 0) {
		uplink_prepare(settings_get());
		host_send(connection, "", sizeof(""), -1);
		poll(&process, 1, RELIEF_WAIT_MS);
		close(process.fd);
	}
	descriptor_close(connection);
}
