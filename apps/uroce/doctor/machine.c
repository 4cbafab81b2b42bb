/* SPDX-License-Identifier: BSD-3-Clause */
/* The hardware, as /proc and /sys show it: CPUs, hugepages, the IOMMU, NICs and NUMA nodes. */
#include <glob.h>
#include <numa.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "apps/uroce/doctor/checks.h"
#include "stack/uplink/sysfs.h"

#define CPU_FOLDER "/sys/devices/system/cpu/cpu"
#define ETHERNET_CLASS 0x0200
/* A queue's buffers take 18 MiB, and its rings and the EAL a little more. */
#define MIB_FOR_A_QUEUE 24
#define HUGEPAGES_ADVISED 256

/* The first CPU's features, each between two spaces. The caller frees them. */
static char *read_features(void)
{
	FILE *file = fopen("/proc/cpuinfo", "re");
	char *line = NULL;
	size_t size = 0;
	bool found = false;

	while (file && !found && getline(&line, &size, file) > 0)
		found = !strncmp(line, "flags", strlen("flags")) ||
			!strncmp(line, "Features", strlen("Features"));
	if (file)
		fclose(file);
	if (!found) {
		free(line);
		return NULL;
	}
	line[strlen(line) - 1] = ' ';
	return line;
}

static bool check_features(const struct patient *patient)
{
	static const struct {
		const char *x86;
		const char *arm;
		const char *loss;
		bool for_dpdk;
	} wanted[] = {
		{" sse4_2 ", " asimd ", "it has no SSE 4.2 or NEON, which DPDK needs", true},
		{" pclmulqdq ", " pmull ", "it has no carry-less multiply, so the ICRC is slow",
		 false},
		{" avx2 ", " asimd ", "it has no AVX2, so long copies are slower", false},
	};
	char *features = read_features();
	bool whole = true;

	for (size_t i = 0; features && i < ARRAY_SIZE(wanted); i++) {
		if (strstr(features, wanted[i].x86) || strstr(features, wanted[i].arm))
			continue;
		finding(fails_if(wanted[i].for_dpdk && patient->plan.choice != PORT_NONE), "cpu",
			"%s", wanted[i].loss);
		whole = false;
	}
	if (!whole)
		remedy("in a virtual machine, pass the host's CPU on, as with `qemu -cpu host`");
	free(features);
	return whole;
}

/* A thread may pin itself to any CPU of its cpuset, whatever its affinity is now. */
static bool can_pin_to(int cpu, const cpu_set_t *ours)
{
	cpu_set_t one;
	bool pinned;

	CPU_ZERO(&one);
	CPU_SET(cpu, &one);
	pinned = !sched_setaffinity(0, sizeof(one), &one);
	sched_setaffinity(0, sizeof(*ours), ours);
	return pinned;
}

static bool check_lcores(const cpu_set_t *lcores, const cpu_set_t *ours)
{
	cpu_set_t taken;

	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		if (!CPU_ISSET(cpu, lcores) || can_pin_to(cpu, ours))
			continue;
		finding(VERDICT_FAIL, "cpu", "lcore %d is offline, or outside this cpuset", cpu);
		remedy("give --lcores from `grep Cpus_allowed_list /proc/self/status`");
		return false;
	}
	CPU_AND(&taken, lcores, ours);
	if (!CPU_EQUAL(&taken, ours))
		return true;
	finding(VERDICT_NOTE, "cpu", "the lcores leave no CPU for the program");
	remedy("give fewer --lcores, or none");
	return false;
}

static bool check_governor(const cpu_set_t *ours)
{
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		struct sysfs_text governor;

		if (!CPU_ISSET(cpu, ours))
			continue;
		governor = sysfs_read(CPU_FOLDER "%d/cpufreq/scaling_governor", cpu);
		if (!*governor.text || !strcmp(governor.text, "performance"))
			continue;
		finding(VERDICT_NOTE, "cpu", "CPU %d has the %s governor, which adds latency", cpu,
			governor.text);
		remedy("sudo cpupower frequency-set --governor performance");
		return false;
	}
	return true;
}

void check_cpu(const struct patient *patient)
{
	bool good = check_features(patient);
	cpu_set_t ours;

	sched_getaffinity(0, sizeof(ours), &ours);
	good &= check_lcores(&patient->plan.settings->lcores, &ours);
	good &= check_governor(&ours);
	if (good)
		finding(VERDICT_OK, "cpu", "%d usable, with vector copies and a fast CRC",
			CPU_COUNT(&ours));
}

void check_hugepages(const struct patient *patient)
{
	const struct settings *settings = patient->plan.settings;
	bool needed = will_open(patient, PORT_PCI) && pci_wants_hugepages(settings->eal);
	int node = needed ? patient->nic.numa_node : -1;
	long wanted_mib = (long)MAX(CPU_COUNT(&settings->lcores), 1) * MIB_FOR_A_QUEUE;
	struct sysfs_text folder = hugepages_folder(node);
	long free_mib = hugepages_free_mib(node);
	char where[32] = "";

	if (node >= 0)
		snprintf(where, sizeof(where), " on NUMA node %d", node);
	if (free_mib >= wanted_mib) {
		finding(VERDICT_OK, "hugepages", "%ld MiB free%s", free_mib, where);
		return;
	}
	finding(fails_if(needed), "hugepages", "%ld MiB free%s; %s needs %ld", free_mib, where,
		needed ? "the port" : "only --pci needs any, and it", wanted_mib);
	remedy("echo %ld | sudo tee %s/hugepages-2048kB/nr_hugepages",
	       sysfs_number(0, "%s/hugepages-2048kB/nr_hugepages", folder.text) +
		       MAX(HUGEPAGES_ADVISED, wanted_mib / 2),
	       folder.text);
}

