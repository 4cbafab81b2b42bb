/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/mem/guard.h"

#include <string.h>

#include "stack/mem/copy.h"

#define OPTIONAL __attribute__((weak, visibility("hidden")))
#define SMALLEST_PAGE 4096

/* Returns whether the fault was in an inline copy, which then goes on at its failure label. */
static bool resume_inline_copy(ucontext_t *context UNUSED)
{
#if defined(GUARDED_INLINE_MAX)
	/* The linker makes these, unless a program has no such copy. */
	extern const struct guarded_code first_code[] __asm__("__start_uroce_guarded") OPTIONAL;
	extern const struct guarded_code end_of_code[] __asm__("__stop_uroce_guarded") OPTIONAL;
	greg_t *counter = &context->uc_mcontext.gregs[REG_RIP];

	for (const struct guarded_code *code = first_code; code != end_of_code; code++) {
		greg_t offset = *counter - (greg_t)code;

		if (offset >= code->start && offset < code->end) {
			*counter = (greg_t)code + code->on_fault;
			return true;
		}
	}
#endif
	return false;
}

/*
 * The compiler's own setjmp saves three words, which is cheap enough for every copy. It assumes
 * that only a call can jump back, so each guarded access is in a function that is never inlined.
 */
static NOINLINE void jump_back(void)
{
	__builtin_longjmp(guard_state.resume, 1);
}

/* The handler must return, for the kernel to restore the mask, the FPU's modes and the like. */
bool guard_recover(ucontext_t *context)
{
	mcontext_t *machine = &context->uc_mcontext;

	if (resume_inline_copy(context))
		return true;
	if (!guard_state.active)
		return false;
	guard_state.active = false;
#if defined(__x86_64__)
	/* Aligned as at a function's entry. */
	machine->gregs[REG_RSP] = (machine->gregs[REG_RSP] & -16) - 8;
	machine->gregs[REG_RIP] = (greg_t)jump_back;
#else
	machine->pc = (uintptr_t)jump_back;
#endif
	return true;
}

static ALWAYS_INLINE void set_active(bool active)
{
	atomic_signal_fence(memory_order_seq_cst);
	guard_state.active = active;
	atomic_signal_fence(memory_order_seq_cst);
}

static NOINLINE void copy_last(uint8_t *to, const uint8_t *from, size_t length)
{
	copy_in_order(to, from, length);
}

static NOINLINE bool try_transfer(enum transfer_kind transfer, void *memory, void *buffer,
				  size_t length)
{
	if (__builtin_setjmp(guard_state.resume))
		return false;
	set_active(true);
	if (transfer_reads(transfer))
		copy_payload(buffer, memory, length,
			     transfer == TRANSFER_READ ? COPY_TO_LINK : COPY_STREAMING);
	else if (transfer == TRANSFER_WRITE)
		copy_payload(memory, buffer, length, COPY_PLAIN);
	else
		copy_last(memory, buffer, length);
	set_active(false);
	return true;
}

static NOINLINE uint64_t apply(_Atomic uint64_t *target, enum atomic_kind kind, uint64_t value,
			       uint64_t compare)
{
	if (kind == ATOMIC_FETCH_ADD)
		return atomic_fetch_add(target, value);
	if (kind == ATOMIC_STORE)
		return atomic_exchange(target, value);
	atomic_compare_exchange_strong(target, &compare, value);
	return compare;
}

static NOINLINE bool try_atomic(_Atomic uint64_t *target, enum atomic_kind kind, uint64_t *value,
				uint64_t compare)
{
	if (__builtin_setjmp(guard_state.resume))
		return false;
	set_active(true);
	*value = apply(target, kind, *value, compare);
	set_active(false);
	return true;
}

static NOINLINE bool try_call(void (*volatile access)(void *argument), void *argument)
{
	if (__builtin_setjmp(guard_state.resume))
		return false;
	set_active(true);
	access(argument);
	set_active(false);
	return true;
}

static COLD void open_thread(struct fault_hold *hold)
{
	guard_install();
	fault_mask_open(hold);
}

static COLD bool open_and_transfer(enum transfer_kind transfer, void *memory, void *buffer,
				   size_t length)
{
	struct fault_hold hold;
	bool done;

	open_thread(&hold);
	done = try_transfer(transfer, memory, buffer, length);
	fault_mask_close(&hold);
	return done;
}

bool guarded_transfer_any(enum transfer_kind transfer, void *memory, void *buffer, size_t length)
{
	return likely(guard_state.open) ? try_transfer(transfer, memory, buffer, length)
					: open_and_transfer(transfer, memory, buffer, length);
}

bool guarded_atomic(_Atomic uint64_t *target, enum atomic_kind kind, uint64_t *value,
		    uint64_t compare)
{
	struct fault_hold hold;
	bool done;

	if (likely(guard_state.open))
		return try_atomic(target, kind, value, compare);
	open_thread(&hold);
	done = try_atomic(target, kind, value, compare);
	fault_mask_close(&hold);
	return done;
}

bool guarded_call(void (*access)(void *argument), void *argument)
{
	struct fault_hold hold;
	bool done;

	if (likely(guard_state.open))
		return try_call(access, argument);
	open_thread(&hold);
	done = try_call(access, argument);
	fault_mask_close(&hold);
	return done;
}

struct touching {
	uintptr_t next;
	size_t left;
	bool writes;
};

static UNINSTRUMENTED void touch_pages(void *argument)
{
	for (struct touching rest = *(struct touching *)argument; rest.left;) {
		size_t step = MIN(rest.left, SMALLEST_PAGE - rest.next % SMALLEST_PAGE);
		volatile uint8_t *byte = (uint8_t *)rest.next;

		(void)(rest.writes ? __atomic_fetch_or(byte, 0, __ATOMIC_RELAXED) : *byte);
		rest.next += step;
		rest.left -= step;
	}
}

bool is_readable(const void *start, size_t length)
{
	return !length || (start && guarded_call(touch_pages, &(struct touching){(uintptr_t)start,
										 length, false}));
}

bool is_writable(void *start, size_t length)
{
	return !length || (start && guarded_call(touch_pages, &(struct touching){(uintptr_t)start,
										 length, true}));
}
