/* SPDX-License-Identifier: BSD-3-Clause */
/* A running process that is being looked at. Whatever it answers is hostile. */
#pragma once

#include "stack/observe/observation.h"

struct subject {
	pid_t pid; /* as the kernel gives it */
	int connection;
};

/* Parses a PID that a user typed. False after one line with the fix. */
bool subject_parse(const char *text, pid_t *pid);

/*
 * Connects to each process of this network namespace that has started its adapter: for root all
 * of them, and otherwise the user's own. With `count` PIDs, only to those. Returns how many, in
 * the order of their PIDs and for the caller to close and free; or -1 after one line.
 */
ssize_t subjects_find(const pid_t *pids, size_t count, struct subject **subjects);

void subject_explain_absence(pid_t pid);

/* Returns 0 or -errno. */
int subject_ask(const struct subject *subject, enum observation_kind kind, uint32_t argument,
		int file);

/* By a signal, or by a debugger. */
bool subject_is_stopped(const struct subject *subject);

/* When to stop waiting for a request that is made now. */
uint64_t subject_deadline(void);

/* Returns NULL, or in words why there is no good reply. A stopped process is not waited for. */
const char *subject_await(const struct subject *subject, uint64_t deadline_ns,
			  struct observation_reply *reply);
