/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/sockets/edge.h"

#include <sys/epoll.h>

#include "stack/base/descriptor.h"
#include "stack/base/next.h"
#include "stack/base/reactor.h"
#include "stack/sdp/hub.h"

static void serve(struct watch *watch)
{
	struct epoll_event event;

	hub_lock();
	if (NEXT(epoll_wait)(watch->fd, &event, 1, 0) == 1) {
		struct edge *edge = event.data.ptr;

		edge->changed(edge, event.events);
	}
	hub_unlock();
}

static struct watch edges = {.fd = -1, .ready = serve};

static int start(void)
{
	int error = reactor_start();

	if (error)
		return error;
	edges.fd = descriptor_keep(NEXT(epoll_create1)(EPOLL_CLOEXEC));
	error = edges.fd < 0 ? edges.fd : reactor_watch(&edges);
	if (error) {
		descriptor_close(edges.fd);
		edges.fd = -1;
	}
	return error;
}

int edge_watch(struct edge *edge, uint32_t events)
{
	struct epoll_event event = {.events = events | EPOLLET, .data.ptr = edge};
	int error = edges.fd < 0 ? start() : 0;

	if (!error && NEXT(epoll_ctl)(edges.fd, EPOLL_CTL_ADD, edge->fd, &event))
		error = -errno;
	return error;
}

void edge_close(struct edge *edge)
{
	if (edge->fd >= 0)
		NEXT(epoll_ctl)(edges.fd, EPOLL_CTL_DEL, edge->fd, NULL);
	descriptor_close(edge->fd);
	edge->fd = -1;
}

void edges_forget(void)
{
	edges.fd = -1;
}
