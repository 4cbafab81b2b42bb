/* SPDX-License-Identifier: BSD-3-Clause */
/* Frees registered blocks in several ways, and prints what their old keys then reach. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <linux/userfaultfd.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <threads.h>
#include <unistd.h>

#include "test/lab/masks.h"

#define MIB ((size_t)1 << 20)
#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ)

static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_mr *landing;
static pthread_barrier_t meeting;
static useconds_t pause_us; /* between a post and the first poll */

static void *need(void *object, const char *what)
{
	if (!object)
		err(1, "%s", what);
	return object;
}

/* The queue pair is its own peer. Its PSNs move on, since its last NAK may still be on the way. */
static void connect_anew(void)
{
	static uint32_t psn;

	psn += 1 << 16;
	struct ibv_qp_attr attributes = {
		.sq_psn = psn,
		.rq_psn = psn,
		.port_num = 1,
		.qp_access_flags = ACCESS,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.timeout = 18,
		.retry_cnt = 7,
		.ah_attr = {.is_global = 1, .port_num = 1, .grh.hop_limit = 1},
	};

	ibv_query_gid(pd->context, 1, 0, &attributes.ah_attr.grh.dgid);
	ibv_modify_qp(qp, &attributes, IBV_QP_STATE);
	while (attributes.qp_state++ < IBV_QPS_RTS)
		if (ibv_modify_qp(qp, &attributes, mask_to_reach(IBV_QPT_RC, attributes.qp_state)))
			err(1, "modify");
}

static void report(const char *what, const struct ibv_mr *mr, size_t offset)
{
	struct ibv_sge sge = {(uintptr_t)landing->addr, 8, landing->lkey};
	struct ibv_send_wr request = {.opcode = IBV_WR_RDMA_READ,
				      .send_flags = IBV_SEND_SIGNALED,
				      .sg_list = &sge,
				      .num_sge = 1,
				      .wr.rdma = {(uintptr_t)mr->addr + offset, mr->rkey}};
	struct ibv_send_wr *bad;
	struct ibv_wc completion;

	if (ibv_post_send(qp, &request, &bad))
		err(1, "post");
	if (pause_us)
		usleep(pause_us);
	while (!ibv_poll_cq(cq, 1, &completion))
		;
	printf("%s: %s\n", what, completion.status ? "refused" : "reached");
	if (completion.status)
		connect_anew();
}

/* The C library's syscall(), which no wrapper sees. */
static long (*bare)(long number, ...);

static void *map_bare(void *address, size_t length, long flags)
{
	return (void *)bare(SYS_mmap, address, length, (long)(PROT_READ | PROT_WRITE),
			    MAP_PRIVATE | MAP_ANONYMOUS | flags, -1L, 0L);
}

/* Only a key's check can then refuse. */
static void refill(const struct ibv_mr *mr, size_t offset)
{
	map_bare((void *)(((uintptr_t)mr->addr + offset) & -(uintptr_t)getpagesize()), 1,
		 MAP_FIXED_NOREPLACE);
}

static void report_refilled(const char *what, const struct ibv_mr *mr, size_t offset)
{
	refill(mr, offset);
	report(what, mr, offset);
}

static struct ibv_mr *registered(void *address, size_t size)
{
	return need(ibv_reg_mr(pd, address, size, ACCESS), "register");
}

static struct ibv_mr *registered_block(size_t size)
{
	return registered(need(malloc(size), "malloc"), size);
}

static void large(void)
{
	struct ibv_mr *mr = registered_block(64 * MIB);

	report("live", mr, MIB);
	free(mr->addr);
	report_refilled("freed", mr, MIB);
}

static void small(void)
{
	struct ibv_mr *mr = registered_block(200);
	uintptr_t address = (uintptr_t)mr->addr;
	void *volatile again;

	free(mr->addr);
	again = malloc(200);
	if ((uintptr_t)again != address)
		errx(1, "the allocator did not keep the block");
	report("handed out again", mr, 0);
	free(again);
}

