/* SPDX-License-Identifier: BSD-3-Clause */
/* The reader's side of the single copy: see reference.h. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "drivers/shm/reference.h"
#include "stack/base/allocation.h"
#include "stack/base/random.h"

static struct fetcher *fetcher_of(struct link_fetcher *link)
{
	return container_of(link, struct fetcher, link);
}

static void refuse_for_good(struct fetcher *fetcher)
{
	fetcher_close(fetcher);
	store_relaxed(&fetcher->ring->fetching, FETCHING_REFUSED);
}

/*
 * The process ID may have passed to another program. So the same call first reads the token, which
 * only a process that maps this ring can show.
 */
static bool read_remote(struct fetcher *fetcher, void *to, uint64_t from, uint32_t length)
{
	uint64_t token = fetcher->token;
	const struct iovec local[] = {{&token, sizeof(token)}, {to, length}};
	const struct iovec remote[] = {{(void *)(uintptr_t)fetcher->token_address, sizeof(token)},
				       {(void *)(uintptr_t)from, length}};
	int saved_errno = errno;
	/* A seccomp filter may punish the call with death, and can be installed at any time. */
	bool filtered = prctl(PR_GET_SECCOMP);
	ssize_t got = filtered ? 0 : process_vm_readv(fetcher->process, local, 2, remote, 2, 0);

	errno = saved_errno;
	if (likely(!filtered && token == fetcher->token))
		return got == (ssize_t)(sizeof(token) + length);
	if (length && got > (ssize_t)sizeof(token))
		memset(to, 0, got - sizeof(token));
	refuse_for_good(fetcher);
	return false;
}

/* Root could read any user's memory for it. */
static bool may_try(struct fetcher *fetcher)
{
	struct ucred writer;

	if (getsockopt(fetcher->connection, SOL_SOCKET, SO_PEERCRED, &writer,
		       &(socklen_t){sizeof(writer)}))
		return false;
	fetcher->process = writer.pid;
	return writer.uid == geteuid();
}

static COLD void answer(struct fetcher *fetcher, uint64_t token_address)
{
	int saved_errno = errno;

	fetcher->asked = true;
	fetcher->token = random_secret();
	fetcher->token_address = token_address;
	store_relaxed(&fetcher->ring->token, fetcher->token);
	if (may_try(fetcher) && read_remote(fetcher, NULL, 0, 0))
		fetcher->buffer = round_malloc(sizeof(struct bth) + LINK_REFER_MAX);
	store_relaxed(&fetcher->ring->fetching,
		      fetcher->buffer ? FETCHING_WORKS : FETCHING_REFUSED);
	errno = saved_errno;
}

static int32_t measure(struct link_fetcher *link, const struct frame *frame)
{
	const struct reference *reference = reference_in(frame->data);
	uint32_t length;

	if (frame->length != REFERENCE_FRAME_LENGTH)
		return -1;
	length = *(const volatile uint32_t *)&reference->length;
	if (!length && !fetcher_of(link)->asked)
		answer(fetcher_of(link), load_relaxed(&reference->address));
	return length <= LINK_REFER_MAX ? (int32_t)length : -1;
}

/* An address changes at most once. */
static bool fetch(struct link_fetcher *link, const struct frame *frame, uint8_t *to,
		  uint32_t length)
{
	const struct reference *reference = reference_in(frame->data);
	struct fetcher *fetcher = fetcher_of(link);

	for (unsigned int tries = 0; tries < 2 && fetcher->buffer; tries++) {
		uint64_t address = load_acquire(&reference->address);
		bool whole = read_remote(fetcher, to, address, length);

		/* Pairs with the exchange in referred_recall(). */
		atomic_thread_fence(memory_order_seq_cst);
		if (likely(address == load_relaxed(&reference->address)))
			return whole;
	}
	return false;
}

static uint8_t *fetch_aside(struct link_fetcher *link, const struct frame *frame, uint32_t length)
{
	struct fetcher *fetcher = fetcher_of(link);

	if (fetcher->buffer && fetch(link, frame, fetcher->buffer + sizeof(struct bth), length))
		return fetcher->buffer;
	refuse_for_good(fetcher);
	return NULL;
}

void fetcher_open(struct fetcher *fetcher, struct ring *ring, int connection)
{
	*fetcher = (struct fetcher){
		.link = {measure, fetch, fetch_aside}, .ring = ring, .connection = connection};
	store_relaxed(&ring->fetching, FETCHING_UNTRIED);
}

void fetcher_close(struct fetcher *fetcher)
{
	free(fetcher->buffer);
	fetcher->buffer = NULL;
}
