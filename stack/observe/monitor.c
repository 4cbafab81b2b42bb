/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/observe/monitor.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/fork.h"
#include "stack/base/log.h"
#include "stack/base/random.h"
#include "stack/engine/engine.h"
#include "stack/observe/capture.h"
#include "stack/observe/fault.h"

struct monitor_link {
	struct link_tx link;
	struct link_tx *inner;
	struct link_batcher batcher;
	/* The frame that was reserved last: it is complete only at the next call. */
	const uint8_t *filling;
	uint32_t filling_length;
};

/* These change only before any engine runs, or with all of them held. */
static int capture_fd = -1;
static struct fault_settings faults;
static struct task *when_full; /* of a capture from monitor_begin() */
static uint64_t live_capture_id;

static _Atomic int64_t frames_left;

int monitor_start(const struct settings *settings)
{
	faults = settings->fault;
	if (!settings->capture || capture_fd >= 0)
		return 0;
	capture_fd = capture_open(settings->capture);
	return MIN(capture_fd, 0);
}

static bool take_place(void)
{
	int64_t left = frames_left--;

	if (left == 1)
		reactor_schedule(when_full, 0);
	return left > 0;
}

static void capture(const uint8_t *frame, uint32_t length, bool outgoing)
{
	static atomic_bool warned;
	struct timespec now;
	int saved_errno;

	if (likely(capture_fd < 0) || (when_full && !take_place()))
		return;
	saved_errno = errno;
	clock_gettime(CLOCK_REALTIME, &now);
	if (capture_write(capture_fd, frame, length, outgoing,
			  (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec)) {
		count_shared(COUNTER_CAPTURED, 1);
		return;
	}
	count_shared(COUNTER_CAPTURE_MISSED, 1);
	if (!atomic_exchange(&warned, true))
		log_error("the capture file is missing frames: make room on its disk");
	errno = saved_errno;
}

/* A sender that captures to the same file has recorded the frame already. */
static void capture_received(const struct link_rx *link, const uint8_t *frame, uint32_t length,
			     bool outgoing)
{
	if (!link || (!link->recorded && link->peer != getpid()))
		capture(frame, length, outgoing);
}

static struct monitor_link *monitor_of(struct link_tx *link)
{
	return container_of(link, struct monitor_link, link);
}

static void capture_filled(struct monitor_link *monitor)
{
	if (monitor->filling)
		capture(monitor->filling, monitor->filling_length, true);
	monitor->filling = NULL;
}

static uint8_t *monitor_reserve(struct link_tx *link, uint32_t length, uint32_t flags)
{
	struct monitor_link *monitor = monitor_of(link);
	uint8_t *frame;

	capture_filled(monitor);
	frame = monitor->inner->ops->reserve(monitor->inner, length, flags);
	monitor->filling = capture_fd < 0 ? NULL : frame;
	monitor->filling_length = length;
	return frame;
}

/* A capture takes frames one by one. */
static unsigned int monitor_reserve_several(struct link_tx *link, const uint32_t *lengths,
					    uint8_t **frames, unsigned int count)
{
	struct monitor_link *monitor = monitor_of(link);
	struct link_tx *inner = monitor->inner;

	if (capture_fd < 0 && inner->batcher->link == inner)
		return inner->batcher->reserve(inner, lengths, frames, count);
	*frames = monitor_reserve(link, *lengths, 0);
	return *frames != NULL;
}

static void monitor_cancel(struct link_tx *link)
{
	struct monitor_link *monitor = monitor_of(link);

	monitor->filling = NULL;
	monitor->inner->ops->cancel(monitor->inner);
}

/* The engine's time may lag by more than a whole delay, so this reads its own. */
static uint64_t monitor_flush(struct link_tx *link, uint64_t now_ns)
{
	struct monitor_link *monitor = monitor_of(link);

	capture_filled(monitor);
	return monitor->inner->ops->flush(monitor->inner, faults.enabled ? clock_now_ns() : now_ns);
}

static void monitor_close(struct link_tx *link)
{
	struct monitor_link *monitor = monitor_of(link);

	monitor->inner->ops->close(monitor->inner);
	free(monitor);
}

static struct link_tx *monitor_wrap(struct link_tx *inner, struct counters *counters)
{
	static const struct link_tx_ops ops = {monitor_reserve, monitor_cancel, monitor_flush,
					       monitor_close};
	struct monitor_link *monitor;

	if (capture_fd < 0 && !faults.enabled)
		return inner;
	monitor = calloc(1, sizeof(*monitor));
	if (!monitor)
		return NULL;
	monitor->inner = faults.enabled ? fault_wrap(inner, &faults, counters) : inner;
	if (!monitor->inner) {
		free(monitor);
		return NULL;
	}
	monitor->link = *inner;
	monitor->link.ops = &ops;
	monitor->link.takes_bare = false;
	monitor->link.injects_faults = monitor->inner->injects_faults;
	monitor->batcher = (struct link_batcher){&monitor->link, monitor_reserve_several};
	monitor->link.batcher = monitor->inner->batcher ? &monitor->batcher : NULL;
	return &monitor->link;
}

const struct frame_monitor frame_monitor = {monitor_wrap, capture_received};

/* Writing past `ulimit -f` would end the program with SIGXFSZ. */
static bool file_can_take(int fd, uint64_t frames)
{
	struct rlimit limit;
	struct stat status;

	return !getrlimit(RLIMIT_FSIZE, &limit) && !fstat(fd, &status) &&
	       (uint64_t)status.st_size + frames * CAPTURE_BLOCK_MAX <= limit.rlim_cur;
}

int monitor_begin(int fd, uint32_t frames, struct task *full)
{
	if (capture_fd >= 0)
		return -EBUSY;
	if (!file_can_take(fd, frames))
		return -EFBIG;
	capture_fd = fd;
	when_full = full;
	frames_left = frames;
	/* No other process has this, so none takes our frames for recorded. */
	live_capture_id = random_secret() | 1;
	return 0;
}

void monitor_end(void)
{
	capture_fd = -1;
	when_full = NULL;
}

static int wrap_peer(struct peer *peer)
{
	struct link_tx *monitored =
		monitor_wrap(peer->egress.link, &peer->host->transport->counters);

	if (!monitored)
		return -ENOMEM;
	peer->egress.link = monitored;
	return 0;
}

static int unwrap_peer(struct peer *peer)
{
	struct monitor_link *monitor = monitor_of(peer->egress.link);

	capture_filled(monitor);
	peer->egress.link = monitor->inner;
	free(monitor);
	return 0;
}

static int change_peer(struct peer *peer, bool monitored, int (*change)(struct peer *peer))
{
	return peer && peer_is_connected(peer) && (peer->egress.link != peer->raw) == monitored
		       ? change(peer)
		       : 0;
}

/* With faults, each link has its monitor already, and keeps it. */
static int change_peers(struct engine *engine, bool monitored, int (*change)(struct peer *peer))
{
	struct host *host = &engine->host;
	int error;

	if (faults.enabled)
		return 0;
	error = change_peer(&host->peers.uplink, monitored, change)
			?: change_peer(&host->fanout.peer, monitored, change);
	for (size_t block = 1; block < QPN_BLOCKS && !error; block++)
		error = change_peer(host->peers.by_block[block], monitored, change);
	return error;
}

int monitor_attach(struct engine *engine)
{
	engine->host.capture_id = live_capture_id;
	return change_peers(engine, false, wrap_peer);
}

void monitor_detach(struct engine *engine)
{
	engine->host.capture_id = 0;
	change_peers(engine, true, unwrap_peer);
}

/* A child has lost the descriptor, and opens the file of --capture again when it attaches. */
CONSTRUCTOR(RANK_ENGINES) static void follow_forks(void)
{
	FOLLOW_FORKS(NULL, NULL, monitor_end);
}
