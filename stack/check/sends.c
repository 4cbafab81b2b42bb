/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/check/sends.h"

#include <inttypes.h>
#include <stdlib.h>

#include "stack/check/finding.h"
#include "stack/mem/guard.h"

#define FIRST_CAPACITY 16
#define ODD_FACTOR UINT64_C(0x9e3779b97f4a7c15)
#define OTHER_FACTOR UINT64_C(0xbf58476d1ce4e5b9)
#define BLOCK_BYTES (2 * sizeof(word_vector))

typedef uint64_t word_vector __attribute__((vector_size(32), aligned(1), may_alias));

struct summing {
	const struct send_record *record;
	uint64_t checksum;
};

/* Fletcher's sums, which are faster than a CRC here. The last block may overlap the one before. */
static ALWAYS_INLINE void sum_blocks(struct summing *summing)
{
	const word_vector *block = (const word_vector *)summing->record->address;
	const word_vector *last = (const word_vector *)(summing->record->address +
							summing->record->length - BLOCK_BYTES);
	word_vector low = last[0];
	word_vector high = last[1];
	word_vector weighted_low = {0};
	word_vector weighted_high = {0};

	for (; block < last; block += 2) {
		weighted_low += low;
		weighted_high += high;
		low += block[0];
		high += block[1];
	}
	/* Odd factors lose no bit, and large ones keep small changes from cancelling out. */
	low += (weighted_low << 21) + (weighted_high << 43);
	summing->checksum = 0;
	for (size_t i = 0; i < 4; i++)
		summing->checksum =
			(summing->checksum + low[i]) * ODD_FACTOR + high[i] * OTHER_FACTOR;
}

#if defined(__x86_64__)
static __attribute__((target("avx2"))) void sum_wide(struct summing *summing)
{
	sum_blocks(summing);
}
#endif

static void sum_long(void *summing)
{
#if defined(__x86_64__)
	if (__builtin_cpu_supports("avx2")) {
		sum_wide(summing);
		return;
	}
#endif
	sum_blocks(summing);
}

/* False if the memory is not there, which the adapter reports. */
static ALWAYS_INLINE bool sum(const struct send_record *record, uint64_t *checksum)
{
	uint64_t words[BLOCK_BYTES / sizeof(uint64_t)] = {0};
	struct summing summing = {record, 0};
	uint64_t mixed = 0;

	if (record->length >= BLOCK_BYTES) {
		bool read = guarded_call(sum_long, &summing);

		*checksum = summing.checksum;
		return read;
	}
	if (!guarded_transfer(TRANSFER_READ, (void *)record->address, words, record->length))
		return false;
	for (size_t i = 0; i * sizeof(uint64_t) < record->length; i++)
		mixed = (mixed ^ mixed >> 32 ^ words[i]) * ODD_FACTOR;
	*checksum = mixed;
	return true;
}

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

		record->wr_id = wr_id;
		record->request = request;
		record->address = count ? region_locate(&sends->memo, &sges[i]) : 0;
		record->length = record->address ? sges[i].length : 0;
		record->completes = signalled && i + 1 >= count;
		record->site = *site;
		sends->completions += record->completes;
		if (record->length && !sum(record, &record->checksum))
			record->length = 0;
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
	for (; (int32_t)(end - sends->compared) > 0; sends->compared++) {
		const struct send_record *record = record_at(sends, sends->compared);
		uint64_t checksum;

		if (record->length && !sends->reported && sum(record, &checksum) &&
		    unlikely(checksum != record->checksum))
			report_change(sends, record, qpn);
	}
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
