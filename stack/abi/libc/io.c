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
#include "stack/mem/guard.h"

/* What a program built with _FORTIFY_SOURCE calls when it knows the room in the buffer. */
ssize_t __read_chk(int fd, void *buffer, size_t length, size_t room);
ssize_t __recv_chk(int fd, void *buffer, size_t length, size_t room, int flags);
ssize_t __recvfrom_chk(int fd, void *buffer, size_t length, size_t room, int flags,
		       __SOCKADDR_ARG address, socklen_t *address_length);

/* For a stream, returns the result of our own transfer, or else of `call`, which is the kernel's.
 */
#define TRANSFER_IF(condition, direction, vector, count, flags, call)                              \
	do {                                                                                       \
		if (unlikely(is_stream(fd) && (condition))) {                                      \
			struct passage passage = {0};                                              \
			ssize_t served =                                                           \
				sockets_transfer(fd, direction, vector, count, flags, &passage);   \
                                                                                                   \
			return served == SOCKETS_PASS ? sockets_passed(&passage, call)             \
						      : result_of(served);                         \
		}                                                                                  \
	} while (0)

#define ONE_PART(buffer, length) (&(struct iovec){(void *)(buffer), MIN(length, SSIZE_MAX)})

/* The kernel refuses a call whose arguments are not sound, before it moves any byte. */
static bool is_sound_vector(const struct iovec *vector, size_t count)
{
	return count <= IOV_MAX && is_readable(vector, count * sizeof(*vector));
}

static bool is_sound_address(const void *address, socklen_t length)
{
	return !address ||
	       (length <= sizeof(struct sockaddr_storage) && is_readable(address, length));
}

static bool is_sound_header(const struct msghdr *message)
{
	return is_readable(message, sizeof(*message)) &&
	       is_sound_vector(message->msg_iov, message->msg_iovlen) &&
	       (!message->msg_name || (int)message->msg_namelen >= 0);
}

static bool can_be_sent(const struct msghdr *message)
{
	return is_sound_header(message) &&
	       is_sound_address(message->msg_name,
				MIN(message->msg_namelen, sizeof(struct sockaddr_storage))) &&
	       is_readable(message->msg_control, message->msg_controllen);
}

EXPORT ssize_t read(int fd, void *buffer, size_t length)
{
	TRANSFER_IF(true, DIRECTION_IN, ONE_PART(buffer, length), 1, 0,
		    NEXT(read)(fd, buffer, length));
	return NEXT(read)(fd, buffer, length);
}

EXPORT ssize_t write(int fd, const void *buffer, size_t length)
{
	SERVE_IF(rdmacm_owns(fd), rdmacm_write(fd, buffer, length));
	TRANSFER_IF(true, DIRECTION_OUT, ONE_PART(buffer, length), 1, 0,
		    NEXT(write)(fd, buffer, length));
	return NEXT(write)(fd, buffer, length);
}

EXPORT ssize_t readv(int fd, const struct iovec *vector, int count)
{
	TRANSFER_IF(is_sound_vector(vector, (size_t)count), DIRECTION_IN, vector, (size_t)count, 0,
		    NEXT(readv)(fd, vector, count));
	return NEXT(readv)(fd, vector, count);
}

EXPORT ssize_t writev(int fd, const struct iovec *vector, int count)
{
	TRANSFER_IF(is_sound_vector(vector, (size_t)count), DIRECTION_OUT, vector, (size_t)count, 0,
		    NEXT(writev)(fd, vector, count));
	return NEXT(writev)(fd, vector, count);
}

/* At offset -1, the next two are readv() and writev() with flags. We know only one of those. */
static int message_flags(int flags)
{
	return (flags & RWF_NOWAIT ? MSG_DONTWAIT : 0) | (flags & ~RWF_NOWAIT ? MSG_PROXY : 0);
}

