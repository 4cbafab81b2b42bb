/* SPDX-License-Identifier: BSD-3-Clause */
/* `habits HOST NAME`: a connection to a child on that host must work, whatever the program does. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "stack/base/compiler.h"
#include "stack/base/priority.h"
#include "test/endurance/partner.h"
#include "test/lab/masks.h"

#define NOBODY 65534
#define ROUNDS 200

static struct side side;

static void write_both_ways(void)
{
	side_meet(&side);
	side_post(&side, IBV_WR_RDMA_WRITE);
	insist(side_await(&side, false, DEADLINE_SECONDS) == IBV_WC_SUCCESS);
	side_meet(&side);
}

static void open_and_connect(void)
{
	side_open(&side);
	insist(!side_connect(&side));
}

/* The child is stopped for twice as long as the retries last. */
static void outlast_stop(void)
{
	side_meet(&side);
	if (side.child) {
		insist(waitpid(side.child, NULL, WUNTRACED) > 0);
		side_post(&side, IBV_WR_RDMA_WRITE);
		insist(side_await(&side, false, 1.1) == NO_COMPLETION &&
		       !kill(side.child, SIGCONT));
		insist(side_await(&side, false, DEADLINE_SECONDS) == IBV_WC_SUCCESS);
	} else {
		raise(SIGSTOP);
	}
	side_meet(&side);
}

/* Once its queue pair is gone they run out, whether it runs or is stopped. */
static void lose_queue_pair(bool stops)
{
	open_and_connect();
	write_both_ways();
	outlast_stop();
	insist(side.child || !ibv_destroy_qp(side.qp));
	side_meet(&side);
	if (side.child) {
		insist(!stops || waitpid(side.child, NULL, WUNTRACED) > 0);
		side_post(&side, IBV_WR_RDMA_WRITE);
		insist(side_await(&side, false, DEADLINE_SECONDS) == IBV_WC_RETRY_EXC_ERR);
		insist(!kill(side.child, SIGCONT));
	} else if (stops) {
		raise(SIGSTOP);
	}
	side_meet(&side);
}

static void stop(void)
{
	lose_queue_pair(true);
}

static void stop_and_go_on(void)
{
	lose_queue_pair(false);
}

/* A queue pair that was reset is waited for again once it has come back. */
static void stop_after_reset(void)
{
	struct ibv_qp_attr state = {.qp_state = IBV_QPS_RESET,
				    .port_num = 1,
				    .qp_access_flags = IBV_ACCESS_REMOTE_WRITE};

	open_and_connect();
	write_both_ways();
	insist(!ibv_modify_qp(side.qp, &state, IBV_QP_STATE));
	state.qp_state = IBV_QPS_INIT;
	insist(!ibv_modify_qp(side.qp, &state, mask_to_reach(IBV_QPT_RC, IBV_QPS_INIT)));
	insist(!side_connect(&side));
	outlast_stop();
}

static void become(uid_t user)
{
	side_open(&side);
	insist(!setgid(user) && !setuid(user) && !side_connect(&side));
	write_both_ways();
}

static void setuid_one(void)
{
	become(side.child ? 0 : NOBODY);
}

static void setuid_apart(void)
{
	become(side.child ? NOBODY - 1 : NOBODY);
}

/* The child connects with the fewest descriptors that ibv_modify_qp() accepts, and has no more. */
static void run_out_of_descriptors(void)
{
	struct rlimit limit = {1024, 1024};
	int newest = -1;
	int error;

	side_open(&side);
	if (!side.child) {
		insist(!setrlimit(RLIMIT_NOFILE, &limit));
		for (int fd; (fd = dup(side.socket)) >= 0;)
			newest = fd < 500 ? fd : newest;
		insist(side_connect(&side) == EMFILE);
		while ((error = side_connect(&side)) == EMFILE)
			close(newest--);
		insist(!error);
		while (dup(side.socket) >= 0)
			;
	}
	side_meet(&side);
	insist(!side.child || !side_connect(&side));
	write_both_ways();
}

