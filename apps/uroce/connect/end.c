/* SPDX-License-Identifier: BSD-3-Clause */
#include "apps/uroce/connect/end.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stack/base/log.h"
#include "stack/net/address.h"

#define SPACES " \t\r\n"

static struct pd *pd;
static struct cq *cq;

bool read_number(const char *option, const char *text, uint64_t most, uint64_t *number)
{
	const char *digits;
	char *end;

	if (!text) {
		log_error("--%s is missing: give it as in `--%s 0xb0e0`", option, option);
		return false;
	}
	digits = text + strspn(text, SPACES);
	errno = 0;
	*number = strtoull(digits, &end, strncasecmp(digits, "0x", 2) ? 10 : 16);
	if (isdigit((unsigned char)*digits) && !errno && !end[strspn(end, SPACES)] &&
	    *number <= most)
		return true;
	log_error("--%s \"%s\" is not a number from 0 to %#" PRIx64
		  ": write it in decimal, or in hex after 0x",
		  option, text, most);
	return false;
}

bool end_create(cm_handler *handler, struct cm_id **id)
{
	int error;

	if (adapter_start())
		return false;
	error = pd_create(&pd);
	if (!error)
		error = cq_create(&(struct cq_attributes){.depth = 1}, &cq);
	if (!error)
		error = cm_create(0, IBV_QPT_RC, handler, NULL, id);
	if (error)
		log_error("cannot make a connection ID: %s", strerror(-error));
	return !error;
}

int end_make_offer(struct qp **qp, struct cm_parameters *offer)
{
	struct qp_attributes attributes = {
		.type = IBV_QPT_RC, .pd = pd, .send_cq = cq, .receive_cq = cq};
	int error = qp_create(&attributes, qp);

	if (!error)
		*offer = (struct cm_parameters){.qpn = qp_number(*qp)};
	return error;
}

void end_print(struct cm_id *id, const char *verb)
{
	struct cm_description end;

	cm_describe(id, &end);
	printf("%s service 0x%04" PRIx64
	       ": local %s, remote %s, TOS %u, SL %u, hop limit %u, flow label 0x%05x, MTU %u\n",
	       verb, end.service, gid_text(&end.source).text, gid_text(&end.path.grh.dgid).text,
	       end.path.grh.traffic_class, end.path.sl, end.path.grh.hop_limit,
	       end.path.grh.flow_label, 128U << end.mtu);
	fflush(stdout);
}
