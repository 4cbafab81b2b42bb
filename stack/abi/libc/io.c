/* SPDX-License-Identifier: BSD-3-Clause */
/* The C library's calls that move bytes. */
#include "stack/abi/libc/wrapper.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/uio.h>
#include <unistd.h>

#include "stack/abi/rdmacm/rdmacm.h"

/* What a program built with _FORTIFY_SOURCE calls when it knows the room in the buffer. */
ssize_t __read_chk(int fd, void *buffer, size_t length, size_t room);
ssize_t __recv_chk(int fd, void *buffer, size_t length, size_t room, int flags);
ssize_t __recvfrom_chk(int fd, void *buffer, size_t length, size_t room, int flags,
		       __SOCKADDR_ARG address, socklen_t *address_length);

static inline ssize_t explained(int fd, ssize_t result)
{
	if (unlikely(result < 0) && (errno == ENOTCONN || errno == EPIPE))
		sockets_explain_failure(fd);
	return result;
}

static ssize_t send_one(int fd, const void *buffer, size_t length, int flags)
{
	return sockets_send(fd, &(struct iovec){(void *)buffer, MIN(length, SSIZE_MAX)}, 1, flags);
}

static ssize_t receive_one(int fd, void *buffer, size_t length, int flags)
{
	return sockets_receive(fd, &(struct iovec){buffer, MIN(length, SSIZE_MAX)}, 1, flags);
}

/* The kernel refuses a bad vector, and returns 0 for an empty one, whatever the socket's state. */
static bool has_bytes(const struct iovec *vector, int count)
{
	for (int i = 0; vector && count <= IOV_MAX && i < count; i++)
		if (vector[i].iov_len)
			return true;
	return false;
}

EXPORT ssize_t read(int fd, void *buffer, size_t length)
{
	SERVE_IF(is_stream(fd) && length, receive_one(fd, buffer, length, 0));
	return explained(fd, NEXT(read)(fd, buffer, length));
}

EXPORT ssize_t write(int fd, const void *buffer, size_t length)
{
	SERVE_IF(is_stream(fd), send_one(fd, buffer, length, 0));
	SERVE_IF(rdmacm_owns(fd), rdmacm_write(fd, buffer, length));
	return explained(fd, NEXT(write)(fd, buffer, length));
}

EXPORT ssize_t readv(int fd, const struct iovec *vector, int count)
{
	SERVE_IF(is_stream(fd) && has_bytes(vector, count),
		 sockets_receive(fd, vector, (size_t)count, 0));
	return explained(fd, NEXT(readv)(fd, vector, count));
}

EXPORT ssize_t writev(int fd, const struct iovec *vector, int count)
{
	SERVE_IF(is_stream(fd) && has_bytes(vector, count),
		 sockets_send(fd, vector, (size_t)count, 0));
	return explained(fd, NEXT(writev)(fd, vector, count));
}

/* At offset -1, these two are readv() and writev() with flags. */
EXPORT ssize_t preadv2(int fd, const struct iovec *vector, int count, off_t offset, int flags)
{
	SERVE_IF(is_stream(fd) && offset == -1 && has_bytes(vector, count),
		 sockets_receive(fd, vector, (size_t)count, flags & RWF_NOWAIT ? MSG_DONTWAIT : 0));
	return NEXT(preadv2)(fd, vector, count, offset, flags);
}
ALSO_NAMED(preadv64v2, preadv2);

EXPORT ssize_t pwritev2(int fd, const struct iovec *vector, int count, off_t offset, int flags)
{
	SERVE_IF(is_stream(fd) && offset == -1 && has_bytes(vector, count),
		 sockets_send(fd, vector, (size_t)count, flags & RWF_NOWAIT ? MSG_DONTWAIT : 0));
	return NEXT(pwritev2)(fd, vector, count, offset, flags);
}
ALSO_NAMED(pwritev64v2, pwritev2);

EXPORT ssize_t recv(int fd, void *buffer, size_t length, int flags)
{
	SERVE_IF(is_stream(fd), receive_one(fd, buffer, length, flags));
	return explained(fd, NEXT(recv)(fd, buffer, length, flags));
}

EXPORT ssize_t send(int fd, const void *buffer, size_t length, int flags)
{
	SERVE_IF(is_stream(fd), send_one(fd, buffer, length, flags));
	return explained(fd, NEXT(send)(fd, buffer, length, flags));
}

/* TCP names no sender, and ignores a destination. */
EXPORT ssize_t recvfrom(int fd, void *buffer, size_t length, int flags, __SOCKADDR_ARG address,
			socklen_t *address_length)
{
	bool stream = is_stream(fd) || sockets_kind(fd) == FILE_BRIDGED;
	ssize_t result;

	if (likely(!stream))
		return explained(
			fd, NEXT(recvfrom)(fd, buffer, length, flags, address, address_length));
	result = recv(fd, buffer, length, flags);
	if (result >= 0 && address.__sockaddr__ && address_length)
		*address_length = 0;
	return result;
}

