/* SPDX-License-Identifier: BSD-3-Clause */
/* What the kernel tells anyone of this host's TCP sockets. */
#pragma once

#include <linux/inet_diag.h>

#include "stack/net/netlink.h"
#include "stack/wire/greeting.h"

void tcp_sockets_ask(const struct inet_diag_req_v2 *wanted, uint16_t flags, mnl_cb_t visit,
		     void *context);

/* The one with those ends, or else a listener at the first; or zeros. `scope` may be 0. */
struct inet_diag_msg tcp_socket_between(const struct endpoint *own, const struct endpoint *other,
					unsigned int scope);
