/* SPDX-License-Identifier: BSD-3-Clause */
/* The UDP link as this process's port: giving its sockets to the engines, and lending it. */
#pragma once

#include "stack/uplink/plan.h"
#include "stack/uplink/sharing.h"

/*
 * Opens the sockets and this user's directory, and says what the port is attached to. Returns 0, or
 * -errno with nothing said and nothing left open but the directory.
 */
int udp_port_open(const struct plan *plan, const struct engines *engines,
		  struct attachment *attachment);

/*
 * What was wrong when it was last opened, even if that went ahead: -EADDRINUSE, -EPERM for a
 * firewall on the way out, -ETIMEDOUT for one on the way in, another -errno, or 0.
 */
int udp_port_trouble(void);

/* One line with the cause of that, and the fix. */
void udp_port_explain(const struct plan *plan);

/* The receive buffer that the kernel has granted. Once it is open. */
uint32_t udp_port_buffer_bytes(void);

/*
 * Follows udp_port_open(), once the port has been surveyed. With `served`, guests are admitted from
 * both listeners. Returns 0, or -errno after one line with the cause and the fix.
 */
int udp_port_run(int listener, int served_listener, const struct access *served);

/* From any thread. */
bool udp_port_is_open(void);
/* How many sockets each engine sends from. */
unsigned int udp_port_sources(unsigned int engine_count);

/* For struct follower. It does nothing unless the port is open. */
void udp_port_surveyed(const struct survey *survey);
