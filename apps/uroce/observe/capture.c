/* SPDX-License-Identifier: BSD-3-Clause */
/* uroce capture: has a running process append its frames to a file, for as long as this runs. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "apps/uroce/command.h"
#include "stack/base/descriptor.h"
#include "stack/base/log.h"
#include "stack/net/text.h"
#include "stack/observe/capture.h"
#include "stack/observe/subject.h"

/* A busy process fills a disk in seconds. These take 430 MB at most. */
#define FRAMES_DEFAULT 100000

static const char *count_text;

/* The process may be another user's, who must not read what the file holds already. */
static int open_for_appending(const char *path)
{
	int prepared = capture_open(path);
	char same[32];
	int file;

	if (prepared < 0)
		return prepared;
	snprintf(same, sizeof(same), "/proc/self/fd/%d", prepared);
	file = descriptor_keep(open(same, O_WRONLY | O_APPEND | O_CLOEXEC));
	if (file < 0)
		log_error("cannot capture to %s: %s", path, strerror(-file));
	descriptor_close(prepared);
	return file;
}

/* Returns once the process has ended the capture, or has been asked to. */
static void wait_for_end(const struct subject *subject, unsigned int frames)
{
	struct pollfd sources[] = {{subject->connection, POLLIN, 0}, {-1, POLLIN, 0}};
	sigset_t endings;

	sigemptyset(&endings);
	sigaddset(&endings, SIGINT);
	sigaddset(&endings, SIGTERM);
	sources[1].fd = signalfd(-1, &endings, SFD_CLOEXEC);
	if (sources[1].fd >= 0)
		sigprocmask(SIG_BLOCK, &endings, NULL);
	printf("capturing up to %u frames of pid %d; Ctrl-C stops\n", frames, subject->pid);
	fflush(stdout);
	poll(sources, ARRAY_SIZE(sources), -1);
	shutdown(subject->connection, SHUT_WR);
}

static int capture_from(const struct subject *subject, int file, unsigned int frames)
{
	struct observation_reply reply;
	const char *trouble;

	subject_ask(subject, OBSERVE_FRAMES, frames, file);
	trouble = subject_await(subject, subject_deadline(), &reply);
	if (trouble) {
		log_error("cannot capture pid %d: %s", subject->pid, trouble);
		return EXIT_FAILURE;
	}
	wait_for_end(subject, frames);
	if (subject_await(subject, subject_deadline(), &reply)) {
		printf("pid %d has ended or stopped; the file has its frames until then\n",
		       subject->pid);
		return EXIT_SUCCESS;
	}
	printf("captured %" PRIu64 " frames\n", reply.captured);
	if (!reply.missed)
		return EXIT_SUCCESS;
	log_error("%" PRIu64 " more could not be written: make room on the file's disk",
		  reply.missed);
	return EXIT_FAILURE;
}

static int capture(int count, char **operands)
{
	unsigned int frames = FRAMES_DEFAULT;
	int status = EXIT_FAILURE;
	struct subject *subject;
	ssize_t found;
	pid_t pid;
	int file;

	if (count != 2) {
		log_error("capture needs a process and a file: `uroce capture PID FILE`");
		return EXIT_USAGE;
	}
	if (count_text && (!text_to_number(count_text, UINT32_MAX, &frames) || !frames)) {
		log_error("--count \"%s\" is no number of frames: give 1 to %u", count_text,
			  UINT32_MAX);
		return EXIT_USAGE;
	}
	if (!subject_parse(operands[0], &pid))
		return EXIT_USAGE;
	found = subjects_find(&pid, 1, &subject);
	if (found < 0)
		return EXIT_FAILURE;
	if (!found)
		subject_explain_absence(pid);
	else if ((file = open_for_appending(operands[1])) >= 0)
		status = capture_from(subject, file, frames);
	free(subject);
	return status;
}

static const struct command_option options[] = {
	{"count", "FRAMES", "stop after this many; by default 100000", &count_text},
	{0},
};

static struct command capture_command = {
	.name = "capture",
	.operands = "PID FILE",
	.summary = "append the frames of a running process to a pcapng file",
	.options = options,
	.run = capture,
};

COMMAND(capture_command)
