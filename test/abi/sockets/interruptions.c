/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Streams that move under hard conditions: on a small stack, in a signal handler that breaks into
 * malloc(), after calls that never returned, and in many threads. Each case has its own child.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <linux/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : err(EXIT_FAILURE, "line %d", __LINE__))
#define QUEUED_SIGNALS 1000
#define MASKED_WAITS 300
#define FLOWS 8
#define FLOW_STEP (4 << 20)
#define FLOW_CALL (128 << 10)

static int client;
static int server;
static sigjmp_buf escape;
static pthread_t main_thread;
static atomic_int handled;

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

/* Returns whether the byte went as it should in the end: by SDP, if that is on. */
static bool pass_a_byte(void)
{
	struct tcp_info before;
	struct tcp_info after;
	char byte = 'a';

	CHECK(!getsockopt(server, IPPROTO_TCP, TCP_INFO, &before, &(socklen_t){sizeof(before)}));
	CHECK(write(client, &byte, 1) == 1 && read(server, &byte, 1) == 1 && byte == 'a');
	CHECK(!getsockopt(server, IPPROTO_TCP, TCP_INFO, &after, &(socklen_t){sizeof(after)}));
	return after.tcpi_bytes_received == before.tcpi_bytes_received || !getenv("UROCE_SDP");
}

static void *warm(void *argument)
{
	while (!pass_a_byte())
		continue;
	return argument;
}

static void small_stack(void)
{
	pthread_attr_t attributes;
	pthread_t thread;

	CHECK(!pthread_attr_init(&attributes));
	CHECK(!pthread_attr_setstacksize(&attributes, (size_t)PTHREAD_STACK_MIN));
	CHECK(!pthread_create(&thread, &attributes, warm, NULL) && !pthread_join(thread, NULL));
}

static void use_and_close(int number)
{
	if (number != SIGUSR1 || !pass_a_byte())
		return;
	CHECK(!close(client) && !close(server));
	if (++handled == 5)
		_exit(EXIT_SUCCESS);
	connect_ends();
}

static void *keep_signalling(void *pause_us)
{
	while (!pthread_kill(main_thread, SIGUSR1))
		usleep(*(useconds_t *)pause_us);
	return NULL;
}

static void handler_breaks_into_the_allocator(void)
{
	useconds_t pause_us = 20;
	void *volatile blocks[16];
	pthread_t thread;

	CHECK(!sigaction(SIGUSR1, &(struct sigaction){.sa_handler = use_and_close}, NULL));
	CHECK(!pthread_create(&thread, NULL, keep_signalling, &pause_us));
	for (;;) {
		for (size_t i = 0; i < 16; i++)
			blocks[i] = malloc(2000 + 3000 * i);
		for (size_t i = 0; i < 16; i++)
			free(blocks[i]);
	}
}

static void *wait_for_ever(void *polls)
{
	char byte;

	errx(EXIT_FAILURE, "a wait gave %zd",
	     polls ? poll(&(struct pollfd){server, POLLIN, 0}, 1, -1) : read(server, &byte, 1));
}

static void jump_away(int number)
{
	siglongjmp(escape, number);
}

static void *signal_soon(void *argument)
{
	usleep(10000);
	CHECK(!pthread_kill(main_thread, SIGUSR1));
	return argument;
}

static void abandon_waits(void *polls)
{
	pthread_t thread;

	CHECK(!pthread_create(&thread, NULL, wait_for_ever, polls));
	usleep(10000);
	CHECK(!pthread_cancel(thread) && !pthread_join(thread, NULL));
	CHECK(signal(SIGUSR1, jump_away) != SIG_ERR);
	if (!sigsetjmp(escape, 1)) {
		CHECK(!pthread_create(&thread, NULL, signal_soon, NULL));
		wait_for_ever(polls);
	}
}

static void abandoned_waits(void)
{
	abandon_waits(NULL);
	abandon_waits(&server);
	warm(NULL);
}

static void count(int number)
{
	handled += number == SIGUSR1;
}

