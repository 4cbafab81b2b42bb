/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/sdp/ledger.h"

#include <sys/mman.h>

#include "stack/base/counters.h"
#include "stack/ipc/memory.h"
#include "stack/sdp/tcp.h"
#include "stack/sdp/tenure.h"

int ledger_create(void)
{
	return host_memory_create("uroce-stream", sizeof(struct ledger));
}

struct ledger *ledger_map(int fd)
{
	void *ledger = host_memory_is_sound(fd, sizeof(struct ledger))
			       ? mmap(NULL, sizeof(struct ledger), PROT_READ | PROT_WRITE,
				      MAP_SHARED, fd, 0)
			       : MAP_FAILED;

	if (ledger == MAP_FAILED)
		return NULL;
	madvise(ledger, sizeof(struct ledger), MADV_DONTFORK);
	return ledger;
}

void ledger_unmap(struct ledger *ledger)
{
	if (ledger)
		munmap(ledger, sizeof(*ledger));
}

static bool push(struct ledger *ledger, int fd, uint64_t from, uint64_t to)
{
	if (to - from > STREAM_RING)
		return false;
	count_shared(COUNTER_SDP_BYTES_RETURNED, to - from);
	while (from < to) {
		size_t index = ring_index(from, ledger->origin);
		size_t length = MIN(to - from, STREAM_RING - index);

		if (!tcp_push(fd, ledger->ring + index, length))
			return false;
		from += length;
	}
	return true;
}

/* An end that was killed in the middle of this left its progress in the kernel's count. */
static enum ledger_state settle(struct ledger *ledger, int fd)
{
	uint64_t written = atomic_fetch_or(&ledger->written, LEDGER_FROZEN) & ~LEDGER_FROZEN;
	uint64_t pushed = written ? tcp_queued(fd) - ledger->queued : 0;
	struct tcp_view view;
	uint64_t consumed;

	if (written && ledger->state == LEDGER_OPEN &&
	    (pushed || !tcp_look(fd, &view) || view.phase == PHASE_CLOSED))
		return ledger_offset(&ledger->consumed) == written ? LEDGER_RETURNED
								   : LEDGER_STRANDED;
	ledger->state = LEDGER_RETURNING;
	consumed = atomic_fetch_or(&ledger->consumed, LEDGER_FROZEN) & ~LEDGER_FROZEN;
	if (!push(ledger, fd, consumed + pushed, written))
		tcp_reset(fd);
	return LEDGER_RETURNED;
}

bool ledger_return(struct ledger *ledger, int fd)
{
	if (ledger->state <= LEDGER_RETURNING) {
		tenure_lock_writing(fd);
		if (ledger->state <= LEDGER_RETURNING)
			ledger->state = settle(ledger, fd);
		tenure_unlock_writing(fd);
	}
	return ledger->state == LEDGER_RETURNED;
}
