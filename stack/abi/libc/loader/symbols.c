/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A look-up through a library's handle passes over our wrappers, as Python's ctypes and Java's JNA
 * do. It is left as it is, but a program that finds a way to read thus keeps its streams on TCP.
 */
#include <dlfcn.h>
#include <string.h>

#include "stack/abi/sockets/sockets.h"
#include "stack/mem/fault_mask.h"

typedef void *finder(void *handle, const char *name);

/* Two words, which both ABIs return in registers. */
struct dlsym_call {
	void *handle;
	finder *next;
};

struct dlsym_call before_dlsym(void *handle, const char *name);

static NOINLINE void watch(struct dlsym_call call, const char *name)
{
	static const char *const reads[] = {"read",    "readv",	   "preadv2", "recv",	"recvfrom",
					    "recvmsg", "recvmmsg", "splice",  "syscall"};
	bool passes_over = false;

	for (size_t i = 0; i < ARRAY_SIZE(reads); i++)
		if (!strcmp(name, reads[i]))
			passes_over = call.next(call.handle, name) != call.next(RTLD_DEFAULT, name);
	sockets_expect_code(passes_over);
}

/* A sanitizer calls it before instrumented code can run. */
__attribute__((used)) UNINSTRUMENTED struct dlsym_call before_dlsym(void *handle, const char *name)
{
	static finder *volatile next;

	if (!next)
		next = (finder *)dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
	if (handle != RTLD_DEFAULT && handle != RTLD_NEXT)
		watch((struct dlsym_call){handle, next}, name);
	return (struct dlsym_call){handle, next};
}
