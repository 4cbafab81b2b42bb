/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/base/reactor.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#include "stack/base/clock.h"
#include "stack/base/descriptor.h"
#include "stack/base/fork.h"
#include "stack/base/signals.h"
#include "stack/base/thread.h"

#define PAUSE_PATIENCE_NS (100 * MILLISECOND)
#define VACANCY_NS (20 * MILLISECOND)
#define CARELESS_NS (10 * SECOND)
#define VACANCY_LOOK_NS (100 * MICROSECOND)

static void run_next_task(struct watch *watch);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t callback_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list tasks = LIST_INITIALIZER(tasks); /* soonest first */
static struct watch alarm_clock = {.fd = -1, .ready = run_next_task};
static int epoll_fd = -1;
static _Atomic pid_t ending_thread;
/* States the order that epoll gives a watch and its callback, which TSan cannot see. */
static atomic_uint watches_added;

static struct vacancy {
	_Atomic uint64_t until_ns; /* or 0 */
	atomic_bool is_open_yet;
} vacancies[STDERR_FILENO + 1];

static struct task *task_at(struct list *node)
{
	return container_of(node, struct task, node);
}

/* Setting the timer also clears its readiness, so it is never read. */
static void set_alarm(void)
{
	struct itimerspec when = {0};

	if (!list_empty(&tasks))
		when.it_value = timespec_from_ns(MAX(task_at(tasks.next)->due_ns, 1));
	timerfd_settime(alarm_clock.fd, TFD_TIMER_ABSTIME, &when, NULL);
}

static void run_next_task(struct watch *watch UNUSED)
{
	struct task *task = NULL;

	pthread_mutex_lock(&lock);
	if (!list_empty(&tasks) && task_at(tasks.next)->due_ns <= clock_now_ns()) {
		task = task_at(tasks.next);
		list_remove(&task->node);
	}
	set_alarm();
	pthread_mutex_unlock(&lock);
	if (task)
		task->run(task);
}

/* ThreadSanitizer, as a user's program may have it, knows no lock on the monotonic clock. */
bool reactor_pause(void)
{
	struct timespec limit;

	if (thread_is_ours())
		return false;
	clock_gettime(CLOCK_REALTIME, &limit);
	limit = timespec_from_ns((uint64_t)limit.tv_sec * SECOND + (uint64_t)limit.tv_nsec +
				 PAUSE_PATIENCE_NS);
	signals_hold();
	if (!pthread_mutex_timedlock(&callback_lock, &limit))
		return true;
	signals_release();
	return false;
}

void reactor_resume(bool paused)
{
	if (!paused)
		return;
	pthread_mutex_unlock(&callback_lock);
	signals_release();
}

void reactor_expect_vacancy(int fd)
{
	vacancies[fd].is_open_yet = true;
	vacancies[fd].until_ns = clock_now_ns() + VACANCY_NS;
}

void reactor_note_vacancy(int fd)
{
	vacancies[fd].is_open_yet = false;
}

static bool is_vacancy_kept(void)
{
	for (int fd = 0; fd <= STDERR_FILENO; fd++) {
		struct vacancy *vacancy = &vacancies[fd];

		if (likely(!vacancy->until_ns))
			continue;
		if (clock_now_ns() < vacancy->until_ns &&
		    (vacancy->is_open_yet || syscall(SYS_fcntl, fd, F_GETFD) < 0))
			return true;
		vacancy->until_ns = 0;
	}
	return false;
}

/* A program that runs without one of them closes that number all the time, and wants none back. */
static void await_refill(void)
{
	static uint64_t long_wait_ns;
	static uint64_t careless_until_ns;
	uint64_t start_ns = clock_now_ns();
	uint64_t now_ns = start_ns;

	while (now_ns > careless_until_ns && now_ns < start_ns + VACANCY_NS && is_vacancy_kept()) {
		pthread_mutex_unlock(&callback_lock);
		usleep(VACANCY_LOOK_NS / MICROSECOND);
		pthread_mutex_lock(&callback_lock);
		now_ns = clock_now_ns();
	}
	if (now_ns < start_ns + VACANCY_NS / 2)
		return;
	if (now_ns < long_wait_ns + CARELESS_NS)
		careless_until_ns = now_ns + CARELESS_NS;
	long_wait_ns = now_ns;
}

