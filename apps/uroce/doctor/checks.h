/* SPDX-License-Identifier: BSD-3-Clause */
/* The doctor's checks. Each prints its findings, and changes nothing on the machine. */
#pragma once

#include <sys/types.h>

#include "apps/uroce/doctor/finding.h"
#include "stack/uplink/pci.h"
#include "stack/uplink/plan.h"

/* The port that the options name, or that is served here. */
struct patient {
	struct plan plan;
	pid_t holder; /* of the port: -1 for nobody, 0 in another PID namespace */
	/* Behind --pci or --iface. Its address is empty when there is none. */
	struct pci_device nic;
};

/* Whether this process would have to drive a port of that kind itself. */
static inline bool will_open(const struct patient *patient, enum port_choice choice)
{
	return patient->plan.choice == choice && patient->holder < 0;
}

/* machine.c */
void check_cpu(const struct patient *patient);
void check_hugepages(const struct patient *patient);
void check_iommu(const struct patient *patient);
void check_nics(const struct patient *patient);
void check_numa(const struct patient *patient);

/* rights.c */
void check_capabilities(const struct patient *patient);

/* stale.c */
void check_stale_state(const struct patient *patient);

/* The rest need the adapter. */

/* path.c */
void check_port(const struct patient *patient);
/* `peer` is an address or a name. */
void check_path(const char *peer);

/* udp.c */
/* Follows the adapter's start, whether or not that failed. Returns whether it found a fault. */
bool check_udp_link(const struct patient *patient);
/* Whether some sender's packets have all failed their ICRC. If so, it says why. */
bool check_nat(void);

/* transfer.c */
void transfer_to_self(void);
void transfer_to_peer(const union ibv_gid *peer);
/* Answers one transfer_to_peer(), however long that takes to come. */
void transfer_from_peer(void);
