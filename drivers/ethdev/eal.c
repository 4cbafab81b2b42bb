/* SPDX-License-Identifier: BSD-3-Clause */
#include "drivers/ethdev/eal.h"

#include <errno.h>
#include <pthread.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_lcore.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "drivers/ethdev/drivers.h"
#include "drivers/ethdev/failure.h"

#define ARGUMENTS_MAX 128

/* The EAL keeps pointers into these. */
static char line[4096];
static char *arguments[ARGUMENTS_MAX + 1];
static int argument_count;
static bool has_drivers;
static int result;

static bool asks_for_hugepages(const char *eal)
{
	static const char *const hints[] = {"--huge-dir", "--in-memory", "--socket-mem",
					    "--single-file-segments"};

	for (size_t i = 0; i < ARRAY_SIZE(hints); i++)
		if (strstr(eal, hints[i]))
			return true;
	return false;
}

/* Nothing is shared with other DPDK processes, and only an empty /run/dpdk is left behind. */
static const char *memory_arguments(const struct ethdev_request *request, const char *eal)
{
	if (strstr(eal, "--no-huge"))
		return "--no-shconf";
	if (request->kind != ETHDEV_PCI && !asks_for_hugepages(eal))
		return "--no-shconf --no-huge -m 32";
	return strstr(eal, "--legacy-mem") ? "--no-shconf --huge-unlink" : "--in-memory";
}

static bool build_arguments(const struct ethdev_request *request)
{
	const char *eal = request->eal ?: "";
	bool pci = request->kind == ETHDEV_PCI;
	char *rest = line;
	char *word;

	/* The engines run their own poll loops, so the EAL gets one lcore, which ends at once. */
	if (snprintf(line, sizeof(line), "uroce --lcores 0@%d --no-telemetry %s %s %s %s",
		     sched_getcpu(), memory_arguments(request, eal), pci ? "-a" : "--no-pci",
		     pci ? request->name : "", eal) >= (int)sizeof(line))
		return false;
	while (argument_count < ARGUMENTS_MAX && (word = strtok_r(rest, " \t\r\n", &rest)))
		arguments[argument_count++] = word;
	return argument_count < ARGUMENTS_MAX;
}

static void *initialise(void *argument)
{
	const struct ethdev_request *request = argument;
	bool loads_all = !has_drivers || !drivers_hide();
	const char *fix = "see UROCE_LOG=debug";

	/* The EAL all but spins for its interrupt thread, which a real-time caller would keep out.
	 */
	pthread_setschedparam(pthread_self(), SCHED_OTHER, &(struct sched_param){0});
	if (rte_eal_init(argument_count, arguments) >= 0)
		return NULL;
	if (request->eal)
		fix = "check --eal, and see UROCE_LOG=debug";
	else if (has_drivers && loads_all)
		fix = "without CAP_SYS_ADMIN it loads every driver, so hold the port with `uroce serve`";
	result = fail(-rte_errno ?: -EINVAL, "DPDK did not start (%s): %s", rte_strerror(rte_errno),
		      fix);
	return NULL;
}

bool eal_is_foreign(void)
{
	return !argument_count && rte_lcore_count();
}

/* The EAL pins the thread that starts it, and its own threads inherit that one's signal mask. */
int eal_start(const struct ethdev_request *request)
{
	pthread_t thread;
	sigset_t blocked;
	sigset_t callers;
	int error;

	has_drivers = drivers_load(request);
	if (argument_count || eal_is_foreign())
		return result;
	if (!build_arguments(request))
		return result = fail(-E2BIG, "--eal is too long: give fewer arguments");
	sigfillset(&blocked);
	sigdelset(&blocked, SIGBUS); /* which tells the EAL that a hugepage is not to be had */
	pthread_sigmask(SIG_SETMASK, &blocked, &callers);
	error = pthread_create(&thread, NULL, initialise, (void *)request);
	pthread_sigmask(SIG_SETMASK, &callers, NULL);
	if (error)
		return result =
			       fail(-error, "no thread could be started for DPDK: raise ulimit -u");
	pthread_join(thread, NULL);
	return result;
}
