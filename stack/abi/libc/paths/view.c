/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/libc/paths/view.h"

#include <stdio.h>
#include <sys/syscall.h>

#include "stack/abi/libc/paths/attributes.h"
#include "stack/abi/libc/paths/stand_in.h"
#include "stack/abi/verbs/device.h"
#include "stack/adapter/adapter.h"
#include "stack/base/settings.h"
#include "stack/base/thread.h"

#define CLASS "/sys/class/infiniband"
#define INTERFACES "/sys/class/net/"

static bool starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

/* Follows `path` from `tidied`, which has no symbolic link. False if it is too long to be ours. */
static bool follow(const char *path, char tidied[VIEW_PATH_MAX])
{
	size_t used = strlen(tidied);

	while (*(path += strspn(path, "/"))) {
		size_t length = strcspn(path, "/");

		if (used + length + 2 > VIEW_PATH_MAX)
			return false;
		if (length == 2 && starts_with(path, "..")) {
			while (used && tidied[--used] != '/')
				continue;
		} else if (length != 1 || *path != '.') {
			tidied[used++] = '/';
			memcpy(tidied + used, path, length);
			used += length;
		}
		path += length;
	}
	tidied[used] = '\0';
	if (!used)
		memcpy(tidied, "/", 2);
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
	if (node->name)
		return node->name(name, index);
	return !index && snprintf(name, NAME_MAX + 1, "%s", last_part(node->path));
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
				file->node = node;
				file->index = index;
				file->error = 0;
				return true;
			}
		}
	}
	file->error = -ENOENT;
	return starts_with(path, DEVICE_SYSFS_PATH "/");
}

static bool is_named(const char *name, size_t length, const char *other)
{
	return other && strlen(other) == length && !memcmp(name, other, length);
}

/*
 * Below the port's interface, device/infiniband leads to the class. Programs tell a virtual
 * interface by its lack of a `device`, so that itself is made up only for one that --iface names.
 */
static bool look_up_interface(struct view_file *file)
{
	const char *name = file->path + strlen(INTERFACES);
	size_t length = strcspn(name, "/");
	const char *rest = name + length;
	char text[NAME_MAX + 1];

	if (!strcmp(rest, "/device"))
		return settings_get() && is_named(name, length, settings_get()->iface) &&
		       syscall(SYS_faccessat, AT_FDCWD, file->path, F_OK) &&
		       look_up(NET_DEVICE_PATH, file);
	if (!starts_with(rest, "/device/infiniband") || !name_interface(text, 0) ||
	    !is_named(name, length, text))
		return false;
	snprintf(text, sizeof(text), CLASS "%s", rest + strlen("/device/infiniband"));
	return look_up(text, file);
}

bool view_find_directory(int directory, struct view_file *file)
{
	int index = stand_in_node(directory);
	char name[NAME_MAX + 1];

	if (likely(index < 0) || (size_t)index >= view_node_count)
		return false;
	*file = (struct view_file){.node = &view_nodes[index]};
	if (starts_with(file->node->path, NET_DEVICE_PATH))
		return settings_get() && settings_get()->iface && follow(INTERFACES, file->path) &&
		       follow(settings_get()->iface, file->path) && follow("device", file->path);
	return name_of(file->node, 0, name) && follow(file->node->path, file->path) &&
	       follow("..", file->path) && follow(name, file->path);
}

static bool may_be_ours(const char *path)
{
	return starts_with(path, CLASS) || starts_with(path, "/dev/infiniband") ||
	       (starts_with(path, INTERFACES) && strstr(path, "/device"));
}

bool view_find_at(int directory, const char **path, struct view_file *file)
{
	const char *given = *path;

	/* Runtimes pass NULL on purpose, to learn from the error whether a system call exists. */
	if (!given || (!*given && directory == AT_FDCWD))
		return false;
	if (*given == '/' ? likely(!may_be_ours(given)) : !view_find_directory(directory, file))
		return false;
	if (*given == '/')
		*file->path = '\0';
	/* DPDK's drivers, on the stack's own threads, must see the real machine. */
	if (thread_is_ours() || !follow(given, file->path))
		return false;
	if (starts_with(file->path, INTERFACES) ? look_up_interface(file)
						: look_up(file->path, file))
		return true;
	if (*given != '/')
		*path = file->path;
	return false;
}

mode_t view_mode(const struct view_file *file)
{
	mode_t type = file->node->type;

	return type | (type == S_IFDIR ? 0555 : type == S_IFCHR ? 0666 : 0444);
}

ino_t view_inode(const struct view_file *file)
{
	return (ino_t)(file->node - view_nodes) * NODE_FILES_MAX + file->index + 1;
}

int view_read(const struct view_file *file, char text[VIEW_TEXT_MAX])
{
	if (file->node->text)
		return snprintf(text, VIEW_TEXT_MAX, "%s", file->node->text);
	int error = file->node->needs_no_adapter ? 0 : adapter_start();

	return error ? error : file->node->write(text, file->index);
}

int view_open_directory(const struct view_file *directory, int flags)
{
	return stand_in_open((unsigned int)(directory->node - view_nodes), flags);
}

bool view_next(const struct view_file *directory, unsigned int *position, struct view_file *entry,
	       char name[NAME_MAX + 1])
{
	char inside[VIEW_PATH_MAX];

	snprintf(inside, sizeof(inside), "%s/", directory->node->path);
	while (*position < view_node_count * NODE_FILES_MAX) {
		*entry = (struct view_file){.node = &view_nodes[*position / NODE_FILES_MAX],
					    .index = *position % NODE_FILES_MAX};
		++*position;
		if (same_directory(entry->node->path, inside) &&
		    name_of(entry->node, entry->index, name))
			return true;
		*position = (unsigned int)align_up(*position, NODE_FILES_MAX);
	}
	return false;
}
