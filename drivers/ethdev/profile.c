/* SPDX-License-Identifier: BSD-3-Clause */
#include "drivers/ethdev/profile.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "drivers/ethdev/failure.h"
#include "drivers/ethdev/memif.h"
#include "drivers/ethdev/xdp.h"

/* A packet ring's frame: the kernel's header and FRAME_MAX. 17 pages hold a whole number. */
#define PACKET_FRAME_SIZE 4352
#define PACKET_BLOCK_PAGES 17
/* Both rings are locked in memory, and with this many they fit the usual limit of 8 MiB. */
#define PACKET_FRAMES 768
/* The driver's fill ring, which it does not let us choose. */
#define XDP_RING 2048
#define XDP_BUFFER_SIZE 4096
#define MEMIF_RING_BITS 8
#define MEMIF_RING_BITS_MAX 14
#define MEMIF_BURST_BYTES 32768
/* Ethernet, a VLAN tag and the FCS. */
#define FRAME_OVERHEAD 22
#define NIC_RECEIVE_RING 2048
#define NIC_TRANSMIT_RING 1024
#define NIC_TRANSMIT_RING_MIN 256
/* A driver reaps late, so sending goes round its whole ring. This much of that stays in L2. */
#define NIC_TRANSMIT_BYTES (1U << 20)

static int choose_af_packet(struct profile *profile, const struct ethdev_request *request)
{
	profile->link_mtu = ETHDEV_MTU_MAX;
	/* The rest of the ring is for the acknowledgements of what goes the other way. */
	profile->window = PACKET_FRAMES * 2 / 3;
	profile->socket_family = AF_PACKET;
	/* Past the qdisc, a full NIC would drop frames where it can queue them. */
	return snprintf(profile->device, sizeof(profile->device),
			"net_af_packet_uroce,iface=%s,qpairs=%u,blocksz=%d,framesz=%d,framecnt=%d,"
			"qdisc_bypass=0",
			request->name, request->queues, PACKET_BLOCK_PAGES * getpagesize(),
			PACKET_FRAME_SIZE, PACKET_FRAMES);
}

/* Before Linux 5.11 it cannot, and the driver's zero-copy receive then sleeps for up to a second.
 */
static bool kernel_prefers_busy_polling(void)
{
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool can =
		fd >= 0 && !setsockopt(fd, SOL_SOCKET, SO_PREFER_BUSY_POLL, &(int){0}, sizeof(int));

	if (fd >= 0)
		close(fd);
	return can;
}

static int choose_af_xdp(struct profile *profile, const struct ethdev_request *request)
{
	profile->link_mtu = ETHDEV_XDP_MTU_MAX;
	profile->receive_ring = XDP_RING;
	profile->transmit_ring = XDP_RING;
	profile->buffer_size = XDP_BUFFER_SIZE;
	profile->window = XDP_RING / 2;
	profile->socket_family = AF_XDP;
	/* Busy polling costs a system call for each empty poll, and gains nothing on a veth. */
	return snprintf(profile->device, sizeof(profile->device),
			"net_af_xdp_uroce,iface=%s,queue_count=%u,xdp_prog=/proc/self/fd/%d%s",
			request->name, request->queues, xdp_program_file(),
			request->busy_poll && kernel_prefers_busy_polling()
				? ""
				: ",busy_budget=0,force_copy=1");
}

static int choose_memif(struct profile *profile, const struct ethdev_request *request)
{
	const char *ring_size = strstr(request->name, ",rsize=");
	unsigned long ring_bits =
		ring_size ? strtoul(strchr(ring_size, '=') + 1, NULL, 10) : MEMIF_RING_BITS;
	char ring_argument[16] = "";
	char buffer_argument[16] = "";
	char mac_argument[32] = "";
	const uint8_t *mac = request->mac;

	profile->memif = true;
	/* The driver does not survive a peer with another number of queues. */
	profile->queues = 1;
	profile->link_mtu = request->link_mtu ?: ETHDEV_MTU_MAX;
	profile->window = 1U << MIN(ring_bits, MEMIF_RING_BITS_MAX);
	profile->burst_bytes = MEMIF_BURST_BYTES;
	if (strstr(request->name, ",zero-copy=yes"))
		profile->ring_buffers = 2 * profile->window;
	else if (request->zero_copy != ETHDEV_OFF)
		profile->reader = READER_DRIVER;
	if (!ring_size)
		snprintf(ring_argument, sizeof(ring_argument), ",rsize=%d", MEMIF_RING_BITS);
	if (!strstr(request->name, ",bsize="))
		snprintf(buffer_argument, sizeof(buffer_argument), ",bsize=%d", FRAME_MAX);
	if (!strstr(request->name, ",mac=") && *mac)
		snprintf(mac_argument, sizeof(mac_argument), ",mac=%02x:%02x:%02x:%02x:%02x:%02x",
			 mac[0], mac[1], mac[2], mac[3], mac[4], mac[5]);
	/* Of two values for one argument, the driver takes the last. */
	return snprintf(profile->device, sizeof(profile->device), "%s%s%s%s,socket-abstract=no",
			request->name, ring_argument, buffer_argument, mac_argument);
}

/* The window is left to follow the receive ring that the port agrees to. */
static int choose_nic(struct profile *profile, const struct ethdev_request *request)
{
	profile->link_mtu = request->link_mtu ?: ETH_DATA_LEN;
	profile->mtu_is_default = !request->link_mtu;
	profile->driver_mtu = profile->link_mtu;
	/* mlx5 gives the kernel's interface the MTU that it is told, and wants buffers to match. */
	profile->isolated = request->isolated;
	profile->link_mtu = MIN(profile->link_mtu, ETHDEV_MTU_MAX);
	profile->buffer_size =
		MAX(BUFFER_SIZE,
		    BUFFER_OVERHEAD + align_up(profile->driver_mtu + FRAME_OVERHEAD, 1024));
	profile->frame_min = ETH_ZLEN; /* bnxt's vector path would send a runt */
	profile->vlan = request->vlan;
	profile->receive_ring = NIC_RECEIVE_RING;
	profile->transmit_ring = NIC_TRANSMIT_RING;
	while (profile->transmit_ring > NIC_TRANSMIT_RING_MIN &&
	       profile->transmit_ring * profile->link_mtu > NIC_TRANSMIT_BYTES)
		profile->transmit_ring /= 2;
	if (request->kind == ETHDEV_PCI && request->zero_copy == ETHDEV_ON)
		profile->reader = READER_NIC;
	return snprintf(profile->device, sizeof(profile->device), "%s", request->name);
}

int profile_choose(struct profile *profile, const struct ethdev_request *request)
{
	const char *exposure;
	int length;

	*profile = (struct profile){
		.queues = request->queues, .buffer_size = BUFFER_SIZE, .burst_bytes = UINT32_MAX};
	if (request->kind == ETHDEV_AF_PACKET)
		length = choose_af_packet(profile, request);
	else if (request->kind == ETHDEV_AF_XDP)
		length = choose_af_xdp(profile, request);
	else if (!strncmp(request->name, "net_memif", strlen("net_memif")))
		length = choose_memif(profile, request);
	else
		length = choose_nic(profile, request);
	if (length >= (int)sizeof(profile->device))
		return fail(-E2BIG, "its arguments are too long: give fewer");
	exposure = profile->memif ? memif_find_exposure(request->name) : NULL;
	if (exposure)
		return fail(-EACCES, "%s", exposure);
	if (request->zero_copy == ETHDEV_ON && profile->reader == READER_NONE)
		return fail(-EOPNOTSUPP, "it cannot send from registered memory: drop --zero-copy");
	return 0;
}
