/* SPDX-License-Identifier: BSD-3-Clause */
/* What the program's descriptors stand for. It needs the hub's lock, unless it says otherwise. */
#pragma once

#include "stack/abi/sockets/holders.h"
#include "stack/abi/sockets/sockets.h"
#include "stack/base/thread.h"
#include "stack/sdp/detour.h"

/* The poll events that the kernel cannot report while a direction is off TCP. */
#define EVENTS_OF_BYTES (EVENTS_IN | POLLPRI | EVENTS_OUT)

#define NEVER_WAITS "it has a negative timeout"

static inline unsigned int events_of_direction(enum direction direction)
{
	return direction == DIRECTION_OUT ? EVENTS_OUT : EVENTS_IN | POLLPRI;
}

/* Why a call on a file cannot go straight to the kernel. */
enum file_need {
	NEED_FIRST_USE = 1 << 0, /* in this process, or since another may have used it */
	NEED_LOOK = 1 << 1,	 /* it has been busy */
	NEED_SERVICE = 1 << 2,	 /* its detour is attended; for an epoll set, an item's is */
};

/*
 * Like the kernel's open file description, it is shared by a descriptor's copies. Its memory is
 * only ever used for files, so a call that races with close() may touch the atomic fields.
 */
struct file {
	atomic_uint in_kernel[2]; /* calls that the kernel is serving, by direction */
	atomic_uint needs;
	enum file_kind kind;
	int fd;			 /* one of its descriptors, or -1 once all are closed */
	unsigned int references; /* descriptors, calls in progress and a detour */
	uint64_t bit;		 /* one of 64, by which waiting threads are found */
	struct list items;	 /* epoll's: those that watch a socket, or that an epoll set has */
	struct list node;
};

struct socket {
	struct file file;
	struct owner owner;
	struct detour *detour;
	struct cm_id *knocks; /* a listener's */
	uint16_t knocked_port;
	atomic_bool defers;
	atomic_bool never_waits; /* nor do the streams that it accepts */
	enum tcp_role role;
	uint64_t identity; /* 0 until it is needed */
	int kept_fd;	   /* a private copy, for what outlasts the program's last close(); or -1 */
	int watched_fd;	   /* the descriptor by which the control thread hears of it; or -1 */

	/* Whether to move it. */
	const char *reason;   /* why it is on TCP */
	atomic_uint activity; /* since `counted_from_ns` */
	atomic_uint returns;
	uint64_t counted_from_ns;
	atomic_bool waited;   /* for, through a wrapper */
	atomic_bool hopeless; /* it is unlikely to move */
	bool pinned;
	bool is_special;    /* an option may have changed what a read does */
	bool waits_briefly; /* the last call that had to wait was allowed to, and was soon done */
	bool used;
	bool owed; /* a start on SDP: a client insisted, and no byte has been carried yet */
	bool sought;
	bool closing; /* close() has a reference */
	bool has_met;
	bool expects_mark; /* from its last detour */
	int own_hop_limit; /* while a flag or a past detour has changed it; or 0 */

	/* Other processes. */
	atomic_bool shared;
	atomic_bool wanted; /* by a child of vfork() */
	bool joined;	    /* see tenure.h */
	uint64_t barred_ns; /* since when another has kept this one from joining; or 0 */
	bool promised;
	atomic_bool passed_on; /* perhaps along with an epoll set that has it */
	bool bequeathed;       /* to a child, before its detour could end */
};

struct poller {
	struct file file;
	struct list ready;   /* items that may have events */
	unsigned int ours;   /* items that are not in the kernel's set */
	bool kernel_first;   /* ours filled the last call's array */
	atomic_bool exposed; /* the set itself is waited for */
	bool rung;
	bool dormant; /* it was inherited, and has not been used here */
	struct holders holders;
	int bell; /* an eventfd in the kernel's set; or -1 */
};

static inline struct socket *socket_of(struct file *file)
{
	return container_of(file, struct socket, file);
}

static inline struct poller *poller_of(struct file *file)
{
	return container_of(file, struct poller, file);
}

static inline int socket_fd(const struct socket *socket)
{
	return socket->file.fd >= 0 ? socket->file.fd : socket->kept_fd;
}

/* Whoever only watches for its end leaves it to other processes. Needs no lock. */
static inline bool socket_is_used_by_wait(struct socket *socket, unsigned int events)
{
	return events & EVENTS_OF_BYTES || !socket->shared;
}

/* False in a child that fork() did not make, and after sockets_stop(). Needs no lock. */
bool sockets_are_live(void);

/* Through `node`. */
extern struct list all_files;

/* Needs no lock. */
struct file *file_at(int fd);

/* The one that a call was given comes first, since a copy may have been closed unseen. */
static inline int socket_fd_of_call(const struct socket *socket, int fd)
{
	return file_at(fd) == &socket->file ? fd : socket_fd(socket);
}

/* See tcp_identity(). It looks at every file. */
struct file *file_of_socket(uint64_t identity);

/* A zeroed file with its first descriptor; or NULL. */
struct file *file_open(enum file_kind kind, int fd);
void file_set_kind(struct file *file, enum file_kind kind);
void file_release(struct file *file);
/* Forgets a descriptor that is about to be closed, or that stands for another file already. */
void file_detach(int fd, bool still_open);

/* Neither needs the lock. Begin is sequentially consistent, so `needs` can be checked after it. */
void passage_begin(struct passage *passage, struct file *file, enum direction direction);
void passage_end(struct passage *passage);

/* Walks a file's descriptors, from `file->fd` to -1. */
int file_next_descriptor(int fd);

/* Calls it for each stream. It may wait. */
void streams_each(void (*visit)(struct socket *socket));

/* In a forked child, where other threads' references are gone. */
void files_recount(void);