static void resized(void)
{
	struct ibv_mr *mr = registered_block(64 * MIB);
	volatile size_t too_much = SIZE_MAX / 4;
	void *block = mr->addr;

	if (realloc(block, too_much))
		errx(1, "the allocator has no limit");
	report("not resized", mr, 63 * MIB);
	block = need(realloc(mr->addr, 40 * MIB), "shrink");
	block = need(realloc(block, 50 * MIB), "grow");
	report("head", mr, 40 * MIB - 8);
	report("tail", mr, 41 * MIB);
	refill(mr, 51 * MIB);
	block = need(realloc(block, 100 * MIB), "move");
	report_refilled("moved", mr, 0);
	free(block);
}

/* One region over two blocks at the top of a heap, which shrinks when the upper one is freed. */
static void *trim(void *argument)
{
	void *volatile room = malloc(MIB);
	char *lower = need(malloc(MIB), "malloc");
	char *upper = need(malloc(4 * MIB), "malloc");
	void *volatile again;
	struct ibv_mr *mr;

	/* The stack's own blocks go there, and not on top. */
	free(room);
	mr = need(ibv_reg_mr(pd, lower, upper + 4 * MIB - lower, ACCESS), "register");
	free(upper);
	again = malloc(4 * MIB);
	report("neighbour", mr, MIB - 8);
	report("trimmed", mr, 4 * MIB);
	free(again);
	return argument;
}

static void trimmed(void)
{
	mallopt(M_MMAP_THRESHOLD, 16 * MIB);
	trim(NULL);
}

static void in_thread(void *(*run)(void *argument))
{
	pthread_t thread;

	mallopt(M_MMAP_THRESHOLD, 16 * MIB);
	pthread_create(&thread, NULL, run, NULL);
	pthread_join(thread, NULL);
}

static void trimmed_in_thread(void)
{
	in_thread(trim);
}

/* The heap shrinks only with the small block on top. */
static void *trim_by_small_block(void *argument)
{
	void *volatile room = malloc(MIB);
	char *large_block = need(malloc(4 * MIB), "malloc");
	void *volatile small_block = malloc(2000);
	struct ibv_mr *mr;

	free(room);
	mr = registered(large_block, 4 * MIB);
	free(large_block);
	free(small_block);
	room = malloc(4 * MIB);
	report("trimmed", mr, 3 * MIB);
	free(room);
	return argument;
}

static void trimmed_by_small_block(void)
{
	in_thread(trim_by_small_block);
}

/* The block above keeps the heap from shrinking. */
static void trimmed_in_the_middle(void)
{
	void *volatile above;
	void *volatile again;
	struct ibv_mr *mr;
	char *lower;
	char *middle;

	mallopt(M_MMAP_THRESHOLD, 16 * MIB);
	lower = need(malloc(MIB), "malloc");
	middle = need(malloc(4 * MIB), "malloc");
	above = malloc(MIB);
	mr = registered(lower, middle + 4 * MIB - lower);
	free(middle);
	report("kept", mr, 3 * MIB);
	malloc_trim(0);
	again = malloc(4 * MIB);
	report("neighbour", mr, MIB - 8);
	report("trimmed", mr, 3 * MIB);
	free(again);
	free(above);
}

static void *free_and_wait(void *block)
{
	void *volatile first = malloc(1);

	free(first);
	free(block);
	pthread_barrier_wait(&meeting);
	pthread_barrier_wait(&meeting);
	return NULL;
}

/* The block on top lies in a thread's cache, which the C library empties by itself. */
static void trimmed_as_a_thread_ends(void)
{
	void *volatile room;
	char *large_block;
	char *small_block;
	struct ibv_mr *mr;
	pthread_t thread;

	mallopt(M_MMAP_THRESHOLD, 16 * MIB);
	room = malloc(MIB);
	large_block = need(malloc(4 * MIB), "malloc");
	do
		small_block = malloc(1000);
	while (small_block < large_block);
	free(room);
	mr = registered(large_block, 4 * MIB);
	pthread_barrier_init(&meeting, NULL, 2);
	pthread_create(&thread, NULL, free_and_wait, small_block);
	pthread_barrier_wait(&meeting);
	free(large_block);
	pthread_barrier_wait(&meeting);
	pthread_join(thread, NULL);
	room = malloc(4 * MIB);
	report("trimmed", mr, 3 * MIB);
	free(room);
}

