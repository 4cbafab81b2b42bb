/* SPDX-License-Identifier: BSD-3-Clause */
/* A detour from its start to its end, and its messages on the queue pair. */
#include "stack/sdp/detour.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/descriptor.h"
#include "stack/base/log.h"
#include "stack/base/next.h"
#include "stack/base/settings.h"
#include "stack/net/address.h"
#include "stack/net/port.h"
#include "stack/sdp/knock.h"
#include "stack/sdp/parking.h"
#include "stack/sdp/tenure.h"

/* Less than it takes to kill a process and to learn of it. */
#define PEER_CHECK_NS (100 * MICROSECOND)
/* A client that was still in connect() has missed our call, and makes its own within this. */
#define DECLINING_NS SECOND

static struct detour *detour_of(struct member *member)
{
	return container_of(member, struct detour, member);
}

void detour_tell(struct detour *detour, unsigned int events)
{
	detour->news |= events;
	hub_touch(&detour->member);
}

void detour_give_up(struct detour *detour, const char *reason)
{
	if (detour->reason)
		return;
	detour->reason = reason;
	if (!detour->near)
		stream_say(&detour->stream, NOTICE_RETURN, 0, 0);
	hub_touch(&detour->member);
}

void detour_transmit(struct detour *detour)
{
	struct stream *stream = &detour->stream;
	struct outgoing message;

	while (detour->linked && stream_next(stream, &message)) {
		struct ibv_sge parts[] = {
			{(uintptr_t)&message.header, message.header_length, hub_local_key()},
			{0, message.payload_length, hub_local_key()}};
		struct ibv_send_wr request = {.sg_list = parts,
					      .num_sge = message.payload_length ? 2 : 1,
					      .opcode = IBV_WR_SEND,
					      .send_flags = IBV_SEND_INLINE};
		struct ibv_send_wr *bad;

		if (message.payload_length)
			parts[1].addr = (uintptr_t)message.payload;
		if (message.header_length + message.payload_length > HUB_INLINE_MAX) {
			parts[0].addr = (uintptr_t)stream_header(stream, 0);
			request.send_flags = 0;
		}
		count_many(&shared_counters, COUNTER_SDP_BYTES_SENT, message.payload_length);
		if (unlikely(qp_post_send(detour->member.qp, &request, &bad))) {
			detour->link_failed = true;
			hub_touch(&detour->member);
			return;
		}
	}
}

static COLD void punish(struct detour *detour, enum stream_verdict verdict)
{
	bool overrun = verdict == STREAM_OVERRUN;

	count_shared(overrun ? COUNTER_SDP_CREDIT_OVERRUNS : COUNTER_SDP_MALFORMED, 1);
	log_debug("SDP: the stream from %s port %u goes back to TCP, for %s",
		  gid_text(&detour->ends.remote.address).text, detour->ends.remote.port,
		  overrun ? "a credit overrun" : "a malformed message");
	detour->spoiled = true;
	detour->link_failed = true;
}

/* The link is given up from run(), since more completions may be on their way to it now. */
static void on_completion(struct member *member, const struct ibv_wc *completion,
			  struct chunk *message)
{
	struct detour *detour = detour_of(member);
	unsigned int heard = detour->stream.heard;
	uint64_t held = detour->stream.held;
	enum stream_verdict verdict;

	hub_touch(member);
	if (unlikely(completion->status != IBV_WC_SUCCESS || detour->spoiled)) {
		chunk_release(message);
		if (message && completion->status == IBV_WC_LOC_LEN_ERR)
			punish(detour, STREAM_MALFORMED);
		detour->link_failed = true;
	} else if (!message) {
		stream_sent(&detour->stream);
	} else {
		verdict = stream_receive(&detour->stream, message);
		/* Between hosts, no bytes come before their sender has proved itself. */
		if (unlikely(detour->stream.held != held && !detour->near &&
			     detour->input < INPUT_SDP)) {
			chunk_release_all(&detour->stream.chunks);
			detour->stream.held = held;
			verdict = STREAM_MALFORMED;
		}
		if (unlikely(verdict != STREAM_GOOD))
			punish(detour, verdict);
		if (detour->stream.held != held)
			detour->news |= EVENTS_IN;
		/* The read that follows will ask whether more has been written. */
		__builtin_prefetch(detour->peer_ledger);
		if (unlikely(detour->stream.heard != heard))
			detour->news |= POLLMSG;
	}
}

