/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The way over a queue pair that a TCP connection's bytes may take for a while. The connection
 * stays the kernel's. Its two ends meet through the CM, each direction then moves at a byte offset
 * of its own, and each goes back at the offset that its reader has reached. A detour is used once.
 *
 * A writer keeps each byte until the reader's program has read it, and never keeps more than the
 * kernel's send buffer would take at once, so going back does not have to wait.
 *
 * On one host, the ends share their ledgers and hold each other's sockets, so either alone can
 * write both directions back. Between hosts, marks on the TCP connection prove the ends (see
 * wire.h), and each writes back its own bytes. Until then it has SO_LINGER of 0, so that its death
 * is a reset.
 *
 * Every call needs the hub's lock, and none waits for the peer.
 */
#pragma once

#include <poll.h>

#include "stack/base/reactor.h"
#include "stack/sdp/direction.h"
#include "stack/sdp/hub.h"
#include "stack/sdp/ledger.h"
#include "stack/sdp/tcp.h"

#define EVENTS_IN (POLLIN | POLLRDNORM)
#define EVENTS_OUT (POLLOUT | POLLWRNORM)
#define EVENTS_ALL (EVENTS_IN | EVENTS_OUT | POLLPRI | POLLRDHUP | POLLHUP | POLLERR)

/* In place of a count: these bytes are the kernel's to move. */
#define DETOUR_USE_TCP (-4097)

enum detour_state {
	DETOUR_SEEKING, /* it listens for the other end, and may be calling it */
	DETOUR_MEETING,
	DETOUR_OPEN,
	DETOUR_OVER, /* nothing of the stream is left here */
};

enum output_state {
	OUTPUT_TCP,
	OUTPUT_AWAITS_READY, /* from here on, what is written goes to the ring */
	OUTPUT_PROVING,
	OUTPUT_SDP,
	OUTPUT_ENDING, /* from here on it goes to TCP again; stranded bytes are still being sent */
	OUTPUT_DONE,
};

enum input_state {
	INPUT_TCP,
	INPUT_AWAITS_MOVE,
	INPUT_DRAINING, /* TCP has bytes that come before the detour's */
	INPUT_PROVING,
	INPUT_SDP,
	INPUT_SKIPPING, /* TCP repeats bytes that were consumed */
	INPUT_LEFTOVER, /* no more will come, and TCP cannot repeat those that have */
	INPUT_DONE,
};

/* How much a detour presumes before its ends have met. */
enum detour_haste {
	HASTE_NONE,
	HASTE_WATCHES, /* it is attended until its call fails */
	HASTE_HOLDS,   /* and holds back what is written meanwhile */
	HASTE_EXPECTS, /* and calls a few more times, since the other end should be coming */
	HASTE_INSISTS, /* and calls for as long as the connection may wait to be accepted */
};

/* How far the program is done with what the detour brings. */
enum departure {
	DEPARTURE_NONE,
	DEPARTURE_HANDS_OVER, /* only the kernel's socket will be read from now on */
	DEPARTURE_CLOSES,     /* nothing will */
};

/* Both are called with the lock held. */
struct owner {
	/* Poll events may have come true. POLLMSG is a new state; POLLNVAL, a doubt of its
	 * descriptors. */
	void (*changed)(struct owner *owner, unsigned int events);
	/* Whether no call or epoll set would miss it if that direction left TCP now. */
	bool (*may_move)(struct owner *owner, enum direction direction);
};

struct detour {
	struct member member;
	struct stream stream;
	enum detour_state state;
	enum output_state output;
	enum input_state input;
	enum detour_haste haste;
	struct owner *owner;
	unsigned int news;  /* events that the owner has not heard of */
	const char *reason; /* why it returns to TCP; NULL until it does */

	enum departure departure;
	unsigned int leaving; /* sweeps for which the way back has waited for the other end */

	int fd; /* the owner's; and once `taken`, a private copy that no close can take away */
	int known_fd; /* the owner's that was last found to be this socket */
	uint64_t identity;
	enum tcp_role role;
	struct tcp_ends ends;
	struct tcp_view view; /* as last seen */
	bool near;	      /* the other end is on this host */
	bool taken;	      /* see tenure.h */
	bool is_handed_back;

