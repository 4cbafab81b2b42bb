/* SPDX-License-Identifier: BSD-3-Clause */
/* What uroce offers beyond verbs and rdma_cm. Link with `pkg-config --libs uroce`. */
#ifndef UROCE_H
#define UROCE_H

#include <infiniband/verbs.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Memory regions with a page size of their own: any power of two from 4 KiB to 2 GiB, whatever
 * the host's is. `iova` is the address by which work requests and peers name the first byte, and
 * `access` holds enum ibv_access_flags. Both calls return a region for ibv_dereg_mr(), or NULL
 * with errno set: EINVAL for a bad layout, EFAULT for memory that is not mapped with that access.
 */

/* One virtual range. `iova` and `address` must have the same offset within a page. */
struct ibv_mr *uroce_reg_range(struct ibv_pd *pd, void *address, size_t length, size_t page_size,
			       uint64_t iova, unsigned int access);

/*
 * `length` bytes that start `offset` bytes into pages[0] and run on through the list, which is
 * copied. Each page is aligned to `page_size`, and `offset` is smaller than a page.
 */
struct ibv_mr *uroce_reg_pages(struct ibv_pd *pd, void *const *pages, size_t page_count,
			       size_t page_size, size_t offset, size_t length, uint64_t iova,
			       unsigned int access);

/*
 * Service IDs for rdma_cm, in place of ports. These two are options of librdmacm's own IDs, so link
 * with it too. They return 0, or -1 with errno set: ENOSYS on any other adapter.
 */

struct rdma_cm_id;
int rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval, size_t optlen);

#define UROCE_OPTION_LEVEL 0x7572
#define UROCE_OPTION_SET_SERVICE 0
#define UROCE_OPTION_GET_SERVICE 1

/*
 * Before rdma_listen(): claim every ID that equals `service` in the bits of `mask`. A mask of 0
 * means exactly `service`. rdma_listen() fails with EADDRINUSE if another claim on this host
 * overlaps. Before rdma_connect(): ask for `service`; the mask is not used.
 */
static inline int uroce_set_service(struct rdma_cm_id *id, uint64_t service, uint64_t mask)
{
	uint64_t range[2] = {service, mask};

	return rdma_set_option(id, UROCE_OPTION_LEVEL, UROCE_OPTION_SET_SERVICE, range,
			       sizeof(range));
}

/* The service ID that a connection request asked for. */
static inline int uroce_get_service(struct rdma_cm_id *id, uint64_t *service)
{
	return rdma_set_option(id, UROCE_OPTION_LEVEL, UROCE_OPTION_GET_SERVICE, service,
			       sizeof(*service));
}

#ifdef __cplusplus
}
#endif

#endif
