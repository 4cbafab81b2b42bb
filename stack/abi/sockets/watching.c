/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/sockets/watching.h"

#include "stack/base/descriptor.h"
#include "stack/base/next.h"
#include "stack/base/settings.h"
#include "stack/net/address.h"
#include "stack/observe/observer.h"
#include "stack/observe/report.h"

#define EDGES_AT_ONCE 16

static bool started;

/* An event may be for a socket that has gone, whose place is then spare or another's. */
static void take_edges(int epoll_fd)
{
	struct epoll_event events[EDGES_AT_ONCE];
	int count = NEXT(epoll_wait)(epoll_fd, events, EDGES_AT_ONCE, 0);

	for (int i = 0; i < count; i++) {
		struct socket *socket = events[i].data.ptr;

		if (socket->file.kind != FILE_STREAM || !socket->detour)
			continue;
		detour_check(socket->detour, socket->detour->fd);
		detour_tell(socket->detour, events[i].events);
	}
}

static void hear_edges(struct watch *watch)
{
	hub_lock();
	take_edges(watch->fd);
	hub_unlock();
}

static struct watch edges = {.fd = -1, .ready = hear_edges};

static bool add_edge(struct socket *socket, int fd)
{
	struct epoll_event event = {.events = EVENTS_ALL | EPOLLET, .data.ptr = socket};

	if (edges.fd < 0) {
		edges.fd = descriptor_keep(NEXT(epoll_create1)(EPOLL_CLOEXEC));
		if (edges.fd >= 0 && reactor_watch(&edges)) {
			descriptor_close(edges.fd);
			edges.fd = -1;
		}
	}
	return !NEXT(epoll_ctl)(edges.fd, EPOLL_CTL_ADD, fd, &event) ||
	       !NEXT(epoll_ctl)(edges.fd, EPOLL_CTL_MOD, fd, &event);
}

void watch_socket(struct socket *socket, int fd)
{
	const struct file *there = file_at(socket->watched_fd);

	/* If it was closed unseen, the number may be another stream's by now. */
	if (socket->watched_fd >= 0 && (!there || there == &socket->file))
		NEXT(epoll_ctl)(edges.fd, EPOLL_CTL_DEL, socket->watched_fd, NULL);
	socket->watched_fd = fd;
	if (fd < 0)
		return;
	/* The first edge says nothing new, so it must not come late. */
	if (add_edge(socket, fd))
		take_edges(edges.fd);
	else
		detour_return(socket->detour, "memory or descriptors are short");
}

static void print_end(FILE *line, const char *name, const struct endpoint *end)
{
	fprintf(line, "\"%s\": {\"address\": \"%s\", \"port\": %u}, ", name,
		gid_text(&end->address).text, end->port);
}

static const char *why_on_tcp(const struct socket *socket)
{
	const struct detour *detour = socket->detour;

	if (!detour)
		return socket->reason;
	if (detour->reason)
		return detour->reason;
	return detour->state == DETOUR_OPEN ? "nothing has been written since its ends met"
					    : "the other end has not answered";
}

static void print_stream(FILE *line, const struct socket *socket, const struct tcp_ends *ends)
{
	const struct detour *detour = socket->detour;
	bool sends = detour && detour->output == OUTPUT_SDP;
	bool receives = detour && detour->input == INPUT_SDP;

	fprintf(line, "{\"fd\": %d, ", socket->file.fd);
	print_end(line, "local", &ends->local);
	print_end(line, "peer", &ends->remote);
	fprintf(line, "\"sends_by\": \"%s\", \"receives_by\": \"%s\", ", sends ? "sdp" : "tcp",
		receives ? "sdp" : "tcp");
	if (sends || receives)
		fprintf(line, "\"carrier\": \"sdp\", \"qpn\": %u}", detour->member.qpn);
	else
		fprintf(line, "\"carrier\": \"tcp\", \"reason\": \"%s\"}", why_on_tcp(socket));
}

static void print_streams(FILE *line)
{
	const char *separator = "";
	struct tcp_ends ends;

	hub_lock();
	list_for_each(node, &all_files) {
		struct file *file = container_of(node, struct file, node);

		if (file->kind != FILE_STREAM || !tcp_read_ends(file->fd, &ends))
			continue;
		fputs(separator, line);
		print_stream(line, socket_of(file), &ends);
		separator = ", ";
	}
	hub_unlock();
}

void watching_start(void)
{
	if (likely(started))
		return;
	started = true;
	report_set_streams(print_streams);
	report_counters_at_exit(settings_get()->counters);
	if (!reactor_start())
		observer_start();
}

void watching_forget(void)
{
	started = false;
	edges.fd = -1;
}
