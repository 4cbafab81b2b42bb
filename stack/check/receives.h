/* SPDX-License-Identifier: BSD-3-Clause */
/* The outstanding requests of one receive queue, shared or not. Under queues_lock(). */
#pragma once

#include "stack/base/list.h"
#include "stack/check/regions.h"
#include "stack/check/trace.h"
#include "stack/mem/span.h"

struct receive_records {
	struct list buffers; /* from the oldest */
	uint32_t outstanding;
	bool shared;
	bool unwatched;	   /* it has been reported, or its completions cannot be told apart */
	struct span reach; /* from the lowest of its buffers to the highest */
	struct region_memo memo;
};

void receives_init(struct receive_records *receives, bool shared);
void receives_add(struct receive_records *receives, const struct ibv_recv_wr *request,
		  const struct post_site *site);
void receives_complete(struct receive_records *receives, uint64_t wr_id);
/* Whether a message that has not been polled could have been written there. */
bool receives_may_fill(const struct receive_records *receives, struct span span);
void receives_forget(struct receive_records *receives);