EXPORT ssize_t preadv2(int fd, const struct iovec *vector, int count, off_t offset, int flags)
{
	TRANSFER_IF(offset == -1 && is_sound_vector(vector, (size_t)count), DIRECTION_IN, vector,
		    (size_t)count, message_flags(flags),
		    NEXT(preadv2)(fd, vector, count, offset, flags));
	return NEXT(preadv2)(fd, vector, count, offset, flags);
}
ALSO_NAMED(preadv64v2, preadv2);

EXPORT ssize_t pwritev2(int fd, const struct iovec *vector, int count, off_t offset, int flags)
{
	TRANSFER_IF(offset == -1 && is_sound_vector(vector, (size_t)count), DIRECTION_OUT, vector,
		    (size_t)count, message_flags(flags),
		    NEXT(pwritev2)(fd, vector, count, offset, flags));
	return NEXT(pwritev2)(fd, vector, count, offset, flags);
}
ALSO_NAMED(pwritev64v2, pwritev2);

EXPORT ssize_t recv(int fd, void *buffer, size_t length, int flags)
{
	TRANSFER_IF(true, DIRECTION_IN, ONE_PART(buffer, length), 1, flags | AS_RECV,
		    NEXT(recv)(fd, buffer, length, flags));
	return NEXT(recv)(fd, buffer, length, flags);
}

EXPORT ssize_t send(int fd, const void *buffer, size_t length, int flags)
{
	TRANSFER_IF(true, DIRECTION_OUT, ONE_PART(buffer, length), 1, flags,
		    NEXT(send)(fd, buffer, length, flags));
	return NEXT(send)(fd, buffer, length, flags);
}

/* TCP names no sender, and ignores a destination. */
EXPORT ssize_t recvfrom(int fd, void *buffer, size_t length, int flags, __SOCKADDR_ARG address,
			socklen_t *address_length)
{
	struct passage passage = {0};
	ssize_t result = unlikely(is_stream(fd))
				 ? sockets_transfer(fd, DIRECTION_IN, ONE_PART(buffer, length), 1,
						    flags | AS_RECV, &passage)
				 : SOCKETS_PASS;

	if (result == SOCKETS_PASS)
		return sockets_passed(&passage, NEXT(recvfrom)(fd, buffer, length, flags, address,
							       address_length));
	if (result >= 0 && address.__sockaddr__ &&
	    (!address_length ||
	     !guarded_copy(address_length, &(socklen_t){0}, sizeof(*address_length))))
		result = -EFAULT;
	return result_of(result);
}

EXPORT ssize_t sendto(int fd, const void *buffer, size_t length, int flags,
		      __CONST_SOCKADDR_ARG address, socklen_t address_length)
{
	if (unlikely(flags & MSG_FASTOPEN) && is_stream(fd))
		sockets_fast_open(fd, address.__sockaddr__, address_length);
	TRANSFER_IF(is_sound_address(address.__sockaddr__, address_length), DIRECTION_OUT,
		    ONE_PART(buffer, length), 1, flags,
		    NEXT(sendto)(fd, buffer, length, flags, address, address_length));
	return NEXT(sendto)(fd, buffer, length, flags, address, address_length);
}

static void for_each_passed(const struct msghdr *message, void (*visit)(int fd))
{
	for (struct cmsghdr *control = CMSG_FIRSTHDR(message); control;
	     control = CMSG_NXTHDR((struct msghdr *)message, control)) {
		size_t end = MIN(control->cmsg_len, message->msg_controllen);

		if (control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS)
			continue;
		for (size_t at = CMSG_LEN(0); at + sizeof(int) <= end; at += sizeof(int)) {
			int fd;

			memcpy(&fd, (const char *)control + at, sizeof(fd));
			visit(fd);
		}
	}
}

