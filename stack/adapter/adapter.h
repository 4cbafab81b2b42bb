/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The adapter: the one in this process. It joins the engines to the links, and is all that the
 * connection manager, SDP and the verbs driver see of them.
 *
 * Every call is safe from any thread, but not from a notifier, and returns 0 or -errno unless it
 * says otherwise. Destroying something that is in use gives -EBUSY.
 *
 * A forked child keeps protection domains, regions, completion queues and shared receive queues,
 * and attaches anew when it next needs to. It can only destroy the queue pairs it inherited.
 */
#pragma once

#include "stack/base/counters.h"
#include "stack/host/gsi.h"
#include "stack/mem/region.h"
#include "stack/transport/cq.h"
#include "stack/transport/limits.h"
#include "stack/transport/receive_queue.h"
#include "stack/transport/send_queue.h"

/* Starts the engines and links unless they run already. A failure is explained on stderr. */
int adapter_start(void);
/* The same for a program that uses verbs or rdma_cm itself. */
int adapter_start_for_verbs(void);
/*
 * Ends it and our threads until the next start, unless such a program, lcores or a DPDK port need
 * them. No stream may be using it.
 */
bool adapter_can_end(void);
void adapter_end(void);
bool adapter_is_running(void);
/* The same, but false in a child that has run no fork handlers, as after vfork(). */
bool adapter_runs_here(void);

/*
 * Runs one round of the inline engine. Returns whether anything arrived or was sent.
 * After a long run of empty rounds it yields the core.
 */
bool adapter_poll(void);

/* Says that this thread stops polling and is about to sleep, so the background takes over now. */
void adapter_rest(void);

/*
 * Sends the posts and ACKs that are still waiting, before the process ends or executes. It is
 * safe in a signal handler and after vfork(), and leaves errno alone.
 */
void adapter_flush(void);
/* The same for a process that may live on. It may allocate, so as to turn nothing away. */
void adapter_flush_and_go_on(void);
/*
 * Until told that no thread will be cancelled, each call switches cancellation off while it holds
 * an engine. Whoever says so must take it back before the first pthread_cancel().
 */
void adapter_expect_cancellation(bool expected);

struct stilling {
	bool control;
	unsigned int engines;
};

/*
 * Around a fork that runs no handlers, so that the child finds none of our threads' locks taken.
 * Both processes make the second call, which does nothing with a zeroed value.
 */
struct stilling adapter_still_threads(void);
void adapter_free_threads(struct stilling stilling);

/* Holds every engine, and keeps the adapter from starting meanwhile. */
void adapter_stop_engines(void);
void adapter_resume_engines(void);
/* Counts the completion queues that want timestamps. */
void adapter_want_exact_clock(int change);

/* A QPN in a block that this process holds: steering to it leads here. After adapter_start(). */
uint32_t adapter_home_qpn(void);

/* Opens the way for MADs to and from a QPN on this host, like peers_dial_both_ways(). */
int adapter_reach(uint32_t home_qpn);
/* Sends MAD_LENGTH bytes from QP1 to QP1. It never waits: -EAGAIN means that the link is full. */
int adapter_send_mad(const struct path *path, const void *mad);
/* See gsi_owner_is_stopped(). */
bool adapter_mad_owner_is_stopped(const void *mad);

/* Memory. */

int pd_create(struct pd **pd);
int pd_destroy(struct pd *pd);
/* Gives back the address space of their keys, once none of them will be used again. */
void pds_abandon(void);
/* Undoes region_create() or window_create(). Once it returns, the memory is never touched. */
int region_destroy(struct region *region);

/* Completion queues. */

int cq_create(struct cq_attributes *attributes, struct cq **cq);
int cq_resize(struct cq *cq, uint32_t *depth);
int cq_destroy(struct cq *cq);

/*
 * Returns up to `capacity` completions, running the engine if there are none. `timestamps_ns` is
 * NULL, or has room for as many.
 */
int cq_poll(struct cq *cq, int capacity, struct ibv_wc *completions, uint64_t *timestamps_ns);

/* Asks for one call of the notifier at the next completion. It implies adapter_rest(). */
void cq_request_notify(struct cq *cq, bool solicited_only);

/* Shared receive queues. Their other calls, and XRC domains, are in receive_queue.h. */

int srq_destroy(struct srq *srq);

/* Queue pairs: RC, UC, UD, XRC_SEND and XRC_RECV. */

int qp_create(struct qp_attributes *attributes, struct qp **qp);
/* Going to RTR may wait for the next hop's address. */
int qp_modify(struct qp *qp, const struct ibv_qp_attr *attributes, int mask);
void qp_query(struct qp *qp, struct ibv_qp_attr *attributes);
uint32_t qp_number(const struct qp *qp);
/* Its completions that were not polled are dropped, and its notifier is not called again. */
int qp_destroy(struct qp *qp);

int qp_post_send(struct qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad);
int qp_post_receive(struct qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **bad);

/* For posting in place: see send_queue.h, and ring after send_queue_commit(). */
struct send_queue *qp_send_queue(struct qp *qp);
int qp_ring_doorbell(struct qp *qp);
/* Opens the link that a datagram will need, so that its post is what fails for want of one. */
int qp_reach(struct qp *qp, const struct path *path, uint32_t qpn);

int qp_attach_multicast(struct qp *qp, const union ibv_gid *group);
int qp_detach_multicast(struct qp *qp, const union ibv_gid *group);
void qp_leave_groups(struct qp *qp);

struct qp_statistics {
	uint64_t packets_resent;
	uint32_t round_trip_ns; /* smoothed; 0 until measured */
	uint32_t round_trip_variation_ns;
	uint32_t window_packets;
	uint32_t packets_in_flight;
};

void qp_read_statistics(struct qp *qp, struct qp_statistics *statistics);