static void signal_ends_a_read(void)
{
	static useconds_t pause_us = 50000;
	pthread_t thread;
	char byte;

	warm(NULL);
	CHECK(!sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count}, NULL));
	CHECK(!pthread_create(&thread, NULL, keep_signalling, &pause_us));
	CHECK(read(server, &byte, 1) < 0 && errno == EINTR && handled);
}

static void note_number(int number)
{
	handled = number;
}

static void *keep_queueing(void *number)
{
	do
		usleep(10000);
	while (!pthread_sigqueue(main_thread, *(int *)number, (union sigval){0}));
	return NULL;
}

static void sent_faults_end_a_read(void)
{
	static int numbers[] = {SIGABRT, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
	pthread_t thread;
	char byte;

	warm(NULL);
	for (size_t i = 0; i < sizeof(numbers) / sizeof(*numbers); i++) {
		CHECK(!sigaction(numbers[i], &(struct sigaction){.sa_handler = note_number}, NULL));
		CHECK(!pthread_create(&thread, NULL, keep_queueing, &numbers[i]));
		CHECK(read(server, &byte, 1) < 0 && errno == EINTR && handled == numbers[i]);
		CHECK(!pthread_cancel(thread) && !pthread_join(thread, NULL));
	}
}

static void *answer_and_signal(void *argument)
{
	char byte;

	while (read(client, &byte, 1) == 1) {
		usleep(100);
		CHECK(write(client, &byte, 1) == 1 && !pthread_kill(main_thread, byte));
	}
	return argument;
}

static void only_an_interrupted_wait_runs_a_handler(void)
{
	pthread_t thread;
	sigset_t blocked;
	sigset_t open;

	warm(NULL);
	CHECK(signal(SIGUSR1, note_number) != SIG_ERR && signal(SIGRTMIN, note_number) != SIG_ERR);
	CHECK(!sigemptyset(&blocked) && !sigaddset(&blocked, SIGUSR1));
	CHECK(!sigaddset(&blocked, SIGRTMIN) && !sigprocmask(SIG_BLOCK, &blocked, &open));
	CHECK(!pthread_create(&thread, NULL, answer_and_signal, NULL));
	for (int round = 0; round < MASKED_WAITS; round++) {
		char byte = (char)(round % 2 ? SIGUSR1 : SIGRTMIN);

		CHECK(write(server, &byte, 1) == 1);
		/* One wait gives the answer and one the signal, in either order. */
		for (int waits = 0; waits < 2; waits++) {
			int ready;

			handled = 0;
			ready = ppoll(&(struct pollfd){server, POLLIN, 0}, 1, NULL, &open);
			CHECK(ready < 0 ? handled == byte
					: !handled && read(server, &byte, 1) == 1);
		}
	}
}

static void count_in_order(int number, siginfo_t *info, void *context)
{
	CHECK(number == SIGRTMIN && context && info->si_value.sival_int == handled++);
}

static void *queue_signals(void *argument)
{
	for (int i = 0; i < QUEUED_SIGNALS; i++) {
		CHECK(!pthread_sigqueue(main_thread, SIGRTMIN, (union sigval){.sival_int = i}));
		if (i % 5 == 0)
			usleep(50);
	}
	CHECK(write(client, "", 1) == 1);
	return argument;
}

static void real_time_signals_keep_their_order(void)
{
	struct sigaction action = {.sa_sigaction = count_in_order,
				   .sa_flags = SA_SIGINFO | SA_RESTART};
	pthread_t thread;
	char byte;

	warm(NULL);
	CHECK(!sigaction(SIGRTMIN, &action, NULL));
	CHECK(!pthread_create(&thread, NULL, queue_signals, NULL));
	CHECK(read(server, &byte, 1) == 1 && !pthread_join(thread, NULL));
	CHECK(handled == QUEUED_SIGNALS);
}

static atomic_int stopped;

static void stop_for_collector(int number)
{
	int before = handled;

	for (stopped++; number == SIGUSR1 && handled == before;)
		poll(NULL, 0, 1);
}

/* fork() waits for the lock of the list of files, which fflush() keeps while it writes. */
static ssize_t stop_in_flush(void *collector, const char *bytes, size_t length)
{
	CHECK(collector == &stopped && bytes && !raise(SIGUSR1));
	return (ssize_t)length;
}

static void *flush_all(void *argument)
{
	FILE *file = fopencookie(&stopped, "w", (cookie_io_functions_t){.write = stop_in_flush});

	CHECK(file && fputc('a', file) == 'a' && !fflush(NULL) && !fclose(file));
	return argument;
}

static void *collect(void *argument)
{
	usleep(100000);
	CHECK(!pthread_kill(main_thread, SIGUSR1));
	while (stopped < 2)
		usleep(1000);
	handled++;
	return argument;
}

static void collector_stops_a_fork_that_waits_for_a_stopped_thread(void)
{
	pthread_t threads[2];
	int status;

	warm(NULL);
	CHECK(signal(SIGUSR1, stop_for_collector) != SIG_ERR);
	CHECK(!pthread_create(&threads[0], NULL, flush_all, NULL));
	while (!stopped)
		usleep(1000);
	CHECK(!pthread_create(&threads[1], NULL, collect, NULL));
	if (!fork())
		_exit(EXIT_SUCCESS);
	CHECK(wait(&status) > 0 && !status);
	CHECK(!pthread_join(threads[0], NULL) && !pthread_join(threads[1], NULL));
	warm(NULL);
}

struct flow_end {
	pthread_t thread;
	int fd;
	bool reads;
	char *bytes;
	size_t length;
};

static void *stream(void *argument)
{
	struct flow_end *end = argument;
	ssize_t moved;

	for (size_t done = 0; done < end->length; done += (size_t)moved) {
		size_t step = MIN(end->length - done, FLOW_CALL);

		moved = end->reads ? read(end->fd, end->bytes + done, step)
				   : write(end->fd, end->bytes + done, step);
		CHECK(moved > 0);
	}
	return NULL;
}

/* Each flow is longer than the last, and its threads just end while the others still stream. */
static void streaming_threads_leave_one_by_one(void)
{
	struct flow_end ends[FLOWS][2];
	char *noise = malloc((size_t)FLOWS * FLOW_STEP);

	arc4random_buf(noise, FLOW_STEP + 1);
	for (size_t i = FLOW_STEP + 1; i < (size_t)FLOWS * FLOW_STEP; i++)
		noise[i] = noise[i - FLOW_STEP - 1];
	for (size_t i = 0; i < FLOWS; i++) {
		size_t length = (i + 1) * FLOW_STEP;

		connect_ends();
		warm(NULL);
		ends[i][0] = (struct flow_end){0, client, false, noise, length};
		ends[i][1] = (struct flow_end){0, server, true, malloc(length), length};
	}
	for (size_t i = 0; i < FLOWS; i++)
		for (struct flow_end *end = ends[i]; end < ends[i] + 2; end++)
			CHECK(!pthread_create(&end->thread, NULL, stream, end));
	for (size_t i = 0; i < FLOWS; i++)
		CHECK(!pthread_join(ends[i][0].thread, NULL) &&
		      !pthread_join(ends[i][1].thread, NULL) &&
		      !memcmp(ends[i][1].bytes, noise, ends[i][1].length));
}

static void run(void (*work)(void), const char *name)
{
	int status;

	if (!fork()) {
		alarm(20);
		main_thread = pthread_self();
		connect_ends();
		work();
		_exit(EXIT_SUCCESS);
	}
	if (wait(&status) < 0 || status)
		errx(EXIT_FAILURE, "%s ended with status %#x", name, status);
}

#define RUN(work) run(work, #work)

/* With an argument, it runs only the case that valgrind is fast enough for. */
int main(int argument_count, char **arguments __attribute__((unused)))
{
	RUN(signal_ends_a_read);
	if (argument_count > 1)
		return EXIT_SUCCESS;
	RUN(small_stack);
	RUN(handler_breaks_into_the_allocator);
	RUN(abandoned_waits);
	RUN(sent_faults_end_a_read);
	RUN(only_an_interrupted_wait_runs_a_handler);
	RUN(real_time_signals_keep_their_order);
	RUN(collector_stops_a_fork_that_waits_for_a_stopped_thread);
	RUN(streaming_threads_leave_one_by_one);
	return EXIT_SUCCESS;
}
