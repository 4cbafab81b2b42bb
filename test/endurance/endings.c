/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * `endings HOST HOW...`: a child on that host ends or stops in each of these ways. What it had
 * posted must arrive, and what it had taken must be acknowledged.
 */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/endurance/partner.h"

#define TRUE "/bin/true"
/* Enough for ACKs to be held. */
#define ROUNDS 50
#ifdef OWN_EXIT
/* Within the window, more than ROUNDS, and no whole number of bursts. */
#define POSTS 53
#define LAST_ACT POSTS_MANY
#else
/* More than a guest's window, and no whole number of bursts. */
#define POSTS 207
#define LAST_ACT POSTS_LONG
#endif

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
static void end(const char *how)
{
	prctl(PR_SET_DUMPABLE, 0);
	execute(how);
#if defined(OWN_EXIT) && defined(__x86_64__)
	__asm__ volatile("syscall" : : "a"(SYS_exit_group), "D"(0));
#elif defined(OWN_EXIT)
	__asm__ volatile("mov x8, %0; mov x0, 0; svc 0" : : "i"(SYS_exit_group));
#endif
	if (!strcmp(how, "_exit"))
		_exit(0);
	if (!strcmp(how, "quick_exit"))
		quick_exit(0);
	if (!strcmp(how, "exit_group"))
		syscall(SYS_exit_group, 0);
	if (!strcmp(how, "last-thread"))
		syscall(SYS_exit, 0);
	if (!strcmp(how, "abort"))
		abort();
	if (!strcmp(how, "raise"))
		raise(SIGSTOP);
	if (!strcmp(how, "kill"))
		kill(getpid(), SIGKILL);
	if (!strcmp(how, "outside-kill"))
		sigqueue(getpid(), SIGKILL, (union sigval){0});
	if (!strcmp(how, "outside-stop"))
		sigqueue(getpid(), SIGSTOP, (union sigval){0});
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

static void pass_short_messages(struct side *side, const char *how)
{
	for (int i = 0; i < POSTS; i++)
		if (!side->child)
			side_post(side, IBV_WR_SEND);
		else if (side_await(side, true, DEADLINE_SECONDS / 6.0))
			fail("only %d of the posts before %s arrived", i, how);
}

enum last_act {
	TAKES,
	POSTS_MANY,
	POSTS_LONG,
};

static void try_ending(const char *host, const char *how, enum last_act act)
{
	struct side side;

	side_fork(&side, host);
	side_open(&side);
	insist(!side_connect(&side));
	if (act == POSTS_LONG) {
		pass_long_message(&side, how);
	} else {
		side_post_receives(&side, POSTS);
		side_meet(&side);
	}
	if (act == POSTS_MANY)
		pass_short_messages(&side, how);
	if (act == TAKES)
		(side.child ? send_until_it_ends : take_and_end)(&side, how);
	if (!side.child)
		end(how);
	kill(side.child, SIGKILL);
	insist(waitpid(side.child, NULL, 0) > 0);
}

/* Each try has a parent of its own, since a process that has used the adapter stays on its host. */
int main(int count, char **arguments)
{
	insist(count > 2);
	for (int i = 2; i < count; i++) {
		for (enum last_act act = TAKES; act <= LAST_ACT; act++) {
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
