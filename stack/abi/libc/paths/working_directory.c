/* SPDX-License-Identifier: BSD-3-Clause */
/* Changing into the view, as ibstatus and other scripts do. */
#include "stack/abi/libc/paths/wrapper.h"

#include <stdlib.h>

EXPORT int chdir(const char *path)
{
	struct view_file file;

	if (!view_find(&path, &file))
		return NEXT(chdir)(path);
	if (file.error || !S_ISDIR(view_mode(&file)))
		return (int)result_of(file.error ?: -ENOTDIR);
	int fd = view_open_directory(&file, O_CLOEXEC);

	if (fd < 0)
		return (int)result_of(fd);
	int result = fchdir(fd);

	NEXT(close)(fd);
	return result;
}

/* The kernel has no name for a deleted directory. */
EXPORT char *getcwd(char *path, size_t size)
{
	char *found = NEXT(getcwd)(path, size);
	struct view_file file;

	if (found || errno != ENOENT || !view_find_directory(AT_FDCWD, &file))
		return found;
	size_t needed = strlen(file.path) + 1;

	if (size && size < needed) {
		errno = ERANGE;
		return NULL;
	}
	path = path ?: malloc(MAX(size, needed));
	return path ? memcpy(path, file.path, needed) : NULL;
}
