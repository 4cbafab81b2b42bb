/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What sysfs says of a PCI device, so that a user hears the cause and the fix rather than DPDK's
 * symptoms. Calls that check return 0, or -errno after one line.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define PCI_DEVICES "/sys/bus/pci/devices/"
#define PCI_ADDRESS_SIZE 32

struct netdev;
struct plan;

enum pci_binding {
	PCI_UNBOUND,
	PCI_KERNEL,
	PCI_BIFURCATED, /* the kernel's driver stays, and DPDK's works beside it */
	PCI_UIO,
	PCI_VFIO,
};

struct pci_device {
	char address[PCI_ADDRESS_SIZE];
	char driver[32]; /* or "no driver" */
	enum pci_binding binding;
	unsigned int vendor;
	unsigned int device;
	unsigned int class; /* and subclass */
	int numa_node;	    /* -1 when unknown, like the next */
	int iommu_group;
};

/* Writes the address in full and in lower case, keeping any arguments after it. */
int pci_normalise(char *device, size_t size, const char *text);

/* `name` may have arguments after its address. False, with an empty address, if there is none. */
bool pci_describe(struct pci_device *device, const char *name);

/* The kernel's interface of a card whose driver is bifurcated. False if it has none. */
bool pci_find_interface(const char *name, struct netdev *iface);

/* The commands that turn a card's own RoCE off, for printf() with its address. */
#define PCI_ROCE_OFF                                                                               \
	"devlink dev param set pci/%1$s name enable_roce value false cmode driverinit && sudo devlink dev reload pci/%1$s"

/* Whether the card does RoCE itself, and so may keep UDP port 4791 from every other driver. */
bool pci_has_own_roce(const char *address);
void pci_warn_of_own_roce(const char *address);

/* `eal` may be NULL. */
bool pci_wants_hugepages(const char *eal);

/* `serving` says that no verbs program is in this process. */
int pci_check(const struct plan *plan, bool serving);
