/* SPDX-License-Identifier: BSD-3-Clause */
/* What other programs, living or dead, have left in the port's way. */
#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "apps/uroce/doctor/checks.h"
#include "drivers/ethdev/memif.h"
#include "stack/uplink/sysfs.h"

#define TOPIC "stale state"

static bool holder_is_stopped(const struct patient *patient)
{
	struct sysfs_text status = sysfs_read("/proc/%d/stat", patient->holder);
	const char *after_name = strrchr(status.text, ')');

	if (!after_name || strncasecmp(after_name, ") T", strlen(") T")) != 0)
		return false;
	finding(VERDICT_FAIL, TOPIC, "pid %d holds the port, and is stopped", patient->holder);
	remedy("sudo kill -CONT %d", patient->holder);
	return true;
}

/* Ours is left only by a holder that was killed while it opened the port. */
static bool has_xdp_program(const struct patient *patient)
{
	const struct plan *plan = &patient->plan;

	if (!will_open(patient, PORT_SHARED) || !plan->iface.xdp_program || plan->udp ||
	    plan->settings->driver == IFACE_DRIVER_AF_PACKET)
		return false;
	finding(fails_if(plan->settings->driver == IFACE_DRIVER_AF_XDP), TOPIC,
		"XDP program %u is on %s, and af_xdp replaces none but its own",
		plan->iface.xdp_program, plan->device);
	remedy("if nothing uses it: sudo ip link set dev %s xdp off", quoted(plan->device).text);
	return true;
}

static bool has_rdma_device(const struct plan *plan)
{
	glob_t netdevs = {0};
	bool found = false;

	if (plan->choice == PORT_SHARED)
		glob("/sys/class/infiniband/*/ports/*/gid_attrs/ndevs/0", 0, NULL, &netdevs);
	for (size_t i = 0; i < netdevs.gl_pathc && !found; i++) {
		char *device = netdevs.gl_pathv[i] + strlen("/sys/class/infiniband/");

		found = !strcmp(sysfs_read("%s", netdevs.gl_pathv[i]).text, plan->device);
		if (!found)
			continue;
		*strchr(device, '/') = '\0';
		finding(VERDICT_NOTE, TOPIC,
			"the RDMA device %s is on %s too, and may take its RoCE", device,
			plan->device);
		remedy("sudo rdma link delete %s; for a card, turn its own RoCE off",
		       quoted(device).text);
	}
	globfree(&netdevs);
	return found;
}

static bool has_dead_memif_socket(const struct patient *patient)
{
	struct sockaddr_un address;

	if (!will_open(patient, PORT_VDEV) ||
	    !memif_find_stale_socket(patient->plan.device, &address) ||
	    memif_is_server(patient->plan.device))
		return false;
	finding(VERDICT_NOTE, TOPIC, "no memif server listens on %s any more", address.sun_path);
	remedy("start the server again, or: sudo rm %s", quoted(address.sun_path).text);
	return true;
}

/* A DPDK program locks the files of its hugepages for as long as it runs. uroce makes none. */
static bool has_dead_hugepages(void)
{
	glob_t files = {0};
	bool found = false;

	glob("/dev/hugepages/*map_*", 0, NULL, &files);
	for (size_t i = 0; i < files.gl_pathc && !found; i++) {
		char *path = files.gl_pathv[i];
		int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

		if (fd < 0)
			continue;
		found = !flock(fd, LOCK_EX | LOCK_NB);
		close(fd);
		if (!found)
			continue;
		strrchr(path, '_')[1] = '\0';
		finding(VERDICT_NOTE, TOPIC,
			"a DPDK program has ended, but its hugepages are still taken");
		remedy("sudo rm %s*", quoted(path).text);
	}
	globfree(&files);
	return found;
}

void check_stale_state(const struct patient *patient)
{
	bool found = holder_is_stopped(patient);

	found |= has_xdp_program(patient);
	found |= has_rdma_device(&patient->plan);
	found |= has_dead_memif_socket(patient);
	found |= has_dead_hugepages();
	if (!found)
		finding(VERDICT_OK, TOPIC, "none");
}
