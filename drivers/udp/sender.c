/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The engine builds whole frames, as for any port. At a flush, their envelopes become addresses and
 * options, and each run of packets that go the same way becomes a train: one datagram, which the
 * kernel or the NIC cuts up again. All of a train's packets are as long as its first, but the last.
 */
#include <errno.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <string.h>

#include "drivers/udp/identification.h"
#include "drivers/udp/refusals.h"
#include "drivers/udp/socket.h"
#include "drivers/udp/sources.h"
#include "drivers/udp/udp.h"
#include "stack/base/clock.h"
#include "stack/base/next.h"
#include "stack/net/address.h"
#include "stack/wire/packet.h"

/* A flush ends a train early, so the engine is asked to gather several trains' worth for each. */
#define BURST_BYTES (256U << 10)
#define BURST_PACKETS_MAX 256
#define QUEUE_FRAMES (BURST_PACKETS_MAX + 2 * TRAIN_PACKETS_MAX)
#define QUEUE_BYTES (BURST_BYTES + 2 * UINT16_MAX)
/* A payload this long is copied faster to the start of a cache line. */
#define ALIGNED_FROM 512
#define TRAINS_PER_CALL 32
#define QPN_BLOCK_SHIFT 12
/* Packets that wait for a dead neighbour's address can fill a send buffer for seconds. */
#define CLOGGED_NS (20 * MILLISECOND)
#define FAILURES_EXCUSED 16

struct queued_frame {
	uint8_t *data;
	uint32_t length;
	uint32_t icrc_change; /* that has been made to it, for a train that may not have left */
};

struct train {
	struct addressing addressing;
	unsigned int count;
	uint32_t envelope_length;
	union udp_address destination;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct in6_pktinfo)) +
					      CMSG_SPACE(sizeof(uint16_t))];
};

struct udp_sender {
	struct link_tx link;
	struct link_batcher batcher;
	unsigned int first; /* the oldest frame that has not left */
	unsigned int end;
	uint32_t used_bytes;
	uint32_t payload_offset;  /* in most frames, to judge by the last train */
	unsigned int alone_until; /* frames before this one go in no train */
	unsigned int failures;	  /* of the oldest train */
	bool labels_refused;
	uint64_t full_since_ns;
	struct sources sources;
	struct identification_table identifications;
	struct refusals refusals;
	struct queued_frame frames[QUEUE_FRAMES];
	struct iovec packets[QUEUE_FRAMES];
	struct mmsghdr messages[TRAINS_PER_CALL];
	struct train trains[TRAINS_PER_CALL];
	CACHE_ALIGNED uint8_t bytes[QUEUE_BYTES];
};

static struct udp_sender *sender_of(struct link_tx *link)
{
	return container_of(link, struct udp_sender, link);
}

static bool same_bytes(const uint8_t *one, const uint8_t *other, size_t from, size_t to)
{
	return !memcmp(one + from, other + from, to - from);
}

/* Compares all of two envelopes that a socket uses: from the tag to the ports, but no length. */
static ALWAYS_INLINE bool go_the_same_way(const struct envelope_view *first, const uint8_t *frame)
{
	const uint8_t *ip = frame + (first->ip - first->frame);

	if (!same_bytes(first->frame, frame, ETH_HLEN - ETHER_TYPE_LEN, ETH_HLEN + 2))
		return false;
	if (first->ipv6)
		return same_bytes(first->ip, ip, 0, offsetof(struct ip6_hdr, ip6_plen)) &&
		       same_bytes(first->ip, ip, offsetof(struct ip6_hdr, ip6_nxt),
				  sizeof(struct ip6_hdr) + offsetof(struct udphdr, len));
	return same_bytes(first->ip, ip, 0, offsetof(struct iphdr, tot_len)) &&
	       first->ip[offsetof(struct iphdr, ttl)] == ip[offsetof(struct iphdr, ttl)] &&
	       same_bytes(first->ip, ip, offsetof(struct iphdr, saddr),
			  sizeof(struct iphdr) + offsetof(struct udphdr, len));
}

/*
 * A packet that is sent again goes alone, unless it can ride ahead of a new one. A veth passes a
 * train whole, so a loss there takes all of it, and a packet socket at its far end can read none.
 */
static bool is_resent(const uint8_t *bth)
{
	return (be32toh(((const struct bth *)bth)->psn) & BTH_RESERVED_MASK) == BTH_SELECTIVE;
}

