/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/adapter/sentry.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "stack/base/descriptor.h"
#include "stack/base/fork.h"
#include "stack/base/log.h"
#include "stack/base/own_calls.h"
#include "stack/base/thread.h"
#include "stack/base/valgrind.h"
#include "stack/engine/engines.h"
#include "stack/mem/backing.h"
#include "stack/mem/mappings.h"

#define EVENTS (UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP)
/* UFFD_FEATURE_WP_ASYNC, of Linux 6.7, with which a file's mapping can be watched too. */
#define FEATURE_ANY_MAPPING (1 << 15)

/* An engine's holder may be the very thread that is held, or be waiting for that one. */
#define ENGINE_WAIT_NS (100 * MILLISECOND)

/* A watched mapping merges with no later one, and a process may have only 65,530 by default. */
#define MAPPINGS_MAX 16384
#define WATCHES_PER_CENSUS 4096

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int watch_fd = -1;
/* The descriptor hears nothing, and only shows which mappings a child has inherited. */
static atomic_bool only_tags;
static atomic_bool retired;
static atomic_bool crowded;
static atomic_uint watches;
static _Atomic pid_t watched_process;
static bool enabled;
static bool calls_wrapped;
static bool frees_wrapped;
static bool (*divert_c_library)(bool in_place_of_kernel);
static atomic_bool has_second_c_library;

/* A child that was made with no atfork handlers has a descriptor that acts on its parent. */
static bool is_watching(void)
{
	return watch_fd >= 0 && getpid() == watched_process;
}

static long control(int fd, unsigned long request, void *argument)
{
	return syscall(SYS_ioctl, fd, request, argument);
}

static bool take_engine(struct engine *engine, uint64_t until_ns)
{
	bool held;

	engine->waiters++;
	for (unsigned int steps = 0; !(held = engine_trylock(engine)) && clock_now_ns() < until_ns;)
		wait_a_moment(steps++);
	engine->waiters--;
	return held;
}

/* Reading an event lets its thread go on, so no engine runs until the pages are marked. */
static void take_event(int fd)
{
	uint64_t until_ns = clock_now_ns() + ENGINE_WAIT_NS;
	bool held[LIMIT_ENGINES] = {false};
	struct page_loss loss;
	struct uffd_msg event;

	for (unsigned int i = 0; i < engines_count(); i++)
		held[i] = take_engine(engines_at(i), until_ns);
	loss = page_loss_unforeseen();
	if (syscall(SYS_read, fd, &event, sizeof(event)) != sizeof(event))
		event.event = 0;
	if (event.event == UFFD_EVENT_UNMAP)
		page_loss_end(&loss, (struct span){event.arg.remove.start, event.arg.remove.end});
	else if (event.event == UFFD_EVENT_REMAP)
		page_loss_end(&loss, (struct span){event.arg.remap.from,
						   event.arg.remap.from + event.arg.remap.len});
	for (unsigned int i = LIMIT_ENGINES; i--;)
		if (held[i])
			engine_unlock(engines_at(i));
}

/* It allocates nothing, since the thread that is held may be inside the allocator. */
static void keep_watch(void *argument)
{
	struct pollfd wanted = {.fd = (int)(intptr_t)argument, .events = POLLIN};

	while (!(wanted.revents & ~POLLIN))
		if (syscall(SYS_ppoll, &wanted, 1, NULL, NULL, 0) > 0 && wanted.revents == POLLIN)
			take_event(wanted.fd);
}

static bool enrol(int fd, struct span mapping)
{
	struct uffdio_register wanted = {.range = {mapping.start, mapping.end - mapping.start},
					 .mode = UFFDIO_REGISTER_MODE_WP};

	return !control(fd, UFFDIO_REGISTER, &wanted);
}

