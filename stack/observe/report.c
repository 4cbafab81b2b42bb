/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/observe/report.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "stack/base/fork.h"
#include "stack/engine/engines.h"
#include "stack/net/address.h"
#include "stack/net/port.h"

#define RECORDS_PER_HOLD 32
#define RECORDS_PER_CALL 512

/* The length of the UTF-8 sequence that starts with a high byte, or 0 if it is none (RFC 3629). */
static size_t sequence_length(const unsigned char *bytes)
{
	static const uint32_t least[] = {[2] = 0x80, 0x800, 0x10000};
	size_t length = (size_t)__builtin_clz(~((uint32_t)*bytes << 24));
	uint32_t code = *bytes & 0x7fU >> length;

	if (length < 2 || length > 4)
		return 0;
	for (size_t i = 1; i < length; i++) {
		if (bytes[i] >> 6 != 2)
			return 0;
		code = code << 6 | (bytes[i] & 0x3f);
	}
	return code >= least[length] && code <= 0x10ffff && code >> 11 != 0x1b ? length : 0;
}

/* A JSON library is not worth loading into every process, nor its names into their symbols. */
static void print_string(FILE *line, const char *text)
{
	const unsigned char *end = (const unsigned char *)text + strnlen(text, NAME_MAX);

	fputc('"', line);
	for (const unsigned char *next = (const unsigned char *)text; next < end;) {
		size_t length = *next < 0x80 ? 1 : sequence_length(next);

		if (!length || *next < ' ' || strchr("\"\\\x7f", *next))
			fprintf(line, "\\u%04x", length ? *next : 0xfffd);
		else
			fwrite(next, 1, length, line);
		next += MAX(length, 1);
	}
	fputc('"', line);
}

static void print_counters(FILE *line)
{
	uint64_t totals[COUNTERS];

	engines_read_counters(totals);
	fprintf(line, "\"pid\": %d, \"program\": ", getpid());
	print_string(line, program_invocation_short_name);
	fputs(", \"counters\": {", line);
	for (size_t i = 0; i < COUNTERS; i++)
		fprintf(line, "%s\"%s\": %" PRIu64, i ? ", " : "", counter_descriptions[i].name,
			totals[i]);
	fputc('}', line);
}

static void print_port(FILE *line)
{
	const char *separator = "";
	struct gid_entry entry;
	struct port_info port;

	port_query(&port);
	fputs("\"port\": {\"interface\": ", line);
	print_string(line, port.netdev);
	fprintf(line, ", \"uplink\": %s, \"up\": %s, \"mtu\": %u, \"speed_mbps\": %u, \"gids\": [",
		port.has_uplink ? "true" : "false", port.up ? "true" : "false",
		128U << port.active_mtu, port.speed_mbps);
	for (unsigned int i = 0; i < GID_TABLE_LENGTH; i++) {
		if (port_gid(i, &entry))
			continue;
		fprintf(line, "%s{\"index\": %u, \"address\": \"%s\"}", separator, i,
			gid_text(&entry.gid).text);
		separator = ", ";
	}
	fputs("]}", line);
}

static void print_lcores(FILE *line)
{
	struct engine *engine;

	fputs("\"lcores\": [", line);
	for (unsigned int i = 0; (engine = engines_at(i)) && engine->mode == ENGINE_PINNED; i++) {
		uint64_t busy_ns;

		engine_lock(engine);
		busy_ns =
			engine->lcore.busy_ns +
			(engine->lcore.busy_since_ns ? clock_now_ns() - engine->lcore.busy_since_ns
						     : 0);
		engine_unlock(engine);
		fprintf(line, "%s{\"cpu\": %d, \"busy_ns\": %" PRIu64 "}", i ? ", " : "",
			engine->cpu, busy_ns);
	}
	fputc(']', line);
}

static void (*_Atomic print_streams)(FILE *line);

void report_set_streams(void (*print)(FILE *line))
{
	print_streams = print;
}

/* In one write, so that the lines of several processes never mix. */
static int write_whole(int fd, const void *bytes, size_t length)
{
	ssize_t written = write(fd, bytes, length);

	return written < 0 ? -errno : (size_t)written == length ? 0 : -ENOSPC;
}

