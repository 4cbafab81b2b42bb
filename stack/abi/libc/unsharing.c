/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/libc/wrapper.h"

#include <sched.h>

#include "stack/abi/libc/unsharing.h"
#include "stack/adapter/adapter.h"
#include "stack/base/descriptor.h"
#include "stack/base/last_thread.h"
#include "stack/net/namespace.h"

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

EXPORT int unshare(int flags)
{
	if (flags & CLONE_NEWNET && adapter_runs_here())
		namespace_expect_move();
	if (flags & CLONE_FILES && !unsharing_parts_descriptors())
		flags &= ~CLONE_FILES;
	return NEXT(unshare)(flags);
}

EXPORT int setns(int fd, int types)
{
	if ((!types || types & CLONE_NEWNET) && adapter_runs_here())
		namespace_expect_move();
	return NEXT(setns)(fd, types);
}
