/* SPDX-License-Identifier: BSD-3-Clause */
/* A library whose memory goes with it. */
char buffer[1 << 20];
