/* SPDX-License-Identifier: BSD-3-Clause */
/* scandir() and glob(), which in the C library read directories by inner calls. */
#include "stack/abi/libc/paths/wrapper.h"

#include <dirent.h>
#include <glob.h>
#include <stdlib.h>

#include "stack/abi/libc/paths/attributes.h"

typedef int entry_filter(const struct dirent *entry);
typedef int entry_order(const struct dirent **a, const struct dirent **b);

static int compare_entries(const void *a, const void *b, void *order)
{
	return ((entry_order *)order)((const struct dirent **)a, (const struct dirent **)b);
}

static int list_entries(DIR *stream, struct dirent ***entries, entry_filter *filter,
			entry_order *order)
{
	/* No directory of the view has more. */
	struct dirent **list = calloc(NODE_FILES_MAX, sizeof(struct dirent *));
	const struct dirent *entry;
	int count = 0;

	if (!list)
		return -ENOMEM;
	while (count < NODE_FILES_MAX && (entry = readdir(stream))) {
		if (filter && !filter(entry))
			continue;
		list[count] = malloc(sizeof(*entry));
		if (!list[count]) {
			while (count)
				free(list[--count]);
			free(list);
			return -ENOMEM;
		}
		*list[count++] = *entry;
	}
	if (order)
		qsort_r(list, (size_t)count, sizeof(struct dirent *), compare_entries,
			(void *)order);
	*entries = list;
	return count;
}

EXPORT int scandir(const char *path, struct dirent ***entries, entry_filter *filter,
		   entry_order *order)
{
	struct view_file file;

	if (!view_find(&path, &file))
		return NEXT(scandir)(path, entries, filter, order);
	DIR *stream = opendir(path);

	if (!stream)
		return -1;
	int count = list_entries(stream, entries, filter, order);

	closedir(stream);
	return (int)result_of(count);
}

static void *open_stream(const char *path)
{
	return opendir(path);
}

static struct dirent *read_stream(void *stream)
{
	return readdir(stream);
}

static void close_stream(void *stream)
{
	closedir(stream);
}

static bool may_reach_view(const char *pattern)
{
	struct view_file file;

	if (*pattern != '/')
		return view_find_directory(AT_FDCWD, &file);
	return !strncmp(pattern, "/sys/", strlen("/sys/")) ||
	       !strncmp(pattern, "/dev/", strlen("/dev/"));
}

EXPORT int glob(const char *pattern, int flags, int (*on_error)(const char *path, int error),
		glob_t *found)
{
	if (!pattern || !found || flags & GLOB_ALTDIRFUNC || !may_reach_view(pattern))
		return NEXT(glob)(pattern, flags, on_error, found);
	found->gl_opendir = open_stream;
	found->gl_readdir = read_stream;
	found->gl_closedir = close_stream;
	found->gl_stat = stat;
	found->gl_lstat = lstat;
	int result = NEXT(glob)(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);

	found->gl_flags &= ~GLOB_ALTDIRFUNC;
	return result;
}

TWIN(scandir64, scandir);
TWIN(glob64, glob);
