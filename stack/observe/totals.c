/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/observe/totals.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "stack/base/clock.h"
#include "stack/base/descriptor.h"
#include "stack/base/fork.h"
#include "stack/base/log.h"
#include "stack/engine/engines.h"
#include "stack/mem/guard.h"
#include "stack/net/port.h"
#include "stack/observe/subject.h"

#define FILE_BYTES (COUNTERS * sizeof(uint64_t))
/* A process that is later than this is in the next reading. */
#define PATIENCE_NS (2 * SECOND)

/* What this process has added to a file. Only its own user and root can ask, so there are few. */
static struct contribution {
	dev_t device;
	ino_t inode;
	uint64_t added[COUNTERS];
} contributions[4];
static unsigned int files_seen;
static struct spinlock adding;

static uint32_t own_layout(void)
{
	uint32_t hash = 0;

	for (size_t i = 0; i < COUNTERS; i++)
		for (const char *letter = counter_descriptions[i].name; *letter; letter++)
			hash = hash * 31 + (uint8_t)*letter;
	return hash;
}

static int open_totals(int flags)
{
	struct stat status;
	char path[80];
	int file;

	snprintf(path, sizeof(path), "/dev/shm/uroce-counters-%u-%016" PRIx64 "-%08x", geteuid(),
		 (uint64_t)be64toh(port_guid()), own_layout());
	file = descriptor_keep(open(path, flags | O_RDWR | O_NOFOLLOW | O_CLOEXEC, 0600));
	if (file < 0)
		return file;
	if (fstat(file, &status) || status.st_uid != geteuid() || status.st_nlink != 1 ||
	    posix_fallocate(file, 0, FILE_BYTES)) {
		log_error("%s is not this user's, or has no room: remove it", path);
		descriptor_close(file);
		return -EACCES;
	}
	return file;
}

int totals_read(uint64_t totals[COUNTERS])
{
	uint64_t deadline_ns = clock_now_ns() + PATIENCE_NS;
	int file = open_totals(O_CREAT);
	struct subject *subjects = NULL;
	ssize_t count;
	bool good;

	if (file < 0)
		return file;
	count = subjects_find(NULL, 0, &subjects);
	for (ssize_t i = 0; i < count; i++)
		subject_ask(&subjects[i], OBSERVE_TOTALS, own_layout(), file);
	for (ssize_t i = 0; i < count; i++) {
		if (!subject_is_stopped(&subjects[i]))
			subject_await(&subjects[i], deadline_ns, &(struct observation_reply){0});
		descriptor_close(subjects[i].connection);
	}
	free(subjects);
	good = count >= 0 && pread(file, totals, FILE_BYTES, 0) == FILE_BYTES;
	descriptor_close(file);
	return good ? 0 : -EIO;
}

static struct contribution *contribution_to(const struct stat *file)
{
	struct contribution *own;

	for (own = contributions; own < contributions + ARRAY_SIZE(contributions); own++)
		if (own->device == file->st_dev && own->inode == file->st_ino)
			return own;
	own = &contributions[files_seen++ % ARRAY_SIZE(contributions)];
	*own = (struct contribution){.device = file->st_dev, .inode = file->st_ino};
	return own;
}

/* The file's owner can shorten it at any time, hence the guard. */
static void add_increases(_Atomic uint64_t *totals, const struct stat *file)
{
	struct contribution *own = contribution_to(file);
	uint64_t now[COUNTERS];

	engines_read_counters(now);
	for (size_t i = 0; i < COUNTERS; i++) {
		uint64_t increase = now[i] - own->added[i];

		if (now[i] > own->added[i] &&
		    guarded_atomic(&totals[i], ATOMIC_FETCH_ADD, &increase, 0))
			own->added[i] = now[i];
	}
}

int totals_add(int file, uint32_t layout)
{
	struct stat status;
	void *totals;

	if (layout != own_layout() || fstat(file, &status))
		return -EPROTO;
	totals = mmap(NULL, FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	if (totals == MAP_FAILED)
		return -errno;
	spin_lock(&adding);
	add_increases(totals, &status);
	spin_unlock(&adding);
	munmap(totals, FILE_BYTES);
	return 0;
}

void totals_add_at_exit(void)
{
	int file = open_totals(0);

	if (file >= 0)
		totals_add(file, own_layout());
	descriptor_close(file);
}

/* A child's counters start from zero. */
static void in_child(void)
{
	memset(contributions, 0, sizeof(contributions));
	spin_unlock(&adding);
}

CONSTRUCTOR(RANK_ADAPTER) static void follow_forks(void)
{
	FOLLOW_FORKS(NULL, NULL, in_child);
}
