/* SPDX-License-Identifier: BSD-3-Clause */
#include <err.h>
#include <ucp/api/ucp.h>

#include "test/e2e/memory/cached.h"

static ucp_worker_h workers[2];
static ucp_ep_h endpoint;

static void check(ucs_status_t status)
{
	if (status != UCS_OK)
		errx(1, "UCX: %s", ucs_status_string(status));
}

void cached_open(void)
{
	ucp_params_t wanted = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
	ucp_ep_params_t peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS};
	ucp_context_h context;
	ucp_address_t *address;
	size_t length;

	check(ucp_init(&wanted, NULL, &context));
	for (int i = 0; i < 2; i++)
		check(ucp_worker_create(context, &(ucp_worker_params_t){0}, &workers[i]));
	check(ucp_worker_get_address(workers[1], &address, &length));
	peer.address = address;
	check(ucp_ep_create(workers[0], &peer, &endpoint));
}

static void await(ucs_status_ptr_t request)
{
	if (!UCS_PTR_IS_PTR(request)) {
		check(UCS_PTR_STATUS(request));
		return;
	}
	while (ucp_request_check_status(request) == UCS_INPROGRESS)
		for (int i = 0; i < 2; i++)
			ucp_worker_progress(workers[i]);
	check(ucp_request_check_status(request));
	ucp_request_free(request);
}

void cached_move(void *to, const void *from, size_t length)
{
	const ucp_request_param_t plain = {0};
	ucs_status_ptr_t receive = ucp_tag_recv_nbx(workers[1], to, length, 0, 0, &plain);

	await(ucp_tag_send_nbx(endpoint, from, length, 0, &plain));
	await(receive);
}
