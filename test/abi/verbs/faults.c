/* SPDX-License-Identifier: BSD-3-Clause */
/* An access by key never crashes the program, whose own handlers and masks work as without us. */
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "stack/base/compiler.h"
#include "test/abi/verbs/probe.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static struct end forbidden; /* its buffer gives SIGSEGV */
static struct end truncated; /* and this one's SIGBUS */
static sigjmp_buf escape;
static volatile sig_atomic_t caught;
static sigset_t mask_in_handler;

static void set_up(void)
{
	int file = memfd_create("truncated", 0);
	char path[32];

	probe_open();
	forbidden = truncated = prober;
	forbidden.buffer = map_bytes(page);
	forbidden.mr = region_over(forbidden.buffer, page);
	succeeds(mprotect(forbidden.buffer, page, PROT_NONE));
	succeeds(ftruncate(file, (off_t)page));
	truncated.buffer = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	truncated.mr = region_over(truncated.buffer, page);
	/* No wrapper sees this, so the key stays good and an access faults. */
	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	succeeds(close(creat(path, 0)));
}

TestSuite(faults, .init = set_up, .fini = rig_close, .timeout = TEST_SECONDS);

/* A post copies on the calling thread for certain. Short and long copies differ. */
static void survive(void)
{
	const struct end *const ends[] = {&forbidden, &truncated};

	for (size_t i = 0; i < 4; i++) {
		const struct end *end = ends[i % 2];
		uint32_t length = i < 2 ? 8 : 2000;

		succeeds(post_send(end, 0, length));
		gives(next_completion(end->cq).status, IBV_WC_LOC_PROT_ERR);
		probe_mend();
		gives(probe(IBV_WR_RDMA_WRITE, end->buffer, length, end->mr->rkey),
		      IBV_WC_REM_ACCESS_ERR);
		gives(probe(IBV_WR_RDMA_READ, end->buffer, length, end->mr->rkey),
		      IBV_WC_REM_ACCESS_ERR);
	}
}

static void note(int number)
{
	caught = number;
	pthread_sigmask(SIG_BLOCK, NULL, &mask_in_handler);
}

static void note_and_escape(int number)
{
	note(number);
	siglongjmp(escape, 1);
}

static void touch_forbidden(void)
{
	*(volatile uint8_t *)forbidden.buffer = 1;
}

static void expect_own_fault(const struct end *end, int number)
{
	caught = 0;
	if (!sigsetjmp(escape, 1))
		*(volatile uint8_t *)end->buffer = 1;
	gives(caught, number);
}

static sighandler_t handler_of(int number)
{
	struct sigaction action;

	succeeds(sigaction(number, NULL, &action));
	return action.sa_handler;
}

static sighandler_t by_sigaction(int number, sighandler_t handler)
{
	struct sigaction previous;

	succeeds(sigaction(number, &(struct sigaction){.sa_handler = handler}, &previous));
	return previous.sa_handler;
}

static sighandler_t by_syscall(int number, sighandler_t handler)
{
	sighandler_t previous[4];

	succeeds(syscall(SYS_rt_sigaction, number, (sighandler_t[4]){handler}, previous, 8L));
	return previous[0];
}

Test(faults, a_later_handler_gets_the_programs_faults_and_none_of_ours) {
	sighandler_t (*const ways[])(int, sighandler_t) = {by_sigaction, by_syscall,  signal,
							   ssignal,	 sysv_signal, sigset};

	for (size_t i = 0; i < ARRAY_SIZE(ways); i++) {
		signal(SIGSEGV, SIG_DFL);
		succeeds(sigignore(SIGBUS));
		survive();
		cr_assert_eq(ways[i](SIGSEGV, note_and_escape), SIG_DFL);
		cr_assert_eq(ways[i](SIGBUS, note_and_escape), SIG_IGN);
		caught = 0;
		survive();
		gives(caught, 0);
		cr_assert_eq(handler_of(SIGSEGV), note_and_escape);
		expect_own_fault(&forbidden, SIGSEGV);
		expect_own_fault(&truncated, SIGBUS);
		cr_assert_eq(handler_of(SIGSEGV),
			     ways[i] == sysv_signal ? SIG_DFL : note_and_escape);
		survive();
	}
}

