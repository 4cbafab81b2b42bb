/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/abi/verbs/xrc.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "stack/abi/verbs/events.h"
#include "stack/base/descriptor.h"
#include "stack/base/fork.h"
#include "stack/ipc/socket.h"

/* No two threads need hold the same handle, so `naming` guards these, and the registry's lock their
 * targets. */
struct shared_xrcd {
	struct list node; /* in `named_domains`, if it has a file */
	char name[56];
	int claim; /* a socket of that name, while it is in the list */
	unsigned int handles;
	struct list targets;
	struct xrcd *xrcd;
};

struct xrc_target {
	struct list node;
	struct list handles;
	struct qp *qp;
	uint32_t qpn;
};

static struct list named_domains = LIST_INITIALIZER(named_domains);

/* Held while a file's domain is found, made or ended, so that its claim and the list agree. */
static pthread_mutex_t naming = PTHREAD_MUTEX_INITIALIZER;

static struct shared_xrcd *find_domain(const char *name)
{
	list_for_each(node, &named_domains) {
		struct shared_xrcd *shared = container_of(node, struct shared_xrcd, node);

		if (!strcmp(shared->name, name))
			return shared;
	}
	return NULL;
}

static void free_domain(struct shared_xrcd *shared)
{
	xrcd_destroy(shared->xrcd);
	free(shared);
}

/* The time of birth tells a file from a deleted one whose inode number it has taken over. */
static int name_after_file(struct shared_xrcd *shared, int fd)
{
	struct statx file;

	if (fd < 0 || statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &file))
		return refuse(EBADF, "open XRC domain: fd %d is not open", fd);
	snprintf(shared->name, sizeof(shared->name), "xrcd-%x-%x-%llx-%x", file.stx_dev_major,
		 file.stx_dev_minor, file.stx_ino,
		 file.stx_mask & STATX_BTIME ? file.stx_btime.tv_nsec : 0);
	return 0;
}

/* A queue pair cannot deliver into another process, so a file's domain is one process's at a time.
 */
static int claim_file(struct shared_xrcd *fresh, int flags)
{
	int claim = host_listen(fresh->name);

	if (claim == -EADDRINUSE && flags & O_CREAT && flags & O_EXCL)
		return refuse(EEXIST, "open XRC domain: another process has one on that file");
	if (claim == -EADDRINUSE) {
		log_error("cannot open an XRC domain: another process has one on that file, and "
			  "processes cannot share it. Give each its own file, or fd -1.");
		return -EOPNOTSUPP;
	}
	if (claim < 0)
		return claim;
	if (!(flags & O_CREAT)) {
		descriptor_close(claim);
		return refuse(ENOENT,
			      "open XRC domain: the file has none, and oflags lack O_CREAT");
	}
	fresh->claim = claim;
	list_append(&named_domains, &fresh->node);
	return 0;
}

/* Gives `handle` the file's domain. That is `fresh` if the file has none; else `fresh` is unused.
 */
static int share_domain(struct verbs_xrcd *handle, struct shared_xrcd *fresh, int fd, int flags)
{
	int error = name_after_file(fresh, fd);
	int cancel_state;

	if (error)
		return error;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&naming);
	struct shared_xrcd *found = find_domain(fresh->name);

	if (!found)
		error = claim_file(fresh, flags);
	else if (flags & O_CREAT && flags & O_EXCL)
		error = refuse(EEXIST, "open XRC domain: the file has one already");
	else
		found->handles++;
	if (!error)
		handle->shared = found ? found : fresh;
	pthread_mutex_unlock(&naming);
	pthread_setcancelstate(cancel_state, NULL);
	return error;
}

/* The claims stay the parent's, so a child that opens one of the files is another process. */
static void forget_names(void)
{
	list_for_each(node, &named_domains)
		list_remove(node);
}

HOLD_OVER_FORK(RANK_ABI, &naming, forget_names())

static int attach_domain(struct verbs_xrcd *handle, int fd, int flags)
{
	struct shared_xrcd *fresh = calloc(1, sizeof(*fresh));
	int error = fresh ? xrcd_create(&fresh->xrcd) : -ENOMEM;

	if (error) {
		free(fresh);
		return error;
	}
	fresh->handles = 1;
	list_init(&fresh->targets);
	if (fd == -1)
		handle->shared = fresh;
	else
		error = share_domain(handle, fresh, fd, flags);
	if (handle->shared != fresh)
		free_domain(fresh);
	return error;
}

