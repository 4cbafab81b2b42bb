/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/sockets/holders.h"

#include <stddef.h>
#include <sys/shm.h>

/* The whole host has only a few thousand. */
#define SEGMENTS_MAX 128

static unsigned int segments;

void holders_add(struct holders *holders)
{
	void *segment;

	if (holders->others)
		return;
	holders->others = true;
	holders->id = segments < SEGMENTS_MAX ? shmget(IPC_PRIVATE, 1, SHM_R) : -1;
	segment = shmat(holders->id, NULL, SHM_RDONLY);
	shmctl(holders->id, IPC_RMID, NULL);
	holders->segment = segment == (void *)-1 ? NULL : segment;
	segments += !!holders->segment;
}

bool holders_are_gone(const struct holders *holders)
{
	struct shmid_ds status;

	return holders->segment && !shmctl(holders->id, IPC_STAT, &status) &&
	       status.shm_nattch == 1;
}

void holders_leave(struct holders *holders)
{
	if (holders->segment)
		segments -= !shmdt(holders->segment);
	*holders = (struct holders){0};
}
