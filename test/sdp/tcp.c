/* SPDX-License-Identifier: BSD-3-Clause */
#include <criterion/criterion.h>
#include <criterion/new/assert.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include "stack/sdp/tcp.h"

#define ROUNDS 3000
/* A look takes a system call, so these are over within a few milliseconds. */
#define LOOKS_MAX 5000

static void *close_peer(void *fd)
{
	close(*(int *)fd);
	return NULL;
}

/* `watch` runs while the other end closes. Returns how often it was false. */
static unsigned int race_with_close(bool resets, bool (*watch)(int fd))
{
	struct sockaddr_in address = {AF_INET, .sin_addr = {htobe32(INADDR_LOOPBACK)}};
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	unsigned int wrong = 0;

	cr_assert(not(bind(listener, (void *)&address, sizeof(address)) || listen(listener, 1) ||
		      getsockname(listener, (void *)&address, &(socklen_t){sizeof(address)})));
	for (int round = 0; round < ROUNDS; round++) {
		int ours = socket(AF_INET, SOCK_STREAM, 0);
		pthread_t closer;
		int theirs;

		cr_assert(not(connect(ours, (void *)&address, sizeof(address))));
		theirs = accept(listener, NULL, NULL);
		setsockopt(theirs, SOL_SOCKET, SO_LINGER, &(struct linger){resets, 0},
			   sizeof(struct linger));
		cr_assert(not(pthread_create(&closer, NULL, close_peer, &theirs)));
		wrong += !watch(ours);
		pthread_join(closer, NULL);
		/* This leaves no port waiting. */
		setsockopt(ours, SOL_SOCKET, SO_LINGER, &(struct linger){true, 0},
			   sizeof(struct linger));
		close(ours);
	}
	close(listener);
	return wrong;
}

static bool is_closed_once_poll_says_so(int fd)
{
	struct tcp_view view;

	for (int i = 0; i < LOOKS_MAX; i++)
		if (tcp_events(fd, POLLRDHUP))
			return tcp_look(fd, &view) && view.phase == PHASE_CLOSED;
	return true;
}

static bool counts_fin_with_its_phase(int fd)
{
	struct tcp_view view = {0};

	for (int i = 0; i < LOOKS_MAX && !view.received; i++)
		tcp_look(fd, &view);
	return !view.received || view.phase == PHASE_CLOSE_WAIT;
}

Test(tcp, a_look_follows_a_reset_that_poll_has_seen) {
	cr_assert(zero(uint, race_with_close(true, is_closed_once_poll_says_so)));
}

Test(tcp, a_fin_and_its_phase_show_together) {
	cr_assert(zero(uint, race_with_close(false, counts_fin_with_its_phase)));
}
