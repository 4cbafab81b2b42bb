/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/base/log.h"

#include <errno.h>
#include <limits.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/next.h"
#include "stack/base/signals.h"
#include "stack/base/thread.h"

#define PREFIX "uroce: "
#define LIMIT_PERIOD_NS (5 * SECOND)
/* Well below the time for which a peer retries. */
#define ROOM_PATIENCE_MS 10

enum log_level log_threshold = LOG_LEVEL_ERROR;
bool log_spares_streams;

static THREAD_LOCAL FILE *gathered;
/* Whether the last wait for room was in vain. */
static atomic_bool stderr_is_full;

static bool print(const char *text, size_t length)
{
	return dprintf(STDERR_FILENO, "%.*s", (int)length, text) >= 0;
}

/* A stderr that has failed counts too, since a write to it does not block. */
static bool has_room(void)
{
	struct pollfd entry = {.fd = STDERR_FILENO, .events = POLLOUT};
	int ready;

	do
		ready = NEXT(poll)(&entry, 1, stderr_is_full ? 0 : ROOM_PATIENCE_MS);
	while (ready < 0 && errno == EINTR);
	stderr_is_full = !ready;
	return ready;
}

/* A pipe that has any room has PIPE_BUF bytes of it. Returns false if a write failed. */
static bool print_what_fits(const char *text, size_t length)
{
	for (size_t done = 0; done < length && has_room(); done += PIPE_BUF)
		if (!print(text + done, MIN(length - done, PIPE_BUF)))
			return false;
	return true;
}

static bool stderr_is_stream(void)
{
	int protocol;

	return !NEXT(getsockopt)(STDERR_FILENO, SOL_SOCKET, SO_PROTOCOL, &protocol,
				 &(socklen_t){sizeof(protocol)}) &&
	       protocol == IPPROTO_TCP;
}

/*
 * A peer can cause a line, so a stderr that nobody reads must neither end the program nor stall the
 * adapter. A thread that holds signals has an engine, or another lock that the adapter needs.
 */
static void print_text(const char *text, size_t length)
{
	bool may_block = !signals_are_held() && !thread_is_ours();
	sigset_t broken_pipe;
	sigset_t before;

	if (log_spares_streams && stderr_is_stream())
		return;
	sigemptyset(&broken_pipe);
	sigaddset(&broken_pipe, SIGPIPE);
	pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
	if (!(may_block ? print(text, length) : print_what_fits(text, length)) && errno == EPIPE)
		sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
	/* The whole of the old mask would let in a signal that has been postponed since. */
	if (!sigismember(&before, SIGPIPE))
		pthread_sigmask(SIG_UNBLOCK, &broken_pipe, NULL);
}

void log_write(enum log_level level, const char *format, ...)
{
	char line[1024 + sizeof(PREFIX)] = PREFIX;
	int saved_errno = errno;
	va_list arguments;
	char *letter;

	if (level > log_threshold)
		return;
	va_start(arguments, format);
	vsnprintf(line + strlen(PREFIX), sizeof(line) - strlen(PREFIX), format, arguments);
	va_end(arguments);
	for (letter = line; *letter; letter++)
		if ((unsigned char)*letter < ' ' || *letter == '\x7f')
			*letter = '?';
	*letter++ = '\n';
	if (gathered)
		fwrite(line, 1, (size_t)(letter - line), gathered);
	else
		print_text(line, (size_t)(letter - line));
	errno = saved_errno;
}

void log_together(void (*write_lines)(const void *context), const void *context)
{
	char *text = NULL;
	size_t length;

	gathered = open_memstream(&text, &length);
	write_lines(context);
	if (gathered && !fclose(gathered))
		print_text(text, length);
	gathered = NULL;
	free(text);
}

bool log_admit(struct log_limit *limit, enum log_level level, uint64_t now_ns)
{
	if (level > log_threshold)
		return false;
	if (now_ns >= limit->period_ends_ns) {
		limit->period_ends_ns = now_ns + LIMIT_PERIOD_NS;
		limit->lines = 0;
	}
	if (++limit->lines == LOG_LIMIT_LINES + 1)
		log_write(
			level,
			"more lines like these are left out for up to 5 s; `uroce stat` counts them all");
	return limit->lines <= LOG_LIMIT_LINES;
}
