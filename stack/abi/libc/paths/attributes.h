/* SPDX-License-Identifier: BSD-3-Clause */
/* The table of the view's files, and their text in Linux's formats. */
#pragma once

#include "stack/abi/libc/paths/view.h"

/* As the last part of a node's path, these stand for each GID index, and for the interface. */
#define EACH_GID "#"
#define THE_INTERFACE "@"

/* A regular file has `text` or `write`, which returns the length or -errno. */
struct view_node {
	const char *path;
	mode_t type;
	const char *text;
	int (*write)(char text[VIEW_TEXT_MAX], unsigned int index);
};

extern const struct view_node view_nodes[];
extern const size_t view_node_count;
