/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/sdp/tcp.h"

#include <fcntl.h>
#include <linux/inet_diag.h>
#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "stack/base/counters.h"
#include "stack/base/next.h"
#include "stack/mem/guard.h"
#include "stack/net/port.h"
#include "stack/net/tcp_sockets.h"

/* A send buffer that has room for a burst holds this many eighths of its size. */
#define RAISED_EIGHTHS 5
/* A receive buffer holds at least this part of its size. */
#define RECEIVE_OVERHEAD_MAX 8
#define NARROW_WINDOW (16U << 10)
#define RECORD_BYTES 2048U
#define PUSH_PATIENCE_MS 1000
#define SILENCE_MS 500
/* The least idle time that keepalive can be given, and more than a tick of the kernel's clock. */
#define PROBE_IDLE_MS 1000
#define PROBE_PATIENCE_MS 30
#define SEND_BUFFER_LOCKED 1
/* Hosts start from 64, 128 or 255, and no path is long enough to bring one here, or to a flag. */
#define VOUCHING_HOP_LIMIT 230
#define FLAG_HOPS_MAX 16

/* Options whose effect lies in the kernel's own handling of the bytes. */
static const struct obstacle {
	int level;
	int name;
	int harmless;
	const char *reason;
} obstacles[] = {
	{SOL_SOCKET, SO_ZEROCOPY, 0, "it has SO_ZEROCOPY"},
	{SOL_SOCKET, SO_RCVLOWAT, 1, "it has SO_RCVLOWAT"},
	{SOL_SOCKET, SO_OOBINLINE, 0, "it has SO_OOBINLINE"},
	{SOL_SOCKET, SO_PEEK_OFF, -1, "it has SO_PEEK_OFF"},
	{SOL_SOCKET, SO_TIMESTAMPING, 0, "it has SO_TIMESTAMPING"},
	{SOL_SOCKET, SO_MAX_PACING_RATE, -1, "it has SO_MAX_PACING_RATE"},
	{IPPROTO_IP, IP_MINTTL, 0, "it has a least hop limit"},
	{IPPROTO_IPV6, IPV6_MINHOPCOUNT, 0, "it has a least hop limit"},
	{IPPROTO_TCP, TCP_ULP, 0, "it has TCP_ULP"},
	{IPPROTO_TCP, TCP_REPAIR, 0, "it has TCP_REPAIR"},
};

static int option_or(int fd, int level, int name, int value)
{
	NEXT(getsockopt)(fd, level, name, &value, &(socklen_t){sizeof(value)});
	return value;
}

int tcp_option(int fd, int level, int name)
{
	return option_or(fd, level, name, 0);
}

static void set_option(int fd, int level, int name, int value)
{
	NEXT(setsockopt)(fd, level, name, &value, sizeof(value));
}

unsigned int tcp_events(int fd, unsigned int asked)
{
	struct pollfd entry = {.fd = fd, .events = (short)asked};

	NEXT(poll)(&entry, 1, 0);
	return (unsigned short)entry.revents;
}

