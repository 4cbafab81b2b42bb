/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * DPDK opens descriptors at the lowest free numbers, and tells of few. They are made private where
 * they lie, so that a program that closes everything neither ends the port nor reuses the numbers.
 */
#pragma once

#include <stdbool.h>
#include <sys/select.h>

#define MODULE_FILES_MAX 256

struct free_numbers {
	bool is_alone;	/* no thread of the program's runs meanwhile */
	fd_set plugged; /* then, so that DPDK gets higher ones */
	int fds[MODULE_FILES_MAX];
};

/* These go around a call to the module. */
void module_files_expect(struct free_numbers *numbers);
void module_files_adopt(const struct free_numbers *numbers);
