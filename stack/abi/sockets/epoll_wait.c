/* SPDX-License-Identifier: BSD-3-Clause */
/* epoll_wait() over our items and the kernel's together. */
#include <limits.h>
#include <pthread.h>

#include "stack/abi/sockets/call.h"
#include "stack/abi/sockets/epoll.h"
#include "stack/abi/verbs/channels.h"
#include "stack/base/next.h"

/* Enough for a message and its answer between two streams of this process. */
#define PROGRESS_ROUNDS 4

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
	int count = poller->kernel_first ? 0 : poller_collect(poller, events, capacity);
	int more = count < 0 ? count : collect_kernels(epoll_fd, events + count, capacity - count);

	if (more >= 0 && poller->kernel_first) {
		count = more;
		more = poller_collect(poller, events + count, capacity - count);
	}
	if (more < 0)
		return count ?: more;
	count += more;
	poller->kernel_first = count == capacity && !poller->kernel_first;
	return count;
}

static int wait_with_ours(int epoll_fd, struct epoll_event *events, int capacity, struct wait *wait)
{
	struct file *file;
	int result;

	pthread_testcancel();
	file = call_begin_on(epoll_fd);
	if (!file)
		return SOCKETS_PASS;
	result = file->kind == FILE_EPOLL ? 0 : SOCKETS_PASS;
	if (!result)
		poller_wake(poller_of(file));
	for (int round = 0; round < PROGRESS_ROUNDS && call_progress(); round++)
		continue;
	while (!result) {
		result = collect(poller_of(file), epoll_fd, events, capacity);
		wait->files = file->bit;
		wait->spin = poller_of(file)->ours || channel_kind(epoll_fd) != CHANNEL_NONE;
		wait->may_leave = file_at(epoll_fd) == file;
		if (!result && hub_has_work())
			hub_serve();
		else if (!result)
			result = wait->timeout_ns ? call_wait(wait) : -ETIMEDOUT;
	}
	if (result > 0 && wait->spin && (result > 1 || !wait->deadline_ns))
		adapter_note_events((unsigned int)result);
	call_end();
	return result == -ETIMEDOUT ? 0 : result;
}

/* Returns -ERESTART if only the bell ended it, or if the set has items of ours. */
static int wait_in_kernel(struct file *set, int epoll_fd, struct epoll_event *events, int capacity,
			  struct wait *wait, bool precise)
{
	uint64_t timeout_ns = wait->timeout_ns;
	uint64_t start_ns = timeout_ns && timeout_ns != NEVER ? clock_now_ns() : 0;
	struct timespec timeout = timespec_from_ns(timeout_ns);
	struct passage passage;
	uint64_t spent_ns;
	int count;

	/* With place(): one of the two sees what the other wrote. */
	passage_begin(&passage, set, DIRECTION_IN);
	if (set->needs) {
		passage_end(&passage);
		return -ERESTART;
	}
	if (precise)
		count = NEXT(epoll_pwait2)(epoll_fd, events, capacity, &timeout, wait->signals);
	else
		count = NEXT(epoll_pwait)(
			epoll_fd, events, capacity,
			timeout_ns == NEVER ? -1 : (int)howmany(timeout_ns, MILLISECOND),
			wait->signals);
	passage_end(&passage);
	if (!count || (count = without_bell(events, count)))
		return count;
	spent_ns = start_ns ? clock_now_ns() - start_ns : 0;
	wait->timeout_ns -= MIN(timeout_ns, spent_ns);
	return -ERESTART;
}

int sockets_epoll_wait(int epoll_fd, struct epoll_event *events, int capacity, uint64_t timeout_ns,
		       const sigset_t *signals)
{
	struct pollfd kernel = {.fd = epoll_fd, .events = POLLIN};
	struct wait wait = {
		.timeout_ns = timeout_ns, .signals = signals, .kernel = &kernel, .kernel_count = 1};
	struct file *set = file_at(epoll_fd);
	/* Older kernels lack epoll_pwait2(), so it serves only a program that has called it. */
	bool precise = timeout_ns != NEVER &&
		       (timeout_ns % MILLISECOND || timeout_ns / MILLISECOND > INT_MAX);
	int result = -ERESTART;

	if (!set || capacity <= 0 || (size_t)capacity > INT_MAX / sizeof(*events))
		return SOCKETS_PASS;
	while (result == -ERESTART) {
		if (!load_relaxed(&set->needs) && channel_kind(epoll_fd) == CHANNEL_NONE)
			result = wait_in_kernel(set, epoll_fd, events, capacity, &wait, precise);
		if (result == -ERESTART)
			result = wait_with_ours(epoll_fd, events, capacity, &wait);
	}
	return result;
}
