/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The control thread's look at every detour. Whatever stalls goes back to TCP. That serves a reader
 * or a wait that no wrapper sees, and a writer that counts on the kernel's larger buffers.
 */
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/descriptor.h"
#include "stack/base/settings.h"
#include "stack/sdp/detour.h"
#include "stack/sdp/tenure.h"

#define SWEEP_PERIOD (50 * MILLISECOND)
#define SWEEPS(duration) ((unsigned int)((duration) / SWEEP_PERIOD))
#define STALL (250 * MILLISECOND)
/* With --sdp=only, and while the other end is awaited. */
#define LONG_STALL (2 * SECOND)
#define IDLE (10 * SECOND)
/* How long a peer may take over a step that we cannot take back. */
#define PATIENCE (10 * SECOND)
#define VANISHED (30 * SECOND)
/* A detour that has been quiet for this long is looked at only this often. */
#define QUIET SECOND

static void sweep(struct task *task);

static struct list detours = LIST_INITIALIZER(detours);
static struct task sweeper = {.run = sweep};

/* Returns for how many sweeps the count has stood still while it mattered. */
static unsigned int watch(struct stillness *stillness, uint64_t count, bool matters)
{
	stillness->sweeps = matters && count == stillness->count ? stillness->sweeps + 1 : 0;
	stillness->count = count;
	return stillness->sweeps;
}

static bool has_unread(const struct detour *detour)
{
	if (detour->input != INPUT_DRAINING && detour->input != INPUT_SDP)
		return false;
	return !detour->near
		       ? stream_unread(&detour->stream)
		       : ledger_offset(&detour->peer_ledger->written) > detour->stream.consumed;
}

/* Another host reports only now and then, so its reader seems stalled only to a full window. */
static bool has_unconsumed(struct detour *detour)
{
	if (!detour->near && detour->output == OUTPUT_SDP)
		return !output_is_writable(detour);
	return detour_unconsumed(detour) || detour->output == OUTPUT_ENDING;
}

/* A stopped peer's kernel acknowledges our last mark. A host that has gone sends no reset. */
static bool may_have_vanished(const struct detour *detour)
{
	return !detour->linked && detour->input == INPUT_SDP &&
	       (!detour->stream.written || tcp_unacknowledged(detour->fd));
}

static void seek(struct detour *detour)
{
	uid_t owner;

	if (detour->near && output_is_ours(detour) && tcp_find_peer(&detour->ends, &owner) &&
	    owner != geteuid())
		detour_return(detour, "the other end is another user's");
	else
		detour_call(detour);
}

static void look_at(struct detour *detour, bool only)
{
	const struct stream *stream = &detour->stream;
	bool is_open = detour->state == DETOUR_OPEN;
	bool blocked = has_unconsumed(detour);
	unsigned int stall = SWEEPS(only || !is_open || stream->released == 0 ? LONG_STALL : STALL);
	unsigned int reading =
		watch(&detour->reading, stream->consumed - detour->ahead, has_unread(detour));
	unsigned int writing = watch(&detour->writing, stream->released + detour->output, blocked);
	unsigned int idle =
		watch(&detour->traffic, is_open ? stream->written + stream->consumed + 1 : 0, true);

	if (detour->leaving && detour->output == OUTPUT_SDP) {
		detour->leaving++;
		hub_touch(&detour->member);
	}
	if (idle > SWEEPS(QUIET) && idle % SWEEPS(QUIET) && !reading && !writing && !detour->reason)
		return;
	if (!detour_check(detour, detour->fd) || detour->state == DETOUR_OVER)
		return;
	if (writing > SWEEPS(PATIENCE) || (idle > SWEEPS(VANISHED) && may_have_vanished(detour)))
		detour_abandon(detour, "the other end fell silent");
	else if (detour->taken && (tenure_is_wanted(detour->fd) || !tenure_take(detour->fd)))
		(detour->input == INPUT_LEFTOVER ? detour_abandon : detour_return)(
			detour, "another process uses it too");
	else if (reading > SWEEPS(only ? LONG_STALL : STALL) || writing > stall)
		detour_return(detour, "its bytes lay unread");
	else if (idle > SWEEPS(IDLE) && (is_open ? !only : detour->state == DETOUR_MEETING))
		detour_return(detour, "it fell idle");
	else if (detour->state == DETOUR_SEEKING && detour->haste)
		seek(detour);
	else if (detour->state == DETOUR_SEEKING)
		list_remove(&detour->swept);
}

/* Looking at one detour may end others, so the walk starts from a list of those not yet seen. */
static void sweep(struct task *task)
{
	struct list unseen;

	hub_lock();
	list_append(&detours, &unseen);
	list_remove(&detours);
	list_init(&detours);
	while (!list_empty(&unseen)) {
		struct detour *detour = container_of(unseen.next, struct detour, swept);

		list_remove(&detour->swept);
		list_append(&detours, &detour->swept);
		look_at(detour, settings_get()->sdp == SDP_ONLY);
	}
	chunks_trim();
	if (!list_empty(&detours))
		reactor_schedule(task, clock_now_ns() + SWEEP_PERIOD);
	hub_unlock();
}

void sweep_add(struct detour *detour)
{
	if (list_empty(&detours))
		reactor_schedule(&sweeper, clock_now_ns() + SWEEP_PERIOD);
	if (!list_linked(&detour->swept))
		list_append(&detours, &detour->swept);
}

/* Descriptors are given out lowest first, so a high one means that few are left. */
static bool is_high(int fd)
{
	struct rlimit limit;

	return !getrlimit(RLIMIT_NOFILE, &limit) && (rlim_t)fd >= limit.rlim_cur / 4 * 3;
}

bool detours_have_room(void)
{
	int probe = descriptor_keep(eventfd(0, EFD_CLOEXEC));

	descriptor_close(probe);
	return probe >= 0 && !is_high(probe);
}

void detours_make_room(int fd)
{
	if (fd < 0 || list_empty(&detours) || !is_high(fd))
		return;
	list_for_each(node, &detours) {
		struct detour *detour = container_of(node, struct detour, swept);

		if (detour->twin >= 0 && detour->twin != fd && !detour->reason) {
			detour_return(detour, "descriptors are short");
			return;
		}
	}
}

void detours_forget(void)
{
	list_init(&detours);
}
