/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * As a thread ends, the C library discards most of its stack by an inner call, and keeps the place
 * for the next. So each thread starts here, and discards any registered pages first, by a wrapper.
 */
#include "stack/abi/libc/wrapper.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <threads.h>

#include "stack/abi/libc/memory/pages.h"
#include "stack/abi/libc/threads/scheduling.h"
#include "stack/base/fork.h"
#include "stack/mem/fault_mask.h"

/* The C library may hand out a kept stack that is this many times the size asked for. */
#define STACK_EXCESS 4

struct thread_start {
	void *function;
	void *argument;
	size_t stack_size;
};

/* These are used again and never freed, since a call of free() would give each thread an arena. */
struct start_slot {
	struct thread_start start;
	atomic_bool is_taken;
	struct start_slot *next;
};

static struct start_slot *_Atomic slots;
static pthread_key_t first_frame;
static bool has_key;
static THREAD_LOCAL size_t stack_size_max;

/* The C library spares PTHREAD_STACK_MIN bytes below its own frame, so this runs in those. */
static void discard_stack(void *frame)
{
	static THREAD_LOCAL bool has_waited;
	uintptr_t end = ((uintptr_t)frame & -(uintptr_t)getpagesize()) - PTHREAD_STACK_MIN;
	pthread_attr_t attributes;
	void *bottom;
	size_t size;

	/* The program's destructors may still use the stack, so they get the first round. */
	if (!has_waited) {
		has_waited = true;
		pthread_setspecific(first_frame, frame);
		return;
	}
	/* To learn its true extent costs an allocation and a system call. */
	if (!backing_any() ||
	    !backing_overlaps((struct span){end - MIN(end, stack_size_max), end}) ||
	    pthread_getattr_np(pthread_self(), &attributes))
		return;
	pthread_attr_getstack(&attributes, &bottom, &size);
	pthread_attr_destroy(&attributes);
	if (backing_overlaps((struct span){(uintptr_t)bottom, end}))
		unmapping_syscall(SYS_madvise,
				  (long[6]){(long)bottom, (long)end - (long)bottom, MADV_DONTNEED});
}

static size_t stack_size_of(const pthread_attr_t *attributes)
{
	pthread_attr_t defaults;
	size_t size;

	pthread_attr_init(&defaults);
	pthread_attr_getstacksize(attributes ?: &defaults, &size);
	pthread_attr_destroy(&defaults);
	return size;
}

static UNINSTRUMENTED struct start_slot *take_slot(struct thread_start start)
{
	struct start_slot *slot = slots;

	while (slot && atomic_exchange(&slot->is_taken, true))
		slot = slot->next;
	if (!slot) {
		slot = malloc(sizeof(*slot));
		if (!slot)
			return NULL;
		*slot = (struct start_slot){.is_taken = true, .next = slots};
		while (!atomic_compare_exchange_weak(&slots, &slot->next, slot))
			continue;
	}
	slot->start = start;
	return slot;
}

/* A sanitizer may not know the thread yet. */
static UNINSTRUMENTED struct thread_start begin(struct start_slot *slot, void *frame)
{
	struct thread_start start = slot->start;

	slot->is_taken = false;
	stack_size_max = STACK_EXCESS * start.stack_size;
	pthread_setspecific(first_frame, frame);
	return start;
}

static UNINSTRUMENTED void *enter_posix_thread(void *slot)
{
	struct thread_start start = begin(slot, __builtin_dwarf_cfa());

	return ((void *(*)(void *))start.function)(start.argument);
}

static UNINSTRUMENTED int enter_c_thread(void *slot)
{
	struct thread_start start = begin(slot, __builtin_dwarf_cfa());

	return ((thrd_start_t)start.function)(start.argument);
}

/* Attributes keep the top of such a stack, which is otherwise NULL. It is never discarded. */
static bool supplies_stack(const pthread_attr_t *attributes)
{
	void *bottom;
	size_t size;

	return attributes && !pthread_attr_getstack(attributes, &bottom, &size) &&
	       (uintptr_t)bottom + size;
}

EXPORT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
			  void *argument)
{
	struct start_slot *slot;
	int error;

	fault_mask_restore();
	before_new_thread(attributes);
	if (!has_key || !CALLED_BY_PROGRAM() || supplies_stack(attributes))
		return NEXT(pthread_create)(thread, attributes, run, argument);
	slot = take_slot((struct thread_start){(void *)run, argument, stack_size_of(attributes)});
	error = slot ? NEXT(pthread_create)(thread, attributes, enter_posix_thread, slot) : EAGAIN;
	if (error && slot)
		slot->is_taken = false;
	return error;
}

EXPORT int thrd_create(thrd_t *thread, thrd_start_t run, void *argument)
{
	struct start_slot *slot;
	int result;

	fault_mask_restore();
	if (!has_key)
		return NEXT(thrd_create)(thread, run, argument);
	slot = take_slot((struct thread_start){(void *)run, argument, stack_size_of(NULL)});
	result = slot ? NEXT(thrd_create)(thread, enter_c_thread, slot) : thrd_nomem;
	if (result != thrd_success && slot)
		slot->is_taken = false;
	return result;
}

CONSTRUCTOR(RANK_DESCRIPTORS) static void make_key(void)
{
	has_key = !pthread_key_create(&first_frame, discard_stack);
}
