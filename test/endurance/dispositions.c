/* SPDX-License-Identifier: BSD-3-Clause */
/* `dispositions STORY`: the stack stands in for default actions, and the program cannot tell. */
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/endurance/deaths.h"
#include "test/endurance/partner.h"

/* A flush that waits makes thousands. */
#define FEW_CALLS 20

struct actions {
	struct {
		sighandler_t handler;
		long flags;
		uint64_t mask;
		uint64_t by_syscall[4];
	} of[NSIG];
};

struct delivery {
	siginfo_t info;
	struct __ptrace_syscall_info place;
};

static struct side side;

/* The queue pair is its own peer. */
static void attach(void)
{
	struct sockaddr_storage own = {.ss_family = AF_UNIX};
	socklen_t length = sizeof(own);

	side = (struct side){.socket = socket(AF_UNIX, SOCK_DGRAM, 0)};
	insist(!bind(side.socket, (void *)&own, sizeof(own.ss_family)) &&
	       !getsockname(side.socket, (void *)&own, &length) &&
	       !connect(side.socket, (void *)&own, length));
	side_open(&side);
	insist(!side_connect(&side));
}

/* There is no receive, so a flush waits. */
static void attach_and_post(void)
{
	attach();
	side_post(&side, IBV_WR_SEND);
}

static int status_of(pid_t child)
{
	int status;

	insist(waitpid(child, &status, 0) == child);
	return status;
}

static int run_in_child(void (*run)(void))
{
	pid_t child = fork();

	if (!child) {
		run();
		_exit(0);
	}
	return status_of(child);
}

static struct actions read_actions(void)
{
	struct actions actions = {0};

	for (int number = 1; number < NSIG; number++) {
		struct sigaction action;

		if (sigaction(number, NULL, &action))
			continue;
		actions.of[number].handler = action.sa_handler;
		actions.of[number].flags = action.sa_flags;
		memcpy(&actions.of[number].mask, &action.sa_mask, sizeof(uint64_t));
		/* For these two, syscall() adds the C library's restorer. */
		if (number != SIGSEGV && number != SIGBUS)
			insist(!syscall(SYS_rt_sigaction, number, NULL,
					actions.of[number].by_syscall, sizeof(uint64_t)));
	}
	return actions;
}

static void expect_actions(const struct actions *expected)
{
	struct actions found = read_actions();

	for (int number = 1; number < NSIG; number++)
		if (memcmp(&found.of[number], &expected->of[number], sizeof(*found.of)) != 0)
			fail("signal %d has another action", number);
}

static void expect_shell(char *script, int status)
{
	pid_t child;

	insist(!posix_spawn(&child, "/bin/sh", NULL, NULL, (char *[]){"sh", "-c", script, NULL},
			    environ));
	insist(status_of(child) == status);
}

static void actions(void)
{
	struct sigaction plain = {.sa_handler = SIG_DFL, .sa_flags = SA_NODEFER | SA_SIGINFO};
	struct actions before;

	sigaddset(&plain.sa_mask, SIGHUP);
	insist(!sigaction(SIGUSR1, &plain, NULL) && signal(SIGUSR2, SIG_IGN) != SIG_ERR);
	before = read_actions();
	attach();
	expect_actions(&before);
	insist(signal(SIGUSR1, SIG_IGN) == SIG_DFL && !sigaction(SIGUSR1, &plain, NULL));
	expect_actions(&before);
	expect_shell("kill -USR1 $$", SIGUSR1);
	expect_shell("kill -USR2 $$", 0);
	insist(run_in_child(death_named("alarm")->cause) == SIGALRM);
}

static struct delivery read_delivery(pid_t child)
{
	struct delivery delivery = {0};

	insist(!ptrace(PTRACE_GETSIGINFO, child, NULL, &delivery.info) &&
	       ptrace(PTRACE_GET_SYSCALL_INFO, child, sizeof(delivery.place), &delivery.place) > 0);
	return delivery;
}

/*
 * The last delivery is the one that a core records, and it must be like the first. Returns how many
 * system calls came between them.
 */
static int trace_death(void (*prepare)(void), void (*cause)(void), int number, bool from_outside)
{
	struct delivery first = {0};
	struct delivery last = {0};
	pid_t child = fork();
	int stops = 0;
	int status;

	if (!child) {
		prepare();
		insist(!ptrace(PTRACE_TRACEME, 0, NULL, NULL) && !raise(SIGWINCH));
		cause();
		_exit(0);
	}
	insist(WIFSTOPPED(status_of(child)) &&
	       !ptrace(PTRACE_SETOPTIONS, child, NULL, PTRACE_O_TRACESYSGOOD));
	insist((!from_outside || !kill(child, number)) && !ptrace(PTRACE_CONT, child, NULL, 0));
	while (WIFSTOPPED(status = status_of(child))) {
		bool is_delivery = WSTOPSIG(status) == number;

		if (is_delivery)
			last = read_delivery(child);
		if (!stops++)
			first = last;
		insist(!ptrace(PTRACE_SYSCALL, child, NULL, is_delivery ? number : 0));
	}
	insist(WIFSIGNALED(status) && WTERMSIG(status) == number);
	insist(last.info.si_code == first.info.si_code && last.info.si_addr == first.info.si_addr);
	insist(last.place.instruction_pointer == first.place.instruction_pointer &&
	       last.place.stack_pointer == first.place.stack_pointer);
	return stops / 2;
}

