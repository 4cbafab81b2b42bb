/* SPDX-License-Identifier: BSD-3-Clause */
/* What the kernel's RDMA netlink would say of the device, for rdma(8). */
#pragma once

#include <libmnl/libmnl.h>

#define ANSWER_MAX 4096

/* Fills in a reply whose header is made, within ANSWER_MAX bytes. Returns 0 or -errno. */
int netlink_answer(const struct nlmsghdr *request, struct nlmsghdr *reply);
