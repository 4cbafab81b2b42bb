/* SPDX-License-Identifier: BSD-3-Clause */
/* A program that confines itself gets its streams back, and whatever else it may need of ours. */
#pragma once

/* Those that the program was started with. */
void confinement_heed_limits(void);

/* From process.c: takes every stream back to TCP; and leaves all to the kernel for good. */
void sockets_settle_all(const char *reason);
void sockets_stop(void);
