/* SPDX-License-Identifier: BSD-3-Clause */
/* Which system calls a stretch of machine code makes, as far as the instructions near each show. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

bool code_ends_process(const uint8_t *start, const uint8_t *end);
/* For the rest, a call whose number is not given nearby counts too. */
bool code_may_read(const uint8_t *start, const uint8_t *end);
bool code_changes_signals(const uint8_t *start, const uint8_t *end);
/* Whether it both unmaps and maps. */
bool code_remaps(const uint8_t *start, const uint8_t *end);
