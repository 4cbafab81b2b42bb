/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/sockets/confinement.h"

#include <sys/resource.h>

#include "stack/abi/sockets/call.h"
#include "stack/base/log.h"
#include "stack/base/settings.h"
#include "stack/base/signals.h"
#include "stack/sdp/parking.h"

/*
 * The adapter takes about a tenth of the first two, mostly as stacks and arenas for its threads. A
 * program with less needs it all. The last is the size of the largest file in shared memory.
 */
static const struct least_limit {
	int resource;
	char option;
	unsigned int mebibytes;
	const char *name;
} least_limits[] = {
	{RLIMIT_AS, 'v', 2048, "address space"},
	{RLIMIT_DATA, 'd', 1024, "data"},
	{RLIMIT_FSIZE, 'f', 8, "the size of files"},
};

static void heed(const struct least_limit *least, uint64_t limit)
{
	if (limit >> 20 >= least->mebibytes || !sockets_are_live())
		return;
	log_write(
		settings_get() && settings_get()->sdp == SDP_ONLY ? LOG_LEVEL_ERROR
								  : LOG_LEVEL_DEBUG,
		"SDP: streams stay on TCP, since %s is limited to %ju KiB. Raise `ulimit -%c` to %u.",
		least->name, (uintmax_t)limit >> 10, least->option, least->mebibytes << 10);
	sockets_withdraw();
}

void sockets_expect_limit(int resource, uint64_t limit)
{
	if (resource == RLIMIT_NOFILE && limit <= WAIT_FDS_ADDED + 1 && sockets_in_use())
		sockets_settle_all("descriptors are short");
	for (size_t i = 0; i < ARRAY_SIZE(least_limits); i++)
		if (least_limits[i].resource == resource)
			heed(&least_limits[i], limit);
}

void confinement_heed_limits(void)
{
	struct rlimit limit;

	for (size_t i = 0; i < ARRAY_SIZE(least_limits); i++)
		if (!getrlimit(least_limits[i].resource, &limit))
			heed(&least_limits[i], limit.rlim_cur);
}

/* Returns false, and leaves them be, if a stream still needs our threads. */
static bool stop_answering_knocks(void)
{
	bool is_idle;

	hub_lock();
	is_idle = !hub_has_members() && parking_is_empty();
	list_for_each(node, &all_files) {
		struct file *file = container_of(node, struct file, node);

		if (is_idle && file->kind != FILE_EPOLL && socket_of(file)->knocks) {
			cm_destroy(socket_of(file)->knocks);
			socket_of(file)->knocks = NULL;
		}
	}
	hub_unlock();
	return is_idle;
}

void sockets_withdraw(void)
{
	static atomic_bool is_under_way;

	if (!sockets_enabled() || sockets_memory_is_borrowed() || signals_are_held() ||
	    atomic_exchange(&is_under_way, true))
		return;
	sockets_stop();
	signals_hold();
	if (adapter_can_be_suspended() && stop_answering_knocks())
		adapter_suspend();
	is_under_way = false;
	signals_release();
}
