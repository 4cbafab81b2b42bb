/* SPDX-License-Identifier: BSD-3-Clause */
/* The device's descriptors: opening, finding and closing them, also after a fork. */
#include "stack/abi/rdmacm/device.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "stack/abi/rdmacm/rdmacm.h"
#include "stack/abi/verbs/channels.h"
#include "stack/adapter/adapter.h"
#include "stack/base/clock.h"
#include "stack/base/fork.h"

/* The table has two levels of this many entries, which covers the kernel's default limit. */
#define FAN_OUT 1024
#define EVENT_THREAD_WAIT_NS (50 * MILLISECOND)

pthread_mutex_t device_lock = PTHREAD_MUTEX_INITIALIZER;
THREAD_LOCAL int caller_cancel_state;

static struct channel *_Atomic *_Atomic pages[FAN_OUT];
static atomic_int highest = -1;
static _Atomic pid_t process;

bool rdmacm_is_path(const char *path)
{
	return !strcmp(path, "/dev/infiniband/rdma_cm");
}

struct channel *channel_of(int fd)
{
	struct channel *_Atomic *page = fd >= 0 && fd <= highest ? pages[fd / FAN_OUT] : NULL;

	return page ? page[fd % FAN_OUT] : NULL;
}

bool rdmacm_owns(int fd)
{
	return channel_of(fd);
}

int rdmacm_highest(void)
{
	return highest;
}

static int add_channel(int fd)
{
	struct channel *channel;

	if (fd >= FAN_OUT * FAN_OUT)
		return -EMFILE;
	if (!pages[fd / FAN_OUT])
		pages[fd / FAN_OUT] = calloc(FAN_OUT, sizeof(struct channel *));
	channel = pages[fd / FAN_OUT] ? calloc(1, sizeof(*channel)) : NULL;
	if (!channel)
		return -ENOMEM;
	channel->fd = fd;
	channel->opener = pthread_self();
	channel->references = 1;
	channel->process = getpid();
	process = channel->process;
	list_init(&channel->contexts);
	list_init(&channel->events);
	sem_init(&channel->wakeups, 0, 0);
	pages[fd / FAN_OUT][fd % FAN_OUT] = channel;
	highest = MAX(highest, fd);
	channel_set_kind(fd, CHANNEL_CM);
	return 0;
}

int rdmacm_open(int flags)
{
	int error = adapter_start_for_verbs();
	int fd;

	if (error)
		return error;
	fd = eventfd(0, flags & (EFD_CLOEXEC | EFD_NONBLOCK));
	if (fd < 0)
		return -errno;
	pthread_mutex_lock(&device_lock);
	error = add_channel(fd);
	pthread_mutex_unlock(&device_lock);
	if (error)
		close(fd);
	return error ? error : fd;
}

void channel_put(struct channel *channel)
{
	if (--channel->references)
		return;
	sem_destroy(&channel->wakeups);
	free(channel);
}

/*
 * A child shares the eventfd with its parent, so it takes a new one under the same number. These
 * are system calls because this library's dup3() would close the channel.
 */
static int adopt_after_fork(struct channel *channel)
{
	int flags = (fcntl(channel->fd, F_GETFL) & O_NONBLOCK) | EFD_CLOEXEC;
	int fresh = eventfd(0, flags);

	if (fresh < 0)
		return -errno;
	syscall(SYS_dup3, fresh, channel->fd, O_CLOEXEC);
	syscall(SYS_close, fresh);
	channel->process = process;
	channel->references = 2; /* the descriptor's and the caller's */
	channel->readable = false;
	channel->waiters = channel->sleepers = 0;
	list_for_each(node, &channel->events) {
		struct ucma_context *request =
			event_remove(container_of(node, struct event, in_channel));

		if (request)
			context_move(request, channel);
	}
	channel_announce(channel);
	return adapter_start();
}

/* The stack takes locks, so a thread can be cancelled only where it sleeps for an event. */
ssize_t rdmacm_write(int fd, const void *command, size_t length)
{
	struct channel *channel;
	int error = -EBADF;
	int cancel_state;

	pthread_testcancel();
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&device_lock);
	channel = channel_of(fd);
	if (channel) {
		channel->references++;
		caller_cancel_state = cancel_state;
		error = channel->process == process ? 0 : adopt_after_fork(channel);
		if (!error)
			error = command_serve(channel, command, length);
		channel_put(channel);
	}
	pthread_mutex_unlock(&device_lock);
	pthread_setcancelstate(cancel_state, NULL);
	return error ? error : (ssize_t)length;
}

/*
 * Programs such as rping close the channel under their event thread, and count on it being back in
 * its wait by then: otherwise it finds the descriptor gone, and exits with an error. Where cores
 * are few it has often just been preempted, so it gets a moment.
 */
static void let_event_thread_return(int fd)
{
	uint64_t end_ns = clock_now_ns() + EVENT_THREAD_WAIT_NS;

	for (const struct channel *channel;
	     (channel = channel_of(fd)) && clock_now_ns() < end_ns;) {
		if (!channel->has_event_thread || channel->waiters || channel->process != process ||
		    !pthread_equal(pthread_self(), channel->opener))
			return;
		pthread_mutex_unlock(&device_lock);
		usleep(100);
		pthread_mutex_lock(&device_lock);
	}
}

/* A thread that waits on the channel goes on waiting, as it would in the kernel. */
void rdmacm_close(int fd)
{
	struct channel *channel;
	int cancel_state;

	if (getpid() != process)
		return; /* a child of vfork() has descriptors of its own, but its parent's memory */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&device_lock);
	let_event_thread_return(fd);
	channel = channel_of(fd);
	if (channel) {
		pages[fd / FAN_OUT][fd % FAN_OUT] = NULL;
		channel->fd = -1;
		channel_set_kind(fd, CHANNEL_NONE);
		while (!list_empty(&channel->contexts))
			context_destroy(
				container_of(channel->contexts.next, struct ucma_context, node));
		channel_put(channel);
	}
	pthread_mutex_unlock(&device_lock);
	pthread_setcancelstate(cancel_state, NULL);
}

static void before_fork(void)
{
	pthread_mutex_lock(&device_lock);
}

static void in_parent(void)
{
	pthread_mutex_unlock(&device_lock);
}

static void in_child(void)
{
	process = getpid();
	pthread_mutex_unlock(&device_lock);
}

CONSTRUCTOR(RANK_ABI) static void follow_forks(void)
{
	FOLLOW_FORKS(before_fork, in_parent, in_child);
}
