/* SPDX-License-Identifier: BSD-3-Clause */
#include "drivers/packet/packet.h"

#include <errno.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/counters.h"
#include "stack/base/descriptor.h"
#include "stack/base/next.h"
#include "stack/net/namespace.h"
#include "stack/net/roce_filter.h"

/* The kernel's header and FRAME_MAX. 17 pages hold a whole number, so the ring has no gaps. */
#define SLOT_BYTES 4352
#define BLOCK_PAGES 17
/* For the window of a peer on af_xdp, and the acknowledgements of our own. */
#define SLOTS 1280
#define RING_BYTES ((size_t)SLOTS * SLOT_BYTES)
/* As on af_packet. */
#define WINDOW 512
#define SEND_BUFFER_BYTES (8 << 20)
#define ADDRESSES_LENGTH (2 * (size_t)ETH_ALEN)

struct packet_socket {
	struct packet_link link;
	uint8_t *ring;
	unsigned int oldest; /* slot */
	unsigned int first;  /* the oldest queued frame that has not left */
	unsigned int end;
	struct mmsghdr messages[LINK_BURST];
	struct iovec queued[LINK_BURST];
	uint8_t frames[LINK_BURST][FRAME_MAX];
};

static struct packet_socket *receiver_of(struct link_rx *link)
{
	return container_of(link, struct packet_socket, link.rx);
}

static struct packet_socket *sender_of(struct link_tx *link)
{
	return container_of(link, struct packet_socket, link.tx);
}

static struct tpacket2_hdr *slot_at(const struct packet_socket *socket, unsigned int place)
{
	return (void *)(socket->ring + (size_t)((socket->oldest + place) % SLOTS) * SLOT_BYTES);
}

/* The kernel has taken the tag aside, and left room before the frame. */
static void restore_tag(struct tpacket2_hdr *slot)
{
	const __be16 tag[] = {htobe16(slot->tp_vlan_tpid), htobe16(slot->tp_vlan_tci)};
	uint8_t *frame = (uint8_t *)slot + slot->tp_mac - sizeof(tag);

	memmove(frame, frame + sizeof(tag), ADDRESSES_LENGTH);
	memcpy(frame + ADDRESSES_LENGTH, tag, sizeof(tag));
	slot->tp_mac -= sizeof(tag);
	slot->tp_snaplen += sizeof(tag);
	slot->tp_status &= ~TP_STATUS_VLAN_VALID;
}

static COLD void count_missed(int fd)
{
	struct tpacket_stats statistics = {0};

	getsockopt(fd, SOL_PACKET, PACKET_STATISTICS, &statistics,
		   &(socklen_t){sizeof(statistics)});
	count_shared(COUNTER_PORT_RX_MISSED, statistics.tp_drops);
}

static unsigned int receive(struct link_rx *link, struct frame *frames, unsigned int capacity)
{
	uint32_t seen = 0;
	unsigned int count;

	for (count = 0; count < capacity; count++) {
		struct tpacket2_hdr *slot = slot_at(receiver_of(link), count);
		/* Pairs with the kernel's store, once it has written the frame. */
		uint32_t status = __atomic_load_n(&slot->tp_status, __ATOMIC_ACQUIRE);

		if (!(status & TP_STATUS_USER))
			break;
		if (status & TP_STATUS_VLAN_VALID)
			restore_tag(slot);
		seen |= status;
		frames[count] = (struct frame){(uint8_t *)slot + slot->tp_mac, slot->tp_snaplen, 0};
	}
	if (unlikely(seen & TP_STATUS_LOSING))
		count_missed(link->wake_fd);
	return count;
}

static void release(struct link_rx *link, unsigned int count)
{
	struct packet_socket *socket = receiver_of(link);

	for (unsigned int i = 0; i < count; i++)
		__atomic_store_n(&slot_at(socket, i)->tp_status, TP_STATUS_KERNEL,
				 __ATOMIC_RELEASE);
	socket->oldest = (socket->oldest + count) % SLOTS;
}

static void close_receiver(struct link_rx *link UNUSED)
{
}

