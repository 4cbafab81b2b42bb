/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A look-up through a handle of libibverbs would pass over a preloaded library. So a program that
 * opens libibverbs, by any path, gets a handle of this library. The real one is still loaded for
 * what links it, such as libmlx5, which needs its private symbols.
 */
#include <string.h>

#include "stack/abi/sockets/sockets.h"
#include "stack/adapter/adapter.h"
#include "stack/base/next.h"

/* Two words, which both ABIs return in registers. */
struct dlopen_call {
	const char *file;
	void *(*next)(const char *file, int flags);
};

struct dlopen_call before_dlopen(const char *file, int flags);

/* Python's wheels carry copies with names like libibverbs-0a1b2c3d.so.1.14. */
static bool is_libibverbs(const char *file)
{
	const char *name = basename(file);
	size_t stem = strlen("libibverbs");

	return !strncmp(name, "libibverbs", stem) &&
	       strstr(name, ".so") == name + stem + (name[stem] == '-' ? 9 : 0);
}

__attribute__((used)) struct dlopen_call before_dlopen(const char *file, int flags)
{
	Dl_info own;

	if (file && is_libibverbs(file) && dladdr((void *)before_dlopen, &own))
		file = own.dli_fname;
	if (file) {
		adapter_expect_library();
		sockets_expect_code(flags & RTLD_DEEPBIND);
	}
	return (struct dlopen_call){file, NEXT(dlopen)};
}
