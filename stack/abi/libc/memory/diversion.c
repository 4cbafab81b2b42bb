/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The C library unmaps by inner calls, as for the stack of a thread, and dlsym() leads past our
 * wrappers too. Where userfaultfd cannot tell of those, its functions themselves are made to jump
 * here. UCX, libfabric and Open MPI do the same, and call syscall(), so a jump of theirs stays.
 */
#include "stack/abi/libc/wrapper.h"

#include <malloc.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "stack/abi/libc/loader/c_library.h"
#include "stack/abi/libc/memory/pages.h"
#include "stack/base/fork.h"
#include "stack/mem/fault_mask.h"

#define ERRNO_MAX 4095

static pthread_mutex_t patching = PTHREAD_MUTEX_INITIALIZER;
static THREAD_LOCAL volatile bool is_trimming;

#if defined(__x86_64__)
#define JUMP_BYTES 5
#define JUMP_REACH (INT64_C(1) << 31)

static long enter_kernel(long number, const long words[6])
{
	register long fourth __asm__("r10") = words[3];
	register long fifth __asm__("r8") = words[4];
	register long sixth __asm__("r9") = words[5];

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(words[0]), "S"(words[1]), "d"(words[2]), "r"(fourth), "r"(fifth),
			   "r"(sixth)
			 : "rcx", "r11", "memory");
	return number;
}

/* Past ENDBR64. */
static uint8_t *first_instruction(uint8_t *code)
{
	return code + (memcmp(code, "\xf3\x0f\x1e\xfa", 4) ? 0 : 4);
}

/* A jump, the loading of its target, or a breakpoint. */
static bool is_patched(const uint8_t *code)
{
	return code[0] == 0xe9 || code[0] == 0xeb || code[0] == 0xff || code[0] == 0xcc ||
	       ((code[0] & 0xfe) == 0x48 && (code[1] & 0xf8) == 0xb8);
}

/* One store, since other threads may be running the function. */
static void write_jump(uint8_t *code, int64_t distance)
{
	uint64_t word;

	memcpy(&word, code, sizeof(word));
	word = word >> 8 * JUMP_BYTES << 8 * JUMP_BYTES |
	       (uint64_t)(uint32_t)(distance - JUMP_BYTES) << 8 | 0xe9;
	__asm__ volatile("mov %1, (%0)" : : "r"(code), "r"(word) : "memory");
}
#else
#define JUMP_REACH (INT64_C(1) << 27)
#define BRANCH 0x14000000U

static long enter_kernel(long number, const long words[6])
{
	register long x8 __asm__("x8") = number;
	register long x0 __asm__("x0") = words[0];
	register long x1 __asm__("x1") = words[1];
	register long x2 __asm__("x2") = words[2];
	register long x3 __asm__("x3") = words[3];
	register long x4 __asm__("x4") = words[4];
	register long x5 __asm__("x5") = words[5];

	__asm__ volatile("svc 0"
			 : "+r"(x0)
			 : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
			 : "memory");
	return x0;
}

/* Past BTI C. */
static uint8_t *first_instruction(uint8_t *code)
{
	return code + (*(uint32_t *)code == 0xd503245f ? 4 : 0);
}

/* B, an LDR of a literal, BRK, or a MOVZ that is not of the call's number. */
static bool is_patched(const uint8_t *code)
{
	uint32_t word = *(const uint32_t *)code;

	return (word & 0xfc000000) == BRANCH || word >> 24 == 0x58 || word >> 21 == 0x6a1 ||
	       (word >> 23 == 0x1a5 && (word & 0x1f) > 8);
}

static void write_jump(uint8_t *code, int64_t distance)
{
	*(volatile uint32_t *)code = BRANCH | (uint32_t)(distance >> 2 & 0x3ffffff);
	__builtin___clear_cache((char *)code, (char *)code + 4);
}
#endif

UNINSTRUMENTED long bare_syscall(long number, ...)
{
	long words[6];
	va_list arguments;
	long result;

	va_start(arguments, number);
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		words[i] = va_arg(arguments, long);
	va_end(arguments);
	result = enter_kernel(number, words);
	return (unsigned long)result < -(unsigned long)ERRNO_MAX ? result : result_of(result);
}

static long serve(long number, long first, long second, long third, long fourth, long fifth,
		  long sixth)
{
	const long words[6] = {first, second, third, fourth, fifth, sixth};

	return is_unmapping_syscall(number)
		       ? unmapping_syscall(number, words)
		       : bare_syscall(number, first, second, third, fourth, fifth, sixth);
}