/* From here on, the socket's other holders lose nothing if this process is killed. */
static void hand_back(struct detour *detour)
{
	if (detour->is_handed_back)
		return;
	detour->is_handed_back = true;
	/* The last bytes of a socket that closes must pass the sieve of a peer that is stopped. */
	if (detour->departure != DEPARTURE_CLOSES || stream_heard(&detour->stream, NOTICE_HALT))
		vouching_stop(detour);
	if (detour->resets)
		tcp_reset(detour->fd);
	else if (detour->has_left && detour->departure == DEPARTURE_CLOSES)
		park(detour->fd,
		     detour->stream.consumed - stream_reported(&detour->stream, STREAM_SLOTS),
		     detour->role != TCP_ROLE_CLIENT && !stream_has_reported_all(&detour->stream));
	if (detour->has_left)
		tenure_expect_stray(detour->fd, detour->position);
	if (detour->stream.written || detour->stream.consumed)
		tenure_note_beginning(detour->fd);
	if (detour->discredited)
		tenure_discredit(detour->fd);
	if (detour->taken)
		tenure_clear(detour->fd);
}

static void finish(struct detour *detour)
{
	if (detour->state == DETOUR_OPEN)
		count_shared(COUNTER_SDP_RETURNS, 1);
	count_shared(COUNTER_SDP_UNPROVEN, detour->discredited);
	detour->state = DETOUR_OVER;
	detour->reason = detour->reason ?: "the other end took it back";
	log_debug("SDP: the stream from port %u to %s port %u is on TCP: %s",
		  detour->ends.local.port, gid_text(&detour->ends.remote.address).text,
		  detour->ends.remote.port, detour->reason);
	meeting_end(detour);
	hand_back(detour);
	if (detour->taken)
		tenure_leave(detour->fd);
	near_end(detour);
	list_remove(&detour->swept);
	detour_tell(detour, EVENTS_ALL);
}

/* Until then, the other end may be sifting, and would drop what TCP brings once we cease to vouch.
 */
static bool peer_is_back(const struct detour *detour)
{
	return !detour->own_hop_limit || stream_heard(&detour->stream, NOTICE_HALT) ||
	       detour_is_unanswered(detour);
}

void detour_advance(struct detour *detour)
{
	if (detour->state == DETOUR_OVER)
		return;
	if (unlikely(detour->state == DETOUR_MEETING))
		meeting_advance(detour);
	if (unlikely(detour->link_failed && detour->member.qp))
		meeting_end(detour);
	if (unlikely(!detour->reason &&
		     (detour->link_failed || stream_heard(&detour->stream, NOTICE_RETURN))))
		detour->reason = "the other end took it back, or is gone";
	if (unlikely(detour->own_hop_limit))
		vouching_review(detour);
	input_advance(detour, false);
	output_advance(detour);
	if (unlikely(detour->output == OUTPUT_DONE && detour->input == INPUT_DONE) &&
	    peer_is_back(detour)) {
		if (sifting_make_good(detour)) {
			finish(detour);
			return;
		}
		if (!detour->has_left)
			hand_back(detour);
	}
	detour_transmit(detour);
}

static void run(struct member *member)
{
	struct detour *detour = detour_of(member);
	unsigned int events;

	detour_advance(detour);
	if (detour->starved && detour->state != DETOUR_OVER && output_is_writable(detour)) {
		detour->starved = false;
		detour->news |= EVENTS_OUT;
	}
	events = detour->news;
	detour->news = 0;
	if (events && detour->owner)
		detour->owner->changed(detour->owner, events);
}

void detour_return(struct detour *detour, const char *reason)
{
	detour_give_up(detour, reason);
	detour_advance(detour);
}

void detour_return_output(struct detour *detour)
{
	detour->output_returns = true;
	detour_advance(detour);
}

void detour_decline(struct detour *detour, const char *reason)
{
	detour->declines_until_ns = clock_now_ns() + DECLINING_NS;
	detour_return(detour, reason);
}

