/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/libc/paths/wrapper.h"

#include "stack/abi/libc/paths/stand_in.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include "stack/base/fork.h"

#define PREFIX "/dev/shm/uroce-view-"
#define LINK_MAX_LENGTH 64

/* Until then, a relative path costs nothing. */
static atomic_bool any_exists;

CONSTRUCTOR(RANK_DESCRIPTORS) static void see_if_inherited(void)
{
	char path[2];
	int error = errno;

	any_exists = NEXT(syscall)(SYS_getcwd, path, sizeof(path)) < 0 && errno == ENOENT;
	errno = error;
}

int stand_in_open(unsigned int node, int flags)
{
	char path[LINK_MAX_LENGTH];
	int fd;

	snprintf(path, sizeof(path), PREFIX "%u-XXXXXX", node);
	if (!mkdtemp(path))
		return -errno;
	any_exists = true;
	fd = NEXT(open)(path, O_RDONLY | O_DIRECTORY | (flags & O_CLOEXEC));
	fd = fd < 0 ? -errno : fd;
	rmdir(path);
	return fd;
}

int stand_in_node(int directory)
{
	if (likely(!load_relaxed(&any_exists)))
		return -1;
	char link[LINK_MAX_LENGTH] = "/proc/thread-self/cwd";
	char target[LINK_MAX_LENGTH] = "";
	int error = errno;
	int node = -1;

	if (directory != AT_FDCWD)
		snprintf(link, sizeof(link), "/proc/thread-self/fd/%d", directory);
	if (readlink(link, target, sizeof(target) - 1) > 0 &&
	    !strncmp(target, PREFIX, strlen(PREFIX)))
		node = (int)strtol(target + strlen(PREFIX), NULL, 10);
	errno = error;
	return node;
}
