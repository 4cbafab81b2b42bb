/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/base/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "stack/base/compiler.h"
#include "stack/base/fork.h"

/* Above what shells and daemons pick by hand, and below the usual limit of 1024. */
#define FIRST_PRIVATE 512
/* The kernel's default for fs.nr_open. */
#define DESCRIPTOR_LIMIT (1 << 20)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint64_t private_bits[DESCRIPTOR_LIMIT / 64];
static atomic_int highest = -1;

/* These are made as system calls because this library wraps fcntl() and close(). */
static int move_up(int fd)
{
	struct rlimit limit;
	/* Where there is room, many of ours must not push the program's past what select() takes.
	 */
	bool has_room =
		!getrlimit(RLIMIT_NOFILE, &limit) && limit.rlim_cur >= 2 * (rlim_t)FD_SETSIZE;
	int moved =
		(int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, has_room ? FD_SETSIZE : FIRST_PRIVATE);

	if (moved < 0) {
		syscall(SYS_fcntl, fd, F_SETFD, FD_CLOEXEC);
		return fd;
	}
	close(fd); /* not private, so the wrapper passes it on; and TSan must see its end */
	return moved;
}

static void release(int fd)
{
	atomic_fetch_and(&private_bits[fd / 64], ~(UINT64_C(1) << fd % 64));
	syscall(SYS_close, fd);
}

int descriptor_keep(int fd)
{
	if (fd < 0)
		return -errno;
	pthread_mutex_lock(&lock);
	fd = move_up(fd);
	if (fd < DESCRIPTOR_LIMIT) {
		atomic_fetch_or(&private_bits[fd / 64], UINT64_C(1) << fd % 64);
		highest = MAX(highest, fd);
	} else {
		syscall(SYS_close, fd);
		fd = -EMFILE;
	}
	pthread_mutex_unlock(&lock);
	return fd;
}

void descriptor_close(int fd)
{
	if (fd < 0)
		return;
	pthread_mutex_lock(&lock);
	release(fd);
	pthread_mutex_unlock(&lock);
}

bool descriptor_is_private(int fd)
{
	return fd >= 0 && fd < DESCRIPTOR_LIMIT &&
	       (load_relaxed(&private_bits[fd / 64]) >> fd % 64 & 1);
}

int descriptor_highest(void)
{
	return highest;
}

void descriptors_disown(void)
{
	for (; highest >= 0; highest--)
		if (descriptor_is_private(highest))
			release(highest);
}

HOLD_OVER_FORK(RANK_DESCRIPTORS, &lock, descriptors_disown())
