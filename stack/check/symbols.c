/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/check/symbols.h"

#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <stdlib.h>
#include <unistd.h>

symbolizer uroce_symbolize;

/* Libraries come and go, so the list is read again each time. What was loaded of each is kept. */
static Dwfl_Module *module_at(uintptr_t address)
{
	static const Dwfl_Callbacks callbacks = {.find_elf = dwfl_linux_proc_find_elf,
						 .find_debuginfo = dwfl_standard_find_debuginfo};
	static Dwfl *session;

	session = session ?: dwfl_begin(&callbacks);
	if (!session)
		return NULL;
	dwfl_report_begin(session);
	dwfl_linux_proc_report(session, gettid());
	dwfl_report_end(session, NULL, NULL);
	return dwfl_addrmodule(session, address);
}

static Dwarf_Word number_of(Dwarf_Die *scope, unsigned int name)
{
	Dwarf_Attribute attribute;
	Dwarf_Word number = 0;

	dwarf_formudata(dwarf_attr(scope, name, &attribute), &number);
	return number;
}

/* Shows each inlined function around the address, and moves `place` out to its caller. */
static void show_inlined(Dwarf_Die *unit, Dwarf_Addr address, struct source_place *place,
			 void (*show)(struct source_place place, void *context), void *context)
{
	Dwarf_Die *innermost = NULL;
	Dwarf_Die *scopes = NULL;
	Dwarf_Files *files;
	int count = 0;

	if (!dwarf_getsrcfiles(unit, &files, NULL) &&
	    dwarf_getscopes(unit, address, &innermost) > 0)
		count = dwarf_getscopes_die(innermost, &scopes);
	for (int i = 0; i < count; i++) {
		if (dwarf_tag(&scopes[i]) != DW_TAG_inlined_subroutine)
			continue;
		show((struct source_place){dwarf_diename(&scopes[i]), place->file, place->line},
		     context);
		place->file =
			dwarf_filesrc(files, number_of(&scopes[i], DW_AT_call_file), NULL, NULL);
		place->line = (int)number_of(&scopes[i], DW_AT_call_line);
	}
	free(innermost);
	free(scopes);
}

EXPORT void uroce_symbolize(uintptr_t address,
			    void (*show)(struct source_place place, void *context), void *context)
{
	Dwfl_Module *module = module_at(address);
	struct source_place place = {0};
	Dwarf_Addr bias;

	if (module) {
		Dwfl_Line *line = dwfl_module_getsrc(module, address);
		Dwarf_Die *unit = dwfl_module_addrdie(module, address, &bias);

		place.function = dwfl_module_addrname(module, address);
		if (line)
			place.file = dwfl_lineinfo(line, NULL, &place.line, NULL, NULL, NULL);
		if (unit)
			show_inlined(unit, address - bias, &place, show, context);
	}
	show(place, context);
}