	/* Output. */
	struct ledger *ledger;
	int ledger_fd;
	size_t window;
	size_t first_window;  /* until the peer has read what TCP still has */
	uint64_t answer_end;  /* see output_answers_upload() */
	struct linger linger; /* the program's own, while `guarded` */
	bool guarded;	      /* a close would be a reset, since bytes would be lost with it */
	bool starved;	      /* found unwritable since the owner last heard otherwise */
	bool output_returns;
	bool is_asked_after; /* the program may be waiting for its bytes to be delivered */

	/* Input. */
	uint64_t ahead;	   /* TCP bytes still to be drained, or to be skipped */
	uint64_t position; /* TCP bytes that come before the detour's, or before the next mark */
	bool invites;	   /* a read has been seen, so the peer may move this direction */
	bool input_is_cut;
	bool resets; /* the connection, once the output is back */
	bool halted;

	/* Between hosts. */
	bool leads;
	bool proven;
	bool presumes;	  /* see FLAG_INSISTS */
	bool discredited; /* a mark went unanswered, so the stream must get no other */
	bool has_left;	  /* see MARK_LEFT */
	bool peer_has_left;
	bool has_last_mark; /* the peer's; which looks for ours, unless it has left */
	unsigned int marks_sent;
	unsigned int marks_taken;
	uint64_t prompted_ns; /* when it last gave the peer cause for an echo */
	uint64_t sent_marks;
	uint64_t taken_marks;
	bool peer_sent_no_mark; /* by its DREQ */
	bool is_past_marks;	/* TCP has brought bytes that no mark would follow */

	/* See vouching.c. */
	int own_hop_limit; /* while it vouches, with -1 for the host's; or 0 */
	bool sifts;
	bool peer_has_vouched;
	bool peer_is_gauged;
	unsigned int sightings;
	unsigned int gauges;
	unsigned int sifting_sweeps;
	uint64_t sifted_from; /* tcp_queued() */
	struct tcp_arrivals arrivals;
	uint32_t dropped_before; /* the sieve last went up */
	bool may_have_missed;	 /* a packet, and none had come since `arrivals` */

	/* The meeting. */
	struct cm_id *listener;
	struct cm_id *id;
	struct knock *knock;
	struct greeting peer;
	uint32_t peer_qpn;
	unsigned int calls;
	uint64_t next_call_ns;
	uint64_t declines_until_ns; /* or 0 */
	bool is_caller;
	bool owes_parting;
	bool has_met;
	bool linked;	  /* the queue pair is ready to send */
	bool link_failed; /* or was given up. What came before that still counts, */
	bool spoiled;	  /* unless the peer has broken the protocol */

	/* On one host. */
	uint64_t rendezvous;
	int doorway; /* a Unix socket, during the meeting: the listener, and then the connection */
	struct ucred credentials;
	bool given;
	int twin; /* the other end's socket */
	int64_t twin_tenure;
	struct ledger *peer_ledger;

	/* For the sweep: how long each of three counts has stood still. */
	struct stillness {
		uint64_t count;
		unsigned int sweeps;
	} reading, writing, sending, traffic;
	struct list swept;
	struct task disposal;
};

/* Starts to look for the other end. Returns NULL, or why it cannot. */
const char *detour_open(int fd, enum tcp_role role, enum detour_haste haste, struct owner *owner,
			struct detour **opened);
/* Calls the other end again, if the time for that has come. */
void detour_call(struct detour *detour);
/* Once it is DETOUR_OVER. */
void detour_close(struct detour *detour);

/* Whether all reads, writes and waits must come here. */
static inline bool detour_is_attended(const struct detour *detour)
{
	return detour->state == DETOUR_SEEKING ? detour->haste != HASTE_NONE
					       : detour->state != DETOUR_OVER;
}

/* Whether the socket's limits on hops are ours for the moment, and not the program's. */
static inline bool detour_borrows_hop_limits(const struct detour *detour)
{
	return detour->sifts || detour->own_hop_limit;
}

/* Whether urgent data may be a mark of the peer's, even once the detour is over. */
static inline bool detour_expects_mark(const struct detour *detour)
{
	const struct stream *stream = &detour->stream;

	return stream_said(stream, NOTICE_ECHO) && !detour->has_last_mark && !detour->has_left &&
	       !detour->is_past_marks && !stream_heard(stream, NOTICE_RESUME) &&
	       !stream_heard(stream, NOTICE_END);
}

/* Catches up with what was done to the socket unseen. False if `fd` is no longer that socket. */
bool detour_check(struct detour *detour, int fd);

