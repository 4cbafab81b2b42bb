/* SPDX-License-Identifier: BSD-3-Clause */
/* The Hello and its answer. */
#pragma once

#include "stack/sdp/connection.h"

/* The private data of a rejection that asks for another try. */
#define REJECT_BUSY "busy"

/* Answers a request. On success the connection owns `id`. */
int handshake_accept(struct cm_id *id, const struct greeting *hello, const struct endpoint *local,
		     struct connection **accepted);
/* Every event but a request. `connection` is the ID's context. */
void handshake_hear(struct connection *connection, const struct cm_event *event);
