/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/check/sends.h"

#include <inttypes.h>
#include <stdlib.h>

#include "stack/check/checksum.h"
#include "stack/check/finding.h"

#define FIRST_CAPACITY 16

static struct send_record *record_at(const struct send_records *sends, uint32_t index)
{
	return &sends->ring[index & (sends->capacity - 1)];
}

static COLD bool grow(struct send_records *sends)
{
	uint32_t capacity = MAX(2 * sends->capacity, FIRST_CAPACITY);
	struct send_record *ring = calloc(capacity, sizeof(*ring));

	if (!ring)
		return false;
	for (uint32_t index = sends->head; index != sends->tail; index++)
		ring[index & (capacity - 1)] = *record_at(sends, index);
	free(sends->ring);
	sends->ring = ring;
	sends->capacity = capacity;
	return true;
}

void sends_add(struct send_records *sends, uint64_t wr_id, const struct ibv_sge *sges,
	       unsigned int count, bool signalled, const struct post_site *site)
{
	uint32_t request = sends->requests++;

	count = sends->reported ? 0 : count;
	for (unsigned int i = 0; i < MAX(count, (unsigned int)signalled); i++) {
		if (unlikely(sends->tail - sends->head == sends->capacity) && !grow(sends)) {
			sends_forget(sends);
			return;
		}
		struct send_record *record = record_at(sends, sends->tail++);
		uintptr_t address = count ? region_locate(&sends->memo, &sges[i]) : 0;
		bool summed = address && checksum_of(address, sges[i].length, &record->checksum);

		record->wr_id = wr_id;
		record->request = request;
		record->address = address;
		record->length = summed ? sges[i].length : 0;
		record->completes = signalled && i + 1 >= count;
		record->site = *site;
		sends->completions += record->completes;
	}
}

void sends_retract(struct send_records *sends, uint32_t request)
{
	while (sends->tail != sends->head &&
	       (int32_t)(record_at(sends, sends->tail - 1)->request - request) >= 0) {
		sends->compared -= sends->compared == sends->tail;
		sends->completions -= record_at(sends, --sends->tail)->completes;
	}
}

/* A program may have the answer land on its request, which has arrived by then. */
static COLD void report_change(struct send_records *sends, const struct send_record *record,
			       uint32_t qpn)
{
	if (receives_may_fill(sends->receives,
			      (struct span){record->address, record->address + record->length}))
		return;
	struct trace posted = trace_of_site(&record->site);

	sends->reported = true;
	finding_report((struct finding){CHECK_CHANGED, .other_title = "it was posted at",
					.other = &posted},
		       "the buffer of request %#" PRIx64 " on qp %#x (%u bytes at %#" PRIxPTR
		       ") changed between its post and this poll, and a card may send either "
		       "contents: wait for the completion, or post it inline",
		       record->wr_id, qpn, record->length, record->address);
}

static void compare_until(struct send_records *sends, uint32_t qpn, uint32_t end)
{
	uint32_t index = sends->compared;

	for (; (int32_t)(end - index) > 0; index++) {
		const struct send_record *record = record_at(sends, index);
		uint64_t checksum;

		if (record->length && checksum_of(record->address, record->length, &checksum) &&
		    unlikely(checksum != record->checksum) && !sends->reported)
			report_change(sends, record, qpn);
	}
	sends->compared = index;
}

/* Two threads that poll may bring completions out of order, so it need not be the next. */
void sends_complete(struct send_records *sends, uint32_t qpn, uint64_t wr_id)
{
	uint32_t completions = 0;

	for (uint32_t index = sends->head; index != sends->tail; index++) {
		const struct send_record *record = record_at(sends, index);

		completions += record->completes;
		if (record->completes && record->wr_id == wr_id) {
			compare_until(sends, qpn, index + 1);
			sends->head = index + 1;
			sends->completions -= completions;
			return;
		}
	}
}

void sends_answer(struct send_records *sends, uint32_t qpn)
{
	compare_until(sends, qpn, sends->tail);
}

void sends_forget(struct send_records *sends)
{
	free(sends->ring);
	sends->ring = NULL;
	sends->capacity = 0;
	sends->head = sends->compared = sends->tail;
	sends->completions = 0;
}
