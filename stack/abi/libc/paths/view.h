/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The files that a kernel would show for the adapter, under /sys/class and /dev/infiniband. They
 * exist only for the calls that are wrapped here. Safe from any thread.
 */
#pragma once

#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

#define VIEW_TEXT_MAX 64
/* Longer than any path in the view. */
#define VIEW_PATH_MAX 160

struct view_file {
	const struct view_node *node;
	unsigned int index; /* among the files that the node stands for */
	int error;	    /* -errno if the path is in the view but leads nowhere */
	char path[VIEW_PATH_MAX];
};

/*
 * Returns false, at the cost of a few comparisons, if the path is the kernel's to answer. One that
 * climbs out of the view is then replaced by its absolute form, which lasts as long as `file`.
 */
bool view_find_at(int directory, const char **path, struct view_file *file);

static inline bool view_find(const char **path, struct view_file *file)
{
	return view_find_at(AT_FDCWD, path, file);
}

/* Whether a descriptor, or AT_FDCWD, is a directory of the view. */
bool view_find_directory(int directory, struct view_file *file);

/* The rest are for a file with no error. */

mode_t view_mode(const struct view_file *file);
ino_t view_inode(const struct view_file *file);

/* Returns the length of a regular file's text, or -errno. */
int view_read(const struct view_file *file, char text[VIEW_TEXT_MAX]);

/* Returns a descriptor, or -errno. */
int view_open_directory(const struct view_file *directory, int flags);

/* Gives a directory's next entry, and moves `*position` on from 0. False at the end. */
bool view_next(const struct view_file *directory, unsigned int *position, struct view_file *entry,
	       char name[NAME_MAX + 1]);
