/* SPDX-License-Identifier: BSD-3-Clause */
#include <err.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <string.h>

#include "test/e2e/memory/cached.h"

static struct fid_ep *endpoints[2];
static struct fid_cq *cq;
static fi_addr_t receiver;

static void check(ssize_t result)
{
	if (result < 0)
		errx(1, "libfabric: %s", fi_strerror((int)-result));
}

/* Without FI_MR_LOCAL, the provider registers each buffer itself, through its cache. */
void cached_open(void)
{
	struct fi_info *hints = fi_allocinfo();
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *addresses;
	struct fi_info *info;
	char name[128];
	size_t length = sizeof(name);

	hints->caps = FI_MSG;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->fabric_attr->prov_name = strdup("verbs;ofi_rxm");
	check(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	check(fi_fabric(info->fabric_attr, &fabric, NULL));
	check(fi_domain(fabric, info, &domain, NULL));
	check(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &cq, NULL));
	check(fi_av_open(domain, &(struct fi_av_attr){0}, &addresses, NULL));
	for (int i = 0; i < 2; i++) {
		check(fi_endpoint(domain, info, &endpoints[i], NULL));
		check(fi_ep_bind(endpoints[i], &cq->fid, FI_SEND | FI_RECV));
		check(fi_ep_bind(endpoints[i], &addresses->fid, 0));
		check(fi_enable(endpoints[i]));
	}
	check(fi_getname(&endpoints[1]->fid, name, &length));
	check(fi_av_insert(addresses, name, 1, &receiver, 0, NULL));
}

static int completions(void)
{
	ssize_t taken = fi_cq_read(cq, &(struct fi_cq_entry){0}, 1);

	if (taken == -FI_EAGAIN)
		return 0;
	check(taken);
	return 1;
}

void cached_move(void *to, const void *from, size_t length)
{
	ssize_t result;
	int done = 0;

	check(fi_recv(endpoints[1], to, length, NULL, FI_ADDR_UNSPEC, NULL));
	while ((result = fi_send(endpoints[0], from, length, NULL, receiver, NULL)) == -FI_EAGAIN)
		done += completions();
	check(result);
	while (done < 2)
		done += completions();
}
