/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/sdp/hub.h"

#include <pthread.h>
#include <sys/eventfd.h>

#include "stack/base/clock.h"
#include "stack/base/reactor.h"
#include "stack/transport/cq.h"

/* Past this, credits are promises: a burst that finds no buffer is retried by the transport. */
#define POSTED_MAX 256
#define POSTED_MIN (SDP_BUFFERS + 1)
#define CALM_MESSAGES 4096
#define BUCKETS 4096
#define BATCH 32
#define TURNS_YIELDED 100
#define WAKES_DEFERRED 16

static void serve_in_background(struct task *task);

THREAD_LOCAL bool hub_gives_way;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct task background = {.run = serve_in_background};
static struct list touched = LIST_INITIALIZER(touched);
static atomic_bool news;
static atomic_uint attendants;
static atomic_uint others_waiting;
static atomic_int sentry = -1;
static atomic_uint waking;

static THREAD_LOCAL struct {
	unsigned int count;
	int fds[WAKES_DEFERRED];
} owed;

static struct {
	struct pd *pd;
	struct region *memory;
	struct cq *cq;
	struct srq *srq;
	uint32_t cq_depth;
	uint32_t posted;
	uint32_t wanted;
	uint32_t calm; /* long messages since the queue ran empty */
	uint32_t members;
	struct member *buckets[BUCKETS];
} hub;

/* A mutex is unfair, and threads that move bulk would keep all others out for long. */
void hub_lock(void)
{
	int turns = hub_gives_way ? TURNS_YIELDED : 0;

	while (unlikely(load_relaxed(&others_waiting)) && turns--)
		sched_yield();
	if (likely(!pthread_mutex_trylock(&lock)))
		return;
	others_waiting += !hub_gives_way;
	pthread_mutex_lock(&lock);
	others_waiting -= !hub_gives_way;
}

void hub_unlock(void)
{
	hub_serve();
	pthread_mutex_unlock(&lock);
	while (unlikely(owed.count)) {
		eventfd_write(owed.fds[--owed.count], 1);
		waking--;
	}
}

/* A thread that was woken now would often take this one's core, only to wait for the lock. */
void hub_wake(int fd)
{
	if (owed.count == WAKES_DEFERRED) {
		eventfd_write(fd, 1);
		return;
	}
	waking++;
	owed.fds[owed.count++] = fd;
}

static void serve_in_background(struct task *task UNUSED)
{
	hub_lock();
	hub_unlock();
}

/* Sequentially consistent, with hub_leave(): one of the two sees what the other wrote. */
static void on_completion(void *context UNUSED)
{
	int fd;

	if (atomic_exchange(&news, true) || atomic_load(&attendants))
		return;
	waking++;
	fd = atomic_load(&sentry);
	if (fd >= 0)
		eventfd_write(fd, 1);
	else
		reactor_schedule(&background, 0);
	waking--;
}

void hub_attend(void)
{
	atomic_fetch_add(&attendants, 1);
}

void hub_leave(void)
{
	if (atomic_fetch_sub(&attendants, 1) == 1 && unlikely(atomic_load(&news))) {
		hub_lock();
		hub_unlock();
	}
}

bool hub_has_news(void)
{
	return load_relaxed(&news);
}

bool hub_is_unused(void)
{
	return !hub.members && !attendants && !waking;
}

bool hub_has_work(void)
{
	return !list_empty(&touched);
}

void hub_set_sentry(int fd)
{
	atomic_store(&sentry, fd);
}

bool hub_is_waking(void)
{
	return waking;
}

static struct member **bucket_of(uint32_t qpn)
{
	return &hub.buckets[qpn % BUCKETS];
}

static void post_buffers(void)
{
	while (hub.posted < hub.wanted) {
		struct chunk *chunk = chunk_take(CHUNK_LARGE);
		struct ibv_sge sge = {.length = CHUNK_LARGE, .lkey = hub_local_key()};
		struct ibv_recv_wr request = {
			.wr_id = (uintptr_t)chunk, .sg_list = &sge, .num_sge = 1};
		struct ibv_recv_wr *bad;

		if (chunk)
			sge.addr = (uintptr_t)chunk->bytes;
		if (!chunk || srq_post(hub.srq, &request, &bad)) {
			chunk_release(chunk);
			reactor_schedule(&background, clock_now_ns() + 10 * MILLISECOND);
			atomic_store(&news, true);
			return;
		}
		hub.posted++;
	}
}

static void want_more(uint32_t count)
{
	hub.wanted = MIN(hub.wanted + count, MIN(hub.members * POSTED_MIN, POSTED_MAX));
}

/*
 * Buffers are used in turn, so bulk is fastest with few enough to stay in the cache. Short messages
 * come many at a time, and need as many as their senders have credits.
 */
