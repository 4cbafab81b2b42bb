/* SPDX-License-Identifier: BSD-3-Clause */
/* poll() and select() over streams that have a detour, and the kernel's descriptors together. */
#include <pthread.h>
#include <sys/select.h>
#include <unistd.h>

#include "stack/abi/sockets/call.h"
#include "stack/abi/sockets/epoll.h"
#include "stack/abi/sockets/moving.h"
#include "stack/abi/verbs/channels.h"
#include "stack/base/next.h"

/* Up to this many descriptors need no allocation. */
#define FEW 32

static struct detour *detour_at(int fd)
{
	struct file *file = sockets_kind(fd) == FILE_STREAM ? file_at(fd) : NULL;

	return file && file->needs & NEED_SERVICE ? socket_of(file)->detour : NULL;
}

/* A call that will not wait must see all that has been done by now. */
static void prepare(const struct pollfd *entries, nfds_t count, bool waits)
{
	for (const struct pollfd *entry = entries; entry < entries + count; entry++) {
		struct file *file = file_at(entry->fd);

		if (!file || file->kind == FILE_EPOLL)
			continue;
		file->references++;
		socket_engage(socket_of(file));
		if (!waits && socket_check(socket_of(file), entry->fd) && detour_at(entry->fd))
			detour_catch_up(detour_at(entry->fd), 1);
		file_release(file);
	}
	call_progress();
}

/* Fills in the events of ours, and lists the others in `wait`. Returns how many of ours have any.
 */
static int sort_out(struct pollfd *entries, nfds_t count, struct wait *wait)
{
	int ready = 0;

	wait->kernel_count = 0;
	for (struct pollfd *entry = entries; entry < entries + count; entry++) {
		struct file *file = file_at(entry->fd);
		struct detour *detour = detour_at(entry->fd);
		unsigned int asked = (unsigned short)entry->events;

		entry->revents = 0;
		if (file)
			wait->files |= file->bit;
		if (detour) {
			entry->revents = (short)(detour_events(detour, asked) &
						 (asked | POLLERR | POLLHUP | POLLNVAL));
			ready += entry->revents != 0;
			wait->spin = true;
		} else if (entry->fd >= 0) {
			if (unlikely(file && file->kind == FILE_EPOLL))
				poller_expose(poller_of(file));
			wait->kernel[wait->kernel_count++] = *entry;
			wait->spin |= channel_kind(entry->fd) != CHANNEL_NONE;
		}
	}
	return ready;
}

static int ask_kernel(struct pollfd *entries, nfds_t count, const struct wait *wait)
{
	int ready = wait->kernel_count ? NEXT(poll)(wait->kernel, wait->kernel_count, 0) : 0;
	const struct pollfd *answer = wait->kernel;

	if (ready <= 0)
		return ready && errno != EINTR ? -errno : 0;
	for (struct pollfd *entry = entries; entry < entries + count; entry++)
		if (entry->fd >= 0 && !detour_at(entry->fd))
			entry->revents = answer++->revents;
	return ready;
}

/* `wait->kernel` has room for WAIT_FDS_ADDED more than `count`. */
static int poll_until_ready(struct pollfd *entries, nfds_t count, struct wait *wait)
{
	int result;

	do {
		int ours = sort_out(entries, count, wait);

		result = ask_kernel(entries, count, wait);
		if (result >= 0)
			result += ours;
		if (!result && hub_has_work())
			hub_serve();
		else if (!result)
			result = call_wait(wait);
	} while (!result);
	if (result > 0 && wait->spin && (result > 1 || !wait->deadline_ns))
		adapter_note_events((unsigned int)result);
	return result == -ETIMEDOUT ? 0 : result;
}

/* It also notes that the program's waits for this descriptor are seen. */
static bool concerns_us(int fd)
{
	struct file *file = file_at(fd);

	if (!file)
		return false;
	if (sockets_kind(fd) == FILE_EPOLL)
		poller_of(file)->exposed = true;
	else
		store_relaxed(&socket_of(file)->waited, true);
	return file->needs & (NEED_FIRST_USE | NEED_SERVICE);
}

