/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A look-up can pass over our wrappers: through a library's handle, as Python's ctypes and Java's
 * JNA do, or by RTLD_NEXT. It is left as it is, but a program that finds a way to read thus keeps
 * its streams on TCP, one that finds a way to set a signal's action has our fault handler checked,
 * and one that finds a way to give pages back has that function diverted.
 */
#include <dlfcn.h>
#include <link.h>

#include "stack/abi/libc/frameless.h"
#include "stack/abi/libc/loader/c_library.h"
#include "stack/abi/libc/memory/pages.h"
#include "stack/abi/sockets/sockets.h"
#include "stack/adapter/foresight.h"
#include "stack/mem/fault_mask.h"

/* A sanitizer looks up nearly every function, for its interceptors. */
extern void __sanitizer_set_death_callback(void (*callback)(void))
	__attribute__((weak, visibility("default")));

typedef void *finder(void *handle, const char *name);

static const char *const any_call[] = {"syscall", "dlsym", "dlvsym", NULL};
static const char *const reads[] = {
	"read",	  "__read",	"__read_chk", "readv",		"preadv2",	"preadv64v2",
	"recv",	  "__recv_chk", "recvfrom",   "__recvfrom_chk", "recvmsg",	"recvmmsg",
	"splice", "aio_read",	"aio_read64", "lio_listio",	"lio_listio64", NULL};
static const char *const signal_changes[] = {"sigaction",   "__sigaction",     "signal",
					     "sigset",	    "bsd_signal",      "sysv_signal",
					     "sigprocmask", "pthread_sigmask", NULL};

/* A sanitizer looks its functions up before instrumented code can run. */
static UNINSTRUMENTED finder *next_dlsym(void)
{
	static finder *volatile next;

	if (!next)
		next = (finder *)c_library_function("dlsym");
	return next;
}

/* It must be no tail call, or our own caller could pass for the one who asks. */
static UNINSTRUMENTED void *find(void *handle, const char *name)
{
	void *volatile found = next_dlsym()(handle, name);

	return found;
}

static UNINSTRUMENTED bool is_among(const char *const *names, const char *name)
{
	while (*names && !names_are_equal(*names, name))
		names++;
	return *names;
}

static UNINSTRUMENTED const struct link_map *object_at(const void *address)
{
	struct link_map *object = NULL;

	dladdr1(address, &(Dl_info){0}, (void **)&object, RTLD_DL_LINKMAP);
	return object;
}

static UNINSTRUMENTED bool comes_after_us(const struct link_map *object)
{
	const struct link_map *own = object_at(reads);

	while (object && object != own)
		object = object->l_next;
	return !object;
}

/* No version is one of ours. */
static UNINSTRUMENTED bool passes_over(void *handle, const char *name, bool by_version,
				       const struct link_map *caller)
{
	if (caller == object_at(reads))
		return false;
	if (handle == RTLD_NEXT)
		return by_version || (comes_after_us(caller) &&
				      caller != object_at(__sanitizer_set_death_callback));
	return by_version || find(handle, name) != find(RTLD_DEFAULT, name);
}

static UNINSTRUMENTED void watch(void *handle, const char *name, bool by_version,
				 const void *caller)
{
	bool can_read = is_among(reads, name) || is_among(any_call, name);
	bool can_change_signals = is_among(signal_changes, name) || is_among(any_call, name);
	bool passes = (can_read || can_change_signals) &&
		      passes_over(handle, name, by_version, object_at(caller));

	if (passes && can_change_signals)
		foresight_expect_unseen_signal_changes();
	/* The next library with that name only passes our own calls on. */
	can_read = can_read && passes &&
		   (handle != RTLD_NEXT || object_at(caller) != object_at(find(RTLD_NEXT, name)));
	if (can_read || (handle != RTLD_DEFAULT && handle != RTLD_NEXT))
		sockets_expect_code(can_read);
}

/* Most of these have wrappers that no look-up finds: see memory/pages.c. */
static UNINSTRUMENTED void watch_unmapping(const char *name, const void *caller)
{
	unsigned int entrance = pages_entrance_named(name);
	const struct link_map *object = entrance ? object_at(caller) : NULL;

	if (entrance && object != object_at(reads) &&
	    (!object || object != object_at(__sanitizer_set_death_callback)))
		pages_expect_use_of(entrance);
}

__attribute__((used)) UNINSTRUMENTED struct onward_call
before_dlsym(void *handle, const char *name, const void *unused UNUSED, const void *caller)
{
	watch_unmapping(name, caller);
	if (handle != RTLD_DEFAULT)
		watch(handle, name, false, caller);
	return (struct onward_call){handle, (void *)next_dlsym()};
}

__attribute__((used)) UNINSTRUMENTED struct onward_call
before_dlvsym(void *handle, const char *name, const char *version UNUSED, const void *caller)
{
	watch_unmapping(name, caller);
	watch(handle, name, true, caller);
	return (struct onward_call){handle, find(RTLD_NEXT, "dlvsym")};
}
