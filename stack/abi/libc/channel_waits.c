/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/libc/wrapper.h"

#include <string.h>

#include "stack/abi/libc/channel_waits.h"

struct poll_call {
	struct channel_wait wait;
	struct pollfd *entries;
};

struct select_call {
	struct channel_wait wait;
	int limit;
	fd_set **sets;
};

struct epoll_call {
	struct channel_wait wait;
	struct epoll_event *events;
	int capacity;
};

static int serve(struct channel_wait *wait, uint64_t *timeout_ns)
{
	int result;

	if (wait->kind == CHANNEL_NONE)
		return SOCKETS_PASS;
	wait->timeout_ns = *timeout_ns;
	result = channels_wait(wait);
	*timeout_ns = wait->timeout_ns;
	return result ?: SOCKETS_PASS;
}

static int or_error(int result)
{
	return result < 0 ? -errno : result;
}

static int try_poll(struct channel_wait *wait)
{
	return or_error(
		NEXT(poll)(container_of(wait, struct poll_call, wait)->entries, wait->count, 0));
}

int channels_poll(struct pollfd *entries, nfds_t count, uint64_t *timeout_ns,
		  const sigset_t *signals)
{
	struct poll_call call = {
		{.entries = entries, .count = count, .signals = signals, .try_call = try_poll},
		entries};

	for (nfds_t i = 0; count <= CHANNEL_ENTRIES_MAX && i < count; i++)
		call.wait.kind = MAX(call.wait.kind, channel_kind(entries[i].fd));
	return serve(&call.wait, timeout_ns);
}

/* A set may be only as long as its limit needs. It is left alone unless something is ready. */
static int try_select(struct channel_wait *wait)
{
	const struct select_call *call = container_of(wait, struct select_call, wait);
	size_t bytes = howmany(call->limit, NFDBITS) * sizeof(fd_mask);
	fd_set copies[3];
	fd_set *given[3];
	int result;

	for (int i = 0; i < 3; i++)
		given[i] = call->sets[i] ? memcpy(&copies[i], call->sets[i], bytes) : NULL;
	result = NEXT(select)(call->limit, given[0], given[1], given[2], &(struct timeval){0});
	for (int i = 0; result > 0 && i < 3; i++)
		if (given[i])
			memcpy(call->sets[i], given[i], bytes);
	return or_error(result);
}

/* Returns how many descriptors the sets name, and lists them unless `entries` is NULL. */
static nfds_t list_sets(struct select_call *call, struct pollfd *entries)
{
	static const short asked[3] = {POLLIN, POLLOUT, POLLPRI};
	nfds_t count = 0;

	for (int fd = 0; fd < call->limit; fd++) {
		int events = 0;

		for (int i = 0; i < 3; i++)
			if (call->sets[i] && FD_ISSET(fd, call->sets[i]))
				events |= asked[i];
		if (!events)
			continue;
		call->wait.kind = MAX(call->wait.kind, channel_kind(fd));
		if (entries)
			entries[count] = (struct pollfd){.fd = fd, .events = (short)events};
		count++;
	}
	return count;
}

int channels_select(int limit, fd_set *sets[3], uint64_t *timeout_ns, const sigset_t *signals)
{
	struct select_call call = {{.signals = signals, .try_call = try_select},
				   limit <= FD_SETSIZE ? limit : 0,
				   sets};

	call.wait.count = list_sets(&call, NULL);
	if (call.wait.kind == CHANNEL_NONE)
		return SOCKETS_PASS;
	struct pollfd entries[call.wait.count];

	list_sets(&call, entries);
	call.wait.entries = entries;
	return serve(&call.wait, timeout_ns);
}

static int try_epoll(struct channel_wait *wait)
{
	const struct epoll_call *call = container_of(wait, struct epoll_call, wait);

	return or_error(NEXT(epoll_wait)(wait->entries->fd, call->events, call->capacity, 0));
}

int channels_epoll_wait(int fd, struct epoll_event *events, int capacity, uint64_t *timeout_ns,
			const sigset_t *signals)
{
	struct pollfd set = {.fd = fd, .events = POLLIN};
	struct epoll_call call = {
		{channel_kind(fd), &set, 1, signals, .try_call = try_epoll}, events, capacity};

	return serve(&call.wait, timeout_ns);
}
