/* SPDX-License-Identifier: BSD-3-Clause */
/* What the wrappers of close() and fclose() share. */
#pragma once

/* Tells whichever room has the descriptor that it is about to be closed or replaced. */
void descriptor_forget(int fd);
