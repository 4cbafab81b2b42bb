/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/host/directory.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "stack/base/fork.h"
#include "stack/base/log.h"
#include "stack/host/layout.h"
#include "stack/host/rendezvous.h"

#define TENURE_MASK ((1U << OWNER_BLOCK_SHIFT) - 1)

struct directory *_Atomic directory;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int memory;
static bool is_too_large; /* for `ulimit -f`, which trying again would not mend */
static _Atomic uint32_t our_owners[QPN_BLOCKS];

static int map(uid_t user)
{
	void *mapped;

	memory = is_too_large ? -EFBIG : rendezvous_join(user, sizeof(struct directory));
	is_too_large = memory == -EFBIG;
	if (memory < 0)
		return memory;
	mapped =
		mmap(NULL, sizeof(struct directory), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
	if (mapped == MAP_FAILED) {
		log_error("cannot map the host directory: %s", strerror(errno));
		return -errno;
	}
	directory = mapped;
	return 0;
}

int directory_open(uid_t user)
{
	int error = 0;

	if (directory)
		return 0;
	pthread_mutex_lock(&lock);
	if (!directory)
		error = map(user);
	pthread_mutex_unlock(&lock);
	return error;
}

/* An owner lives while some process holds a lock on the byte at that offset. */
static struct flock lock_of(uint32_t owner)
{
	return (struct flock){
		.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = owner, .l_len = 1};
}

uint32_t owner_enrol(uint32_t home_qpn)
{
	uint32_t block = qpn_block(home_qpn) % QPN_BLOCKS;
	uint32_t owner;

	if (!directory)
		return 0;
	pthread_mutex_lock(&lock);
	owner = our_owners[block];
	if (!owner) {
		uint32_t tenure = atomic_fetch_add(&directory->enrolments, 1) & TENURE_MASK;
		struct flock range = lock_of(block << OWNER_BLOCK_SHIFT | tenure);

		if (!fcntl(memory, F_SETLK, &range))
			owner = (uint32_t)range.l_start;
		our_owners[block] = owner;
		directory->owners[block] = owner;
	}
	pthread_mutex_unlock(&lock);
	return owner;
}

uint32_t owner_of_block(uint32_t block)
{
	struct directory *shared = directory;

	return shared ? shared->owners[block % QPN_BLOCKS] : 0;
}

bool owner_is_us(uint32_t owner)
{
	return owner && our_owners[owner_block(owner)] == owner;
}

pid_t owner_process(uint32_t owner)
{
	struct flock range = lock_of(owner);

	if (owner_is_us(owner))
		return getpid();
	if (!owner || owner_of_block(owner_block(owner)) != owner)
		return -1;
	if (fcntl(memory, F_GETLK, &range))
		return 0;
	if (range.l_type != F_UNLCK)
		return MAX(range.l_pid, 0);
	/* This one store frees everything that it held. */
	atomic_compare_exchange_strong(&directory->owners[owner_block(owner)], &owner, 0);
	return -1;
}

static void before_fork(void)
{
	pthread_mutex_lock(&lock);
}

static void in_parent(void)
{
	pthread_mutex_unlock(&lock);
}

static void in_child(void)
{
	if (directory) {
		munmap(directory, sizeof(struct directory));
		directory = NULL;
		for (size_t block = 0; block < QPN_BLOCKS; block++)
			if (load_relaxed(&our_owners[block]))
				store_relaxed(&our_owners[block], 0);
	}
	pthread_mutex_unlock(&lock);
}

CONSTRUCTOR(RANK_HOST) static void follow_forks(void)
{
	FOLLOW_FORKS(before_fork, in_parent, in_child);
}
