/* SPDX-License-Identifier: BSD-3-Clause */
/* The one message that opens a shm link. The ring's descriptor comes with it. */
#pragma once

#include <errno.h>

#include "stack/ipc/socket.h"

struct shm_hello {
	struct hello hello;
	uint64_t capture_id;
};

/* Later messages only wake their reader. This reads one; false means that the far end is gone. */
static inline bool shm_hear(int connection)
{
	struct hello message;
	ssize_t length = host_receive(connection, &message, sizeof(message), NULL);

	/* A reset is reported ahead of what is still queued, and the end follows that. */
	return length > 0 || length == -EAGAIN || length == -ECONNRESET;
}