uint64_t tcp_identity(int fd)
{
	struct stat status;

	return !fstat(fd, &status) && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

bool endpoint_from_address(struct endpoint *endpoint, unsigned int *scope,
			   const struct sockaddr *address, socklen_t length)
{
	union cm_address copy = {0};

	if (!guarded_copy(&copy, address, MIN(length, sizeof(copy))))
		return false;
	endpoint->port = be16toh(copy.ipv4.sin_port);
	if (copy.any.sa_family == AF_INET) {
		endpoint->address = gid_from_ipv4(copy.ipv4.sin_addr.s_addr);
		return length >= sizeof(copy.ipv4);
	}
	endpoint->address = gid_from_bytes(AF_INET6, &copy.ipv6.sin6_addr);
	*scope = copy.ipv6.sin6_scope_id;
	return copy.any.sa_family == AF_INET6 &&
	       length >= offsetof(struct sockaddr_in6, sin6_scope_id);
}

union cm_address address_from_endpoint(const struct endpoint *endpoint, unsigned int scope)
{
	union cm_address address = {.ipv6 = {.sin6_family = AF_INET6,
					     .sin6_port = htobe16(endpoint->port),
					     .sin6_scope_id = scope}};

	memcpy(&address.ipv6.sin6_addr, endpoint->address.raw, sizeof(address.ipv6.sin6_addr));
	return address;
}

/* Unlike getpeername(), SO_PEERNAME answers during the handshake too. */
bool tcp_read_ends(int fd, struct tcp_ends *ends)
{
	union cm_address address;
	socklen_t length = sizeof(address);

	*ends = (struct tcp_ends){0};
	return !getsockname(fd, &address.any, &length) &&
	       endpoint_from_address(&ends->local, &ends->scope, &address.any, length) &&
	       !NEXT(getsockopt)(fd, SOL_SOCKET, SO_PEERNAME, &address, &length) &&
	       endpoint_from_address(&ends->remote, &ends->scope, &address.any, length);
}

static bool read_info(int fd, struct tcp_info *info)
{
	const socklen_t needed = offsetof(struct tcp_info, tcpi_dsack_dups);
	socklen_t length = needed;

	return !NEXT(getsockopt)(fd, IPPROTO_TCP, TCP_INFO, info, &length) && length == needed;
}

bool tcp_glance(int fd, struct tcp_view *view)
{
	struct tcp_info info;

	if (!read_info(fd, &info))
		return false;
	*view = (struct tcp_view){info.tcpi_state, info.tcpi_bytes_received,
				  info.tcpi_bytes_sent - info.tcpi_bytes_retrans +
					  info.tcpi_notsent_bytes};
	return true;
}

/* The kernel reads the phase, then waits for a packet that it is handling, and then the counts. */
bool tcp_look(int fd, struct tcp_view *view)
{
	struct tcp_view next;

	if (!tcp_glance(fd, view))
		return false;
	while (tcp_glance(fd, &next) && next.phase != view->phase)
		*view = next;
	return true;
}

uint64_t tcp_find_peer(const struct tcp_ends *ends, uid_t *owner, bool *queued)
{
	struct inet_diag_msg found = tcp_socket_between(&ends->remote, &ends->local, ends->scope);

	*owner = found.idiag_uid;
	*queued = found.idiag_state == PHASE_ESTABLISHED && !found.idiag_inode;
	return found.idiag_state == PHASE_LISTEN ? 0 : found.idiag_inode;
}

int tcp_swap_hop_limit(int fd, const union ibv_gid *remote, int limit)
{
	int level = gid_is_ipv4(remote) ? IPPROTO_IP : IPPROTO_IPV6;
	int name = gid_is_ipv4(remote) ? IP_TTL : IPV6_UNICAST_HOPS;
	int before = tcp_option(fd, level, name);

	set_option(fd, level, name, limit);
	return before;
}

bool tcp_raise_flag(int fd, const union ibv_gid *remote, enum handshake_flag flag)
{
	int chosen = tcp_swap_hop_limit(fd, remote, -1);

	if (tcp_swap_hop_limit(fd, remote, (int)flag) == chosen)
		return true;
	tcp_swap_hop_limit(fd, remote, chosen);
	return false;
}

static bool started_from(int left, int limit)
{
	return left <= limit && left >= limit - FLAG_HOPS_MAX;
}

/* In an accepted socket, Linux keeps the hop limit of the handshake's last packet there. */
enum handshake_flag tcp_flag_seen(int fd, const union ibv_gid *remote)
{
	int left = gid_is_ipv4(remote) ? tcp_option(fd, IPPROTO_IP, IP_MULTICAST_TTL)
				       : tcp_option(fd, IPPROTO_IPV6, IPV6_MULTICAST_HOPS);

	if (started_from(left, FLAG_INSISTS))
		return FLAG_INSISTS;
	return started_from(left, FLAG_WILLING) ? FLAG_WILLING : FLAG_NONE;
}

int tcp_vouch(int fd, const union ibv_gid *remote)
{
	return tcp_swap_hop_limit(fd, remote, VOUCHING_HOP_LIMIT);
}

bool tcp_sift(int fd, const union ibv_gid *remote, enum sieve sieve)
{
	static const int least[] = {[SIEVE_VOUCHED] = VOUCHING_HOP_LIMIT - FLAG_HOPS_MAX,
				    [SIEVE_ABOVE_VOUCHED] = VOUCHING_HOP_LIMIT + 1};

	return !NEXT(setsockopt)(fd, gid_is_ipv4(remote) ? IPPROTO_IP : IPPROTO_IPV6,
				 gid_is_ipv4(remote) ? IP_MINTTL : IPV6_MINHOPCOUNT, &least[sieve],
				 sizeof(*least));
}

struct tcp_arrivals tcp_arrivals(int fd)
{
	uint32_t memory[SK_MEMINFO_VARS] = {0};
	struct tcp_info info = {0};

	NEXT(getsockopt)(fd, SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){sizeof(memory)});
	read_info(fd, &info);
	return (struct tcp_arrivals){info.tcpi_segs_in, memory[SK_MEMINFO_DROPS]};
}