/* The first datagram to a process needs a link. Both ways of posting must say that there is none.
 */
static void send_without_descriptors(bool to_group)
{
	const union ibv_gid group = {.raw = {[10] = 0xff, 0xff, 239, 1, 2, 3}};
	struct ibv_send_wr request = {.opcode = IBV_WR_SEND};
	struct ibv_send_wr *bad = NULL;
	struct ibv_qp_ex *qp;
	int newest = -1;

	side_open(&side);
	if (side.child && to_group)
		insist(!ibv_attach_mcast(side_open_datagram_qp(&side), &group, 0));
	side_meet(&side);
	if (!side.child) {
		qp = ibv_qp_to_qp_ex(side_open_datagram_qp(&side));
		request.wr.ud.remote_qpn = to_group ? 0xffffff : side.peer.qpn;
		request.wr.ud.ah = ibv_create_ah(
			side.qp->pd, &(struct ibv_ah_attr){.grh = {to_group ? group : side.peer.gid,
								   .sgid_index = side.gid_index},
							   .is_global = true,
							   .port_num = 1});
		insist(request.wr.ud.ah && !setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, 1024}));
		for (int fd; (fd = dup(side.socket)) >= 0;)
			newest = fd < 500 ? fd : newest;
		insist(ibv_post_send(&qp->qp_base, &request, &bad) == EMFILE && bad == &request);
		ibv_wr_start(qp);
		ibv_wr_send(qp);
		ibv_wr_set_ud_addr(qp, request.wr.ud.ah, request.wr.ud.remote_qpn, 0);
		insist(ibv_wr_complete(qp) == EMFILE);
		for (int i = 0; i < 8; i++)
			close(newest--);
		insist(!ibv_post_send(&qp->qp_base, &request, &bad));
	}
	side_meet(&side);
}

static void send_a_datagram_without_descriptors(void)
{
	send_without_descriptors(false);
}

static void send_to_a_group_without_descriptors(void)
{
	send_without_descriptors(true);
}

/* Whichever comes first, a request that has failed leaves its queue pair in the error state. */
static void drain_behind_bad_request(void)
{
	struct ibv_send_wr request = {
		.sg_list = &(struct ibv_sge){1, 8, 0}, .num_sge = 1, .opcode = IBV_WR_SEND};
	struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_SQD};

	open_and_connect();
	if (side.child) {
		insist(!ibv_post_send(side.qp, &request, &(struct ibv_send_wr *){NULL}));
		ibv_modify_qp(side.qp, &attributes, IBV_QP_STATE);
		insist(side_await(&side, false, DEADLINE_SECONDS) == IBV_WC_LOC_PROT_ERR);
		insist(!ibv_query_qp(side.qp, &attributes, IBV_QP_STATE,
				     &(struct ibv_qp_init_attr){0}));
		insist(attributes.qp_state == IBV_QPS_ERR);
	}
	side_meet(&side);
}

static ssize_t end_at_once(void *cookie UNUSED, const char *text UNUSED, size_t length UNUSED)
{
	_exit(0);
}

/* As a signal's handler may. malloc_stats() prints with the heap locked, and a first READ waits. */
static void end_inside_allocator(void)
{
	FILE *trap = fopencookie(NULL, "w", (cookie_io_functions_t){.write = end_at_once});

	side_open(&side);
	if (side.child)
		return;
	side.peer.qpn = side.qp->qp_num;
	insist(trap && !setvbuf(trap, NULL, _IONBF, 0) && !side_connect(&side));
	alarm(DEADLINE_SECONDS / 6);
	side_await(&side, false, 0.01);
	side_post(&side, IBV_WR_RDMA_READ);
	stderr = trap;
	malloc_stats();
}

static void *outlive_main(void *argument UNUSED)
{
	usleep(50000);
	write_both_ways();
	return NULL;
}

