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

	if (atomic_exchange(&holders->others, true) || holders->escaped)
		return;
	holders->id = segments < SEGMENTS_MAX ? shmget(IPC_PRIVATE, 1, SHM_R | SHM_W) : -1;
	segment = shmat(holders->id, NULL, 0);
	shmctl(holders->id, IPC_RMID, NULL);
	holders->escaped = segment == (void *)-1 ? NULL : segment;
	segments += !!holders->escaped;
}

void holders_lose_count(struct holders *holders)
{
	if (holders->escaped)
		*holders->escaped = true;
	holders->others = true;
}

bool holders_are_counted(const struct holders *holders)
{
	return holders->escaped ? !*holders->escaped : !holders->others;
}

/* The count is read first, since a child that executes sets the flag before it is counted out. */
bool holders_are_gone(const struct holders *holders)
{
	struct shmid_ds status;

	return holders->escaped && !shmctl(holders->id, IPC_STAT, &status) &&
	       status.shm_nattch == 1 && holders_are_counted(holders);
}

void holders_leave(struct holders *holders)
{
	if (holders->escaped)
		segments -= !shmdt(holders->escaped);
	holders->escaped = NULL;
}
