/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * `endings HOST HOW...`: a child on that host ends or stops in each of these ways. What it had
 * posted must arrive, and what it had taken must be acknowledged.
 */
#undef NDEBUG
#include <assert.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/endurance/deaths.h"
#include "test/endurance/partner.h"

#define TRUE "/bin/true"
/* Enough for ACKs to be held. */
#define ROUNDS 50
/* More than a guest's window, and no whole number of bursts. */
#define POSTS 207
/* For an end that cannot wait: within the window, and more than ROUNDS. */
#define POSTS_IN_WINDOW 53
/* Enough to end a lap of the ring early; and then more than that lap, and than a window. */
#define WARM_POSTS 2100
#define BACKLOG_POSTS QUEUE_DEPTH
#define SLOW_POSTS 6
#define SLOW_PAUSE_US 400000

static int (*unwrapped_kill)(pid_t process, int number);
static void (*own_exit)(void);

static void execute(const char *how)
{
	char *const arguments[] = {TRUE, NULL};

	if (!strcmp(how, "execl"))
		execl(TRUE, TRUE, NULL);
	if (!strcmp(how, "execvpe"))
		execvpe(TRUE, arguments, environ);
	if (!strcmp(how, "fexecve"))
		fexecve(open(TRUE, O_RDONLY), arguments, environ);
}

/* With "outside", a signal comes by a route that no wrapper sees, as it does from another process.
 */
static void signal_itself(const char *how)
{
	if (!strcmp(how, "abort"))
		abort();
	if (!strcmp(how, "crash"))
		*(volatile char *)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
	if (!strcmp(how, "assert") && !close(STDERR_FILENO))
		assert(!how);
	if (!strcmp(how, "raise"))
		raise(SIGSTOP);
	if (!strcmp(how, "kill"))
		kill(getpid(), SIGKILL);
	if (!strcmp(how, "pthread_kill"))
		pthread_kill(pthread_self(), SIGHUP);
	if (!strcmp(how, "sigqueue"))
		sigqueue(getpid(), SIGKILL, (union sigval){0});
	if (!strcmp(how, "outside-kill"))
		unwrapped_kill(getpid(), SIGKILL);
	if (!strcmp(how, "outside-stop"))
		unwrapped_kill(getpid(), SIGSTOP);
}

/* "error" moves its queue pair to that state first, as rdma_disconnect() does. */
static bool tears_down(const char *how)
{
	return !strcmp(how, "error") || !strcmp(how, "deregister") || !strcmp(how, "unmap");
}

static void end(const char *how)
{
	prctl(PR_SET_DUMPABLE, 0);
	execute(how);
	signal_itself(how);
	if (death_named(how))
		death_named(how)->cause();
	if (own_exit)
		own_exit();
	if (!strcmp(how, "_exit") || !strcmp(how, "slow") || tears_down(how))
		_exit(0);
	if (!strcmp(how, "quick_exit"))
		quick_exit(0);
	if (!strcmp(how, "exit_group"))
		syscall(SYS_exit_group, 0);
	if (!strcmp(how, "last-thread"))
		syscall(SYS_exit, 0);
	fail("cannot end by %s", how);
}

static void take_and_end(struct side *side, const char *how)
{
	for (int round = 0; side_await(side, true, DEADLINE_SECONDS) == IBV_WC_SUCCESS; round++) {
		if (round == ROUNDS)
			end(how);
		side_post(side, IBV_WR_SEND);
	}
	fail("a message has not come");
}

static void send_until_it_ends(struct side *side, const char *how)
{
	struct ibv_wc completion;
	int status;

	for (int round = 0; round < ROUNDS; round++) {
		side_post(side, IBV_WR_SEND);
		for (int taken = 0; taken < 2; taken += ibv_poll_cq(side->cq, 1, &completion))
			;
	}
	side_post(side, IBV_WR_SEND);
	status = side_await(side, false, DEADLINE_SECONDS / 6.0);
	if (status)
		fail("a SEND that was taken before %s ended with status %d", how, status);
}

/* It takes many of the scheduler's turns, and fits the default link's ring. */
static void pass_long_message(struct side *side, const char *how)
{
	static char bytes[768 << 10];
	struct ibv_mr *mr = ibv_reg_mr(side->qp->pd, bytes, sizeof(bytes), IBV_ACCESS_LOCAL_WRITE);
	struct ibv_sge sge = {(uintptr_t)bytes, sizeof(bytes), mr ? mr->lkey : 0};
	struct ibv_send_wr request = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND};
	struct ibv_recv_wr receive = {.sg_list = &sge, .num_sge = 1};

	insist(mr && !ibv_post_recv(side->qp, &receive, &(struct ibv_recv_wr *){NULL}));
	side_meet(side);
	if (!side->child)
		insist(!ibv_post_send(side->qp, &request, &(struct ibv_send_wr *){NULL}));
	else if (side_await(side, true, DEADLINE_SECONDS / 6.0))
		fail("the long post before %s has not arrived", how);
}

