/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Every access to the application's memory. Nothing is pinned, so it may have been unmapped: a
 * fault inside these calls makes them return false. Every other fault goes where it went before.
 */
#pragma once

#include "stack/mem/fault_handler.h"
#include "stack/mem/fault_mask.h"

enum transfer_kind {
	TRANSFER_READ,		 /* from registered memory */
	TRANSFER_READ_STREAMING, /* the same, for a link that wants streaming stores */
	TRANSFER_WRITE,
	TRANSFER_WRITE_LAST, /* the end of a message, whose last bytes a program may be polling */
};

static inline bool transfer_reads(enum transfer_kind transfer)
{
	return transfer < TRANSFER_WRITE;
}

enum atomic_kind {
	ATOMIC_COMPARE_SWAP,
	ATOMIC_FETCH_ADD,
	ATOMIC_STORE,
};

/* For the fault handler. Abandons the guarded access that faulted; false if there is none. */
bool guard_recover(ucontext_t *context);

bool guarded_transfer_any(enum transfer_kind transfer, void *memory, void *buffer, size_t length);

/* Sanitizers cannot see into assembly. */
#if defined(__x86_64__) && !SANITIZED
#define GUARDED_INLINE_MAX 48

/* An entry of the section `uroce_guarded`. Each field is an offset from the entry. */
struct guarded_code {
	int32_t start;
	int32_t end;
	int32_t on_fault;
};

/* It costs nothing until it faults. Each byte is stored once, from the first to the last. */
static ALWAYS_INLINE bool guarded_copy_inline(void *to, const void *from, size_t length)
{
	__asm__ goto(
		"1:	xor %%r11d, %%r11d\n"
		"	cmp %[words], %%r11\n"
		"	je 3f\n"
		"2:	mov (%[from], %%r11), %%rax\n"
		"	mov %%rax, (%[to], %%r11)\n"
		"	add $8, %%r11\n"
		"	cmp %[words], %%r11\n"
		"	jne 2b\n"
		"3:	cmp %[length], %%r11\n"
		"	je 5f\n"
		"4:	movzbl (%[from], %%r11), %%eax\n"
		"	mov %%al, (%[to], %%r11)\n"
		"	inc %%r11\n"
		"	cmp %[length], %%r11\n"
		"	jne 4b\n"
		"5:	.pushsection uroce_guarded, \"a\"\n"
		"	.balign 4\n"
		"6:	.long 1b - 6b, 5b - 6b, %l[fault] - 6b\n"
		"	.popsection"
		:
		: [to] "r"(to), [from] "r"(from), [length] "r"(length), [words] "r"(length & ~7UL)
		: "rax", "r11", "memory", "cc"
		: fault);
	return true;
fault:
	return false;
}
#endif

static ALWAYS_INLINE bool guarded_transfer(enum transfer_kind transfer, void *memory, void *buffer,
					   size_t length)
{
#if defined(GUARDED_INLINE_MAX)
	if (length <= GUARDED_INLINE_MAX && likely(guard_state.open))
		return transfer_reads(transfer) ? guarded_copy_inline(buffer, memory, length)
						: guarded_copy_inline(memory, buffer, length);
#endif
	return guarded_transfer_any(transfer, memory, buffer, length);
}

/* Either side may be the application's. */
static inline bool guarded_copy(void *to, const void *from, size_t length)
{
	return guarded_transfer(TRANSFER_WRITE, to, (void *)from, length);
}

/* `*value` is the operand, and then what was there before. */
bool guarded_atomic(_Atomic uint64_t *target, enum atomic_kind kind, uint64_t *value,
		    uint64_t compare);

/* For any other reader of the application's memory. A fault abandons `access` where it stands. */
bool guarded_call(void (*access)(void *argument), void *argument);

/* For a system call's arguments: if not, the kernel would give EFAULT. Neither changes a byte. */
bool is_readable(const void *start, size_t length);
bool is_writable(void *start, size_t length);