EXPORT ssize_t sendto(int fd, const void *buffer, size_t length, int flags,
		      __CONST_SOCKADDR_ARG address, socklen_t address_length)
{
	if (unlikely(is_stream(fd) || sockets_kind(fd) == FILE_BRIDGED))
		return send(fd, buffer, length, flags);
	return explained(fd, NEXT(sendto)(fd, buffer, length, flags, address, address_length));
}

static ssize_t receive_message(int fd, struct msghdr *message, int flags)
{
	ssize_t result;

	if (!message || message->msg_iovlen > IOV_MAX)
		return SOCKETS_PASS;
	result = sockets_receive(fd, message->msg_iov, message->msg_iovlen, flags);
	if (result >= 0) {
		if (message->msg_name)
			message->msg_namelen = 0;
		message->msg_controllen = 0;
		message->msg_flags = 0;
	}
	return result;
}

static ssize_t send_message(int fd, const struct msghdr *message, int flags)
{
	if (!message || message->msg_iovlen > IOV_MAX)
		return SOCKETS_PASS;
	return sockets_send(fd, message->msg_iov, message->msg_iovlen, flags);
}

/* A stream that goes to another process must be something that the kernel can carry. */
static void prepare_passed_descriptors(const struct msghdr *message)
{
	for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
	     control = CMSG_NXTHDR((struct msghdr *)message, control)) {
		size_t end = MIN(control->cmsg_len, message->msg_controllen);

		if (control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS)
			continue;
		for (size_t at = CMSG_LEN(0); at + sizeof(int) <= end; at += sizeof(int)) {
			int fd;

			memcpy(&fd, (const char *)control + at, sizeof(fd));
			if (is_tracked(fd))
				sockets_hand_to_process(fd);
		}
	}
}

EXPORT ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	SERVE_IF(is_stream(fd), receive_message(fd, message, flags));
	return explained(fd, NEXT(recvmsg)(fd, message, flags));
}

EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	SERVE_IF(is_stream(fd), send_message(fd, message, flags));
	if (sockets_in_use() && message && message->msg_control)
		prepare_passed_descriptors(message);
	return explained(fd, NEXT(sendmsg)(fd, message, flags));
}

static int transfer_messages(int fd, struct mmsghdr *messages, unsigned int count, int flags,
			     bool sending)
{
	unsigned int done = 0;
	ssize_t result = 0;

	for (; done < MIN(count, IOV_MAX); done++) {
		result = sending ? send_message(fd, &messages[done].msg_hdr, flags)
				 : receive_message(fd, &messages[done].msg_hdr, flags);
		if (result < 0)
			break;
		messages[done].msg_len = (unsigned int)result;
		if (flags & MSG_WAITFORONE)
			flags |= MSG_DONTWAIT;
		/* The bytes of the next message must not follow a part of this one. */
		for (size_t i = 0; sending && i < messages[done].msg_hdr.msg_iovlen; i++)
			result -= (ssize_t)messages[done].msg_hdr.msg_iov[i].iov_len;
		if (result < 0)
			return (int)done + 1;
	}
	return done ? (int)done : (int)result;
}

EXPORT int recvmmsg(int fd, struct mmsghdr *messages, unsigned int count, int flags,
		    struct timespec *timeout)
{
	/* The kernel looks at the timeout only between messages, so the first may end the call. */
	SERVE_IF(is_stream(fd) && messages,
		 transfer_messages(fd, messages, count, flags | (timeout ? MSG_WAITFORONE : 0),
				   false));
	return NEXT(recvmmsg)(fd, messages, count, flags, timeout);
}

EXPORT int sendmmsg(int fd, struct mmsghdr *messages, unsigned int count, int flags)
{
	SERVE_IF(is_stream(fd) && messages, transfer_messages(fd, messages, count, flags, true));
	return NEXT(sendmmsg)(fd, messages, count, flags);
}

EXPORT ssize_t sendfile(int fd, int source, off_t *offset, size_t length)
{
	SERVE_IF(is_stream(source), sockets_splice(source, offset, fd, NULL, length, 0));
	SERVE_IF(is_stream(fd), sockets_sendfile(fd, source, offset, length));
	return NEXT(sendfile)(fd, source, offset, length);
}
ALSO_NAMED(sendfile64, sendfile);

EXPORT ssize_t splice(int from, off64_t *from_offset, int to, off64_t *to_offset, size_t length,
		      unsigned int flags)
{
	SERVE_IF(is_stream(from) || is_stream(to),
		 sockets_splice(from, from_offset, to, to_offset, length, flags));
	return NEXT(splice)(from, from_offset, to, to_offset, length, flags);
}

EXPORT ssize_t __read_chk(int fd, void *buffer, size_t length, size_t room)
{
	if (length > room)
		__chk_fail();
	return read(fd, buffer, length);
}

EXPORT ssize_t __recv_chk(int fd, void *buffer, size_t length, size_t room, int flags)
{
	if (length > room)
		__chk_fail();
	return recv(fd, buffer, length, flags);
}

EXPORT ssize_t __recvfrom_chk(int fd, void *buffer, size_t length, size_t room, int flags,
			      __SOCKADDR_ARG address, socklen_t *address_length)
{
	if (length > room)
		__chk_fail();
	return recvfrom(fd, buffer, length, flags, address, address_length);
}
