/* SPDX-License-Identifier: BSD-3-Clause */
#include "drivers/udp/socket.h"

#include <errno.h>

#include "stack/net/address.h"
#include "stack/net/namespace.h"

/* The kernel charges a socket for a packet's whole buffer, and for about this much beside. */
#define PACKET_OVERHEAD_BYTES 1280
#define WINDOW_MIN_PACKETS 8
#define WINDOW_MAX_BYTES (1U << 20)

int udp_set(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value)) ? -errno : 0;
}

int udp_socket(void)
{
	int type = SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK;
	int fd = namespace_socket(AF_INET6, type, 0);

	if (fd == -EAFNOSUPPORT)
		return namespace_socket(AF_INET, type, 0);
	if (fd >= 0)
		udp_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, false);
	return fd;
}

/* An unbound socket's name is its family's wildcard. Both keep their port in the same place. */
int udp_bind(int fd, uint16_t *port)
{
	union udp_address address = {0};
	socklen_t length = sizeof(address);

	if (getsockname(fd, &address.any, &length))
		return -errno;
	address.ipv4.sin_port = htobe16(*port);
	if (bind(fd, &address.any, length) || getsockname(fd, &address.any, &length))
		return -errno;
	*port = be16toh(address.ipv4.sin_port);
	return 0;
}

/* The kernel doubles what it is asked for, to allow for its own overhead. */
void udp_set_buffer(int fd, int name, int forcing_name, uint32_t bytes)
{
	if (udp_set(fd, SOL_SOCKET, forcing_name, (int)(bytes / 2)))
		udp_set(fd, SOL_SOCKET, name, (int)(bytes / 2));
}

/* A socket gives back the room of what has been read only a quarter of its buffer at a time. */
uint32_t udp_window(uint32_t buffer_bytes, enum ibv_mtu mtu)
{
	uint32_t payload = 128U << mtu;
	uint32_t fitting = buffer_bytes / 4 * 3 / (payload + PACKET_OVERHEAD_BYTES);

	return MAX(MIN(fitting, WINDOW_MAX_BYTES / payload), WINDOW_MIN_PACKETS);
}

union ibv_gid udp_address_gid(const union udp_address *address)
{
	return address->any.sa_family == AF_INET
		       ? gid_from_ipv4(address->ipv4.sin_addr.s_addr)
		       : gid_from_bytes(AF_INET6, &address->ipv6.sin6_addr);
}

bool udp_find_interface(unsigned int ifindex, uint16_t vlan, struct gid_entry *entry)
{
	for (unsigned int i = 0; i < GID_TABLE_LENGTH; i++)
		if (!port_gid(i, entry) &&
		    (ifindex ? entry->ifindex == ifindex : entry->vlan == vlan))
			return true;
	return false;
}
