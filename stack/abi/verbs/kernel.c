/* SPDX-License-Identifier: BSD-3-Clause */
/* The calls with which librdmacm and rdma-core's tools read the kernel's structs and files. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "stack/abi/verbs/edge.h"
#include "stack/abi/verbs/undeclared.h"

EXPORT const char *ibv_get_sysfs_path(void)
{
	return "/sys";
}

/* Returns the length of the text, which loses its newline, or -1. */
EXPORT int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size)
{
	char path[PATH_MAX];

	if (snprintf(path, sizeof(path), "%s/%s", dir, file) >= (int)sizeof(path))
		return as_minus_one(-ENAMETOOLONG);
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return -1;
	ssize_t length = read(fd, buf, size);

	close(fd);
	if (length < 0)
		return -1;
	if (length && buf[length - 1] == '\n')
		length--;
	if ((size_t)length == size)
		return as_minus_one(-EOVERFLOW);
	buf[length] = '\0';
	return (int)length;
}

/* No page is pinned, so a child may inherit any. */

EXPORT int ibv_dontfork_range(void *base UNUSED, size_t size UNUSED)
{
	return 0;
}

EXPORT int ibv_dofork_range(void *base UNUSED, size_t size UNUSED)
{
	return 0;
}

/* The kernel's structs name their fields as verbs does, with other sizes and in another order. */
#define COPY(field) (dst->field = src->field)
#define COPY_GID(field) memcpy(&dst->field, &src->field, sizeof(union ibv_gid))

EXPORT void ibv_copy_ah_attr_from_kern(struct ibv_ah_attr *dst, struct ib_uverbs_ah_attr *src)
{
	COPY_GID(grh.dgid);
	COPY(grh.flow_label), COPY(grh.sgid_index), COPY(grh.hop_limit), COPY(grh.traffic_class);
	COPY(dlid), COPY(sl), COPY(src_path_bits), COPY(static_rate), COPY(is_global);
	COPY(port_num);
}

/* The caller has chosen qp_state, so that stays. */
EXPORT void ibv_copy_qp_attr_from_kern(struct ibv_qp_attr *dst, struct ib_uverbs_qp_attr *src)
{
	COPY(cur_qp_state), COPY(qp_access_flags), COPY(en_sqd_async_notify), COPY(sq_draining);
	COPY(dest_qp_num), COPY(qkey), COPY(rq_psn), COPY(sq_psn), COPY(path_mtu);
	COPY(max_rd_atomic), COPY(max_dest_rd_atomic);
	COPY(timeout), COPY(retry_cnt), COPY(rnr_retry), COPY(min_rnr_timer);
	COPY(port_num), COPY(pkey_index);
	COPY(path_mig_state), COPY(alt_port_num), COPY(alt_pkey_index), COPY(alt_timeout);
	ibv_copy_ah_attr_from_kern(&dst->ah_attr, &src->ah_attr);
	ibv_copy_ah_attr_from_kern(&dst->alt_ah_attr, &src->alt_ah_attr);
	dst->cap = (struct ibv_qp_cap){src->max_send_wr, src->max_recv_wr, src->max_send_sge,
				       src->max_recv_sge, src->max_inline_data};
}

#define COPY_PATH_RECORD()                                                                         \
	(COPY_GID(dgid), COPY_GID(sgid), COPY(dlid), COPY(slid), COPY(raw_traffic),                \
	 COPY(flow_label), COPY(hop_limit), COPY(traffic_class), COPY(reversible),                 \
	 COPY(numb_path), COPY(pkey), COPY(sl), COPY(preference), COPY(mtu), COPY(mtu_selector),   \
	 COPY(rate), COPY(rate_selector), COPY(packet_life_time), COPY(packet_life_time_selector))

EXPORT void ibv_copy_path_rec_from_kern(struct ibv_sa_path_rec *dst, struct ib_user_path_rec *src)
{
	COPY_PATH_RECORD();
}

EXPORT void ibv_copy_path_rec_to_kern(struct ib_user_path_rec *dst, struct ibv_sa_path_rec *src)
{
	COPY_PATH_RECORD();
}
