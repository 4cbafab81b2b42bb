/* SPDX-License-Identifier: BSD-3-Clause */
/* What hangs on the ACKs and timers that are to come, for an owner that is about to sleep. */
#pragma once

#include "stack/transport/transport.h"

enum urgency {
	URGENCY_NONE,	/* a few requests are in local peers' rings, and none will raise an event */
	URGENCY_RESULT, /* one will, or may be lost on its way */
	URGENCY_POSTS,	/* more is waiting to be sent */
};

/* It takes bounded time, and errs toward urgency. */
enum urgency transport_urgency(const struct transport *transport);
