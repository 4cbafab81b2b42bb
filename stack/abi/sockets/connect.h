/* SPDX-License-Identifier: BSD-3-Clause */
/* connect(): SDP first, and the kernel's TCP when that does not reach the peer. */
#pragma once

#include "stack/abi/sockets/file.h"

/* After a failed dial. Returns whether the socket is now the kernel's, and perhaps freed. */
bool connect_fall_back(struct socket *socket);
