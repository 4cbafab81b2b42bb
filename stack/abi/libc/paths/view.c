/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/libc/paths/view.h"

#include <stdio.h>

#include "stack/abi/libc/paths/attributes.h"
#include "stack/abi/verbs/device.h"
#include "stack/adapter/adapter.h"
#include "stack/base/thread.h"
#include "stack/net/port.h"

/* Longer than any path in the view. */
#define VIEW_PATH_MAX 128

static bool starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

/* Drops repeated and final slashes, and each ".". False if the result is too long to be ours. */
static bool tidy(const char *path, char tidied[VIEW_PATH_MAX])
{
	size_t used = 0;

	while (*(path += strspn(path, "/"))) {
		size_t length = strcspn(path, "/");

		if (used + length + 2 > VIEW_PATH_MAX)
			return false;
		if (length != 1 || *path != '.') {
			tidied[used++] = '/';
			memcpy(tidied + used, path, length);
			used += length;
		}
		path += length;
	}
	tidied[used] = '\0';
	return true;
}

static const char *last_part(const char *path)
{
	return strrchr(path, '/') + 1;
}

static bool same_directory(const char *a, const char *b)
{
	size_t length = (size_t)(last_part(a) - a);

	return last_part(b) == b + length && !memcmp(a, b, length);
}

/* A node may stand for several files. False if it has none with that index. */
static bool name_of(const struct view_node *node, unsigned int index, char name[NAME_MAX + 1])
{
	const char *part = last_part(node->path);
	struct port_info port;

	if (!strcmp(part, EACH_GID)) {
		snprintf(name, NAME_MAX + 1, "%u", index);
		return index < GID_TABLE_LENGTH;
	}
	if (index)
		return false;
	if (!strcmp(part, THE_INTERFACE)) {
		if (adapter_start())
			return false;
		port_query(&port);
		part = port.netdev;
	}
	snprintf(name, NAME_MAX + 1, "%s", part);
	return *name;
}

static bool look_up(const char *path, struct view_file *file)
{
	char name[NAME_MAX + 1];

	for (const struct view_node *node = view_nodes; node < view_nodes + view_node_count;
	     node++) {
		if (!same_directory(node->path, path))
			continue;
		for (unsigned int index = 0; name_of(node, index, name); index++) {
			if (!strcmp(name, last_part(path))) {
				*file = (struct view_file){node, index, 0};
				return true;
			}
		}
	}
	return false;
}

bool view_find(const char *path, struct view_file *file)
{
	char tidied[VIEW_PATH_MAX];

	/* Runtimes pass NULL on purpose, to learn from the error whether a system call exists. */
	if (!path || likely(!starts_with(path, "/sys/class/infiniband") &&
			    !starts_with(path, "/dev/infiniband")))
		return false;
	/* DPDK's drivers, on the stack's own threads, must see the real machine. */
	if (thread_is_ours() || !tidy(path, tidied))
		return false;
	if (look_up(tidied, file))
		return true;
	*file = (struct view_file){.error = -ENOENT};
	return starts_with(tidied, DEVICE_SYSFS_PATH "/");
}

mode_t view_mode(const struct view_file *file)
{
	mode_t type = file->node->type;

	return type | (type == S_IFDIR ? 0555 : type == S_IFCHR ? 0666 : 0444);
}

ino_t view_inode(const struct view_file *file)
{
	return (ino_t)(file->node - view_nodes) * GID_TABLE_LENGTH + file->index + 1;
}

int view_read(const struct view_file *file, char text[VIEW_TEXT_MAX])
{
	if (file->node->text)
		return snprintf(text, VIEW_TEXT_MAX, "%s", file->node->text);
	int error = adapter_start();

	return error ? error : file->node->write(text, file->index);
}

bool view_next(const struct view_file *directory, unsigned int *position, struct view_file *entry,
	       char name[NAME_MAX + 1])
{
	char inside[VIEW_PATH_MAX];

	snprintf(inside, sizeof(inside), "%s/", directory->node->path);
	while (*position < view_node_count * GID_TABLE_LENGTH) {
		*entry = (struct view_file){.node = &view_nodes[*position / GID_TABLE_LENGTH],
					    .index = *position % GID_TABLE_LENGTH};
		++*position;
		if (same_directory(entry->node->path, inside) &&
		    name_of(entry->node, entry->index, name))
			return true;
	}
	return false;
}
