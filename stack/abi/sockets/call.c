/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/sockets/call.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "stack/abi/sockets/moving.h"
#include "stack/abi/sockets/signals.h"
#include "stack/base/clock.h"
#include "stack/base/descriptor.h"
#include "stack/base/next.h"
#include "stack/base/thread.h"

/* About what a sleep and its wake-up cost, twice over. Traffic extends it, up to the second. */
#define SPIN (100 * MICROSECOND)
#define SPIN_MAX MILLISECOND
#define ROUNDS_PER_LOOK 16

/* A waiting thread. They are kept for reuse, so that a late wake-up never finds one closed. */
struct waiter {
	struct list node;
	uint64_t files;
	atomic_bool woken;
	bool asleep;
	int fd;
};

static THREAD_LOCAL struct {
	struct file *file;
	void *scratch;
	int cancel_state;
	int error;
} call;

static struct list waiters = LIST_INITIALIZER(waiters);
static struct list spare_waiters = LIST_INITIALIZER(spare_waiters);
/* One thread polls for all, and the rest sleep. */
static bool somebody_spins;

bool call_begin(void)
{
	if (unlikely(thread_is_ours() || !sockets_are_live() || !signals_hold()))
		return false;
	call.error = errno;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &call.cancel_state);
	hub_attend();
	hub_lock();
	return true;
}

void call_end(void)
{
	int error = call.error;

	hub_serve();
	if (call.file)
		file_release(call.file);
	call.file = NULL;
	if (unlikely(call.scratch))
		free(call.scratch);
	call.scratch = NULL;
	hub_unlock();
	hub_leave();
	hub_gives_way = false;
	pthread_setcancelstate(call.cancel_state, NULL);
	signals_release();
	errno = error;
}

struct file *call_begin_on(int fd)
{
	struct file *file;

	if (!call_begin())
		return NULL;
	file = file_at(fd);
	if (unlikely(!file)) {
		call_end();
		return NULL;
	}
	file->references++;
	call.file = file;
	return file;
}

struct socket *call_begin_on_stream(int fd)
{
	struct file *file = call_begin_on(fd);

	if (likely(file && file->kind == FILE_STREAM && socket_check(socket_of(file), fd)))
		return socket_of(file);
	if (file)
		call_end();
	return NULL;
}

void *call_scratch(size_t size)
{
	return call.scratch = malloc(size);
}

bool call_progress(void)
{
	bool busy = hub_poll();

	hub_serve();
	return busy;
}

static struct waiter *waiter_at(struct list *node)
{
	return container_of(node, struct waiter, node);
}

void call_wake(uint64_t files)
{
	list_for_each(node, &waiters) {
		struct waiter *waiter = waiter_at(node);

		if (!(waiter->files & files) || load_relaxed(&waiter->woken))
			continue;
		store_relaxed(&waiter->woken, true);
		if (waiter->asleep)
			eventfd_write(waiter->fd, 1);
	}
}

static struct waiter *join_waiters(uint64_t files)
{
	struct waiter *waiter;

	if (list_empty(&spare_waiters)) {
		waiter = calloc(1, sizeof(*waiter));
		if (!waiter)
			return NULL;
		waiter->fd = descriptor_keep(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	} else {
		waiter = waiter_at(spare_waiters.previous);
		list_remove(&waiter->node);
	}
	waiter->files = files;
	store_relaxed(&waiter->woken, false);
	list_append(&waiters, &waiter->node);
	return waiter;
}

static void leave_waiters(struct waiter *waiter)
{
	list_remove(&waiter->node);
	if (waiter->fd >= 0)
		list_append(&spare_waiters, &waiter->node);
	else
		free(waiter);
}

static bool is_interrupted(const struct wait *wait)
{
	return !wait->firm && signals_arrived();
}

/* Returns whether there is a reason to look again. */
static bool spin(struct wait *wait, struct waiter *waiter, uint64_t now_ns)
{
	uint64_t limit_ns = MIN(now_ns + SPIN_MAX, wait->deadline_ns);
	bool traffic = false;

	for (unsigned int round = 1; !load_relaxed(&waiter->woken); round++) {
		traffic |= cm_progress();
		if (hub_has_news()) {
			hub_lock();
			hub_unlock();
		}
		if (round % ROUNDS_PER_LOOK)
			continue;
		now_ns = clock_now_ns();
		if (traffic)
			wait->spin_end_ns = now_ns + SPIN;
		traffic = false;
		if (now_ns >= MIN(wait->spin_end_ns, limit_ns) || is_interrupted(wait)) {
			wait->spin_end_ns = now_ns;
			return false;
		}
		if (wait->kernel_count && NEXT(poll)(wait->kernel, wait->kernel_count, 0))
			return true;
	}
	return true;
}

/* The sleeper that lay down last hears of completions, so that no other thread must pass them on.
 */
static void appoint_sentry(void)
{
	struct list *node = waiters.previous;

	while (node != &waiters && !waiter_at(node)->asleep)
		node = node->previous;
	hub_set_sentry(node != &waiters ? waiter_at(node)->fd : -1);
}

static void get_up(struct waiter *waiter)
{
	signals_wake_through(-1);
	hub_attend();
	hub_lock();
	waiter->asleep = false;
	appoint_sentry();
}

static void on_cancellation(void *waiter)
{
	get_up(waiter);
	leave_waiters(waiter);
	call_end();
}

static int cancellable_poll(struct pollfd *entries, nfds_t count, uint64_t timeout_ns,
			    struct waiter *waiter, int cancel_state)
{
	struct timespec timeout = timespec_from_ns(timeout_ns);
	volatile int result;

