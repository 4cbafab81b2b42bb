/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A DPDK program with a port of its own, which opens the RDMA device as SPDK does: after it has
 * started the EAL, and until it has cleaned that up. It ends at SIGUSR1.
 */
#include <err.h>
#include <infiniband/verbs.h>
#include <rte_ethdev.h>
#include <signal.h>
#include <unistd.h>

int main(void)
{
	char *arguments[] = {"program",	       "--no-huge",	  "--no-pci",  "--no-shconf",
			     "--no-telemetry", "--vdev=net_null", "--lcores=0"};
	struct ibv_device **devices;
	sigset_t ending;

	setlinebuf(stdout);
	sigemptyset(&ending);
	sigaddset(&ending, SIGUSR1);
	sigprocmask(SIG_BLOCK, &ending, NULL);
	if (rte_eal_init(RTE_DIM(arguments), arguments) < 0)
		errx(EXIT_FAILURE, "rte_eal_init");
	devices = ibv_get_device_list(NULL);
	if (!devices || !ibv_open_device(*devices))
		err(EXIT_FAILURE, "ibv_open_device");
	RTE_LOG(ERR, USER1, "its own log\n");
	printf("ports: %u\n", rte_eth_dev_count_avail());
	sigwaitinfo(&ending, NULL);
	if (rte_eal_cleanup())
		errx(EXIT_FAILURE, "rte_eal_cleanup");
	/* Long enough for our threads to come upon anything that has gone. */
	usleep(200000);
	return 0;
}
