/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The inside of the device. One lock guards all of it, and each function below needs it held. The
 * manager's handler takes it too, so it is dropped around cm_destroy() and every wait.
 */
#pragma once

#include <pthread.h>
#include <rdma/rdma_user_cm.h>
#include <semaphore.h>

#include "stack/base/list.h"
#include "stack/cm/cm.h"

/* enum rdma_cm_event_type, whose header clashes with the kernel's. */
enum event_number {
	EVENT_ADDR_RESOLVED = 0,
	EVENT_ADDR_ERROR = 1,
	EVENT_ROUTE_RESOLVED = 2,
	EVENT_CONNECT_REQUEST = 4,
	EVENT_CONNECT_RESPONSE = 5,
	EVENT_UNREACHABLE = 7,
	EVENT_REJECTED = 8,
	EVENT_ESTABLISHED = 9,
	EVENT_DISCONNECTED = 10,
	EVENT_MULTICAST_JOIN = 12,
	EVENT_TIMEWAIT_EXIT = 15,
	EVENT_USER = 18,
	EVENT_INTERNAL = 19,
};

/* One open descriptor. It outlives its closing for as long as a thread waits on it. */
struct channel {
	atomic_int fd; /* -1 once closed */
	unsigned int references;
	pid_t process; /* whose eventfd it is */
	struct list contexts;
	struct list events;
	atomic_bool has_events;
	bool readable;
	pthread_t opener;
	bool has_event_thread; /* the last thread that waited was not the opener */
	unsigned int waiters;
	unsigned int sleepers; /* those among them that wait for the next */
	sem_t wakeups;
};

struct event {
	struct list in_channel;
	struct list in_context;
	struct ucma_context *context; /* a request belongs to its listener */
	struct ucma_context *request;
	bool spare;
	struct rdma_ucm_event_resp body;
};

/* What a handle names: a connection ID, or one of its multicast groups. */
struct ucma_context {
	uint32_t handle;
	uint64_t uid; /* the library's name for it; 0 for a request until it is accepted */
	struct channel *channel; /* NULL for a request that the library has not heard of */
	struct list node;	 /* in the channel's contexts, or in its member's dependants */
	struct list events;
	uint32_t events_reported;

	struct ucma_context *member; /* a group has this and nothing below */
	struct list dependants;	     /* its groups; and as it ends, requests that nobody heard of */
	struct cm_id *id;
	enum ibv_qp_type type;
	bool passive;
	bool has_route;
	/* For when memory runs out. At most two events follow each other with no call between. */
	struct event spares[2];
};

extern pthread_mutex_t device_lock;
/* Whether the thread that is being served had allowed itself to be cancelled. */
extern THREAD_LOCAL int caller_cancel_state;

/* device.c */

/* Returns NULL unless `fd` is one of ours. It needs no lock. */
struct channel *channel_of(int fd);
void channel_put(struct channel *channel);

/* commands.c */

/* Serves one command, and may drop the lock meanwhile. Returns 0 or -errno. */
int command_serve(struct channel *channel, const void *command, size_t length);

/* contexts.c */

/* Returns NULL when memory runs out. It is in no list. */
struct ucma_context *context_create(void);
struct ucma_context *context_find(const struct channel *channel, uint32_t handle);

/* Moves a connection ID, its groups and their events to the end of that channel's. */
void context_move(struct ucma_context *context, struct channel *channel);

/* Drops the lock meanwhile. Returns how many of its events the library has been given. */
uint32_t context_destroy(struct ucma_context *context);

/* events.c */

/* The manager's handler, which is called without the lock. Its context is a struct ucma_context. */
void on_manager_event(struct cm_id *id, const struct cm_event *news, void *context);

/* Queues an event, whose body the caller may go on to fill. Returns NULL when memory runs out. */
struct event *event_add(struct ucma_context *context, enum event_number number, int status);

/* Frees it. Returns the request that it announced, or NULL. */
struct ucma_context *event_remove(struct event *event);

/* Takes the channel's oldest event, waiting as the descriptor's flags say. Returns 0 or -errno. */
int event_take(struct channel *channel, struct rdma_ucm_event_resp *body);

/* Makes the descriptor, and any waiting thread, agree with the queue. */
void channel_announce(struct channel *channel);

/* translate.c */

struct cm_parameters parameters_from_library(const struct rdma_ucm_conn_param *given,
					     const struct rdma_ucm_ece *ece);
void parameters_to_library(const struct cm_parameters *parameters, bool datagram,
			   struct rdma_ucm_event_resp *body);
struct ib_uverbs_ah_attr path_to_library(const struct ibv_ah_attr *path);
struct ib_uverbs_qp_attr qp_attributes_to_library(const struct ibv_qp_attr *attributes, int mask);
struct rdma_ucm_query_route_resp route_to_library(const struct cm_description *description,
						  bool has_route);
