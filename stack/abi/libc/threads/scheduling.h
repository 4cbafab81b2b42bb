/* SPDX-License-Identifier: BSD-3-Clause */
/* For the wrappers of other calls that can make a thread real-time. */
#pragma once

#include <pthread.h>

void before_new_thread(const pthread_attr_t *attributes);
void before_scheduling_syscall(long number, const long words[6]);
