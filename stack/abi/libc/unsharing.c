/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/libc/wrapper.h"

#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "stack/abi/libc/unsharing.h"
#include "stack/adapter/adapter.h"
#include "stack/base/descriptor.h"
#include "stack/base/last_thread.h"
#include "stack/base/log.h"
#include "stack/net/namespace.h"

static bool has_only_our_threads(void)
{
	return descriptor_highest() >= 0 && !sockets_memory_is_borrowed() &&
	       last_thread_is_caller();
}

/* A program's only thread has its descriptors to itself already, as far as it knows. */
bool unsharing_parts_descriptors(void)
{
	if (!adapter_runs_here())
		return true;
	if (last_thread_is_caller())
		return false;
	descriptors_note_parting();
	return true;
}

/* `fd` is a namespace, or a process of whose `types` names several. */
static int types_entered(int fd, int types)
{
	int error = errno;

	types = types ?: MAX(NEXT(ioctl)(fd, NS_GET_NSTYPE), 0);
	errno = error;
	return types;
}

static void before_entering(int types)
{
	if (types & CLONE_NEWUSER && has_only_our_threads())
		sockets_withdraw();
	if (types & CLONE_NEWNET && adapter_runs_here())
		namespace_expect_move();
}

static int explain(int result, int types)
{
	if (result && errno == EINVAL && types & CLONE_NEWUSER && has_only_our_threads()) {
		log_error(
			"a process with threads cannot enter a user namespace: do that before opening the device, or in a forked child");
		errno = EINVAL;
	}
	return result;
}

EXPORT int unshare(int flags)
{
	before_entering(flags);
	if (flags & CLONE_FILES && !unsharing_parts_descriptors())
		flags &= ~CLONE_FILES;
	return explain(NEXT(unshare)(flags), flags);
}

EXPORT int setns(int fd, int types)
{
	int entered = types_entered(fd, types);

	before_entering(entered);
	/* The kernel refuses a thread that shares its root and working directory. */
	if (entered & CLONE_NEWNS && has_only_our_threads())
		NEXT(unshare)(CLONE_FS);
	return explain(NEXT(setns)(fd, types), entered);
}