static void end_main_thread_if(bool confined)
{
	pthread_t thread;

	open_and_connect();
	if (side.child) {
		write_both_ways();
		return;
	}
	insist(!pthread_create(&thread, NULL, outlive_main, NULL) && !pthread_detach(thread));
	/* It then has no /proc, and can start no thread. pthread_exit() needs the unwinder. */
	if (confined)
		insist(dlopen("libgcc_s.so.1", RTLD_NOW) && !chroot(".") && !unshare(CLONE_NEWPID));
	pthread_exit(NULL);
}

static void end_main_thread(void)
{
	end_main_thread_if(false);
}

static void end_confined_main_thread(void)
{
	end_main_thread_if(true);
}

static void end_main_thread_with_no_proc(void)
{
	insist(!unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) &&
	       !mount("none", "/proc", "tmpfs", 0, NULL));
	end_main_thread();
}

static void close_everything_else(void)
{
	close(STDIN_FILENO);
	open_and_connect();
	insist(dup2(side.socket, STDIN_FILENO) == STDIN_FILENO);
	closefrom(side.socket + 1);
	write_both_ways();
}

/* The kernel lets such a thread make no other. */
static void start_with_a_deadline(void)
{
	struct scheduling scheduling = {.size = sizeof(scheduling),
					.policy = SCHED_DEADLINE,
					.runtime_ns = 2000000,
					.deadline_ns = 10000000};

	insist(side.child || !syscall(SYS_sched_setattr, 0, &scheduling, 0));
	open_and_connect();
	write_both_ways();
	insist(side.child || sched_getscheduler(0) == SCHED_DEADLINE);
}

static void give_up(int number UNUSED)
{
	_exit(EXIT_SUCCESS);
}

/* The child's exit would last for as long as its parent takes a message now and then. */
static void lose_patience_in_exit(void)
{
	open_and_connect();
	side_meet(&side);
	for (int i = 0; !side.child && i < QUEUE_DEPTH; i++)
		side_post(&side, IBV_WR_SEND);
	if (!side.child) {
		signal(SIGALRM, give_up);
		ualarm(100000, 0);
		_exit(EXIT_FAILURE);
	}
	for (int taken = 0; !poll(&(struct pollfd){side.socket, POLLIN, 0}, 1, 50); taken++) {
		insist(taken < ROUNDS);
		side_post_receives(&side, 1);
	}
}

static void ignore_faults_over_exec(void)
{
	open_and_connect();
	if (side.child)
		return;
	signal(SIGBUS, SIG_IGN);
	execl("/bin/sh", "sh", "-c", "kill -BUS $$", NULL);
	fail("there is no shell");
}

static void finish_slowly(void *value)
{
	outlive_main(value);
}

/* The main thread is still the program's while its destructors run. */
static void end_main_thread_slowly(void)
{
	pthread_key_t key;

	open_and_connect();
	if (side.child) {
		write_both_ways();
		return;
	}
	insist(!pthread_key_create(&key, finish_slowly) && !pthread_setspecific(key, &side));
	pthread_exit(NULL);
}

/* The child's own child runs no fork handlers, and outlives it. */
static void die_behind_bare_fork(void)
{
	open_and_connect();
	write_both_ways();
	if (!side.child && !_Fork())
		_exit((int)read(side.socket, &(char){0}, 1));
	if (!side.child)
		_exit(0);
	insist(!waitid(P_PID, side.child, &(siginfo_t){0}, WEXITED | WNOWAIT));
	side_post(&side, IBV_WR_RDMA_WRITE);
	insist(side_await(&side, false, DEADLINE_SECONDS / 6.0) == IBV_WC_RETRY_EXC_ERR);
}

/* The parent, which may share the CPU, sleeps between its polls and stands higher. */
static void become_real_time(void)
{
	insist(!sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){side.child ? 20 : 10}));
}

