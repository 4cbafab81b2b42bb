/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/sdp/parking.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/descriptor.h"
#include "stack/base/next.h"
#include "stack/base/reactor.h"
#include "stack/sdp/tcp.h"

#define LOOK_PERIOD (100 * MILLISECOND)
/* About as long as TCP keeps a closed socket for a silent peer. */
#define PARKED_MAX (120 * SECOND)
#define EXIT_HELD_MAX (10 * SECOND)

struct parked {
	struct task look;
	int fd;
	size_t expected;
	uint64_t until_ns;
	bool holds_exit;
};

static atomic_uint parked_count;
static atomic_uint holding_exit;

static bool is_worth_keeping(int fd)
{
	return tcp_unacknowledged(fd) && !tcp_close_resets(fd) && !(tcp_events(fd, 0) & POLLERR);
}

static void look(struct task *task)
{
	struct parked *parked = container_of(task, struct parked, look);
	ssize_t length = NEXT(recv)(parked->fd, NULL, parked->expected, MSG_DONTWAIT | MSG_TRUNC);

	parked->expected -= (size_t)MAX(length, 0);
	if ((length > 0 || is_worth_keeping(parked->fd)) && clock_now_ns() < parked->until_ns) {
		reactor_schedule(task, clock_now_ns() + LOOK_PERIOD);
		return;
	}
	descriptor_close(parked->fd);
	holding_exit -= parked->holds_exit;
	parked_count--;
	free(parked);
}

void park(int fd, size_t expected, bool is_reply)
{
	struct parked *parked = is_worth_keeping(fd) ? malloc(sizeof(*parked)) : NULL;

	if (!parked)
		return;
	*parked = (struct parked){.look.run = look,
				  .fd = descriptor_keep(NEXT(fcntl)(fd, F_DUPFD_CLOEXEC, 0)),
				  .expected = expected + 1, /* a read of none steps over no mark */
				  .until_ns = clock_now_ns() + PARKED_MAX};
	/* One byte is our mark. A peer whose kernel answers has had our DREQ, and repeats nothing.
	 */
	parked->holds_exit = is_reply && tcp_unacknowledged(fd) > 1 && tcp_is_unanswered(fd);
	holding_exit += parked->holds_exit;
	parked_count++;
	reactor_schedule(&parked->look, clock_now_ns() + LOOK_PERIOD);
}

void parking_await(void)
{
	for (uint64_t until_ns = clock_now_ns() + EXIT_HELD_MAX;
	     holding_exit && clock_now_ns() < until_ns;)
		usleep(LOOK_PERIOD / MICROSECOND);
}

bool parking_is_empty(void)
{
	return !parked_count;
}

void parking_forget(void)
{
	parked_count = holding_exit = 0;
}