static void resize_queue(uint32_t length)
{
	if (!hub.posted) {
		want_more(POSTED_MIN);
		hub.calm = 0;
	} else if (length < CHUNK_LARGE / 4) {
		want_more(2);
	} else if (++hub.calm > CALM_MESSAGES && hub.wanted > POSTED_MIN) {
		hub.wanted--;
	}
}

static void dispatch(const struct ibv_wc *completion)
{
	struct member *member = *bucket_of(completion->qp_num);
	struct chunk *message = NULL;

	if (completion->wr_id) {
		message = (struct chunk *)(uintptr_t)completion->wr_id;
		message->end = completion->byte_len;
		hub.posted--;
		resize_queue(message->end);
	}
	while (member && member->qpn != completion->qp_num)
		member = member->next_in_bucket;
	if (likely(member))
		member->completed(member, completion, message);
	else
		chunk_release(message);
}

void hub_collect(void)
{
	struct ibv_wc completions[BATCH];
	int count;

	if (!hub.srq)
		return;
	/* An exchange, so that the queue is read after it. */
	atomic_exchange(&news, false);
	do {
		count = cq_take(hub.cq, BATCH, completions, NULL);
		for (int i = 0; i < count; i++)
			dispatch(&completions[i]);
	} while (count == BATCH);
	post_buffers();
}

bool hub_poll(void)
{
	return hub.members && adapter_poll();
}

void hub_serve(void)
{
	if (hub_has_news())
		hub_collect();
	while (!list_empty(&touched)) {
		struct member *member = container_of(touched.next, struct member, touched);

		list_remove(&member->touched);
		member->run(member);
	}
}

void hub_touch(struct member *member)
{
	if (!list_linked(&member->touched))
		list_append(&touched, &member->touched);
}

/* What a failure leaves is kept for the next try. */
static int start(void)
{
	struct region_layout everything = {
		.length = UINT64_MAX,
		.access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND,
	};
	struct cq_attributes cq = {
		.depth = 2 * POSTED_MAX,
		.notify_always = true,
		.notifier = {.completion = on_completion},
	};
	struct srq_attributes srq = {.capacity = {.max_wr = POSTED_MAX, .max_sge = 1}};
	int error = adapter_start();

	if (!error && !hub.pd)
		error = pd_create(&hub.pd);
	if (!error && !hub.memory)
		error = region_create(hub.pd, &everything, &hub.memory);
	if (!error && !hub.cq)
		error = cq_create(&cq, &hub.cq);
	hub.cq_depth = cq.depth;
	srq.pd = hub.pd;
	return error ? error : srq_create(&srq, &hub.srq);
}

static int make_room_for_completions(void)
{
	uint32_t depth = 2 * hub.cq_depth;
	int error;

	if (POSTED_MAX + (hub.members + 1) * HUB_SEND_DEPTH <= hub.cq_depth)
		return 0;
	error = cq_resize(hub.cq, &depth);
	if (!error)
		hub.cq_depth = depth;
	return error;
}

int hub_join(struct member *member, uint64_t patience_ns)
{
	int error = hub.srq ? make_room_for_completions() : start();
	struct qp_attributes attributes = {
		.type = IBV_QPT_RC,
		.pd = hub.pd,
		.send_cq = hub.cq,
		.receive_cq = hub.cq,
		.srq = hub.srq,
		.capacity = {.max_send_wr = HUB_SEND_DEPTH,
			     .max_send_sge = 2,
			     .max_inline_data = HUB_INLINE_MAX},
		.signal_all = true,
		.patience_ns = patience_ns,
	};
	struct qp *qp;

	if (!error)
		error = qp_create(&attributes, &qp);
	if (error)
		return error;
	member->qp = qp;
	member->qpn = qp_number(member->qp);
	member->next_in_bucket = *bucket_of(member->qpn);
	*bucket_of(member->qpn) = member;
	hub.members++;
	want_more(POSTED_MIN);
	post_buffers();
	return 0;
}

void hub_part(struct member *member)
{
	struct member **link = bucket_of(member->qpn);

	if (!member->qp)
		return;
	/* Destroying it would drop its completions, and the shared buffers that they name. */
	qp_modify(member->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
	hub_collect();
	qp_destroy(member->qp);
	member->qp = NULL;
	while (*link != member)
		link = &(*link)->next_in_bucket;
	*link = member->next_in_bucket;
	hub.members--;
}

uint32_t hub_local_key(void)
{
	return load_relaxed(&hub.memory->key);
}

/* The parent's queues are left as they are: touching them would only copy their pages. */
void hub_forget(void)
{
	if (hub.pd)
		memset(&hub, 0, sizeof(hub));
	list_init(&touched);
	atomic_store(&news, false);
	atomic_store(&attendants, 0);
	atomic_store(&others_waiting, 0);
	atomic_store(&sentry, -1);
	atomic_store(&waking, 0);
	owed.count = 0;
}
