/* SPDX-License-Identifier: BSD-3-Clause */
/* Whether this process may open the port: its capabilities, device files and locked memory. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "apps/uroce/doctor/checks.h"
#include "stack/ipc/names.h"
#include "stack/uplink/capability.h"

#define TOPIC "capabilities"
/* What a packet socket's two rings lock. */
#define LOCKED_KIB_FOR_A_QUEUE 8192

static bool check_one(enum verdict verdict, int capability, const char *name, const char *user)
{
	if (capability_is_held(capability))
		return true;
	finding(verdict, TOPIC, "%s needs %s", user, name);
	remedy("run it with sudo, or have root run `uroce serve --allow %u` with the port's options",
	       geteuid());
	return false;
}

static bool check_device(const char *path, const char *module)
{
	if (!faccessat(AT_FDCWD, path, R_OK | W_OK, AT_EACCESS))
		return true;
	finding(VERDICT_FAIL, TOPIC, "the port needs %s: %s", path, strerror(errno));
	if (errno == ENOENT)
		remedy("sudo modprobe %s; or give the container that device", module);
	else
		remedy("sudo setfacl -m u:%u:rw %s", geteuid(), path);
	return false;
}

static bool check_locked_memory(const struct patient *patient)
{
	rlim_t queues = MAX(CPU_COUNT(&patient->plan.settings->lcores), 1);
	/* vfio locks every hugepage that DPDK takes. */
	rlim_t wanted_kib =
		queues * LOCKED_KIB_FOR_A_QUEUE * (patient->plan.choice == PORT_PCI ? 4 : 1);
	struct rlimit limit;

	if (capability_is_held(CAP_IPC_LOCK) || getrlimit(RLIMIT_MEMLOCK, &limit) ||
	    limit.rlim_cur / 1024 >= wanted_kib)
		return true;
	finding(VERDICT_FAIL, TOPIC, "the port locks up to %lu KiB of memory, and the limit is %lu",
		(unsigned long)wanted_kib, (unsigned long)limit.rlim_cur / 1024);
	remedy("ulimit -l %lu", (unsigned long)wanted_kib);
	return false;
}

static bool check_shared(const struct patient *patient)
{
	enum iface_driver driver = patient->plan.settings->driver;

	return check_one(VERDICT_FAIL, CAP_NET_RAW, "CAP_NET_RAW", "this --driver") &&
	       check_locked_memory(patient) &&
	       (driver == IFACE_DRIVER_AF_PACKET ||
		check_one(fails_if(driver == IFACE_DRIVER_AF_XDP), CAP_SYS_ADMIN, "CAP_SYS_ADMIN",
			  "af_xdp, the faster driver,"));
}

static bool check_owned(const struct patient *patient)
{
	const struct pci_device *nic = &patient->nic;
	char group[32];

	if (!check_device("/dev/net/tun", "tun"))
		return false;
	if (nic->binding == PCI_UIO)
		return check_one(VERDICT_FAIL, CAP_SYS_ADMIN, "CAP_SYS_ADMIN", "uio");
	if (nic->binding != PCI_VFIO)
		return true;
	snprintf(group, sizeof(group), "/dev/vfio/noiommu-%d", nic->iommu_group);
	if (access(group, F_OK))
		snprintf(group, sizeof(group), "/dev/vfio/%d", nic->iommu_group);
	return check_device(group, "vfio-pci") && check_locked_memory(patient);
}

static void ignore_name(const struct host_name *name UNUSED, void *context UNUSED)
{
}

void check_capabilities(const struct patient *patient)
{
	if (host_names("", ignore_name, NULL)) {
		finding(VERDICT_NOTE, TOPIC,
			"the kernel does not list its sockets, so another user could take our names");
		remedy("sudo modprobe unix_diag");
	}
	if (patient->holder >= 0)
		finding(VERDICT_OK, TOPIC, "none is needed: pid %d holds the port",
			patient->holder);
	else if (patient->plan.choice == PORT_NONE)
		finding(VERDICT_OK, TOPIC, "the default link needs none");
	else if (patient->plan.udp)
		finding(VERDICT_OK, TOPIC, "the UDP link needs none");
	else if (check_one(VERDICT_FAIL, CAP_NET_ADMIN, "CAP_NET_ADMIN", "opening a port") &&
		 (patient->plan.choice == PORT_SHARED ? check_shared(patient)
						      : check_owned(patient)))
		finding(VERDICT_OK, TOPIC, "enough to open the port");
}
