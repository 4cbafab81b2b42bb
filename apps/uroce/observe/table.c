/* SPDX-License-Identifier: BSD-3-Clause */
/* A sample for people, with the rates since the one before. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "apps/uroce/observe/sample.h"
#include "stack/base/clock.h"
#include "stack/net/address.h"
#include "stack/transport/qp.h"

#define QPS_SHOWN 10
#define STREAMS_SHOWN 10

/* A process twice. One that is new is compared with itself, so its rates are 0. */
struct change {
	const struct process *now;
	const struct process *before;
	double seconds;
};

struct qp_row {
	const struct qp_record *qp;
	uint32_t sent;
	uint32_t received;
};

/* A terminal acts on the control characters of ASCII, and on those from U+0080 to U+009F. */
static void print_text(const char *text)
{
	for (const unsigned char *next = (const unsigned char *)text; *next; next++) {
		bool high_control = *next == 0xc2 && next[1] < 0xa0;

		next += high_control;
		putchar(high_control || *next < ' ' || *next == 0x7f ? '?' : *next);
	}
}

static double rate(const struct change *change, uint64_t now, uint64_t before)
{
	return now > before && change->seconds > 0 ? (double)(now - before) / change->seconds : 0;
}

static void print_port(const struct process *process)
{
	fputs("  port: ", stdout);
	/* Under --sdp, the adapter starts only once a stream needs it. */
	if (process->port.mtu < 256) {
		puts("not opened yet");
		return;
	}
	print_text(process->port.uplink ? process->port.interface : "shared memory");
	printf(", %s, MTU %d", process->port.up ? "up" : "down", process->port.mtu);
	if (process->port.uplink && process->port.speed_mbps)
		printf(", %d Mb/s", process->port.speed_mbps);
	for (size_t i = 0; i < process->gid_count; i++) {
		printf("%s GID %d ", i ? "," : ";", process->gids[i].index);
		print_text(process->gids[i].address);
	}
	putchar('\n');
}

static void print_lcores(const struct change *change)
{
	for (size_t i = 0; i < change->now->lcore_count; i++) {
		double busy_ns = rate(change, (uint64_t)change->now->lcores[i].busy_ns,
				      (uint64_t)change->before->lcores[i].busy_ns);

		printf("  lcore %d: %.0f%% busy\n", change->now->lcores[i].cpu,
		       100 * MIN(busy_ns / SECOND, 1));
	}
}

static double gigabits(const struct change *change, enum counter bytes)
{
	return rate(change, change->now->counters[bytes], change->before->counters[bytes]) * 8e-9;
}

static void print_counters(const struct change *change)
{
	printf("  traffic: %.3f Gb/s sent, %.3f Gb/s received\n",
	       gigabits(change, COUNTER_SENT_BYTES), gigabits(change, COUNTER_RECEIVED_BYTES));
	printf("  %-26s %14s %10s\n", "COUNTER", "TOTAL", "PER SECOND");
	for (size_t i = 0; i < COUNTERS; i++)
		if (change->now->counters[i] || i == COUNTER_SENT_PACKETS ||
		    i == COUNTER_RECEIVED_PACKETS)
			printf("  %-26s %14" PRIu64 " %10.0f  %s\n", counter_descriptions[i].name,
			       change->now->counters[i],
			       rate(change, change->now->counters[i], change->before->counters[i]),
			       counter_descriptions[i].meaning);
}

/* A count that has gone back did not wrap: its queue pair was reset. */
static uint32_t growth(uint32_t now, uint32_t before)
{
	return now - before <= INT32_MAX ? now - before : 0;
}

static struct qp_row row_of(const struct change *change, const struct qp_record *qp)
{
	const struct qp_record *before = process_find_qp(change->before, qp->qpn) ?: qp;

	return (struct qp_row){qp, growth(qp->messages_sent, before->messages_sent),
			       growth(qp->messages_received, before->messages_received)};
}

static void print_row(const struct change *change, struct qp_row row)
{
	const struct qp_record *qp = row.qp;

	printf("  0x%06x %-8s %-5s %10.0f %10.0f %8" PRIu64 " %7u ", qp->qpn, qp_type_name(qp),
	       qp_state_name(qp->state), rate(change, row.sent, 0), rate(change, row.received, 0),
	       qp->packets_resent, qp->packets_in_flight);
	if (qp->connected)
		printf("%4u %2u %3u 0x%06x at %s\n", qp->mtu, qp->sl, qp->tos, qp->peer_qpn,
		       gid_text(&qp->peer_gid).text);
	else
		printf("%4u  -   - -\n", qp->mtu);
}

