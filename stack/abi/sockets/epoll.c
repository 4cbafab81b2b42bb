/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/sockets/epoll.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "stack/abi/sockets/call.h"
#include "stack/abi/sockets/moving.h"
#include "stack/base/descriptor.h"
#include "stack/base/next.h"

#define DISARMED ((struct epoll_event){EPOLLONESHOT, {.u64 = BELL_DATA}})
#define ALWAYS_REPORTED (EPOLLERR | EPOLLHUP)

struct item {
	struct poller *poller;
	struct socket *socket;
	int fd;
	struct epoll_event event;
	bool in_kernel;
	bool spent; /* one-shot, and known to have been reported */
	struct list in_poller;
	struct list in_socket;
	struct list in_ready;
};

/* None is freed, since signal handlers close. */
static struct list spare_items = LIST_INITIALIZER(spare_items);

static struct item *item_in_socket(const struct list *node)
{
	return container_of(node, struct item, in_socket);
}

static struct item *item_in_poller(const struct list *node)
{
	return container_of(node, struct item, in_poller);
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
	waiters_wake(poller->file.bit);
	set_bell(poller);
}

static void review(struct item *item)
{
	if (item->poller->exposed && list_linked(&item->in_ready) && !events_of(item)) {
		list_remove(&item->in_ready);
		set_bell(item->poller);
	}
}

void items_review(struct socket *socket)
{
	list_for_each(node, &socket->file.items)
		review(item_in_socket(node));
}

static bool is_shared(const struct item *item)
{
	return item->socket->passed_on && item->poller->holders.others;
}

static bool is_in_the_way(const struct item *item, unsigned int events)
{
	return item->in_kernel && !item->poller->dormant &&
	       (is_shared(item) || (!item->spent && item->event.events & events));
}

/* Returns why the kernel must keep it, or NULL. */
static const char *why_stuck(const struct item *item)
{
	if (is_shared(item))
		return "another process has both it and its epoll set";
	return file_at(item->fd) != &item->socket->file ? "epoll knows it by a closed descriptor"
							: NULL;
}

static void follow_kernel(const struct item *item)
{
	if (item->socket->detour && is_in_the_way(item, EVENTS_OF_BYTES))
		detour_give_up(item->socket->detour, why_stuck(item) ?: "descriptors are short");
}

static bool reread(struct poller *poller);

static void fall_dormant(struct poller *poller)
{
	poller->dormant = true;
	poller->file.needs = NEED_FIRST_USE;
}

void poller_adopt(struct poller *poller)
{
	holders_lose_count(&poller->holders);
	fall_dormant(poller);
}

void poller_wake(struct poller *poller)
{
	if (likely(!poller->dormant))
		return;
	poller->dormant = false;
	poller->file.needs = 0;
	reread(poller);
	list_for_each(node, &poller->file.items) {
		item_in_poller(node)->socket->passed_on = true;
		follow_kernel(item_in_poller(node));
	}
}

void poller_expose(struct poller *poller)
{
	poller_wake(poller);
	poller->exposed = true;
	list_for_each(node, &poller->ready)
		review(container_of(node, struct item, in_ready));
	set_bell(poller);
}

static void place(struct item *item, bool in_kernel)
{
	struct poller *poller = item->poller;

	poller->ours += (unsigned int)(item->in_kernel - in_kernel);
	poller->file.needs = poller->ours ? NEED_SERVICE : poller->dormant ? NEED_FIRST_USE : 0;
	item->in_kernel = in_kernel;
	list_remove(&item->in_ready);
	mark_ready(item);
	set_bell(poller);
}

void pollers_share(void)
{
	list_for_each(node, &all_files) {
		struct file *file = container_of(node, struct file, node);

		if (file->kind == FILE_EPOLL)
			holders_add(&poller_of(file)->holders);
		else
			socket_of(file)->passed_on = true;
	}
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
			place(item_in_poller(entry), true);
		if (!poller_of(file)->exposed)
			fall_dormant(poller_of(file));
	}
}

static void drop(struct item *item)
{
	place(item, true);
	list_remove(&item->in_poller);
	list_remove(&item->in_socket);
	list_append(&spare_items, &item->in_socket);
}

/* The kernel reports errors even for an item that asks for nothing. */
static int tell_kernel(const struct item *item, int operation)
{
	struct epoll_event event = item->spent ? DISARMED : item->event;

	return NEXT(epoll_ctl)(item->poller->file.fd, operation, item->fd, &event);
}

static void give_back(struct item *item)
{
	if (!item->in_kernel)
		tell_kernel(item, EPOLL_CTL_ADD);
	place(item, true);
}

static bool outlives_close(const struct item *item)
{
	return is_shared(item) && !holders_are_gone(&item->poller->holders);
}