/* vfio takes a whole group or none of it, but for its bridges. */
static bool check_group(const struct pci_device *nic)
{
	char pattern[128];
	bool whole = true;
	glob_t members = {0};

	snprintf(pattern, sizeof(pattern), PCI_DEVICES "%s/iommu_group/devices/*", nic->address);
	glob(pattern, 0, NULL, &members);
	for (size_t i = 0; i < members.gl_pathc; i++) {
		struct pci_device other;

		pci_describe(&other, basename(members.gl_pathv[i]));
		if (other.binding == PCI_VFIO || other.binding == PCI_UNBOUND ||
		    !strcmp(other.driver, "pcieport") || !strcmp(other.driver, "pci-stub"))
			continue;
		finding(VERDICT_FAIL, "iommu", "%s shares group %d with %s, which is bound to %s",
			nic->address, nic->iommu_group, other.address, other.driver);
		remedy("sudo dpdk-devbind.py --bind vfio-pci %s", other.address);
		whole = false;
	}
	globfree(&members);
	return whole;
}

void check_iommu(const struct patient *patient)
{
	const struct pci_device *nic = &patient->nic;
	bool opening = will_open(patient, PORT_PCI);
	glob_t units = {0};

	if (glob("/sys/class/iommu/*", 0, NULL, &units)) {
		finding(fails_if(opening && patient->plan.zero_copy == ETHDEV_ON), "iommu",
			"off; a --pci port then needs uio_pci_generic, and has no --zero-copy");
		remedy("turn on VT-d or AMD-Vi in the firmware, and boot with intel_iommu=on iommu=pt");
	} else if (!opening || nic->binding != PCI_VFIO || check_group(nic)) {
		finding(VERDICT_OK, "iommu", "on");
	}
	globfree(&units);
}

static void report_nic(const struct pci_device *nic, bool needed)
{
	if (nic->binding == PCI_VFIO || nic->binding == PCI_UIO) {
		finding(VERDICT_OK, "nic", "%s is bound to %s: ready for --pci", nic->address,
			nic->driver);
	} else if (nic->binding == PCI_BIFURCATED) {
		finding(VERDICT_OK, "nic",
			"%s is bound to %s: ready for --iface, or `uroce serve --pci`",
			nic->address, nic->driver);
	} else if (nic->binding == PCI_KERNEL && !needed) {
		finding(VERDICT_OK, "nic", "%s is bound to %s: ready for --iface", nic->address,
			nic->driver);
	} else {
		finding(fails_if(needed), "nic", "%s is bound to %s, not to DPDK", nic->address,
			nic->driver);
		remedy("sudo modprobe %1$s && sudo dpdk-devbind.py --bind %1$s %2$s",
		       nic->iommu_group >= 0 ? "vfio-pci" : "uio_pci_generic", nic->address);
	}
}

/* A ConnectX is known to keep the frames. */
static void check_own_roce(const struct pci_device *nic)
{
	if (!pci_has_own_roce(nic->address))
		return;
	finding(fails_if(nic->binding == PCI_BIFURCATED), "nic",
		"%s does RoCE itself, and may keep every RoCE frame from uroce", nic->address);
	remedy("sudo " PCI_ROCE_OFF, nic->address);
}

void check_nics(const struct patient *patient)
{
	glob_t devices = {0};
	bool any = false;

	if (patient->plan.choice == PORT_PCI && !*patient->nic.address) {
		finding(VERDICT_FAIL, "nic", "this machine has no PCI device %s",
			patient->plan.device);
		remedy("give --pci one that `uroce doctor` lists");
		return;
	}
	if (*patient->nic.address) {
		report_nic(&patient->nic, patient->plan.choice == PORT_PCI);
		check_own_roce(&patient->nic);
		return;
	}
	glob(PCI_DEVICES "*", 0, NULL, &devices);
	for (size_t i = 0; i < devices.gl_pathc; i++) {
		struct pci_device device;

		pci_describe(&device, basename(devices.gl_pathv[i]));
		if (device.class == ETHERNET_CLASS) {
			report_nic(&device, false);
			any = true;
		}
	}
	globfree(&devices);
	if (!any)
		finding(VERDICT_OK, "nic", "none on PCI: --iface and --vdev need none");
}

void check_numa(const struct patient *patient)
{
	const struct pci_device *nic = &patient->nic;
	cpu_set_t cpus = patient->plan.settings->lcores;
	bool pinned = CPU_COUNT(&cpus);

	if (nic->numa_node < 0 || !*nic->address) {
		finding(VERDICT_OK, "numa", "the link is tied to no node");
		return;
	}
	if (!pinned)
		sched_getaffinity(0, sizeof(cpus), &cpus);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		int node = CPU_ISSET(cpu, &cpus) ? numa_node_of_cpu(cpu) : -1;

		if (node < 0 || node == nic->numa_node)
			continue;
		finding(VERDICT_NOTE, "numa",
			"the port is on node %d, but %s %d is on node %d, which is slow",
			nic->numa_node, pinned ? "lcore" : "CPU", cpu, node);
		remedy(pinned ? "give --lcores from %s" : "taskset --cpu-list %s uroce run ...",
		       sysfs_read(PCI_DEVICES "%s/local_cpulist", nic->address).text);
		return;
	}
	finding(VERDICT_OK, "numa", "the port and its CPUs are on node %d", nic->numa_node);
}
