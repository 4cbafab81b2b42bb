/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/ipc/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "stack/base/descriptor.h"

#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

int host_memory_create(const char *name, size_t size)
{
	struct rlimit limit;
	int error;
	int fd;

	/* ftruncate() would end the program with SIGXFSZ. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < size)
		return -EFBIG;
	fd = descriptor_keep(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
	if (fd < 0 || (!ftruncate(fd, (off_t)size) && !fcntl(fd, F_ADD_SEALS, SEALS)))
		return fd;
	error = -errno;
	descriptor_close(fd);
	return error;
}

/* In a memfd of huge pages, a hole that the peer punches can be SIGBUS for us. */
bool host_memory_is_sound(int fd, size_t size)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct statfs system;

	return seals >= 0 && (seals & SEALS) == SEALS && !fstatfs(fd, &system) &&
	       system.f_type == TMPFS_MAGIC && lseek(fd, 0, SEEK_END) >= (off_t)size;
}