/* In the kernel, an item lasts for as long as any process has any descriptor for its socket. */
static void close_item(struct item *item)
{
	struct socket *socket = item->socket;

	if (socket->file.fd >= 0) {
		give_back(item);
		follow_kernel(item);
	} else if (outlives_close(item)) {
		give_back(item);
	} else if (socket->has_met || socket->detour) {
		/* The copies that we and the peer hold must not count. */
		tell_kernel(item, EPOLL_CTL_DEL);
	}
}

void items_forget_descriptor(struct file *file, int fd, bool still_open)
{
	list_for_each(node, &file->items) {
		bool is_set = file->kind == FILE_EPOLL;
		struct item *item = is_set ? item_in_poller(node) : item_in_socket(node);
		bool is_named = !is_set && item->fd == fd;

		if (is_named && still_open)
			close_item(item);
		if (file->fd < 0 || (is_named && !item->in_kernel))
			drop(item);
	}
}

/* What is no longer true, or never was, makes no edge. A set that holds this one gets each edge. */
void items_tell(struct socket *socket, unsigned int events)
{
	list_for_each(node, &socket->file.items) {
		struct item *item = item_in_socket(node);

		if (item->in_kernel || !(events & (item->event.events | ALWAYS_REPORTED)))
			continue;
		if (list_linked(&item->in_ready))
			set_bell(item->poller);
		else if (events & events_of(item))
			mark_ready(item);
	}
}

static bool may_take(const struct item *item)
{
	return !item->poller->dormant && !why_stuck(item) && hang_bell(item->poller);
}

static void take_from_kernel(struct item *item)
{
	if (tell_kernel(item, EPOLL_CTL_DEL))
		drop(item);
	else
		place(item, false);
}

/* A one-shot item may fire in the kernel at any moment, so it is taken only as it is armed. */
void items_follow(struct socket *socket, bool attended)
{
	list_for_each(node, &socket->file.items) {
		struct item *item = item_in_socket(node);

		if (!attended)
			give_back(item);
		else if (item->in_kernel && !(item->event.events & EPOLLONESHOT) && may_take(item))
			take_from_kernel(item);
	}
}

bool items_want_urgent_data(const struct socket *socket)
{
	list_for_each(node, &socket->file.items)
		if (item_in_socket(node)->event.events & EPOLLPRI)
			return true;
	return false;
}

