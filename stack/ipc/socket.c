/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/ipc/socket.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/compiler.h"
#include "stack/base/descriptor.h"
#include "stack/ipc/names.h"
#include "stack/net/namespace.h"

#define NO_USER ((uid_t)-1)
#define HELLO_MAGIC 0x75726f63U /* "uroc" */
#define SOCKET_TYPE (SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC)
/* Frames from the wire can make us dial names that nobody has, so we look for aliases seldom. */
#define NO_ALIASES_NS MILLISECOND

enum standing {
	STANDING_STRANGER,
	STANDING_ROOT,
	STANDING_TRUSTED,
};

struct rivalry {
	const char *name;
	const struct host_address *ours; /* or NULL */
	bool with_strangers;
	bool found;
};

/* The best of a name's holders so far. */
struct choice {
	const char *name;
	const char *from;
	int connection; /* or -errno */
	struct ucred peer;
	enum standing standing;
	bool saw_alias;
};

union one_descriptor {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int))];
};

static bool (*_Atomic trust_policy)(int connection, const struct ucred *peer);
static _Atomic uid_t first_user = NO_USER;
static _Atomic uint64_t no_aliases_until_ns;

static int open_socket(void)
{
	return namespace_socket(AF_UNIX, SOCKET_TYPE, 0);
}

static int abandon(int fd)
{
	int error = errno;

	descriptor_close(fd);
	return -error;
}

static int identify(int fd, struct ucred *peer)
{
	socklen_t length = sizeof(*peer);

	return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &length) ? abandon(fd) : fd;
}

static int listen_at(const struct host_address *address)
{
	int fd = open_socket();

	if (fd >= 0 && (bind(fd, (const struct sockaddr *)&address->socket, address->length) ||
			listen(fd, SOMAXCONN)))
		return abandon(fd);
	return fd;
}

static int connect_to(const struct host_address *address, const char *from, struct ucred *peer)
{
	struct host_address own = from ? host_alias_of(from) : (struct host_address){0};
	int fd = open_socket();

	if (fd < 0)
		return fd;
	if ((from && bind(fd, (const struct sockaddr *)&own.socket, own.length)) ||
	    connect(fd, (const struct sockaddr *)&address->socket, address->length))
		return abandon(fd);
	return identify(fd, peer);
}

static bool is_us(uid_t user)
{
	return user == geteuid() || user == first_user;
}

static bool is_us_or_root(uid_t user)
{
	return is_us(user) || !user;
}

/* A user's groups, by which it may be trusted, show only on a connection. */
static void find_rival(const struct host_name *holder, void *context)
{
	struct rivalry *rivalry = context;
	struct ucred peer = {.uid = holder->user};
	int connection;

	if (rivalry->found || strcmp(holder->text, rivalry->name) != 0 ||
	    (rivalry->ours && !memcmp(&holder->address.socket, &rivalry->ours->socket,
				      sizeof(rivalry->ours->socket))))
		return;
	rivalry->found = rivalry->with_strangers || is_us_or_root(holder->user);
	if (rivalry->found || !trust_policy)
		return;
	connection = connect_to(&holder->address, NULL, &peer);
	rivalry->found = connection >= 0 && host_trusts(connection, &peer);
	descriptor_close(connection);
}

/* Each takes its address and then looks for the others', so of two at least one gives way. */
static int take_name(const char *name, bool alone)
{
	struct host_address address = host_address_of(name);
	struct rivalry rivalry = {.name = name, .with_strangers = alone};
	int fd = listen_at(&address);
	int error;

	if (fd == -EADDRINUSE && !alone && !host_names(name, find_rival, &rivalry) &&
	    !rivalry.found) {
		address = host_alias_of(name);
		fd = listen_at(&address);
		no_aliases_until_ns = 0;
	}
	if (fd < 0)
		return fd;
	rivalry.ours = &address;
	error = host_names(name, find_rival, &rivalry);
	/* Where the kernel lists no names, nobody has taken an alias. */
	if (!rivalry.found && error != -EMFILE)
		return fd;
	descriptor_close(fd);
	return rivalry.found ? -EADDRINUSE : error;
}

int host_listen(const char *name)
{
	return take_name(name, false);
}

int host_listen_alone(const char *name)
{
	return take_name(name, true);
}

static enum standing standing_of(int connection, const struct ucred *peer)
{
	if (connection >= 0 ? host_trusts(connection, peer) : is_us(peer->uid))
		return STANDING_TRUSTED;
	return peer->uid ? STANDING_STRANGER : STANDING_ROOT;
}