void detour_depart(struct detour *detour, enum departure departure, const char *reason)
{
	detour->departure = MAX(detour->departure, departure);
	detour_return(detour, reason);
}

static COLD bool review(struct detour *detour, int fd)
{
	struct tcp_view view;
	bool written;

	if (!tcp_look(fd, &view) || tcp_identity(fd) != detour->identity)
		return false;
	written = view.written != detour->view.written || view.phase != detour->view.phase;
	detour->known_fd = fd == detour->fd && detour->taken ? detour->known_fd : fd;
	detour->view = view;
	if (written && output_is_ours(detour) && output_is_overtaken(detour))
		detour_give_up(detour, "it was written to past the C library");
	if (output_is_ours(detour) && output_answers_upload(detour))
		detour->output_returns = true;
	input_advance(detour, true);
	if (view.phase == PHASE_CLOSED)
		detour_give_up(detour, "the connection has ended");
	detour_advance(detour);
	return true;
}

/* A process lets go of all its streams as it dies, so one answer serves the others for a moment. */
static bool peer_lives(const struct detour *detour)
{
	static struct sighting {
		pid_t pid;
		uint64_t ns;
	} sightings[64];
	pid_t pid = detour->credentials.pid;
	struct sighting *last = &sightings[(size_t)pid % ARRAY_SIZE(sightings)];
	uint64_t now_ns = clock_now_ns();

	if (last->pid == pid && now_ns < last->ns + PEER_CHECK_NS)
		return true;
	if (!tenure_is_held(detour->twin) && pid != getpid())
		return false;
	*last = (struct sighting){pid, now_ns};
	return true;
}

/*
 * A descriptor can be closed, replaced or written to where no wrapper sees it. One system call
 * shows all of that, since a socket whose bytes go this way stands still.
 */
bool detour_check(struct detour *detour, int fd)
{
	struct tcp_view view;

	if (unlikely(detour->state == DETOUR_OVER))
		return true;
	if (unlikely(!tcp_glance(fd, &view) || (((fd != detour->known_fd && fd != detour->fd) ||
						 memcmp(&view, &detour->view, sizeof(view)) != 0) &&
						!review(detour, fd)))) {
		if (fd == detour->fd)
			detour_return(detour, "it was closed past the C library");
		detour_tell(detour, POLLNVAL);
		return false;
	}
	/* Our hold on a dead peer's socket keeps back its FIN. */
	if (detour->twin >= 0 && !peer_lives(detour))
		detour_return(detour, "the other end took it back, or is gone");
	return true;
}

unsigned int detour_events(struct detour *detour, unsigned int asked)
{
	unsigned int events = 0;

	if (unlikely(detour->input != INPUT_SDP ||
		     (detour->near && ledger_is_frozen(&detour->peer_ledger->consumed)) ||
		     (detour->ledger && ledger_is_frozen(&detour->ledger->written))))
		detour_advance(detour);
	if (detour->input >= INPUT_PROVING && detour->input < INPUT_DONE) {
		asked &= ~(EVENTS_IN | POLLPRI | (detour->input == INPUT_LEFTOVER ? 0 : POLLRDHUP));
		events |= stream_unread(&detour->stream) && !detour->halted ? EVENTS_IN : 0;
	}
	if (asked & EVENTS_OUT && output_is_ours(detour)) {
		asked &= ~EVENTS_OUT;
		if (output_is_writable(detour))
			events |= EVENTS_OUT;
		else
			detour->starved = true;
	}
	if (asked & (EVENTS_IN | EVENTS_OUT | POLLPRI | POLLRDHUP) ||
	    detour->view.phase != PHASE_ESTABLISHED || detour->state != DETOUR_OPEN)
		events |= tcp_events(detour->fd, asked);
	if (unlikely(events & POLLRDHUP) && output_hides_end(detour))
		events &= ~POLLRDHUP;
	return events;
}