static void pass_short_messages(struct side *side, const char *how, int count)
{
	for (int i = 0; i < count; i++)
		if (!side->child)
			side_post(side, IBV_WR_SEND);
		else if (side_await(side, true, DEADLINE_SECONDS / 6.0))
			fail("only %d of the posts before %s arrived", i, how);
}

/* The parent is stopped from before the first of them until the child has ended. */
static void leave_backlog(struct side *side, const char *how)
{
	pid_t parent = getppid();
	pid_t child = getpid();

	side_post_receives(side, BACKLOG_POSTS);
	for (int i = 0; !side->child && i < WARM_POSTS; i++) {
		side_post(side, IBV_WR_RDMA_WRITE);
		insist(!side_await(side, false, DEADLINE_SECONDS));
	}
	if (side->child) {
		insist(waitpid(side->child, NULL, 0) > 0);
	} else if (!fork()) {
		while (getppid() == child)
			usleep(1000);
		_exit(kill(parent, SIGCONT));
	} else {
		insist(!kill(parent, SIGSTOP) && !usleep(20000));
	}
	pass_short_messages(side, how, BACKLOG_POSTS);
}

/* Each is refused for longer than a silent peer is awaited, and all take longer than any one may.
 */
static void pass_to_slow_receiver(struct side *side)
{
	side_meet(side);
	for (int i = 0; i < SLOW_POSTS; i++) {
		if (side->child) {
			usleep(SLOW_PAUSE_US);
			side_post_receives(side, 1);
		}
		pass_short_messages(side, "a slow receiver's peer ended", 1);
	}
}

/* As Go's runtime does. "late" is long enough after the loading for the library to be searched. */
static void load_own_exit(const char *how)
{
	own_exit = dlsym(dlopen("libown_exit.so", RTLD_NOW), "own_exit");
	insist(own_exit);
	if (strstr(how, "late"))
		usleep(250000);
}

static bool cannot_wait(const char *how)
{
	return strstr(how, "inline") || strstr(how, "ignored") || tears_down(how);
}

static void tear_down(struct side *side, const char *how)
{
	if (!strcmp(how, "error"))
		insist(!ibv_modify_qp(side->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
				      IBV_QP_STATE));
	if (!strcmp(how, "deregister"))
		insist(!ibv_dereg_mr(side->mr));
	if (!strcmp(how, "unmap"))
		insist(!madvise(side, sizeof(*side), MADV_DONTNEED));
}

static void reap(pid_t child, const struct death *death)
{
	int status;

	insist((death || !kill(child, SIGKILL)) && waitpid(child, &status, 0) > 0);
	if (death && status != death->signal)
		fail("%s has given the status %#x", death->name, status);
}

enum last_act {
	TAKES,
	POSTS_MANY,
	POSTS_LONG,
	LEAVES_BACKLOG,
	POSTS_EARLY,
};

static void try_ending(const char *host, const char *how, enum last_act act)
{
	static _Alignas(64 << 10) struct side side;

	side_fork(&side, host);
	if (!side.child && !strcmp(how, "inline-early"))
		load_own_exit(how);
	side_open(&side);
	insist(!side_connect(&side));
	if (!side.child && !own_exit && strstr(how, "inline"))
		load_own_exit(how);
	if (act == POSTS_LONG) {
		pass_long_message(&side, how);
	} else if (act == LEAVES_BACKLOG) {
		leave_backlog(&side, how);
	} else if (act == POSTS_EARLY) {
		pass_to_slow_receiver(&side);
	} else {
		side_post_receives(&side, POSTS);
		side_meet(&side);
	}
	if (act == POSTS_MANY)
		pass_short_messages(&side, how, cannot_wait(how) ? POSTS_IN_WINDOW : POSTS);
	if (act == TAKES)
		(side.child ? send_until_it_ends : take_and_end)(&side, how);
	if (!side.child && act == POSTS_MANY)
		tear_down(&side, how);
	if (!side.child)
		end(how);
	if (act != LEAVES_BACKLOG)
		reap(side.child, death_named(how));
}

static enum last_act last_act_for(const char *how)
{
	if (cannot_wait(how))
		return POSTS_MANY;
	if (!strcmp(how, "slow"))
		return POSTS_EARLY;
	return strcmp(how, "outside-kill") != 0 ? POSTS_LONG : LEAVES_BACKLOG;
}

/* Each try has a parent of its own, since a process that has used the adapter stays on its host. */
int main(int count, char **arguments)
{
	unwrapped_kill = dlsym(dlopen("libc.so.6", RTLD_LAZY), "kill");
	insist(count > 2 && unwrapped_kill);
	for (int i = 2; i < count; i++) {
		enum last_act last = last_act_for(arguments[i]);

		for (enum last_act act = last == POSTS_EARLY ? last : TAKES; act <= last; act++) {
			int status;

			if (!fork()) {
				try_ending(arguments[1], arguments[i], act);
				return EXIT_SUCCESS;
			}
			insist(wait(&status) > 0 && !status);
		}
	}
	return EXIT_SUCCESS;
}
