/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A model of stack/engine/custody.c, background.c and stack/adapter/waiting.c, for Spin: a peer,
 * the background thread, and two threads of the program that post, poll, arm queues, wait, jump out
 * of a wait, or stop for ever. The names are those of the code. What is done with the engine held
 * is atomic, except to the peer.
 *
 * Whenever every thread sleeps, no wake-up may have been lost: see `clock`. Defining one of the
 * BROKEN_ names takes out a step of the protocol, and Spin must then find the loss.
 */
#ifndef CALLS
#define CALLS 2 /* of both threads together */
#endif
#define FRAMES 2

#define NONE 0
#define UNLESS_ACKS 1
#define ALWAYS 2

#define POLLERS 0
#define BACKGROUND 1
#define WAITER 2
#define PROGRAM 3

/* The link, and how far the peer has come: 1 for a request, or 2 for an ACK, that it has published. */
bit request, ack, doorbell;
byte wants_doorbell = UNLESS_ACKS, published, frames;
/* Our own request: not yet acknowledged, and with an event that hangs on it. */
bit in_flight, awaited;

byte keeper = BACKGROUND, armed = UNLESS_ACKS, tenant, spinners, calls;
bit gate_is_open = 1, rests, alarm_set, alarm_rang, lease_over, summoned;
bit checks_again; /* the background thread sleeps with a timeout */
bit jumped;	  /* the tenant has left its wait unseen */
bit busy;

inline peer_step()
{
	if
	:: !published && frames < FRAMES -> frames++; request = 1; published = 1
	:: !published && frames < FRAMES && in_flight && !ack -> frames++; ack = 1; published = 2
	:: published ->
		if
		:: wants_doorbell == ALWAYS || (wants_doorbell == UNLESS_ACKS && published == 1) ->
			wants_doorbell = NONE;
			doorbell = 1
		:: else
		fi;
		published = 0
	fi
}

inline meanwhile()
{
	do
	:: peer_step()
	:: break
	od
}

inline round()
{
	meanwhile();
	busy = request || ack;
	in_flight = in_flight && !ack;
	awaited = awaited && in_flight;
	request = 0;
	ack = 0;
	meanwhile()
}

inline set_doorbells(wanted) { armed = wanted; wants_doorbell = wanted }
inline arm() { set_doorbells((awaited -> ALWAYS : UNLESS_ACKS)) }
inline background_wake() { keeper = BACKGROUND; armed = NONE; summoned = 1 }
inline set_alarm(on) { alarm_set = on; alarm_rang = 0 }

inline begin_lease(kind)
{
	gate_is_open = 0; keeper = kind; tenant = _pid; lease_over = 0; jumped = 0; rests = 1
}

inline take_lease(kind)
{
	begin_lease(kind);
	if
	:: armed != NONE -> set_doorbells(NONE)
	:: else
	fi;
#ifndef BROKEN_LEASE_HAS_NO_ALARM
	set_alarm(1)
#endif
}

inline hand_over()
{
	rests = 1; keeper = BACKGROUND; gate_is_open = 1;
#ifdef BROKEN_LOOKS_BEFORE_ARMING
	round();
	arm();
#else
	arm();
	round();
#endif
	if
	:: busy -> background_wake()
	:: true -> set_alarm(in_flight)
	fi;
	busy = 0
}

inline review()
{
	if
#ifndef BROKEN_STAYS_DEAF_TO_ACKS
	:: armed == UNLESS_ACKS && awaited ->
		set_doorbells(ALWAYS);
		meanwhile();
		if
		:: request || ack -> background_wake()
		:: else -> alarm_set = 1
		fi
#endif
	:: else -> alarm_set = alarm_set || (armed != NONE && in_flight)
	fi
}

inline answer()
{
	doorbell = 0;
#ifndef BROKEN_STEALS_A_DOORBELL
	atomic {
		if
		:: armed != NONE -> background_wake()
		:: else
		fi
	}
#endif
}

/* The alarm is moved only now and then, and the doorbells are answered when it is. */
inline maybe_answer()
{
	if
	:: answer()
	:: skip
	fi
}

