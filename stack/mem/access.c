/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/mem/access.h"

#include <string.h>

#include "stack/mem/backing.h"

#define ACCESS_WRITES (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

/* AddressSanitizer's, which cannot see our copies. */
extern void check_load(uintptr_t address, size_t length) __asm__("__asan_loadN")
	__attribute__((weak, visibility("default")));
extern void check_store(uintptr_t address, size_t length) __asm__("__asan_storeN")
	__attribute__((weak, visibility("default")));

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

static uint64_t contiguous_part(const struct cursor *cursor, uint64_t length)
{
	return cursor->pages
		       ? MIN(length, (UINT64_C(1) << cursor->page_shift) - page_offset(cursor))
		       : length;
}

bool ranges_are_sanitized(void)
{
	return !SANITIZED && check_load && check_store;
}

static void show_sanitizer(struct cursor cursor, uint64_t length, unsigned int access)
{
	for (uint64_t part; length; length -= part, cursor.position += part) {
		part = contiguous_part(&cursor, length);
		(access & ACCESS_WRITES ? check_store
					: check_load)((uintptr_t)cursor_address(&cursor), part);
	}
}

const char *region_check_range(const struct region *region, uint64_t offset, uint64_t length,
			       unsigned int access)
{
	const struct region *owner = region->parent ? region->parent : region;
	struct cursor cursor = region->start;

	cursor.position += offset;
	if (offset > region->length || length > region->length - offset)
		return "the range is outside the key's";
	if (!owner->backing)
		return NULL;
	if (!backing_holds(owner, cursor.position, length))
		return "its memory was freed or unmapped after it was registered";
	if (ranges_are_sanitized())
		show_sanitizer(cursor, length, access);
	return NULL;
}

bool cursor_walk(struct cursor cursor, enum transfer_kind transfer, uint8_t *buffer, size_t length)
{
	if (cursor.null) {
		if (transfer_reads(transfer))
			memset(buffer, 0, length);
		return true;
	}
	while (length) {
		size_t part = contiguous_part(&cursor, length);

		if (!guarded_transfer(transfer, cursor_address(&cursor), buffer, part))
			return false;
		cursor.position += part;
		buffer += part;
		length -= part;
	}
	return true;
}
