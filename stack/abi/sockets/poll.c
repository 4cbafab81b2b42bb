/* SPDX-License-Identifier: BSD-3-Clause */
/* poll() and select() over streams that have a detour, and the kernel's descriptors together. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/select.h>

#include "stack/abi/sockets/call.h"
#include "stack/abi/sockets/epoll.h"
#include "stack/abi/sockets/moving.h"
#include "stack/abi/verbs/channels.h"
#include "stack/base/next.h"

/* Up to this many descriptors need no allocation. */
#define FEW 32

/* What a look at a call's descriptors can find, beside their needs. */
#define FOUND_STREAM (NEED_SERVICE << 1)
#define FOUND_OTHER (NEED_SERVICE << 2) /* something for which the kernel's wait will not do */

struct polling {
	struct pollfd *entries;
	nfds_t count;
	fd_set **sets; /* select()'s, for which `entries` stand; or NULL */
	int limit;
	unsigned int found;
	struct wait wait;
	atomic_uint *
		*counted; /* the `in_kernel` of each direction that the kernel is asked about */
	size_t counted_count;
	void *memory;
};

static struct detour *detour_at(int fd)
{
	struct file *file = sockets_kind(fd) == FILE_STREAM ? file_at(fd) : NULL;

	return file && file->needs & NEED_SERVICE ? socket_of(file)->detour : NULL;
}

static bool is_barred(const struct pollfd *entry)
{
	return sockets_kind(entry->fd) == FILE_STREAM && entry->events & EVENTS_OF_BYTES &&
	       socket_of(file_at(entry->fd))->barred_ns;
}

/* One that asks for urgent data alone would not be woken by the stream's being busy. */
static bool wants_waking(const struct pollfd *entry)
{
	return sockets_kind(entry->fd) == FILE_STREAM &&
	       (entry->events & (EVENTS_IN | POLLPRI)) == POLLPRI &&
	       !socket_of(file_at(entry->fd))->hopeless;
}

/* A call that will not wait must see all that has been done by now. */
static void prepare(const struct pollfd *entries, nfds_t count, bool waits)
{
	for (const struct pollfd *entry = entries; entry < entries + count; entry++) {
		struct file *file = file_at(entry->fd);

		if (!file || file->kind == FILE_EPOLL)
			continue;
		file->references++;
		if (socket_is_used_by_wait(socket_of(file), (unsigned short)entry->events))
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
	wait->spin = wait->naps = wait->wants_waking = false;
	wait->may_leave = true;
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
		} else if (is_barred(entry)) {
			wait->naps = true;
		} else if (entry->fd >= 0) {
			if (unlikely(file && file->kind == FILE_EPOLL))
				poller_expose(poller_of(file));
			wait->may_leave &= !file || !(file->needs & NEED_SERVICE);
			wait->wants_waking |= wants_waking(entry);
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
		if (entry->fd >= 0 && !detour_at(entry->fd) && !is_barred(entry))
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
		/* Unlike poll(), select() takes more descriptors than the limit on open files. */
		if (unlikely(result == -EINVAL) && wait->may_leave && !wait->spin)
			return -ERESTART;
		if (result >= 0)
			result += ours;
		if (!result && hub_has_work())
			hub_serve();
		else if (!result)
			result = call_wait(wait);
		if (unlikely(!result && wait->naps))
			prepare(entries, count, true);
	} while (!result);
	if (result > 0 && wait->spin && (result > 1 || !wait->deadline_ns))
		adapter_note_events((unsigned int)result);
	return result == -ETIMEDOUT ? 0 : result;
}

/* It also notes that the program's waits for this descriptor are seen. */
static unsigned int survey(const struct pollfd *entry)
{
	struct file *file = file_at(entry->fd);
	enum file_kind kind = sockets_kind(entry->fd);
	unsigned int found;

	if (!file)
		return channel_kind(entry->fd) != CHANNEL_NONE ? FOUND_OTHER : 0;
	found = file->needs & (NEED_FIRST_USE | NEED_SERVICE);
	if (kind == FILE_EPOLL) {
		poller_of(file)->exposed = true;
		return found;
	}
	store_relaxed(&socket_of(file)->waited, true);
	if (!socket_is_used_by_wait(socket_of(file), (unsigned short)entry->events))
		found &= NEED_SERVICE;
	return found | (kind == FILE_STREAM ? FOUND_STREAM : 0) |
	       (wants_waking(entry) ? FOUND_OTHER : 0);
}