int sockets_poll(struct pollfd *entries, nfds_t count, uint64_t timeout_ns, const sigset_t *signals)
{
	struct wait wait = {.timeout_ns = timeout_ns, .signals = signals};
	struct pollfd few[FEW + WAIT_FDS_ADDED];
	bool ours = false;
	int result;

	if (count > SOCKETS_MAX || !entries)
		return SOCKETS_PASS;
	for (nfds_t i = 0; i < count; i++)
		ours |= concerns_us(entries[i].fd);
	if (!ours)
		return SOCKETS_PASS;
	pthread_testcancel();
	if (!call_begin())
		return SOCKETS_PASS;
	prepare(entries, count, timeout_ns);
	wait.kernel =
		count <= FEW ? few : call_scratch((count + WAIT_FDS_ADDED) * sizeof(*entries));
	result = wait.kernel ? poll_until_ready(entries, count, &wait) : -ENOMEM;
	call_end();
	return result;
}

/* select() in poll()'s terms: what each of its sets asks, and what counts as an answer. */
static const short asked[3] = {POLLIN, POLLOUT, POLLPRI};
static const short answered[3] = {POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI};

/* A set may be longer than an fd_set, so the FD_ macros would not do. */
static unsigned long *word_of(fd_set *set, int fd)
{
	return (unsigned long *)set + fd / NFDBITS;
}

static unsigned long bit_of(int fd)
{
	return 1UL << fd % NFDBITS;
}

/* Returns how many descriptors the sets name, and lists them unless there is no room. */
static nfds_t list_sets(int limit, fd_set *sets[3], struct pollfd *entries, nfds_t room, bool *ours)
{
	nfds_t count = 0;

	for (int base = 0; base < limit; base += NFDBITS) {
		unsigned long words[3];
		unsigned long any = 0;

		for (int set = 0; set < 3; set++)
			any |= words[set] = sets[set] ? *word_of(sets[set], base) : 0;
		for (; any && base + __builtin_ctzl(any) < limit; any &= any - 1, count++) {
			struct pollfd entry = {.fd = base + __builtin_ctzl(any)};

			*ours |= concerns_us(entry.fd);
			for (int set = 0; set < 3; set++)
				if (words[set] & bit_of(entry.fd))
					entry.events = (short)(entry.events | asked[set]);
			if (count < room)
				entries[count] = entry;
		}
	}
	return count;
}

static bool is_answered(const struct pollfd *entry, int set)
{
	return entry->events & asked[set] && entry->revents & answered[set];
}

/* Returns the number of bits to set. A hang-up that select() does not show is waited on no more. */
static int count_answers(struct pollfd *entries, nfds_t count)
{
	int answers = 0;

	for (struct pollfd *entry = entries; entry < entries + count; entry++) {
		int bits = is_answered(entry, 0) + is_answered(entry, 1) + is_answered(entry, 2);

		if (entry->revents & POLLNVAL)
			return -EBADF;
		if (entry->revents && !bits)
			entry->fd = ~entry->fd;
		answers += bits;
	}
	return answers;
}

static void store_answers(const struct pollfd *entries, nfds_t count, fd_set *sets[3])
{
	for (const struct pollfd *entry = entries; entry < entries + count; entry++) {
		int fd = entry->fd < 0 ? ~entry->fd : entry->fd;

		for (int set = 0; set < 3; set++)
			if (sets[set] && !is_answered(entry, set))
				*word_of(sets[set], fd) &= ~bit_of(fd);
	}
}

int sockets_select(int limit, fd_set *sets[3], uint64_t timeout_ns, const sigset_t *signals)
{
	struct wait wait = {.timeout_ns = timeout_ns, .signals = signals};
	struct pollfd few[2 * FEW + WAIT_FDS_ADDED];
	struct pollfd *entries = few;
	bool ours = false;
	nfds_t count;
	int result;

	/* Some programs pass their limit on open files with a plain fd_set, and the kernel lets
	 * them. */
	if (unlikely(limit > FD_SETSIZE) && limit >= getdtablesize())
		limit = MIN(limit, MAX(FD_SETSIZE, load_relaxed(&sockets_highest) + 1));
	count = list_sets(limit, sets, few, FEW, &ours);
	if (!ours)
		return SOCKETS_PASS;
	pthread_testcancel();
	if (!call_begin())
		return SOCKETS_PASS;
	if (count > FEW &&
	    (entries = call_scratch((2 * count + WAIT_FDS_ADDED) * sizeof(*entries))))
		list_sets(limit, sets, entries, count, &ours);
	prepare(entries, entries ? count : 0, timeout_ns);
	wait.kernel = entries ? entries + count : NULL;
	do {
		result = entries ? poll_until_ready(entries, count, &wait) : -ENOMEM;
	} while (result > 0 && !(result = count_answers(entries, count)));
	if (result >= 0)
		store_answers(entries, count, sets);
	call_end();
	return result;
}
