/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/uplink/module_files.h"

#include <fcntl.h>
#include <linux/bpf.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "stack/base/descriptor.h"
#include "stack/base/last_thread.h"
#include "stack/base/next.h"
#include "stack/base/thread.h"

/* Programs pick these by hand. */
#define LOW_NUMBERS 256

static bool is_open(int fd)
{
	return NEXT(fcntl)(fd, F_GETFD) >= 0;
}

static void plug_low_numbers(struct free_numbers *numbers)
{
	struct rlimit limit = {0};
	int fd;

	getrlimit(RLIMIT_NOFILE, &limit);
	while (limit.rlim_cur >= FD_SETSIZE && (fd = eventfd(0, EFD_CLOEXEC)) >= 0) {
		if (fd >= LOW_NUMBERS) {
			NEXT(close)(fd);
			return;
		}
		FD_SET(fd, &numbers->plugged);
	}
}

void module_files_expect(struct free_numbers *numbers)
{
	*numbers = (struct free_numbers){.is_alone = !thread_is_ours() && last_thread_is_caller()};
	if (numbers->is_alone)
		plug_low_numbers(numbers);
	for (int fd = 0, count = 0; count < MODULE_FILES_MAX; fd++)
		if (!is_open(fd))
			numbers->fds[count++] = fd;
}

static bool carries_frames(int fd)
{
	union bpf_attr object = {.info.bpf_fd = (uint32_t)fd};
	int family = 0;

	if (!NEXT(getsockopt)(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof(family)}))
		return family == AF_PACKET || family == AF_XDP;
	return !NEXT(syscall)(SYS_bpf, BPF_OBJ_GET_INFO_BY_FD, &object, sizeof(object.info));
}

/* If another thread has been running, a new pipe or timer may as well be the program's. */
void module_files_adopt(const struct free_numbers *numbers)
{
	for (const int *fd = numbers->fds; fd < numbers->fds + MODULE_FILES_MAX; fd++)
		if (is_open(*fd) && (numbers->is_alone || carries_frames(*fd)))
			descriptor_adopt(*fd);
	for (int fd = 0; fd < LOW_NUMBERS; fd++)
		if (FD_ISSET(fd, &numbers->plugged))
			NEXT(close)(fd);
}
