/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/mem/access.h"

#include <string.h>

#include "stack/mem/backing.h"

const char *region_check_range(const struct region *region, uint64_t offset, uint64_t length)
{
	if (offset > region->length || length > region->length - offset)
		return "the range is outside the key's";
	if (!backing_holds(region->parent ? region->parent : region,
			   region->start.position + offset, length))
		return "its memory was freed or unmapped after it was registered";
	return NULL;
}

static uint64_t page_offset(const struct cursor *cursor)
{
	return cursor->position & ((UINT64_C(1) << cursor->page_shift) - 1);
}

void *cursor_address(const struct cursor *cursor)
{
	if (!cursor->pages)
		return (void *)(uintptr_t)cursor->position;
	return (uint8_t *)cursor->pages[cursor->position >> cursor->page_shift] +
	       page_offset(cursor);
}

bool cursor_walk(struct cursor cursor, enum transfer_kind transfer, uint8_t *buffer, size_t length)
{
	if (cursor.null) {
		if (transfer_reads(transfer))
			memset(buffer, 0, length);
		return true;
	}
	while (length) {
		size_t part =
			MIN(length, (UINT64_C(1) << cursor.page_shift) - page_offset(&cursor));

		if (!guarded_transfer(transfer, cursor_address(&cursor), buffer, part))
			return false;
		cursor.position += part;
		buffer += part;
		length -= part;
	}
	return true;
}
