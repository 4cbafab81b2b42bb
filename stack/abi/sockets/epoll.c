/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/sockets/epoll.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "stack/abi/sockets/call.h"
#include "stack/abi/sockets/moving.h"
#include "stack/abi/verbs/channels.h"
#include "stack/base/clock.h"
#include "stack/base/descriptor.h"
#include "stack/base/next.h"

/* The bell's events are known by this, and kept from the program. */
#define BELL_DATA UINT64_C(0x75726f6365be11ed)
/* Enough for a message and its answer between two streams of this process. */
#define PROGRESS_ROUNDS 4
#define ALWAYS_REPORTED (EPOLLERR | EPOLLHUP)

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

static struct item *item_in_socket(const struct list *node)
{
	return container_of(node, struct item, in_socket);
}

void poller_init(struct poller *poller)
{
	poller->file.needs = 0;
	list_init(&poller->ready);
	poller->bell = -1;
}

/* The bell is for those who wait in the kernel: on the set itself, or since before it had ours. */
static void set_bell(struct poller *poller)
{
	bool rings = !list_empty(&poller->ready) &&
		     (poller->exposed || poller->file.in_kernel[DIRECTION_IN]);
	eventfd_t ignored;

	if (likely(!rings && !poller->rung))
		return;
	poller->rung = rings;
	if (rings)
		eventfd_write(poller->bell, 1);
	else
		eventfd_read(poller->bell, &ignored);
}

