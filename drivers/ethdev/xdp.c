/* SPDX-License-Identifier: BSD-3-Clause */
#include "drivers/ethdev/xdp.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <net/if.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "drivers/ethdev/failure.h"
#include "stack/base/clock.h"
#include "stack/wire/envelope.h"

#define DEATH_WAIT_NS (5 * SECOND)
#define DEATH_POLL_US 2000

static int addresses_fd = -1;
static int passed_fd = -1;

int xdp_program_file(void)
{
	static const uint8_t object[] = {
#include "drivers/ethdev/filter.inc"
	};
	static int fd = -1;

	if (fd >= 0)
		return fd;
	fd = memfd_create("uroce-xdp", MFD_CLOEXEC);
	return write(fd, object, sizeof(object)) == sizeof(object) ? fd : -1;
}

static uint32_t attached_id(int ifindex)
{
	uint32_t program_id = 0;

	bpf_xdp_query_id(ifindex, 0, &program_id);
	return program_id;
}

static bool is_ours(uint32_t program_id)
{
	int fd = bpf_prog_get_fd_by_id(program_id);
	struct bpf_prog_info program = {0};

	if (fd < 0)
		return fd == -ENOENT; /* it has just gone */
	bpf_obj_get_info_by_fd(fd, &program, &(uint32_t){sizeof(program)});
	close(fd);
	return !strcmp(program.name, "uroce_filter");
}

int xdp_make_room(const char *interface)
{
	uint64_t deadline_ns = clock_now_ns() + DEATH_WAIT_NS;
	int ifindex = (int)if_nametoindex(interface);
	uint32_t program_id;

	/* The kernel refuses while a descriptor holds it. */
	while ((program_id = attached_id(ifindex)) && is_ours(program_id) &&
	       clock_now_ns() < deadline_ns) {
		bpf_xdp_detach(ifindex, 0, NULL);
		usleep(DEATH_POLL_US);
	}
	if (!program_id)
		return 0;
	return fail(-EBUSY,
		    "it has an XDP program already: remove that, or use --driver af_packet");
}

static int open_map(int program_fd, const char *name)
{
	uint32_t map_ids[3] = {0};
	struct bpf_prog_info program = {.nr_map_ids = ARRAY_SIZE(map_ids),
					.map_ids = (uintptr_t)map_ids};

	bpf_obj_get_info_by_fd(program_fd, &program, &(uint32_t){sizeof(program)});
	for (size_t i = 0; i < ARRAY_SIZE(map_ids); i++) {
		int fd = bpf_map_get_fd_by_id(map_ids[i]);
		struct bpf_map_info map = {0};

		if (fd < 0)
			return fd;
		bpf_obj_get_info_by_fd(fd, &map, &(uint32_t){sizeof(map)});
		if (!strcmp(map.name, name))
			return fd;
		close(fd);
	}
	return -ENOENT;
}

int xdp_adopt(const char *interface)
{
	int ifindex = (int)if_nametoindex(interface);
	int program_fd = bpf_prog_get_fd_by_id(attached_id(ifindex));
	int error;

	addresses_fd = program_fd < 0 ? program_fd : open_map(program_fd, "addresses");
	passed_fd = addresses_fd < 0 ? addresses_fd : open_map(program_fd, "passed");
	error = passed_fd < 0 ? passed_fd : bpf_xdp_detach(ifindex, 0, NULL);
	/* The link's descriptor stays open for as long as the process lasts. */
	if (!error) {
		int link_fd = bpf_link_create(program_fd, ifindex, BPF_XDP, NULL);

		error = MIN(link_fd, 0);
	}
	if (program_fd >= 0)
		close(program_fd);
	if (!error)
		return 0;
	if (addresses_fd >= 0)
		close(addresses_fd);
	if (passed_fd >= 0)
		close(passed_fd);
	addresses_fd = passed_fd = -1;
	return fail(error,
		    "its XDP filter was refused (%s): af_xdp needs Linux 5.9 and CAP_SYS_ADMIN; or "
		    "use --driver af_packet",
		    strerror(-error));
}

static bool is_among(const union ibv_gid *gid, const union ibv_gid *addresses, unsigned int count)
{
	while (count--)
		if (gid_equal(gid, &addresses[count]))
			return true;
	return false;
}

void xdp_set_addresses(const union ibv_gid *addresses, unsigned int count)
{
	const union ibv_gid *previous = NULL;
	union ibv_gid kept;
	union ibv_gid key;

	if (addresses_fd < 0)
		return;
	while (!bpf_map_get_next_key(addresses_fd, previous, &key)) {
		if (is_among(&key, addresses, count)) {
			kept = key;
			previous = &kept;
		} else if (bpf_map_delete_elem(addresses_fd, &key)) {
			break;
		}
	}
	for (unsigned int i = 0; i < count; i++)
		bpf_map_update_elem(addresses_fd, &addresses[i], &(uint8_t){0}, BPF_NOEXIST);
}

int xdp_keep_to(const struct block_set *blocks)
{
	struct block_set passed = block_set_others(*blocks);

	return bpf_map_update_elem(passed_fd, &(uint32_t){0}, &passed, BPF_ANY);
}
