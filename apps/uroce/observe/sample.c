/* SPDX-License-Identifier: BSD-3-Clause */
#include "apps/uroce/observe/sample.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "stack/base/descriptor.h"
#include "stack/base/log.h"
#include "stack/cm/explain.h"
#include "stack/observe/subject.h"

/* Room for a stream on every descriptor. */
#define LINE_MAX_BYTES (256U << 20)
#define PROGRAM_MAX_BYTES 4096

const char *qp_type_name(const struct qp_record *qp)
{
	static const char *const names[] = {
		[IBV_QPT_RC] = "RC",
		[IBV_QPT_UC] = "UC",
		[IBV_QPT_UD] = "UD",
		[IBV_QPT_XRC_SEND] = "XRC_SEND",
		[IBV_QPT_XRC_RECV] = "XRC_RECV",
	};

	return qp->type < ARRAY_SIZE(names) ? names[qp->type] : NULL;
}

/* A counter that the process's version does not have stays 0. */
static bool read_counters(struct process *process, const json_t *counters)
{
	for (size_t i = 0; i < COUNTERS; i++) {
		json_int_t value =
			json_integer_value(json_object_get(counters, counter_descriptions[i].name));

		if (value < 0)
			return false;
		process->counters[i] = (uint64_t)value;
	}
	return json_is_object(counters);
}

static bool read_gids(struct process *process, const json_t *gids)
{
	process->gid_count = json_array_size(gids);
	if (process->gid_count > ARRAY_SIZE(process->gids))
		return false;
	for (size_t i = 0; i < process->gid_count; i++)
		if (json_unpack(json_array_get(gids, i), "{si ss}", "index",
				&process->gids[i].index, "address", &process->gids[i].address))
			return false;
	return true;
}

static bool read_lcores(struct process *process, const json_t *lcores)
{
	process->lcore_count = json_array_size(lcores);
	if (process->lcore_count > ARRAY_SIZE(process->lcores))
		return false;
	for (size_t i = 0; i < process->lcore_count; i++)
		if (json_unpack(json_array_get(lcores, i), "{si sI}", "cpu",
				&process->lcores[i].cpu, "busy_ns", &process->lcores[i].busy_ns) ||
		    process->lcores[i].busy_ns < 0 ||
		    (i && process->lcores[i].cpu <= process->lcores[i - 1].cpu))
			return false;
	return true;
}

static bool read_streams(struct process *process, const json_t *streams)
{
	process->stream_count = json_array_size(streams);
	process->streams = calloc(process->stream_count + 1, sizeof(*process->streams));
	for (size_t i = 0; process->streams && i < process->stream_count; i++) {
		struct stream_sample *stream = &process->streams[i];

		if (json_unpack(json_array_get(streams, i), "{si s{ss si} s{ss si} ss ss s?s}",
				"fd", &stream->fd, "local", "address", &stream->local.address,
				"port", &stream->local.port, "peer", "address",
				&stream->peer.address, "port", &stream->peer.port, "sends_by",
				&stream->sends_by, "receives_by", &stream->receives_by, "reason",
				&stream->reason))
			return false;
		process->streams_on_sdp += !stream->reason;
	}
	return process->streams;
}

/* Returns the length of the first line, with its end; or 0. */
static size_t load_line(json_t **report, int file)
{
	struct stat status;
	size_t room = fstat(file, &status) ? 0 : MIN((size_t)status.st_size, LINE_MAX_BYTES);
	char *line = malloc(room + 1);
	ssize_t got = line ? pread(file, line, room, 0) : 0;
	const char *end = got > 0 ? memchr(line, '\n', (size_t)got) : NULL;
	size_t length = end ? (size_t)(end - line) + 1 : 0;

	*report = length ? json_loadb(line, length - 1, 0, NULL) : NULL;
	free(line);
	return length;
}

/* Returns the length of the line, or 0 if it is no report. */
static size_t read_line(struct process *process, int file)
{
	size_t length = load_line(&process->report, file);
	json_t *counters;
	json_t *lcores;
	json_t *gids;
	json_int_t time_ns;

	if (json_unpack(process->report, "{ss sI so so s{ss sb sb si si so}}", "program",
			&process->program, "time_ns", &time_ns, "counters", &counters, "lcores",
			&lcores, "port", "interface", &process->port.interface, "uplink",
			&process->port.uplink, "up", &process->port.up, "mtu", &process->port.mtu,
			"speed_mbps", &process->port.speed_mbps, "gids", &gids) ||
	    strlen(process->program) > PROGRAM_MAX_BYTES || !read_counters(process, counters) ||
	    !read_gids(process, gids) || !read_lcores(process, lcores) ||
	    !read_streams(process, json_object_get(process->report, "streams")))
		return 0;
	process->time_ns = (uint64_t)time_ns;
	json_object_set_new(process->report, "pid", json_integer(process->pid));
	json_object_del(process->report, "queue_pairs");
	return length;
}

