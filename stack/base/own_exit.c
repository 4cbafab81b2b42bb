/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/base/own_exit.h"

#include <gnu/libc-version.h>
#include <link.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>

#include "stack/base/compiler.h"

/* How far before a system call its number is loaded, at most. */
#define REACH_BYTES 32
/* More code than this would take too long to read, so it is taken to have such a call. */
#define SEARCH_MAX ((size_t)256 << 20)

struct code_search {
	size_t objects;
	size_t bytes;
};

/* How many of the first objects have no such call, for as long as none is unloaded. */
static struct {
	size_t objects;
	unsigned long long unloads;
} clean;

extern void __sanitizer_set_death_callback(void (*callback)(void))
	__attribute__((weak, visibility("default")));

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

static const uint8_t *start_of(const struct dl_phdr_info *object, const ElfW(Phdr) * segment)
{
	return (const uint8_t *)(object->dlpi_addr + segment->p_vaddr);
}

/* The C library's exits have wrappers, and the loader's and a sanitizer's follow a crash. */
static bool is_accounted_for(const struct dl_phdr_info *object, const ElfW(Phdr) * segment)
{
	uintptr_t start = (uintptr_t)start_of(object, segment);

	return (uintptr_t)gnu_get_libc_version - start < segment->p_filesz ||
	       (uintptr_t)__sanitizer_set_death_callback - start < segment->p_filesz ||
	       (object->dlpi_addr && object->dlpi_addr == getauxval(AT_BASE));
}

/* Objects are listed in the order of their loading. An answer other than 0 ends the listing. */
static int search_object(struct dl_phdr_info *object, size_t size UNUSED, void *context)
{
	struct code_search *state = context;

	if (object->dlpi_subs != clean.unloads)
		clean = (typeof(clean)){.unloads = object->dlpi_subs};
	if (state->objects++ < clean.objects)
		return 0;
	for (size_t i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
		const uint8_t *start = start_of(object, segment);

		if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X) ||
		    is_accounted_for(object, segment))
			continue;
		state->bytes += segment->p_filesz;
		if (!(segment->p_flags & PF_R) || state->bytes > SEARCH_MAX ||
		    code_ends_process(start, start + segment->p_filesz))
			return 1;
	}
	clean.objects++;
	return 0;
}

bool program_has_own_exit(void)
{
	return dl_iterate_phdr(search_object, &(struct code_search){0});
}
