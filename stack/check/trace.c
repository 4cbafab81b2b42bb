/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/check/trace.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <inttypes.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stack/base/installation.h"
#include "stack/base/log.h"
#include "stack/base/random.h"
#include "stack/check/symbols.h"

struct printed_frame {
	unsigned int number;
	const char *module;
	uintptr_t offset;
};

void trace_take(struct trace *trace)
{
	*trace = (struct trace){0};
	backtrace(trace->frames, TRACE_FRAMES);
}

struct trace trace_of_site(const struct post_site *site)
{
	struct trace trace = {0};
	Dl_info info;

	/* Without frame pointers, the chain may have led to data. */
	for (size_t i = 0; i < POST_FRAMES && dladdr(site->frames[i], &info); i++)
		trace.frames[i] = site->frames[i];
	return trace;
}

uint64_t trace_hash(const struct trace *trace)
{
	uint64_t hash = 0;

	for (size_t i = 0; i < TRACE_FRAMES; i++)
		hash = random_next(&hash) ^ (uintptr_t)trace->frames[i];
	return hash;
}

bool trace_passes_through(const struct trace *trace, const char *library)
{
	Dl_info info;

	for (size_t i = 0; i < TRACE_FRAMES && dladdr(trace->frames[i], &info); i++)
		if (!strncmp(basename(info.dli_fname), library, strlen(library)))
			return true;
	return false;
}

bool trace_is_of_framework(const struct trace *trace)
{
	static const char *const names[] = {"libucs.",	  "libuct",	  "libucp.",
					    "libfabric.", "libopen-pal.", "mca_"};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (trace_passes_through(trace, names[i]))
			return true;
	return false;
}

static symbolizer *_Atomic symbolize;

static void load_symbolizer(void)
{
	char *path = installation_find(SYMBOLS_MODULE);
	void *module = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;

	if (path && !module)
		log_error("backtraces will have no names: %s", dlerror());
	free(path);
	symbolize = module ? (symbolizer *)dlsym(module, SYMBOLS_ENTRY) : NULL;
}

void trace_prepare(void)
{
	static atomic_flag begun = ATOMIC_FLAG_INIT;

	if (!atomic_flag_test_and_set(&begun))
		load_symbolizer();
}

static void print_place(struct source_place place, void *context)
{
	struct printed_frame *frame = context;

	if (place.file)
		log_write(LOG_LEVEL_QUIET, "    #%u %s %s:%d", frame->number++,
			  place.function ?: "?", place.file, place.line);
	else
		log_write(LOG_LEVEL_QUIET, "    #%u %s (%s+%#" PRIxPTR ")", frame->number++,
			  place.function ?: "?", frame->module, frame->offset);
}

void trace_print(const struct trace *trace)
{
	struct printed_frame frame = {0};
	Dl_info own;

	dladdr((void *)trace_print, &own);
	for (size_t i = 0; i < TRACE_FRAMES && trace->frames[i]; i++) {
		/* A return address is past its call, and may be of the next line. */
		char *call = (char *)trace->frames[i] - 1;
		struct link_map *map;
		Dl_info info;

		if (!dladdr1(call, &info, (void **)&map, RTLD_DL_LINKMAP) ||
		    info.dli_fbase == own.dli_fbase)
			continue;
		frame.module = info.dli_fname;
		frame.offset = (uintptr_t)call - map->l_addr;
		if (symbolize)
			symbolize((uintptr_t)call, print_place, &frame);
		else
			print_place((struct source_place){.function = info.dli_sname}, &frame);
	}
}

static THREAD_LOCAL struct {
	uintptr_t start;
	uintptr_t end;
} own_stack;

static COLD void find_own_stack(void)
{
	pthread_attr_t attributes;
	void *start = NULL;
	size_t size = 0;

	if (!pthread_getattr_np(pthread_self(), &attributes)) {
		pthread_attr_getstack(&attributes, &start, &size);
		pthread_attr_destroy(&attributes);
	}
	own_stack.start = (uintptr_t)start;
	own_stack.end = MAX((uintptr_t)start + size, 1);
}

/* On both architectures, a frame starts with its caller's frame and its return address. */
__attribute__((no_sanitize("address", "thread"))) struct post_site
post_site_of(void *const *own_frame)
{
	struct post_site site = {{own_frame[1]}};
	void *const *frame = own_frame;

	if (unlikely(!own_stack.end))
		find_own_stack();
	for (size_t i = 1; i < POST_FRAMES && (uintptr_t)frame >= own_stack.start; i++) {
		uintptr_t outer = (uintptr_t)frame[0];

		if (outer <= (uintptr_t)frame || outer % sizeof(void *) || outer >= own_stack.end ||
		    own_stack.end - outer < 2 * sizeof(void *))
			break;
		frame = (void *const *)outer;
		site.frames[i] = frame[1];
	}
	return site;
}