/* Only the stack's own thread is there to answer. A CPU with no keys leaves the pages as they are.
 */
static void protection_key(void)
{
	struct ibv_mr *mr = registered(map_bare(NULL, MIB, 0), MIB);

	pkey_mprotect(mr->addr, MIB, PROT_READ | PROT_WRITE, pkey_alloc(0, 0));
	pause_us = 50000;
	report("keyed", mr, 0);
}

static void replaced(void)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS;
	void *pages = mmap(NULL, MIB, PROT_READ | PROT_WRITE, flags, -1, 0);
	struct ibv_mr *mr = need(ibv_reg_mr(pd, pages, MIB, ACCESS), "register");

	mmap(pages, 1, PROT_READ, flags | MAP_FIXED, -1, 0);
	report("replaced", mr, 0);
	report("rest", mr, MIB - 8);
	mprotect(pages, MIB, PROT_NONE);
	report("protected", mr, MIB - 8);
}

static void unmap_bare(const struct ibv_mr *mr)
{
	char *pages = mr->addr;

	bare(SYS_munmap, pages, MIB);
	report_refilled("unmapped", mr, 0);
	map_bare(pages + MIB, MIB, MAP_FIXED);
	report("replaced", mr, MIB);
	bare(SYS_mremap, pages + 2 * MIB, MIB, MIB, (long)(MREMAP_MAYMOVE | MREMAP_DONTUNMAP), 0L);
	report("moved", mr, 2 * MIB);
	report("rest", mr, 3 * MIB);
}

/* A wrapped call that fails must leave the pages watched. */
static void unwrapped(void)
{
	struct ibv_mr *mr = registered(map_bare(NULL, 4 * MIB, 0), 4 * MIB);

	if (mmap(mr->addr, MIB, PROT_READ, MAP_PRIVATE | MAP_FIXED, -1, 0) != MAP_FAILED ||
	    mremap(mr->addr, 2 * MIB, 3 * MIB, 0) != MAP_FAILED)
		errx(1, "a bad call worked");
	unmap_bare(mr);
}

static void open_queue_pair(void)
{
	struct ibv_qp_init_attr wanted = {.qp_type = IBV_QPT_RC, .cap = {1, 1, 1, 1, 0}};

	wanted.send_cq = wanted.recv_cq = cq =
		need(ibv_create_cq(pd->context, 4, NULL, NULL, 0), "queue");
	qp = need(ibv_create_qp(pd, &wanted), "queue pair");
	connect_anew();
}

static void unwrapped_in_child(void)
{
	struct ibv_mr *mr = registered(map_bare(NULL, 4 * MIB, 0), 4 * MIB);

	fflush(stdout);
	if (!fork()) {
		open_queue_pair();
		unmap_bare(mr);
		exit(0);
	}
	wait(NULL);
	report("parent", mr, 0);
}

static void unwrapped_before_child_attaches(void)
{
	struct ibv_mr *mr = registered(map_bare(NULL, 2 * MIB, 0), 2 * MIB);

	fflush(stdout);
	if (!fork()) {
		map_bare(mr->addr, MIB, MAP_FIXED);
		open_queue_pair();
		report("replaced", mr, 0);
		report("rest", mr, MIB);
		exit(0);
	}
	wait(NULL);
}

static void *register_own_stack(void *argument)
{
	return registered((char *)&argument - MIB, MIB);
}

/* The C library keeps 40 MiB of stacks for later threads. */
static void thread_stack(void)
{
	pthread_attr_t attributes;
	pthread_t thread;
	void *mr;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 64 * MIB);
	pthread_create(&thread, &attributes, register_own_stack, NULL);
	pthread_join(thread, &mr);
	report_refilled("ended", mr, 0);
}

