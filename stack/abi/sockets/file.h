/* SPDX-License-Identifier: BSD-3-Clause */
/* What the program's descriptors stand for. Everything here needs the hub's lock. */
#pragma once

#include "stack/abi/sockets/sockets.h"
#include "stack/sdp/connection.h"

/* Like the kernel's open file description, it is shared by a descriptor's copies. */
struct file {
	enum file_kind kind;
	int fd;			 /* one of its descriptors, or -1 once all are closed */
	unsigned int references; /* descriptors, calls in progress and loans to children */
	uint64_t bit;		 /* one of 64, by which waiting threads are found */
	struct list items;	 /* epoll's: those that watch a socket, or that an epoll set has */
	struct list node;
};

struct socket {
	struct file file;
	struct owner owner;
	int family;
	bool nonblocking;
	bool connect_unreported; /* connect() has said EINPROGRESS, and not yet 0 */
	bool abort_on_close;
	bool for_kernel;	     /* to be bridged as soon as it is connected */
	uint64_t receive_timeout_ns; /* 0 for none */
	uint64_t send_timeout_ns;
	struct endpoint local;
	struct endpoint remote;
	unsigned int scope;
	struct option_record *options;

	struct connection *connection; /* FILE_STREAM */
	struct listening *listening;   /* FILE_LISTENER */
	struct bridge *bridge;	       /* FILE_BRIDGED, in the process that relays */
	struct lender *lender;	       /* FILE_INHERITED, and a FILE_LISTENER until it is engaged */
	uint32_t loan_index;
};

static inline struct socket *socket_of(struct file *file)
{
	return container_of(file, struct socket, file);
}

/* Through `node`. */
extern struct list all_files;

struct file *file_at(int fd);

/* Gives a zeroed file its first descriptor, which is below SOCKETS_MAX. */
void file_open(struct file *file, enum file_kind kind, int fd);
void file_release(struct file *file);
/* Forgets whatever the descriptor stood for. */
void file_detach(int fd);

/* Walks a file's descriptors, from `file->fd` to -1. */
int file_next_descriptor(int fd);

/* A new FILE_FRESH; or NULL. */
struct socket *socket_open(int fd, int family, bool nonblocking);

/* FILE_NONE leaves its descriptors to the kernel. Waiters and epoll sets follow the change. */
void socket_become(struct socket *socket, enum file_kind kind);

/* Makes it a FILE_STREAM. */
void socket_attach(struct socket *socket, struct connection *connection);

/* Tells waiters and epoll sets that these poll events may have come true. */
void socket_tell(struct socket *socket, unsigned int events);

/* What poll() would say of a FILE_STREAM or a FILE_LISTENER. */
unsigned int socket_events(struct socket *socket);

/* In a forked child, where other threads' references are gone. */
void files_recount(void);