static __typeof__(sigaction) *unwrapped_sigaction;
static struct sigaction displaced;

static void pass_on(int number, siginfo_t *info, void *interrupted)
{
	caught = -1;
	displaced.sa_sigaction(number, info, interrupted);
}

static void survive_remotely(void)
{
	caught = 0;
	gives(probe(IBV_WR_RDMA_WRITE, forbidden.buffer, 8, forbidden.mr->rkey),
	      IBV_WC_REM_ACCESS_ERR);
	gives(caught, 0);
}

/* Like a crash reporter's, the handler calls the one that it found, and is later taken out. */
static void displace_and_restore(void)
{
	signal(SIGSEGV, note_and_escape);
	for (int round = 0; round < 20; round++) {
		survive_remotely();
		succeeds(unwrapped_sigaction(
			SIGSEGV,
			&(struct sigaction){.sa_sigaction = pass_on, .sa_flags = SA_SIGINFO},
			&displaced));
		survive_remotely();
		expect_own_fault(&forbidden, SIGSEGV);
		succeeds(unwrapped_sigaction(SIGSEGV, &displaced, NULL));
		cr_assert_eq(handler_of(SIGSEGV), note_and_escape);
	}
}

Test(faults, a_handler_that_is_set_past_the_wrappers_gets_none_of_ours) {
	void *library = dlopen("libc.so.6", RTLD_LAZY);
	__typeof__(pthread_sigmask) *unwrapped_mask = dlsym(library, "pthread_sigmask");
	sigset_t all;

	unwrapped_sigaction = dlsym(library, "sigaction");
	displace_and_restore();
	sigfillset(&all);
	succeeds(unwrapped_mask(SIG_BLOCK, &all, NULL));
	survive_remotely();
}

static void *fault_address;
static stack_t stack_in_handler;

static void note_details(int number, siginfo_t *info, void *argument UNUSED)
{
	fault_address = info->si_addr;
	sigaltstack(NULL, &stack_in_handler);
	note_and_escape(number);
}

Test(faults, its_flags_and_mask_hold) {
	const int choices[] = {0, SA_NODEFER, SA_ONSTACK | SA_RESTART};
	const int known = SA_SIGINFO | SA_NODEFER | SA_ONSTACK | SA_RESTART | (int)SA_RESETHAND;

	succeeds(sigaltstack(&(stack_t){.ss_sp = map_bytes(1 << 18), .ss_size = 1 << 18}, NULL));
	for (size_t i = 0; i < ARRAY_SIZE(choices); i++) {
		struct sigaction action = {.sa_sigaction = note_details,
					   .sa_flags = SA_SIGINFO | choices[i]};
		struct sigaction seen;

		sigaddset(&action.sa_mask, SIGUSR1);
		succeeds(sigaction(SIGSEGV, &action, NULL));
		succeeds(sigaction(SIGSEGV, NULL, &seen));
		gives(seen.sa_flags & known, action.sa_flags);
		gives(sigismember(&seen.sa_mask, SIGUSR1), 1);
		expect_own_fault(&forbidden, SIGSEGV);
		cr_assert_eq(fault_address, forbidden.buffer);
		gives(sigismember(&mask_in_handler, SIGUSR1), 1);
		gives(sigismember(&mask_in_handler, SIGSEGV), !(choices[i] & SA_NODEFER));
		gives(stack_in_handler.ss_flags == SS_ONSTACK, !!(choices[i] & SA_ONSTACK));
	}
}

static void send_to_self(void)
{
	raise(SIGSEGV);
}

