/* SPDX-License-Identifier: BSD-3-Clause */
/* uroce doctor: what this machine can run, and how to mend what it cannot. */
#include <stdlib.h>

#include "apps/uroce/command.h"
#include "apps/uroce/doctor/checks.h"
#include "stack/adapter/adapter.h"
#include "stack/base/log.h"
#include "stack/uplink/ethtool.h"
#include "stack/uplink/uplink.h"

static const char *listening;

static void check_machine(struct patient *patient)
{
	const struct plan *plan = &patient->plan;

	patient->holder = uplink_find_holder(plan);
	if (plan->choice == PORT_PCI)
		pci_describe(&patient->nic, plan->device);
	else if (plan->choice == PORT_SHARED)
		pci_describe(&patient->nic, ethtool_describe(plan->device).bus_address);
	check_cpu(patient);
	check_hugepages(patient);
	check_iommu(patient);
	check_nics(patient);
	check_capabilities(patient);
	check_numa(patient);
	check_stale_state(patient);
}

static void check_adapter(const struct patient *patient, const char *peer)
{
	int error;

	if (findings_failed()) {
		finding(VERDICT_NOTE, "transfer", "not tried: mend what failed above");
		return;
	}
	error = adapter_start();
	if (!check_udp_link(patient) && error) {
		finding(VERDICT_FAIL, "port", "the adapter did not start");
		remedy("see its line above, or add --log debug");
	}
	if (error)
		return;
	check_port(patient);
	transfer_to_self();
	if (findings_failed())
		return;
	if (peer)
		check_path(peer);
	else if (listening)
		transfer_from_peer();
}

static int doctor(int count, char **operands)
{
	static struct patient patient;

	if (count > !listening) {
		log_error("name one peer, or give --listen: see `uroce doctor --help`");
		return EXIT_USAGE;
	}
	if (plan_read(&patient.plan, settings_get()))
		return EXIT_USAGE;
	check_machine(&patient);
	check_adapter(&patient, count ? operands[0] : NULL);
	return findings_failed() ? EXIT_FAILURE : EXIT_SUCCESS;
}

static const struct command_option options[] = {
	{"listen", NULL, "then wait for one transfer from a peer's doctor", &listening},
	{0},
};

static struct command doctor_command = {
	.name = "doctor",
	.operands = "[PEER]",
	.summary = "check this machine, and the path to a peer; say how to fix each fault",
	.options = options,
	.takes_settings = true,
	.run = doctor,
};

COMMAND(doctor_command)
