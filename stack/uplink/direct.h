/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Direct guests. A program that holds a kernel interface may be stopped at any time, so it invites
 * its guests to send and receive through packet sockets of their own. The kernel gives each the
 * frames for its blocks of QPNs, and gives everyone the requests and multicasts. No frame of theirs
 * depends on the holder, nor does their start. A guest without the privilege borrows instead.
 *
 * The holder takes all that is left. On af_xdp its port takes only its own blocks, so that it never
 * has to hear of a guest, and it has a packet socket for the rest.
 *
 * Calls are from the thread that starts the adapter, and later from the control thread.
 */
#pragma once

#include "stack/uplink/plan.h"
#include "stack/uplink/sharing.h"

/*
 * Follows the opening of a shared interface, before any engine has its queues. Where the kernel's
 * copy of a frame would not be safe, or something is short, the holder takes every frame instead.
 */
void direct_invite(const struct plan *plan, const struct engines *engines,
		   const struct ethdev_ops *ops, const struct ethdev_port *port);

/* The holder calls it several times a second, to leave new guests' frames to them. */
void direct_review(void);

/*
 * Gives the engines their sockets, if this user's directory has an invitation, and says what they
 * are attached to. The directory is open. It may be called again for each new holder.
 */
bool direct_join(const struct plan *plan, const struct engines *engines,
		 struct attachment *attachment);

/* Stops receiving as a guest. The engines are about to get another uplink. */
void direct_leave(void);

/* From any thread. */
bool direct_is_joined(void);

/* For struct follower. */
void direct_surveyed(const struct survey *survey);
