/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The control thread: one for each process, for everything slow or rare. It runs callbacks one at
 * a time and holds no lock across one, so a callback may call anything but must not wait for
 * another callback. A forked child starts with no thread, no watches and no tasks.
 */
#pragma once

#include "stack/base/list.h"

struct watch {
	int fd;
	void (*ready)(struct watch *watch); /* `fd` is readable or hung up; level-triggered */
};

/* Zero it, then set `run`. */
struct task {
	void (*run)(struct task *task);
	uint64_t due_ns;
	struct list node;
};

/* Starts the thread unless it runs already. The other calls need it. Returns 0 or -errno. */
int reactor_start(void);
bool reactor_is_running(void);
/* Ends it after the tasks that are due. Only fork_pretend() may follow. */
void reactor_stop(void);

/*
 * Keeps the thread between callbacks, and holds the caller's signals. False if a callback takes too
 * long or the caller is a thread of ours. The second call takes that answer.
 */
bool reactor_pause(void);
void reactor_resume(bool paused);

/*
 * A program that closes descriptor 0, 1 or 2 counts on getting it next, so no callback runs until
 * then, or for a moment. The first is called during a pause, and the second after the close.
 */
void reactor_expect_vacancy(int fd);
void reactor_note_vacancy(int fd);

/* From any thread. Returns 0 or -errno. */
int reactor_watch(struct watch *watch);

/* From a callback only. The watch may then be freed. */
void reactor_unwatch(struct watch *watch);

/*
 * Runs the task once, at `due_ns` (0 is now) or at the time it already waits for if that is
 * sooner. From any thread, with any lock held. It walks the waiting tasks, so a room with many
 * timers keeps them itself, behind one task.
 */
void reactor_schedule(struct task *task, uint64_t due_ns);

/* From any thread. Unless the caller is a callback, the task may be running at that moment. */
void reactor_cancel(struct task *task);
