/* SPDX-License-Identifier: BSD-3-Clause */
#include "drivers/ethdev/drivers.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <rte_config.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <unistd.h>

/* A driver's file is this, its name, and then its version. */
#define PREFIX RTE_EAL_PMD_PATH "/librte_"
#define SUFFIX ".so.*.*"
/* Each driver describes itself in its file, as JSON that follows this. dpdk-pmdinfo reads it too.
 */
#define DESCRIPTION "PMD_INFO_STRING="

typedef bool driver_test(const char *path, const struct ethdev_request *request);

/* Of the drivers whose names match, loads those that pass the test. Returns whether there were any.
 */
static bool load(const char *names, driver_test *test, const struct ethdev_request *request,
		 int flags)
{
	char pattern[PATH_MAX];
	glob_t files = {0};
	bool loaded = false;

	snprintf(pattern, sizeof(pattern), PREFIX "%s" SUFFIX, names);
	glob(pattern, 0, NULL, &files);
	for (size_t i = 0; i < files.gl_pathc; i++)
		if (!test || test(files.gl_pathv[i], request))
			loaded |= dlopen(files.gl_pathv[i], RTLD_NOW | flags) != NULL;
	globfree(&files);
	return loaded;
}

static bool names_the_device(const char *path, const struct ethdev_request *request)
{
	const char *name = path + strlen(PREFIX);

	return !strncmp(request->name, name, strcspn(name, "."));
}

static bool lists_the_device(const char *path, const struct ethdev_request *request)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	off_t size = fd < 0 ? 0 : lseek(fd, 0, SEEK_END);
	const char *file = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
	const char *at = file;
	bool listed = false;
	char ids[32];

	if (fd >= 0)
		close(fd);
	if (file == MAP_FAILED)
		return false;
	snprintf(ids, sizeof(ids), "[%u, %u, ", request->pci_vendor, request->pci_device);
	while (!listed && (at = memmem(at, file + size - at, DESCRIPTION, strlen(DESCRIPTION)))) {
		size_t length = strnlen(at, file + size - at);

		listed = memmem(at, length, ids, strlen(ids));
		at += length;
	}
	munmap((void *)file, size);
	return listed;
}

static bool involves_others(const struct ethdev_request *request)
{
	static const char *const options[] = {" -a", " --allow", " -d", " --vdev"};
	char eal[PATH_MAX];

	snprintf(eal, sizeof(eal), " %s", request->eal ?: "");
	for (size_t i = 0; i < ARRAY_SIZE(options); i++)
		if (strstr(eal, options[i]))
			return true;
	return request->kind == ETHDEV_VDEV &&
	       (strstr(request->name, "net_bond") || strstr(request->name, "net_failsafe"));
}

/* A new mempool must find its default driver, though ours replaces that. */
bool drivers_load(const struct ethdev_request *request)
{
	if (involves_others(request) || !load("mempool_ring", NULL, NULL, 0))
		return false;
	switch (request->kind) {
	case ETHDEV_AF_PACKET:
		return load("net_af_packet", NULL, NULL, 0);
	case ETHDEV_AF_XDP:
		return load("net_af_xdp", NULL, NULL, 0);
	case ETHDEV_VDEV:
		return load("net_*", names_the_device, request, 0);
	default:
		return load("net_*", lists_the_device, request, 0);
	}
}

bool drivers_include(const char *name)
{
	return load(name, NULL, NULL, RTLD_NOLOAD);
}

/* The EAL has no option for this. The mount stays in the thread's own namespace. */
bool drivers_hide(void)
{
	return !unshare(CLONE_NEWNS) && !mount("none", "/", "none", MS_REC | MS_SLAVE, NULL) &&
	       !mount("tmpfs", RTE_EAL_PMD_PATH, "tmpfs", MS_RDONLY, NULL);
}
