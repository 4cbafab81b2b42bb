/* SPDX-License-Identifier: BSD-3-Clause */
/* The device's names, in verbs and in the file system. */
#pragma once

#define DEVICE_NAME "uroce0"
/* A kernel numbers these nodes from 0, and stops long before. */
#define DEVICE_NODE_NAME "uverbs9000"
#define DEVICE_SYSFS_PATH "/sys/class/infiniband/" DEVICE_NAME
#define DEVICE_NODE_SYSFS_PATH "/sys/class/infiniband_verbs/" DEVICE_NODE_NAME