static bool concerns_us(const struct polling *polling)
{
	return polling->found & (NEED_FIRST_USE | NEED_SERVICE) ||
	       (polling->found & FOUND_STREAM && polling->wait.timeout_ns);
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
static nfds_t list_sets(struct polling *polling, nfds_t room)
{
	fd_set **sets = polling->sets;
	int limit = polling->limit;
	nfds_t count = 0;

	for (int base = 0; base < limit; base += NFDBITS) {
		unsigned long words[3];
		unsigned long any = 0;

		for (int set = 0; set < 3; set++)
			any |= words[set] = sets[set] ? *word_of(sets[set], base) : 0;
		for (; any && base + __builtin_ctzl(any) < limit; any &= any - 1, count++) {
			struct pollfd entry = {.fd = base + __builtin_ctzl(any)};

			for (int set = 0; set < 3; set++)
				if (words[set] & bit_of(entry.fd))
					entry.events = (short)(entry.events | asked[set]);
			polling->found |= survey(&entry);
			if (count < room)
				polling->entries[count] = entry;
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

static int wait_with_ours(struct polling *polling)
{
	struct pollfd *entries = polling->entries;
	nfds_t count = polling->count;
	int result;

	pthread_testcancel();
	if (!call_begin())
		return SOCKETS_PASS;
	prepare(entries, count, polling->wait.timeout_ns);
	do
		result = poll_until_ready(entries, count, &polling->wait);
	while (polling->sets && result > 0 && !(result = count_answers(entries, count)));
	if (polling->sets && result >= 0)
		store_answers(entries, count, polling->sets);
	call_end();
	return result;
}

/* As with a passage, the stream cannot leave TCP now. Returns false if it may have already. */
static bool count_in(struct polling *polling, const struct pollfd *entry)
{
	int fd = polling->sets && entry->fd < 0 ? ~entry->fd : entry->fd;
	struct file *file = sockets_kind(fd) == FILE_STREAM ? file_at(fd) : NULL;

	for (enum direction direction = 0; file && direction < 2; direction++)
		if (entry->events & events_of_direction(direction))
			++*(polling->counted[polling->counted_count++] =
				    &file->in_kernel[direction]);
	return !file || !(file->needs & NEED_SERVICE);
}

static void count_out(struct polling *polling)
{
	while (polling->counted_count)
		--*polling->counted[--polling->counted_count];
}

/* Returns -ERESTART if a stream is attended. */
static int wait_in_kernel(struct polling *polling)
{
	struct timespec timeout = timespec_from_ns(polling->wait.timeout_ns);
	const struct timespec *limit = polling->wait.timeout_ns == NEVER ? NULL : &timeout;
	const sigset_t *signals = polling->wait.signals;
	fd_set **sets = polling->sets;
	int result = 0;

	for (nfds_t i = 0; i < polling->count && !result; i++)
		result = count_in(polling, &polling->entries[i]) ? 0 : -ERESTART;
	if (!result) {
		result = sets ? NEXT(pselect)(polling->limit, sets[0], sets[1], sets[2], limit,
					      signals)
			      : NEXT(ppoll)(polling->entries, polling->count, limit, signals);
		result = result < 0 ? -errno : result;
	}
	count_out(polling);
	return result;
}

static void clean_up(void *argument)
{
	struct polling *polling = argument;

	count_out(polling);
	free(polling->memory);
}

/* Each descriptor may need two counts, and two entries. */
static bool allocate(struct polling *polling)
{
	nfds_t count = polling->count;

	polling->memory = malloc(2 * count * sizeof(*polling->counted) +
				 (2 * count + WAIT_FDS_ADDED) * sizeof(struct pollfd));
	if (!polling->memory)
		return false;
	polling->counted = polling->memory;
	polling->wait.kernel = (struct pollfd *)(polling->counted + 2 * count);
	if (polling->sets) {
		polling->entries = polling->wait.kernel + count + WAIT_FDS_ADDED;
		list_sets(polling, count);
	}
	return true;
}

static int serve(struct polling *polling)
{
	struct pollfd kernel[FEW + WAIT_FDS_ADDED];
	atomic_uint *counted[2 * FEW];
	struct _pthread_cleanup_buffer cleanup;
	int result = -ERESTART;

	if (polling->count <= FEW) {
		polling->wait.kernel = kernel;
		polling->counted = counted;
	} else if (!allocate(polling)) {
		return -ENOMEM;
	}
	cleanup_push(&cleanup, clean_up, polling);
	if (polling->found == FOUND_STREAM)
		result = wait_in_kernel(polling);
	while (result == -ERESTART && (result = wait_with_ours(polling)) == -ERESTART)
		result = wait_in_kernel(polling);
	cleanup_pop(&cleanup, polling->memory != NULL);
	polling->wait.kernel = NULL;
	polling->counted = NULL;
	return result;
}

int sockets_poll(struct pollfd *entries, nfds_t count, uint64_t timeout_ns, const sigset_t *signals)
{
	struct polling polling = {entries, count,
				  .wait = {.timeout_ns = timeout_ns, .signals = signals}};

	for (nfds_t i = 0; i < count; i++)
		polling.found |= survey(&entries[i]);
	return concerns_us(&polling) ? serve(&polling) : SOCKETS_PASS;
}

int sockets_select(int limit, fd_set *sets[3], uint64_t timeout_ns, const sigset_t *signals)
{
	struct pollfd few[FEW];
	struct polling polling = {.entries = few,
				  .sets = sets,
				  .limit = limit,
				  .wait = {.timeout_ns = timeout_ns, .signals = signals}};

	polling.count = list_sets(&polling, FEW);
	return concerns_us(&polling) ? serve(&polling) : SOCKETS_PASS;
}
