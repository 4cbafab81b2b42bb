/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * `soak SECONDS [ADDRESS HOST ADDRESS]`, on the stack. Its workers connect to each other, while it
 * stops and kills them at random. No connection between live workers may break. The first is only
 * ever stopped, and must end with no more memory or descriptors than it began with.
 *
 * On one host, they suffer every kind of fault. Or they are spread over this host and another,
 * given as its network namespace, and the two addresses are those of the hosts' ports.
 */
#include "test/endurance/soak.h"

#include <arpa/inet.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "stack/base/compiler.h"
#include "stack/base/random.h"
#include "test/endurance/partner.h"

/* However slow the machine, it does this much. */
#define KILLS_MIN 4
#define CONNECTIONS_MIN 150

struct board *board;
unsigned int host_count = 1;
in_addr_t host_addresses[2];
static const char *second_host;

static pid_t workers[WORKERS];
static uint64_t dice = 1;

static void spawn(unsigned int number)
{
	static const char *const faults[] = {
		"loss=1%,reorder=1%,duplicate=1%,corrupt=0.5%,ecn=1%",
		NULL,
		"loss=5%",
		"reorder=5%,duplicate=5%,delay=300us",
		"loss=0.5%,reorder=0.5%,duplicate=0.5%,corrupt=2%,delay=50us",
	};
	const char *fault = faults[number ? random_below(&dice, ARRAY_SIZE(faults)) : 0];
	uint64_t seed = random_next(&dice);
	char text[128];

	workers[number] = fork();
	insist(workers[number] >= 0);
	if (workers[number])
		return;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (number % host_count)
		enter_host(second_host);
	if (fault && !second_host) {
		snprintf(text, sizeof(text), "%s,seed=%u", fault, (unsigned int)seed);
		setenv("UROCE_FAULT", text, true);
	}
	if (number && seed % 4 == 0)
		setenv("UROCE_RECOVERY", "go-back-n", true);
	worker_run(number, seed);
	exit(EXIT_SUCCESS);
}

static void look_after_workers(double since)
{
	int status;

	if (waitpid(-1, &status, WNOHANG) > 0)
		fail("a worker has ended, with status %#x", status);
	if (seconds_now() > since + 2 * DEADLINE_SECONDS)
		fail("a worker makes no progress");
	usleep(2000);
}

static void await_progress(void)
{
	double since = seconds_now();

	for (unsigned int number = 0; number < WORKERS; number++)
		for (unsigned long before = board->batches[number];
		     board->batches[number] < before + 10;)
			look_after_workers(since);
}

static void kill_worker(unsigned int number)
{
	int status;

	board->lives[number]++;
	board->kills++;
	kill(workers[number], SIGKILL);
	insist(waitpid(workers[number], &status, 0) > 0 && WTERMSIG(status) == SIGKILL);
}

/* Stops a worker, kills one, or does both. Across a port, a long stop would be taken for a death.
 */
static void disturb(void)
{
	unsigned int stopped = random_below(&dice, WORKERS);
	unsigned int killed = 1 + random_below(&dice, WORKERS - 1);
	unsigned int choice = 1 + random_below(&dice, 3);

	if (choice & 1) {
		kill(workers[stopped], SIGSTOP);
		usleep(random_below(&dice, 1000U << random_below(&dice, second_host ? 8 : 12)));
	}
	if (choice & 2) {
		kill_worker(killed);
		spawn(killed);
	}
	kill(workers[stopped], SIGCONT);
}

static unsigned int count_queue_pairs(void)
{
	unsigned int count = 0;

	for (unsigned int number = 0; number < WORKERS; number++)
		count += board->queue_pairs[number];
	return count;
}

int main(int count, char **arguments)
{
	double start = seconds_now();
	unsigned int most_queue_pairs = 0;
	int status;

	insist(count == 2 || count == 5);
	host_addresses[0] = inet_addr(count == 2 ? "127.0.0.1" : arguments[2]);
	if (count == 5) {
		second_host = arguments[3];
		host_addresses[host_count++] = inet_addr(arguments[4]);
	}
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	insist(board != MAP_FAILED);
	traffic_prepare();
	spawn(0);
	while (board->phase == PHASE_ALONE)
		look_after_workers(start);
	for (unsigned int number = 1; number < WORKERS; number++)
		spawn(number);
	while (seconds_now() < start + strtod(arguments[1], NULL) || board->kills < KILLS_MIN ||
	       board->connections < CONNECTIONS_MIN || !board->broken) {
		await_progress();
		usleep(random_below(&dice, 200000));
		most_queue_pairs = MAX(most_queue_pairs, count_queue_pairs());
		disturb();
	}
	for (unsigned int number = 1; number < WORKERS; number++)
		kill_worker(number);
	board->phase = PHASE_ENDING;
	insist(waitpid(workers[0], &status, 0) > 0 && !status);
	printf("%.0f s: %lu kills, %lu connections (%lu broken by them), %u queue pairs at once, %lu operations, %lu MB checked\n",
	       seconds_now() - start, board->kills, board->connections, board->broken,
	       most_queue_pairs, board->operations, board->bytes / 1000000);
	return EXIT_SUCCESS;
}