/* The child never polls, so only a thread of ours can place the WRITEs that it spins for. */
static void spin_on_memory(void)
{
	double until = seconds_now() + DEADLINE_SECONDS / 6.0;
	struct ibv_wc completion;

	side_meet(&side);
	for (uint64_t round = 1; side.child && round <= ROUNDS; round++) {
		side.memory[0] = round;
		side_post(&side, IBV_WR_RDMA_WRITE);
		while (usleep(100), !ibv_poll_cq(side.cq, 1, &completion))
			insist(seconds_now() < until);
		insist(completion.status == IBV_WC_SUCCESS);
	}
	while (!side.child && side.memory[1] != ROUNDS)
		insist(seconds_now() < until);
	side_meet(&side);
}

static void real_time_first(void)
{
	become_real_time();
	open_and_connect();
	spin_on_memory();
}

static void real_time_later(void)
{
	open_and_connect();
	become_real_time();
	spin_on_memory();
}

static void real_time_raised(void)
{
	open_and_connect();
	insist(!sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}));
	insist(!pthread_setschedprio(pthread_self(), side.child ? 20 : 10));
	spin_on_memory();
}

static int count_real_time_threads(void)
{
	DIR *tasks = opendir("/proc/self/task");
	int count = 0;

	insist(tasks);
	for (const struct dirent *task; (task = readdir(tasks));)
		count += task->d_name[0] != '.' &&
			 sched_getscheduler((pid_t)strtol(task->d_name, NULL, 10)) == SCHED_FIFO;
	closedir(tasks);
	return count;
}

/* With no privilege left, it asks in vain for more. */
static void real_time_refused(void)
{
	int before;

	open_and_connect();
	become_real_time();
	before = count_real_time_threads();
	if (!side.child)
		insist(!setuid(NOBODY) &&
		       sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){99}));
	insist(count_real_time_threads() >= before);
	spin_on_memory();
}

static void *spin_in_thread(void *argument)
{
	spin_on_memory();
	return argument;
}

static void real_time_thread(void)
{
	pthread_attr_t attributes;
	pthread_t thread;

	open_and_connect();
	insist(!pthread_attr_init(&attributes) &&
	       !pthread_attr_setinheritsched(&attributes, PTHREAD_EXPLICIT_SCHED) &&
	       !pthread_attr_setschedpolicy(&attributes, SCHED_FIFO) &&
	       !pthread_attr_setschedparam(&attributes,
					   &(struct sched_param){side.child ? 20 : 10}));
	insist(!pthread_create(&thread, &attributes, spin_in_thread, NULL) &&
	       !pthread_join(thread, NULL));
}

int main(int count, char **arguments)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} habits[] = {
		{"stop", stop},
		{"stop-and-go-on", stop_and_go_on},
		{"stop-after-reset", stop_after_reset},
		{"setuid-one", setuid_one},
		{"setuid-apart", setuid_apart},
		{"descriptors", run_out_of_descriptors},
		{"datagram", send_a_datagram_without_descriptors},
		{"multicast", send_to_a_group_without_descriptors},
		{"drain", drain_behind_bad_request},
		{"exit-in-malloc", end_inside_allocator},
		{"pthread-exit", end_main_thread},
		{"confined-pthread-exit", end_confined_main_thread},
		{"slow-pthread-exit", end_main_thread_slowly},
		{"pthread-exit-without-proc", end_main_thread_with_no_proc},
		{"closefrom", close_everything_else},
		{"deadline", start_with_a_deadline},
		{"ignored-fault", ignore_faults_over_exec},
		{"impatient-exit", lose_patience_in_exit},
		{"bare-fork", die_behind_bare_fork},
		{"real-time-raised", real_time_raised},
		{"real-time-refused", real_time_refused},
		{"real-time-thread", real_time_thread},
		{"real-time-first", real_time_first},
		{"real-time-later", real_time_later},
	};
	size_t i = 0;
	int status = 0;

	insist(count == 3);
	while (strcmp(habits[i].name, arguments[2]) != 0)
		insist(++i < ARRAY_SIZE(habits));
	side_fork(&side, arguments[1]);
	habits[i].run();
	insist(!side.child || (waitpid(side.child, &status, 0) > 0 && !status));
	return EXIT_SUCCESS;
}
