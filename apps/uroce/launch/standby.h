/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The standby: a child of `uroce serve --iface` that holds the port from the moment that its parent
 * ends until the next `uroce serve` is ready to. A peer's retries may last only half a second,
 * which is less than a restart can take. It does nothing unless the port has guests.
 */
#pragma once

/* Before the adapter starts, and before any thread. Without a standby, serving goes on. */
void standby_start(void);

/* Returns once the standby of an earlier `uroce serve`, if there is one, has let go of the port. */
void standby_relieve(void);
