/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Some wrappers may leave no frame between their caller and the next library's function. So each is
 * a few instructions that call its function below, and then jump to where that says.
 */
#pragma once

#include <dlfcn.h>
#include <ucontext.h>

/* Two words, which both ABIs return in registers. */
struct onward_call {
	const void *first_argument;
	void *function;
};

/* Each gets three arguments, and then the return address. */
struct onward_call before_dlopen(const char *file, int flags);
struct onward_call before_dlmopen(Lmid_t space, const char *file, int flags);
struct onward_call before_dlsym(void *handle, const char *name, const void *unused,
				const void *caller);
struct onward_call before_dlvsym(void *handle, const char *name, const char *version,
				 const void *caller);
struct onward_call before___sigsetjmp(const void *place, int saves_mask);
struct onward_call before_getcontext(const ucontext_t *saved);
struct onward_call before_swapcontext(const ucontext_t *saved, const ucontext_t *next);
struct onward_call before_vfork(void);
