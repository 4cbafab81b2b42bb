/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/uplink/dpdk.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/installation.h"
#include "stack/base/last_thread.h"
#include "stack/base/log.h"
#include "stack/base/priority.h"
#include "stack/base/random.h"
#include "stack/mem/guard.h"
#include "stack/uplink/ethtool.h"
#include "stack/uplink/module_files.h"
#include "stack/uplink/pci.h"
#include "stack/uplink/sink.h"

/* af_xdp must take every receive queue, at 17 MiB each. Past this many, it has to be asked for. */
#define XDP_QUEUES_UNASKED 8
/* The kernel frees a dead holder's XDP socket and program a little after the process has gone. */
#define XDP_ATTEMPTS 8
/* With no other driver to fall back on, it is worth waiting longer. */
#define XDP_ATTEMPTS_INSISTED 200
#define XDP_RETRY_US 15000
#define CARRIER_WAIT_NS (10 * SECOND)

/* LeakSanitizer's. It cannot see the pointers that drivers keep in DPDK's own memory. */
extern void ignore_leaks(void) __asm__("__lsan_disable")
	__attribute__((weak, visibility("default")));
extern void heed_leaks(void) __asm__("__lsan_enable") __attribute__((weak, visibility("default")));

static const struct ethdev_ops *module;
static pid_t loader;
static bool heir; /* the port is opened the moment that its last holder has gone */

static void log_dpdk(const char *line)
{
	log_debug("%s", line);
}

static int load(void)
{
	char *path = module ? NULL : installation_find(ETHDEV_MODULE);
	const struct ethdev_ops *found;
	void *handle;

	if (!path)
		return module ? 0 : -ENOENT;
	handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	found = handle ? dlsym(handle, ETHDEV_SYMBOL) : NULL;
	if (!found)
		log_error("cannot load the DPDK module (%s): install DPDK's libraries", dlerror());
	else if (strcmp(found->version, UROCE_VERSION) != 0)
		log_error("%s is of version %s, not %s: install uroce again", path, found->version,
			  UROCE_VERSION);
	else
		module = found;
	free(path);
	loader = getpid();
	return module ? 0 : -ELIBACC;
}

bool dpdk_can_start(void)
{
	return !module || loader == getpid();
}

static struct ethdev_request request_for(const struct plan *plan, unsigned int queues)
{
	static const enum ethdev_kind kinds[] = {[PORT_SHARED] = ETHDEV_AF_PACKET,
						 [PORT_PCI] = ETHDEV_PCI,
						 [PORT_VDEV] = ETHDEV_VDEV};
	struct pci_device nic = {0};

	if (plan->choice == PORT_PCI)
		pci_describe(&nic, plan->device);
	return (struct ethdev_request){
		.kind = kinds[plan->choice],
		.name = plan->device,
		.eal = plan->settings->eal,
		.queues = queues,
		.isolated = plan->isolated,
		.link_mtu = plan->isolated ? plan->iface.mtu : plan->link_mtu,
		.numa_node = -1,
		.pci_vendor = nic.vendor,
		.pci_device = nic.device,
		.vlan = plan->vlan,
		.pause = plan->pause,
		.zero_copy = plan->zero_copy,
		.guard = guarded_call,
		.lossless_priorities = plan->lossless_priorities,
		.debug = log_dpdk,
	};
}

static int start_eal(const struct ethdev_request *request)
{
	int error = module->prepare(request);

	if (!error)
		last_thread_note_dpdk();
	return error;
}

void dpdk_prepare(const struct plan *plan)
{
	struct ethdev_request request = request_for(plan, 1);

	heir = true;
	if (load())
		return;
	start_eal(&request);
	/* Either driver may be chosen, by when the program may have left its files behind. */
	request.kind = ETHDEV_AF_XDP;
	if (plan->settings->driver != IFACE_DRIVER_AF_PACKET)
		start_eal(&request);
}

static int open_with(const struct ethdev_request *request, struct ethdev_port *port,
		     enum log_level level)
{
	bool lifted = priority_allow_threads();
	struct free_numbers numbers;
	int error;

	if (ignore_leaks)
		ignore_leaks();
	module_files_expect(&numbers);
	error = start_eal(request) ?: module->open(request, port);
	module_files_adopt(&numbers);
	priority_restore(lifted);
	if (heed_leaks)
		heed_leaks();
	if (error)
		log_write(level, "cannot open %.*s%s: %s", (int)strcspn(request->name, ","),
			  request->name, request->kind == ETHDEV_AF_XDP ? " with af_xdp" : "",
			  module->explain());
	return error;
}

