/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/check/receives.h"

#include <inttypes.h>

#include "stack/check/buffers.h"
#include "stack/check/finding.h"

#define buffer_of(list_node) container_of(list_node, struct receive_buffer, node)

void receives_init(struct receive_records *receives, bool shared)
{
	*receives = (struct receive_records){.shared = shared, .reach = {UINTPTR_MAX, 0}};
	list_init(&receives->buffers);
}

static void drop_buffers(struct receive_records *receives)
{
	list_for_each(node, &receives->buffers)
		buffer_release(buffer_of(node));
}

static void stop_watching(struct receive_records *receives)
{
	receives->unwatched = true;
	drop_buffers(receives);
}

static COLD void report_overlap(uint64_t wr_id, struct span span,
				const struct receive_buffer *other)
{
	struct trace posted = trace_of_site(&other->site);
	struct span shared = span_overlap(span, other->interval.span);

	finding_report((struct finding){CHECK_OVERLAP, .other_title = "the other was posted at",
					.other = &posted},
		       "receive %#" PRIx64 " shares %" PRIuPTR " bytes at %#" PRIxPTR
		       " with receive %#" PRIx64 ", which is outstanding, so one message may "
		       "overwrite another before it is read: give each its own buffer",
		       wr_id, shared.end - shared.start, shared.start, other->wr_id);
}

static struct span span_of(struct receive_records *receives, const struct ibv_sge *sge)
{
	uintptr_t address = region_locate(&receives->memo, sge);

	return address ? (struct span){address, address + sge->length} : NO_SPAN;
}

/* Programs point every datagram's GRH, which they do not want, at the same 40 bytes. */
static bool is_discarded_grh(const struct ibv_recv_wr *request, int index)
{
	return !index && request->num_sge > 1 && request->sg_list->length == sizeof(struct ibv_grh);
}

/* A request's first entry has a buffer even if it is empty, to be found by its ID. */
static bool add_buffer(struct receive_records *receives, const struct ibv_recv_wr *request,
		       int index, const struct post_site *site)
{
	struct span span = index < request->num_sge && !is_discarded_grh(request, index)
				   ? span_of(receives, &request->sg_list[index])
				   : NO_SPAN;
	struct receive_buffer *other = NULL;
	struct receive_buffer *buffer = buffer_take(span, &other);

	if (unlikely(other))
		report_overlap(request->wr_id, span, other);
	if (unlikely(!buffer))
		return false;
	list_append(&receives->buffers, &buffer->node);
	buffer->wr_id = request->wr_id;
	buffer->first = !index;
	buffer->site = *site;
	return true;
}

void receives_add(struct receive_records *receives, const struct ibv_recv_wr *request,
		  const struct post_site *site)
{
	receives->outstanding++;
	for (int i = 0; i < request->num_sge; i++) {
		struct span span = span_of(receives, &request->sg_list[i]);

		if (!span_empty(span))
			receives->reach = (struct span){MIN(receives->reach.start, span.start),
							MAX(receives->reach.end, span.end)};
	}
	for (int i = 0; i < MAX(request->num_sge, 1) && !receives->unwatched; i++)
		if (!add_buffer(receives, request, i, site))
			stop_watching(receives);
}

/* Returns the node after the request's last. */
static struct list *drop_request(struct receive_records *receives, struct list *node)
{
	do {
		node = node->next;
		buffer_release(buffer_of(node->previous));
	} while (node != &receives->buffers && !buffer_of(node)->first);
	return node;
}

/* A shared queue's requests complete in any order, so only their IDs can tell which one has. */
void receives_complete(struct receive_records *receives, uint64_t wr_id)
{
	receives->outstanding -= receives->outstanding > 0;
	list_for_each(node, &receives->buffers) {
		if (buffer_of(node)->wr_id != wr_id)
			continue;
		struct list *next = drop_request(receives, node);

		if (receives->shared && next != &receives->buffers &&
		    buffer_of(next)->wr_id == wr_id)
			stop_watching(receives);
		return;
	}
}

bool receives_may_fill(const struct receive_records *receives, struct span span)
{
	if (receives->unwatched)
		return receives->outstanding && !span_empty(span_overlap(receives->reach, span));
	return buffers_find(span);
}

void receives_forget(struct receive_records *receives)
{
	receives->outstanding = 0;
	drop_buffers(receives);
}
