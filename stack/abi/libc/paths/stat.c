/* SPDX-License-Identifier: BSD-3-Clause */
/* The status of the view's files, and of an open rdma_cm device. */
#include "stack/abi/libc/paths/wrapper.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "stack/abi/rdmacm/rdmacm.h"
#include "stack/abi/verbs/undeclared.h"

/* Every sysfs file claims this size. */
#define SYSFS_SIZE 4096

/* What programs built for glibc before 2.33 call. The version never mattered on 64 bits. */
int __xstat(int version, const char *path, struct stat *status);
int __lxstat(int version, const char *path, struct stat *status);
int __fxstat(int version, int fd, struct stat *status);
int __fxstatat(int version, int directory, const char *path, struct stat *status, int flags);

static int describe(const struct view_file *file, struct stat *status)
{
	if (file->error)
		return result_of(file->error);
	*status = (struct stat){
		.st_ino = view_inode(file),
		.st_mode = view_mode(file),
		.st_nlink = 1,
		.st_size = S_ISREG(view_mode(file)) ? SYSFS_SIZE : 0,
		.st_blksize = SYSFS_SIZE,
	};
	return 0;
}

static int stat_path(const char *path, struct stat *status)
{
	struct view_file file;

	return view_find(&path, &file) ? describe(&file, status) : NEXT(stat)(path, status);
}

static int stat_link(const char *path, struct stat *status)
{
	struct view_file file;

	return view_find(&path, &file) ? describe(&file, status) : NEXT(lstat)(path, status);
}

static int stat_at(int directory, const char *path, struct stat *status, int flags)
{
	struct view_file file;

	return view_find_at(directory, &path, &file)
		       ? describe(&file, status)
		       : NEXT(fstatat)(directory, path, status, flags);
}

EXPORT int statx(int directory, const char *path, int flags, unsigned int mask,
		 struct statx *extended)
{
	struct view_file file;
	struct stat status;

	if (!view_find_at(directory, &path, &file))
		return NEXT(statx)(directory, path, flags, mask, extended);
	if (describe(&file, &status))
		return -1;
	*extended = (struct statx){
		.stx_mask = STATX_BASIC_STATS,
		.stx_ino = status.st_ino,
		.stx_mode = (uint16_t)status.st_mode,
		.stx_nlink = (uint32_t)status.st_nlink,
		.stx_size = (uint64_t)status.st_size,
		.stx_blksize = (uint32_t)status.st_blksize,
	};
	return 0;
}

/* If the kernel has an rdma_cm device too, librdmacm insists on that one's number. */
static dev_t kernel_device_number(void)
{
	char text[32];
	char *colon;

	if (ibv_read_sysfs_file("/sys/class/misc/rdma_cm", "dev", text, sizeof(text)) < 0)
		return 0;
	unsigned long major_number = strtoul(text, &colon, 10);

	return *colon == ':' ? makedev(major_number, strtoul(colon + 1, NULL, 10)) : 0;
}

static int stat_descriptor(int fd, struct stat *status)
{
	int result = NEXT(fstat)(fd, status);
	struct view_file file;

	if (!result && S_ISDIR(status->st_mode) && view_find_directory(fd, &file))
		return describe(&file, status);
	if (!result && rdmacm_owns(fd)) {
		status->st_mode = S_IFCHR | 0666;
		status->st_rdev = kernel_device_number();
	}
	return result;
}

/*
 * These must not go through the public names: a library that was preloaded before this one, such
 * as ThreadSanitizer's, may answer those by calling these.
 */

EXPORT int __xstat(int version UNUSED, const char *path, struct stat *status)
{
	return stat_path(path, status);
}

EXPORT int __lxstat(int version UNUSED, const char *path, struct stat *status)
{
	return stat_link(path, status);
}

EXPORT int __fxstat(int version UNUSED, int fd, struct stat *status)
{
	return stat_descriptor(fd, status);
}

EXPORT int __fxstatat(int version UNUSED, int directory, const char *path, struct stat *status,
		      int flags)
{
	return stat_at(directory, path, status, flags);
}

static int permit(const struct view_file *file, int wanted)
{
	if (file->error)
		return result_of(file->error);
	return (mode_t)wanted & ~(view_mode(file) & S_IRWXO) ? result_of(-EACCES) : 0;
}

EXPORT int access(const char *path, int wanted)
{
	struct view_file file;

	return view_find(&path, &file) ? permit(&file, wanted) : NEXT(access)(path, wanted);
}

EXPORT int faccessat(int directory, const char *path, int wanted, int flags)
{
	struct view_file file;

	return view_find_at(directory, &path, &file)
		       ? permit(&file, wanted)
		       : NEXT(faccessat)(directory, path, wanted, flags);
}

EXPORT int euidaccess(const char *path, int wanted)
{
	struct view_file file;

	return view_find(&path, &file) ? permit(&file, wanted) : NEXT(euidaccess)(path, wanted);
}

/* `ls -l` asks for these. */

EXPORT ssize_t getxattr(const char *path, const char *name, void *value, size_t size)
{
	struct view_file file;

	return view_find(&path, &file) ? result_of(file.error ?: -ENODATA)
				       : NEXT(getxattr)(path, name, value, size);
}

EXPORT ssize_t lgetxattr(const char *path, const char *name, void *value, size_t size)
{
	struct view_file file;

	return view_find(&path, &file) ? result_of(file.error ?: -ENODATA)
				       : NEXT(lgetxattr)(path, name, value, size);
}

TWIN(eaccess, euidaccess);
TWIN(stat, stat_path);
TWIN(stat64, stat_path);
TWIN(lstat, stat_link);
TWIN(lstat64, stat_link);
TWIN(fstat, stat_descriptor);
TWIN(fstat64, stat_descriptor);
TWIN(fstatat, stat_at);
TWIN(fstatat64, stat_at);
ALSO_NAMED(__xstat64, __xstat);
ALSO_NAMED(__lxstat64, __lxstat);
ALSO_NAMED(__fxstat64, __fxstat);
ALSO_NAMED(__fxstatat64, __fxstatat);
