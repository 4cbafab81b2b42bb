/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/transport/zero_copy.h"

#include "stack/transport/single_copy.h"
#include "stack/wire/icrc.h"

struct checking {
	struct link_payload payload;
	uint32_t icrc;
};

/* False unless the payload is contiguous in one region. A bad key is left for the copy to report.
 */
static bool find_payload(const struct qp *qp, const struct send_wqe *wqe, uint32_t offset,
			 struct link_payload *payload)
{
	const struct ibv_sge *sge = (const struct ibv_sge *)wqe->data;
	const struct pd *pd = qp->created.pd;
	const struct region *region;
	uint8_t *address;

	for (; offset >= sge->length; sge++)
		offset -= sge->length;
	region = keys_find(pd->keys, sge->lkey);
	if (!region || payload->length > sge->length - offset ||
	    !key_locate(pd, sge->lkey, sge->addr + offset, payload->length, ACCESS_LOCAL_READ,
			&address))
		return false;
	payload->data = address;
	payload->dma_address =
		region->dma_address ? region->dma_address + (sge->addr + offset - region->iova) : 0;
	return true;
}

static void extend_icrc(void *argument)
{
	struct checking *checking = argument;

	checking->icrc =
		icrc_extend(checking->icrc, checking->payload.data, checking->payload.length);
}

bool zero_copy_attach(struct qp *qp, const struct send_wqe *wqe, uint32_t psn, uint32_t offset,
		      uint8_t *frame, uint8_t *hole, uint32_t length)
{
	struct link_tx *link = qp->egress->link;
	const struct envelope *envelope = &qp->path.envelope;
	const uint8_t *ip = frame + envelope->ip_offset;
	struct checking checking = {.payload.length = length};
	bool padded = length % sizeof(uint32_t);

	if (!qp->reliable || padded || wqe->flags & IBV_SEND_INLINE ||
	    psn_before(psn, qp->requester.high_psn) ||
	    !find_payload(qp, wqe, offset, &checking.payload) ||
	    (link->attacher->needs_dma && !checking.payload.dma_address))
		return false;
	envelope_write(envelope, frame, hole + length - (frame + envelope->length));
	checking.icrc = icrc_compute(ip, hole - ip, envelope->ipv6);
	if (unlikely(!guarded_call(extend_icrc, &checking)))
		return false;
	checking.icrc = htole32(checking.icrc);
	memcpy(hole + length, &checking.icrc, ICRC_LENGTH);
	path_address_frame(&qp->path, frame);
	link->attacher->attach(link, hole, &checking.payload);
	qp_count(qp, COUNTER_PORT_TX_ZERO_COPY);
	return true;
}

void zero_copy_recall(const struct qp *qp)
{
	const struct link_attacher *attacher = qp->egress ? qp->egress->link->attacher : NULL;

	single_copy_recall(qp);
	if (attacher && qp->requester.unacked_psn != qp->requester.high_psn)
		attacher->recall(attacher->link);
}
