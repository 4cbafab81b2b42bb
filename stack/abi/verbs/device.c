/* SPDX-License-Identifier: BSD-3-Clause */
/* The one device, and its contexts. */
#include "stack/abi/verbs/device.h"

#include <stdlib.h>

#include "stack/abi/verbs/checking.h"
#include "stack/abi/verbs/objects.h"
#include "stack/adapter/placement.h"
#include "stack/base/thread.h"
#include "stack/mem/mappings.h"
#include "stack/net/port.h"

static struct {
	struct ibv_device verbs;
	/* Vendors' libraries read libibverbs's private fields here, to learn whose device it is. */
	uint8_t zeros[512];
} the_device = {
	.verbs.node_type = IBV_NODE_CA,
	.verbs.transport_type = IBV_TRANSPORT_IB,
	.verbs.name = DEVICE_NAME,
	.verbs.dev_name = DEVICE_NODE_NAME,
	.verbs.dev_path = DEVICE_NODE_SYSFS_PATH,
	.verbs.ibdev_path = DEVICE_SYSFS_PATH,
};

static struct list contexts = LIST_INITIALIZER(contexts); /* under the registry's lock */

EXPORT struct ibv_device **ibv_get_device_list(int *num_devices)
{
	/* On the stack's own threads it is a DPDK driver that asks, for hardware to drive. */
	int count = thread_is_ours() ? 0 : 1;
	struct ibv_device **list = calloc(2, sizeof(struct ibv_device *));

	if (list && count)
		list[0] = &the_device.verbs;
	if (num_devices)
		*num_devices = list ? count : 0;
	return list;
}

EXPORT void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

EXPORT const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

/* The kernel has no index for it. Given one, UCX would ask the kernel about that device. */
EXPORT int ibv_get_device_index(struct ibv_device *device UNUSED)
{
	return -1;
}

EXPORT __be64 ibv_get_device_guid(struct ibv_device *device UNUSED)
{
	return port_guid();
}

static void raise_port_event(enum ibv_event_type type)
{
	struct ibv_async_event event = {.element.port_num = PORT_NUMBER, .event_type = type};

	registry_lock();
	list_for_each(node, &contexts) {
		struct context *context = container_of(node, struct context, node);

		event_queue_push(&context->events, &context->port_events, event);
	}
	registry_unlock();
}

/* An operation that is left NULL makes the inline verb return EOPNOTSUPP. */
static void install_operations(struct verbs_context *verbs)
{
	verbs->sz = sizeof(*verbs);
	verbs->context.abi_compat = __VERBS_ABI_IS_EXTENDED;
	query_install(verbs);
	domains_install(verbs);
	regions_install(verbs);
	windows_install(verbs);
	cq_install(verbs);
	srq_install(verbs);
	qp_install(verbs);
	xrc_install(verbs);
	checking_install(verbs);
}

EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	if (device != &the_device.verbs)
		return as_null(refuse(ENODEV, "open device: it is not from ibv_get_device_list()"));
	int error = adapter_start_for_verbs();

	if (error)
		return as_null(error);
	struct context *context = calloc(1, sizeof(*context));

	if (!context)
		return NULL;
	error = event_queue_init(&context->events);
	if (error) {
		free(context);
		return as_null(error);
	}
	struct ibv_context *verbs = &context->verbs.context;

	verbs->device = device;
	/* It takes no commands, but programs duplicate it. */
	verbs->cmd_fd = context->events.fd;
	verbs->async_fd = context->events.fd;
	verbs->num_comp_vectors = (int)placement_vectors();
	pthread_mutex_init(&verbs->mutex, NULL);
	install_operations(&context->verbs);
	registry_init(&context->registry);

	registry_lock();
	list_append(&contexts, &context->node);
	registry_unlock();
	port_on_event(raise_port_event);
	/* Registration will need it, perhaps after a chroot(). */
	mappings_open();
	return verbs;
}

EXPORT int ibv_close_device(struct ibv_context *context)
{
	struct context *self = context_of(context);

	registry_lock();
	list_remove(&self->node);
	registry_unlock();
	self->closing = true;
	/* An object that could not be destroyed may still raise events, and needs its context. */
	if (registry_clear(&self->registry)) {
		event_queue_free(&self->events);
		free(self);
	}
	return 0;
}

void *context_create_object(struct ibv_context *context, const struct object_class *class)
{
	int error = adapter_start();

	return error ? as_null(error) : object_create(&context_of(context)->registry, class);
}

/* No page is pinned, so fork() needs no preparation. */

EXPORT int ibv_fork_init(void)
{
	return 0;
}

EXPORT enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}
