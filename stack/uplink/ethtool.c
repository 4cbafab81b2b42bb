/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/uplink/ethtool.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>

#include "stack/base/descriptor.h"
#include "stack/net/namespace.h"
#include "stack/uplink/pci.h"

/* A driver that cannot answer leaves the command as it was. */
static void ask(int fd, const char *interface, void *command)
{
	struct ifreq request = {.ifr_data = command};

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", interface);
	ioctl(fd, SIOCETHTOOL, &request);
}

struct hardware ethtool_describe(const char *interface)
{
	int fd = namespace_socket(AF_INET, SOCK_DGRAM, 0);
	struct ethtool_channels channels = {.cmd = ETHTOOL_GCHANNELS};
	struct ethtool_drvinfo driver = {.cmd = ETHTOOL_GDRVINFO};
	struct ethtool_cmd link = {.cmd = ETHTOOL_GSET};
	struct hardware hardware;
	struct pci_device device;
	uint32_t speed;

	ask(fd, interface, &channels);
	ask(fd, interface, &driver);
	ask(fd, interface, &link);
	descriptor_close(fd);
	speed = ethtool_cmd_speed(&link);
	pci_describe(&device, driver.bus_info);
	hardware = (struct hardware){
		.receive_queues = MAX(channels.combined_count + channels.rx_count, 1),
		.tells_queues = channels.combined_count || channels.rx_count,
		.lends_frames =
			!strcmp(driver.driver, "bonding") || !strcmp(driver.driver, "hv_netvsc"),
		.combined = !channels.rx_count,
		.speed_mbps = speed == (uint32_t)SPEED_UNKNOWN ? 0 : speed,
		.numa_node = device.numa_node,
	};
	snprintf(hardware.bus_address, sizeof(hardware.bus_address), "%s", driver.bus_info);
	return hardware;
}
