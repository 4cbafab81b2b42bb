/* SPDX-License-Identifier: BSD-3-Clause */
/* A sample in Prometheus's text format, in which the series of one metric stand together. */
#include <inttypes.h>
#include <stdio.h>

#include "apps/uroce/observe/sample.h"
#include "stack/base/clock.h"
#include "stack/net/address.h"
#include "stack/transport/qp.h"

enum qp_metric {
	QP_INFO,
	QP_SENT,
	QP_RECEIVED,
	QP_RESENT,
	QP_METRICS
};

struct metric {
	const char *name;
	bool counts;
	const char *help;
	/* Prints the series of a process that has answered. */
	void (*print)(const struct metric *metric, const struct process *process);
	unsigned int which;
};

static void print_label(const char *name, const char *text)
{
	printf(",%s=\"", name);
	for (; *text; text++) {
		if (*text == '"' || *text == '\\' || *text == '\n')
			putchar('\\');
		putchar(*text == '\n' ? 'n' : (unsigned char)*text < ' ' ? '?' : *text);
	}
	putchar('"');
}

static void print_name(const struct metric *metric)
{
	printf("uroce_%s%s", metric->name, metric->counts ? "_total" : "");
}

/* The caller may add labels, and then ends it with the value. */
static void begin_series(const struct metric *metric, const struct process *process)
{
	print_name(metric);
	printf("{pid=\"%d\"", process->pid);
	print_label("program", process->program);
}

static void end_series(uint64_t value)
{
	printf("} %" PRIu64 "\n", value);
}

static void print_up(const struct metric *metric, const struct process *process)
{
	begin_series(metric, process);
	end_series(!process->trouble);
}

static void print_port(const struct metric *metric, const struct process *process)
{
	begin_series(metric, process);
	print_label("interface", process->port.interface);
	end_series(process->port.up);
}

static void print_lcores(const struct metric *metric, const struct process *process)
{
	for (size_t i = 0; i < process->lcore_count; i++) {
		begin_series(metric, process);
		printf(",cpu=\"%d\"} %.6f\n", process->lcores[i].cpu,
		       (double)process->lcores[i].busy_ns / SECOND);
	}
}

static void print_states(const struct metric *metric, const struct process *process)
{
	for (enum ibv_qp_state state = 0; state < QP_STATES; state++) {
		begin_series(metric, process);
		print_label("state", qp_state_name(state));
		end_series(process->qps_in_state[state]);
	}
}

static void print_counter(const struct metric *metric, const struct process *process)
{
	begin_series(metric, process);
	end_series(process->counters[metric->which]);
}

static void print_qp_labels(const struct qp_record *qp)
{
	printf(",type=\"%s\",state=\"%s\"", qp_type_name(qp), qp_state_name(qp->state));
	if (qp->connected)
		printf(",peer=\"%s\",peer_qpn=\"%#x\",sl=\"%u\",tos=\"%u\"",
		       gid_text(&qp->peer_gid).text, qp->peer_qpn, qp->sl, qp->tos);
}

static void print_qps(const struct metric *metric, const struct process *process)
{
	for (size_t i = 0; i < process->qp_count; i++) {
		const struct qp_record *qp = &process->qps[i];
		const uint64_t values[QP_METRICS] = {1, qp->messages_sent, qp->messages_received,
						     qp->packets_resent};

		begin_series(metric, process);
		printf(",qpn=\"%#x\"", qp->qpn);
		if (metric->which == QP_INFO)
			print_qp_labels(qp);
		end_series(values[metric->which]);
	}
}

static const struct metric process_metrics[] = {
	{"up", false, "whether the process answered", print_up, 0},
	{"port_up", false, "whether the port is active", print_port, 0},
	{"lcore_busy_seconds", true, "time in which a poll loop had work", print_lcores, 0},
	{"queue_pairs", false, "queue pairs in each state", print_states, 0},
};

static const struct metric qp_metrics[] = {
	{"qp_info", false, "a queue pair's type, state and path", print_qps, QP_INFO},
	{"qp_sent_messages", true, "work requests that have completed", print_qps, QP_SENT},
	{"qp_rcvd_messages", true, "requests that were executed", print_qps, QP_RECEIVED},
	{"qp_resent_pkts", true, "request packets sent again", print_qps, QP_RESENT},
};

static void print_metric(const struct metric *metric, const struct sample *sample)
{
	fputs("# HELP ", stdout);
	print_name(metric);
	printf(" %s\n# TYPE ", metric->help);
	print_name(metric);
	puts(metric->counts ? " counter" : " gauge");
	for (size_t i = 0; i < sample->count; i++)
		if (!sample->processes[i].trouble || metric->print == print_up)
			metric->print(metric, &sample->processes[i]);
}

void print_prometheus(const struct sample *sample, bool all)
{
	for (size_t i = 0; i < ARRAY_SIZE(process_metrics); i++)
		print_metric(&process_metrics[i], sample);
	for (unsigned int i = 0; i < COUNTERS; i++)
		print_metric(&(struct metric){counter_descriptions[i].name, true,
					      counter_descriptions[i].meaning, print_counter, i},
			     sample);
	for (size_t i = 0; all && i < ARRAY_SIZE(qp_metrics); i++)
		print_metric(&qp_metrics[i], sample);
}
