/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Multicast. The engine that sends a datagram, or takes it from a port, copies it to every engine
 * on the host that is in the group, and each of those gives it to its own attached queue pairs.
 */
#pragma once

#include "stack/host/host.h"
#include "stack/transport/qp.h"

/* These two need every engine held. `*first` and `*last` are about the queue pair's engine. */
int multicast_attach(struct qp *qp, const union ibv_gid *group, bool *first);
int multicast_detach(struct qp *qp, const union ibv_gid *group, bool *last);
/* Gives one of the groups that the queue pair is in; false if there is none. */
bool multicast_any_group(const struct qp *qp, union ibv_gid *group);
/* In a forked child. */
void multicast_forget(void);

/* The rest need the engine held. This opens the links that a datagram needs: 0 or -errno. */
int multicast_dial(struct host *host, const struct path *path);
/* False while the ring to any member pushes back. */
bool multicast_has_room(struct host *host, const struct path *path);
/* The frame is in each member's ring when this returns, this engine's too if it is one. */
void multicast_send(struct host *host, const struct frame *frame, const union ibv_gid *group);
void multicast_receive(struct host *host, const struct frame *frame,
		       const struct envelope_view *envelope, const struct packet *packet);
