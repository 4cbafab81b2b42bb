/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Requests and replies between two processes that wait in epoll_wait(), with one request under way
 * on each connection. Each end prints its requests a second, and its process's microseconds of CPU
 * and voluntary context switches for each request. The first tenth of the time is a warm-up.
 */
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "bench/events/carrier.h"

#define USAGE "rdma|tcp server|client ADDRESS PORT CONNECTIONS REPLY_BYTES MILLISECONDS GAP_US"
#define REQUEST_BYTES 64
#define EVENTS_MAX 64

struct job {
	const struct carrier *carrier;
	bool serves;
	struct sockaddr_in address;
	size_t connections;
	size_t reply_bytes;
	double seconds;
	long gap_ns; /* from one request to the next, or 0 for none */
};

struct reading {
	double seconds;
	double cpu_seconds;
	long sleeps;
	long requests;
};

static double seconds_of(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static struct reading take_reading(long requests)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return (struct reading){seconds_of(CLOCK_MONOTONIC), seconds_of(CLOCK_PROCESS_CPUTIME_ID),
				usage.ru_nvcsw, requests};
}

static void report(struct reading first, struct reading last)
{
	double requests = (double)(last.requests - first.requests);

	printf("%.0f %.3f %.3f\n", requests / (last.seconds - first.seconds),
	       (last.cpu_seconds - first.cpu_seconds) * 1e6 / requests,
	       (double)(last.sleeps - first.sleeps) / requests);
}

static int next_socket(const struct job *job)
{
	static int listener = -1;
	const struct sockaddr *address = (const struct sockaddr *)&job->address;
	int fd;

	if (job->serves && listener < 0) {
		listener = socket(AF_INET, SOCK_STREAM, 0);
		setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
		if (bind(listener, address, sizeof(job->address)) || listen(listener, SOMAXCONN))
			err(1, "cannot listen");
	}
	fd = job->serves ? accept(listener, NULL, NULL) : socket(AF_INET, SOCK_STREAM, 0);
	if (fd < 0 || (!job->serves && connect(fd, address, sizeof(job->address))))
		err(1, "cannot connect");
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	return fd;
}

static void watch(int set, int fd, struct connection *connection)
{
	if (epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {connection}}))
		err(1, "epoll_ctl");
}

static struct connection *open_connections(const struct job *job, int set)
{
	struct connection *connections = calloc(job->connections, sizeof(*connections));

	for (struct connection *next = connections; next < connections + job->connections; next++) {
		*next = (struct connection){
			.socket = next_socket(job),
			.send_bytes = job->serves ? job->reply_bytes : REQUEST_BYTES,
			.receive_bytes = job->serves ? REQUEST_BYTES : job->reply_bytes,
			.buffer = malloc(REQUEST_BYTES + job->reply_bytes),
		};
		memset(next->buffer, 1, REQUEST_BYTES + job->reply_bytes);
		job->carrier->open(next);
		watch(set, next->fd, next);
	}
	return connections;
}

static void keep_pace(long gap_ns)
{
	static struct timespec due;

	if (!due.tv_sec)
		clock_gettime(CLOCK_MONOTONIC, &due);
	due.tv_sec += (due.tv_nsec + gap_ns) / 1000000000;
	due.tv_nsec = (due.tv_nsec + gap_ns) % 1000000000;
	clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
}

/* The server ends when `control` is closed, and the client once its last requests are answered. */
static void exchange(const struct job *job, int set)
{
	double start = seconds_of(CLOCK_MONOTONIC);
	struct reading first = {0};
	size_t open = job->connections;
	long requests = 0;

	while (open) {
		struct epoll_event events[EVENTS_MAX];
		int ready = epoll_wait(set, events, EVENTS_MAX, 10000);
		double elapsed = seconds_of(CLOCK_MONOTONIC) - start;

		if (ready <= 0)
			errx(1, "no message came");
		if (!first.requests && elapsed > job->seconds / 10)
			first = take_reading(requests);
		for (int i = 0; i < ready && open; i++) {
			struct connection *connection = events[i].data.ptr;

			if (!connection) {
				open = 0;
			} else if (job->carrier->receive(connection)) {
				requests++;
				if (job->gap_ns && !job->serves)
					keep_pace(job->gap_ns);
				if (job->serves || elapsed < job->seconds)
					job->carrier->send(connection);
				else
					open--;
			}
		}
	}
	report(first, take_reading(requests));
}

int main(int count, char **words)
{
	struct job job = {.address.sin_family = AF_INET};
	struct connection *connections;
	int set = epoll_create1(0);
	int control;

	if (count != 9 || !inet_pton(AF_INET, words[3], &job.address.sin_addr))
		errx(2, "usage: " USAGE);
	job.carrier = strcmp(words[1], "rdma") ? &over_tcp : &over_rdma;
	job.serves = !strcmp(words[2], "server");
	job.address.sin_port = htons(strtoul(words[4], NULL, 10));
	job.connections = strtoul(words[5], NULL, 10);
	job.reply_bytes = strtoul(words[6], NULL, 10);
	job.seconds = strtod(words[7], NULL) / 1e3;
	job.gap_ns = strtol(words[8], NULL, 10) * 1000;
	if (job.carrier->start)
		job.carrier->start();
	control = next_socket(&job);
	connections = open_connections(&job, set);
	if (job.serves)
		watch(set, control, NULL);
	for (size_t i = 0; !job.serves && i < job.connections; i++)
		job.carrier->send(&connections[i]);
	exchange(&job, set);
	/* The connections stay open until the server has seen this. */
	shutdown(control, SHUT_WR);
	return job.serves ? 0 : (int)read(control, &(char){0}, 1);
}
