/* SPDX-License-Identifier: BSD-3-Clause */
/* From a frame to its queue pair, or to the engine that has it. */
#pragma once

struct engine;
struct link_rx;

/* With the engine held: takes one burst from the link. Returns how many frames the link gave. */
unsigned int engine_receive(struct engine *engine, struct link_rx *link);
