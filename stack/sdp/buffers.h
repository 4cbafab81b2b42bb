/* SPDX-License-Identifier: BSD-3-Clause */
/* What is left of a call's buffers, which may turn out not to be mapped. */
#pragma once

#include <sys/uio.h>

#include "stack/mem/guard.h"

struct buffers {
	const struct iovec *part;
	size_t offset;
	size_t left;
	bool discards; /* MSG_TRUNC */
	bool faulted;
};

/* The bytes that lie together from here on. Some must be left. */
static inline struct iovec buffers_run(struct buffers *buffers)
{
	while (buffers->offset >= buffers->part->iov_len)
		buffers->offset -= buffers->part++->iov_len;
	return (struct iovec){(void *)((uintptr_t)buffers->part->iov_base + buffers->offset),
			      MIN(buffers->part->iov_len - buffers->offset, buffers->left)};
}

static inline void buffers_skip(struct buffers *buffers, size_t length)
{
	buffers->offset += length;
	buffers->left -= length;
}

/* Copies up to `length` bytes from the program or to it, and returns how many. */
static ALWAYS_INLINE size_t buffers_copy(struct buffers *buffers, uint8_t *bytes, size_t length,
					 bool from_program)
{
	size_t done = 0;

	while (done < length && buffers->left && !buffers->faulted) {
		struct iovec run = buffers_run(buffers);
		size_t step = MIN(run.iov_len, length - done);

		if (from_program ? !guarded_copy(bytes + done, run.iov_base, step)
				 : !buffers->discards &&
					   !guarded_copy(run.iov_base, bytes + done, step)) {
			buffers->faulted = true;
			break;
		}
		buffers_skip(buffers, step);
		done += step;
	}
	return done;
}
