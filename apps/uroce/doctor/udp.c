/* SPDX-License-Identifier: BSD-3-Clause */
/* What only the UDP link meets: the host's firewall, other sockets on the port, and NAT. */
#include <errno.h>

#include "apps/uroce/doctor/checks.h"
#include "stack/adapter/adapter.h"
#include "stack/uplink/sink.h"
#include "stack/uplink/udp_port.h"

/* Half of what holds the widest window, since the kernel doubles it. */
#define RMEM_MAX_WANTED (2U << 20)

static void explain_taken_port(const struct patient *patient, enum verdict verdict)
{
	uid_t stranger = sink_find_stranger();

	if (stranger)
		finding(verdict, "udp port", "user %u has bound port %d", stranger, ROCE_UDP_PORT);
	else
		finding(verdict, "udp port", "Soft-RoCE or another program has bound port %d",
			ROCE_UDP_PORT);
	remedy("end that (`ss -uanp`, `rdma link`), or share the port: sudo uroce serve --iface %s --allow USER",
	       quoted(patient->plan.device).text);
}

static void check_buffer(const struct patient *patient)
{
	uint32_t bytes = udp_port_buffer_bytes();

	if (bytes >= MIN(2 * RMEM_MAX_WANTED, patient->plan.socket_buffer_bytes))
		return;
	finding(VERDICT_NOTE, "udp buffer",
		"a socket holds only %u KiB, which is slow over a long path or from many peers",
		bytes / 1024);
	remedy("sudo sysctl net.core.rmem_max=%u", RMEM_MAX_WANTED);
}

bool check_udp_link(const struct patient *patient)
{
	int trouble = udp_port_trouble();
	/* Raw frames or a loan may have stood in. */
	enum verdict verdict = fails_if(!adapter_is_running() || udp_port_is_open());

	if (trouble == -EPERM || trouble == -ETIMEDOUT) {
		finding(verdict, "firewall", "this host drops what %s UDP port %d",
			trouble == -EPERM ? "it sends to" : "comes to", ROCE_UDP_PORT);
		remedy("remove the rule that `sudo nft list ruleset` shows for that port");
		return true;
	}
	if (trouble == -EADDRINUSE) {
		explain_taken_port(patient, verdict);
		return true;
	}
	if (udp_port_is_open()) {
		finding(VERDICT_OK, "udp port", "%d is ours", ROCE_UDP_PORT);
		check_buffer(patient);
	}
	return false;
}

bool check_nat(void)
{
	if (!load_relaxed(&shared_counters.value[COUNTER_UDP_REWRITTEN_FLOWS]))
		return false;
	finding(VERDICT_FAIL, "nat",
		"the peer's packets arrive with changed addresses or ports, and so fail their ICRC");
	remedy("route between the hosts without NAT, or through a tunnel such as VXLAN or WireGuard");
	return true;
}
