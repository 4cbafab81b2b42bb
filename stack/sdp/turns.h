/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Threads that do nothing but move bulk take turns. They all need the hub's lock, so woken together
 * they would only queue for it and take each other's cores. The thread that has the turn runs the
 * engine while it waits, and passes the turn on as soon as another could do more.
 *
 * A turn keeps nobody out: it only decides who is woken when. Nothing here reads a clock.
 */
#pragma once

#include "stack/base/clock.h"
#include "stack/base/list.h"

/* A thread gives no notice when it stops: while there is a line, call turns_pass() this often. */
#define TURN_NS (4 * MILLISECOND)

/* A waiting thread. */
struct taker {
	struct list node;
	const void *thread;
	bool streams; /* if not, it is woken at once */
};

struct turns {
	void (*wake)(struct taker *taker);
	struct list line;     /* takers that could go on */
	const void *holder;   /* a thread, or NULL */
	struct taker *leader; /* the holder, while it waits and has not been woken */
	uint64_t since_ns;    /* when the holder was last known to run */
};

/* Returns whether the taker should run the engine while it waits. */
bool turns_begin_wait(struct turns *turns, struct taker *taker, uint64_t now_ns);
/* Returns whether it has the turn. */
bool turns_end_wait(struct turns *turns, struct taker *taker, uint64_t now_ns);

/* What the taker waits for has come. */
void turns_note_ready(struct turns *turns, struct taker *taker);
/* To the first in line, if there is one. */
void turns_pass(struct turns *turns);
