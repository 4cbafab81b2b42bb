/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/sockets/call.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "stack/abi/sockets/moving.h"
#include "stack/base/next.h"
#include "stack/base/signals.h"
#include "stack/base/thread.h"

#define WAITERS_FEW 32
#define NAP (5 * MILLISECOND)

struct stream_wait {
	struct waiting waiting;
	struct wait *wait;
	struct waiter *waiter;
};

static THREAD_LOCAL struct {
	struct file *file;
	int cancel_state;
	int error;
} call;

bool call_begin(void)
{
	if (unlikely(thread_is_ours() || !sockets_are_live() || signals_are_held()))
		return false;
	signals_hold();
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

bool call_progress(void)
{
	bool busy = hub_poll();

	hub_serve();
	return busy;
}

static bool is_interrupted(const struct wait *wait)
{
	return !wait->firm && signals_arrived();
}

/* Returns 1 when the caller should look again. This and the sleep run without the hub's lock. */
static int look(struct waiting *waiting, bool thorough)
{
	const struct stream_wait *self = container_of(waiting, struct stream_wait, waiting);
	const struct wait *wait = self->wait;

	if (hub_has_news()) {
		hub_lock();
		hub_unlock();
	}
	if (load_relaxed(&self->waiter->woken))
		return 1;
	if (is_interrupted(wait))
		return -EINTR;
	return thorough && wait->kernel_count && NEXT(poll)(wait->kernel, wait->kernel_count, 0);
}

static void get_up(struct waiter *waiter)
{
	signals_wake_through(-1);
	hub_attend();
	hub_lock();
	waiter_set_asleep(waiter, false);
}

static void on_cancellation(void *waiter)
{
	get_up(waiter);
	waiters_leave(waiter);
	call_end();
}

static int cancellable_poll(struct pollfd *entries, nfds_t count, uint64_t timeout_ns,
			    struct waiter *waiter, int cancel_state)
{
	struct timespec timeout = timespec_from_ns(timeout_ns);
	const struct timespec *volatile limit = timeout_ns > INT32_MAX * SECOND ? NULL : &timeout;
	volatile int result;

	pthread_cleanup_push(on_cancellation, waiter);
	pthread_setcancelstate(cancel_state, NULL);
	result = NEXT(ppoll)(entries, count, limit, NULL) < 0 ? -errno : 0;
	/* The limit on open files is below the count. */
	if (result == -EINVAL)
		result = NEXT(poll)(NULL, 0, 1) < 0 ? -errno : 1;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	pthread_cleanup_pop(false);
	return result;
}

static int sleep_once(struct waiting *waiting, struct pollfd *links, unsigned int count,
		      uint64_t timeout_ns)
{
	const struct stream_wait *self = container_of(waiting, struct stream_wait, waiting);
	const struct wait *wait = self->wait;
	struct waiter *waiter = self->waiter;
	struct pollfd few[WAIT_FDS_ADDED + 1];
	struct pollfd *entries = wait->kernel_count > 1 ? wait->kernel : few;
	struct pollfd *own = &entries[wait->kernel_count];
	eventfd_t ignored;
	int result = 0;

	if (wait->kernel_count == 1)
		few[0] = wait->kernel[0];
	*own = (struct pollfd){.fd = waiter->fd, .events = POLLIN};
	for (unsigned int i = 0; i < count; i++)
		own[1 + i] = links[i];
	/* A process that is out of descriptors has nothing to be woken through. */
	if (waiter->fd < 0)
		timeout_ns = MIN(timeout_ns, MILLISECOND);
	hub_lock();
	waiter_set_asleep(waiter, true);
	hub_unlock();
	hub_leave();
	signals_wake_through(waiter->fd);
	if (!is_interrupted(wait) && !load_relaxed(&waiter->woken))
		result = cancellable_poll(entries, wait->kernel_count + 1 + count, timeout_ns,
					  waiter,
					  wait->firm ? PTHREAD_CANCEL_DISABLE : call.cancel_state);
	if (own->revents)
		eventfd_read(waiter->fd, &ignored);
	for (unsigned int i = 0; i < count; i++)
		links[i].revents = own[1 + i].revents;
	get_up(waiter);
	hub_unlock();
	if (result)
		return result == -EINTR && wait->firm ? 1 : result;
	while (own > entries)
		if ((--own)->revents)
			return 1;
	return load_relaxed(&waiter->woken);
}

static void start_waiting(struct wait *wait, uint64_t now_ns)
{
	wait->deadline_ns = now_ns + MIN(wait->timeout_ns, NEVER - now_ns);
	if (wait->signals)
		signals_mask_until_release(wait->signals);
}

static int wait_once(struct wait *wait)
{
	struct stream_wait self = {
		.waiting = {.progress = cm_progress, .look = look, .sleep = sleep_once},
		.wait = wait};
	bool leaves = wait->may_leave && !wait->spin && !wait->naps &&
		      (!wait->wants_waking || waiters_count() >= WAITERS_FEW);
	uint64_t now_ns = clock_now_ns();
	int result;

	if (!wait->deadline_ns && (!leaves || !wait->timeout_ns))
		start_waiting(wait, now_ns);
	if (is_interrupted(wait))
		return -EINTR;
	if (wait->deadline_ns && now_ns >= wait->deadline_ns)
		return -ETIMEDOUT;
	/* Once its own mask is on, a signal might come too early to end the kernel's wait. */
	if (leaves && !(wait->deadline_ns && wait->signals)) {
		if (wait->deadline_ns && wait->timeout_ns != NEVER)
			wait->timeout_ns = roundup(wait->deadline_ns - now_ns, MILLISECOND);
		wait->deadline_ns = 0;
		return -ERESTART;
	}
	self.waiter = waiters_join(wait->files, wait->streams, now_ns);
	if (!self.waiter)
		return -ENOMEM;
	self.waiting.has_looked = true;
	self.waiting.deadline_ns = MIN(wait->deadline_ns, wait->naps ? now_ns + NAP : NEVER);
	hub_unlock();
	if (wait->spin && self.waiter->leads)
		result = adapter_wait(&self.waiting);
	else
		result = sleep_once(&self.waiting, NULL, 0, self.waiting.deadline_ns - now_ns);
	hub_lock();
	hub_serve();
	waiters_leave(self.waiter);
	return result > 0 || result == -ETIMEDOUT ? 0 : result;
}

int call_wait(struct wait *wait)
{
	int result = wait_once(wait);

	if (result == -EINTR)
		signals_note_interruption();
	return result;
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
	waiters_forget();
	hub_attend();
}
