/* SPDX-License-Identifier: BSD-3-Clause */
/* The set of all connections. */
#pragma once

#include "stack/sdp/connection.h"

void registry_add(struct connection *connection);
/* Frees it soon, once the connection manager has let go of it. */
void registry_retire(struct connection *connection);
bool registry_is_finishing(void);
