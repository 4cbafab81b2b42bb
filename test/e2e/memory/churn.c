/* SPDX-License-Identifier: BSD-3-Clause */
/* Moves messages between blocks that are freed at once, so a cache's regions keep outliving them.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "test/e2e/memory/cached.h"

int main(void)
{
	/* Blocks that the allocator keeps, that it trims from its heap, and that it unmaps. */
	static const size_t sizes[] = {40000, 100000, 1 << 20, 3 << 20, 33 << 20};
	int moved = 0;

	cached_open();
	for (size_t round = 0; round < 3 * sizeof(sizes) / sizeof(*sizes); round++) {
		size_t size = sizes[round / 3];
		char *from = malloc(size);
		char *to = malloc(size);

		if (!from || !to)
			err(1, "malloc");
		memset(from, ++moved, size);
		cached_move(to, from, size);
		if (memcmp(to, from, size) != 0)
			errx(1, "message %d of %zu bytes is wrong", moved, size);
		free(to);
		free(from);
	}
	printf("%d messages\n", moved);
	return 0;
}
