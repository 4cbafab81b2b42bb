/* SPDX-License-Identifier: BSD-3-Clause */
/* Short copies take another path than long ones, so every length is tried at the edge of a page. */
#include <criterion/criterion.h>
#include <fenv.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "stack/mem/guard.h"

#define LENGTH_MAX 130
/* SS_AUTODISARM, with which the kernel takes the stack away until a handler returns. */
#define AUTODISARM INT32_MIN

/* The first byte that cannot be touched. */
static uint8_t *map_edge(void)
{
	size_t page = getpagesize();
	uint8_t *memory =
		mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	cr_assert_eq(mprotect(memory + page, page, PROT_NONE), 0);
	guard_install();
	return memory + page;
}

static void check_transfer(enum transfer_kind transfer, uint8_t *edge, size_t length)
{
	uint8_t buffer[LENGTH_MAX + 1];
	uint8_t *memory = edge - length;
	uint8_t *to = transfer_reads(transfer) ? buffer + 1 : memory;
	uint8_t *from = transfer_reads(transfer) ? memory : buffer + 1;

	memset(to - 1, 0, length + 1);
	for (size_t i = 0; i < length; i++)
		from[i] = i + 1;
	cr_assert(guarded_transfer(transfer, memory, buffer + 1, length));
	cr_assert_eq(to[-1], 0);
	for (size_t i = 0; i < length; i++)
		cr_assert_eq(to[i], i + 1, "byte %zu of %zu", i, length);
	cr_assert_eq(guarded_transfer(transfer, memory + 1, buffer + 1, length), !length);
}

Test(guard, a_transfer_moves_just_its_bytes_or_reports_the_fault) {
	uint8_t *edge = map_edge();

	for (enum transfer_kind transfer = 0; transfer <= TRANSFER_WRITE_LAST; transfer++)
		for (size_t length = 0; length <= LENGTH_MAX; length++)
			check_transfer(transfer, edge, length);
}

Test(guard, a_fault_leaves_the_thread_as_it_was) {
	static uint8_t buffer[1 << 16];
	stack_t stack = {.ss_sp = buffer, .ss_flags = AUTODISARM, .ss_size = sizeof(buffer)};

	/* QEMU's user mode lacks the flag. */
	if (sigaltstack(&stack, NULL))
		stack.ss_flags = 0;
	cr_assert(!sigaltstack(&stack, NULL) && !fesetround(FE_UPWARD));
	cr_assert_not(guarded_transfer(TRANSFER_READ, map_edge(), buffer, LENGTH_MAX));
	cr_assert_eq(fegetround(), FE_UPWARD);
	cr_assert(!sigaltstack(NULL, &stack) && stack.ss_sp == buffer);
}
