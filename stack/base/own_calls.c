/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/base/own_calls.h"

#include <gnu/libc-version.h>
#include <link.h>
#include <string.h>
#include <sys/auxv.h>

#include "stack/base/call_sites.h"
#include "stack/base/compiler.h"

/* More code than this would take too long to read, so it is taken to have such a call. */
#define SEARCH_MAX ((size_t)256 << 20)

struct question {
	bool (*is_true_of)(const uint8_t *start, const uint8_t *end);
	bool is_exhaustive;   /* since a wrong yes would cost more than the search */
	const char *harmless; /* part of the name of a library whose calls do not count; or NULL */
	/* Of the first objects, for as long as none is unloaded. */
	size_t clean_objects;
	bool next_has_it;
	unsigned long long unloads;
};

struct code_search {
	struct question *question;
	size_t objects;
	size_t bytes;
};

extern void __sanitizer_set_death_callback(void (*callback)(void))
	__attribute__((weak, visibility("default")));

static const uint8_t *start_of(const struct dl_phdr_info *object, const ElfW(Phdr) * segment)
{
	return (const uint8_t *)(object->dlpi_addr + segment->p_vaddr);
}

/* The C library's calls have wrappers. The loader, a sanitizer and we make ours for ourselves. */
static bool is_accounted_for(const struct dl_phdr_info *object, const ElfW(Phdr) * segment)
{
	uintptr_t start = (uintptr_t)start_of(object, segment);

	return (uintptr_t)gnu_get_libc_version - start < segment->p_filesz ||
	       (uintptr_t)start_of - start < segment->p_filesz ||
	       (uintptr_t)__sanitizer_set_death_callback - start < segment->p_filesz ||
	       strstr(object->dlpi_name, "/libubsan.so") ||
	       (object->dlpi_addr && object->dlpi_addr == getauxval(AT_BASE));
}

/* Objects are listed in the order of their loading. An answer other than 0 ends the listing. */
static int search_object(struct dl_phdr_info *object, size_t size UNUSED, void *context)
{
	struct code_search *state = context;
	struct question *question = state->question;

	if (object->dlpi_subs != question->unloads) {
		question->clean_objects = question->next_has_it = 0;
		question->unloads = object->dlpi_subs;
	}
	if (state->objects++ < question->clean_objects)
		return 0;
	for (size_t i = 0; i < object->dlpi_phnum && !question->next_has_it; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
		const uint8_t *start = start_of(object, segment);

		if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X) ||
		    is_accounted_for(object, segment) ||
		    (question->harmless && strstr(object->dlpi_name, question->harmless)))
			continue;
		state->bytes += segment->p_filesz;
		question->next_has_it = !(segment->p_flags & PF_R) ||
					(!question->is_exhaustive && state->bytes > SEARCH_MAX) ||
					question->is_true_of(start, start + segment->p_filesz);
	}
	question->clean_objects += !question->next_has_it;
	return question->next_has_it;
}

bool program_has_own_exit(void)
{
	static struct question question = {.is_true_of = code_ends_process};

	return dl_iterate_phdr(search_object, &(struct code_search){.question = &question});
}

bool program_has_own_read(void)
{
	static struct question question = {.is_true_of = code_may_read};

	return dl_iterate_phdr(search_object, &(struct code_search){.question = &question});
}

bool program_has_own_signal_changes(void)
{
	static struct question question = {.is_true_of = code_changes_signals};

	return dl_iterate_phdr(search_object, &(struct code_search){.question = &question});
}

/* liburing maps only its rings. */
bool program_has_own_remapping(void)
{
	static struct question question = {
		.is_true_of = code_remaps, .is_exhaustive = true, .harmless = "/liburing"};

	return dl_iterate_phdr(search_object, &(struct code_search){.question = &question});
}