static int release_xrcd(struct object *object)
{
	struct shared_xrcd *shared = container_of(object, struct verbs_xrcd, object)->shared;

	pthread_mutex_lock(&naming);
	bool last = --shared->handles == 0;

	if (last && list_linked(&shared->node)) {
		list_remove(&shared->node);
		descriptor_close(shared->claim);
	}
	pthread_mutex_unlock(&naming);
	if (last)
		free_domain(shared);
	return 0;
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *wanted)
{
	static const struct object_class class = {OBJECT_XRCD, sizeof(struct verbs_xrcd),
						  release_xrcd};

	if (wanted->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS))
		return as_null(refuse(EINVAL, "open XRC domain: comp_mask %#x is not fd and oflags",
				      wanted->comp_mask));
	if (wanted->fd == -1 && !(wanted->oflags & O_CREAT))
		return as_null(refuse(EINVAL, "open XRC domain: with fd -1, oflags need O_CREAT"));
	struct verbs_xrcd *handle = context_create_object(context, &class);

	if (!handle)
		return NULL;
	int error = attach_domain(handle, wanted->fd, wanted->oflags);

	if (error)
		return object_abandon(&handle->object, error);
	handle->xrcd = handle->shared->xrcd;
	handle->verbs.context = context;
	return &handle->verbs;
}

static int close_xrcd(struct ibv_xrcd *xrcd)
{
	return object_destroy(&xrcd_of(xrcd)->object);
}

static void raise_target_event(void *context, enum ibv_event_type type)
{
	struct xrc_target *target = context;

	registry_lock();
	list_for_each(node, &target->handles)
		raise_qp_event(container_of(node, struct verbs_qp, target_node), type);
	registry_unlock();
}

static void add_handle(struct xrc_target *target, struct verbs_qp *handle, struct verbs_xrcd *xrcd)
{
	handle->qp = target->qp;
	handle->target = target;
	handle->xrcd = &xrcd->object;
	object_hold(handle->xrcd);
	list_append(&target->handles, &handle->target_node);
}

int xrc_target_create(struct verbs_qp *handle, struct verbs_xrcd *xrcd)
{
	struct xrc_target *target = calloc(1, sizeof(*target));
	struct qp_attributes attributes = {
		.type = IBV_QPT_XRC_RECV,
		.xrcd = xrcd->xrcd,
		.notifier = {.event = raise_target_event, .context = target},
	};

	if (!target)
		return -ENOMEM;
	list_init(&target->handles);
	int error = qp_create(&attributes, &target->qp);

	if (error) {
		free(target);
		return error;
	}
	target->qpn = qp_number(target->qp);
	registry_lock();
	list_append(&xrcd->shared->targets, &target->node);
	add_handle(target, handle, xrcd);
	registry_unlock();
	return 0;
}

int xrc_target_open(struct verbs_qp *handle, struct verbs_xrcd *xrcd, uint32_t qpn)
{
	registry_lock();
	list_for_each(node, &xrcd->shared->targets) {
		struct xrc_target *target = container_of(node, struct xrc_target, node);

		if (target->qpn == qpn) {
			add_handle(target, handle, xrcd);
			break;
		}
	}
	registry_unlock();
	if (!handle->target)
		return refuse(EINVAL, "open QP: in this process, xrcd has no qp_num %#x", qpn);
	return 0;
}

void xrc_target_close(struct verbs_qp *handle)
{
	struct xrc_target *target = handle->target;

	registry_lock();
	list_remove(&handle->target_node);
	bool last = list_empty(&target->handles);

	if (last)
		list_remove(&target->node);
	registry_unlock();
	if (last) {
		qp_destroy(target->qp);
		free(target);
	}
	object_drop(handle->xrcd);
}

void xrc_install(struct verbs_context *verbs)
{
	verbs->open_xrcd = open_xrcd;
	verbs->close_xrcd = close_xrcd;
}