static void await_callback(void)
{
	pthread_mutex_lock(&callback_lock);
}

static void allow_callbacks(void)
{
	pthread_mutex_unlock(&callback_lock);
}

static void forget_callback(void)
{
	pthread_mutex_init(&callback_lock, NULL);
}

/*
 * A sanitizer's allocator, unlike the C library's, stays locked in a child if another thread was
 * inside it. So in such a build a fork waits for the callback that is running.
 */
CONSTRUCTOR(RANK_CALLBACKS) static void fork_between_callbacks(void)
{
	if (SANITIZED)
		pthread_atfork(await_callback, allow_callbacks, allow_callbacks);
	else
		pthread_atfork(NULL, NULL, forget_callback);
}

/* One event at a time, so that a callback can free any watch. */
static void dispatch(void *argument UNUSED)
{
	struct epoll_event event;
	int ready;

	while (!ending_thread &&
	       ((ready = epoll_wait(epoll_fd, &event, 1, -1)) >= 0 || errno == EINTR)) {
		if (ready == 1) {
			struct watch *watch = event.data.ptr;

			(void)load_acquire(&watches_added);
			pthread_mutex_lock(&callback_lock);
			if (unlikely(is_vacancy_kept()))
				await_refill();
			watch->ready(watch);
			pthread_mutex_unlock(&callback_lock);
		}
	}
}

static int start(void)
{
	int error;

	epoll_fd = descriptor_keep(epoll_create1(EPOLL_CLOEXEC));
	alarm_clock.fd = descriptor_keep(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
	error = MIN(epoll_fd, alarm_clock.fd);
	if (error >= 0)
		error = reactor_watch(&alarm_clock);
	if (!error)
		error = thread_start("uroce-control", THREAD_SLEEPS, dispatch, NULL);
	if (error) {
		descriptor_close(epoll_fd);
		descriptor_close(alarm_clock.fd);
		epoll_fd = alarm_clock.fd = -1;
		return error;
	}
	set_alarm();
	return 0;
}

int reactor_start(void)
{
	int error = 0;

	pthread_mutex_lock(&lock);
	if (epoll_fd < 0)
		error = start();
	pthread_mutex_unlock(&lock);
	return error;
}

bool reactor_is_running(void)
{
	bool runs;

	pthread_mutex_lock(&lock);
	runs = epoll_fd >= 0;
	pthread_mutex_unlock(&lock);
	return runs;
}

static void end_thread(struct task *task UNUSED)
{
	ending_thread = gettid();
}

void reactor_stop(void)
{
	static struct task ending = {.run = end_thread};

	reactor_schedule(&ending, clock_now_ns());
	thread_await_end(&ending_thread);
}

int reactor_watch(struct watch *watch)
{
	struct epoll_event event = {.events = EPOLLIN, .data.ptr = watch};

	watches_added++;
	return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, watch->fd, &event) ? -errno : 0;
}

void reactor_unwatch(struct watch *watch)
{
	epoll_ctl(epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
}

void reactor_schedule(struct task *task, uint64_t due_ns)
{
	pthread_mutex_lock(&lock);
	if (due_ns != NEVER && (!list_linked(&task->node) || due_ns < task->due_ns)) {
		struct list *later;

		list_remove(&task->node);
		task->due_ns = due_ns;
		for (later = tasks.next; later != &tasks && task_at(later)->due_ns <= due_ns;)
			later = later->next;
		list_append(later, &task->node);
		if (tasks.next == &task->node)
			set_alarm();
	}
	pthread_mutex_unlock(&lock);
}

void reactor_cancel(struct task *task)
{
	pthread_mutex_lock(&lock);
	list_remove(&task->node);
	pthread_mutex_unlock(&lock);
}

static void in_child(void)
{
	list_for_each(node, &tasks)
		list_remove(node);
	epoll_fd = alarm_clock.fd = -1;
	ending_thread = 0;
}

HOLD_OVER_FORK(RANK_REACTOR, &lock, in_child())
