/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a thread must undo if it never comes back from a sleep: when it is cancelled, and also when
 * a signal handler jumps away. pthread_cleanup_push() would not do, since after a jump it leaves
 * the thread's list pointing at a dead frame, and a later pthread_exit() crashes.
 */
#pragma once

#include <pthread.h>

/* glibc exports these, and uses them in its own waits, but no longer declares them. */
void cleanup_push(struct _pthread_cleanup_buffer *cleanup, void (*undo)(void *argument),
		  void *argument) __asm__("_pthread_cleanup_push");
void cleanup_pop(struct _pthread_cleanup_buffer *cleanup,
		 int undoes) __asm__("_pthread_cleanup_pop");
