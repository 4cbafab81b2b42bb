/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * How processes on a host meet: sequenced-packet sockets with abstract names, which belong to a
 * network namespace and vanish with their owner. Descriptors are private (see descriptor.h) and
 * never block. Calls are safe from any thread, and return -errno on failure.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

/* The newest version of the messages and shared layouts that this build speaks. */
#define HOST_VERSION 1

/*
 * Returns a listening descriptor, or -EADDRINUSE when root or a user whom we trust has the name.
 * A stranger who has it is passed over (see names.h). Two who ask at once may both be refused.
 */
int host_listen(const char *name);

/* The same, but it gives way to strangers too. */
int host_listen_alone(const char *name);

/*
 * These two return a connection and who is at its far end, whom the caller must judge. Of those
 * who have the name, host_connect() prefers one whom we trust, and then root.
 */
int host_connect(const char *name, struct ucred *peer);
int host_accept(int listener, struct ucred *peer);
/* host_connect(), from an alias of the name `from`, which the far end can read; NULL is none. */
int host_connect_from(const char *name, const char *from, struct ucred *peer);

/* A connection whose two ends are both ours. */
int host_pair(int connections[2]);

/* Whether the far end of a connection shares this adapter. At first, only our own user does. */
bool host_trusts(int connection, const struct ucred *peer);

/* The user of the first call stays our own after a setuid(), and in forked children. */
void host_remember_user(void);
/* Widens that: `policy` is asked about every other user. It must not block. */
void host_set_trust(bool (*policy)(int connection, const struct ucred *peer));

/* Sends one message, with a descriptor unless `fd` is negative. */
int host_send(int connection, const void *message, size_t length, int fd);

/*
 * Returns the length of one message, 0 at the end, or -errno. A descriptor that came with it is
 * kept in `*fd`, which is otherwise -1; with `fd` NULL, none is taken.
 */
ssize_t host_receive(int connection, void *message, size_t capacity, int *fd);

/* A connection's first message starts with this, and so does the one reply to it. */
struct hello {
	uint32_t magic;
	uint32_t version;
};

struct hello hello_offer(void);

/* Turns a peer's hello into the reply, which has the lower version. False if it is no hello. */
bool hello_settle(struct hello *hello);
