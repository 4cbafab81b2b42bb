/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/sockets/loan.h"

#include <stdlib.h>
#include <unistd.h>

#include "stack/abi/sockets/bridge.h"
#include "stack/abi/sockets/edge.h"
#include "stack/abi/sockets/listening.h"
#include "stack/base/descriptor.h"
#include "stack/base/next.h"
#include "stack/ipc/socket.h"
#include "stack/net/address.h"

enum verb {
	VERB_CLAIM, /* answered by the same message: with a bridge's end, or none if it is now TCP
		     */
	VERB_RETURN,
	VERB_FORK, /* with the channel of a grandchild, which is lent whatever the child still has
		    */
};

struct request {
	uint32_t verb;
	uint32_t index;
};

/* The parent's side of one child's channel. Its end returns everything. */
struct loan {
	struct edge edge;
	struct list node;
	uint32_t count;
	uint32_t outstanding;
	struct socket *sockets[];
};

/* The child's side. */
struct lender {
	int fd;
	int travelling; /* the next child's channel, during a fork */
	uint32_t outstanding;
	struct list node;
};

static struct list loans = LIST_INITIALIZER(loans);
static struct list lenders = LIST_INITIALIZER(lenders);
/* What the next child will owe to this process. */
static struct lender *next_lender;

static struct lender *lender_at(struct list *node)
{
	return container_of(node, struct lender, node);
}

/* The parent. */

static void take_back(struct loan *loan, uint32_t index)
{
	if (loan->sockets[index]) {
		if (loan->sockets[index]->listening)
			listening_changed(loan->sockets[index]);
		file_release(&loan->sockets[index]->file);
		loan->sockets[index] = NULL;
		loan->outstanding--;
	}
}

static void close_loan(struct loan *loan)
{
	for (uint32_t i = 0; i < loan->count; i++)
		take_back(loan, i);
	edge_close(&loan->edge);
	list_remove(&loan->node);
	free(loan);
}

static void on_request(struct edge *edge, uint32_t events);

static struct loan *open_loan(int fd, uint32_t count)
{
	struct loan *loan = calloc(1, sizeof(*loan) + count * sizeof(struct socket *));

	if (loan)
		loan->edge = (struct edge){fd, on_request};
	if (!loan || edge_watch(&loan->edge, EPOLLIN)) {
		descriptor_close(fd);
		free(loan);
		return NULL;
	}
	loan->count = count;
	list_append(&loans, &loan->node);
	return loan;
}

static void lend(struct loan *loan, uint32_t index, struct socket *socket)
{
	loan->sockets[index] = socket;
	loan->outstanding++;
	socket->file.references++;
}

static bool answer_claim(struct loan *loan, const struct request *request)
{
	struct socket *socket = loan->sockets[request->index];

	if (!socket || (socket->connection && bridge_open(socket)))
		return false;
	return host_send(loan->edge.fd, request, sizeof(*request),
			 socket->bridge ? bridge_share(socket) : -1) >= 0;
}

static bool serve(struct loan *loan, const struct request *request, int fd)
{
	if (request->verb == VERB_FORK) {
		struct loan *copy = open_loan(fd, loan->count);

		for (uint32_t i = 0; copy && i < loan->count; i++)
			if (loan->sockets[i])
				lend(copy, i, loan->sockets[i]);
		return true;
	}
	descriptor_close(fd);
	if (request->index >= loan->count ||
	    (request->verb == VERB_CLAIM && !answer_claim(loan, request)))
		return false;
	take_back(loan, request->index);
	return loan->outstanding;
}

static void on_request(struct edge *edge, uint32_t events UNUSED)
{
	struct loan *loan = container_of(edge, struct loan, edge);
	struct request request;
	ssize_t length;
	int fd;

	do {
		length = host_receive(edge->fd, &request, sizeof(request), &fd);
	} while (length == sizeof(request) && serve(loan, &request, fd));
	if (length != -EAGAIN)
		close_loan(loan);
}

bool loans_remain(void)
{
	return !list_empty(&loans);
}

void loans_recall(void)
{
	list_for_each(node, &loans)
		close_loan(container_of(node, struct loan, node));
}

/* The child. It waits for its parent with the lock held: there is nothing else that it could do. */

static void await(const struct lender *lender, short events)
{
	NEXT(poll)(&(struct pollfd){.fd = lender->fd, .events = events}, 1, -1);
}

