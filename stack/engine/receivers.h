/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The links that an engine receives from. Those that gave frames lately are looked at in every
 * round. The idle ones take turns, so a round costs the same however many peers a process has.
 */
#pragma once

#include "stack/base/link.h"
#include "stack/base/spinlock.h"

#define IDLE_AFTER_LOOKS 4096

/* One engine may take every queue of a port. */
#define PORT_FDS_MAX 64

struct engine;
struct qp;

struct receivers {
	struct list active;
	struct list idle;
	struct list *next_idle;
	atomic_bool idle_unarmed; /* some idle link has not been asked for a doorbell */
	atomic_uint links_added;
	struct spinlock answering; /* is taken before the engine */
	int doorbells_fd;	   /* epoll: the links that wake us only when asked */
	unsigned int ports;	   /* links that have no doorbell */
	unsigned int silent_ports; /* those among them that have no descriptor either */
	unsigned int port_fd_count;
	int port_fds[PORT_FDS_MAX]; /* readable at every frame; a port never ends */
};

/* All of these but the last two need the engine held. */
void receivers_init(struct receivers *receivers);
/* On success the engine owns the link. Returns 0 or -errno. */
int receivers_add(struct engine *engine, struct link_rx *link);
bool receivers_include(const struct receivers *receivers, int process);
/* Tells a local peer whether the queue pair answers: see transport/shown_ack.h. */
void receivers_show_presence(const struct receivers *receivers, const struct qp *qp,
			     bool is_present);
void receivers_set_idle(struct receivers *receivers, struct link_rx *link);
/* Returns whether one of them has frames, and so is active again. */
bool receivers_look_at_some_idle(struct receivers *receivers);
void receivers_activate_all(struct receivers *receivers);
/* Asks every link for a doorbell. A round must follow, for the frames that came before. */
void receivers_arm(struct receivers *receivers, enum doorbell wanted);
/* Learns which links have rung, and removes those that ended. */
void receivers_answer(struct engine *engine);
/* The same for the one active link that has this descriptor, if there still is one. */
void receivers_answer_one(struct engine *engine, int wake_fd);

static inline struct link_rx *receiver_at(struct list *node)
{
	return container_of(node, struct link_rx, node);
}

static inline bool receiver_may_have_frames(const struct link_rx *link)
{
	return !link->next_word || load_relaxed(link->next_word);
}

/* Returns whether some link may have frames. */
static ALWAYS_INLINE bool receivers_look(struct receivers *receivers)
{
	bool found = !list_empty(&receivers->idle) && receivers_look_at_some_idle(receivers);

	list_for_each(node, &receivers->active) {
		struct link_rx *link = receiver_at(node);

		if (unlikely(link->looks_to_skip) && --link->looks_to_skip)
			continue;
		if (receiver_may_have_frames(link))
			found = true;
		else if (unlikely(++link->empty_looks >= IDLE_AFTER_LOOKS))
			receivers_set_idle(receivers, link);
	}
	return found;
}
