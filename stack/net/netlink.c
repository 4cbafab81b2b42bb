/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/net/netlink.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "stack/base/descriptor.h"
#include "stack/base/fork.h"
#include "stack/net/namespace.h"

/* The kernel fills no more than this, or than the largest buffer that it has seen. */
#define BATCH_SIZE 8192

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int kept = -1;

static int open_socket(int protocol, int flags)
{
	return namespace_socket(AF_NETLINK, SOCK_RAW | flags, protocol);
}

struct nlmsghdr *netlink_begin(struct netlink_request *request, uint16_t type, uint16_t flags,
			       const void *fixed, size_t fixed_size)
{
	struct nlmsghdr *message;

	memset(request, 0, sizeof(*request));
	message = mnl_nlmsg_put_header(request);
	message->nlmsg_type = type;
	message->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
	memcpy(mnl_nlmsg_put_extra_header(message, fixed_size), fixed, fixed_size);
	return message;
}

void netlink_put_address(struct nlmsghdr *message, uint16_t type, const union ibv_gid *address)
{
	mnl_attr_put(message, type, gid_byte_count(address), gid_bytes(address));
}

/* Returns MNL_CB_OK if more is to come, MNL_CB_STOP at the end, or -errno. */
static int read_batch(int fd, mnl_cb_t each, void *context)
{
	void *batch = malloc(BATCH_SIZE); /* the caller's stack may be small */
	ssize_t length = batch ? TEMP_FAILURE_RETRY(recv(fd, batch, BATCH_SIZE, 0)) : -1;
	int result = length < 0 ? MNL_CB_ERROR : mnl_cb_run(batch, length, 0, 0, each, context);

	result = result == MNL_CB_ERROR ? -errno : result;
	free(batch);
	return result;
}

static int ask_on(int fd, const struct netlink_request *request, mnl_cb_t each, void *context)
{
	int result = send(fd, request, request->header.nlmsg_len, 0) < 0 ? -errno : MNL_CB_OK;

	while (result == MNL_CB_OK)
		result = read_batch(fd, each, context);
	return result;
}

static int ask_on_kept(const struct netlink_request *request, mnl_cb_t each, void *context)
{
	int cancel_state;
	int result;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&lock);
	result = ask_on(kept, request, each, context);
	/* What is left of an answer that was cut short must not pass for the next. */
	while (result && recv(kept, NULL, 0, MSG_DONTWAIT | MSG_TRUNC) > 0)
		continue;
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(cancel_state, NULL);
	return result;
}

int netlink_ask(struct netlink_request *request, mnl_cb_t each, void *context)
{
	int result;
	int fd;

	if (request->protocol == NETLINK_ROUTE && kept >= 0)
		return ask_on_kept(request, each, context);
	fd = open_socket(request->protocol, 0);
	result = fd < 0 ? fd : ask_on(fd, request, each, context);
	descriptor_close(fd);
	return result;
}

int netlink_keep_open(void)
{
	if (kept < 0)
		kept = open_socket(NETLINK_ROUTE, 0);
	return MIN(kept, 0);
}

int netlink_subscribe(uint32_t groups)
{
	struct sockaddr_nl address = {.nl_family = AF_NETLINK, .nl_groups = groups};
	int fd = open_socket(NETLINK_ROUTE, SOCK_NONBLOCK);
	int error;

	if (fd < 0 || !bind(fd, (struct sockaddr *)&address, sizeof(address)))
		return fd;
	error = -errno;
	descriptor_close(fd);
	return error;
}

int netlink_receive(int fd, mnl_cb_t each, void *context)
{
	int result = read_batch(fd, each, context);

	return MIN(result, 0);
}

static int index_attribute(const struct nlattr *attribute, void *context)
{
	struct netlink_attributes *attributes = context;

	if (mnl_attr_get_type(attribute) <= NETLINK_ATTRIBUTE_MAX)
		attributes->of[mnl_attr_get_type(attribute)] = attribute;
	return MNL_CB_OK;
}

struct netlink_attributes netlink_parse(const struct nlmsghdr *message, size_t fixed_size)
{
	struct netlink_attributes attributes = {0};

	mnl_attr_parse(message, fixed_size, index_attribute, &attributes);
	return attributes;
}

struct netlink_attributes netlink_parse_nested(const struct nlattr *nest)
{
	struct netlink_attributes attributes = {0};

	if (nest)
		mnl_attr_parse_nested(nest, index_attribute, &attributes);
	return attributes;
}

HOLD_OVER_FORK(RANK_NET - 1, &lock, kept = -1)