/* The heap shrinks unannounced and often, and the wrapper of free() sees that well enough. */
static void watch(struct span mapping)
{
	uintptr_t heap_end = program_break();

	if (watch_fd >= 0 && !retired && !crowded &&
	    (only_tags || !frees_wrapped || heap_end <= mapping.start || mapping.end < heap_end))
		enrol(watch_fd, mapping);
}

static bool watch_if_registered(const struct mapping_entry *mapping, void *context)
{
	const struct span *within = context;

	if (mapping->span.start < within->end && backing_overlaps(mapping->span))
		watch(mapping->span);
	return mapping->span.end < within->end;
}

/* Valgrind does not know userfaultfd(), and would complain. */
static int open_watcher(uint64_t events)
{
	struct uffdio_api newer = {.api = UFFD_API, .features = events | FEATURE_ANY_MAPPING};
	struct uffdio_api older = {.api = UFFD_API, .features = events};
	int fd = runs_under_valgrind()
			 ? -ENOSYS
			 : descriptor_keep((int)syscall(
				   SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY));
	int error;

	if (fd < 0)
		return fd;
	if (control(fd, UFFDIO_API, &newer) && control(fd, UFFDIO_API, &older))
		error = -errno;
	else if (!((newer.features | older.features) & UFFD_FEATURE_PAGEFAULT_FLAG_WP))
		error = -EOPNOTSUPP;
	else
		return fd;
	descriptor_close(fd);
	return error;
}

static void watch_with(int fd, bool tags)
{
	descriptor_close(atomic_exchange(&watch_fd, fd));
	watched_process = getpid();
	only_tags = tags;
	sentry_look_again((struct span){0, UINTPTR_MAX});
}

/* A mapping that still has its tag takes no other watcher. */
static bool lose_if_untagged(const struct mapping_entry *mapping, void *fd)
{
	struct page_loss loss = page_loss_unforeseen();

	if (backing_overlaps(mapping->span) && enrol(*(int *)fd, mapping->span))
		page_loss_end(&loss, mapping->span);
	return true;
}

static int start(void)
{
	int fd = open_watcher(EVENTS);
	int error = fd < 0 ? fd
			   : thread_start(THREAD_NAME_PREFIX "sentry", THREAD_SLEEPS, keep_watch,
					  (void *)(intptr_t)fd);

	if (error) {
		descriptor_close(fd);
		return error;
	}
	if (is_watching())
		mappings_visit(0, lose_if_untagged, &fd);
	watch_with(fd, false);
	return 0;
}

bool sentry_is_awake(void)
{
	return watch_fd >= 0 && !only_tags && !retired && !crowded;
}

static bool is_started(void)
{
	return (watch_fd >= 0 && !only_tags) || retired;
}

static int start_once(void)
{
	int error = 0;

	if (likely(is_started()))
		return 0;
	pthread_mutex_lock(&lock);
	if (!is_started())
		error = start();
	pthread_mutex_unlock(&lock);
	return error;
}

static bool count_mapping(const struct mapping_entry *mapping UNUSED, void *context)
{
	return ++*(unsigned int *)context < MAPPINGS_MAX;
}

/*
 * The addresses of a new region may have been unmapped so lately that the event is still to be
 * read, and it must not cost that region its pages. Until then, the kernel answers EAGAIN.
 */
static void await_earlier_unmaps(void)
{
	struct uffdio_writeprotect nothing = {0};

	for (unsigned int steps = 0;
	     control(watch_fd, UFFDIO_WRITEPROTECT, &nothing) && errno == EAGAIN;)
		wait_a_moment(steps++);
}

/* Returns why the wrappers would miss some unmaps, or NULL. */
static const char *make_do_with_wrappers(void)
{
	const char *reason = NULL;

	pthread_mutex_lock(&lock);
	if (has_second_c_library || program_has_own_remapping())
		reason = "the program maps memory past the C library, as Go's runtime does";
	else if (!divert_c_library(true))
		reason = "the C library's inner calls cannot be watched";
	pthread_mutex_unlock(&lock);
	return reason;
}

