/* SPDX-License-Identifier: BSD-3-Clause */
/* Completion queues and shared receive queues, which any engine may be using. */
#include "stack/adapter/adapter.h"
#include "stack/adapter/placement.h"
#include "stack/base/settings.h"
#include "stack/engine/engines.h"
#include "stack/engine/yield.h"

/*
 * A program drains a queue that it has just armed, and needs no round to be told that it is empty:
 * the next entry raises an event. On a port that round would be a system call before each reply.
 */
static THREAD_LOCAL const struct cq *just_armed;

int cq_create(struct cq_attributes *attributes, struct cq **cq)
{
	int error = settings_get() ? cq_allocate(attributes, placement_vectors(), cq)
				   : settings_error();

	if (!error && attributes->timestamps)
		adapter_want_exact_clock(1);
	return error;
}

int cq_resize(struct cq *cq, uint32_t *depth)
{
	int error;

	adapter_stop_engines();
	error = cq_reallocate(cq, depth);
	adapter_resume_engines();
	return error;
}

int cq_destroy(struct cq *cq)
{
	if (cq->users)
		return refuse(EBUSY, "%u queues still use the completion queue", cq->users);
	if (cq->attributes.timestamps)
		adapter_want_exact_clock(-1);
	cq_free(cq);
	return 0;
}

int cq_poll(struct cq *cq, int capacity, struct ibv_wc *completions, uint64_t *timestamps_ns)
{
	struct engine *engine = load_acquire(&inline_engine);

	if (!cq_looks_empty(cq)) {
		if (engine)
			note_activity(&engine->progress, 1);
		yield_after_poll(engine, true);
	} else if (unlikely(cq == just_armed)) {
		just_armed = NULL;
		return cq_empty_result(cq);
	} else {
		/* A yield comes first, or the caller would act on a queue that has since filled. */
		yield_after_poll(engine, engine && engine_poll(engine));
		if (cq_looks_empty(cq))
			return cq_empty_result(cq);
	}
	return capacity == 1 ? cq_take_one(cq, completions, timestamps_ns)
			     : cq_take(cq, capacity, completions, timestamps_ns);
}

void cq_request_notify(struct cq *cq, bool solicited_only)
{
	cq_arm(cq, solicited_only);
	just_armed = cq;
	adapter_rest();
}

int srq_destroy(struct srq *srq)
{
	if (srq->users)
		return refuse(EBUSY, "%u queue pairs still use the shared receive queue",
			      srq->users);
	srq_revoke(srq);
	engines_quiesce();
	srq_free(srq);
	return 0;
}