Test(faults, with_no_handler_the_programs_own_end_it) {
	signal(SIGSEGV, SIG_DFL);
	gives(WTERMSIG(status_of_child(touch_forbidden)), SIGSEGV);
	gives(WTERMSIG(status_of_child(send_to_self)), SIGSEGV);
	signal(SIGSEGV, SIG_IGN);
	gives(WTERMSIG(status_of_child(touch_forbidden)), SIGSEGV);
	succeeds(status_of_child(send_to_self));
}

Test(faults, a_child_of_vfork_resets_only_its_own_actions) {
	signal(SIGSEGV, note_and_escape);
	/* NOLINTBEGIN(clang-analyzer-*): Python's subprocess does just this */
	pid_t pid = vfork();

	if (!pid) {
		signal(SIGSEGV, SIG_DFL);
		_exit(0);
	}
	/* NOLINTEND(clang-analyzer-*) */
	gives(waitpid(pid, NULL, 0), pid);
	expect_own_fault(&forbidden, SIGSEGV);
}

static sigset_t both_faults(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGSEGV);
	sigaddset(&signals, SIGBUS);
	return signals;
}

static void change_mask(int how)
{
	sigset_t signals = both_faults();

	succeeds(pthread_sigmask(how, &signals, NULL));
}

static int faults_blocked(void)
{
	sigset_t mask;

	succeeds(sigprocmask(SIG_BLOCK, NULL, &mask));
	return sigismember(&mask, SIGSEGV) + sigismember(&mask, SIGBUS);
}

static void block_by(int way)
{
	sigset_t signals = both_faults();
	int bits = 1 << (SIGSEGV - 1) | 1 << (SIGBUS - 1);

	if (way == 0)
		change_mask(SIG_BLOCK);
	else if (way == 1)
		succeeds(sigprocmask(SIG_SETMASK, &signals, NULL));
	else if (way == 2)
		succeeds(syscall(SYS_rt_sigprocmask, SIG_BLOCK, &signals, NULL, 8L));
	else if (way == 3)
		sigblock(bits);
	else if (way == 4)
		sigsetmask(bits);
	else
		succeeds(sighold(SIGSEGV) || sigset(SIGBUS, SIG_HOLD) == SIG_ERR);
}

Test(faults, a_thread_that_blocks_them_survives_and_keeps_its_mask) {
	for (int way = 0; way < 6; way++) {
		survive();
		block_by(way);
		survive();
		gives(faults_blocked(), 2);
		survive();
		change_mask(SIG_UNBLOCK);
		gives(faults_blocked(), 0);
	}
}

static atomic_int *transfers_made;

/* The child dies at its next look at its mask, at the latest when it ends. */
static void transfer_without_mask_calls(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigprocmask, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	pair_create(&prober, &probed);
	change_mask(SIG_BLOCK);
	reaches(probed.buffer, probed.mr->rkey);
	reaches(probed.buffer, probed.mr->rkey);
	succeeds(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	succeeds(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		       &(struct sock_fprog){ARRAY_SIZE(code), code}));
	for (; *transfers_made < 100; ++*transfers_made)
		succeeds(probe(IBV_WR_RDMA_WRITE, probed.buffer, 1 + *transfers_made,
			       probed.mr->rkey));
}

Test(faults, and_makes_no_system_call_for_it_at_each_message) {
	transfers_made =
		mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	status_of_child(transfer_without_mask_calls);
	gives(*transfers_made, 100);
}

static void *survive_blocked(void *argument UNUSED)
{
	survive();
	gives(faults_blocked(), 2);
	return NULL;
}

static void exit_with_faults_blocked(void)
{
	_exit(faults_blocked());
}

Test(faults, new_threads_and_children_inherit_the_block) {
	pthread_t thread;
	int status;

	signal(SIGSEGV, note_and_escape);
	change_mask(SIG_BLOCK);
	survive();
	gives(WEXITSTATUS(status_of_child(exit_with_faults_blocked)), 2);
	survive();
	gives(WTERMSIG(status_of_child(touch_forbidden)), SIGSEGV);
	survive();
	/* NOLINTBEGIN(clang-analyzer-*): the child only reads its mask */
	pid_t pid = vfork();

	if (!pid)
		exit_with_faults_blocked();
	/* NOLINTEND(clang-analyzer-*) */
	gives(waitpid(pid, &status, 0), pid);
	gives(WEXITSTATUS(status) + faults_blocked(), 4);
	survive();
	succeeds(pthread_create(&thread, NULL, survive_blocked, NULL));
	succeeds(pthread_join(thread, NULL));
}

