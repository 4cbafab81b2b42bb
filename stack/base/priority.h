/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Getting a core for the stack's sleeping threads, whatever the program does with its own. They may
 * run on every CPU that the process started with, and stand just above its highest real-time
 * thread.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* sched_setattr(2), whose kernel header clashes with glibc's. */
struct scheduling {
	uint32_t size;
	uint32_t policy;
	uint64_t flags;
	int32_t nice;
	uint32_t priority;
	uint64_t runtime_ns;
	uint64_t deadline_ns;
	uint64_t period_ns;
};

/* As a thread of ours that mostly sleeps begins and ends. */
void priority_enrol(void);
void priority_withdraw(void);
/*
 * Such a thread has a short time slice. A yield gives up only one slice, so to take turns with a
 * thread of the program's it needs the usual one.
 */
void priority_wake_promptly(bool prompt);
/* A thread of the program has this real-time priority, or is about to. From any thread. */
void threads_outrank(int priority);
void threads_outrank_caller(void);

/* Around making a thread, which the kernel refuses a caller that has SCHED_DEADLINE. */
bool priority_allow_threads(void);
void priority_restore(bool lifted);
