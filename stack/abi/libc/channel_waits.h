/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * poll(), select() and epoll_wait(), where completion channels or rdma_cm channels may be among the
 * descriptors. Each returns the call's result or -errno; or SOCKETS_PASS for the caller to make the
 * call itself, with what is left in `*timeout_ns`.
 */
#pragma once

#include <sys/epoll.h>
#include <sys/select.h>

#include "stack/abi/verbs/channels.h"

int channels_poll(struct pollfd *entries, nfds_t count, uint64_t *timeout_ns,
		  const sigset_t *signals);
int channels_select(int limit, fd_set *sets[3], uint64_t *timeout_ns, const sigset_t *signals);
int channels_epoll_wait(int fd, struct epoll_event *events, int capacity, uint64_t *timeout_ns,
			const sigset_t *signals);
