/* SPDX-License-Identifier: BSD-3-Clause */
/* A sample as one line of JSON: an array of the objects that --counters writes, with more keys. */
#include <stdio.h>

#include "apps/uroce/observe/sample.h"
#include "stack/net/address.h"
#include "stack/transport/qp.h"

static json_t *describe_peer(const struct qp_record *qp)
{
	if (!qp->connected)
		return json_null();
	return json_pack("{ss sI}", "address", gid_text(&qp->peer_gid).text, "qpn",
			 (json_int_t)qp->peer_qpn);
}

static json_t *describe_qp(const struct qp_record *qp)
{
	return json_pack(
		"{sI ss ss so si si si sI sI sI sI sI sI}", "qpn", (json_int_t)qp->qpn, "type",
		qp_type_name(qp), "state", qp_state_name(qp->state), "peer", describe_peer(qp),
		"sl", qp->sl, "tos", qp->tos, "mtu", qp->mtu, "sent_messages",
		(json_int_t)qp->messages_sent, "rcvd_messages", (json_int_t)qp->messages_received,
		"resent_pkts", (json_int_t)qp->packets_resent, "in_flight_pkts",
		(json_int_t)qp->packets_in_flight, "window_pkts", (json_int_t)qp->window_packets,
		"round_trip_ns", (json_int_t)qp->round_trip_ns);
}

/* One at a time, since a million of them as one tree would take gigabytes. */
static void print_qps(const struct process *process)
{
	fputs(", \"queue_pairs\": [", stdout);
	for (size_t i = 0; i < process->qp_count; i++) {
		json_t *qp = describe_qp(&process->qps[i]);

		fputs(i ? ", " : "", stdout);
		json_dumpf(qp, stdout, 0);
		json_decref(qp);
	}
	putchar(']');
}

void print_json(const struct sample *sample)
{
	putchar('[');
	for (size_t i = 0; i < sample->count; i++) {
		const struct process *process = &sample->processes[i];

		fputs(i ? ", {" : "{", stdout);
		json_dumpf(process->report, stdout, JSON_EMBED | JSON_ENSURE_ASCII);
		if (!process->trouble)
			print_qps(process);
		putchar('}');
	}
	puts("]");
}
