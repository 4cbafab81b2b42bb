/* SPDX-License-Identifier: BSD-3-Clause */
#include "test/abi/verbs/probe.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

struct end prober;
struct end probed;
size_t page;

void probe_open(void)
{
	page = (size_t)getpagesize();
	rig_open();
	pair_create(&prober, &probed);
	reaches(probed.buffer, probed.mr->rkey);
}

void probe_mend(void)
{
	struct ibv_wc completion;

	succeeds(move_to(prober.qp, IBV_QPS_RESET));
	succeeds(move_to(probed.qp, IBV_QPS_RESET));
	while (ibv_poll_cq(prober.cq, 1, &completion) || ibv_poll_cq(probed.cq, 1, &completion))
		;
	join(&prober, &probed);
}

enum ibv_wc_status probe(enum ibv_wr_opcode opcode, const void *address, uint32_t length,
			 uint32_t rkey)
{
	memset(prober.buffer, PROBE_BYTE, length);
	enum ibv_wc_status status = transfer(&prober, opcode, length, (uintptr_t)address, rkey);

	if (status != IBV_WC_SUCCESS)
		probe_mend();
	return status;
}

struct ibv_mr *region_over(void *address, size_t length)
{
	return made(ibv_reg_mr(pd, address, length, ACCESS_ALL | IBV_ACCESS_MW_BIND));
}

bool probe_reach(uint8_t *address, uint32_t rkey)
{
	memset(address, 1, 8);
	enum ibv_wc_status status = probe(IBV_WR_RDMA_READ, address, 8, rkey);
	bool reached = status == IBV_WC_SUCCESS;

	gives(status, reached ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
	gives(prober.buffer[0], reached ? 1 : PROBE_BYTE);
	gives(probe(IBV_WR_RDMA_WRITE, address, 8, rkey), status);
	gives(address[0], reached ? PROBE_BYTE : 1);
	return reached;
}

int status_of_child(void (*body)(void))
{
	pid_t pid = fork();
	int status;

	if (!pid) {
		setrlimit(RLIMIT_CORE, &(struct rlimit){0});
		body();
		_exit(0);
	}
	gives(waitpid(pid, &status, 0), pid);
	return status;
}
