/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A child posts a run of SENDs, of which the last wait for a burst, and ends at once in each way
 * that the C library offers. Its parent must receive them all.
 */
#include <err.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SENDS 14
#define TRUE "/bin/true"
#define WAYS(WAY)                                                                                  \
	WAY(_exit(0))                                                                              \
	WAY(_Exit(0))                                                                              \
	WAY(quick_exit(0))                                                                         \
	WAY(_exit(daemon(1, 1)))                                                                   \
	WAY(execl(TRUE, "true", "a", NULL))                                                        \
	WAY(execle("/bin/sh", "sh", "-c", "exit $A", NULL, (char *[]){"A=0", NULL}))               \
	WAY(execlp("true", "true", NULL))                                                          \
	WAY(execv(TRUE, arguments))                                                                \
	WAY(execvp("true", arguments))                                                             \
	WAY(execvpe("true", arguments, environ))                                                   \
	WAY(fexecve(open(TRUE, O_RDONLY), arguments, environ))                                     \
	WAY(execveat(AT_FDCWD, TRUE, arguments, environ, 0))                                       \
	WAY(syscall(SYS_exit_group, 0))                                                            \
	WAY(syscall(SYS_execve, TRUE, arguments, environ))                                         \
	WAY(syscall(SYS_execveat, AT_FDCWD, TRUE, arguments, environ, 0))                          \
	WAY(syscall(SYS_kill, getpid(), SIGKILL))                                                  \
	WAY(syscall(SYS_tgkill, getpid(), gettid(), SIGKILL))

#define NAME(call) #call,
static const char *const ways[] = {WAYS(NAME)};

static void end(const char *way)
{
	char *arguments[] = {"true", NULL};

#define TAKE(call)                                                                                 \
	if (!strcmp(way, #call))                                                                   \
		(void)(call);
	WAYS(TAKE)
	err(1, "%s", way);
}

static void swap(int channel, void *bytes, size_t length)
{
	if (write(channel, bytes, length) < 0 || read(channel, bytes, length) != (ssize_t)length)
		errx(1, "the other end is gone");
}

static struct ibv_qp *connect_to_other(int channel)
{
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	struct ibv_cq *cq = ibv_create_cq(context, 2 * SENDS, NULL, NULL, 0);
	struct ibv_qp *qp = ibv_create_qp(ibv_alloc_pd(context),
					  &(struct ibv_qp_init_attr){.send_cq = cq,
								     .recv_cq = cq,
								     .cap = {SENDS, SENDS, 1, 1, 0},
								     .qp_type = IBV_QPT_RC});
	struct ibv_qp_attr to = {.qp_state = IBV_QPS_INIT,
				 .port_num = 1,
				 .path_mtu = IBV_MTU_1024,
				 .dest_qp_num = qp->qp_num,
				 .ah_attr.port_num = 1};
	int error = ibv_modify_qp(
		qp, &to, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);

	swap(channel, &to.dest_qp_num, sizeof(to.dest_qp_num));
	to.qp_state = IBV_QPS_RTR;
	error |= ibv_modify_qp(qp, &to,
			       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				       IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				       IBV_QP_MIN_RNR_TIMER);
	to.qp_state = IBV_QPS_RTS;
	error |= ibv_modify_qp(qp, &to,
			       IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				       IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
	for (int i = 0; i < SENDS; i++)
		error |= ibv_post_recv(qp, &(struct ibv_recv_wr){0}, &(struct ibv_recv_wr *){NULL});
	if (error)
		errx(1, "cannot connect");
	swap(channel, &error, 1);
	return qp;
}

static void send_and_end(int channel, const char *way)
{
	struct ibv_qp *qp = connect_to_other(channel);

	for (int i = 0; i < SENDS; i++)
		ibv_post_send(qp, &(struct ibv_send_wr){.opcode = IBV_WR_SEND},
			      &(struct ibv_send_wr *){NULL});
	end(way);
}

static int receive_all(int channel)
{
	struct ibv_qp *qp = connect_to_other(channel);
	struct ibv_wc completion;
	int received = 0;

	for (time_t limit = time(NULL) + 10; received < SENDS && time(NULL) < limit;)
		received += ibv_poll_cq(qp->recv_cq, 1, &completion) == 1 && !completion.status;
	return received;
}

int main(void)
{
	for (size_t i = 0; i < sizeof(ways) / sizeof(*ways); i++) {
		int channel[2];
		int received;
		int status;

		if (socketpair(AF_UNIX, SOCK_STREAM, 0, channel))
			err(1, "socketpair");
		if (!fork())
			send_and_end(channel[1], ways[i]);
		close(channel[1]);
		received = receive_all(channel[0]);
		wait(&status);
		if (received != SENDS || (status && status != SIGKILL))
			errx(1, "%s: %d of %d came, status %#x", ways[i], received, SENDS, status);
	}
	_exit(0);
}