static struct ibv_mr *on_stack;

static void *mark_own_stack(void *how)
{
	volatile char bytes[MIB];

	for (size_t i = 0; i < MIB; i++)
		bytes[i] = 1;
	on_stack = registered((void *)bytes, MIB);
	report("running", on_stack, 0);
	if (how)
		pthread_exit(NULL);
	return NULL;
}

static int mark_c_stack(void *unused)
{
	return !mark_own_stack(unused);
}

/* The key is to reach just the pages that still have their contents. */
static void report_stack(const char *what)
{
	const volatile char *bytes = on_stack->addr;
	size_t kept = 0;

	while (kept < MIB && !bytes[kept])
		kept++;
	report(what, on_stack, kept ? kept - 8 : 0);
	report("top", on_stack, kept);
	ibv_dereg_mr(on_stack);
}

static void kept_stacks(void)
{
	pthread_attr_t attributes;
	pthread_t thread;
	thrd_t c_thread;
	int result;

	pthread_create(&thread, NULL, mark_own_stack, NULL);
	pthread_join(thread, NULL);
	report_stack("returned");
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 2 * MIB);
	pthread_create(&thread, &attributes, mark_own_stack, "exit");
	pthread_join(thread, NULL);
	report_stack("exited");
	thrd_create(&c_thread, mark_c_stack, NULL);
	if (thrd_join(c_thread, &result) != thrd_success || result != 1)
		errx(1, "the thread's result is lost");
	report_stack("C thread");
	pthread_attr_setstack(&attributes, map_bare(NULL, 2 * MIB, 0), 2 * MIB);
	pthread_create(&thread, &attributes, mark_own_stack, NULL);
	pthread_join(thread, NULL);
	report_stack("supplied");
}

static struct ibv_mr *registered_file(int fd, size_t size, int flags, off_t offset)
{
	return registered(mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, offset), size);
}

static int open_file(void)
{
	int fd = memfd_create("registered", 0);

	if (ftruncate(fd, 8 * MIB))
		err(1, "file");
	return fd;
}

static void holes(void)
{
	int punch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
	int fd = open_file();
	struct ibv_mr *mr = registered_file(fd, 8 * MIB, MAP_SHARED, 0);
	struct ibv_mr *alias = registered_file(fd, 2 * MIB, MAP_SHARED, MIB);
	struct ibv_mr *copy = registered_file(fd, 8 * MIB, MAP_PRIVATE, 0);
	struct ibv_mr *other = registered_file(open_file(), 8 * MIB, MAP_SHARED, 0);

	if (!fallocate(fd, FALLOC_FL_PUNCH_HOLE, 0, MIB) || fallocate(fd, 0, 0, MIB) ||
	    fallocate(fd, punch, 2 * MIB - 1, MIB + 2) ||
	    syscall(SYS_fallocate, fd, punch, 4 * MIB, MIB))
		err(1, "fallocate");
	report("not punched", mr, 0);
	report("edge", mr, 2 * MIB - 8);
	report("edge", mr, 3 * MIB);
	report("hole", mr, 2 * MIB);
	report("hole", mr, 3 * MIB - 8);
	report("hole", mr, 4 * MIB);
	report("edge", alias, MIB - 8);
	report("hole", alias, MIB);
	report("private", copy, 2 * MIB);
	report("other file", other, 2 * MIB);
	report("new key", registered(mr->addr, 8 * MIB), 2 * MIB);
}

static void regrown(void)
{
	int fd = open_file();
	struct ibv_mr *mr = registered_file(fd, 8 * MIB, MAP_SHARED, 0);
	struct ibv_mr *copy = registered_file(fd, 8 * MIB, MAP_PRIVATE, 0);
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	for (size_t way = 0, size = 7 * MIB + 1; way < 4; way++, size -= MIB) {
		long failed = way == 0	 ? ftruncate(fd, (off_t)size)
			      : way == 1 ? truncate(path, (off_t)size)
			      : way == 2 ? syscall(SYS_ftruncate, fd, size)
					 : syscall(SYS_truncate, path, size);

		if (failed || ftruncate(fd, 8 * MIB))
			err(1, "truncate");
		report("edge", mr, size);
		report("cut", mr, size - 1 + getpagesize());
		report("cut", copy, size - 1 + getpagesize());
	}
}

