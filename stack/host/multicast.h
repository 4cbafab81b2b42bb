/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Multicast. The engine that first sees a datagram copies it to every engine on the host that is in
 * the group, and each of those gives it to its own attached queue pairs.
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
/* With the engine held. Opens the links that a datagram to a group needs: 0 or -errno. */
int multicast_dial(struct host *host, const struct path *path);
/* With the engine held. False if the frame must wait for the uplink. */
bool multicast_receive(struct host *host, const struct frame *frame,
		       const struct envelope_view *envelope, const struct packet *packet);
