/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A descriptor or a working directory must be something real, so a directory of the view lends it
 * an empty, deleted one, whose name says which node it stands for. The kernel then carries that
 * through dup(), fork() and exec(), and a call that is not wrapped finds nothing there.
 */
#pragma once

/* Returns a descriptor, or -errno. Of `flags`, only O_CLOEXEC counts. */
int stand_in_open(unsigned int node, int flags);

/* The node that a descriptor or AT_FDCWD stands for, or -1. It keeps errno. */
int stand_in_node(int directory);