bool detour_take(struct detour *detour)
{
	int copy;

	if (detour->taken)
		return true;
	copy = descriptor_keep(NEXT(fcntl)(detour->fd, F_DUPFD_CLOEXEC, 0));
	if (tcp_identity(copy) != detour->identity || !tenure_take(copy)) {
		descriptor_close(copy);
		detour_return(detour,
			      copy < 0 ? "descriptors are short" : "another process uses it too");
		return false;
	}
	detour->fd = copy;
	detour->taken = true;
	/* That gives an edge, which only a stream that is busy can pass over. */
	if (!detour->haste)
		tcp_widen(copy);
	sweep_add(detour);
	return true;
}

/* cm_destroy() waits for a handler, so it is left to the thread that runs them. */
static void dispose(struct task *task)
{
	struct detour *detour = container_of(task, struct detour, disposal);

	if (detour->id)
		cm_destroy(detour->id);
	detour->id = NULL;
	if (clock_now_ns() < detour->declines_until_ns) {
		reactor_schedule(task, detour->declines_until_ns);
		return;
	}
	if (detour->listener)
		cm_destroy(detour->listener);
	/* The call that closed it may still be looking at it. */
	hub_lock();
	list_remove(&detour->member.touched);
	hub_unlock();
	ledger_unmap(detour->ledger);
	ledger_unmap(detour->peer_ledger);
	free(detour);
}

void detour_close(struct detour *detour)
{
	detour->owner = NULL;
	chunk_release_all(&detour->stream.chunks);
	descriptor_close(detour->ledger_fd);
	if (detour->taken)
		descriptor_close(detour->fd);
	if (detour->knock)
		knock_end(detour->knock);
	reactor_schedule(&detour->disposal, 0);
}

static const char *find_obstacle(struct detour *detour)
{
	const union ibv_gid *remote = &detour->ends.remote.address;
	const char *obstacle = tcp_obstacle(detour->fd);
	enum handshake_flag flag;
	struct port_info port;

	if (!tcp_look(detour->fd, &detour->view) || detour->view.phase == PHASE_CLOSED ||
	    !tcp_read_ends(detour->fd, &detour->ends))
		return "it is not connected";
	if (endpoint_equal(&detour->ends.local, &detour->ends.remote))
		return "it is connected to itself";
	if (obstacle)
		return obstacle;
	if (tenure_finds_other_lock(detour->fd))
		return TENURE_LOCKED;
	if (adapter_start())
		return "the adapter did not start";
	port_query(&port);
	detour->near = gid_is_loopback(remote) || port_owns(remote) ||
		       gid_equal(remote, &detour->ends.local.address);
	if (!detour->near && !(port.has_uplink && port_owns(&detour->ends.local.address)))
		return "no link leads to the other end";
	flag = detour->near ? FLAG_NONE : tcp_flag_seen(detour->fd, remote);
	detour->leads = flag != FLAG_NONE;
	detour->presumes = detour->leads ? flag == FLAG_INSISTS : settings_get()->sdp == SDP_ONLY;
	if (!detour->near && !detour->leads && detour->role == TCP_ROLE_SERVER)
		return "the client did not connect under --sdp";
	if (!detour->near && tenure_is_discredited(detour->fd))
		return "the other end is unproven";
	if (!detour->haste && !detours_have_room())
		return "descriptors are short";
	return NULL;
}

const char *detour_open(int fd, enum tcp_role role, enum detour_haste haste, struct owner *owner,
			struct detour **opened)
{
	struct detour *detour = malloc(sizeof(*detour));
	const char *obstacle;

	if (!detour)
		return "memory is short";
	*detour = (struct detour){
		.member = {.completed = on_completion, .run = run},
		.haste = haste,
		.owner = owner,
		.fd = fd,
		.known_fd = fd,
		.invites = haste,
		.identity = tcp_identity(fd),
		.role = role,
		.ledger_fd = -1,
		.doorway = -1,
		.twin = -1,
		.disposal.run = dispose,
	};
	obstacle = find_obstacle(detour);
	if (obstacle) {
		free(detour);
		return obstacle;
	}
	*opened = detour;
	/* A call to this host fails at once, so holding costs a plain peer next to nothing. */
	if (haste == HASTE_WATCHES && detour->near)
		detour->haste = HASTE_HOLDS;
	if (haste)
		sweep_add(detour);
	detour_tell(detour, POLLMSG);
	if (meeting_start(detour))
		detour_return(detour, "the connection manager is short of room");
	return NULL;
}