static int prepare_wrappers(void)
{
	const char *reason = make_do_with_wrappers();

	if (!reason)
		return 0;
	log_error(
		"cannot register memory: %s, so a key could outlive its pages. Let uroce have userfaultfd (allow it in the seccomp profile, make no other, and keep under %d mappings), or register with IBV_ACCESS_ON_DEMAND.",
		reason, MAPPINGS_MAX);
	return -EPERM;
}

static int prepare_after_failure(int error)
{
	/* A shortage may pass, so the next registration tries again. */
	if (error == -EMFILE || error == -ENFILE || error == -ENOMEM || error == -EAGAIN)
		return calls_wrapped && !make_do_with_wrappers() ? 0 : error;
	if (!calls_wrapped) {
		log_error(
			"cannot register memory: userfaultfd is unavailable (%s), and without it a library that came by dlopen() sees no unmapping. Start the program with `uroce run`.",
			strerror(-error));
		return -EPERM;
	}
	retired = true;
	return prepare_wrappers();
}

static int prepare(void)
{
	int error = start_once();
	unsigned int count = 0;

	if (error)
		return prepare_after_failure(error);
	if (watch_fd >= 0) {
		if (watches++ % WATCHES_PER_CENSUS == 0 && mappings_visit(0, count_mapping, &count))
			crowded = count == MAPPINGS_MAX;
		await_earlier_unmaps();
	}
	if (!sentry_is_awake())
		return prepare_wrappers();
	divert_c_library(false);
	return 0;
}

void sentry_expect_second_c_library(void)
{
	has_second_c_library = true;
}

void sentry_enable(bool wrapped, bool heap_wrapped, bool (*divert)(bool in_place_of_kernel))
{
	static const struct mapping_watcher watcher = {prepare, watch};

	enabled = true;
	calls_wrapped = wrapped;
	frees_wrapped = heap_wrapped;
	divert_c_library = divert;
	mappings_set_watcher(&watcher);
}

void sentry_watch_inherited(void)
{
	if (enabled && backing_any())
		start_once();
}

static void unwatch(struct span span)
{
	struct uffdio_range range = {span.start, span.end - span.start};
	int error = errno;

	if (!span_empty(span) && is_watching())
		control(watch_fd, UFFDIO_UNREGISTER, &range);
	errno = error;
}

void sentry_look_away(struct span span)
{
	if (!retired)
		unwatch(span);
}

void sentry_look_again(struct span span)
{
	if (backing_overlaps(span) && is_watching())
		mappings_visit(span.start, watch_if_registered, &span);
}

static bool unwatch_mapping(const struct mapping_entry *mapping, void *context UNUSED)
{
	unwatch(mapping->span);
	return true;
}

/* The descriptor stays open and read, since a copy that is held elsewhere would keep it alive. */
void sentry_retire(void)
{
	struct page_loss loss = page_loss_unforeseen();
	const char *reason;

	if (atomic_exchange(&retired, true) || watch_fd < 0)
		return;
	reason = make_do_with_wrappers();
	if (reason && page_loss_end(&loss, (struct span){0, UINTPTR_MAX}))
		log_error(
			"registered memory is now refused: the program has made a userfaultfd of its own, and %s. Register with IBV_ACCESS_ON_DEMAND.",
			reason);
	mappings_visit(0, unwatch_mapping, NULL);
}

/* A child gets no thread until it needs one. A seccomp filter might punish it for the call. */
static void tag_in_child(void)
{
	int error = errno;
	bool wanted = atomic_exchange(&watch_fd, -1) >= 0 && !retired && !crowded;
	int fd = wanted && !prctl(PR_GET_SECCOMP) ? open_watcher(0) : -1;

	if (fd >= 0)
		watch_with(fd, true);
	errno = error;
}

HOLD_OVER_FORK(RANK_ADAPTER - 1, &lock, tag_in_child())
