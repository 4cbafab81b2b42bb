/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Looks up every NEXT() symbol at load. Later, dlsym() could be reached from a signal handler, or
 * wait for the loader's lock while its holder waits for the caller.
 */
#include "stack/base/next.h"

#include "stack/base/fork.h"

/* The linker marks the ends of the section. */
extern struct next_symbol first_symbol[] __asm__("__start_uroce_next")
	__attribute__((weak, visibility("hidden")));
extern struct next_symbol end_of_symbols[] __asm__("__stop_uroce_next")
	__attribute__((weak, visibility("hidden")));

CONSTRUCTOR(RANK_DESCRIPTORS) static void look_up_symbols(void)
{
	for (struct next_symbol *symbol = first_symbol; symbol != end_of_symbols; symbol++)
		if (!next_address(symbol))
			dlerror();
}
