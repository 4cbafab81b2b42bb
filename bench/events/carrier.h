/* SPDX-License-Identifier: BSD-3-Clause */
/* How the requests and replies of one connection travel. Any failure ends the program. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct connection {
	int socket;
	int fd; /* to wait for */
	size_t send_bytes;
	size_t receive_bytes;
	char *buffer; /* what is sent, and then what is received */
	size_t received;
	struct ibv_qp *qp;
	struct ibv_mr *region;
	unsigned int sends;
};

struct carrier {
	/* The socket is connected. This sets `fd`. */
	void (*open)(struct connection *connection);
	void (*send)(struct connection *connection);
	/* `fd` is readable. Returns whether a whole message has come. */
	bool (*receive)(struct connection *connection);
	/* Precedes any socket; or is NULL. */
	void (*start)(void);
};

extern const struct carrier over_rdma;
extern const struct carrier over_tcp;
