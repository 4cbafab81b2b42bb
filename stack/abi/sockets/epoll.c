/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/sockets/epoll.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "stack/abi/sockets/call.h"
#include "stack/abi/sockets/listening.h"
#include "stack/abi/sockets/loan.h"
#include "stack/base/descriptor.h"
#include "stack/base/next.h"

/* The bell's events are known by this, and kept from the program. */
#define BELL_DATA UINT64_C(0x75726f6365be11ed)
#define ALWAYS_REPORTED (EPOLLERR | EPOLLHUP)
#define EXCLUSIVE_ALLOWS                                                                           \
	(EPOLLIN | EPOLLOUT | ALWAYS_REPORTED | EPOLLWAKEUP | EPOLLET | EPOLLEXCLUSIVE)

struct poller {
	struct file file;
	struct list ready; /* items that may have events */
	unsigned int ours; /* items that are not in the kernel's set */
	bool kernel_first; /* ours filled the last call's array */
	bool forked;	   /* its sockets have not been claimed or engaged in this process */
	bool rung;
	int bell; /* an eventfd in the kernel's set; or -1 */
};

struct item {
	struct poller *poller;
	struct socket *socket;
	int fd;
	struct epoll_event event;
	bool in_kernel;
	bool spent; /* one-shot, and reported */
	struct list in_poller;
	struct list in_socket;
	struct list in_ready;
};

static struct poller *poller_of(struct file *file)
{
	return container_of(file, struct poller, file);
}

static struct poller *open_poller(int fd)
{
	struct poller *poller = calloc(1, sizeof(*poller));

	if (!poller)
		return NULL;
	list_init(&poller->ready);
	poller->bell = -1;
	file_open(&poller->file, FILE_EPOLL, fd);
	return poller;
}

int sockets_add_epoll(int fd)
{
	bool added = true;

	if (fd < SOCKETS_MAX && !sockets_memory_is_borrowed() && call_begin()) {
		added = open_poller(fd);
		call_end();
	}
	if (!added)
		NEXT(close)(fd);
	return added ? fd : -ENOMEM;
}

void poller_free(struct file *file)
{
	descriptor_close(poller_of(file)->bell);
	free(poller_of(file));
}

static void set_bell(struct poller *poller)
{
	bool ready = !list_empty(&poller->ready);
	eventfd_t ignored;

	if (likely(poller->bell < 0) || (!ready && !poller->rung))
		return;
	poller->rung = ready;
	if (ready)
		eventfd_write(poller->bell, 1);
	else
		eventfd_read(poller->bell, &ignored);
}

static unsigned int events_of(struct item *item)
{
	return item->spent ? 0
			   : socket_events(item->socket) & (item->event.events | ALWAYS_REPORTED);
}

static void mark_ready(struct item *item)
{
	struct poller *poller = item->poller;

	if (list_linked(&item->in_ready) || item->in_kernel || item->spent)
		return;
	/* Whoever waits on the set itself takes its readiness at its word. */
	if (unlikely(poller->bell >= 0) && item->socket->connection && !events_of(item))
		return;
	list_append(&poller->ready, &item->in_ready);
	call_wake(poller->file.bit);
	set_bell(poller);
}

