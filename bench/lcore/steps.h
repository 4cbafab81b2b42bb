/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Counts the instructions of this process's one lcore, but for those of the model NIC, by stepping
 * it. A virtual machine has no hardware counters, and callgrind no AVX-512.
 */
#pragma once

#include <stdint.h>

void steps_begin(void);
uint64_t steps_end(void);