/*
 * How many frames from `index` on make one train. The peer's kernel may give a whole train to one
 * socket, so all are for one block of QPNs; and what is for QP1 may be for any process.
 */
static unsigned int measure_train(const struct udp_sender *sender, unsigned int index,
				  const struct envelope_view *view)
{
	const struct queued_frame *first = &sender->frames[index];
	uint32_t offset = view->transport - view->frame;
	uint32_t block = packet_peek_qpn(view->transport) >> QPN_BLOCK_SHIFT;
	uint32_t bytes = first->length - offset;
	unsigned int most = MIN(sender->end - index, TRAIN_PACKETS_MAX);
	unsigned int count = 1;

	if (!sender->sources.segments || index < sender->alone_until ||
	    packet_peek_qpn(view->transport) == QPN_GSI)
		return 1;
	for (; count < most && first[count - 1].length == first->length; count++) {
		const struct queued_frame *next = &first[count];

		bytes += next->length - offset;
		if (next->length > first->length ||
		    next->length < offset + sizeof(struct bth) + ICRC_LENGTH ||
		    bytes > TRAIN_BYTES_MAX || !go_the_same_way(view, next->data) ||
		    packet_peek_qpn(next->data + offset) >> QPN_BLOCK_SHIFT != block)
			break;
	}
	while (count > 1 && is_resent(first[count - 1].data + offset))
		count--;
	return count;
}

static void change_icrc(struct queued_frame *frame, uint32_t change)
{
	uint8_t *at = frame->data + frame->length - ICRC_LENGTH;
	uint32_t icrc;

	if (change == frame->icrc_change)
		return;
	memcpy(&icrc, at, sizeof(icrc));
	icrc ^= htole32(change ^ frame->icrc_change);
	memcpy(at, &icrc, sizeof(icrc));
	frame->icrc_change = change;
}

/* Makes each ICRC right for the headers that the kernel will write. */
static void reseal(struct udp_sender *sender, unsigned int index, const struct train *train,
		   const struct source *source)
{
	struct identification_table *table = &sender->identifications;
	uint16_t wanted_port = train->addressing.udp_source_port;
	bool numbered = gid_is_ipv4(&train->addressing.destination);
	uint32_t last_length = 0;
	uint32_t for_port = 0;

	for (unsigned int i = 0; i < train->count; i++) {
		struct queued_frame *frame = &sender->frames[index + i];
		uint32_t length = frame->length - train->envelope_length;

		if (wanted_port != source->port && length != last_length)
			for_port = icrc_change_for_port(wanted_port, source->port, length);
		last_length = length;
		if (numbered && i && table->length != length)
			identification_tabulate(table, length);
		change_icrc(frame, for_port ^ (numbered ? table->changes[i] : 0));
		sender->packets[index + i] =
			(struct iovec){frame->data + train->envelope_length, length};
	}
}

static void address_ipv4(struct msghdr *message, struct train *train, unsigned int ifindex)
{
	struct sockaddr_in *to = &train->destination.ipv4;
	struct in_pktinfo from = {.ipi_ifindex = (int)ifindex};

	*to = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htobe16(ROCE_UDP_PORT)};
	memcpy(&to->sin_addr, gid_bytes(&train->addressing.destination), sizeof(to->sin_addr));
	memcpy(&from.ipi_spec_dst, gid_bytes(&train->addressing.source), sizeof(from.ipi_spec_dst));
	message->msg_namelen = sizeof(*to);
	udp_add_control(message, IPPROTO_IP, IP_PKTINFO, &from, sizeof(from));
}

static void address_ipv6(struct msghdr *message, struct train *train, unsigned int ifindex)
{
	struct sockaddr_in6 *to = &train->destination.ipv6;
	struct in6_pktinfo from = {.ipi6_ifindex = ifindex};

	*to = (struct sockaddr_in6){.sin6_family = AF_INET6,
				    .sin6_port = htobe16(ROCE_UDP_PORT),
				    .sin6_flowinfo = htobe32(train->addressing.flow_label)};
	memcpy(&to->sin6_addr, &train->addressing.destination, sizeof(to->sin6_addr));
	memcpy(&from.ipi6_addr, &train->addressing.source, sizeof(from.ipi6_addr));
	message->msg_namelen = sizeof(*to);
	udp_add_control(message, IPPROTO_IPV6, IPV6_PKTINFO, &from, sizeof(from));
}

