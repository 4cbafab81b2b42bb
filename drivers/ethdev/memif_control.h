/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * When its peer goes, the memif driver unmaps the rings from the EAL's interrupt thread, under any
 * burst that is in progress, and it announces nothing. So once a link is up we take its control
 * socket, and leave the driver one of our own. We then hear of the peer's end first, and pass it on
 * when no burst is left.
 */
#pragma once

#include <pthread.h>

#include "stack/base/compiler.h"

struct memif_gate {
	uint16_t port_id;
	const char *device;
	pthread_mutex_t *control_lock; /* held by whoever starts or stops the port */
	/* Lets bursts in; or with false, returns once none is left. On the interrupt thread. */
	void (*set_open)(bool open);
};

/* `gate` must last. Returns 0 or -errno. */
int memif_control_start(const struct memif_gate *gate);

/* With `control_lock` held. Once it returns, the EAL has no callback of ours. */
void memif_control_stop(void);

/* Whether a link is up, with its socket in our hands. */
bool memif_control_is_held(void);
