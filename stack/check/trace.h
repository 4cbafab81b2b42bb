/* SPDX-License-Identifier: BSD-3-Clause */
/* Where in the program a call came from. */
#pragma once

#include "stack/base/compiler.h"

#define TRACE_FRAMES 24
#define POST_FRAMES 4

/* Return addresses, from the innermost. NULL ends a short one. */
struct trace {
	void *frames[TRACE_FRAMES];
};

/* The same for posts, which cannot afford the unwinder. */
struct post_site {
	void *frames[POST_FRAMES];
};

/* Loads what names the frames. At exit, dlopen() would run other libraries' constructors again. */
void trace_prepare(void);

/* It allocates nothing, except the first time. */
void trace_take(struct trace *trace);
struct trace trace_of_site(const struct post_site *site);
uint64_t trace_hash(const struct trace *trace);
void trace_print(const struct trace *trace);

/* `library` is how its file's name starts. */
bool trace_passes_through(const struct trace *trace, const char *library);
/* Whether it passes through a library that caches registrations and probes the device's limits. */
bool trace_is_of_framework(const struct trace *trace);

/* The first frame is exact. The others are there if the program keeps frame pointers. */
struct post_site post_site_of(void *const *own_frame);
#define POST_SITE() post_site_of(__builtin_frame_address(0))
