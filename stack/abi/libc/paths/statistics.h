/* SPDX-License-Identifier: BSD-3-Clause */
/* The files of a port's `counters` and `hw_counters`, as nodes of attributes.h. */
#pragma once

#include "stack/abi/libc/paths/view.h"

bool name_port_counter(char name[NAME_MAX + 1], unsigned int index);
int write_port_counter(char text[VIEW_TEXT_MAX], unsigned int index);

bool name_hw_counter(char name[NAME_MAX + 1], unsigned int index);
int write_hw_counter(char text[VIEW_TEXT_MAX], unsigned int index);
