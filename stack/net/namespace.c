/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/net/namespace.h"

#include <semaphore.h>
#include <string.h>
#include <sys/socket.h>

#include "stack/base/descriptor.h"
#include "stack/base/fork.h"
#include "stack/base/log.h"
#include "stack/base/next.h"
#include "stack/base/thread.h"

struct socket_order {
	int family;
	int type;
	int protocol;
	int result;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool has_maker;
static struct socket_order order;
static sem_t ordered;
static sem_t made;

/* With --sdp, this library's socket() would take it for one of the program's. */
static int make(int family, int type, int protocol)
{
	int fd = NEXT(socket)(family, type | SOCK_CLOEXEC, protocol);

	return fd < 0 ? -errno : fd;
}

/* It is not the control thread, which may be waiting for a lock that the caller holds. */
static void make_to_order(void *argument UNUSED)
{
	for (;;) {
		TEMP_FAILURE_RETRY(sem_wait(&ordered));
		order.result = make(order.family, order.type, order.protocol);
		sem_post(&made);
	}
}

static int have_made(int family, int type, int protocol)
{
	int cancel_state;
	int result;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&lock);
	order = (struct socket_order){.family = family, .type = type, .protocol = protocol};
	sem_post(&ordered);
	TEMP_FAILURE_RETRY(sem_wait(&made));
	result = order.result;
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(cancel_state, NULL);
	return result;
}

int namespace_socket(int family, int type, int protocol)
{
	int fd = (has_maker ? have_made : make)(family, type, protocol);

	return fd < 0 ? fd : descriptor_keep(fd);
}

void namespace_expect_move(void)
{
	int error = 0;

	pthread_mutex_lock(&lock);
	if (!has_maker) {
		sem_init(&ordered, 0, 0);
		sem_init(&made, 0, 0);
		error = thread_start(THREAD_NAME_PREFIX "sockets", THREAD_SLEEPS, make_to_order,
				     NULL);
		has_maker = !error;
	}
	pthread_mutex_unlock(&lock);
	if (error)
		log_error(
			"new connections may fail, since no thread can stay in the adapter's network namespace: %s. Check `ulimit -u`.",
			strerror(-error));
}

static void in_child(void)
{
	pthread_mutex_init(&lock, NULL);
	has_maker = false;
}

CONSTRUCTOR(RANK_NET) static void follow_forks(void)
{
	pthread_atfork(NULL, NULL, in_child);
}