static void write_message(struct msghdr *message, struct train *train, struct iovec *packets,
			  unsigned int ifindex)
{
	uint16_t segment = packets->iov_len;

	*message = (struct msghdr){.msg_name = &train->destination,
				   .msg_iov = packets,
				   .msg_iovlen = train->count,
				   .msg_control = train->control};
	if (gid_is_ipv4(&train->addressing.destination))
		address_ipv4(message, train, ifindex);
	else
		address_ipv6(message, train, ifindex);
	if (train->count > 1)
		udp_add_control(message, IPPROTO_UDP, UDP_SEGMENT, &segment, sizeof(segment));
}

/* False for a frame that is no RoCEv2. */
static bool read_train(const struct udp_sender *sender, unsigned int index, struct train *train)
{
	const struct queued_frame *frame = &sender->frames[index];
	struct envelope_view view;
	enum counter cause;

	if (!envelope_open_summed(&view, frame->data, frame->length, true, &cause))
		return false;
	envelope_read(&view, &train->addressing);
	if (unlikely(sender->labels_refused))
		train->addressing.flow_label = 0;
	train->envelope_length = view.transport - view.frame;
	train->count = measure_train(sender, index, &view);
	return true;
}

/*
 * Prepares the oldest trains that one call can take; unless told to take `all`, not the newest,
 * which may yet grow. Returns none if the oldest frame cannot go.
 */
static unsigned int couple_trains(struct udp_sender *sender, bool all, struct source **chosen)
{
	unsigned int count = 0;

	for (unsigned int index = sender->first; index < sender->end && count < TRAINS_PER_CALL;
	     index += sender->trains[count++].count) {
		struct train *train = &sender->trains[count];
		struct source *source;

		if (unlikely(!read_train(sender, index, train)) ||
		    (!all && count && index + train->count == sender->end))
			break;
		source = sources_choose(&sender->sources, train->addressing.udp_source_port);
		if (count && source != *chosen)
			break;
		if (unlikely(source->class != source_class(&train->addressing)) &&
		    (count || !source_set_class(source, &train->addressing)))
			break;
		*chosen = source;
		sender->payload_offset = train->envelope_length + sizeof(struct bth);
		reseal(sender, index, train, source);
		write_message(&sender->messages[count].msg_hdr, train, &sender->packets[index],
			      source->ifindex);
	}
	return count;
}

static void retire(struct udp_sender *sender, unsigned int frames)
{
	sender->first += frames;
	sender->failures = 0;
	sender->full_since_ns = 0;
}

static void discard(struct udp_sender *sender, unsigned int frames)
{
	count_shared(COUNTER_PORT_TX_DISCARDED, frames);
	retire(sender, frames);
}

/*
 * The oldest train has failed. A socket reports an ICMP error by failing its next call, whatever
 * that carries, so only a second failure is the train's own; or a later one, while reports come.
 */
static COLD void handle_failure(struct udp_sender *sender, struct source *source, int error)
{
	const struct train *train = &sender->trains[0];
	unsigned int excused = refusals_read(&sender->refusals, source->fd) ? FAILURES_EXCUSED : 1;

	if (error == ENOBUFS) { /* a queue on the way out is full, which is congestion */
		discard(sender, train->count);
	} else if (sender->failures++ < excused ||
		   (error == EMSGSIZE && source_ignore_path_mtu(source))) {
		return;
	} else if (train->count > 1 && (error == EIO || error == EINVAL || error == EMSGSIZE)) {
		/* EIO says that the device or an IPsec policy allows no segmentation. */
		sender->sources.segments = error != EIO;
		sender->alone_until = sender->first + train->count;
	} else if (error == EINVAL && train->addressing.flow_label) {
		/* Once any program has leased a label for itself alone, all labels need a lease. */
		sender->labels_refused = true;
	} else {
		sender->labels_refused &= error != EINVAL;
		refusals_explain(&sender->refusals, error, &train->addressing.destination);
		discard(sender, train->count);
	}
}

/* Returns whether to try again at once. */
static COLD bool handle_full(struct udp_sender *sender, struct source *source)
{
	uint64_t now_ns = clock_now_ns();

	sender->full_since_ns = sender->full_since_ns ?: now_ns;
	if (now_ns < sender->full_since_ns + CLOGGED_NS)
		return false;
	sender->full_since_ns = 0;
	source_renew(source);
	return true;
}

