/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What only C can do to a socket call: use the socket from a signal handler, jump out of one, and
 * cancel the thread. It also makes the calls that _FORTIFY_SOURCE and Python's wrappers hide.
 */
#undef _FORTIFY_SOURCE
#define _FORTIFY_SOURCE 2
#include <arpa/inet.h>
#include <err.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : err(EXIT_FAILURE, "line %d", __LINE__))

static int client;
static int server;
static sigjmp_buf escape;
static volatile sig_atomic_t handled;

static void connect_ends(void)
{
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	struct sockaddr *any = (struct sockaddr *)&address;
	socklen_t length = sizeof(address);
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	client = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(listener >= 0 && client >= 0 && !bind(listener, any, length) && !listen(listener, 1));
	CHECK(!getsockname(listener, any, &length) && !connect(client, any, length));
	server = accept(listener, NULL, NULL);
	CHECK(server >= 0 && !close(listener));
}

static void set_timer(long first_us, long period_us)
{
	setitimer(ITIMER_REAL, &(struct itimerval){{0, period_us}, {0, first_us}}, NULL);
}

static void write_a_byte(int number)
{
	char byte = (char)number;

	handled += write(client, &byte, 1) == 1;
}

static void handler_uses_the_socket(void)
{
	int from_handler = 0;
	char byte;

	CHECK(signal(SIGALRM, write_a_byte) == SIG_DFL);
	set_timer(100, 100);
	while (from_handler < 200) {
		CHECK(write(client, "", 1) == 1);
		do {
			CHECK(read(server, &byte, 1) == 1);
			from_handler += byte == SIGALRM;
		} while (byte);
	}
	set_timer(0, 0);
	for (; from_handler < handled; from_handler++)
		CHECK(read(server, &byte, 1) == 1 && byte == SIGALRM);
	CHECK(signal(SIGALRM, SIG_DFL) == write_a_byte);
}

static void jump_away(int number)
{
	siglongjmp(escape, number);
}

static void handler_jumps_away(void)
{
	struct sigaction once = {.sa_handler = jump_away, .sa_flags = (int)SA_RESETHAND};
	struct sigaction previous;
	char byte;

	for (volatile long delay_us = 10; delay_us < 3000; delay_us = delay_us * 5 / 4) {
		CHECK(!sigaction(SIGALRM, &once, &previous) && previous.sa_handler == SIG_DFL);
		if (!sigsetjmp(escape, 1)) {
			set_timer(delay_us, 0);
			errx(EXIT_FAILURE, "read gave %zd", read(server, &byte, 1));
		}
	}
}

static void *read_for_ever(void *argument)
{
	char byte;

	CHECK(read(server, &byte, 1) < 0);
	return argument;
}

static void thread_is_cancelled(void)
{
	for (useconds_t delay_us = 0; delay_us < 3000; delay_us += 500) {
		pthread_t thread;
		void *result;

		CHECK(!pthread_create(&thread, NULL, read_for_ever, NULL));
		usleep(delay_us);
		CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result));
		CHECK(result == PTHREAD_CANCELED);
	}
}

static void rarer_calls(void)
{
	volatile size_t one = 1;
	char bytes[8] = "abcdef";
	struct iovec parts[] = {{bytes, 2}, {bytes + 2, 3}};
	struct mmsghdr messages[] = {{.msg_hdr = {.msg_iov = &parts[0], .msg_iovlen = 1}},
				     {.msg_hdr = {.msg_iov = &parts[1], .msg_iovlen = 1}}};
	struct pollfd entry = {.fd = server, .events = POLLIN};

	CHECK(sendmmsg(client, messages, 2, 0) == 2 && pwritev2(client, parts, 2, -1, 0) == 5);
	CHECK(poll(&entry, one, -1) == 1 && ppoll(&entry, one, NULL, NULL) == 1);
	CHECK(read(server, bytes, one) == 1 && recv(server, bytes + 1, one, 0) == 1);
	CHECK(recvfrom(server, bytes + 2, one, 0, NULL, NULL) == 1 && !memcmp(bytes, "abc", 3));
	CHECK(preadv2(server, parts, 1, -1, 0) == 2 && !memcmp(bytes, "de", 2));
	CHECK(recvmmsg(server, messages, 2, MSG_WAITALL, NULL) == 2 && !memcmp(bytes, "abcde", 5));
}

int main(void)
{
	char byte;

	connect_ends();
	handler_uses_the_socket();
	handler_jumps_away();
	thread_is_cancelled();
	rarer_calls();
	/* No abandoned call still holds the socket open. */
	CHECK(!close(server) && read(client, &byte, 1) == 0);
	return EXIT_SUCCESS;
}
