/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the processes on the UDP link still do for each other. One keeps the door (see sharing.h),
 * and each of the rest calls on `uroce serve`, or failing that on the keeper, as a guest that
 * borrows nothing. It learns whom to trust, and leaves its farewells. No frame depends on any of
 * that.
 */
#pragma once

#include <stdbool.h>

/* Follows guests_expect() and steering_start(). */
void door_start(unsigned int ifindex, bool serving);

/* See uplink_give_farewells(). From any thread, also before the start. */
void door_give_farewells(int fd);
