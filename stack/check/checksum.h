/* SPDX-License-Identifier: BSD-3-Clause */
/* A checksum of the program's memory, to tell whether it has changed. It may differ by machine. */
#pragma once

#include "stack/base/compiler.h"

/* False if the memory is not there. */
bool checksum_of(uintptr_t address, uint32_t length, uint64_t *checksum);
