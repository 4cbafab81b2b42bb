/* SPDX-License-Identifier: BSD-3-Clause */
/* Names for code addresses. It is a module, so that only a process with a finding loads libdw. */
#pragma once

#include "stack/base/compiler.h"

#define SYMBOLS_MODULE "uroce-symbols.so"
#define SYMBOLS_ENTRY "uroce_symbolize"

/* What is not known is NULL or 0. */
struct source_place {
	const char *function;
	const char *file;
	int line;
};

/* Shows the places of an address in this process: those inlined first. One caller at a time. */
typedef void symbolizer(uintptr_t address, void (*show)(struct source_place place, void *context),
			void *context);
