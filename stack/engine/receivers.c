/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/engine/receivers.h"

#include <sys/epoll.h>

#include "stack/engine/engine.h"
#include "stack/engine/receive.h"
#include "stack/transport/shown_ack.h"

#define IDLE_PER_LOOK 4
/* More than a ring holds, at one cache line each. */
#define LAST_BURSTS 32768

void receivers_init(struct receivers *receivers)
{
	list_init(&receivers->active);
	list_init(&receivers->idle);
	receivers->next_idle = &receivers->idle;
}

static void count_port(struct receivers *receivers, const struct link_rx *link, int change)
{
	if (!link->ops->arm)
		receivers->ports += change;
	if (link->wake_fd < 0)
		receivers->silent_ports += change;
}

/* A port is in no epoll set while the engine is polled: see custody_drop_ports(). */
static int watch_link(struct receivers *receivers, struct link_rx *link)
{
	struct epoll_event event = {.events = EPOLLIN, .data.ptr = link};

	if (link->ops->arm)
		return epoll_ctl(receivers->doorbells_fd, EPOLL_CTL_ADD, link->wake_fd, &event)
			       ? -errno
			       : 0;
	if (receivers->port_fd_count == PORT_FDS_MAX)
		return -E2BIG;
	receivers->port_fds[receivers->port_fd_count++] = link->wake_fd;
	return 0;
}

int receivers_add(struct engine *engine, struct link_rx *link)
{
	int error;

	engine->receivers.links_added++;
	error = link->wake_fd < 0 ? 0 : watch_link(&engine->receivers, link);
	if (error)
		return error;
	list_append(&engine->receivers.active, &link->node);
	count_port(&engine->receivers, link, 1);
	background_wake(engine);
	return 0;
}

/* What the far end sent before it went is still delivered. The bound is for a ring with no end. */
static void remove_receiver(struct engine *engine, struct link_rx *link)
{
	for (unsigned int bursts = 0; bursts < LAST_BURSTS && engine_receive(engine, link);
	     bursts++)
		transport_transmit(&engine->transport);
	epoll_ctl(engine->receivers.doorbells_fd, EPOLL_CTL_DEL, link->wake_fd, NULL);
	list_remove(&link->node);
	engine->receivers.next_idle = &engine->receivers.idle;
	count_port(&engine->receivers, link, -1);
	link->ops->close(link);
}

static bool list_includes(const struct list *links, int process)
{
	list_for_each(node, links)
		if (receiver_at(node)->peer == process)
			return true;
	return false;
}

bool receivers_include(const struct receivers *receivers, int process)
{
	return list_includes(&receivers->active, process) ||
	       list_includes(&receivers->idle, process);
}

static void show_on_each(const struct list *links, const struct qp *qp, bool is_present)
{
	int process = container_of(qp->egress, struct peer, egress)->process;

	list_for_each(node, links)
		if (receiver_at(node)->peer == process && receiver_at(node)->shown_acks)
			shown_presence_write(qp, receiver_at(node)->shown_acks, is_present);
}

void receivers_show_presence(const struct receivers *receivers, const struct qp *qp,
			     bool is_present)
{
	if (!qp->reliable || !qp->path.local || !qp->egress)
		return;
	show_on_each(&receivers->active, qp, is_present);
	show_on_each(&receivers->idle, qp, is_present);
}

void receivers_set_idle(struct receivers *receivers, struct link_rx *link)
{
	list_remove(&link->node);
	list_append(&receivers->idle, &link->node);
	store_relaxed(&link->idle, true);
	receivers->idle_unarmed = true;
}

static void activate(struct receivers *receivers, struct link_rx *link)
{
	if (receivers->next_idle == &link->node)
		receivers->next_idle = link->node.next;
	list_remove(&link->node);
	list_append(&receivers->active, &link->node);
	store_relaxed(&link->idle, false);
}

bool receivers_look_at_some_idle(struct receivers *receivers)
{
	struct list *head = &receivers->idle;
	struct list *node = receivers->next_idle == head ? head->next : receivers->next_idle;

	for (unsigned int i = 0; i < IDLE_PER_LOOK && node != head; i++, node = node->next) {
		if (receiver_may_have_frames(receiver_at(node))) {
			receivers->next_idle = node;
			activate(receivers, receiver_at(node));
			return true;
		}
	}
	receivers->next_idle = node;
	return false;
}

void receivers_activate_all(struct receivers *receivers)
{
	list_for_each(node, &receivers->idle) {
		receiver_at(node)->empty_looks = 0;
		activate(receivers, receiver_at(node));
	}
}

static void arm(struct link_rx *link, enum doorbell wanted)
{
	link->looks_to_skip = 0;
	if (link->ops->arm)
		link->ops->arm(link, wanted);
}

/* An idle link stays armed until it rings, so most calls leave them all alone. */
void receivers_arm(struct receivers *receivers, enum doorbell wanted)
{
	list_for_each(node, &receivers->active)
		arm(receiver_at(node), wanted);
	if (wanted == DOORBELL_NONE || !load_relaxed(&receivers->idle_unarmed) ||
	    !atomic_exchange(&receivers->idle_unarmed, false))
		return;
	list_for_each(node, &receivers->idle) {
		arm(receiver_at(node), DOORBELL_ALWAYS);
		if (receiver_may_have_frames(receiver_at(node)))
			activate(receivers, receiver_at(node));
	}
}

static void answer(struct engine *engine, struct link_rx *link)
{
	if (link->ops->woken && !link->ops->woken(link)) {
		engine_enter(engine);
		remove_receiver(engine, link);
		engine_leave(engine);
	} else if (link->idle) {
		engine->receivers.idle_unarmed = true;
	}
}

static struct link_rx *find_active(struct engine *engine, int wake_fd)
{
	struct list *head = &engine->receivers.active;
	struct list *node;

	engine_lock(engine);
	for (node = head->previous; node != head && receiver_at(node)->wake_fd != wake_fd;)
		node = node->previous;
	engine_unlock(engine);
	return node == head ? NULL : receiver_at(node);
}

void receivers_answer_one(struct engine *engine, int wake_fd)
{
	struct link_rx *link;

	spin_lock(&engine->receivers.answering);
	link = find_active(engine, wake_fd);
	if (link)
		answer(engine, link);
	spin_unlock(&engine->receivers.answering);
}

void receivers_answer(struct engine *engine)
{
	struct epoll_event events[16];
	int ready;

	spin_lock(&engine->receivers.answering);
	ready = epoll_wait(engine->receivers.doorbells_fd, events, ARRAY_SIZE(events), 0);
	/* Pairs with receivers_add(): the link came through epoll, not the lock. */
	if (ready > 0)
		(void)load_acquire(&engine->receivers.links_added);
	for (int i = 0; i < ready; i++)
		answer(engine, events[i].data.ptr);
	spin_unlock(&engine->receivers.answering);
}
