/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * How the two ends of a connection on one host prove themselves, and swap their sockets and
 * ledgers. The kernel says which socket is at the other end of ours. A process gets our socket only
 * if /proc shows that it holds that one, or if it has given us that one first.
 */
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "stack/base/descriptor.h"
#include "stack/base/next.h"
#include "stack/base/random.h"
#include "stack/ipc/socket.h"
#include "stack/sdp/detour.h"
#include "stack/sdp/tenure.h"

struct doorway_name {
	char text[32];
};

/* It comes with each descriptor, so that nobody can put another queue pair in the peer's place. */
struct queue_pairs {
	uint32_t sender;
	uint32_t receiver;
};

static struct doorway_name name_of(uint64_t rendezvous)
{
	struct doorway_name name;

	snprintf(name.text, sizeof(name.text), "stream/%016jx", (uintmax_t)rendezvous);
	return name;
}

bool near_listen(struct detour *detour)
{
	detour->rendezvous = random_secret();
	detour->doorway = host_listen(name_of(detour->rendezvous).text);
	return detour->doorway >= 0;
}

/* A socket carries its maker's rights, so it goes only to a user who has those anyway. */
static bool may_share_with_peer(const struct detour *detour)
{
	struct stat status;

	return detour->doorway >= 0 && detour->credentials.uid == geteuid() &&
	       !fstat(detour->fd, &status) && (status.st_uid == geteuid() || !geteuid());
}

bool near_accept(struct detour *detour)
{
	int listener = detour->doorway;

	detour->doorway = -1;
	do {
		descriptor_close(detour->doorway);
		detour->doorway = host_accept(listener, &detour->credentials);
	} while (detour->doorway >= 0 && detour->credentials.uid != geteuid());
	descriptor_close(listener);
	return may_share_with_peer(detour);
}

bool near_connect(struct detour *detour)
{
	detour->doorway = host_connect(name_of(detour->peer.rendezvous).text, &detour->credentials);
	return may_share_with_peer(detour);
}

static int take_descriptor(const struct detour *detour)
{
	struct queue_pairs named = {0};
	int fd;

	host_receive(detour->doorway, &named, sizeof(named), &fd);
	if (named.sender == detour->peer_qpn && named.receiver == detour->member.qpn)
		return fd;
	descriptor_close(fd);
	return -1;
}

static void take(struct detour *detour, uint64_t peer_identity)
{
	int memory = take_descriptor(detour);
	int twin = take_descriptor(detour);

	if (twin >= 0 && tcp_identity(twin) == peer_identity)
		detour->peer_ledger = ledger_map(memory);
	descriptor_close(memory);
	if (!detour->peer_ledger) {
		descriptor_close(twin);
		return;
	}
	detour->twin = twin;
	detour->twin_tenure = tenure_stand_by(twin);
}

static bool give(struct detour *detour)
{
	struct queue_pairs named = {detour->member.qpn, detour->peer_qpn};

	return output_prepare(detour) &&
	       !host_send(detour->doorway, &named, sizeof(named), detour->ledger_fd) &&
	       !host_send(detour->doorway, &named, sizeof(named), detour->fd);
}

/* A peer has locked its socket by now: see tenure.h. The list is slow to read. */
static bool peer_has_lock(const struct detour *detour, uint64_t identity)
{
	FILE *locks = fopen("/proc/locks", "re");
	struct stat status = {0};
	bool found = false;
	char wanted[64];
	char line[160];

	fstat(detour->fd, &status);
	snprintf(wanted, sizeof(wanted), " WRITE %d %02x:%02x:%ju ", detour->credentials.pid,
		 major(status.st_dev), minor(status.st_dev), (uintmax_t)identity);
	while (locks && !found && fgets(line, sizeof(line), locks))
		found = strstr(line, ": POSIX ") && strstr(line, wanted);
	if (locks)
		NEXT(fclose)(locks);
	return found;
}

/* The descriptors of a process that has changed its user are hidden. The caller has the last word.
 */
static bool peer_holds(const struct detour *detour, uint64_t identity)
{
	struct stat status;
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/fd/%u", detour->credentials.pid, detour->peer.fd);
	if (stat(path, &status))
		return errno == EACCES && detour->is_caller && peer_has_lock(detour, identity);
	return S_ISSOCK(status.st_mode) && status.st_ino == identity;
}

bool near_exchange(struct detour *detour)
{
	uid_t owner;
	bool queued;
	uint64_t identity = tcp_find_peer(&detour->ends, &owner, &queued);

	if (!identity)
		return false;
	if (detour->twin < 0)
		take(detour, identity);
	if (!detour->given && (detour->twin >= 0 || peer_holds(detour, identity)))
		detour->given = give(detour);
	if (!detour->given || detour->twin < 0)
		return false;
	descriptor_close(detour->doorway);
	descriptor_close(detour->ledger_fd);
	detour->doorway = detour->ledger_fd = -1;
	return true;
}

/* If the peer is dead or stopped, others who hold its socket wait to hear that nothing is missing.
 */
void near_end(struct detour *detour)
{
	if (detour->twin >= 0) {
		tcp_hurry(detour->fd, detour->twin);
		tcp_hurry(detour->twin, detour->fd);
	}
	if (detour->twin >= 0 && detour->ledger && detour->ledger->state == LEDGER_RETURNED &&
	    detour->peer_ledger->state == LEDGER_RETURNED)
		tenure_relieve(detour->twin, detour->twin_tenure);
	descriptor_close(detour->twin);
	descriptor_close(detour->doorway);
	detour->twin = detour->doorway = -1;
}
