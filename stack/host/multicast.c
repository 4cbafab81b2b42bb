/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/host/multicast.h"

#include "stack/host/direct_blocks.h"
#include "stack/host/groups.h"

struct group {
	union ibv_gid gid;
	unsigned int count; /* 0 for a free entry */
	struct qp *qps[LIMIT_GROUP_QPS];
};

/* Changed with every engine held, so the holder of any may read it. */
static struct group groups[LIMIT_GROUPS];
static unsigned int groups_used;

static struct group *find_group(const union ibv_gid *gid)
{
	for (struct group *group = groups; group < groups + groups_used; group++)
		if (group->count && gid_equal(&group->gid, gid))
			return group;
	return NULL;
}

static struct group *claim_group(const union ibv_gid *gid)
{
	for (unsigned int i = 0; i < LIMIT_GROUPS; i++) {
		if (!groups[i].count) {
			groups_used = MAX(groups_used, i + 1);
			groups[i].gid = *gid;
			return &groups[i];
		}
	}
	return NULL;
}

static unsigned int place_of(const struct group *group, const struct qp *qp)
{
	unsigned int place = 0;

	while (place < group->count && group->qps[place] != qp)
		place++;
	return place;
}

static bool engine_is_member(const struct group *group, const struct qp *qp)
{
	for (unsigned int i = 0; i < group->count; i++)
		if (group->qps[i]->transport == qp->transport)
			return true;
	return false;
}

int multicast_attach(struct qp *qp, const union ibv_gid *gid, bool *first)
{
	struct group *group = find_group(gid);

	group = group ? group : claim_group(gid);
	if (!group)
		return refuse(ENOMEM, "attach: all %u of max_mcast_grp are in use", LIMIT_GROUPS);
	*first = !engine_is_member(group, qp);
	if (place_of(group, qp) < group->count)
		return 0;
	if (group->count == LIMIT_GROUP_QPS)
		return refuse(ENOMEM, "attach: the group has %u queue pairs", LIMIT_GROUP_QPS);
	group->qps[group->count++] = qp;
	qp->groups++;
	return 0;
}

int multicast_detach(struct qp *qp, const union ibv_gid *gid, bool *last)
{
	struct group *group = find_group(gid);
	unsigned int place = group ? place_of(group, qp) : 0;

	if (!group || place == group->count)
		return refuse(EINVAL, "detach: qp %#x is not in that group", qp->qpn);
	group->qps[place] = group->qps[--group->count];
	qp->groups--;
	*last = !engine_is_member(group, qp);
	return 0;
}

bool multicast_any_group(const struct qp *qp, union ibv_gid *gid)
{
	for (const struct group *group = groups; group < groups + groups_used; group++) {
		if (place_of(group, qp) < group->count) {
			*gid = group->gid;
			return true;
		}
	}
	return false;
}

void multicast_forget(void)
{
	while (groups_used)
		groups[--groups_used].count = 0;
}

static unsigned int members_at(const struct path *path, uint32_t members[GROUP_MEMBERS_MAX])
{
	struct addressing addressing;

	envelope_describe(&path->envelope, &addressing);
	return group_members(&addressing.destination, members);
}

int multicast_dial(struct host *host, const struct path *path)
{
	uint32_t members[GROUP_MEMBERS_MAX];
	int error = 0;

	for (unsigned int left = members_at(path, members); left-- && !error;)
		error = peers_dial_for_datagram(host, members[left] & QPN_MASK);
	return error;
}

bool multicast_has_room(struct host *host, const struct path *path)
{
	uint32_t members[GROUP_MEMBERS_MAX];

	for (unsigned int left = members_at(path, members); left--;) {
		const struct peer *peer = peers_find(host, members[left] & QPN_MASK);

		if (peer && peer_is_connected(peer) && peer->raw->reader->pushes_back(peer->raw))
			return false;
	}
	return true;
}

/* Returns how many there are. An engine that `sends` the frame flushes it, and gets a copy too. */
static unsigned int copy_to_members(struct host *host, const struct frame *frame,
				    const union ibv_gid *gid, bool sends)
{
	uint32_t members[GROUP_MEMBERS_MAX];
	unsigned int count = group_members(gid, members);

	for (unsigned int i = 0; i < count; i++) {
		struct peer *peer;

		if (!sends && (members[i] == host->leases.home_qpn ||
			       !direct_is_our_task(members[i] & QPN_MASK)))
			continue;
		peer = peers_find(host, members[i] & QPN_MASK);
		if (!peer || !peer_forward(peer, frame, FRAME_STEERED))
			host_count(host, COUNTER_FORWARD_FULL);
		else if (sends)
			peer_flush(peer);
	}
	return count;
}

void multicast_send(struct host *host, const struct frame *frame, const union ibv_gid *gid)
{
	copy_to_members(host, frame, gid, true);
}

void multicast_receive(struct host *host, const struct frame *frame,
		       const struct envelope_view *envelope, const struct packet *packet)
{
	struct addressing addressing;
	const struct group *group;

	envelope_read(envelope, &addressing);
	if (!gid_is_multicast(&addressing.destination)) {
		host_count(host, COUNTER_BAD_DESTINATION);
		return;
	}
	if (!(frame->flags & FRAME_STEERED) &&
	    !copy_to_members(host, frame, &addressing.destination, false))
		host_count(host, COUNTER_BAD_DESTINATION);
	group = find_group(&addressing.destination);
	for (unsigned int i = 0; group && i < group->count; i++)
		if (group->qps[i]->transport == host->transport)
			qp_receive(group->qps[i], packet, envelope);
}