bool items_in_kernel(const struct socket *socket, unsigned int events)
{
	list_for_each(node, &socket->file.items)
		if (is_in_the_way(item_in_socket(node), events))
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

/* A set that was made past the C library is new to us. */
static struct item *add_item(int epoll_fd, struct socket *socket, int fd)
{
	struct file *set = sockets_kind(epoll_fd) == FILE_EPOLL ? file_at(epoll_fd)
								: file_open(FILE_EPOLL, epoll_fd);
	struct item *item;

	if (set && !list_empty(&spare_items)) {
		item = item_in_socket(spare_items.previous);
		list_remove(&item->in_socket);
	} else if (!set || !(item = malloc(sizeof(*item)))) {
		return NULL;
	}
	*item = (struct item){
		.poller = poller_of(set), .socket = socket, .fd = fd, .in_kernel = true};
	list_append(&set->items, &item->in_poller);
	list_append(&socket->file.items, &item->in_socket);
	return item;
}

static uint64_t field_of(const char *line, const char *name, int base)
{
	const char *found = strstr(line, name);

	return found ? strtoull(found + strlen(name), NULL, base) : UINT64_MAX;
}

/* Learns which one-shot items have fired, and what other processes have added or changed. */
static bool reread(struct poller *poller)
{
	char line[160];
	FILE *listing;

	snprintf(line, sizeof(line), "/proc/thread-self/fdinfo/%d", poller->file.fd);
	listing = fopen(line, "re");
	while (listing && fgets(line, sizeof(line), listing)) {
		int fd = (int)field_of(line, "tfd:", 10);
		struct epoll_event event = {(uint32_t)field_of(line, "events:", 16),
					    {.u64 = field_of(line, "data:", 16)}};
		uint64_t identity = field_of(line, " ino:", 16);
		struct file *file = file_at(fd);
		struct socket *socket;
		struct item *item;

		/* Another program may have known it by another number. */
		if (!file || tcp_identity(fd) != identity)
			file = holders_are_counted(&poller->holders) ? NULL
								     : file_of_socket(identity);
		if (!file || file->kind != FILE_STREAM)
			continue;
		socket = socket_of(file);
		item = find_item(&poller->file, socket, fd)
			       ?: add_item(poller->file.fd, socket, fd);
		if (item && item->in_kernel) {
			item->event = event;
			item->spent = !(event.events & EPOLLERR) || event.data.u64 == BELL_DATA;
		}
	}
	return listing && !NEXT(fclose)(listing);
}

static void see_who_shares(struct poller *poller)
{
	if (poller->holders.others && holders_are_gone(&poller->holders) && reread(poller))
		poller->holders.others = false;
}

/* Most one-shot items are soon armed again, so the kernel is asked only when a move has waited. */
const char *items_find_hindrance(struct socket *socket)
{
	const char *hindrance = NULL;

	list_for_each(node, &socket->file.items) {
		struct item *item = item_in_socket(node);

		if (!is_in_the_way(item, EVENTS_OF_BYTES))
			continue;
		if (is_shared(item))
			see_who_shares(item->poller);
		else if (socket->file.needs & NEED_SERVICE && item->event.events & EPOLLONESHOT)
			reread(item->poller);
		hindrance = hindrance ?: why_stuck(item);
	}
	return hindrance;
}

static int control_ours(struct item *item, int operation, const struct epoll_event *event)
{
	if (operation == EPOLL_CTL_DEL) {
		drop(item);
		return 0;
	}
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
static bool add_as_ours(struct poller *poller, struct socket *socket, int fd,
			const struct epoll_event *event)
{
	struct item *item = event->events & EPOLLEXCLUSIVE || poller->bell < 0
				    ? NULL
				    : add_item(poller->file.fd, socket, fd);

	if (item) {
		item->event = *event;
		place(item, false);
	}
	return item;
}

static int control(int epoll_fd, int operation, struct socket *socket, int fd,
		   struct epoll_event *event)
{
	struct poller *poller =
		sockets_kind(epoll_fd) == FILE_EPOLL ? poller_of(file_at(epoll_fd)) : NULL;
	struct item *item = find_item(file_at(epoll_fd), socket, fd);
	bool takes = socket->file.needs & NEED_SERVICE && operation != EPOLL_CTL_DEL;
	bool disarms;

	if (item && !item->in_kernel)
		return control_ours(item, operation, event);
	if (takes && poller && socket->passed_on)
		see_who_shares(poller);
	takes = takes &&
		(!poller || may_take(&(struct item){.poller = poller, .socket = socket, .fd = fd}));
	if (takes && poller && !item && operation == EPOLL_CTL_ADD &&
	    !find_item(&poller->file, socket, fd) && add_as_ours(poller, socket, fd, event))
		return 0;
	/* No event of the kernel's may slip out before a one-shot item is taken. */
	disarms = takes && poller && event->events & EPOLLONESHOT &&
		  !(event->events & EPOLLEXCLUSIVE);
	if (NEXT(epoll_ctl)(epoll_fd, operation, fd, disarms ? &DISARMED : event))
		return -errno;
	if (operation == EPOLL_CTL_DEL) {
		if (item)
			drop(item);
		return 0;
	}
	item = find_item(file_at(epoll_fd), socket, fd) ?: add_item(epoll_fd, socket, fd);
	if (!item) {
		NEXT(epoll_ctl)(epoll_fd, EPOLL_CTL_DEL, fd, NULL);
		return -ENOMEM;
	}
	item->event = *event;
	item->spent = false;
	if (takes && may_take(item))
		take_from_kernel(item);
	else if (socket->file.needs & NEED_SERVICE)
		follow_kernel(item);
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
	if (sockets_kind(epoll_fd) == FILE_EPOLL && operation != EPOLL_CTL_DEL)
		poller_wake(poller_of(file_at(epoll_fd)));
	if (item && !item->in_kernel) {
		/* If the descriptor was closed unseen, the next read or write finds that out. */
		result = control_ours(item, operation, event);
	} else if (file->kind == FILE_EPOLL) {
		poller_expose(poller_of(file));
	} else if (socket_check(socket, fd)) {
		socket->waited |= operation != EPOLL_CTL_DEL;
		if (operation != EPOLL_CTL_DEL && socket_is_used_by_wait(socket, event->events))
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

int poller_collect(struct poller *poller, struct epoll_event *events, int capacity)
{
	struct list *last = poller->ready.previous;
	bool more = !list_empty(&poller->ready);
	int count = 0;

	while (more && count < capacity) {
		struct item *item = container_of(poller->ready.next, struct item, in_ready);
		unsigned int happened = events_of(item);

		if (happened &&
		    (!events || !guarded_copy(&events[count],
					      &(struct epoll_event){happened, item->event.data},
					      sizeof(*events))))
			return count ?: -EFAULT;
		more = &item->in_ready != last;
		list_remove(&item->in_ready);
		if (!happened)
			continue;
		count++;
		item->spent = item->event.events & EPOLLONESHOT;
		if (!(item->event.events & (EPOLLET | EPOLLONESHOT)))
			list_append(&poller->ready, &item->in_ready);
	}
	set_bell(poller);
	return count;
}
