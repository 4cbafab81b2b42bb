/* SPDX-License-Identifier: BSD-3-Clause */
/* The state of some processes at one moment, checked so that it is safe to print. */
#pragma once

#include <jansson.h>

#include "stack/base/counters.h"
#include "stack/net/port.h"
#include "stack/observe/observation.h"
#include "stack/transport/limits.h"

#define QP_STATES (IBV_QPS_ERR + 1)

/* A TCP stream under --sdp. The texts belong to its process's report. */
struct stream_sample {
	int fd;
	struct {
		const char *address;
		int port;
	} local, peer;
	const char *sends_by;
	const char *receives_by;
	const char *reason; /* why it is on TCP; or NULL */
};

struct process {
	pid_t pid;
	const char *trouble; /* why there is no more than `pid`, `report` and `program`; or NULL */
	json_t *report;	     /* all but the queue pairs. It holds the texts below, in UTF-8 */
	const char *program;
	uint64_t time_ns;
	uint64_t counters[COUNTERS];
	struct {
		const char *interface;
		int uplink;
		int up;
		int mtu;
		int speed_mbps;
	} port;
	size_t gid_count;
	struct {
		int index;
		const char *address;
	} gids[GID_TABLE_LENGTH];
	size_t lcore_count;
	struct {
		int cpu;
		json_int_t busy_ns;
	} lcores[LIMIT_ENGINES];
	size_t stream_count;
	size_t streams_on_sdp;
	struct stream_sample *streams;
	size_t qp_count;
	struct qp_record *qps; /* in the order of their QPNs */
	size_t qps_in_state[QP_STATES];
};

struct sample {
	size_t count;
	struct process *processes; /* in the order of their PIDs */
};

/* Of these processes, or with none named, of all. False after one line that says why. */
bool sample_take(struct sample *sample, const pid_t *pids, size_t count);
void sample_free(struct sample *sample);

/* These give NULL for what is not there. */
const struct process *sample_find(const struct sample *sample, pid_t pid);
const struct qp_record *process_find_qp(const struct process *process, uint32_t qpn);
const char *qp_type_name(const struct qp_record *qp);

/* The three ways to print it. Without `all`, a process's queue pairs are summed up. */
void print_json(const struct sample *sample);
void print_prometheus(const struct sample *sample, bool all);
/* The rates are those since `before`. */
void print_table(const struct sample *sample, const struct sample *before, bool all);