static int on_closing_socket(const struct nlmsghdr *message, void *total)
{
	const struct inet_diag_msg *socket = mnl_nlmsg_get_payload(message);
	union ibv_gid local = gid_from_bytes(socket->idiag_family, socket->id.idiag_src);
	union ibv_gid remote = gid_from_bytes(socket->idiag_family, socket->id.idiag_dst);

	if (!socket->idiag_inode && port_owns(&local) && !port_owns(&remote) &&
	    !gid_is_loopback(&remote))
		*(uint64_t *)total += socket->idiag_wqueue;
	return MNL_CB_OK;
}

uint64_t tcp_orphaned_bytes(void)
{
	struct inet_diag_req_v2 wanted = {
		.sdiag_family = AF_INET,
		.sdiag_protocol = IPPROTO_TCP,
		.idiag_states = 1 << PHASE_FIN_WAIT_1 | 1 << PHASE_CLOSING | 1 << PHASE_LAST_ACK,
	};
	uint64_t total = 0;

	tcp_sockets_ask(&wanted, NLM_F_DUMP, on_closing_socket, &total);
	wanted.sdiag_family = AF_INET6;
	tcp_sockets_ask(&wanted, NLM_F_DUMP, on_closing_socket, &total);
	return total;
}

static size_t ask(int fd, unsigned long request)
{
	int bytes = 0;

	NEXT(ioctl)(fd, request, &bytes);
	return (size_t)bytes;
}

size_t tcp_unread(int fd)
{
	return ask(fd, SIOCINQ);
}

size_t tcp_unacknowledged(int fd)
{
	return ask(fd, SIOCOUTQ);
}

bool tcp_is_unanswered(int fd)
{
	struct tcp_info info;

	return read_info(fd, &info) && (info.tcpi_unacked || info.tcpi_probes) &&
	       info.tcpi_last_ack_recv >= SILENCE_MS;
}

uint64_t tcp_acknowledged(int fd)
{
	struct tcp_info info;

	return read_info(fd, &info) ? info.tcpi_bytes_acked : 0;
}

/* Bytes pass from one count to the other at any time, so the first is read until it stands. */
uint64_t tcp_queued(int fd)
{
	struct tcp_info info = {0};
	uint64_t acknowledged;
	size_t waiting;

	do {
		acknowledged = info.tcpi_bytes_acked;
		waiting = tcp_unacknowledged(fd);
	} while (read_info(fd, &info) && info.tcpi_bytes_acked != acknowledged);
	return acknowledged + waiting;
}

/*
 * The kernel counts a client's SYN among the sequence numbers, and does not say which end was the
 * client. Its count of bytes tells, unless a packet was dropped on this host and counted twice.
 */
bool tcp_written(int fd, enum tcp_role role, uint64_t *written)
{
	uint64_t queued = tcp_queued(fd);
	struct tcp_view view;

	if (!tcp_glance(fd, &view))
		return false;
	if (view.written == queued || view.written == queued - 1)
		*written = view.written;
	else if (role != TCP_ROLE_UNKNOWN)
		*written = queued - (role == TCP_ROLE_CLIENT);
	else
		return false;
	return true;
}

