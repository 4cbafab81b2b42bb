/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The control thread's look at every detour. Whatever stalls goes back to TCP. That serves a reader
 * or a wait that no wrapper sees, and a writer that counts on the kernel's larger buffers.
 */
#include <sys/resource.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/descriptor.h"
#include "stack/base/settings.h"
#include "stack/sdp/knock.h"
#include "stack/sdp/tenure.h"
#include "stack/sdp/unseen.h"

#define SWEEP_PERIOD (50 * MILLISECOND)
#define SWEEPS(duration) ((unsigned int)((duration) / SWEEP_PERIOD))
#define STALL (250 * MILLISECOND)
/* While the other end is awaited, and where an end insists on SDP. */
#define LONG_STALL (2 * SECOND)
/* There too, if nothing shows that the bytes are waited for. */
#define LAST_STALL (10 * SECOND)
#define IDLE (10 * SECOND)
/* A detour that has been quiet for this long is looked at only this often. */
#define QUIET SECOND

static void sweep(struct task *task);

static struct list detours = LIST_INITIALIZER(detours);
static struct task sweeper = {.run = sweep};
static bool any_is_lively;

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
	if (detour->near)
		return ledger_offset(&detour->peer_ledger->written) > detour->stream.consumed;
	return detour->input == INPUT_DRAINING || stream_unread(&detour->stream);
}

/* Until the connection is accepted, nobody can miss the bytes that its client holds back. */
static const char *ask_after_server(struct detour *detour)
{
	enum knock_answer answer = detour->knock ? detour->knock->answer : KNOCK_REFUSED;
	uid_t owner;
	bool queued;

	if (detour->near && tcp_find_peer(&detour->ends, &owner, &queued) && owner != geteuid())
		return "the other end is another user's";
	if (detour->writing.sweeps < SWEEPS(LONG_STALL) || answer == KNOCK_PENDING)
		return NULL;
	/* A server that was running may have been about to read. */
	if (answer == KNOCK_AWAITED && detour->writing.sweeps % SWEEPS(SECOND) < SWEEPS(STALL))
		return NULL;
	if (answer == KNOCK_AWAITED || answer == KNOCK_DEFERRED || detour->role != TCP_ROLE_CLIENT)
		return "the other end has not answered";
	if (detour->writing.sweeps % SWEEPS(SECOND))
		return NULL;
	if (detour->knock)
		knock_end(detour->knock);
	detour->knock = NULL;
	knock_start(&detour->ends, detour->near, NULL, &detour->knock);
	if (answer == KNOCK_QUEUED && output_is_writable(detour))
		detour->writing.sweeps = SWEEPS(LONG_STALL);
	return NULL;
}

static bool stalls(struct detour *detour, bool insists)
{
	unsigned int reading = detour->reading.sweeps;
	unsigned int writing = detour->writing.sweeps;

	if (!insists || (detour->is_asked_after && detour->output == OUTPUT_SDP))
		return reading > SWEEPS(STALL) ||
		       writing > SWEEPS(detour->stream.released ? STALL : LONG_STALL);
	if (detour->sending.sweeps > SWEEPS(LONG_STALL) ||
	    MAX(reading, writing) > SWEEPS(LAST_STALL))
		return true;
	if (reading > SWEEPS(LONG_STALL))
		return !output_is_writable(detour) || unseen_wait_is_possible();
	return writing > SWEEPS(LONG_STALL) && detour->state == DETOUR_OPEN &&
	       detour->output != OUTPUT_SDP;
}

static void judge(struct detour *detour, bool insists)
{
	const char *reason = NULL;

	if (detour->taken && !tenure_keep(detour->fd)) {
		detour_depart(detour, DEPARTURE_HANDS_OVER, "another process uses it too");
	} else if (unseen_reads()) {
		detour_depart(detour, DEPARTURE_HANDS_OVER, unseen_reads());
	} else if (detour->twin >= 0 && tenure_is_wanted(detour->twin)) {
		reason = "another process uses the other end";
	} else if (stalls(detour, insists)) {
		reason = "its bytes lay unread";
	} else if (detour->traffic.sweeps > SWEEPS(IDLE) &&
		   (detour->state == DETOUR_OPEN ? !insists : detour->state == DETOUR_MEETING)) {
		reason = "it fell idle";
	} else if (detour->state == DETOUR_SEEKING && detour->haste) {
		reason = output_is_ours(detour) ? ask_after_server(detour) : NULL;
		detour_call(detour);
	} else if (detour->state == DETOUR_SEEKING) {
		list_remove(&detour->swept);
	}
	if (reason)
		detour_return(detour, reason);
}

static void look_at(struct detour *detour)
{
	const struct stream *stream = &detour->stream;
	bool leaves = detour->reason || detour->halted ||
		      (detour->output_returns && detour->output != OUTPUT_DONE);
	unsigned int idle = watch(
		&detour->traffic,
		detour->state == DETOUR_OPEN ? stream->written + stream->consumed + 1 : 0, true);
	bool unconsumed = detour_unconsumed(detour);

	watch(&detour->reading, stream->consumed - detour->ahead, has_unread(detour));
	/* The time for which the other end had not come does not count against the proof. */
	watch(&detour->writing, stream->released + detour->output + detour->state,
	      unconsumed || detour->output == OUTPUT_PROVING);
	watch(&detour->sending, stream->messages_out - stream->in_flight, stream->in_flight);
	if (!idle && detour->state == DETOUR_OPEN && detour->taken && !detour->near)
		tcp_restart_keepalive(detour->fd);
	if (detour->sifts)
		vouching_sweep(detour);
	detour->leaving = leaves ? detour->leaving + 1 : 0;
	any_is_lively |= idle <= SWEEPS(QUIET);
	if (idle > SWEEPS(QUIET) && idle % SWEEPS(QUIET) && !detour->reading.sweeps &&
	    !detour->writing.sweeps && (!leaves || detour->leaving > SWEEPS(IDLE)))
		return;
	/* The private copy keeps the socket open, so a close that was not seen shows only thus. */
	detour_tell(detour, POLLNVAL);
	if (detour_check(detour, detour->fd) && detour->state != DETOUR_OVER)
		judge(detour, settings_get()->sdp == SDP_ONLY || detour->haste >= HASTE_EXPECTS);
}

static void give_way(int fd)
{
	list_for_each(node, &detours) {
		struct detour *detour = container_of(node, struct detour, swept);

		if (detour->taken && !detour->reason &&
		    (fd < 0 || (detour->fd != fd && detour->twin != fd))) {
			detour_return(detour, "descriptors are short");
			return;
		}
	}
}

/* Looking at one detour may end others, so the walk starts from a list of those not yet seen. */
static void sweep(struct task *task)
{
	struct list unseen;

	unseen_search_libraries();
	if (any_is_lively)
		unseen_search_mappings();
	any_is_lively = false;
	hub_lock();
	list_append(&detours, &unseen);
	list_remove(&detours);
	list_init(&detours);
	while (!list_empty(&unseen)) {
		struct detour *detour = container_of(unseen.next, struct detour, swept);

		list_remove(&detour->swept);
		list_append(&detours, &detour->swept);
		look_at(detour);
	}
	/* The program may be opening files, where no wrapper makes room. */
	if (!detours_have_room())
		give_way(-1);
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
	int next = descriptor_next();

	return next >= 0 && !is_high(next);
}

void detours_make_room(int fd)
{
	if (fd >= 0 && !list_empty(&detours) && is_high(fd))
		give_way(fd);
}

void detours_forget(void)
{
	list_init(&detours);
}
