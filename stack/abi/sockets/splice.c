/* SPDX-License-Identifier: BSD-3-Clause */
/* sendfile() and splice(): bytes between a stream and another descriptor, such as a file or a pipe.
 */
#include <fcntl.h>
#include <limits.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "stack/abi/sockets/transfer.h"
#include "stack/base/next.h"

struct other_end {
	struct mover mover;
	int fd;
	off_t *offset;
	bool written;
};

static ssize_t read_other(struct mover *mover, void *bytes, size_t length)
{
	struct other_end *other = container_of(mover, struct other_end, mover);
	ssize_t got = other->offset ? pread(other->fd, bytes, length, *other->offset)
				    : NEXT(read)(other->fd, bytes, length);

	if (got > 0 && other->offset)
		*other->offset += got;
	return got < 0 ? -errno : got;
}

/* Just once: each write may leave a page part empty, and then the next would wait for room. */
static ssize_t write_other(struct mover *mover, void *bytes, size_t length)
{
	struct other_end *other = container_of(mover, struct other_end, mover);
	ssize_t written = other->written ? 0 : NEXT(write)(other->fd, bytes, length);

	other->written = true;
	return written < 0 ? -errno : written;
}

/* The type bits of its mode, or 0. */
static mode_t type_of(int fd)
{
	struct stat status;

	return fstat(fd, &status) ? 0 : status.st_mode & S_IFMT;
}

ssize_t sockets_sendfile(int fd, int source, off_t *offset, size_t length)
{
	struct other_end other = {.mover = {.move = read_other, .left = MIN(length, TRANSFER_MAX)},
				  .fd = source,
				  .offset = offset};
	mode_t type = type_of(source);

	if (!type)
		return -EBADF;
	if (type == S_IFIFO || type == S_IFSOCK)
		return offset ? -ESPIPE : -EINVAL;
	return length ? transfer_send(fd, &other.mover, 0) : 0;
}

/* Waits for the pipe here, since its read or write is made under the lock. Returns what it holds.
 */
static int await_pipe(int pipe, short events, unsigned int flags)
{
	bool blocking = !(flags & SPLICE_F_NONBLOCK) && !(NEXT(fcntl)(pipe, F_GETFL) & O_NONBLOCK);
	int ready =
		NEXT(poll)(&(struct pollfd){.fd = pipe, .events = events}, 1, blocking ? -1 : 0);
	int held = 0;

	if (ready <= 0)
		return ready ? -errno : -EAGAIN;
	NEXT(ioctl)(pipe, FIONREAD, &held);
	return held;
}

ssize_t sockets_splice(int from, const off_t *from_offset, int to, const off_t *to_offset,
		       size_t length, unsigned int flags)
{
	bool sending = sockets_kind(to) >= FILE_STREAM;
	struct other_end pipe = {.mover.move = sending ? read_other : write_other,
				 .fd = sending ? from : to};
	int held;

	/* The kernel has the errors for these. */
	if (!length || from_offset || to_offset || type_of(pipe.fd) != S_IFIFO)
		return SOCKETS_PASS;
	held = await_pipe(pipe.fd, sending ? POLLIN : POLLOUT, flags);
	if (held < 0)
		return held;
	if (sending) {
		pipe.mover.left = MIN(length, (size_t)held);
		return held ? transfer_send(to, &pipe.mover, 0) : 0;
	}
	/* Of a pipe that holds something, only one free page is certain. */
	pipe.mover.left = held ? PIPE_BUF : (size_t)NEXT(fcntl)(to, F_GETPIPE_SZ);
	pipe.mover.left = MIN(length, pipe.mover.left);
	return transfer_receive(from, &pipe.mover, 0);
}
