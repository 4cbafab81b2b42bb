/* SPDX-License-Identifier: BSD-3-Clause */
/* The verbs that need no device must answer as the real libibverbs does. */
#include <dlfcn.h>

#include "stack/abi/verbs/undeclared.h"
#include "test/abi/verbs/rig.h"

#define REAL(function) ((__typeof__(&(function)))real(#function, function))

static void *real(const char *name, const void *ours)
{
	void *theirs = made(dlsym(made(dlmopen(LM_ID_BASE, "libibverbs.so.1", RTLD_LAZY)), name));

	cr_assert_neq(theirs, ours);
	return theirs;
}

Test(helpers, names_and_rates) {
	for (int value = -2; value < 40; value++) {
		int mbps = ibv_rate_to_mbps(value);

		cr_assert_str_eq(ibv_wc_status_str(value), REAL(ibv_wc_status_str)(value));
		cr_assert_str_eq(ibv_node_type_str(value), REAL(ibv_node_type_str)(value));
		cr_assert_str_eq(ibv_port_state_str(value), REAL(ibv_port_state_str)(value));
		if (value <= IBV_EVENT_WQ_FATAL)
			cr_assert_str_eq(ibv_event_type_str(value),
					 REAL(ibv_event_type_str)(value));
		gives(mbps, REAL(ibv_rate_to_mbps)(value));
		gives(mbps_to_ibv_rate(mbps), REAL(mbps_to_ibv_rate)(mbps));
		gives(ibv_rate_to_mult(value), REAL(ibv_rate_to_mult)(value));
	}
	for (int multiple = -2; multiple < 500; multiple++)
		gives(mult_to_ibv_rate(multiple), REAL(mult_to_ibv_rate)(multiple));
}

#define SAME_COPY(function, to, from)                                                              \
	do {                                                                                       \
		to ours, theirs;                                                                   \
		from source;                                                                       \
                                                                                                   \
		memset(&ours, 0, sizeof(ours));                                                    \
		memset(&theirs, 0, sizeof(theirs));                                                \
		fill_pattern((uint8_t *)&source, sizeof(source), 0);                               \
		function(&ours, &source);                                                          \
		REAL(function)(&theirs, &source);                                                  \
		cr_assert_arr_eq(&ours, &theirs, sizeof(ours));                                    \
	} while (0)

Test(helpers, kernel_structs) {
	SAME_COPY(ibv_copy_qp_attr_from_kern, struct ibv_qp_attr, struct ib_uverbs_qp_attr);
	SAME_COPY(ibv_copy_path_rec_from_kern, struct ibv_sa_path_rec, struct ib_user_path_rec);
	SAME_COPY(ibv_copy_path_rec_to_kern, struct ib_user_path_rec, struct ibv_sa_path_rec);
}
