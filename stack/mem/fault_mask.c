/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/mem/fault_mask.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "stack/base/next.h"

#define BIT_OF(number) (1U << ((number)-1))
#define FAULTS (BIT_OF(SIGSEGV) | BIT_OF(SIGBUS))

THREAD_LOCAL struct guard_state guard_state;

/* Past this library's wrappers. Returns the faults that were blocked before. */
static uint16_t change_mask(int how, uint64_t signals)
{
	uint64_t before = 0;

	atomic_signal_fence(memory_order_seq_cst);
	NEXT(syscall)(SYS_rt_sigprocmask, how, &signals, &before, sizeof(signals));
	atomic_signal_fence(memory_order_seq_cst);
	return before & FAULTS;
}

/* The kernel lets a thread repeat another sender's details only if it names itself. */
static void send_again(const siginfo_t *info)
{
	int error = errno;

	if (info->si_code == SI_TKILL)
		syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), info->si_signo, info);
	else
		syscall(SYS_rt_sigqueueinfo, gettid(), info->si_signo, info);
	errno = error;
}

void fault_mask_open(struct fault_hold *hold)
{
	uint16_t blocked = change_mask(SIG_BLOCK, 0);

	hold->held = 0;
	guard_state.hold = hold;
	guard_state.unblocked |= blocked;
	guard_state.has_blocked |= blocked;
	if (blocked)
		change_mask(SIG_UNBLOCK, blocked);
	guard_state.open = true;
}

void fault_mask_close(struct fault_hold *hold)
{
	guard_state.hold = NULL;
	atomic_signal_fence(memory_order_seq_cst);
	if (likely(!hold->held && !(guard_state.switches && guard_state.has_blocked)))
		return;
	fault_mask_restore();
	if (hold->held & BIT_OF(SIGSEGV))
		send_again(&hold->signals[0]);
	if (hold->held & BIT_OF(SIGBUS))
		send_again(&hold->signals[1]);
}

UNINSTRUMENTED void fault_mask_restore(void)
{
	if (guard_state.unblocked)
		change_mask(SIG_BLOCK, guard_state.unblocked);
	guard_state.unblocked = 0;
	guard_state.open = false;
}

void fault_mask_expect_switches(void)
{
	if (guard_state.switches)
		return;
	fault_mask_restore();
	guard_state.has_blocked |= change_mask(SIG_BLOCK, 0);
	guard_state.switches = true;
}

bool fault_mask_withholds(const siginfo_t *info, ucontext_t *context)
{
	int number = info->si_signo;
	bool sent = info->si_code <= 0;

	if (!(guard_state.unblocked & BIT_OF(number)))
		return false;
	if (sent && guard_state.hold) {
		guard_state.hold->signals[number == SIGBUS] = *info;
		guard_state.hold->held |= BIT_OF(number);
		return true;
	}
	/* A real fault happens again on return, now blocked, and ends the program. */
	change_mask(SIG_BLOCK, BIT_OF(number));
	sigaddset(&context->uc_sigmask, number);
	guard_state.unblocked &= ~BIT_OF(number);
	guard_state.open = false;
	if (sent)
		send_again(info);
	return true;
}

UNINSTRUMENTED void fault_mask_run_handler(info_handler *handler, int number, siginfo_t *info,
					   void *context)
{
	struct guard_state interrupted = guard_state;

	guard_state.hold = NULL;
	guard_state.active = false;
	guard_state.open = false;
	handler(number, info, context);
	guard_state = interrupted;
	guard_state.open = false;
}
