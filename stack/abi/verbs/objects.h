/* SPDX-License-Identifier: BSD-3-Clause */
/* The objects that several of the driver's files know: each joins a public struct to the adapter.
 */
#pragma once

#include "stack/abi/verbs/edge.h"
#include "stack/abi/verbs/event_queue.h"
#include "stack/abi/verbs/registry.h"
#include "stack/adapter/adapter.h"
#include "stack/check/queues.h"

#define PORT_NUMBER 1
/* The project has no IEEE number, so this one is from the locally administered range. */
#define VENDOR_ID 0x027572

struct context {
	struct list node;
	struct registry registry;
	struct event_queue events;
	struct event_source port_events;
	bool closing;
	struct verbs_context verbs;
};

/* A protection domain, or a parent domain that stands for one. */
struct verbs_pd {
	struct object object;
	struct ibv_pd verbs;
	struct pd *pd;
	struct object *base;	      /* of a parent domain */
	struct object *thread_domain; /* of a parent domain, which may have none */
};

struct verbs_xrcd {
	struct object object;
	struct ibv_xrcd verbs;
	struct shared_xrcd *shared;
	struct xrcd *xrcd;
};

/* A channel may be destroyed under a thread that waits on it, so this part can outlast it. */
struct channel_events {
	struct event_queue queue;
	atomic_uint references;
	atomic_bool destroyed;
};

struct verbs_channel {
	struct object object;
	struct ibv_comp_channel verbs;
	struct channel_events *events;
};

struct verbs_cq {
	struct object object;
	struct cq *cq;
	union {
		struct ibv_cq verbs;
		struct ibv_cq_ex extended;
	};
	struct event_source completion_events;
	struct event_source async_events;
	struct object *parent_domain;
	/* From ibv_start_poll() to ibv_end_poll(). */
	struct spinlock polling;
	bool single_threaded;
	uint64_t *timestamp_wanted; /* NULL, or the next field */
	uint64_t timestamp_ns;
	struct ibv_wc current;
	uint64_t converted_ns; /* the last timestamp that was asked for as wall-clock time, */
	uint64_t wallclock_ns; /* and the answer */
	struct checked_cq checked;
};

struct verbs_srq {
	struct object object;
	struct srq *srq;
	struct ibv_srq verbs;
	struct event_source events;
	struct object *xrcd; /* of an XRC SRQ */
	struct checked_srq *checked;
};

/* From ibv_wr_start() to ibv_wr_complete(), under the send queue's lock. */
struct batch {
	struct send_queue *queue;
	struct send_wqe
		*request; /* the one being built; NULL before the first and after an error */
	int error;
	bool needs_address;
};

struct verbs_qp {
	struct object object;
	struct qp *qp;
	union {
		struct ibv_qp verbs;
		struct ibv_qp_ex extended;
	};
	/* Later releases add this call to the end of struct ibv_qp_ex. */
	void (*wr_flush)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t remote_address,
			 size_t length, uint8_t type, uint8_t level);
	struct batch batch;
	struct event_source events;
	struct ibv_qp_cap capacity;
	bool signal_all;
	/* The receiving end of XRC can be opened many times. */
	struct object *xrcd;
	struct xrc_target *target;
	struct list target_node;
	struct checked_qp *checked;
};

#define context_of(public) container_of(public, struct context, verbs.context)
#define pd_of(public) container_of(public, struct verbs_pd, verbs)
#define xrcd_of(public) container_of(public, struct verbs_xrcd, verbs)
#define channel_of(public) container_of(public, struct verbs_channel, verbs)
#define cq_of(public) container_of(public, struct verbs_cq, verbs)
#define srq_of(public) container_of(public, struct verbs_srq, verbs)
#define qp_of(public) container_of(public, struct verbs_qp, verbs)

/*
 * object_create() for a context. It starts the adapter first, which a forked child needs.
 * Returns NULL with errno set on failure.
 */
void *context_create_object(struct ibv_context *context, const struct object_class *class);

/* Each file enters its own operations in a new context's tables. */
void query_install(struct verbs_context *verbs);
void domains_install(struct verbs_context *verbs);
void regions_install(struct verbs_context *verbs);
void windows_install(struct verbs_context *verbs);
void cq_install(struct verbs_context *verbs);
void srq_install(struct verbs_context *verbs);
void qp_install(struct verbs_context *verbs);
void xrc_install(struct verbs_context *verbs);