/* With the FIN. SIOCINQ counts only up to an urgent byte, and TCP_INQ needs a byte to peek at. */
static size_t queue_length(int fd, const struct tcp_view *view)
{
	unsigned int events = tcp_events(fd, POLLPRI);
	union {
		struct cmsghdr header;
		char room[256];
	} control;
	struct msghdr message = {.msg_control = &control, .msg_controllen = sizeof(control)};
	int wanted;
	int length = 0;

	if (!(events & POLLPRI))
		return tcp_unread(fd) + (view->phase == PHASE_CLOSE_WAIT ||
					 view->phase == PHASE_LAST_ACK ||
					 view->phase == PHASE_CLOSING ||
					 (view->phase == PHASE_CLOSED && !(events & POLLERR)));
	wanted = tcp_option(fd, IPPROTO_TCP, TCP_INQ);
	set_option(fd, IPPROTO_TCP, TCP_INQ, true);
	if (!NEXT(recvmsg)(fd, &message, MSG_PEEK | MSG_DONTWAIT))
		for (struct cmsghdr *each = CMSG_FIRSTHDR(&message); each;
		     each = CMSG_NXTHDR(&message, each))
			if (each->cmsg_level == IPPROTO_TCP && each->cmsg_type == TCP_CM_INQ)
				memcpy(&length, CMSG_DATA(each), sizeof(length));
	set_option(fd, IPPROTO_TCP, TCP_INQ, wanted);
	return (size_t)length;
}

uint64_t tcp_consumed(int fd)
{
	struct tcp_view view = {0};
	uint64_t received;
	size_t unread;

	tcp_look(fd, &view);
	do {
		received = view.received;
		unread = queue_length(fd, &view);
	} while (tcp_look(fd, &view) && view.received != received);
	return received - unread;
}