static void execute_with_faults_blocked(void)
{
	pair_create(&prober, &probed);
	reaches(probed.buffer, probed.mr->rkey);
	execlp("grep", "grep", "-q", "^SigBlk:.*0440$", "/proc/self/status", NULL);
	_exit(EXIT_FAILURE);
}

Test(faults, so_does_a_program_that_is_executed) {
	change_mask(SIG_BLOCK);
	succeeds(status_of_child(execute_with_faults_blocked));
}

Test(faults, a_saved_mask_is_the_programs) {
	static volatile bool resumed;
	ucontext_t saved;

	change_mask(SIG_BLOCK);
	survive();
	if (!sigsetjmp(escape, 1)) {
		change_mask(SIG_UNBLOCK);
		survive();
		siglongjmp(escape, 1);
	}
	survive_blocked(NULL);
	survive();
	succeeds(getcontext(&saved));
	if (!resumed) {
		resumed = true;
		change_mask(SIG_UNBLOCK);
		survive();
		setcontext(&saved);
	}
	survive_blocked(NULL);
}

static ucontext_t outer;

static void survive_and_switch_back(void)
{
	survive();
	setcontext(&outer);
}

Test(faults, so_is_the_mask_of_each_context) {
	/* After a jump, ASan cleans up only on the thread's own stack. */
	char stack[1 << 18];
	ucontext_t inner;

	succeeds(getcontext(&inner));
	inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof(stack)};
	inner.uc_sigmask = both_faults();
	makecontext(&inner, survive_and_switch_back, 0);
	survive();
	succeeds(swapcontext(&outer, &inner));
	gives(faults_blocked(), 0);
}

Test(faults, also_when_one_returns_to_its_link) {
	char stack[1 << 18];
	ucontext_t inner;

	for (volatile int outer_blocks = 0; outer_blocks < 2; outer_blocks++) {
		change_mask(outer_blocks ? SIG_UNBLOCK : SIG_BLOCK);
		succeeds(getcontext(&inner));
		inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof(stack)};
		inner.uc_link = &outer;
		makecontext(&inner, survive, 0);
		change_mask(outer_blocks ? SIG_BLOCK : SIG_UNBLOCK);
		succeeds(swapcontext(&outer, &inner));
		survive();
		gives(faults_blocked(), 2 * outer_blocks);
	}
}

static void survive_in_handler(int number UNUSED)
{
	survive();
}

Test(faults, and_of_each_handler) {
	struct sigaction action = {.sa_handler = survive_in_handler, .sa_mask = both_faults()};

	succeeds(sigaction(SIGUSR1, &action, NULL));
	cr_assert_eq(handler_of(SIGUSR1), survive_in_handler);
	survive();
	succeeds(raise(SIGUSR1));
	gives(faults_blocked(), 0);
	signal(SIGUSR1, note);
	change_mask(SIG_BLOCK);
	survive();
	succeeds(pthread_kill(pthread_self(), SIGUSR1));
	gives(sigismember(&mask_in_handler, SIGSEGV), 1);
	survive_blocked(NULL);
}

Test(faults, a_signal_that_is_sent_while_blocked_stays_pending) {
	sigset_t pending;

	signal(SIGSEGV, note);
	change_mask(SIG_BLOCK);
	survive();
	succeeds(pthread_kill(pthread_self(), SIGSEGV));
	survive();
	succeeds(sigpending(&pending));
	gives(sigismember(&pending, SIGSEGV), 1);
	gives(caught, 0);
	change_mask(SIG_UNBLOCK);
	gives(caught, SIGSEGV);
}
