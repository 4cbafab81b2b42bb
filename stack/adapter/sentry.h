/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Hears from the kernel of the unmaps that pass no wrapper: an inline system call, dlclose(), the
 * end of a thread's stack, a sanitizer's allocator. A userfaultfd watches each mapping that holds a
 * region, for write protection, which is never applied. So no fault ever comes to it, only unmaps,
 * and the thread that unmaps is held until ours has read the event.
 */
#pragma once

#include "stack/mem/span.h"

/*
 * Starts it with the next registration. `wrapped` says that the program's calls to unmap come to
 * our wrappers, and `heap_wrapped` that its calls to free() do too. `divert` brings the C library's
 * inner calls there. If that fails where the kernel cannot help, registration is refused.
 */
void sentry_enable(bool wrapped, bool heap_wrapped, bool (*divert)(bool in_place_of_kernel));
/* So it is, once the program has one whose calls nothing brings there. */
void sentry_expect_second_c_library(void);

/*
 * A forked child's mappings are not watched, until it calls this or registers memory. Regions then
 * lose those that have been replaced since the fork.
 */
void sentry_watch_inherited(void);

/* Whether it would hear of an unmap now. */
bool sentry_is_awake(void);

/*
 * A wrapper puts these around a call that should unmap `span`, so that it does not wait for our
 * thread, which a debugger may have stopped. They keep errno, and allocate nothing.
 */
void sentry_look_away(struct span span);
void sentry_look_again(struct span span);

/* A mapping can have only one watcher, and the program is about to make its own. */
void sentry_retire(void);