/* Returns whether nothing is left. */
static bool send_all(struct packet_socket *socket)
{
	int saved_errno = errno;

	while (socket->first < socket->end) {
		int sent = NEXT(sendmmsg)(socket->link.rx.wake_fd, socket->messages + socket->first,
					  socket->end - socket->first, 0);

		if (sent < 0 && errno == EAGAIN)
			break;
		if (sent < 0)
			count_shared(COUNTER_PORT_TX_DISCARDED, 1);
		socket->first += MAX(sent, 1);
	}
	errno = saved_errno;
	if (socket->first == socket->end)
		socket->first = socket->end = 0;
	return !socket->end;
}

static uint8_t *reserve(struct link_tx *link, uint32_t length, uint32_t flags UNUSED)
{
	struct packet_socket *socket = sender_of(link);

	if (socket->end == LINK_BURST && !send_all(socket))
		return NULL;
	socket->queued[socket->end].iov_len = length;
	return socket->frames[socket->end++];
}

static void cancel(struct link_tx *link)
{
	sender_of(link)->end--;
}

static uint64_t flush(struct link_tx *link, uint64_t now_ns UNUSED)
{
	return send_all(sender_of(link)) ? NEVER : 0;
}

static void close_sender(struct link_tx *link)
{
	sender_of(link)->first = sender_of(link)->end = 0;
}

static int set(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value));
}

static int set_up(struct packet_socket *socket, int fd, unsigned int ifindex)
{
	unsigned int block_bytes = BLOCK_PAGES * getpagesize();
	struct tpacket_req ring = {block_bytes, RING_BYTES / block_bytes, SLOT_BYTES, SLOTS};
	struct sockaddr_ll address = {.sll_family = AF_PACKET,
				      .sll_protocol = htobe16(ETH_P_ALL),
				      .sll_ifindex = (int)ifindex};
	int error = roce_filter_attach(fd, &(struct block_set){0});

	if (error)
		return error;
	set(fd, SOL_PACKET, PACKET_IGNORE_OUTGOING, true);
	if (set(fd, SOL_SOCKET, SO_SNDBUFFORCE, SEND_BUFFER_BYTES))
		set(fd, SOL_SOCKET, SO_SNDBUF, SEND_BUFFER_BYTES);
	if (set(fd, SOL_PACKET, PACKET_VERSION, TPACKET_V2) ||
	    setsockopt(fd, SOL_PACKET, PACKET_RX_RING, &ring, sizeof(ring)) ||
	    bind(fd, (struct sockaddr *)&address, sizeof(address)))
		return -errno;
	socket->ring = mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	return socket->ring == MAP_FAILED ? -errno : 0;
}

int packet_link_open(unsigned int ifindex, struct packet_link **link)
{
	static const struct link_rx_ops rx_ops = {
		.receive = receive, .release = release, .close = close_receiver};
	static const struct link_tx_ops tx_ops = {reserve, cancel, flush, close_sender};
	struct packet_socket *socket = calloc(1, sizeof(*socket));
	int fd = socket ? namespace_socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK, 0) : -ENOMEM;
	int error = fd < 0 ? fd : set_up(socket, fd, ifindex);

	if (fd < 0 || error) {
		descriptor_close(fd);
		free(socket);
		return error;
	}
	socket->link = (struct packet_link){
		.rx = {.ops = &rx_ops, .wake_fd = fd},
		.tx = {.ops = &tx_ops, .window = WINDOW, .peer = -1, .hangup_fd = -1}};
	for (unsigned int i = 0; i < LINK_BURST; i++) {
		socket->queued[i].iov_base = socket->frames[i];
		socket->messages[i].msg_hdr =
			(struct msghdr){.msg_iov = &socket->queued[i], .msg_iovlen = 1};
	}
	*link = &socket->link;
	return 0;
}

void packet_link_clear_error(const struct packet_link *link)
{
	getsockopt(link->rx.wake_fd, SOL_SOCKET, SO_ERROR, &(int){0}, &(socklen_t){sizeof(int)});
}

void packet_link_forget(struct packet_link *link)
{
	munmap(receiver_of(&link->rx)->ring, RING_BYTES);
}

void packet_link_close(struct packet_link *link)
{
	packet_link_forget(link);
	descriptor_close(link->rx.wake_fd);
	free(receiver_of(&link->rx));
}
