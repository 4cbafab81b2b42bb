/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/base/own_exit.h"

#include <link.h>
#include <string.h>
#include <sys/syscall.h>

#include "stack/base/compiler.h"

/* How far before a system call its number is loaded, at most. */
#define REACH_BYTES 32

static bool is_an_ending(uint32_t number)
{
	return number == SYS_exit_group || number == SYS_execve || number == SYS_execveat;
}

static uint32_t word_at(const uint8_t *code)
{
	uint32_t word;

	memcpy(&word, code, sizeof(word));
	return word;
}

#if defined(__x86_64__)
static const uint8_t system_call[] = {0x0f, 0x05};
#define LOAD_BYTES 6

/* MOV of an immediate to a register has two encodings. */
static bool loads_an_ending(const uint8_t *code)
{
	return ((code[1] & 0xf8) == 0xb8 || (code[0] == 0xc7 && (code[1] & 0xf8) == 0xc0)) &&
	       is_an_ending(word_at(code + 2));
}
#else
static const uint8_t system_call[] = {0x01, 0x00, 0x00, 0xd4};
#define LOAD_BYTES 4

/* MOVZ, of either width. */
static bool loads_an_ending(const uint8_t *code)
{
	return (word_at(code) & 0x7fe00000) == 0x52800000 &&
	       is_an_ending(word_at(code) >> 5 & 0xffff);
}
#endif

static bool code_ends_process(const uint8_t *start, const uint8_t *end)
{
	for (const uint8_t *call = start;
	     (call = memmem(call, end - call, system_call, sizeof(system_call))); call++)
		for (ptrdiff_t back = LOAD_BYTES; back <= MIN(REACH_BYTES, call - start); back++)
			if (loads_an_ending(call - back))
				return true;
	return false;
}

/* The executable is listed first, and an answer other than 0 ends the listing. */
static int search(struct dl_phdr_info *object, size_t size UNUSED, void *context UNUSED)
{
	for (size_t i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
		const uint8_t *start = (const uint8_t *)(object->dlpi_addr + segment->p_vaddr);

		if (segment->p_type == PT_LOAD && segment->p_flags & PF_X &&
		    (!(segment->p_flags & PF_R) ||
		     code_ends_process(start, start + segment->p_filesz)))
			return 1;
	}
	return -1;
}

bool program_has_own_exit(void)
{
	return dl_iterate_phdr(search, NULL) > 0;
}
