/* SPDX-License-Identifier: BSD-3-Clause */
/* What the benchmarks that are plain verbs programs share. Any failure ends the program. */
#pragma once

#include <err.h>
#include <infiniband/verbs.h>
#include <stdlib.h>

#include "test/lab/masks.h"

#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)

static inline void *need(void *object, const char *what)
{
	if (!object)
		err(1, "cannot get %s", what);
	return object;
}

static inline void check(int error, const char *what)
{
	if (error)
		errx(1, "%s failed with %d", what, error);
}

static inline uint32_t number(const char *text, long least, long most)
{
	char *rest;
	long value = strtol(text, &rest, 10);

	if (*rest || value < least || value > most)
		errx(2, "'%s' is not a number from %ld to %ld", text, least, most);
	return value;
}

static inline struct ibv_pd *open_domain(void)
{
	struct ibv_device **devices = need(ibv_get_device_list(NULL), "the devices");

	return need(ibv_alloc_pd(need(ibv_open_device(devices[0]), "a context")), "a domain");
}

static inline void connect_qp(struct ibv_qp *qp, int gid_index, union ibv_gid peer, uint32_t qpn,
			      enum ibv_mtu mtu)
{
	struct ibv_qp_attr to = {
		.port_num = 1,
		.qp_access_flags = ACCESS,
		.ah_attr = {.grh = {.dgid = peer, .sgid_index = gid_index},
			    .is_global = 1,
			    .port_num = 1},
		.path_mtu = mtu,
		.dest_qp_num = qpn,
		.min_rnr_timer = 1,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	for (to.qp_state = IBV_QPS_INIT; to.qp_state <= IBV_QPS_RTS; to.qp_state++)
		check(ibv_modify_qp(qp, &to, mask_to_reach(IBV_QPT_RC, to.qp_state)),
		      "ibv_modify_qp");
}
