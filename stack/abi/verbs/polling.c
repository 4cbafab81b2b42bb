/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/verbs/polling.h"

#include "stack/base/clock.h"

static struct verbs_cq *self(struct ibv_cq_ex *cq)
{
	return container_of(cq, struct verbs_cq, extended);
}

static int show(struct ibv_cq_ex *cq, int taken)
{
	if (taken <= 0)
		return taken ? -taken : ENOENT;
	cq->wr_id = self(cq)->current.wr_id;
	cq->status = self(cq)->current.status;
	return 0;
}

/* Like one ibv_poll_cq(), a batch runs the engine only at its start. */
static int next_poll(struct ibv_cq_ex *cq)
{
	return show(cq, cq_take_one(self(cq)->cq, &self(cq)->current, self(cq)->timestamp_wanted));
}

static void end_poll(struct ibv_cq_ex *cq)
{
	spin_unlock(&self(cq)->polling);
}

static NOINLINE int open_batch(struct ibv_cq_ex *cq)
{
	if (!self(cq)->single_threaded)
		spin_lock(&self(cq)->polling);
	int error =
		show(cq, cq_poll(self(cq)->cq, 1, &self(cq)->current, self(cq)->timestamp_wanted));

	if (unlikely(error))
		end_poll(cq);
	return error;
}

/* Most polls find nothing, and those take no lock. */
static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attributes)
{
	const struct cq *queue = self(cq)->cq;

	if (unlikely(attributes && attributes->comp_mask))
		return as_errno(refuse(EINVAL, "start poll: comp_mask %#x", attributes->comp_mask));
	if (cq_looks_empty(queue)) {
		adapter_poll();
		if (cq_looks_empty(queue) && likely(!load_relaxed(&queue->overrun)))
			return ENOENT;
	}
	return open_batch(cq);
}

#define READER(type, field)                                                                        \
	static type read_##field(struct ibv_cq_ex *cq)                                             \
	{                                                                                          \
		return self(cq)->current.field;                                                    \
	}

READER(enum ibv_wc_opcode, opcode)
READER(uint32_t, vendor_err)
READER(uint32_t, byte_len)
READER(__be32, imm_data)
READER(uint32_t, qp_num)
READER(uint32_t, src_qp)
READER(unsigned int, wc_flags)
READER(uint32_t, slid)
READER(uint8_t, sl)
READER(uint8_t, dlid_path_bits)

static uint64_t read_timestamp(struct ibv_cq_ex *cq)
{
	return self(cq)->timestamp_ns;
}

static uint64_t read_clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

/*
 * The two clocks differ by a constant until the date is set. Their coarse forms stand still between
 * ticks, so readings within one tick give it exactly.
 */
static uint64_t wallclock_offset_ns(void)
{
	uint64_t tick_ns;
	uint64_t wallclock_ns;

	do {
		tick_ns = read_clock_ns(CLOCK_MONOTONIC_COARSE);
		wallclock_ns = read_clock_ns(CLOCK_REALTIME_COARSE);
	} while (tick_ns != read_clock_ns(CLOCK_MONOTONIC_COARSE));
	return wallclock_ns - tick_ns;
}

/* A completion keeps its time even if the date is set between two readings. */
static uint64_t read_wallclock_ns(struct ibv_cq_ex *cq)
{
	struct verbs_cq *queue = self(cq);

	if (queue->converted_ns != queue->timestamp_ns) {
		queue->converted_ns = queue->timestamp_ns;
		queue->wallclock_ns = queue->timestamp_ns + wallclock_offset_ns();
	}
	return queue->wallclock_ns;
}

void polling_install(struct ibv_cq_ex *cq)
{
	cq->start_poll = start_poll;
	cq->next_poll = next_poll;
	cq->end_poll = end_poll;
	cq->read_opcode = read_opcode;
	cq->read_vendor_err = read_vendor_err;
	cq->read_byte_len = read_byte_len;
	cq->read_imm_data = read_imm_data;
	cq->read_qp_num = read_qp_num;
	cq->read_src_qp = read_src_qp;
	cq->read_wc_flags = read_wc_flags;
	cq->read_slid = read_slid;
	cq->read_sl = read_sl;
	cq->read_dlid_path_bits = read_dlid_path_bits;
	cq->read_completion_ts = read_timestamp;
	cq->read_completion_wallclock_ns = read_wallclock_ns;
}
