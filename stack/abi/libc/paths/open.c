/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening the view's files. A text file is a sealed copy in memory, so nothing else is wrapped. */
#include "stack/abi/libc/paths/wrapper.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "stack/abi/libc/paths/attributes.h"
#include "stack/abi/rdmacm/rdmacm.h"

/* What a program built with _FORTIFY_SOURCE calls when it passes no mode. */
int __open_2(const char *path, int flags);
int __openat_2(int directory, const char *path, int flags);

static int open_text(const struct view_file *file, int flags)
{
	char text[VIEW_TEXT_MAX];
	int length = view_read(file, text);

	if (length < 0)
		return length;
	int fd = memfd_create("uroce-sysfs",
			      MFD_ALLOW_SEALING | (flags & O_CLOEXEC ? MFD_CLOEXEC : 0));

	if (fd < 0)
		return -errno;
	if (pwrite(fd, text, (size_t)length, 0) != length || fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE)) {
		close(fd);
		return -EIO;
	}
	return fd;
}

static int open_file(const struct view_file *file, int flags)
{
	if (file->error)
		return file->error;
	if (rdmacm_is_path(file->node->path))
		return rdmacm_open(flags);
	if (S_ISDIR(view_mode(file)))
		return (flags & O_ACCMODE) == O_RDONLY ? view_open_directory(file, flags) : -EISDIR;
	/* No kernel stands behind the verbs node. */
	if (!S_ISREG(view_mode(file)))
		return -EOPNOTSUPP;
	if (flags & O_DIRECTORY)
		return -ENOTDIR;
	return (flags & O_ACCMODE) == O_RDONLY ? open_text(file, flags) : -EACCES;
}

static mode_t mode_argument(int flags, va_list arguments)
{
	return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
}

EXPORT int open(const char *path, int flags, ...)
{
	struct view_file file;
	va_list arguments;

	if (view_find(&path, &file))
		return result_of(open_file(&file, flags));
	va_start(arguments, flags);
	mode_t mode = mode_argument(flags, arguments);

	va_end(arguments);
	return NEXT(open)(path, flags, mode);
}

EXPORT int openat(int directory, const char *path, int flags, ...)
{
	struct view_file file;
	va_list arguments;

	if (view_find_at(directory, &path, &file))
		return result_of(open_file(&file, flags));
	va_start(arguments, flags);
	mode_t mode = mode_argument(flags, arguments);

	va_end(arguments);
	return NEXT(openat)(directory, path, flags, mode);
}

EXPORT int __open_2(const char *path, int flags)
{
	struct view_file file;

	return view_find(&path, &file) ? result_of(open_file(&file, flags))
				       : NEXT(__open_2)(path, flags);
}

EXPORT int __openat_2(int directory, const char *path, int flags)
{
	struct view_file file;

	return view_find_at(directory, &path, &file) ? result_of(open_file(&file, flags))
						     : NEXT(__openat_2)(directory, path, flags);
}

EXPORT FILE *fopen(const char *path, const char *mode)
{
	struct view_file file;

	if (!view_find(&path, &file))
		return NEXT(fopen)(path, mode);
	int access = *mode == 'r' && !strchr(mode, '+') ? O_RDONLY : O_RDWR;
	int fd = result_of(open_file(&file, access | (strchr(mode, 'e') ? O_CLOEXEC : 0)));
	FILE *stream = fd < 0 ? NULL : fdopen(fd, mode);

	if (!stream && fd >= 0)
		close(fd);
	return stream;
}

ALSO_NAMED(open64, open);
ALSO_NAMED(openat64, openat);
ALSO_NAMED(__open64_2, __open_2);
ALSO_NAMED(__openat64_2, __openat_2);
ALSO_NAMED(fopen64, fopen);
