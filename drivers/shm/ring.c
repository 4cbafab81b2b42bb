/* SPDX-License-Identifier: BSD-3-Clause */
#include "drivers/shm/ring.h"

#include <sys/mman.h>

#include "stack/ipc/memory.h"

int ring_create(void)
{
	return host_memory_create("uroce-ring", sizeof(struct ring));
}

struct ring *ring_map(int fd)
{
	struct ring *ring;

	if (!host_memory_is_sound(fd, sizeof(*ring)))
		return NULL;
	ring = mmap(NULL, sizeof(*ring), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (ring == MAP_FAILED)
		return NULL;
	madvise(ring, sizeof(*ring), MADV_DONTFORK);
	madvise(ring, offsetof(struct ring, bytes) + SHORT_LAP_BYTES, MADV_POPULATE_WRITE);
	return ring;
}

void ring_unmap(struct ring *ring)
{
	munmap(ring, sizeof(*ring));
}
