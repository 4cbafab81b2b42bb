/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A look-up through a handle of libibverbs would pass over a preloaded library. So a program that
 * opens libibverbs, by any path, gets a handle of this library. The real one is still loaded for
 * what links it, such as libmlx5, which needs its private symbols.
 */
#include <string.h>

#include "stack/abi/libc/frameless.h"
#include "stack/abi/sockets/sockets.h"
#include "stack/adapter/foresight.h"
#include "stack/adapter/sentry.h"
#include "stack/base/next.h"

/* Python's wheels carry copies with names like libibverbs-0a1b2c3d.so.1.14. */
static bool is_libibverbs(const char *file)
{
	const char *name = basename(file);
	size_t stem = strlen("libibverbs");

	return !strncmp(name, "libibverbs", stem) &&
	       strstr(name, ".so") == name + stem + (name[stem] == '-' ? 9 : 0);
}

static void expect_library(bool passes_wrappers)
{
	foresight_expect_library();
	if (passes_wrappers)
		foresight_expect_unseen_signal_changes();
	sockets_expect_code(passes_wrappers);
}

__attribute__((used)) struct onward_call before_dlopen(const char *file, int flags)
{
	Dl_info own;

	if (file && is_libibverbs(file) && dladdr((void *)before_dlopen, &own))
		file = own.dli_fname;
	if (file)
		expect_library(flags & RTLD_DEEPBIND);
	return (struct onward_call){file, (void *)NEXT(dlopen)};
}

/* Another namespace has a C library of its own. */
__attribute__((used)) struct onward_call before_dlmopen(Lmid_t space, const char *file UNUSED,
							int flags)
{
	expect_library(space != LM_ID_BASE || flags & RTLD_DEEPBIND);
	if (space != LM_ID_BASE)
		sentry_expect_second_c_library();
	return (struct onward_call){(void *)space, (void *)NEXT(dlmopen)};
}