static void tell(const struct lender *lender, enum verb verb, uint32_t index, int fd)
{
	while (host_send(lender->fd, &(struct request){verb, index}, sizeof(struct request), fd) ==
	       -EAGAIN)
		await(lender, POLLOUT);
}

static void settle(struct socket *socket)
{
	struct lender *lender = socket->lender;

	socket->lender = NULL;
	if (--lender->outstanding)
		return;
	descriptor_close(lender->fd);
	list_remove(&lender->node);
	free(lender);
}

void loan_return(struct socket *socket)
{
	if (socket->lender) {
		tell(socket->lender, VERB_RETURN, socket->loan_index, -1);
		settle(socket);
	}
}

/* The program then finds it closed by the peer. */
static void lose(struct socket *socket)
{
	int ends[2];

	log_error("the SDP stream to %s port %u ended with the process that opened it: keep that "
		  "process running, or connect after the fork",
		  gid_text(&socket->remote.address).text, socket->remote.port);
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) {
		socket_become(socket, FILE_NONE);
		return;
	}
	bridge_take_over(socket, ends[0]);
	NEXT(close)(ends[0]);
	NEXT(close)(ends[1]);
}

void loan_claim(struct socket *socket)
{
	struct request answer;
	ssize_t length = 0;
	int end = -1;

	if (socket->file.kind != FILE_INHERITED)
		return;
	if (socket->lender) {
		tell(socket->lender, VERB_CLAIM, socket->loan_index, -1);
		while ((length = host_receive(socket->lender->fd, &answer, sizeof(answer), &end)) ==
		       -EAGAIN)
			await(socket->lender, POLLIN);
		settle(socket);
	}
	if (length <= 0)
		lose(socket);
	else if (end < 0)
		socket_become(socket, FILE_NONE);
	else
		bridge_take_over(socket, end);
	descriptor_close(end);
}

/* The fork. A child's end of a channel is made private only after it, or it would be closed. */

static bool open_channel(int ends[2])
{
	if (!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends))
		return true;
	ends[1] = -1;
	return false;
}

static bool is_lendable(const struct file *file)
{
	const struct socket *socket = container_of(file, struct socket, file);

	return file->fd >= 0 &&
	       (file->kind == FILE_STREAM ||
		(file->kind == FILE_LISTENER && listening_is_claimed(socket) && !socket->lender));
}

static void lend_sockets(void)
{
	uint32_t count = 0;
	struct loan *loan;
	int ends[2];

	list_for_each(node, &all_files)
		count += is_lendable(container_of(node, struct file, node));
	next_lender = count ? calloc(1, sizeof(*next_lender)) : NULL;
	if (!next_lender)
		return;
	loan = open_channel(ends) ? open_loan(descriptor_keep(ends[0]), count) : NULL;
	*next_lender = (struct lender){.travelling = ends[1], .outstanding = count};
	list_append(&lenders, &next_lender->node);
	list_for_each(node, &all_files) {
		struct file *file = container_of(node, struct file, node);

		if (loan && is_lendable(file)) {
			socket_of(file)->loan_index = loan->outstanding;
			lend(loan, loan->outstanding, socket_of(file));
		}
	}
}

void loans_before_fork(void)
{
	list_for_each(node, &lenders) {
		int ends[2];

		if (open_channel(ends)) {
			tell(lender_at(node), VERB_FORK, 0, ends[0]);
			NEXT(close)(ends[0]);
		}
		lender_at(node)->travelling = ends[1];
	}
	lend_sockets();
}

static void borrow_sockets(void)
{
	list_for_each(node, &loans) {
		list_remove(node);
		free(container_of(node, struct loan, node));
	}
	list_for_each(node, &all_files) {
		struct file *file = container_of(node, struct file, node);

		if (file->kind == FILE_EPOLL)
			continue;
		socket_of(file)->bridge = NULL;
		socket_of(file)->connection = NULL;
		if (!is_lendable(file))
			continue;
		socket_of(file)->lender = next_lender;
		if (file->kind == FILE_STREAM) {
			socket_of(file)->connect_unreported = false;
			socket_become(socket_of(file), FILE_INHERITED);
		}
	}
}

void loans_after_fork(bool in_child)
{
	list_for_each(node, &lenders) {
		struct lender *lender = lender_at(node);

		if (in_child)
			lender->fd = descriptor_keep(lender->travelling);
		else
			NEXT(close)(lender->travelling);
	}
	if (in_child) {
		borrow_sockets();
	} else if (next_lender) {
		list_remove(&next_lender->node);
		free(next_lender);
	}
}
