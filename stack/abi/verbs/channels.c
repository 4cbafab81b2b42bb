/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/verbs/channels.h"

#include <pthread.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "stack/adapter/adapter.h"
#include "stack/adapter/waiting.h"
#include "stack/base/next.h"
#include "stack/base/signals.h"
#include "stack/base/thread.h"
#include "stack/cm/cm.h"

/* Ends a wait whose call must be made after all. It is no errno. */
#define LEAVE_TO_KERNEL (-4096)

/* Faults cannot wait, and the C library has signals of its own above SIGSYS. */
#define NEVER_HELD (FAULT_SIGNALS | SIGNAL_BIT(SIGSYS + 1) | SIGNAL_BIT(SIGSYS + 2))

atomic_int channels_highest = -1;
_Atomic uint8_t channel_kinds[CHANNEL_FDS_MAX];

THREAD_LOCAL _Atomic uint64_t signals_handled;

/* The signals whose handlers show there, and those among them that end a read. */
static _Atomic uint64_t noted_signals;
static _Atomic uint64_t interrupting_signals;

/*
 * A handler that ran while this thread is awake would not end the call, and might jump away with
 * the engine's lease. So signals are blocked, and cancellation is off, except in the sleep.
 */
struct guarded_wait {
	struct waiting waiting;
	sigset_t mask; /* the program's */
	int cancel_state;
	int saved_errno;
};

struct descriptors_wait {
	struct guarded_wait guarded;
	struct channel_wait *call;
};

struct read_wait {
	struct guarded_wait guarded;
	int fd;
	bool (*has_event)(void *channel);
	void *channel;
};

void channel_set_kind(int fd, enum channel_kind kind)
{
	int highest = load_relaxed(&channels_highest);

	if (fd < 0 || fd >= CHANNEL_FDS_MAX || channel_kind(fd) == kind)
		return;
	store_relaxed(&channel_kinds[fd], kind);
	while (highest < fd && !atomic_compare_exchange_weak(&channels_highest, &highest, fd))
		continue;
}

static uint64_t kernel_part(const sigset_t *set)
{
	uint64_t part;

	memcpy(&part, set, sizeof(part));
	return part;
}

/* These go past our own wrappers, which would make the next guarded access open the mask again. */
static void begin_guard(struct guarded_wait *wait)
{
	wait->saved_errno = errno;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &wait->cancel_state);
	NEXT(syscall)
	(SYS_rt_sigprocmask, SIG_BLOCK, &(uint64_t){~NEVER_HELD}, &wait->mask, sizeof(uint64_t));
}

static void end_guard(const struct guarded_wait *wait)
{
	NEXT(syscall)
	(SYS_rt_sigprocmask, SIG_UNBLOCK, &(uint64_t){~NEVER_HELD & ~kernel_part(&wait->mask)},
	 NULL, sizeof(uint64_t));
	pthread_setcancelstate(wait->cancel_state, NULL);
	errno = wait->saved_errno;
}

/* `entries` has room for the links after its `own`. Returns how many of those are ready. */
static int sleep_unguarded(const struct guarded_wait *wait, const sigset_t *mask,
			   struct pollfd *entries, nfds_t own, struct pollfd *links,
			   unsigned int count, uint64_t timeout_ns)
{
	struct timespec timeout = timespec_from_ns(timeout_ns);
	int ready;

	for (unsigned int i = 0; i < count; i++)
		entries[own + i] = links[i];
	pthread_setcancelstate(wait->cancel_state, NULL);
	ready = NEXT(ppoll)(entries, own + count, timeout_ns == NEVER ? NULL : &timeout, mask);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	if (ready < 0)
		return errno == EINTR ? -EINTR : LEAVE_TO_KERNEL;
	for (unsigned int i = 0; i < count; i++)
		ready -= (links[i].revents = entries[own + i].revents) != 0;
	return ready;
}

static int look_at_descriptors(struct waiting *waiting, bool thorough)
{
	struct channel_wait *call =
		container_of(waiting, struct descriptors_wait, guarded.waiting)->call;
	int result = thorough ? call->try_call(call) : 0;

	return result == -EINTR ? 0 : result;
}

/* A descriptor may be ready in a way that the call does not report, and would never let it sleep.
 */