static void try_alias(const struct host_name *holder, void *context)
{
	struct choice *choice = context;
	struct ucred peer = {.uid = holder->user};
	enum standing standing;
	int connection;

	if (!holder->is_alias || !(is_us_or_root(holder->user) || trust_policy))
		return;
	choice->saw_alias = true;
	if (choice->standing == STANDING_TRUSTED || strcmp(holder->text, choice->name) != 0)
		return;
	connection = connect_to(&holder->address, choice->from, &peer);
	standing = standing_of(connection, &peer);
	if (standing <= choice->standing) {
		descriptor_close(connection);
		return;
	}
	descriptor_close(choice->connection);
	*choice = (struct choice){choice->name, choice->from, connection, peer, standing, true};
}

int host_connect_from(const char *name, const char *from, struct ucred *peer)
{
	struct host_address address = host_address_of(name);
	struct choice choice = {.name = name, .from = from};

	choice.connection = connect_to(&address, from, &choice.peer);
	if (choice.connection >= 0)
		choice.standing = standing_of(choice.connection, &choice.peer);
	if (choice.standing != STANDING_TRUSTED &&
	    (choice.connection != -ECONNREFUSED || clock_now_ns() >= no_aliases_until_ns)) {
		host_names("", try_alias, &choice);
		no_aliases_until_ns = choice.saw_alias ? 0 : clock_now_ns() + NO_ALIASES_NS;
	}
	if (choice.connection >= 0)
		*peer = choice.peer;
	return choice.connection;
}

int host_connect(const char *name, struct ucred *peer)
{
	return host_connect_from(name, NULL, peer);
}

int host_accept(int listener, struct ucred *peer)
{
	int fd = descriptor_keep(accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));

	return fd < 0 ? fd : identify(fd, peer);
}

int host_pair(int connections[2])
{
	if (socketpair(AF_UNIX, SOCKET_TYPE, 0, connections))
		return -errno;
	connections[0] = descriptor_keep(connections[0]);
	connections[1] = descriptor_keep(connections[1]);
	if (connections[0] >= 0 && connections[1] >= 0)
		return 0;
	descriptor_close(connections[0]);
	descriptor_close(connections[1]);
	return -EMFILE;
}

bool host_trusts(int connection, const struct ucred *peer)
{
	bool (*policy)(int, const struct ucred *) = trust_policy;

	return is_us(peer->uid) || (policy && policy(connection, peer));
}

void host_remember_user(void)
{
	atomic_compare_exchange_strong(&first_user, &(uid_t){NO_USER}, geteuid());
}

void host_set_trust(bool (*policy)(int connection, const struct ucred *peer))
{
	trust_policy = policy;
	no_aliases_until_ns = 0;
}

int host_send(int connection, const void *message, size_t length, int fd)
{
	union one_descriptor control = {0};
	struct iovec part = {(void *)message, length};
	struct msghdr header = {.msg_iov = &part, .msg_iovlen = 1};

	if (fd >= 0) {
		control.header.cmsg_len = CMSG_LEN(sizeof(fd));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
		header.msg_control = &control;
		header.msg_controllen = sizeof(control);
	}
	return sendmsg(connection, &header, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -errno : 0;
}

ssize_t host_receive(int connection, void *message, size_t capacity, int *fd)
{
	union one_descriptor control;
	struct iovec part = {message, capacity};
	struct msghdr header = {.msg_iov = &part, .msg_iovlen = 1};
	ssize_t length;

	if (fd) {
		*fd = -1;
		header.msg_control = &control;
		/* Without the padding, in which the kernel would put a second descriptor. */
		header.msg_controllen = CMSG_LEN(sizeof(*fd));
	}
	length = recvmsg(connection, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	if (length < 0)
		return -errno;
	if (fd && header.msg_controllen >= CMSG_LEN(sizeof(*fd)) &&
	    control.header.cmsg_type == SCM_RIGHTS) {
		memcpy(fd, CMSG_DATA(&control.header), sizeof(*fd));
		*fd = descriptor_keep(*fd);
		*fd = MAX(*fd, -1);
	}
	return length;
}

struct hello hello_offer(void)
{
	return (struct hello){HELLO_MAGIC, HOST_VERSION};
}

bool hello_settle(struct hello *hello)
{
	hello->version = MIN(hello->version, HOST_VERSION);
	return hello->magic == HELLO_MAGIC && hello->version;
}