/* Returns false if the socket is full. */
static bool send_some(struct udp_sender *sender, bool all)
{
	struct source *source = NULL;
	unsigned int count = couple_trains(sender, all, &source);
	int sent;

	if (unlikely(!count)) {
		discard(sender, 1);
		return true;
	}
	sent = count > 1
		       ? NEXT(sendmmsg)(source->fd, sender->messages, count, 0)
		       : (NEXT(sendmsg)(source->fd, &sender->messages[0].msg_hdr, 0) < 0 ? -1 : 1);
	if (unlikely(sent < 0) && errno == EAGAIN)
		return handle_full(sender, source);
	if (unlikely(sent < 0))
		handle_failure(sender, source, errno);
	for (int i = 0; i < sent; i++)
		retire(sender, sender->trains[i].count);
	return true;
}

/* Returns whether nothing is left. */
static bool send_all(struct udp_sender *sender)
{
	int saved_errno = errno;

	while (sender->first < sender->end && send_some(sender, true))
		;
	errno = saved_errno;
	if (sender->first < sender->end)
		return false;
	sender->first = sender->end = sender->alone_until = sender->used_bytes = 0;
	return true;
}

static bool holds_more_than_a_train(const struct udp_sender *sender)
{
	unsigned int frames = sender->end - sender->first;

	return frames > TRAIN_PACKETS_MAX ||
	       (frames && sender->bytes + sender->used_bytes - sender->frames[sender->first].data >
				  TRAIN_BYTES_MAX + frames * (ENVELOPE_MAX + CACHE_LINE));
}

static unsigned int enqueue(struct udp_sender *sender, const uint32_t *lengths, uint8_t **frames,
			    unsigned int count)
{
	struct queued_frame *queued = &sender->frames[sender->end];
	uint32_t payload_offset = sender->payload_offset;
	uint32_t used = sender->used_bytes;
	unsigned int taken = 0;

	count = MIN(count, QUEUE_FRAMES - sender->end);
	for (; taken < count && used + CACHE_LINE + lengths[taken] <= QUEUE_BYTES; taken++) {
		uint32_t length = lengths[taken];

		if (length >= ALIGNED_FROM)
			used += -(used + payload_offset) % CACHE_LINE;
		frames[taken] = sender->bytes + used;
		queued[taken] =
			(struct queued_frame){.data = sender->bytes + used, .length = length};
		used += length;
	}
	sender->used_bytes = used;
	sender->end += taken;
	return taken;
}

/* What is complete leaves now, while it is in the cache, so that the peer can start on it. */
static unsigned int reserve_several(struct link_tx *link, const uint32_t *lengths, uint8_t **frames,
				    unsigned int count)
{
	struct udp_sender *sender = sender_of(link);

	if (holds_more_than_a_train(sender) && !sender->full_since_ns) {
		int saved_errno = errno;

		send_some(sender, false);
		errno = saved_errno;
	}
	return enqueue(sender, lengths, frames, count)
		       ?: send_all(sender) ? enqueue(sender, lengths, frames, count)
					   : 0;
}

static uint8_t *reserve(struct link_tx *link, uint32_t length, uint32_t flags UNUSED)
{
	uint8_t *frame;

	return reserve_several(link, &length, &frame, 1) ? frame : NULL;
}

static void cancel(struct link_tx *link)
{
	struct udp_sender *sender = sender_of(link);

	sender->used_bytes -= sender->frames[--sender->end].length;
}

static uint64_t flush(struct link_tx *link, uint64_t now_ns UNUSED)
{
	return send_all(sender_of(link)) ? NEVER : 0;
}

static void close_link(struct link_tx *link)
{
	struct udp_sender *sender = sender_of(link);

	sources_close(&sender->sources);
	free(sender);
}

int udp_sender_open(unsigned int source_ports, uint32_t buffer_bytes, enum ibv_mtu mtu,
		    struct link_tx **link)
{
	static const struct link_tx_ops ops = {
		.reserve = reserve, .cancel = cancel, .flush = flush, .close = close_link};
	struct udp_sender *sender = aligned_alloc(CACHE_LINE, sizeof(*sender));
	int error;

	if (!sender)
		return -ENOMEM;
	memset(sender, 0, offsetof(struct udp_sender, bytes));
	sender->link =
		(struct link_tx){.ops = &ops,
				 .window = udp_window(buffer_bytes, mtu),
				 .batcher = &sender->batcher,
				 .burst = MIN(BURST_BYTES / (128U << mtu), BURST_PACKETS_MAX),
				 .peer = -1,
				 .hangup_fd = -1};
	sender->batcher = (struct link_batcher){&sender->link, reserve_several};
	identification_prepare();
	error = sources_open(&sender->sources, source_ports);
	if (error)
		free(sender);
	else
		*link = &sender->link;
	return error;
}
