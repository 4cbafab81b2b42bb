/* SPDX-License-Identifier: BSD-3-Clause */
/* The C library's calls that read, change or pass on a thread's signal mask: see mem/fault_mask.h.
 */
#include "stack/abi/libc/wrapper.h"

#include <pthread.h>
#include <setjmp.h>
#include <unistd.h>

#include "stack/abi/libc/frameless.h"
#include "stack/mem/fault_mask.h"

/* The old calls are wrapped for the programs that still make them. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define WITH_TRUE_MASK(name, parameters, ...)                                                      \
	EXPORT int name parameters                                                                 \
	{                                                                                          \
		fault_mask_restore();                                                              \
		return NEXT(name)(__VA_ARGS__);                                                    \
	}

#define JUMP(name)                                                                                 \
	EXPORT UNINSTRUMENTED void name(struct __jmp_buf_tag place[1], int value)                  \
	{                                                                                          \
		if (place->__mask_was_saved)                                                       \
			fault_mask_restore();                                                      \
		NEXT(name)(place, value);                                                          \
		__builtin_unreachable();                                                           \
	}

/* A thread that never blocks faults need not look at its mask again after each change. */
static void before_change(int how, const sigset_t *signals)
{
	bool blocks = signals && how != SIG_UNBLOCK &&
		      (sigismember(signals, SIGSEGV) || sigismember(signals, SIGBUS));

	guard_state.has_blocked |= blocks;
	if (guard_state.unblocked || blocks)
		fault_mask_restore();
}

EXPORT int pthread_sigmask(int how, const sigset_t *signals, sigset_t *before)
{
	before_change(how, signals);
	return NEXT(pthread_sigmask)(how, signals, before);
}

EXPORT int sigprocmask(int how, const sigset_t *signals, sigset_t *before)
{
	before_change(how, signals);
	return NEXT(sigprocmask)(how, signals, before);
}

EXPORT int setcontext(const ucontext_t *next)
{
	fault_mask_expect_switches();
	before_change(SIG_SETMASK, &next->uc_sigmask);
	return NEXT(setcontext)(next);
}

WITH_TRUE_MASK(sigblock, (int signals), signals)
WITH_TRUE_MASK(sigsetmask, (int signals), signals)
WITH_TRUE_MASK(sighold, (int number), number)
WITH_TRUE_MASK(sigrelse, (int number), number)
WITH_TRUE_MASK(sigsuspend, (const sigset_t *signals), signals)

_Noreturn void __longjmp_chk(struct __jmp_buf_tag place[1], int value);

JUMP(longjmp)
JUMP(_longjmp)
JUMP(siglongjmp)
JUMP(__longjmp_chk)

UNINSTRUMENTED struct onward_call before___sigsetjmp(const void *place, int saves_mask)
{
	if (saves_mask)
		before_change(SIG_BLOCK, NULL);
	return (struct onward_call){place, (void *)NEXT(__sigsetjmp)};
}

struct onward_call before_getcontext(const ucontext_t *saved)
{
	before_change(SIG_BLOCK, NULL);
	return (struct onward_call){saved, (void *)NEXT(getcontext)};
}

struct onward_call before_swapcontext(const ucontext_t *saved, const ucontext_t *next)
{
	fault_mask_expect_switches();
	before_change(SIG_SETMASK, &next->uc_sigmask);
	return (struct onward_call){saved, (void *)NEXT(swapcontext)};
}

struct onward_call before_vfork(void)
{
	fault_mask_restore();
	return (struct onward_call){NULL, (void *)NEXT(vfork)};
}