static int sleep_on_descriptors(struct waiting *waiting, struct pollfd *links, unsigned int count,
				uint64_t timeout_ns)
{
	struct descriptors_wait *wait =
		container_of(waiting, struct descriptors_wait, guarded.waiting);
	struct channel_wait *call = wait->call;
	struct pollfd entries[call->count + count];
	int ready;

	memcpy(entries, call->entries, call->count * sizeof(*entries));
	ready = sleep_unguarded(&wait->guarded, call->signals ?: &wait->guarded.mask, entries,
				call->count, links, count, timeout_ns);
	return ready <= 0 ? ready : look_at_descriptors(waiting, true) ?: LEAVE_TO_KERNEL;
}

int channels_wait(struct channel_wait *call)
{
	struct descriptors_wait wait = {
		.guarded.waiting = {.progress = cm_progress,
				    .look = look_at_descriptors,
				    .sleep = sleep_on_descriptors,
				    .deadline_ns = NEVER,
				    .gives_way = call->kind == CHANNEL_CM},
		.call = call,
	};
	uint64_t *deadline_ns = &wait.guarded.waiting.deadline_ns;
	int result = 0;

	if (thread_is_ours() || !adapter_is_running() ||
	    (!call->timeout_ns && call->kind == CHANNEL_CM))
		return 0;
	pthread_testcancel();
	begin_guard(&wait.guarded);
	if (call->timeout_ns && call->timeout_ns != NEVER)
		*deadline_ns = clock_now_ns() + call->timeout_ns;
	if (call->timeout_ns)
		result = adapter_wait(&wait.guarded.waiting);
	else if (cm_progress() && (result = look_at_descriptors(&wait.guarded.waiting, true)) > 0)
		adapter_note_events((unsigned int)result);
	end_guard(&wait.guarded);
	if (*deadline_ns != NEVER) {
		uint64_t now_ns = clock_now_ns();

		call->timeout_ns = *deadline_ns - MIN(*deadline_ns, now_ns);
	}
	return result == LEAVE_TO_KERNEL || result == -ETIMEDOUT ? 0 : result;
}

void channel_note_handler(int number, int flags)
{
	noted_signals |= SIGNAL_BIT(number);
	if (flags & SA_RESTART)
		interrupting_signals &= ~SIGNAL_BIT(number);
	else
		interrupting_signals |= SIGNAL_BIT(number);
}

/*
 * A handler that left no note is the C library's, which restarts calls, or was set past our
 * wrappers. Then any such handler that could have ended a read is taken to have run.
 */
static bool read_is_interrupted(const sigset_t *mask)
{
	uint64_t handled = signals_handled;
	struct sigaction action;

	if (handled)
		return handled & interrupting_signals;
	for (uint64_t left = ~(NEVER_HELD | noted_signals | kernel_part(mask)); left;
	     left &= left - 1)
		if (!sigaction(__builtin_ctzll(left) + 1, NULL, &action) &&
		    action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN &&
		    !(action.sa_flags & SA_RESTART))
			return true;
	return false;
}

static int look_for_event(struct waiting *waiting, bool thorough UNUSED)
{
	struct read_wait *wait = container_of(waiting, struct read_wait, guarded.waiting);

	return wait->has_event(wait->channel);
}

/* ppoll() is never restarted, and does not say which signal ended it. */
static int sleep_for_event(struct waiting *waiting, struct pollfd *links, unsigned int count,
			   uint64_t timeout_ns)
{
	struct read_wait *wait = container_of(waiting, struct read_wait, guarded.waiting);
	struct pollfd entries[1 + WAIT_LINKS_MAX];
	int ready;

	entries[0] = (struct pollfd){.fd = wait->fd, .events = POLLIN};
	store_relaxed(&signals_handled, 0);
	ready = sleep_unguarded(&wait->guarded, &wait->guarded.mask, entries, 1, links, count,
				timeout_ns);
	return ready == -EINTR && !read_is_interrupted(&wait->guarded.mask) ? 0 : ready;
}

int channel_await(int fd, enum channel_kind kind, bool (*has_event)(void *channel), void *channel)
{
	struct read_wait wait = {
		.guarded.waiting = {.progress = cm_progress,
				    .look = look_for_event,
				    .sleep = sleep_for_event,
				    .deadline_ns = NEVER,
				    .gives_way = kind == CHANNEL_CM},
		.fd = fd,
		.has_event = has_event,
		.channel = channel,
	};
	int result;

	if (!adapter_is_running())
		return 0;
	begin_guard(&wait.guarded);
	result = adapter_wait(&wait.guarded.waiting);
	end_guard(&wait.guarded);
	return result == -EINTR ? result : 0;
}