static void library(void)
{
	void *handle = need(dlopen(getenv("PLUGIN"), RTLD_NOW), "dlopen");
	struct ibv_mr *mr = registered(need(dlsym(handle, "buffer"), "dlsym"), MIB);

	report("open", mr, MIB / 2);
	dlclose(handle);
	report_refilled("closed", mr, MIB / 2);
}

static void *reuse_addresses(void *argument)
{
	static pthread_mutex_t one_queue_pair = PTHREAD_MUTEX_INITIALIZER;

	for (int round = 0; round < 300; round++) {
		void *pages = map_bare(NULL, MIB, 0);
		struct ibv_mr *mr = registered(pages, MIB);

		pthread_mutex_lock(&one_queue_pair);
		report("reused", mr, 0);
		pthread_mutex_unlock(&one_queue_pair);
		ibv_dereg_mr(mr);
		bare(SYS_munmap, pages, MIB);
	}
	return argument;
}

/* One thread's unmap must not cost another the region that it then makes at those addresses. */
static void reused(void)
{
	pthread_t threads[4];

	for (size_t i = 0; i < 4; i++)
		pthread_create(&threads[i], NULL, reuse_addresses, NULL);
	for (size_t i = 0; i < 4; i++)
		pthread_join(threads[i], NULL);
}

static void own_userfaultfd(void)
{
	struct ibv_mr *mr = registered(map_bare(NULL, MIB, 0), MIB);
	struct uffdio_register range = {.range = {(uintptr_t)mr->addr, MIB},
					.mode = UFFDIO_REGISTER_MODE_WP};
	int fd = (int)syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);

	if (ioctl(fd, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) ||
	    ioctl(fd, UFFDIO_REGISTER, &range))
		err(1, "userfaultfd");
	report("watched", mr, 0);
	munmap(mr->addr, MIB);
	report_refilled("unmapped", mr, 0);
}

int main(int count, char **words)
{
	void *c_library = dlopen("libc.so.6", RTLD_LAZY);
	__typeof__(&dlsym) find;
	static const struct {
		const char *name;
		void (*run)(void);
	} stories[] = {{"large", large},
		       {"small", small},
		       {"resized", resized},
		       {"trimmed", trimmed},
		       {"trimmed_in_thread", trimmed_in_thread},
		       {"trimmed_by_small_block", trimmed_by_small_block},
		       {"trimmed_as_a_thread_ends", trimmed_as_a_thread_ends},
		       {"trimmed_in_the_middle", trimmed_in_the_middle},
		       {"protection_key", protection_key},
		       {"replaced", replaced},
		       {"unwrapped", unwrapped},
		       {"unwrapped_in_child", unwrapped_in_child},
		       {"unwrapped_before_child_attaches", unwrapped_before_child_attaches},
		       {"thread_stack", thread_stack},
		       {"kept_stacks", kept_stacks},
		       {"holes", holes},
		       {"regrown", regrown},
		       {"library", library},
		       {"reused", reused},
		       {"own_userfaultfd", own_userfaultfd}};
	struct ibv_context *context = need(ibv_open_device(*ibv_get_device_list(NULL)), "open");

	/* A look-up that was seen would have the function diverted. */
	find = need(dlsym(c_library, "dlsym"), "dlsym");
	bare = need(find(c_library, "syscall"), "syscall");
	pd = need(ibv_alloc_pd(context), "domain");
	open_queue_pair();
	landing = registered_block(8);
	report("start", landing, 0);
	for (int word = 1; word < count; word++)
		for (size_t i = 0; i < sizeof(stories) / sizeof(*stories); i++)
			if (!strcmp(words[word], stories[i].name))
				stories[i].run();
	return 0;
}