static bool hang_bell(struct poller *poller)
{
	struct epoll_event event = {.events = EPOLLIN, .data.u64 = BELL_DATA};

	if (poller->bell >= 0)
		return true;
	poller->bell = descriptor_keep(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (!NEXT(epoll_ctl)(poller->file.fd, EPOLL_CTL_ADD, poller->bell, &event))
		return true;
	descriptor_close(poller->bell);
	poller->bell = -1;
	return false;
}

static unsigned int events_of(struct item *item)
{
	unsigned int asked = item->event.events & (EVENTS_ALL | POLLRDBAND | POLLWRBAND);

	return item->spent ? 0
			   : detour_events(item->socket->detour, asked) & (asked | ALWAYS_REPORTED);
}

static void mark_ready(struct item *item)
{
	struct poller *poller = item->poller;

	if (list_linked(&item->in_ready) || item->in_kernel || item->spent)
		return;
	/* Whoever waits on the set itself takes its readiness at its word. */
	if (unlikely(poller->exposed) && !events_of(item))
		return;
	list_append(&poller->ready, &item->in_ready);
	call_wake(poller->file.bit);
	set_bell(poller);
}

void poller_expose(struct poller *poller)
{
	poller->exposed = true;
	list_for_each(node, &poller->ready)
		if (!events_of(container_of(node, struct item, in_ready)))
			list_remove(node);
	set_bell(poller);
}

static void place(struct item *item, bool in_kernel)
{
	struct poller *poller = item->poller;

	poller->ours += (unsigned int)(item->in_kernel - in_kernel);
	poller->file.needs = poller->ours ? NEED_SERVICE : 0;
	item->in_kernel = in_kernel;
	list_remove(&item->in_ready);
	mark_ready(item);
	set_bell(poller);
}

/* The set is the parent's too, who gives it back whatever is still ours. */
void pollers_forget(void)
{
	list_for_each(node, &all_files) {
		struct file *file = container_of(node, struct file, node);

		if (file->kind != FILE_EPOLL)
			continue;
		poller_of(file)->bell = -1;
		poller_of(file)->rung = false;
		list_for_each(entry, &file->items)
			if (!container_of(entry, struct item, in_poller)->in_kernel)
				place(container_of(entry, struct item, in_poller), true);
	}
}

static void drop(struct item *item)
{
	place(item, true);
	list_remove(&item->in_poller);
	list_remove(&item->in_socket);
	free(item);
}

static int tell_kernel(const struct item *item, int operation)
{
	struct epoll_event event = {item->spent ? EPOLLONESHOT : item->event.events,
				    item->event.data};

	return NEXT(epoll_ctl)(item->poller->file.fd, operation, item->fd, &event);
}

void items_forget_descriptor(struct file *file, int fd, bool still_open)
{
	list_for_each(node, &file->items) {
		struct item *item = file->kind == FILE_EPOLL
					    ? container_of(node, struct item, in_poller)
					    : item_in_socket(node);

		/* A copy that we or the peer still hold would keep it in the kernel's set. */
		if (file->kind != FILE_EPOLL && file->fd < 0 && item->fd == fd && still_open &&
		    (item->socket->has_met || item->socket->detour))
			tell_kernel(item, EPOLL_CTL_DEL);
		if (file->fd < 0 ||
		    (file->kind != FILE_EPOLL && item->fd == fd && !item->in_kernel))
			drop(item);
	}
}

/* What is no longer true, or never was, makes no edge. */
void items_tell(struct socket *socket, unsigned int events)
{
	list_for_each(node, &socket->file.items) {
		struct item *item = item_in_socket(node);

		if (!item->in_kernel && !list_linked(&item->in_ready) &&
		    events & (item->event.events | ALWAYS_REPORTED) && events & events_of(item))
			mark_ready(item);
	}
}

static void take_from_kernel(struct item *item)
{
	if (file_at(item->fd) != &item->socket->file || !hang_bell(item->poller))
		return;
	if (tell_kernel(item, EPOLL_CTL_DEL))
		drop(item);
	else
		place(item, false);
}

/* Only the kernel knows whether a one-shot item has fired, so that is taken when it is armed. */
void items_follow(struct socket *socket, bool attended)
{
	list_for_each(node, &socket->file.items) {
		struct item *item = item_in_socket(node);

		if (attended && item->in_kernel && !(item->event.events & EPOLLONESHOT)) {
			take_from_kernel(item);
		} else if (!attended && !item->in_kernel) {
			tell_kernel(item, EPOLL_CTL_ADD);
			place(item, true);
		}
	}
}

bool items_in_kernel(const struct socket *socket)
{
	list_for_each(node, &socket->file.items)
		if (item_in_socket(node)->in_kernel)
			return true;
	return false;
}

static struct item *find_item(const struct file *set, struct socket *socket, int fd)
{
	list_for_each(node, &socket->file.items)
		if (&item_in_socket(node)->poller->file == set && item_in_socket(node)->fd == fd)
			return item_in_socket(node);
	return NULL;
}

/* A set that was inherited across exec, or made past the C library, is new to us. */
static struct item *add_item(int epoll_fd, struct socket *socket, int fd)
{
	struct file *set = sockets_kind(epoll_fd) == FILE_EPOLL ? file_at(epoll_fd)
								: file_open(FILE_EPOLL, epoll_fd);
	struct item *item = set ? malloc(sizeof(*item)) : NULL;

	if (!item)
		return NULL;
	*item = (struct item){
		.poller = poller_of(set), .socket = socket, .fd = fd, .in_kernel = true};
	list_append(&set->items, &item->in_poller);
	list_append(&socket->file.items, &item->in_socket);
	return item;
}

static int control_ours(struct item *item, int operation, const struct epoll_event *event)
{
	if (operation == EPOLL_CTL_DEL) {
		drop(item);
		return 0;
	}
	if (!event)
		return -EFAULT;
	if (operation == EPOLL_CTL_ADD)
		return -EEXIST;
	if (operation != EPOLL_CTL_MOD || (event->events | item->event.events) & EPOLLEXCLUSIVE)
		return -EINVAL;
	item->event = *event;
	item->spent = false;
	mark_ready(item);
	return 0;
}

/*
 * Event loops add and remove a stream for each request. The bell shows that the set is sound, so
 * the kernel has nothing to say about this.
 */
static bool add_as_ours(int epoll_fd, struct socket *socket, int fd,
			const struct epoll_event *event)
{
	struct item *item;

	if (!(socket->file.needs & NEED_SERVICE) || !event || event->events & EPOLLEXCLUSIVE ||
	    sockets_kind(epoll_fd) != FILE_EPOLL || poller_of(file_at(epoll_fd))->bell < 0 ||
	    !(item = add_item(epoll_fd, socket, fd)))
		return false;
	item->event = *event;
	place(item, false);
	return true;
}

static int control(int epoll_fd, int operation, struct socket *socket, int fd,
		   struct epoll_event *event)
{
	struct item *item = find_item(file_at(epoll_fd), socket, fd);
	struct epoll_event disarmed = {.events = EPOLLONESHOT};
	/* No event of the kernel's may slip out before a one-shot item is taken. */
	bool disarms = socket->file.needs & NEED_SERVICE && event && event->events & EPOLLONESHOT &&
		       !(event->events & EPOLLEXCLUSIVE);

	if (item && !item->in_kernel)
		return control_ours(item, operation, event);
	if (!item && operation == EPOLL_CTL_ADD && add_as_ours(epoll_fd, socket, fd, event))
		return 0;
	disarmed.data = disarms ? event->data : disarmed.data;
	if (NEXT(epoll_ctl)(epoll_fd, operation, fd, disarms ? &disarmed : event))
		return -errno;
	if (operation == EPOLL_CTL_DEL) {
		if (item)
			drop(item);
		return 0;
	}
	item = item ?: add_item(epoll_fd, socket, fd);
	if (item) {
		item->event = *event;
		item->spent = false;
		if (socket->file.needs & NEED_SERVICE)
			take_from_kernel(item);
	} else {
		socket->pinned = true;
		socket_settle(socket, socket->reason = "memory is short");
	}
	item = find_item(file_at(epoll_fd), socket, fd);
	if (disarms && (!item || item->in_kernel))
		NEXT(epoll_ctl)(epoll_fd, EPOLL_CTL_MOD, fd, event);
	return 0;
}

int sockets_epoll_control(int epoll_fd, int operation, int fd, struct epoll_event *event)
{
	struct file *file = call_begin_on(fd);
	int result = SOCKETS_PASS;
	struct socket *socket;
	struct item *item;

	if (!file)
		return result;
	socket = socket_of(file);
	item = file->kind == FILE_STREAM && operation != EPOLL_CTL_ADD
		       ? find_item(file_at(epoll_fd), socket, fd)
		       : NULL;
	if (item && !item->in_kernel) {
		/* If the descriptor was closed unseen, the next read or write finds that out. */
		result = control_ours(item, operation, event);
	} else if (file->kind == FILE_EPOLL) {
		poller_expose(poller_of(file));
	} else if (socket_check(socket, fd)) {
		socket->waited |= operation != EPOLL_CTL_DEL;
		if (operation != EPOLL_CTL_DEL)
			socket_engage(socket);
		if (file->kind == FILE_STREAM && file_at(fd) == file)
			result = control(epoll_fd, operation, socket, fd, event);
	}
	/* A direction that had to wait for this item can now move. */
	if (!result && file->needs & NEED_SERVICE)
		detour_tell(socket->detour, POLLMSG);
	call_end();
	return result;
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

static int without_bell(struct epoll_event *events, int count)
{
	for (int i = 0; i < count; i++)
		if (unlikely(events[i].data.u64 == BELL_DATA))
			events[i--] = events[--count];
	return count < 0 ? -errno : count;
}

static int collect_kernels(int epoll_fd, struct epoll_event *events, int capacity)
{
	return capacity ? without_bell(events, NEXT(epoll_wait)(epoll_fd, events, capacity, 0)) : 0;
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

static int wait_with_ours(int epoll_fd, struct epoll_event *events, int capacity,
			  uint64_t timeout_ns, const sigset_t *signals)
{
	struct pollfd kernel = {.fd = epoll_fd, .events = POLLIN};
	struct wait wait = {
		.timeout_ns = timeout_ns, .signals = signals, .kernel = &kernel, .kernel_count = 1};
	struct file *file;
	int result;

	pthread_testcancel();
	file = call_begin_on(epoll_fd);
	if (!file)
		return SOCKETS_PASS;
	result = file->kind == FILE_EPOLL ? 0 : SOCKETS_PASS;
	for (int round = 0; round < PROGRESS_ROUNDS && call_progress(); round++)
		continue;
	while (!result) {
		result = collect(poller_of(file), epoll_fd, events, capacity);
		wait.files = file->bit;
		wait.spin = poller_of(file)->ours || channel_kind(epoll_fd) != CHANNEL_NONE;
		if (!result && hub_has_work())
			hub_serve();
		else if (!result)
			result = timeout_ns ? call_wait(&wait) : -ETIMEDOUT;
	}
	if (result > 0 && wait.spin && (result > 1 || !wait.deadline_ns))
		adapter_note_events((unsigned int)result);
	call_end();
	return result == -ETIMEDOUT ? 0 : result;
}

/* Returns -EAGAIN if only the bell ended it, or if the set has items of ours. */
static int wait_in_kernel(struct file *set, int epoll_fd, struct epoll_event *events, int capacity,
			  uint64_t timeout_ns, const sigset_t *signals)
{
	struct timespec timeout = timespec_from_ns(timeout_ns);
	int count;

	/* Sequentially consistent, with place(): one of the two sees what the other wrote. */
	set->in_kernel[DIRECTION_IN]++;
	if (set->needs) {
		set->in_kernel[DIRECTION_IN]--;
		return -EAGAIN;
	}
	if (timeout_ns == NEVER ||
	    (timeout_ns % MILLISECOND == 0 && timeout.tv_sec < INT_MAX / 1000))
		count = NEXT(epoll_pwait)(
			epoll_fd, events, capacity,
			timeout_ns == NEVER ? -1 : (int)(timeout_ns / MILLISECOND), signals);
	else
		count = NEXT(epoll_pwait2)(epoll_fd, events, capacity, &timeout, signals);
	set->in_kernel[DIRECTION_IN]--;
	return count ? without_bell(events, count) ?: -EAGAIN : 0;
}

int sockets_epoll_wait(int epoll_fd, struct epoll_event *events, int capacity, uint64_t timeout_ns,
		       const sigset_t *signals)
{
	struct file *set = file_at(epoll_fd);
	bool counts_down = timeout_ns && timeout_ns != NEVER;
	uint64_t start_ns;
	int result;

	if (!set || !events || capacity <= 0 || (size_t)capacity > INT_MAX / sizeof(*events))
		return SOCKETS_PASS;
	if (!load_relaxed(&set->needs) && channel_kind(epoll_fd) == CHANNEL_NONE) {
		start_ns = counts_down ? clock_now_ns() : 0;
		result = wait_in_kernel(set, epoll_fd, events, capacity, timeout_ns, signals);
		if (result != -EAGAIN)
			return result;
		if (counts_down)
			timeout_ns -= MIN(timeout_ns, clock_now_ns() - start_ns);
	}
	return wait_with_ours(epoll_fd, events, capacity, timeout_ns, signals);
}
