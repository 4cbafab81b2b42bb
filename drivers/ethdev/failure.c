/* SPDX-License-Identifier: BSD-3-Clause */
#include "drivers/ethdev/failure.h"

#include <bpf/libbpf.h>
#include <pthread.h>
#include <rte_log.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define LINE_SIZE 256

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void (*listener)(const char *line);
static char complaint[LINE_SIZE];
static char cause[3 * LINE_SIZE];

static void hear(char *line, bool is_error)
{
	line[strcspn(line, "\n")] = '\0';
	pthread_mutex_lock(&lock);
	if (is_error && !*complaint)
		snprintf(complaint, sizeof(complaint), "%s", line);
	if (listener && *line)
		listener(line);
	pthread_mutex_unlock(&lock);
}

static ssize_t hear_dpdk(void *cookie UNUSED, const char *text, size_t length)
{
	char line[LINE_SIZE];

	snprintf(line, sizeof(line), "%.*s", (int)length, text);
	hear(line, rte_log_cur_msg_loglevel() <= (int)RTE_LOG_ERR);
	return (ssize_t)length;
}

static int hear_libbpf(enum libbpf_print_level level, const char *format, va_list arguments)
{
	char line[LINE_SIZE];

	if (level == LIBBPF_WARN) {
		vsnprintf(line, sizeof(line), format, arguments);
		hear(line, true);
	}
	return 0;
}

void failure_listen(void (*debug)(const char *line))
{
	static FILE *stream;

	pthread_mutex_lock(&lock);
	listener = debug;
	pthread_mutex_unlock(&lock);
	if (!stream) {
		stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = hear_dpdk});
		rte_openlog_stream(stream);
		libbpf_set_print(hear_libbpf);
	}
}

void failure_forget(void)
{
	pthread_mutex_lock(&lock);
	*complaint = '\0';
	pthread_mutex_unlock(&lock);
}

int fail(int error, const char *format, ...)
{
	va_list arguments;
	size_t length;

	va_start(arguments, format);
	vsnprintf(cause, sizeof(cause), format, arguments);
	va_end(arguments);
	length = strlen(cause);
	pthread_mutex_lock(&lock);
	if (*complaint)
		snprintf(cause + length, sizeof(cause) - length, " [%s]", complaint);
	pthread_mutex_unlock(&lock);
	return error;
}

const char *failure_text(void)
{
	return cause;
}
