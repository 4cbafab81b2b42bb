/* SPDX-License-Identifier: BSD-3-Clause */
#include "drivers/ethdev/memif_control.h"

#include <fcntl.h>
#include <poll.h>
#include <rte_alarm.h>
#include <rte_ethdev.h>
#include <rte_interrupts.h>
#include <sys/socket.h>
#include <unistd.h>

#include "drivers/ethdev/memif.h"
#include "drivers/ethdev/sockets.h"

#define LOOK_US 2000

static void look(void *argument);

static const struct memif_gate *gate;
static struct rte_intr_handle *handle;
static atomic_int from_peer = -1;
static atomic_int to_driver = -1;

static void close_ours(void)
{
	int fds[] = {atomic_exchange(&to_driver, -1), atomic_exchange(&from_peer, -1)};

	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		if (fds[i] >= 0)
			close(fds[i]);
}

static void look_again(struct rte_intr_handle *unused UNUSED, void *argument UNUSED)
{
	close_ours();
	rte_eal_alarm_set(LOOK_US, look, NULL);
}

/* A peer whose link is up says nothing more, unless it is leaving. */
static void hear_peer(void *argument UNUSED)
{
	gate->set_open(false);
	shutdown(to_driver, SHUT_RDWR);
	rte_intr_callback_unregister_pending(handle, hear_peer, NULL, look_again);
}

/* While a second client is being turned away there are two, and this gives -1. */
static int find_control_socket(void)
{
	int found = -1;

	for (int fd = sockets_next(AF_UNIX, -1); fd >= 0; fd = sockets_next(AF_UNIX, fd)) {
		if (!memif_is_connected_by(gate->device, fd))
			continue;
		if (found >= 0)
			return -1;
		found = fd;
	}
	return found;
}

static bool take_socket(void)
{
	int fd = find_control_socket();
	int pair[2];

	if (fd < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair))
		return false;
	to_driver = pair[1];
	from_peer = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (from_peer < 0 || rte_intr_fd_set(handle, from_peer) ||
	    rte_intr_callback_register(handle, hear_peer, NULL))
		close_ours();
	else
		dup3(pair[0], fd, O_CLOEXEC);
	close(pair[0]);
	return from_peer >= 0;
}

/*
 * This runs between the driver's handlers. One of those may be due already, if the peer has gone by
 * now. After that, the EAL reads its list of descriptors anew before it heeds an old one.
 */
static void look(void *argument UNUSED)
{
	struct rte_eth_link link = {0};
	bool done = false;

	if (!pthread_mutex_trylock(gate->control_lock)) {
		if (!rte_eth_link_get_nowait(gate->port_id, &link) && link.link_status &&
		    take_socket()) {
			done = true;
			gate->set_open(!poll(&(struct pollfd){from_peer, POLLIN, 0}, 1, 0));
		}
		pthread_mutex_unlock(gate->control_lock);
	}
	if (!done)
		rte_eal_alarm_set(LOOK_US, look, NULL);
}

int memif_control_start(const struct memif_gate *chosen)
{
	gate = chosen;
	handle = rte_intr_instance_alloc(RTE_INTR_INSTANCE_F_PRIVATE);
	if (!handle)
		return -ENOMEM;
	rte_intr_type_set(handle, RTE_INTR_HANDLE_EXT);
	pthread_atfork(NULL, NULL, close_ours);
	return rte_eal_alarm_set(LOOK_US, look, NULL);
}

void memif_control_stop(void)
{
	if (from_peer >= 0)
		rte_intr_callback_unregister_sync(handle, hear_peer, NULL);
	rte_eal_alarm_cancel(look, NULL);
}

bool memif_control_is_held(void)
{
	return from_peer >= 0;
}
