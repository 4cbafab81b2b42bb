/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The DREQs and REJs that the holder of the port sends for a guest that was killed. They reach what
 * a lifeline cannot: Linux's CM, and a peer behind a firewall.
 *
 * A guest lists its connections to other hosts in a table in shared memory, and gives that to each
 * holder in turn, who reads it only once the guest has gone. So does a process on the UDP link.
 */
#include <stdlib.h>
#include <sys/mman.h>

#include "stack/base/descriptor.h"
#include "stack/base/fork.h"
#include "stack/base/reactor.h"
#include "stack/cm/id.h"
#include "stack/cm/mad_queue.h"
#include "stack/host/directory.h"
#include "stack/ipc/memory.h"
#include "stack/net/port.h"
#include "stack/uplink/udp_port.h"
#include "stack/uplink/uplink.h"

#define FAREWELLS_MAX (1U << 18)
/* The guest's last frames leave first. Nobody hears the DREPs, so each goes several times. */
#define FIRST_ROUND_NS (100 * MILLISECOND)
#define NEXT_ROUND_NS SECOND
#define ROUNDS 3
#define BATCH 64
#define BATCH_NS MILLISECOND

struct farewell {
	/* 0 while it is free or changing. Written last, since a kill can come at any point. */
	_Atomic uint32_t id;
	uint32_t peer_id;
	uint32_t peer_qpn;
	uint16_t kind;
	uint8_t reason;
	uint8_t subject;
	uint64_t transaction;
	uint64_t service;
	struct way way;
	uint32_t next_free; /* one more than its index, like the two below */
};

struct farewell_table {
	_Atomic uint32_t last_used;
	uint32_t first_free;
	struct farewell entries[FAREWELLS_MAX];
};

/* A dead guest's table, on its way to the wire. */
struct farewell_run {
	struct task task;
	const struct farewell_table *table;
	uint32_t next;
	unsigned int round;
};

static struct farewell_table *ours;

/* A guest that has no descriptor or memory for it still has its lifelines. */
void farewells_start(void)
{
	void *mapped = MAP_FAILED;
	int fd;

	if (ours || !(uplink_is_borrowed() || udp_port_is_open()))
		return;
	fd = host_memory_create("uroce-farewells", sizeof(*ours));
	if (fd >= 0)
		mapped = mmap(NULL, sizeof(*ours), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (mapped == MAP_FAILED) {
		descriptor_close(fd);
		return;
	}
	madvise(mapped, sizeof(*ours), MADV_DONTFORK);
	ours = mapped;
	uplink_give_farewells(fd);
}

static struct farewell *take_entry(void)
{
	struct farewell *entry;

	if (!ours->first_free && ours->last_used == FAREWELLS_MAX)
		return NULL;
	entry = &ours->entries[((ours->first_free ?: ++ours->last_used) - 1) % FAREWELLS_MAX];
	ours->first_free = entry->next_free;
	entry->next_free = 0;
	return entry;
}

void farewell_update(struct cm_id *id)
{
	struct cm_message message;
	struct farewell *entry;

	if (!ours || port_owns(&id->way.remote))
		return;
	if (!connection_compose_farewell(id->connection, &message)) {
		if (id->connection->state != CONNECTION_AWAITS_DREP)
			farewell_remove(id);
		return;
	}
	entry = id->farewell = id->farewell ?: take_entry();
	if (!entry)
		return;
	entry->id = 0;
	entry->peer_id = message.receiver_id;
	entry->peer_qpn = message.parameters.qpn;
	entry->kind = message.kind;
	entry->reason = message.reason;
	entry->subject = message.subject;
	entry->transaction = message.transaction;
	entry->service = message.service;
	entry->way = id->connection->way;
	store_release(&entry->id, message.sender_id);
}

void farewell_remove(struct cm_id *id)
{
	if (!id->farewell)
		return;
	id->farewell->id = 0;
	id->farewell->next_free = ours->first_free;
	ours->first_free = id->farewell - ours->entries + 1;
	id->farewell = NULL;
}

void farewells_withdraw(void)
{
	if (ours)
		ours->last_used = 0;
}

void farewells_forget(void)
{
	ours = NULL;
}

/* The table is hostile, and may be changing. A living process speaks for itself. */
static void send_farewell(const struct farewell *entry)
{
	struct cm_message message = {.sender_id = load_acquire(&entry->id),
				     .kind = entry->kind,
				     .receiver_id = entry->peer_id,
				     .parameters.qpn = entry->peer_qpn,
				     .reason = entry->reason,
				     .subject = entry->subject,
				     .transaction = entry->transaction,
				     .service = entry->service};
	struct way way = entry->way;
	uint8_t mad[MAD_LENGTH];

	if (message.kind != CM_DREQ && message.kind != CM_REJ && message.kind != CM_SIDR_REP)
		return;
	if (!message.sender_id || port_owns(&way.remote) || gid_is_multicast(&way.remote) ||
	    owner_alive(owner_of_block(message.sender_id >> CONNECTION_ID_BITS)))
		return;
	if (message.kind == CM_REJ && message.reason == CM_REASON_TIMEOUT)
		message.guid = be64toh(port_guid());
	message_build(&message, mad);
	mad_queue_send(&way, mad);
	count_shared(COUNTER_CM_FAREWELLS, 1);
}

static void send_batch(struct task *task)
{
	struct farewell_run *run = container_of(task, struct farewell_run, task);
	uint32_t used = load_relaxed(&run->table->last_used);
	uint32_t end = MIN(used, FAREWELLS_MAX);

	for (int i = 0; i < BATCH && run->next < end; i++)
		send_farewell(&run->table->entries[run->next++]);
	if (run->next < end) {
		reactor_schedule(task, clock_now_ns() + BATCH_NS);
	} else if (end && ++run->round < ROUNDS) {
		run->next = 0;
		reactor_schedule(task, clock_now_ns() + NEXT_ROUND_NS);
	} else {
		munmap((void *)run->table, sizeof(*run->table));
		free(run);
	}
}

static void speak_for_guest(int fd)
{
	struct farewell_run *run =
		host_memory_is_sound(fd, sizeof(*run->table)) ? calloc(1, sizeof(*run)) : NULL;

	if (!run)
		return;
	run->task.run = send_batch;
	run->table = mmap(NULL, sizeof(*run->table), PROT_READ, MAP_SHARED, fd, 0);
	if (run->table == MAP_FAILED)
		free(run);
	else
		reactor_schedule(&run->task, clock_now_ns() + FIRST_ROUND_NS);
}

/* A process may hold the port without using the manager itself. */
CONSTRUCTOR(RANK_CM) static void offer_to_speak(void)
{
	uplink_on_farewells(speak_for_guest);
}
