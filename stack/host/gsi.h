/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The General Services Interface, QP1. It is no queue pair here: every process that shares the
 * adapter has one, and a handler says whose each datagram is.
 */
#pragma once

#include "stack/wire/envelope.h"

struct frame;
struct host;
struct packet;
struct path;

/* What steering gives for this process. No block has that QPN. */
#define GSI_FOR_US QPN_GSI

/* Both are called with an engine held: they must not block, nor call the adapter. */
struct gsi_handler {
	/*
	 * Returns the home QPN of the process that the datagram is for, GSI_FOR_US, or 0 if it is
	 * nobody's. A datagram is steered once: by its sender's process if that is on this host,
	 * and otherwise by whoever takes it from the wire. With no owner, it is delivered here.
	 */
	uint32_t (*steer)(const uint8_t mad[MAD_LENGTH]);
	/* Queues a copy of the datagram, which is private but not yet checked. */
	void (*deliver)(const uint8_t mad[MAD_LENGTH], const struct addressing *addressing);
};

/* Call it from a constructor: a process may hold the uplink without using the manager itself. */
void gsi_set_handler(const struct gsi_handler *handler);

/* These two need the engine held. Sending returns 0, -ENOMEM, or -EAGAIN when the link is full. */
void gsi_receive(struct host *host, const struct frame *frame, const struct envelope_view *envelope,
		 const struct packet *packet);
int gsi_send(struct host *host, const struct path *path, const void *mad);
/* With the engine held. Puts a queue pair's datagram for QP1 on this host in its owner's ring. */
void gsi_pass_on(struct host *host, const struct frame *frame, const struct packet *packet);
/* With the engine held: whether a MAD's owner on this host lives, but has stopped reading them. */
bool gsi_owner_is_stopped(struct host *host, const void *mad);
