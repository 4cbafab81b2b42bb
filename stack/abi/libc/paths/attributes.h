/* SPDX-License-Identifier: BSD-3-Clause */
/* The table of the view's files, and their text in Linux's formats. */
#pragma once

#include "stack/abi/libc/paths/view.h"

/* The most files that one node stands for. */
#define NODE_FILES_MAX 256

/* Stands for /sys/class/net/NAME/device. */
#define NET_DEVICE_PATH "/sys/class/net/@/device"

/* A regular file has `text` or `write`, which returns the length or -errno. */
struct view_node {
	const char *path;
	mode_t type;
	const char *text;
	int (*write)(char text[VIEW_TEXT_MAX], unsigned int index);
	/* If the path ends in "*", this names the files that it stands for. False past the last. */
	bool (*name)(char name[NAME_MAX + 1], unsigned int index);
	bool needs_no_adapter;
};

extern const struct view_node view_nodes[];
extern const size_t view_node_count;

/* The name of the interface that the port is on. It starts the adapter. */
bool name_interface(char name[NAME_MAX + 1], unsigned int index);