	pthread_cleanup_push(on_cancellation, waiter);
	pthread_setcancelstate(cancel_state, NULL);
	result = NEXT(ppoll)(entries, count, &timeout, NULL) < 0 ? -errno : 0;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	pthread_cleanup_pop(false);
	return result;
}

static int sleep_once(struct wait *wait, struct waiter *waiter, uint64_t now_ns)
{
	struct pollfd alone;
	struct pollfd *entries = wait->kernel ? wait->kernel : &alone;
	struct pollfd *own = &entries[wait->kernel_count];
	/* A process that is out of descriptors has nothing to be woken through. */
	uint64_t timeout_ns = MIN(wait->deadline_ns - now_ns, waiter->fd < 0 ? MILLISECOND : NEVER);
	bool unattended = wait->spin && !somebody_spins;
	eventfd_t ignored;
	int result = 0;

	*own = (struct pollfd){.fd = waiter->fd, .events = POLLIN};
	waiter->asleep = true;
	appoint_sentry();
	hub_unlock();
	hub_leave();
	if (unattended)
		adapter_rest();
	signals_wake_through(waiter->fd);
	if (!is_interrupted(wait))
		result = cancellable_poll(entries, wait->kernel_count + 1, timeout_ns, waiter,
					  wait->firm ? PTHREAD_CANCEL_DISABLE : call.cancel_state);
	if (own->revents)
		eventfd_read(waiter->fd, &ignored);
	get_up(waiter);
	return result == -EINTR && wait->firm ? 0 : result;
}

static void start_waiting(struct wait *wait, uint64_t now_ns)
{
	wait->deadline_ns = now_ns + MIN(wait->timeout_ns, NEVER - now_ns);
	wait->spin_end_ns = now_ns + SPIN;
	if (wait->signals)
		signals_mask_until_release(wait->signals);
}

int call_wait(struct wait *wait)
{
	uint64_t now_ns = clock_now_ns();
	struct waiter *waiter;
	bool look = false;
	int error = 0;

	if (!wait->deadline_ns)
		start_waiting(wait, now_ns);
	if (is_interrupted(wait))
		return -EINTR;
	if (now_ns >= wait->deadline_ns)
		return -ETIMEDOUT;
	waiter = join_waiters(wait->files);
	if (!waiter)
		return -ENOMEM;
	if (wait->spin && !somebody_spins && now_ns < wait->spin_end_ns) {
		somebody_spins = true;
		hub_unlock();
		look = spin(wait, waiter, now_ns);
		hub_lock();
		somebody_spins = false;
		if (!look)
			now_ns = MIN(clock_now_ns(), wait->deadline_ns);
	}
	hub_serve();
	if (!look && !load_relaxed(&waiter->woken)) {
		error = sleep_once(wait, waiter, now_ns);
		hub_serve();
	}
	leave_waiters(waiter);
	return error;
}

void call_pause(const struct file *file, uint64_t duration_ns)
{
	struct wait wait = {.files = file ? file->bit : 0, .timeout_ns = duration_ns, .firm = true};

	/* Whatever is awaited comes through the links, which nobody else may be polling. */
	wait.spin = adapter_is_running();
	call_wait(&wait);
}

void call_forget_others(void)
{
	list_init(&waiters);
	list_init(&spare_waiters);
	somebody_spins = false;
	hub_attend();
}
