/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/libc/loader/c_library.h"

#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <link.h>

#include "stack/mem/fault_mask.h"

UNINSTRUMENTED bool names_are_equal(const char *one, const char *other)
{
	for (; *one && *one == *other; one++)
		other++;
	return *one == *other;
}

/* Our own dlsym() and dlvsym() are found this way, so it reads the library's table itself. */
UNINSTRUMENTED void *c_library_function(const char *name)
{
	const ElfW(Sym) *symbol = NULL;
	const char *names = NULL;
	struct link_map *library;

	dladdr1(gnu_get_libc_version(), &(Dl_info){0}, (void **)&library, RTLD_DL_LINKMAP);
	for (const ElfW(Dyn) *entry = library->l_ld; !symbol || !names; entry++) {
		if (entry->d_tag == DT_SYMTAB)
			symbol = (const ElfW(Sym) *)entry->d_un.d_ptr;
		if (entry->d_tag == DT_STRTAB)
			names = (const char *)entry->d_un.d_ptr;
	}
	while (!names_are_equal(names + symbol->st_name, name))
		symbol++;
	return (void *)(library->l_addr + symbol->st_value);
}
