/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The files that a kernel would show for the adapter, under /sys/class and /dev/infiniband. They
 * exist only in this process, for absolute paths. Safe from any thread.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

#define VIEW_TEXT_MAX 64

struct view_file {
	const struct view_node *node;
	unsigned int index; /* of the GID that the file is about */
	int error;	    /* -errno if the path is in the view but leads nowhere */
};

/* Returns false, at the cost of a comparison or two, if the path is the kernel's to answer. */
bool view_find(const char *path, struct view_file *file);

/* The rest are for a file with no error. */

mode_t view_mode(const struct view_file *file);
ino_t view_inode(const struct view_file *file);

/* Returns the length of a regular file's text, or -errno. */
int view_read(const struct view_file *file, char text[VIEW_TEXT_MAX]);

/* Gives a directory's next entry, and moves `*position` on from 0. False at the end. */
bool view_next(const struct view_file *directory, unsigned int *position, struct view_file *entry,
	       char name[NAME_MAX + 1]);