/* exit() may come from a signal handler, so what needs a lock is left out then. */
static int write_line(int fd, bool exiting)
{
	char *text = NULL;
	size_t length;
	FILE *line = open_memstream(&text, &length);
	int error;

	if (!line)
		return -ENOMEM;
	fputc('{', line);
	print_counters(line);
	if (!exiting) {
		fprintf(line, ", \"time_ns\": %" PRIu64 ", ", clock_now_ns());
		print_port(line);
		fputs(", ", line);
		print_lcores(line);
		fputs(", \"streams\": [", line);
		if (print_streams)
			print_streams(line);
		fputc(']', line);
	}
	fputs("}\n", line);
	error = fclose(line) || !text ? -ENOMEM : write_whole(fd, text, length);
	free(text);
	return error;
}

int report_process(int fd)
{
	return write_line(fd, false);
}

/* The messages are read off the queues' own positions, so the data path counts nothing for this. */
static struct qp_record record_of(const struct qp *qp)
{
	const struct requester *requester = &qp->requester;
	bool datagram = qp->service == SERVICE_UD;
	struct addressing addressing = {0};
	bool connected = !datagram && qp->egress;

	if (connected)
		envelope_describe(&qp->path.envelope, &addressing);
	return (struct qp_record){
		.peer_gid = addressing.destination,
		.packets_resent = requester->packets_resent,
		.qpn = qp->qpn,
		.peer_qpn = qp->attributes.dest_qp_num,
		.messages_sent = requester->done,
		.messages_received =
			datagram ? load_relaxed(&qp->receive_queue.taken) : qp->responder.msn,
		.packets_in_flight = requester->high_psn - requester->unacked_psn,
		.window_packets = requester->window,
		.round_trip_ns = requester->round_trip_ns,
		.mtu = qp->mtu,
		.connected = connected,
		.type = qp->created.type,
		.state = qp->attributes.qp_state,
		.sl = qp->attributes.ah_attr.sl,
		.tos = qp->attributes.ah_attr.grh.traffic_class,
	};
}

/* It stops at the end of a leased block too, so that an empty one does not prolong the hold. */
static size_t record_some(struct engine *engine, uint32_t *qpn, struct qp_record *records)
{
	size_t count = 0;

	engine_lock(engine);
	while (*qpn <= QPN_MASK && !engine_may_own(engine, *qpn))
		*qpn += QPN_BLOCK_SIZE;
	while (*qpn <= QPN_MASK && count < RECORDS_PER_HOLD) {
		const struct qp *qp = engine_find_qp(engine, *qpn);

		if (qp)
			records[count++] = record_of(qp);
		if (++*qpn % QPN_BLOCK_SIZE == 0)
			break;
	}
	engine_unlock(engine);
	return count;
}

int report_queue_pairs(int fd, struct report_cursor *cursor)
{
	struct qp_record records[RECORDS_PER_CALL];
	struct engine *engine;
	size_t count = 0;
	int error;

	while ((engine = engines_at(cursor->engine)) &&
	       count + RECORDS_PER_HOLD <= RECORDS_PER_CALL) {
		count += record_some(engine, &cursor->qpn, records + count);
		if (cursor->qpn > QPN_MASK)
			*cursor = (struct report_cursor){.engine = cursor->engine + 1};
	}
	error = write_whole(fd, records, count * sizeof(*records));
	return error ? error : engine != NULL;
}

static const char *_Atomic counters_path;

void report_counters_at_exit(const char *path)
{
	counters_path = path;
}

static void forget_path(void)
{
	counters_path = NULL;
}

CONSTRUCTOR(RANK_ADAPTER) static void follow_forks(void)
{
	FOLLOW_FORKS(NULL, NULL, forget_path);
}

void report_conclude(void)
{
	const char *path = counters_path;
	int error;
	int fd;

	if (!path)
		return;
	fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
	error = fd < 0 ? -errno : write_line(fd, true);
	if (fd >= 0)
		close(fd);
	if (error)
		log_error("cannot write %s: %s; give --counters a file that you can write", path,
			  strerror(-error));
}
