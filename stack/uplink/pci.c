/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/uplink/pci.h"

#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stack/base/log.h"
#include "stack/net/address.h"
#include "stack/net/netdev.h"
#include "stack/uplink/plan.h"
#include "stack/uplink/sysfs.h"

/* Reads hexadecimal digits and then one of `ends`, which includes the end of the text. */
static bool take_field(const char **text, unsigned long most, const char *ends,
		       unsigned long *value)
{
	char *end;

	if (!isxdigit((unsigned char)**text))
		return false;
	*value = strtoul(*text, &end, 16);
	*text = *end && *end != ',' ? end + 1 : end;
	return *value <= most && strchr(ends, *end);
}

int pci_normalise(char *device, size_t size, const char *text)
{
	const char *rest = text;
	size_t second_field = strcspn(text, ":") + 1;
	bool has_domain = second_field < strlen(text) &&
			  text[second_field + strcspn(text + second_field, ":.")] == ':';
	unsigned long domain = 0;
	unsigned long bus;
	unsigned long slot;
	unsigned long function;

	if ((!has_domain || take_field(&rest, UINT_MAX, ":", &domain)) &&
	    take_field(&rest, 0xff, ":", &bus) && take_field(&rest, 0x1f, ".", &slot) &&
	    take_field(&rest, 7, ",", &function) && !strpbrk(rest, " \t") &&
	    snprintf(device, size, "%04lx:%02lx:%02lx.%lx%s", domain, bus, slot, function, rest) <
		    (int)size)
		return 0;
	log_error("--pci '%s' is wrong: give an address as `lspci -D` shows it, such as "
		  "0000:3b:00.0",
		  text);
	return -EINVAL;
}

static enum pci_binding binding_of(const char *driver)
{
	if (!*driver)
		return PCI_UNBOUND;
	if (!strcmp(driver, "vfio-pci"))
		return PCI_VFIO;
	if (strstr(driver, "uio"))
		return PCI_UIO;
	return !strncmp(driver, "mlx", strlen("mlx")) || !strcmp(driver, "mana") ? PCI_BIFURCATED
										 : PCI_KERNEL;
}

bool pci_describe(struct pci_device *device, const char *name)
{
	struct pci_device found = {.numa_node = -1, .iommu_group = -1};
	struct sysfs_text driver;
	struct sysfs_text group;
	long class;

	*device = found;
	snprintf(found.address, sizeof(found.address), "%.*s", (int)strcspn(name, ","), name);
	class = sysfs_number(-1, PCI_DEVICES "%s/class", found.address);
	if (class < 0)
		return false;
	driver = sysfs_read_link(PCI_DEVICES "%s/driver", found.address);
	group = sysfs_read_link(PCI_DEVICES "%s/iommu_group", found.address);
	snprintf(found.driver, sizeof(found.driver), "%.31s",
		 *driver.text ? driver.text : "no driver");
	found.binding = binding_of(driver.text);
	found.vendor = sysfs_number(0, PCI_DEVICES "%s/vendor", found.address);
	found.device = sysfs_number(0, PCI_DEVICES "%s/device", found.address);
	found.class = class >> CHAR_BIT;
	found.numa_node = (int)sysfs_number(-1, PCI_DEVICES "%s/numa_node", found.address);
	if (*group.text)
		found.iommu_group = (int)strtol(group.text, NULL, 10);
	*device = found;
	return true;
}

bool pci_find_interface(const char *name, struct netdev *iface)
{
	struct pci_device device;
	char pattern[PATH_MAX];
	glob_t names = {0};
	bool found;

	if (!pci_describe(&device, name) || device.binding != PCI_BIFURCATED)
		return false;
	snprintf(pattern, sizeof(pattern), PCI_DEVICES "%s/net/*", device.address);
	glob(pattern, 0, NULL, &names);
	found = names.gl_pathc && !netdev_get(iface, basename(names.gl_pathv[0]), 0);
	globfree(&names);
	return found;
}

/* With its RoCE off, a card's RDMA device stays, but has no GID. */
bool pci_has_own_roce(const char *address)
{
	char pattern[PATH_MAX];
	glob_t types = {0};
	bool found = false;

	snprintf(pattern, sizeof(pattern),
		 PCI_DEVICES "%s/infiniband/*/ports/*/gid_attrs/types/[01]", address);
	if (*address)
		glob(pattern, 0, NULL, &types);
	for (size_t i = 0; i < types.gl_pathc; i++)
		found |= !strcmp(sysfs_read("%s", types.gl_pathv[i]).text, "RoCE v2");
	globfree(&types);
	return found;
}

void pci_warn_of_own_roce(const char *address)
{
	if (pci_has_own_roce(address))
		log_error(
			"%1$s does RoCE itself, and may keep every RoCE frame from uroce: run `sudo " PCI_ROCE_OFF
			"`",
			address);
}

struct address_search {
	unsigned int ifindex;
	bool found;
};

static void note_address(const struct netdev_address *address, void *context)
{
	struct address_search *search = context;

	search->found |= address->ifindex == search->ifindex && !gid_is_link_local(&address->gid);
}

/* DPDK would take all the card's unicast from the kernel, and so cut whoever is logged in by it. */
static int check_kernel_interfaces(const struct pci_device *device)
{
	struct address_search search = {0};
	char pattern[PATH_MAX];
	glob_t names = {0};

	snprintf(pattern, sizeof(pattern), PCI_DEVICES "%s/net/*", device->address);
	glob(pattern, 0, NULL, &names);
	for (size_t i = 0; i < names.gl_pathc && !search.found; i++) {
		search.ifindex = if_nametoindex(basename(names.gl_pathv[i]));
		netdev_each_address(AF_UNSPEC, note_address, &search);
		if (search.found)
			log_error(
				"%s is the kernel's %s, whose addresses would stop working: drop --ip to share them, or remove them",
				device->address, basename(names.gl_pathv[i]));
	}
	globfree(&names);
	return search.found ? -EBUSY : 0;
}

/* A program that has DPDK of its own may have taken them all, and shares them. */
bool pci_wants_hugepages(const char *eal)
{
	return !(eal && strstr(eal, "--no-huge")) && !dlsym(RTLD_DEFAULT, "rte_eal_init");
}

int pci_check(const struct plan *plan, bool serving)
{
	const char *name = plan->device;
	struct pci_device device;

	if (!pci_describe(&device, name)) {
		log_error("this machine has no PCI device %.*s: `lspci -D` lists them",
			  (int)strcspn(name, ","), name);
		return -ENODEV;
	}
	if (device.binding == PCI_UNBOUND || device.binding == PCI_KERNEL) {
		log_error("%s is bound to %s, not to DPDK: run `modprobe vfio-pci; dpdk-devbind.py "
			  "--bind vfio-pci %s`, or share its interface with --iface",
			  device.address, device.driver, device.address);
		return -ENODEV;
	}
	if (device.binding == PCI_BIFURCATED && !serving) {
		log_error(
			"DPDK drives %s through libibverbs, which uroce replaces in this program: hold "
			"the port with `uroce serve --pci %s`",
			device.address, device.address);
		return -EOPNOTSUPP;
	}
	if (!plan->isolated && check_kernel_interfaces(&device))
		return -EBUSY;
	pci_warn_of_own_roce(device.address);
	if (!pci_wants_hugepages(plan->settings->eal) || hugepages_free_mib(-1))
		return 0;
	log_error("a PCI port needs hugepages, and none is free: run `sysctl vm.nr_hugepages=256`");
	return -ENOMEM;
}