/* The busiest come first; of idle ones, those that wait for an answer, and then the failed. */
static uint64_t interest(struct qp_row row)
{
	return ((uint64_t)row.sent + row.received) << 2 | (row.qp->packets_in_flight ? 2 : 0) |
	       (row.qp->state >= IBV_QPS_SQE);
}

static void print_busiest(const struct change *change)
{
	const struct process *process = change->now;
	struct qp_row rows[QPS_SHOWN + 1];

	for (size_t i = 0; i < process->qp_count; i++) {
		struct qp_row row = row_of(change, &process->qps[i]);
		size_t place = MIN(i, QPS_SHOWN);

		for (; place && interest(row) > interest(rows[place - 1]); place--)
			rows[place] = rows[place - 1];
		rows[place] = row;
	}
	for (size_t i = 0; i < MIN(process->qp_count, QPS_SHOWN); i++)
		print_row(change, rows[i]);
	if (process->qp_count > QPS_SHOWN)
		printf("  and %zu more, which --all shows\n", process->qp_count - QPS_SHOWN);
}

static void print_qps(const struct change *change, bool all)
{
	const struct process *process = change->now;

	printf("  queue pairs: %zu", process->qp_count);
	for (enum ibv_qp_state state = 0; state < QP_STATES; state++)
		if (process->qps_in_state[state])
			printf(", %zu in %s", process->qps_in_state[state], qp_state_name(state));
	putchar('\n');
	if (!process->qp_count)
		return;
	puts("  QPN      TYPE     STATE     SENT/S     RCVD/S   RESENT UNACKED  MTU SL TOS PEER");
	for (size_t i = 0; all && i < process->qp_count; i++)
		print_row(change, row_of(change, &process->qps[i]));
	if (!all)
		print_busiest(change);
}

static void print_endpoint(const char *address, int port)
{
	bool ipv6 = strchr(address, ':');

	fputs(ipv6 ? "[" : "", stdout);
	print_text(address);
	printf("%s:%d", ipv6 ? "]" : "", port);
}

static void print_stream(const struct stream_sample *stream)
{
	printf("  %-5d ", stream->fd);
	print_text(stream->sends_by);
	fputs("   ", stdout);
	print_text(stream->receives_by);
	fputs("      ", stdout);
	print_endpoint(stream->local.address, stream->local.port);
	fputs(" to ", stdout);
	print_endpoint(stream->peer.address, stream->peer.port);
	fputs(stream->reason ? ": " : "", stdout);
	print_text(stream->reason ?: "");
	putchar('\n');
}

static void print_streams(const struct process *process, bool all)
{
	size_t shown = all ? process->stream_count : MIN(process->stream_count, STREAMS_SHOWN);

	if (!process->stream_count)
		return;
	printf("  streams: %zu, %zu on SDP\n", process->stream_count, process->streams_on_sdp);
	puts("  FD    SENDS RECEIVES ENDS, AND WHY ON TCP");
	for (size_t i = 0; i < shown; i++)
		print_stream(&process->streams[i]);
	if (shown < process->stream_count)
		printf("  and %zu more, which --all shows\n", process->stream_count - shown);
}

static void print_process(const struct process *now, const struct process *before, bool all)
{
	struct change change = {now, before && !before->trouble ? before : now, 0};

	printf("pid %d (", now->pid);
	print_text(now->program);
	if (now->trouble) {
		printf("): %s\n", now->trouble);
		return;
	}
	puts(")");
	change.seconds = (double)(now->time_ns - change.before->time_ns) / SECOND;
	print_port(now);
	print_lcores(&change);
	print_counters(&change);
	print_qps(&change, all);
	print_streams(now, all);
}

void print_table(const struct sample *sample, const struct sample *before, bool all)
{
	for (size_t i = 0; i < sample->count; i++) {
		fputs(i ? "\n" : "", stdout);
		print_process(&sample->processes[i], sample_find(before, sample->processes[i].pid),
			      all);
	}
	if (!sample->count)
		puts("No process of yours uses uroce in this network namespace.");
}