static int compare_qpns(const void *a, const void *b)
{
	uint32_t left = ((const struct qp_record *)a)->qpn;
	uint32_t right = ((const struct qp_record *)b)->qpn;

	return (left > right) - (left < right);
}

/* The process still has the file, so it is read once and never mapped. */
static bool read_qps(struct process *process, int file, size_t start)
{
	struct stat status;
	size_t length = fstat(file, &status) ? 1 : (size_t)status.st_size - start;

	process->qp_count = length / sizeof(*process->qps);
	if (length % sizeof(*process->qps) || process->qp_count > 2 * (size_t)LIMIT_QPS)
		return false;
	process->qps = malloc(length + 1);
	if (!process->qps || pread(file, process->qps, length, (off_t)start) != (ssize_t)length)
		return false;
	qsort(process->qps, process->qp_count, sizeof(*process->qps), compare_qpns);
	for (const struct qp_record *qp = process->qps; qp < process->qps + process->qp_count;
	     qp++) {
		if (qp->state >= QP_STATES || !qp_type_name(qp) || qp->packets_resent > INT64_MAX ||
		    (qp > process->qps && qp->qpn == qp[-1].qpn))
			return false;
		process->qps_in_state[qp->state]++;
	}
	return true;
}

static void forget(struct process *process)
{
	json_decref(process->report);
	free(process->streams);
	free(process->qps);
}

static void note_trouble(struct process *process, const char *trouble)
{
	json_t *program = json_string(process_name(process->pid).text) ?: json_string("unknown");

	forget(process);
	*process = (struct process){
		.pid = process->pid,
		.trouble = trouble,
		.program = json_string_value(program),
		.report = json_pack("{si so ss}", "pid", process->pid, "program", program, "error",
				    trouble),
	};
}

static const char *collect(struct process *process, const struct subject *subject, int file,
			   uint64_t deadline_ns)
{
	struct observation_reply reply;
	const char *trouble;
	size_t length;

	if (file < 0)
		return "no descriptor is left to ask it with; raise `ulimit -n`";
	trouble = subject_await(subject, deadline_ns, &reply);
	if (trouble)
		return trouble;
	length = read_line(process, file);
	return length && read_qps(process, file, length) ? NULL : "its answer is malformed";
}

/* All are asked before any is waited for, so those that hang cost one wait together. */
bool sample_take(struct sample *sample, const pid_t *pids, size_t count)
{
	struct subject *subjects;
	ssize_t found = subjects_find(pids, count, &subjects);
	uint64_t deadline_ns = subject_deadline();
	int *files;

	*sample = (struct sample){0};
	if (found < 0)
		return false;
	files = calloc((size_t)found + 1, sizeof(*files));
	sample->processes = calloc((size_t)found + 1, sizeof(*sample->processes));
	if (!files || !sample->processes) {
		log_error("out of memory");
		free(files);
		free(subjects);
		return false;
	}
	sample->count = (size_t)found;
	for (size_t i = 0; i < sample->count; i++) {
		files[i] = descriptor_keep(memfd_create("uroce-stat", MFD_CLOEXEC));
		subject_ask(&subjects[i], OBSERVE_STATE, 0, files[i]);
	}
	for (size_t i = 0; i < sample->count; i++) {
		struct process *process = &sample->processes[i];
		const char *trouble;

		process->pid = subjects[i].pid;
		trouble = collect(process, &subjects[i], files[i], deadline_ns);
		if (trouble)
			note_trouble(process, trouble);
		descriptor_close(files[i]);
		descriptor_close(subjects[i].connection);
	}
	free(files);
	free(subjects);
	return true;
}

void sample_free(struct sample *sample)
{
	for (size_t i = 0; i < sample->count; i++)
		forget(&sample->processes[i]);
	free(sample->processes);
}

const struct process *sample_find(const struct sample *sample, pid_t pid)
{
	for (size_t i = 0; i < sample->count; i++)
		if (sample->processes[i].pid == pid)
			return &sample->processes[i];
	return NULL;
}

const struct qp_record *process_find_qp(const struct process *process, uint32_t qpn)
{
	return bsearch(&(struct qp_record){.qpn = qpn}, process->qps, process->qp_count,
		       sizeof(*process->qps), compare_qpns);
}
