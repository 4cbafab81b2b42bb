/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * libibverbs.so.1, for a program that opens that name itself. It has no code: a look-up in it goes
 * on to liburoce, which it depends on. So a process has one adapter, however it came by its verbs.
 */
