/* SPDX-License-Identifier: BSD-3-Clause */
/* What the link's sockets have in common, and the interfaces that they use. */
#pragma once

#include <string.h>
#include <sys/socket.h>

#include "stack/net/port.h"

/* The most that one call carries: what an IPv6 packet holds, and what Linux 4.18 segments. */
#define TRAIN_BYTES_MAX (UINT16_MAX - 48)
#define TRAIN_PACKETS_MAX 64

union udp_address {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
};

/* Makes a private socket that never blocks, for both IP versions if the kernel has them. */
int udp_socket(void);

/* Binds every address. Port 0 is any, and `*port` is set to it. Returns 0 or -errno. */
int udp_bind(int fd, uint16_t *port);

/* Returns 0 or -errno. */
int udp_set(int fd, int level, int name, int value);

/* Asks for a buffer past the system's limit, and failing that for as much as it allows. */
void udp_set_buffer(int fd, int name, int forcing_name, uint32_t bytes);

/* How many packets may be on their way to a socket with such a buffer. */
uint32_t udp_window(uint32_t buffer_bytes, enum ibv_mtu mtu);

union ibv_gid udp_address_gid(const union udp_address *address);

/* Gives a GID of the port's interface that has this index, or with index 0, this VLAN ID. */
bool udp_find_interface(unsigned int ifindex, uint16_t vlan, struct gid_entry *entry);

static ALWAYS_INLINE void udp_add_control(struct msghdr *message, int level, int type,
					  const void *value, size_t size)
{
	struct cmsghdr *item = (void *)((char *)message->msg_control + message->msg_controllen);

	*item = (struct cmsghdr){
		.cmsg_len = CMSG_LEN(size), .cmsg_level = level, .cmsg_type = type};
	memcpy(CMSG_DATA(item), value, size);
	message->msg_controllen += CMSG_SPACE(size);
}