void poller_expose(struct file *file)
{
	struct epoll_event event = {.events = EPOLLIN, .data.u64 = BELL_DATA};
	struct poller *poller = poller_of(file);

	if (poller->bell < 0) {
		poller->bell = descriptor_keep(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
		NEXT(epoll_ctl)(file->fd, EPOLL_CTL_ADD, poller->bell, &event);
	}
	list_for_each(node, &poller->ready)
		if (!events_of(container_of(node, struct item, in_ready)))
			list_remove(node);
	set_bell(poller);
}

void pollers_after_fork_in_child(void)
{
	list_for_each(node, &all_files) {
		struct file *file = container_of(node, struct file, node);

		if (file->kind == FILE_EPOLL) {
			poller_of(file)->bell = -1;
			poller_of(file)->forked = true;
		}
	}
}

static void drop(struct item *item)
{
	item->poller->ours -= !item->in_kernel;
	list_remove(&item->in_poller);
	list_remove(&item->in_socket);
	list_remove(&item->in_ready);
	set_bell(item->poller);
	free(item);
}

void items_drop(struct file *file)
{
	list_for_each(node, &file->items)
		drop(file->kind == FILE_EPOLL ? container_of(node, struct item, in_poller)
					      : container_of(node, struct item, in_socket));
}

void items_tell(struct socket *socket, unsigned int events)
{
	list_for_each(node, &socket->file.items) {
		struct item *item = container_of(node, struct item, in_socket);

		if (events & (item->event.events | ALWAYS_REPORTED))
			mark_ready(item);
	}
}

void items_follow(struct socket *socket)
{
	bool in_kernel = socket->file.kind < FILE_LISTENER;

	list_for_each(node, &socket->file.items) {
		struct item *item = container_of(node, struct item, in_socket);
		struct epoll_event event = {item->spent ? EPOLLONESHOT : item->event.events,
					    item->event.data};
		int operation = in_kernel ? EPOLL_CTL_ADD : EPOLL_CTL_DEL;

		if (in_kernel != item->in_kernel || socket->file.kind == FILE_BRIDGED)
			NEXT(epoll_ctl)(item->poller->file.fd, operation, item->fd, &event);
		item->poller->ours += item->in_kernel - in_kernel;
		item->in_kernel = in_kernel;
		list_remove(&item->in_ready);
		if (in_kernel && socket->file.kind != FILE_FRESH)
			drop(item);
		else if (socket->file.kind != FILE_INHERITED)
			mark_ready(item);
	}
}

static struct item *find_item(const struct poller *poller, struct socket *socket, int fd)
{
	list_for_each(node, &socket->file.items) {
		struct item *item = container_of(node, struct item, in_socket);

		if (item->poller == poller && item->fd == fd)
			return item;
	}
	return NULL;
}

static struct item *add_item(struct poller *poller, struct socket *socket, int fd)
{
	struct item *item = malloc(sizeof(*item));

	if (!item)
		return NULL;
	*item = (struct item){.poller = poller,
			      .socket = socket,
			      .fd = fd,
			      .in_kernel = socket->file.kind == FILE_FRESH};
	poller->ours += !item->in_kernel;
	list_append(&poller->file.items, &item->in_poller);
	list_append(&socket->file.items, &item->in_socket);
	return item;
}

static int check_control(const struct item *item, int operation, const struct epoll_event *event)
{
	if (operation != EPOLL_CTL_DEL && !event)
		return -EFAULT;
	if (operation == EPOLL_CTL_ADD) {
		if (event->events & EPOLLEXCLUSIVE && event->events & ~EXCLUSIVE_ALLOWS)
			return -EINVAL;
		return item ? -EEXIST : 0;
	}
	if (operation != EPOLL_CTL_DEL && operation != EPOLL_CTL_MOD)
		return -EINVAL;
	if (operation == EPOLL_CTL_MOD &&
	    (event->events | (item ? item->event.events : 0)) & EPOLLEXCLUSIVE)
		return -EINVAL;
	return item ? 0 : -ENOENT;
}

static int control(int epoll_fd, int operation, struct socket *socket, int fd,
		   struct epoll_event *event)
{
	struct file *file = file_at(epoll_fd);
	struct poller *poller = file && file->kind == FILE_EPOLL ? poller_of(file) : NULL;
	struct item *item;
	int error;

	/* A set that was inherited across exec is new to us. The kernel says whether it is one. */
	if (!poller) {
		if (NEXT(epoll_ctl)(epoll_fd, EPOLL_CTL_DEL, fd, NULL) && errno != ENOENT)
			return -errno;
		poller = epoll_fd < SOCKETS_MAX ? open_poller(epoll_fd) : NULL;
		if (!poller)
			return -ENOMEM;
	}
	item = find_item(poller, socket, fd);
	error = check_control(item, operation, event);
	if (!error && socket->file.kind == FILE_FRESH &&
	    NEXT(epoll_ctl)(epoll_fd, operation, fd, event))
		error = -errno;
	if (error)
		return error;
	if (operation == EPOLL_CTL_DEL) {
		drop(item);
		return 0;
	}
	if (!item && !(item = add_item(poller, socket, fd)))
		return -ENOMEM;
	item->event = *event;
	item->spent = false;
	if (socket->listening)
		listening_engage(socket);
	mark_ready(item);
	return 0;
}

int sockets_epoll_control(int epoll_fd, int operation, int fd, struct epoll_event *event)
{
	struct file *file = call_begin_on(fd);
	int result = SOCKETS_PASS;

	if (!file)
		return result;
	if (file->kind == FILE_EPOLL)
		poller_expose(file);
	else if (operation != EPOLL_CTL_DEL)
		loan_claim(socket_of(file));
	if (file->kind == FILE_FRESH || file->kind >= FILE_LISTENER)
		result = control(epoll_fd, operation, socket_of(file), fd, event);
	call_end();
	return result;
}

/* Claiming a socket drops all of its items, so the walk starts from a list of those not yet seen.
 */
static void take_up_after_fork(struct poller *poller)
{
	struct list *items = &poller->file.items;
	struct list seen;

	poller->forked = false;
	list_init(&seen);
	while (!list_empty(items)) {
		struct item *item = container_of(items->next, struct item, in_poller);

		list_remove(&item->in_poller);
		list_append(&seen, &item->in_poller);
		mark_ready(item);
		loan_claim(item->socket);
	}
	list_for_each(node, &seen) {
		list_remove(node);
		list_append(items, node);
	}
}

static int collect_ours(struct poller *poller, struct epoll_event *events, int capacity)
{
	struct list *last = poller->ready.previous;
	bool more = !list_empty(&poller->ready);
	int count = 0;

	while (more && count < capacity) {
		struct item *item = container_of(poller->ready.next, struct item, in_ready);
		unsigned int happened = events_of(item);

		more = &item->in_ready != last;
		list_remove(&item->in_ready);
		if (!happened)
			continue;
		events[count++] = (struct epoll_event){happened, item->event.data};
		item->spent = item->event.events & EPOLLONESHOT;
		if (!(item->event.events & (EPOLLET | EPOLLONESHOT)))
			list_append(&poller->ready, &item->in_ready);
	}
	set_bell(poller);
	return count;
}

static int collect_kernels(int epoll_fd, struct epoll_event *events, int capacity)
{
	int count = capacity ? NEXT(epoll_wait)(epoll_fd, events, capacity, 0) : 0;

	for (int i = 0; i < count; i++) {
		if (unlikely(events[i].data.u64 == BELL_DATA)) {
			events[i] = events[--count];
			break;
		}
	}
	return count < 0 ? -errno : count;
}

static int collect(struct poller *poller, int epoll_fd, struct epoll_event *events, int capacity)
{
	int count = poller->kernel_first ? 0 : collect_ours(poller, events, capacity);
	int kernels = collect_kernels(epoll_fd, events + count, capacity - count);

	if (kernels < 0)
		return count ? count : kernels;
	count += kernels;
	if (poller->kernel_first)
		count += collect_ours(poller, events + count, capacity - count);
	poller->kernel_first = count == capacity && !poller->kernel_first;
	return count;
}

int sockets_epoll_wait(int epoll_fd, struct epoll_event *events, int capacity, uint64_t timeout_ns,
		       const sigset_t *signals)
{
	struct pollfd kernel[2] = {{.fd = epoll_fd, .events = POLLIN}};
	struct wait wait = {
		.timeout_ns = timeout_ns, .signals = signals, .kernel = kernel, .kernel_count = 1};
	struct file *file;
	int result;

	pthread_testcancel();
	if (!events || capacity <= 0 || (size_t)capacity > INT_MAX / sizeof(*events) ||
	    !(file = call_begin_on(epoll_fd)))
		return SOCKETS_PASS;
	result = file->kind == FILE_EPOLL ? 0 : SOCKETS_PASS;
	if (!result && unlikely(poller_of(file)->forked))
		take_up_after_fork(poller_of(file));
	if (!result && poller_of(file)->ours)
		call_progress();
	while (!result) {
		result = collect(poller_of(file), epoll_fd, events, capacity);
		wait.files = file->bit;
		wait.spin = poller_of(file)->ours;
		if (!result)
			result = timeout_ns ? call_wait(&wait) : -ETIMEDOUT;
	}
	call_end();
	return result == -ETIMEDOUT ? 0 : result;
}
