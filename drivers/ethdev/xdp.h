/* SPDX-License-Identifier: BSD-3-Clause */
/* Looking after the XDP program (filter.bpf.c) that the af_xdp driver loads for us. */
#pragma once

#include <infiniband/verbs.h>

#include "stack/net/roce_filter.h"

/* A descriptor from which the driver can read the program, or -1. */
int xdp_program_file(void);

/*
 * Fails if the interface has another's program: the driver would remove it. The caller has the
 * port's name, so one of ours belongs to a holder that is dying, or was killed before xdp_adopt().
 */
int xdp_make_room(const char *interface);

/*
 * The driver attaches the program for good. This attaches it through a descriptor instead, so that
 * it goes when the process does, however that ends.
 */
int xdp_adopt(const char *interface);

/* Does nothing unless a program was adopted. */
void xdp_set_addresses(const union ibv_gid *addresses, unsigned int count);

/* Returns 0 or -errno. */
int xdp_keep_to(const struct block_set *blocks);
