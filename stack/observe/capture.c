/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The blocks of draft-ietf-opsawg-pcapng, in the host's byte order. libpcap writes only the older
 * format, and DPDK's writer needs the EAL.
 */
#include "stack/observe/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "stack/base/descriptor.h"
#include "stack/base/log.h"

#define BLOCK_SECTION 0x0a0d0d0aU
#define BLOCK_INTERFACE 1
#define BLOCK_PACKET 6
#define BYTE_ORDER_MAGIC 0x1a2b3c4dU
#define LINKTYPE_ETHERNET 1
#define OPTION_PACKET_FLAGS 2
#define OPTION_TIME_RESOLUTION 9
#define FLAGS_INBOUND 1
#define FLAGS_OUTBOUND 2

struct block_option {
	uint16_t code;
	uint16_t length;
};

struct block_end {
	struct block_option no_more_options;
	uint32_t length;
};

struct section_block {
	uint32_t type;
	uint32_t length;
	uint32_t magic;
	uint16_t major;
	uint16_t minor;
	uint32_t section_length[2];
	struct block_end end;
};

struct interface_block {
	uint32_t type;
	uint32_t length;
	uint16_t link_type;
	uint16_t reserved;
	uint32_t snap_length;
	struct block_option resolution;
	uint8_t decimal_places[4];
	struct block_end end;
};

struct packet_head {
	uint32_t type;
	uint32_t length;
	uint32_t interface;
	uint32_t time_high;
	uint32_t time_low;
	uint32_t captured_length;
	uint32_t original_length;
};

struct packet_tail {
	struct block_option option;
	uint32_t flags;
	struct block_end end;
};

static const struct {
	struct section_block section;
	struct interface_block interface;
} preamble = {
	.section = {.type = BLOCK_SECTION,
		    .length = sizeof(struct section_block),
		    .magic = BYTE_ORDER_MAGIC,
		    .major = 1,
		    .section_length = {UINT32_MAX, UINT32_MAX},
		    .end.length = sizeof(struct section_block)},
	.interface = {.type = BLOCK_INTERFACE,
		      .length = sizeof(struct interface_block),
		      .link_type = LINKTYPE_ETHERNET,
		      .resolution = {OPTION_TIME_RESOLUTION, 1},
		      .decimal_places = {9},
		      .end.length = sizeof(struct interface_block)},
};

/* Starts an empty file, and gives -EEXIST for one that we did not start. */
static int begin_file(int fd)
{
	uint8_t found[sizeof(preamble)];
	ssize_t length = pread(fd, found, sizeof(found), 0);

	if (length)
		return length == sizeof(found) && !memcmp(found, &preamble, sizeof(found))
			       ? 0
			       : -EEXIST;
	length = write(fd, &preamble, sizeof(preamble));
	return length < 0 ? -errno : length == sizeof(preamble) ? 0 : -ENOSPC;
}

/* Another user may have put the file there, to read what we write. */
static int prepare(int fd)
{
	struct stat status;
	int error;

	if (fstat(fd, &status) != 0)
		return -errno;
	if (!S_ISREG(status.st_mode) || (status.st_uid != geteuid() && status.st_uid != 0))
		return -EEXIST;
	while (flock(fd, LOCK_EX) != 0 && errno == EINTR)
		continue;
	error = begin_file(fd);
	flock(fd, LOCK_UN);
	return error;
}

int capture_open(const char *path)
{
	/* Frames hold the application's data and keys, so a new file is for its user alone. */
	int fd = descriptor_keep(open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
	int error = fd < 0 ? fd : prepare(fd);

	if (!error)
		return fd;
	descriptor_close(fd);
	if (error == -EEXIST)
		log_error(
			"cannot capture to %s: it exists, and is no capture of yours; name a new file",
			path);
	else
		log_error("cannot capture to %s: %s; name a file that you can write", path,
			  strerror(-error));
	return error;
}

bool capture_write(int fd, const uint8_t *frame, uint32_t length, bool outgoing, uint64_t time_ns)
{
	static const uint8_t padding[3];
	uint32_t kept = MIN(length, FRAME_MAX);
	size_t padded = align_up(kept, 4);
	uint32_t total =
		(uint32_t)(sizeof(struct packet_head) + padded + sizeof(struct packet_tail));
	struct packet_head head = {.type = BLOCK_PACKET,
				   .length = total,
				   .time_high = (uint32_t)(time_ns >> 32),
				   .time_low = (uint32_t)time_ns,
				   .captured_length = kept,
				   .original_length = length};
	struct packet_tail tail = {.option = {OPTION_PACKET_FLAGS, sizeof(tail.flags)},
				   .flags = outgoing ? FLAGS_OUTBOUND : FLAGS_INBOUND,
				   .end.length = total};
	struct iovec parts[] = {{&head, sizeof(head)},
				{(void *)frame, kept},
				{(void *)padding, padded - kept},
				{&tail, sizeof(tail)}};

	/* One call in append mode, so the blocks of several writers never mix. */
	return writev(fd, parts, ARRAY_SIZE(parts)) == (ssize_t)total;
}
