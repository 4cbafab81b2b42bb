/* SPDX-License-Identifier: BSD-3-Clause */
/* A listener and a client of the stock librdmacm, each on a channel of its own. */
#pragma once

#include <criterion/criterion.h>
#include <errno.h>
#include <rdma/rdma_cma.h>

#define assert_done(call) cr_assert_eq(call, 0, "%s: %s", #call, strerror(errno))
#define assert_fails(call, error) cr_assert((call) == -1 && errno == (error), "errno is %d", errno)

extern struct rdma_event_channel *passive;
extern struct rdma_event_channel *active;
extern struct rdma_cm_id *listener;
extern struct rdma_cm_id *client;
extern struct rdma_cm_id *server;

/* Enters a namespace of its own, and opens the channels. */
void open_channels(void);

struct rdma_cm_id *new_id(struct rdma_event_channel *channel, enum rdma_port_space space);
struct sockaddr *loopback(uint16_t port);

/* Demands that the next event is of this type. Gives a copy, which lasts until the next call. */
const struct rdma_cm_event *take_event(struct rdma_event_channel *channel,
				       enum rdma_cm_event_type type);

void start_listener(enum rdma_port_space space);
void resolve_client(enum rdma_port_space space, uint16_t port);

/* These go through the handshake with no queue pairs, as programs that manage their own do. */
void request(void);
void establish(void);

static inline uint16_t port_of(struct rdma_cm_id *id)
{
	return be16toh(rdma_get_src_port(id));
}
