/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The verbs that this adapter lacks. They are defined all the same, because libibverbs's own
 * would take our objects for its own and crash. None reads its arguments, so this file does
 * without verbs.h, and one definition serves for each way to fail.
 */
#include "stack/abi/verbs/edge.h"

static int unsupported(const char *verb)
{
	return refuse(EOPNOTSUPP, "%s is not supported", verb);
}

#define UNSUPPORTED(type, verb, form)                                                              \
	EXPORT type verb(void);                                                                    \
	type verb(void)                                                                            \
	{                                                                                          \
		return form(unsupported(#verb));                                                   \
	}

#define GIVES_NULL(verb) UNSUPPORTED(void *, verb, as_null)
#define GIVES_ERRNO(verb) UNSUPPORTED(int, verb, as_errno)
#define GIVES_MINUS_ONE(verb) UNSUPPORTED(int, verb, as_minus_one)
/* These return nothing, and can have no object to end. */
#define GIVES_NOTHING(verb) GIVES_ERRNO(verb)

/* There are no options to agree on, and a ConnectX refuses an offer from another vendor. */
GIVES_ERRNO(ibv_query_ece)
GIVES_ERRNO(ibv_set_ece)

/* Objects shared between processes through the kernel's descriptor. */
GIVES_NULL(ibv_import_device)
GIVES_NULL(ibv_import_pd)
GIVES_NULL(ibv_import_mr)
GIVES_NULL(ibv_import_dm)
GIVES_NOTHING(ibv_unimport_pd)
GIVES_NOTHING(ibv_unimport_mr)
GIVES_NOTHING(ibv_unimport_dm)

/* Memory that belongs to a device. */
GIVES_NULL(ibv_reg_dmabuf_mr)
GIVES_MINUS_ONE(ibv_dm_export_dmabuf_fd)
GIVES_NULL(ibv_alloc_dmah)
GIVES_ERRNO(ibv_dealloc_dmah)
GIVES_NULL(ibv_alloc_buf)
GIVES_NULL(ibv_reg_buf_mr)
GIVES_MINUS_ONE(ibv_export_buf_dmabuf_fd)
GIVES_NOTHING(ibv_free_buf)

/* Completion counters. */
GIVES_ERRNO(_ibv_query_comp_cntr_caps)
GIVES_NULL(ibv_create_comp_cntr)
GIVES_ERRNO(ibv_destroy_comp_cntr)
GIVES_ERRNO(ibv_qp_attach_comp_cntr)
GIVES_ERRNO(ibv_read_comp_cntr)
GIVES_ERRNO(ibv_read_err_comp_cntr)
GIVES_ERRNO(ibv_set_comp_cntr)
GIVES_ERRNO(ibv_set_err_comp_cntr)
GIVES_ERRNO(ibv_inc_comp_cntr)
GIVES_ERRNO(ibv_inc_err_comp_cntr)
