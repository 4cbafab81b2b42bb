/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/engine/engine.h"

#include <numa.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "stack/base/descriptor.h"
#include "stack/engine/round.h"

#define HOLDER_LOOK_NS (10 * MILLISECOND)
#define STUCK_AFTER_LOOKS 20

atomic_bool cancellation_expected = true;

static uint64_t identify_file(const char *path)
{
	struct stat status;

	if (!path)
		return 0;
	return stat(path, &status) ? 1 : status.st_dev << 40 ^ status.st_ino;
}

static int open_descriptors(struct engine *engine)
{
	engine->background.wake_fd = descriptor_keep(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	engine->receivers.doorbells_fd = descriptor_keep(epoll_create1(EPOLL_CLOEXEC));
	return MIN(MIN(engine->background.wake_fd, engine->receivers.doorbells_fd), 0);
}

/* On the heap, where a leak checker sees what it owns; in whole pages, which alone can be placed.
 */
static struct engine *allocate(int cpu)
{
	size_t size = align_up(sizeof(struct engine), getpagesize());
	struct engine *engine = aligned_alloc(getpagesize(), size);

	if (!engine)
		return NULL;
	if (cpu >= 0 && numa_available() >= 0 && numa_node_of_cpu(cpu) >= 0)
		numa_tonode_memory(engine, size, numa_node_of_cpu(cpu));
	return memset(engine, 0, size);
}

static struct engine *engine_of_host(struct host *host)
{
	return container_of(host, struct engine, host);
}

static void enter_for_host(struct host *host)
{
	engine_enter(engine_of_host(host));
}

static void leave_for_host(struct host *host)
{
	engine_leave(engine_of_host(host));
}

static int add_receiver_for_host(struct host *host, struct link_rx *link)
{
	return receivers_add(engine_of_host(host), link);
}

static bool receives_from(struct host *host, int process)
{
	return receivers_include(&engine_of_host(host)->receivers, process);
}

static struct egress *find_egress(struct transport *transport, const struct path *path,
				  uint32_t qpn)
{
	return peers_datagram_egress(&container_of(transport, struct engine, transport)->host, path,
				     qpn);
}

static void init(struct engine *engine, const struct engine_options *options)
{
	static const struct engine_upcalls for_host = {enter_for_host, leave_for_host,
						       add_receiver_for_host, receives_from};
	static const struct transport_upcalls for_transport = {find_egress};

	engine->mode = options->cpu < 0 ? ENGINE_INLINE : ENGINE_PINNED;
	engine->cpu = options->cpu;
	receivers_init(&engine->receivers);
	transport_init(&engine->transport, options->index);
	engine->exact_clock_users = options->exact_clock_users;
	engine->transport.go_back_n = options->go_back_n;
	engine->transport.owner = &for_transport;
	engine->host.transport = &engine->transport;
	engine->host.engine = &for_host;
	engine->host.monitor = options->monitor;
	engine->host.capture_id = identify_file(options->capture);
	peers_init(&engine->host);
}

int engine_create(const struct engine_options *options, struct engine **engine)
{
	struct engine *created = allocate(options->cpu);
	int error;

	if (!created)
		return -ENOMEM;
	init(created, options);
	error = open_descriptors(created);
	if (!error)
		error = leases_add_block(&created->host);
	if (error) {
		descriptor_close(created->background.wake_fd);
		descriptor_close(created->receivers.doorbells_fd);
		free(created);
		return error;
	}
	created->host.leases.home_qpn = created->host.leases.first->block << QPN_BLOCK_BITS;
	created->host.leases.user = geteuid();
	*engine = created;
	return options->cpu < 0 ? background_start(created) : lcore_start(created);
}

/*
 * The holder may be waiting for a thread that a collector has stopped, so this one's handlers must
 * get their turn. It is no waiter meanwhile, or the engine's own thread would stand back for it.
 */
void engine_wait_for_lock(struct engine *engine)
{
	engine->waiters++;
	for (unsigned int steps = 0; !spin_trylock(&engine->lock); steps++) {
		if (signals_are_due()) {
			engine->waiters--;
			signals_release();
			signals_hold();
			engine->waiters++;
		}
		wait_a_moment(steps);
	}
	engine->waiters--;
}

bool engine_lock_unless_stuck(struct engine *engine)
{
	uint64_t look_ns = clock_now_ns() + HOLDER_LOOK_NS;
	unsigned int looks_asleep = 0;
	int saved_errno = errno;
	bool held;

	signals_hold();
	engine->waiters++;
	for (unsigned int steps = 0; !(held = engine_trylock(engine)); steps++) {
		char name[THREAD_NAME_SIZE];
		char state;

		wait_a_moment(steps);
		if (clock_now_ns() < look_ns)
			continue;
		look_ns = clock_now_ns() + HOLDER_LOOK_NS;
		state = thread_state(engine->holder, name);
		looks_asleep = state == 'R' || state == 'D' ? 0 : looks_asleep + 1;
		if (engine->holder == thread_id() || looks_asleep == STUCK_AFTER_LOOKS)
			break;
	}
	engine->waiters--;
	signals_release();
	errno = saved_errno;
	return held;
}

void engine_let_waiters_in(struct engine *engine)
{
	for (unsigned int steps = 0; unlikely(load_relaxed(&engine->waiters)); steps++)
		wait_a_moment(steps);
}

void engine_enter(struct engine *engine)
{
	engine_lock(engine);
	engine_read_clock(engine);
	lcore_take_doorbells(engine);
}

struct engine *engine_enter_owner(const struct qp *qp)
{
	struct engine *engine = engine_lock_owner(qp);

	engine_read_clock(engine);
	lcore_take_doorbells(engine);
	return engine;
}

void engine_leave(struct engine *engine)
{
	if (!list_empty(&engine->transport.active_egresses)) {
		transport_transmit(&engine->transport);
		background_ensure(engine);
	}
	engine_unlock(engine);
}

unsigned int engine_round(struct engine *engine)
{
	return engine_has_work(engine) ? engine_work(engine) : 0;
}