bool tcp_send_mark(int fd, uint8_t mark)
{
	return NEXT(send)(fd, &mark, 1, MSG_OOB | MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
}

/* After a reset, the kernel gives an urgent byte only in line. */
static bool take_in_line(int fd, uint8_t *mark, int flags)
{
	bool taken;

	set_option(fd, SOL_SOCKET, SO_OOBINLINE, true);
	taken = NEXT(recv)(fd, mark, 1, flags | MSG_DONTWAIT) == 1;
	set_option(fd, SOL_SOCKET, SO_OOBINLINE, false);
	return taken;
}

static void disconnect(int fd)
{
	NEXT(connect)(fd, &(struct sockaddr){AF_UNSPEC, {0}}, sizeof(struct sockaddr));
}

bool tcp_peek_mark(int fd, uint64_t position, uint8_t *mark)
{
	return tcp_events(fd, POLLPRI) & POLLPRI && ask(fd, SIOCATMARK) &&
	       tcp_consumed(fd) == position &&
	       (NEXT(recv)(fd, mark, 1, MSG_OOB | MSG_PEEK | MSG_DONTWAIT) == 1 ||
		(errno == ENOTCONN && take_in_line(fd, mark, MSG_PEEK)));
}

/*
 * A read steps over the urgent byte. With no buffer, it cannot take one of the program's too.
 * Should it take the error of a reset, the program's own read must still fail.
 */
void tcp_drop_mark(int fd)
{
	if (tcp_events(fd, 0) & POLLERR)
		take_in_line(fd, &(uint8_t){0}, 0);
	else if (NEXT(recv)(fd, NULL, 1, MSG_DONTWAIT) < 0 && errno != EAGAIN && errno != EFAULT)
		disconnect(fd);
	set_option(fd, IPPROTO_TCP, TCP_QUICKACK, true);
}

/* How large a send buffer can be made, and how large traffic makes one. Each is 0 if unknown. */
struct send_limits {
	int raised;
	int tuned;
};

static const struct send_limits *send_limits(void)
{
	static struct send_limits limits;
	char text[64] = "";
	int fd;

	if (limits.raised)
		return &limits;
	fd = NEXT(socket)(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	set_option(fd, SOL_SOCKET, SO_SNDBUF, INT32_MAX);
	limits.raised = tcp_option(fd, SOL_SOCKET, SO_SNDBUF);
	NEXT(close)(fd);
	fd = NEXT(open)("/proc/sys/net/ipv4/tcp_wmem", O_RDONLY | O_CLOEXEC);
	NEXT(read)(fd, text, sizeof(text) - 1);
	NEXT(close)(fd);
	limits.tuned = (int)strtol(strrchr(text, '\t') ?: "", NULL, 10);
	return &limits;
}

/*
 * The kernel charges up to half of a buffer for its own records. Toward a narrow window it makes
 * one for each segment, and they cost more.
 */
size_t tcp_capacity(int fd, size_t most)
{
	size_t capacity = (size_t)tcp_option(fd, SOL_SOCKET, SO_SNDBUF) / 2;
	struct tcp_info info = {0};

	if (!(option_or(fd, SOL_SOCKET, SO_BUF_LOCK, SEND_BUFFER_LOCKED) & SEND_BUFFER_LOCKED))
		capacity = MAX(capacity, (size_t)send_limits()->raised / 8 * RAISED_EIGHTHS);
	NEXT(getsockopt)(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
	if (info.tcpi_snd_wnd < NARROW_WINDOW)
		capacity = MAX(capacity * info.tcpi_snd_mss / (info.tcpi_snd_mss + RECORD_BYTES),
			       info.tcpi_snd_mss);
	return MIN(capacity, most);
}

void tcp_widen(int fd)
{
	int most = MIN(send_limits()->raised, send_limits()->tuned);
	int locks = option_or(fd, SOL_SOCKET, SO_BUF_LOCK, SEND_BUFFER_LOCKED);

	if (locks & SEND_BUFFER_LOCKED || tcp_option(fd, SOL_SOCKET, SO_SNDBUF) >= most)
		return;
	set_option(fd, SOL_SOCKET, SO_SNDBUF, most / 2);
	set_option(fd, SOL_SOCKET, SO_BUF_LOCK, locks);
}

/* The kernel grows a buffer to hold its low-water mark, unless the program has chosen a size. */
void tcp_make_room(int fd, size_t length)
{
	int low_water = tcp_option(fd, SOL_SOCKET, SO_RCVLOWAT);

	if (tcp_sure_room(fd) >= length)
		return;
	set_option(fd, SOL_SOCKET, SO_RCVLOWAT, (int)(length * RECEIVE_OVERHEAD_MAX));
	set_option(fd, SOL_SOCKET, SO_RCVLOWAT, low_water);
}

size_t tcp_sure_room(int fd)
{
	return (size_t)tcp_option(fd, SOL_SOCKET, SO_RCVBUF) / RECEIVE_OVERHEAD_MAX;
}

/* Valgrind warns of SIOCOUTQNSD. */
static size_t unsent(int fd)
{
	struct tcp_info info;

	return read_info(fd, &info) ? info.tcpi_notsent_bytes : 0;
}

/* The window opens a step at a time, and a delayed ACK would hold up the next. */
void tcp_hurry(int from, int to)
{
	for (size_t before = SIZE_MAX, left; (left = unsent(from)) && left < before; before = left)
		set_option(to, IPPROTO_TCP, TCP_QUICKACK, true);
}

static bool send_some(int fd, const uint8_t **bytes, size_t *length)
{
	ssize_t sent = NEXT(send)(fd, *bytes, *length, MSG_DONTWAIT | MSG_NOSIGNAL);

	*bytes += MAX(sent, 0);
	*length -= (size_t)MAX(sent, 0);
	return sent >= 0 || errno == EAGAIN;
}

static void push_past_limits(int fd, const uint8_t *bytes, size_t *length)
{
	int buffer = tcp_option(fd, SOL_SOCKET, SO_SNDBUF);
	int locks = tcp_option(fd, SOL_SOCKET, SO_BUF_LOCK);
	int low_water = tcp_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT);

	set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, INT32_MAX);
	if (send_some(fd, &bytes, length) && *length) {
		set_option(fd, SOL_SOCKET, SO_SNDBUF, INT32_MAX);
		while (send_some(fd, &bytes, length) && *length &&
		       NEXT(poll)(&(struct pollfd){fd, POLLOUT, 0}, 1, PUSH_PATIENCE_MS))
			continue;
		set_option(fd, SOL_SOCKET, SO_SNDBUF, buffer / 2);
		set_option(fd, SOL_SOCKET, SO_BUF_LOCK, locks);
	}
	set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, low_water);
}

void tcp_flush(int fd)
{
	int no_delay;

	if (!unsent(fd))
		return;
	no_delay = tcp_option(fd, IPPROTO_TCP, TCP_NODELAY);
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, true);
	if (!no_delay)
		set_option(fd, IPPROTO_TCP, TCP_NODELAY, false);
}

bool tcp_push(int fd, const void *bytes, size_t length)
{
	const uint8_t *next = bytes;

	if (send_some(fd, &next, &length) && length)
		push_past_limits(fd, next, &length);
	tcp_flush(fd);
	return !length;
}

