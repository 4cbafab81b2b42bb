/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * NETLINK_RDMA for programs that use libmnl, as rdma(8) does. They get a netlink socket of the kind
 * that joins user programs, so that all but sending is real, and it sends the answers to itself.
 */
#include <linux/netlink.h>
#include <string.h>

#include "stack/abi/netlink/answers.h"
#include "stack/base/next.h"
#include "stack/base/thread.h"

/* Marks such a socket. Netlink has no other use for a priority. */
#define OUR_PRIORITY 5

EXPORT struct mnl_socket *mnl_socket_open(int bus)
{
	if (bus != NETLINK_RDMA || thread_is_ours())
		return NEXT(mnl_socket_open)(bus);
	struct mnl_socket *socket = NEXT(mnl_socket_open)(NETLINK_USERSOCK);

	if (socket)
		setsockopt(mnl_socket_get_fd(socket), SOL_SOCKET, SO_PRIORITY, &(int){OUR_PRIORITY},
			   sizeof(int));
	return socket;
}

static bool has_option(int fd, int name, int wanted)
{
	int value;

	return !getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof(value)}) &&
	       value == wanted;
}

static bool send_to_self(const struct mnl_socket *socket, const struct nlmsghdr *message)
{
	struct sockaddr_nl self = {.nl_family = AF_NETLINK, .nl_pid = message->nlmsg_pid};

	return sendto(mnl_socket_get_fd(socket), message, message->nlmsg_len, MSG_DONTWAIT,
		      (struct sockaddr *)&self, sizeof(self)) > 0;
}

static bool answer(const struct mnl_socket *socket, const struct nlmsghdr *request)
{
	_Alignas(struct nlmsghdr) char buffer[ANSWER_MAX] = {0};
	struct nlmsghdr *reply = mnl_nlmsg_put_header(buffer);
	bool dump = (request->nlmsg_flags & NLM_F_DUMP) == NLM_F_DUMP;
	struct nlmsgerr outcome = {.msg = *request};

	reply->nlmsg_type = request->nlmsg_type;
	reply->nlmsg_flags = dump ? NLM_F_MULTI : 0;
	reply->nlmsg_seq = request->nlmsg_seq;
	reply->nlmsg_pid = mnl_socket_get_portid(socket);
	outcome.error = netlink_answer(request, reply);
	if (!outcome.error && !send_to_self(socket, reply))
		return false;
	if (!outcome.error && !dump && !(request->nlmsg_flags & NLM_F_ACK))
		return true;
	/* Both kinds of ending start with the error. */
	reply->nlmsg_type = dump && !outcome.error ? NLMSG_DONE : NLMSG_ERROR;
	reply->nlmsg_len = NLMSG_LENGTH(sizeof(outcome));
	memcpy(NLMSG_DATA(reply), &outcome, sizeof(outcome));
	return send_to_self(socket, reply);
}

EXPORT ssize_t mnl_socket_sendto(const struct mnl_socket *socket, const void *bytes, size_t length)
{
	int fd = mnl_socket_get_fd(socket);
	int left = (int)length;

	if (!has_option(fd, SO_PRIORITY, OUR_PRIORITY) ||
	    !has_option(fd, SO_PROTOCOL, NETLINK_USERSOCK))
		return NEXT(mnl_socket_sendto)(socket, bytes, length);
	for (const struct nlmsghdr *request = bytes; mnl_nlmsg_ok(request, left);
	     request = mnl_nlmsg_next(request, &left))
		if (!answer(socket, request))
			return -1;
	return (ssize_t)length;
}