#define IN_PLACE_OF(name)                                                                          \
	static long serve_##name(long first, long second, long third, long fourth, long fifth,     \
				 long sixth)                                                       \
	{                                                                                          \
		return serve(SYS_##name, first, second, third, fourth, fifth, sixth);              \
	}

IN_PLACE_OF(mmap)
IN_PLACE_OF(munmap)
IN_PLACE_OF(shmat)
IN_PLACE_OF(shmdt)

/* The kernel would take a stray fifth argument for a hint. */
static long serve_mremap(long address, long length, long new_length, int flags, long target)
{
	return serve(SYS_mremap, address, length, new_length, flags,
		     flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ? target : 0, 0);
}

static bool divert(uint8_t *code, const void *target)
{
	uintptr_t mask = -(uintptr_t)getpagesize();
	void *page = (void *)((uintptr_t)code & mask);
	int64_t distance = (intptr_t)target - (intptr_t)code;

	if (is_patched(code))
		return true;
	pthread_mutex_lock(&patching);
	if (labs(distance) <= JUMP_REACH - getpagesize() &&
	    !mprotect(page, getpagesize(), PROT_READ | PROT_WRITE | PROT_EXEC)) {
		write_jump(code, distance);
		mprotect(page, getpagesize(), PROT_READ | PROT_EXEC);
	}
	pthread_mutex_unlock(&patching);
	return is_patched(code);
}

static long serve_madvise(uintptr_t address, size_t length, int advice)
{
	struct page_loss loss = page_loss_unforeseen();
	long result;

	if (!is_trimming)
		return serve(SYS_madvise, (long)address, (long)length, advice, 0, 0, 0);
	result = bare_syscall(SYS_madvise, address, length, advice);
	/* It was free for reuse already, and the allocator's lock is held, so no copy is waited
	 * for. */
	if (advice == MADV_DONTNEED)
		page_loss_end(&loss, pages_between(address, address + length));
	return result;
}

static long serve_brk(uintptr_t address)
{
	__curbrk = (void *)serve(SYS_brk, (long)address, 0, 0, 0, 0, 0);
	return program_break() < address ? result_of(-ENOMEM) : 0;
}

enum entrance {
	ENTRANCE_MMAP,
	ENTRANCE_MUNMAP,
	ENTRANCE_MREMAP,
	ENTRANCE_SHMAT,
	ENTRANCE_SHMDT,
	ENTRANCE_SYSCALL,
	ENTRANCE_MADVISE,
	ENTRANCE_BRK,
	ENTRANCES,
};

#define ONLY(entrance) (1U << (entrance))
/* These stand in for userfaultfd. It tells nothing of the last four, as it is used here. */
#define UNMAPPERS (ONLY(ENTRANCE_MADVISE) - 1)
#define FIRST_UNTOLD ENTRANCE_SHMDT

static struct {
	const char *name;
	const void *target;
	uint8_t *_Atomic code;
} entrances[ENTRANCES] = {
	[ENTRANCE_MMAP] = {.name = "mmap", .target = serve_mmap},
	[ENTRANCE_MUNMAP] = {.name = "munmap", .target = serve_munmap},
	[ENTRANCE_MREMAP] = {.name = "mremap", .target = serve_mremap},
	[ENTRANCE_SHMAT] = {.name = "shmat", .target = serve_shmat},
	[ENTRANCE_SHMDT] = {.name = "shmdt", .target = serve_shmdt},
	[ENTRANCE_SYSCALL] = {.name = "syscall", .target = serve},
	[ENTRANCE_MADVISE] = {.name = "madvise", .target = serve_madvise},
	[ENTRANCE_BRK] = {.name = "brk", .target = serve_brk},
};

static atomic_uint looked_up;

/* Another library may have taken its own jump away since the last time. */
static bool divert_each(unsigned int wanted)
{
	bool all = true;

	for (enum entrance each = 0; each < ENTRANCES; each++) {
		if (!(wanted & ONLY(each)))
			continue;
		if (!entrances[each].code)
			entrances[each].code = c_library_function(entrances[each].name);
		all &= divert(first_instruction(entrances[each].code), entrances[each].target);
	}
	return all;
}

UNINSTRUMENTED unsigned int pages_entrance_named(const char *name)
{
	for (enum entrance each = FIRST_UNTOLD; each < ENTRANCES; each++)
		if (names_are_equal(entrances[each].name, name))
			return ONLY(each);
	return names_are_equal("sbrk", name) ? ONLY(ENTRANCE_BRK) : 0;
}

void pages_expect_use_of(unsigned int entrance)
{
	looked_up |= entrance;
	if (backing_any())
		divert_each(entrance);
}

int pages_trim_heaps(size_t spare)
{
	int result;

	if (backing_any())
		pages_expect_use_of(ONLY(ENTRANCE_MADVISE));
	is_trimming = true;
	result = NEXT(malloc_trim)(spare);
	is_trimming = false;
	return result;
}

bool pages_divert_c_library(bool in_place_of_kernel)
{
	divert_each(looked_up);
	return !in_place_of_kernel || divert_each(UNMAPPERS);
}

HOLD_OVER_FORK(RANK_MEMORY - 1, &patching, )
