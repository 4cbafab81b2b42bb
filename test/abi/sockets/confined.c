/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * `confined HOW PORT [SERVER_ADDRESS]`: both ends take turns to send a byte, and the server
 * confines itself half way. The one that is given an address is the client.
 */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ROUNDS 2000
#define insist(truth) ((truth) ? (void)0 : err(1, "%s", #truth))
#define ALLOW(name)                                                                                \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1),                                     \
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

static void filter(unsigned int flags, unsigned int others)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		ALLOW(read),
		ALLOW(write),
		ALLOW(exit_group),
		ALLOW(prctl),
		ALLOW(seccomp),
		BPF_STMT(BPF_RET | BPF_K, others),
	};
	struct sock_fprog program = {sizeof(steps) / sizeof(*steps), steps};

	insist(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
	       !syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program));
}

static nlink_t count_threads(void)
{
	struct stat tasks;

	insist(!stat("/proc/self/task", &tasks));
	return tasks.st_nlink - 2;
}

static void confine(const char *how)
{
	nlink_t threads = count_threads();

	if (!strcmp(how, "user-namespace")) {
		/* The adapter ends, and then starts again. */
		filter(0, SECCOMP_RET_ALLOW);
		insist(!close(open("/sys/class/infiniband/uroce0/ports/1/state", O_RDONLY)));
		insist(count_threads() == threads && !unshare(CLONE_NEWUSER));
		/* Other processes would wait at any socket of ours that was left. */
		for (int fd = FD_SETSIZE / 2; fd < 2 * FD_SETSIZE; fd++)
			insist(getsockname(fd, &(struct sockaddr){0}, &(socklen_t){0}));
	} else if (!strcmp(how, "verbs")) {
		filter(0, SECCOMP_RET_ALLOW);
		insist(count_threads() == 1 && ibv_open_device(*ibv_get_device_list(NULL)));
		filter(0, SECCOMP_RET_ALLOW);
		insist(count_threads() == threads);
	} else {
		filter(strcmp(how, "filter") ? SECCOMP_FILTER_FLAG_TSYNC : 0,
		       SECCOMP_RET_KILL_PROCESS);
		filter(0, SECCOMP_RET_KILL_PROCESS);
	}
}

int main(int count, char **words)
{
	struct sockaddr_in address = {AF_INET, htons(strtol(words[2], NULL, 10)), {0}, {0}};
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	int is_client = count > 3;

	if (is_client) {
		address.sin_addr.s_addr = inet_addr(words[3]);
		insist(!connect(fd, (struct sockaddr *)&address, sizeof(address)));
	} else {
		insist(!bind(fd, (struct sockaddr *)&address, sizeof(address)) && !listen(fd, 1));
		fd = accept(fd, NULL, NULL);
	}
	for (int round = 0; round < ROUNDS; round++) {
		unsigned char byte = round;

		if (!is_client && round == ROUNDS / 2)
			confine(words[1]);
		insist(!is_client || write(fd, &byte, 1) == 1);
		insist(read(fd, &byte, 1) == 1 && byte == (unsigned char)round);
		insist(is_client || write(fd, &byte, 1) == 1);
	}
	return 0;
}