/* TCP_USER_TIMEOUT counts from the last packet that came, so there the probes must go on. */
void tcp_restart_keepalive(int fd)
{
	if (!tcp_option(fd, SOL_SOCKET, SO_KEEPALIVE) ||
	    tcp_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT))
		return;
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, false);
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, true);
}

bool tcp_probe(int fd)
{
	struct tcp_info before;
	struct tcp_info info;
	bool was_on;
	int idle;

	if (!read_info(fd, &before) || before.tcpi_state == PHASE_CLOSED || before.tcpi_unacked)
		return true;
	if (MIN(before.tcpi_last_ack_recv, before.tcpi_last_data_recv) <= PROBE_IDLE_MS)
		return false;
	idle = tcp_option(fd, IPPROTO_TCP, TCP_KEEPIDLE);
	was_on = tcp_option(fd, SOL_SOCKET, SO_KEEPALIVE);
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, true);
	set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, PROBE_IDLE_MS / 1000);
	for (int ms = 0; ms < PROBE_PATIENCE_MS && read_info(fd, &info) &&
			 info.tcpi_segs_out == before.tcpi_segs_out;
	     ms++)
		NEXT(poll)(NULL, 0, 1);
	set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, idle);
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, was_on);
	return true;
}

void tcp_repeat_edges(int fd)
{
	set_option(fd, SOL_SOCKET, SO_RCVLOWAT, tcp_option(fd, SOL_SOCKET, SO_RCVLOWAT));
	set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT,
		   tcp_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT));
}

void tcp_reset(int fd)
{
	struct tcp_view view = {0};

	count_shared(COUNTER_SDP_RESETS, tcp_look(fd, &view) && view.phase != PHASE_CLOSED);
	/* A reset that has come already leaves what was queued, which may be out of order. */
	if (!(tcp_events(fd, 0) & POLLERR) || queue_length(fd, &view))
		disconnect(fd);
}

bool tcp_close_resets(int fd)
{
	return tcp_option(fd, SOL_SOCKET, SO_LINGER) || tcp_unread(fd);
}

const char *tcp_obstacle(int fd)
{
	struct linger linger = {0};

	for (const struct obstacle *each = obstacles; each < obstacles + ARRAY_SIZE(obstacles);
	     each++)
		if (option_or(fd, each->level, each->name, each->harmless) != each->harmless)
			return each->reason;
	/* The wait in the last close() could fall to the peer, or to the control thread. */
	NEXT(getsockopt)(fd, SOL_SOCKET, SO_LINGER, &linger, &(socklen_t){sizeof(linger)});
	if (linger.l_onoff && linger.l_linger)
		return "it has SO_LINGER with a time";
	/* An owner would get SIGURG for a mark. */
	if (NEXT(fcntl)(fd, F_GETFL) & O_ASYNC || NEXT(fcntl)(fd, F_GETOWN))
		return "it has O_ASYNC or an owner for signals";
	return NULL;
}

static const struct obstacle *find_obstacle(int level, int name)
{
	for (size_t i = 0; i < ARRAY_SIZE(obstacles); i++)
		if (obstacles[i].level == level && obstacles[i].name == name)
			return &obstacles[i];
	return NULL;
}

bool tcp_option_can_be_obstacle(int level, int name)
{
	return find_obstacle(level, name) || (level == SOL_SOCKET && name == SO_LINGER);
}

const char *tcp_obstacle_of_option(int level, int name, int value)
{
	const struct obstacle *obstacle = find_obstacle(level, name);

	return obstacle && value != obstacle->harmless ? obstacle->reason : NULL;
}

bool tcp_gives_control_messages(int fd)
{
	return tcp_option(fd, SOL_SOCKET, SO_TIMESTAMP) ||
	       tcp_option(fd, SOL_SOCKET, SO_TIMESTAMPNS) || tcp_option(fd, IPPROTO_TCP, TCP_INQ);
}

uint8_t tcp_tos(int fd, const struct tcp_ends *ends)
{
	int tos = gid_is_ipv4(&ends->remote.address) ? tcp_option(fd, IPPROTO_IP, IP_TOS)
						     : tcp_option(fd, IPPROTO_IPV6, IPV6_TCLASS);

	/* The low bits are TCP's own, for ECN. */
	return (uint8_t)(tos & ~3);
}