EXPORT ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	struct passage passage = {0};
	ssize_t result = SOCKETS_PASS;

	if (unlikely(is_stream(fd) && is_sound_header(message))) {
		if (message->msg_controllen)
			sockets_expect_control(fd);
		result = sockets_transfer(fd, DIRECTION_IN, message->msg_iov, message->msg_iovlen,
					  flags | AS_RECV, &passage);
	}
	if (result == SOCKETS_PASS) {
		result = sockets_passed(&passage, NEXT(recvmsg)(fd, message, flags));
		if (result >= 0 && message && message->msg_controllen && sockets_enabled())
			for_each_passed(message, sockets_adopt);
		return result;
	}
	if (result >= 0 && !is_writable(message, sizeof(*message)))
		result = -EFAULT;
	if (result >= 0) {
		if (message->msg_name)
			message->msg_namelen = 0;
		message->msg_controllen = 0;
		message->msg_flags = flags & MSG_CMSG_CLOEXEC;
	}
	return result_of(result);
}

EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	if (!sockets_in_use() || !can_be_sent(message))
		return NEXT(sendmsg)(fd, message, flags);
	for_each_passed(message, sockets_hand_over);
	if (unlikely(flags & MSG_FASTOPEN) && is_stream(fd))
		sockets_fast_open(fd, message->msg_name, message->msg_namelen);
	/* Control messages are the kernel's, as a flag would be that we do not know. */
	TRANSFER_IF(true, DIRECTION_OUT, message->msg_iov, message->msg_iovlen,
		    flags | (message->msg_controllen ? MSG_PROXY : 0),
		    NEXT(sendmsg)(fd, message, flags));
	return NEXT(sendmsg)(fd, message, flags);
}

EXPORT int recvmmsg(int fd, struct mmsghdr *messages, unsigned int count, int flags,
		    struct timespec *timeout)
{
	struct passage passage = {0};
	int received;

	if (unlikely(is_stream(fd)))
		sockets_bypass(fd, DIRECTION_IN, "it is read with recvmmsg()", &passage);
	received = NEXT(recvmmsg)(fd, messages, count, flags, timeout);
	sockets_passed(&passage, 0);
	for (int i = 0; i < received && sockets_enabled(); i++)
		for_each_passed(&messages[i].msg_hdr, sockets_adopt);
	return received;
}

EXPORT int sendmmsg(int fd, struct mmsghdr *messages, unsigned int count, int flags)
{
	struct passage passage = {0};
	int sent;

	for (unsigned int i = 0;
	     sockets_in_use() && i < MIN(count, IOV_MAX) && can_be_sent(&messages[i].msg_hdr); i++)
		for_each_passed(&messages[i].msg_hdr, sockets_hand_over);
	if (unlikely(is_stream(fd) && flags & MSG_OOB))
		sockets_pin(fd, "it carries urgent data");
	if (unlikely(is_stream(fd)))
		sockets_bypass(fd, DIRECTION_OUT, "it is written with sendmmsg()", &passage);
	sent = NEXT(sendmmsg)(fd, messages, count, flags);
	sockets_passed(&passage, 0);
	return sent;
}

EXPORT ssize_t sendfile(int fd, int source, off_t *offset, size_t length)
{
	struct passage reading = {0};
	struct passage writing = {0};
	ssize_t result = SOCKETS_PASS;

	if (unlikely(is_stream(source)))
		sockets_bypass(source, DIRECTION_IN, "it is read with sendfile()", &reading);
	if (unlikely(is_stream(fd)))
		result = sockets_sendfile(fd, source, offset, length, &writing);
	result = result == SOCKETS_PASS
			 ? sockets_passed(&writing, NEXT(sendfile)(fd, source, offset, length))
			 : result_of(result);
	sockets_passed(&reading, 0);
	return result;
}
ALSO_NAMED(sendfile64, sendfile);

EXPORT ssize_t splice(int from, off64_t *from_offset, int to, off64_t *to_offset, size_t length,
		      unsigned int flags)
{
	struct passage passage = {0};
	ssize_t result;

	if (unlikely(is_stream(from)))
		sockets_bypass(from, DIRECTION_IN, "it is read with splice()", &passage);
	else if (unlikely(is_stream(to)))
		sockets_bypass(to, DIRECTION_OUT, "it is written with splice()", &passage);
	result = NEXT(splice)(from, from_offset, to, to_offset, length, flags);
	sockets_passed(&passage, 0);
	return result;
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
