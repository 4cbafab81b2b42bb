/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * `shortage start|verbs|rdma_cm|sockets`: tells that story once for each allocation in it, in a
 * fresh process in which that allocation fails. The story may only end in ENOMEM, or in a refusal
 * by the side that ran short. It must then work, and leave no more behind than it does with no
 * failure.
 */
#include "test/endurance/shortage.h"

#include <net/if.h>
#include <rdma/rdma_cma.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "stack/base/compiler.h"
#include "test/endurance/scarcity.h"

/* Each mostly waits, for the CM's time-wait to end. */
#define AT_ONCE 16
/* What is freed late has had this long. Were it too short, the check would only be laxer. */
#define SETTLING_US 400000

struct findings {
	struct census usual;
	atomic_long struck;
	atomic_long reported; /* failures that a call gave as ENOMEM */
	atomic_bool exhausted;
};

int story_error;

static const char *story_call;
static struct findings *findings;
static void (*story)(void);

bool story_note(bool success, const char *call)
{
	if (!success) {
		story_error = errno ?: -1;
		story_call = call;
	}
	return success;
}

static void story_of_start(void)
{
	struct ibv_device **devices = NULL;
	struct ibv_context *context = NULL;

	step(devices = ibv_get_device_list(NULL));
	step(context = ibv_open_device(*devices));
	undo(ibv_close_device, context);
	if (devices)
		ibv_free_device_list(devices);
}

static void enter_namespace(void)
{
	struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
	int fd;

	insist(!unshare(CLONE_NEWNET));
	fd = socket(AF_INET, SOCK_DGRAM, 0);
	insist(!ioctl(fd, SIOCSIFFLAGS, &loopback));
	close(fd);
}

static void tell_in_plenty(void (*chosen)(void), long number)
{
	story_error = 0;
	chosen();
	if (story_error)
		fail("after failure %ld, %s gave %s", number, story_call, strerror(story_error));
}

/* EAGAIN is how pthread_create() says that it has no memory. */
static bool is_explained(int error)
{
	return scarcity_has_struck() &&
	       (error == ENOMEM || error == (story == story_of_start ? EAGAIN : ECONNREFUSED));
}

static void tell(long number)
{
	alarm(2 * DEADLINE_SECONDS);
	enter_namespace();
	if (story != story_of_start)
		tell_in_plenty(story_of_start, 0);
	/* librdmacm turns any failure of its own start into ENODEV. */
	if (story == story_of_rdma_cm)
		rdma_free_devices(rdma_get_devices(NULL));
	scarcity_plan(number);
	story();
	scarcity_plan(0);
	if (story_error && !is_explained(story_error))
		fail("at failure %ld, %s gave %s", number, story_call, strerror(story_error));
	findings->struck += scarcity_has_struck();
	findings->reported += story_error == ENOMEM;
	if (number && !scarcity_has_struck())
		findings->exhausted = true;
	/* A start that fails half way is final. */
	if (story == story_of_start)
		return;
	tell_in_plenty(story, number);
	if (number) {
		census_await(findings->usual, scarcity_blocks);
	} else {
		usleep(SETTLING_US);
		findings->usual = census_take(scarcity_blocks);
	}
}

static void spawn(long number)
{
	pid_t child = fork();

	insist(child >= 0);
	if (!child) {
		tell(number);
		exit(EXIT_SUCCESS);
	}
}

static bool reap(void)
{
	int status = 0;
	bool reaped = wait(&status) > 0;

	if (status)
		fail("a story ended with status %#x", status);
	return reaped;
}

int main(int count, char **arguments)
{
	static const struct {
		const char *name;
		void (*tell)(void);
	} stories[] = {{"start", story_of_start},
		       {"verbs", story_of_verbs},
		       {"rdma_cm", story_of_rdma_cm},
		       {"sockets", story_of_sockets}};

	for (size_t i = 0; count == 2 && i < ARRAY_SIZE(stories); i++)
		if (!strcmp(arguments[1], stories[i].name))
			story = stories[i].tell;
	findings = mmap(NULL, sizeof(*findings), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			-1, 0);
	insist(story && findings != MAP_FAILED);
	spawn(0);
	reap();
	for (long number = 1; !findings->exhausted; number++) {
		spawn(number);
		if (number >= AT_ONCE)
			reap();
	}
	while (reap())
		;
	printf("%ld failures, %ld reported\n", findings->struck, findings->reported);
	return EXIT_SUCCESS;
}