inline leave()
{
	atomic {
		if
#ifdef BROKEN_TRUSTS_ANY_TENANT
		:: !spinners && (keeper != WAITER || tenant == _pid) ->
#else
		:: !spinners && (keeper != WAITER || tenant == _pid || armed == NONE) ->
#endif
			if
			:: take_lease(PROGRAM)
			:: hand_over(); goto call
			fi
		:: else -> goto call
		fi
	};
	maybe_answer();
	goto call
}

inline poll() { round(); busy = 0; review() }

active [2] proctype thread()
{
call:
	if
	:: atomic { calls < CALLS -> calls++; poll(); if :: rests = 0 :: skip fi }; goto call
	:: atomic { /* a post */
		calls < CALLS && !in_flight -> calls++;
		in_flight = 1;
		if :: awaited = 1 :: skip fi;
		review()
	}; goto call
	:: atomic { /* a queue is armed: engine_rest() */
		calls < CALLS -> calls++;
		rests = 1;
		awaited = in_flight;
		if
		:: keeper >= WAITER -> review()
		:: else -> hand_over()
		fi
	}; goto call
	:: atomic { calls < CALLS -> calls++ }
	:: true -> goto gone
	fi;
wait:
	if
	:: spinners++; /* spin() */
		atomic { take_lease(WAITER) };
		maybe_answer();
		atomic { poll() };
		spinners--
	:: atomic { /* lie_down() */
		if
		:: spinners -> goto deaf
		:: !spinners
		fi;
		begin_lease(WAITER);
		arm();
		round();
		if
		:: busy -> busy = 0; take_lease(WAITER); goto awake
		:: else -> set_alarm(1)
		fi
	};
		if
		:: skip /* its own descriptor, a signal or its timeout */
		:: atomic { jumped = jumped || tenant == _pid }; goto gone
		:: true ->
			doorbell;
			if
			:: tenant == _pid -> atomic { take_lease(WAITER) }; answer()
			:: tenant == _pid -> leave() /* withdraw() */
			:: else -> goto call
			fi
		fi
	fi;
awake:
	if
	:: true -> goto wait
	:: true -> leave()
	fi;
deaf:
	if
	:: true -> goto awake
	:: true
	fi;
gone:
	false
}

active proctype background()
{
	bit watches;

asleep:
	atomic {
		summoned || alarm_rang || (doorbell && (gate_is_open || watches));
		summoned = 0;
		alarm_rang = 0;
		checks_again = 0
	};
	if
	:: doorbell = 0
	:: skip
	fi;
	if
	:: !rests ->
		atomic { /* check_on_pollers() */
			if
			:: !rests -> keeper = POLLERS; armed = NONE
			:: else -> goto serve
			fi;
			round();
			busy = 0; watches = 1; checks_again = 1;
			goto asleep
		}
	:: true
	fi;
serve:
	atomic {
		watches = 0;
		if
		:: keeper >= WAITER && !lease_over -> /* custody_stand_by() */
#ifndef BROKEN_STANDS_BY_IDLY
			if
			:: armed != NONE -> arm(); round(); busy = 0
			:: else
			fi;
#endif
			alarm_set = 1
		:: else ->
			keeper = BACKGROUND; gate_is_open = 1;
			arm();
			round();
			if
			:: busy -> busy = 0; armed = NONE; goto serve
			:: else -> checks_again = in_flight
			fi
		fi;
		goto asleep
	}
}

active proctype peer()
{
	do
	:: atomic { peer_step() }
	:: atomic { !published && frames < FRAMES -> frames = FRAMES }
	od
}

inline ring()
{
	alarm_rang = 1;
	if
	:: alarm_set -> alarm_set = 0; if :: lease_over = 1 :: skip fi
	:: else
	fi
}

active proctype clock()
{
	bit rang_early;

	do
	:: atomic { !rang_early && alarm_set -> rang_early = 1; ring() }
	:: atomic {
		timeout ->
		/* What is awaited lies unread only while the program itself may be about to look. */
		assert(!(request || (ack && awaited)) || keeper == POLLERS || keeper == PROGRAM ||
		       jumped);
		/* And somebody will come to anything that is left. */
		assert(!(request || ack || in_flight || keeper != BACKGROUND) || alarm_set ||
		       checks_again);
#ifdef BROKEN_NOBODY_MAY_SLEEP /* shows that the search gets this far */
		assert(keeper != WAITER || jumped);
#endif
		if
		:: alarm_set || checks_again -> ring()
		:: else -> break
		fi
	}
	od
}