/* These two return a count or -errno, such as -EAGAIN; or DETOUR_USE_TCP. */
ssize_t detour_write(struct detour *detour, struct buffers *source);
/* The kernel may give at most `*limit` bytes, which are then reported to detour_drained(). */
ssize_t detour_read(struct detour *detour, struct buffers *sink, bool peek, size_t *limit);
void detour_drained(struct detour *detour, size_t length);
/* For a peek that has seen just that many: adds what is known to follow them. */
size_t detour_peek_on(struct detour *detour, struct buffers *sink);

/*
 * Brings in up to `wanted` more of the bytes that a peer on this host has written by now, as
 * loopback would have. It costs the peer a cache miss. Returns whether a read may now do better.
 */
bool detour_catch_up(struct detour *detour, size_t wanted);

/* What poll() would say, and what SIOCINQ would. */
unsigned int detour_events(struct detour *detour, unsigned int asked);
size_t detour_unread(struct detour *detour);
/* Bytes written that the peer's program is not known to have read. */
size_t detour_unconsumed(struct detour *detour);

/* These start the way back to TCP. On one host they finish it too, but for stranded bytes. */
void detour_return(struct detour *detour, const char *reason);
void detour_return_output(struct detour *detour);
/* The same for one that was only opened to say so. It refuses calls for a while after its close. */
void detour_decline(struct detour *detour, const char *reason);
/* The same. Bytes that TCP cannot repeat then reset the connection. */
void detour_depart(struct detour *detour, enum departure departure, const char *reason);

/* Returns the detour that has held a descriptor for longest, if `fd` shows that they run short. */
void detours_make_room(int fd);
/* In a forked child, with hub_forget(). */
void detours_forget(void);

/* The rest is for the other files of this room. */

/* How many sweeps an end on another host has to answer, as the stream goes back. */
#define LEAVING_SWEEPS 5

static inline bool detour_is_unanswered(const struct detour *detour)
{
	return !detour->linked || detour->leaving > LEAVING_SWEEPS;
}

/* Gives a reason to go back, unless there is one. The next detour_advance() acts on it. */
void detour_give_up(struct detour *detour, const char *reason);
void detour_tell(struct detour *detour, unsigned int events);
void detour_transmit(struct detour *detour);
/* Takes every step that is due, without telling the owner. */
void detour_advance(struct detour *detour);
/* Takes the socket's tenure. If it cannot, the detour returns. */
bool detour_take(struct detour *detour);

static inline bool output_is_ours(const struct detour *detour)
{
	return detour->output > OUTPUT_TCP && detour->output < OUTPUT_ENDING;
}

bool output_prepare(struct detour *detour);
void output_advance(struct detour *detour);
bool output_is_writable(struct detour *detour);
bool output_answers_upload(struct detour *detour);
/* Whether the peer's FIN must not show yet, since that answer is still on its way back to TCP. */
bool output_hides_end(struct detour *detour);
/* Whether something has written to the socket past us. */
bool output_is_overtaken(const struct detour *detour);

void input_advance(struct detour *detour, bool tcp_changed);

/* Between hosts: from the meeting until the proof, or until the other end has gone back too. */
void vouching_start(struct detour *detour);
void vouching_stop(struct detour *detour);
/* Looks for the other end's, since the program is using TCP. The next two follow that up. */
void vouching_await(struct detour *detour);
void vouching_review(struct detour *detour);
void vouching_sweep(struct detour *detour);
/* Writes some bytes to TCP, and sees whether the finer sieve drops their ACK. As detour_write(). */
ssize_t vouching_gauge(struct detour *detour, struct buffers *source);
bool sifting_start(struct detour *detour);
void sifting_stop(struct detour *detour);
/* TCP never repeats a reset, so if the sieve may have dropped one, this draws another. */
bool sifting_make_good(struct detour *detour);

int meeting_start(struct detour *detour);
/* On the first message. */
void meeting_advance(struct detour *detour);
/* Gives up the queue pair, and keeps what has arrived. */
void meeting_fall_silent(struct detour *detour);
/* And tells the other end. */
void meeting_end(struct detour *detour);

/* On one host: the caller listens and then accepts, and the other end connects. */
bool near_listen(struct detour *detour);
bool near_accept(struct detour *detour);
bool near_connect(struct detour *detour);
/* Gives and takes what it can. Returns whether each end has the other's socket and ledger. */
bool near_exchange(struct detour *detour);
void near_end(struct detour *detour);

void sweep_add(struct detour *detour);
/* Whether another descriptor could be kept without making room. */
bool detours_have_room(void);