static void cores(void)
{
	static const char *const names[] = {"trap", "file-size", "smash", "breakpoint"};

	for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++) {
		const struct death *death = death_named(names[i]);

		if (death)
			trace_death(attach, death->cause, death->signal, false);
	}
}

static void wait_for_ever(void)
{
	for (;;)
		pause();
}

static void outside(void)
{
	insist(!trace_death(attach_and_post, wait_for_ever, SIGTERM, true));
	insist(!trace_death(attach_and_post, wait_for_ever, SIGINT, true));
	insist(trace_death(attach_and_post, wait_for_ever, SIGUSR1, true) < FEW_CALLS);
}

static void sleep_through_alarm(void)
{
	insist(getpid() == 1);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
	insist(!usleep(20000));
	death_named("pipe")->cause();
	insist(!raise(SIGILL) && !raise(SIGSEGV));
}

static void be_init(void)
{
	sleep_through_alarm();
	attach();
	sleep_through_alarm();
	death_named("trap")->cause();
}

static void init(void)
{
	attach();
	insist(!unshare(CLONE_NEWPID));
	insist(WTERMSIG(run_in_child(be_init)) == death_named("trap")->signal);
}

static char state_of_main_thread(void)
{
	FILE *file = fopen("/proc/self/stat", "r");
	char state;

	insist(file && fscanf(file, "%*s %*s %c", &state) == 1 && !fclose(file));
	return state;
}

/* Once the flag is set, the main thread sleeps only in its last flush. The receive ends that. */
static void *exit_during_flush(void *flag)
{
	while (!*(_Atomic bool *)flag || state_of_main_thread() != 'S')
		continue;
	side_post_receives(&side, 1);
	_exit(EXIT_SUCCESS);
}

static void die_beside_exit(void)
{
	static _Atomic bool flag;

	attach_and_post();
	insist(!pthread_create(&(pthread_t){0}, NULL, exit_during_flush, (void *)&flag));
	flag = true;
	death_named("pipe")->cause();
}

static void *send_to_process(void *unused)
{
	(void)unused;
	kill(getpid(), SIGUSR1);
	return (void *)syscall(SYS_kill, getpid(), SIGTERM);
}

/* The receive lets the flush do real work. */
static void *post_and_break_pipe(void *unused)
{
	side_post_receives(&side, 1);
	death_named("pipe")->cause();
	return unused;
}

static void in_small_thread(void *(*run)(void *unused))
{
	pthread_attr_t attributes;
	pthread_t thread;

	insist(!pthread_attr_init(&attributes) &&
	       !pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN) &&
	       !pthread_create(&thread, &attributes, run, NULL) && !pthread_join(thread, NULL));
}

static void die_by_other_threads_kill(void)
{
	attach();
	in_small_thread(send_to_process);
}

static void die_on_small_stack(void)
{
	attach_and_post();
	in_small_thread(post_and_break_pipe);
}

/* The signal is likely to find the thread inside the engine. */
static void die_while_busy(void)
{
	attach();
	setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 2000}, NULL);
	for (;;) {
		side_post(&side, IBV_WR_RDMA_WRITE);
		insist(!side_await(&side, false, DEADLINE_SECONDS));
	}
}

static void statuses(void)
{
	insist(run_in_child(die_by_other_threads_kill) == SIGUSR1);
	insist(run_in_child(die_on_small_stack) == SIGPIPE);
	for (int i = 0; i < 8; i++) {
		insist(run_in_child(die_beside_exit) == SIGPIPE);
		insist(run_in_child(die_while_busy) == SIGALRM);
	}
}

int main(int count, char **arguments)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} stories[] = {{"actions", actions},
		       {"cores", cores},
		       {"outside", outside},
		       {"init", init},
		       {"statuses", statuses}};
	size_t i = 0;

	insist(count == 2 && !setrlimit(RLIMIT_CORE, &(struct rlimit){0}));
	while (strcmp(stories[i].name, arguments[1]) != 0)
		insist(++i < sizeof(stories) / sizeof(*stories));
	stories[i].run();
	return EXIT_SUCCESS;
}