static int open_af_xdp(const struct plan *plan, struct ethdev_request request,
		       const struct hardware *hardware, struct ethdev_port *port)
{
	bool insisted = plan->settings->driver == IFACE_DRIVER_AF_XDP;
	enum log_level level = insisted ? LOG_LEVEL_ERROR : LOG_LEVEL_DEBUG;
	unsigned int most_queues =
		insisted ? ETHDEV_QUEUES_MAX : MAX(request.queues, XDP_QUEUES_UNASKED);

	if (plan->iface.mtu > ETHDEV_XDP_MTU_MAX) {
		log_write(level,
			  "af_xdp cannot carry the MTU of %s, %u: lower it to %d, or use --driver "
			  "af_packet",
			  plan->device, plan->iface.mtu, ETHDEV_XDP_MTU_MAX);
		return -EMSGSIZE;
	}
	if (hardware->lends_frames || (!hardware->tells_queues && plan->iface.receive_queues > 1)) {
		log_write(
			level,
			"the frames of %s arrive on queues that af_xdp cannot take, as with a bond: use --driver af_packet",
			plan->device);
		return -EOPNOTSUPP;
	}
	if (hardware->receive_queues > 1 && !hardware->combined) {
		log_write(
			level,
			"af_xdp drives several queues only if they are combined ones, and those of %s are not: run `ethtool -L %s rx 1`, or use --driver af_packet",
			plan->device, plan->device);
		return -EOPNOTSUPP;
	}
	if (hardware->receive_queues > most_queues) {
		log_write(level,
			  "%s has %u queues, too many for af_xdp: run `ethtool -L %s combined %u`",
			  plan->device, hardware->receive_queues, plan->device, request.queues);
		return -E2BIG;
	}
	request.kind = ETHDEV_AF_XDP;
	request.queues = hardware->receive_queues;
	request.busy_poll = *hardware->bus_address;
	for (int attempt = 1; heir && attempt < (insisted ? XDP_ATTEMPTS_INSISTED : XDP_ATTEMPTS);
	     attempt++) {
		if (!open_with(&request, port, LOG_LEVEL_DEBUG))
			return 0;
		usleep(XDP_RETRY_US);
	}
	return open_with(&request, port, level);
}

/* Many NICs reset when an XDP program comes or goes, and a program would find the port down. */
static void await_carrier(const struct netdev *before)
{
	uint64_t deadline_ns = clock_now_ns() + CARRIER_WAIT_NS;
	struct netdev now;

	while (before->running && !netdev_get(&now, NULL, before->ifindex) && now.enabled &&
	       !now.running && clock_now_ns() < deadline_ns)
		usleep(XDP_RETRY_US);
}

/* The paths of guests and of peers outlast the holder, so the MAC must be the same next time. */
static void derive_mac(uint8_t mac[ETH_ALEN], const union ibv_gid *address)
{
	uint64_t seed = address->global.subnet_prefix;

	seed = random_next(&seed) ^ address->global.interface_id;
	seed = random_next(&seed);
	memcpy(mac, &seed, ETH_ALEN);
	mac[0] = 0x02; /* locally administered */
}

int dpdk_open(const struct plan *plan, unsigned int engine_count, const struct ethdev_ops **ops,
	      struct ethdev_port *port)
{
	struct ethdev_request request = request_for(plan, engine_count);
	enum iface_driver driver = plan->settings->driver;
	int error = load();

	if (error)
		return error;
	*ops = module;
	derive_mac(request.mac, &plan->addresses[0].address);
	if (plan->choice == PORT_SHARED) {
		struct hardware hardware = ethtool_describe(plan->device);

		pci_warn_of_own_roce(hardware.bus_address);
		request.numa_node = hardware.numa_node;
		if (driver != IFACE_DRIVER_AF_PACKET) {
			struct netdev before;

			netdev_get(&before, NULL, plan->iface.ifindex);
			error = open_af_xdp(plan, request, &hardware, port);
			await_carrier(&before);
			if (!error || driver == IFACE_DRIVER_AF_XDP)
				return error;
		}
	}
	error = plan_is_on_kernel_interface(plan) ? sink_secure() : 0;
	return error ?: open_with(&request, port, LOG_LEVEL_ERROR);
}
