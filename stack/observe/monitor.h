/* SPDX-License-Identifier: BSD-3-Clause */
/* Capture and fault injection, on the real transmit path. */
#pragma once

#include "stack/base/settings.h"
#include "stack/host/upcalls.h"

struct engine;
struct task;

/* Opens the capture file, if one is asked for. Returns 0, or -errno after saying why. */
int monitor_start(const struct settings *settings);

/*
 * Its wrapped links take whole frames only, capture them, and then apply the faults. While neither
 * is on, links are left as they are.
 */
extern const struct frame_monitor frame_monitor;

/*
 * Capture in a running process, with every engine held: monitor_begin(), and monitor_attach() for
 * each; later monitor_detach() for each, and monitor_end(). `fd` stays the caller's, and `full` is
 * scheduled at the last frame. -EBUSY if there is a capture already, and -EFBIG if `ulimit -f` is
 * too low.
 */
int monitor_begin(int fd, uint32_t frames, struct task *full);
int monitor_attach(struct engine *engine);
void monitor_detach(struct engine *engine);
void monitor_end(void);
