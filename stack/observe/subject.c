/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/observe/subject.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/descriptor.h"
#include "stack/base/log.h"
#include "stack/ipc/names.h"
#include "stack/net/text.h"

#define PATIENCE_NS (10 * SECOND)
#define LOOK_MS 100

struct subject_search {
	const pid_t *pids;
	size_t pid_count;
	struct subject *subjects;
	size_t found;
	int error;
};

bool subject_parse(const char *text, pid_t *pid)
{
	unsigned int number;

	if (text_to_number(text, INT_MAX, &number) && number) {
		*pid = (pid_t)number;
		return true;
	}
	log_error("\"%s\" is no process ID: `uroce stat` lists them", text);
	return false;
}

static bool may_look_at(uid_t user)
{
	return user == geteuid() || geteuid() == 0;
}

/* A process of another PID namespace has no number here. */
static bool is_wanted(const struct subject_search *search, const struct ucred *owner)
{
	bool named = !search->pid_count;

	for (size_t i = 0; i < search->pid_count; i++)
		named |= search->pids[i] == owner->pid;
	return named && owner->pid && may_look_at(owner->uid);
}

static int compare_pids(const void *a, const void *b)
{
	return ((const struct subject *)a)->pid - ((const struct subject *)b)->pid;
}

/* A process can make more than one such socket. */
static size_t sort_uniquely(struct subject *subjects, size_t count)
{
	size_t kept = 0;

	if (count)
		qsort(subjects, count, sizeof(*subjects), compare_pids);
	for (size_t i = 0; i < count; i++) {
		if (kept && subjects[kept - 1].pid == subjects[i].pid)
			descriptor_close(subjects[i].connection);
		else
			subjects[kept++] = subjects[i];
	}
	return kept;
}

static void connect_to(const struct host_name *name, void *context)
{
	struct subject_search *search = context;
	struct subject *grown;
	struct ucred owner;
	int connection = may_look_at(name->user) ? host_connect(name->text, &owner) : -EACCES;

	if (connection == -EMFILE)
		search->error = connection;
	if (connection < 0 || !is_wanted(search, &owner)) {
		descriptor_close(connection);
		return;
	}
	grown = reallocarray(search->subjects, search->found + 1, sizeof(*grown));
	if (!grown) {
		search->error = -ENOMEM;
		return;
	}
	grown[search->found++] = (struct subject){owner.pid, connection};
	search->subjects = grown;
}

ssize_t subjects_find(const pid_t *pids, size_t count, struct subject **subjects)
{
	struct subject_search search = {.pids = pids, .pid_count = count};
	int error = host_names(OBSERVER_NAME_PREFIX, connect_to, &search) ?: search.error;

	if (error) {
		log_error(
			"cannot look for processes: %s. Check `ulimit -n`, and run `modprobe unix_diag`.",
			strerror(-error));
		free(search.subjects);
		return -1;
	}
	*subjects = search.subjects;
	return (ssize_t)sort_uniquely(search.subjects, search.found);
}

void subject_explain_absence(pid_t pid)
{
	log_error(
		"pid %d has no adapter here: it must have opened uroce0, be yours, and share this network namespace (`nsenter -n -t %d`)",
		pid, pid);
}

int subject_ask(const struct subject *subject, enum observation_kind kind, uint32_t argument,
		int file)
{
	struct observation_request request = {hello_offer(), kind, {argument}};

	return host_send(subject->connection, &request, sizeof(request), file);
}

uint64_t subject_deadline(void)
{
	return clock_now_ns() + PATIENCE_NS;
}

bool subject_is_stopped(const struct subject *subject)
{
	bool stopped = false;
	char line[256];
	FILE *status;

	snprintf(line, sizeof(line), "/proc/%d/status", subject->pid);
	status = fopen(line, "re");
	if (!status)
		return false;
	while (!stopped && fgets(line, sizeof(line), status))
		stopped = !strncasecmp(line, "State:\tT", strlen("State:\tT"));
	fclose(status);
	return stopped;
}

static const char *meaning_of(int64_t error)
{
	switch (error) {
	case 0:
		return NULL;
	case -EBUSY:
		return "it is being captured already, by --capture or another `uroce capture`";
	case -EFBIG:
		return "its `ulimit -f` allows no such file";
	case -EMFILE:
		return "it has no descriptor to spare under its `ulimit -n`";
	case -ENOMEM:
	case -ENOSPC:
		return "it is out of memory";
	default:
		return "it did not understand the request; use the uroce command that it runs under";
	}
}

const char *subject_await(const struct subject *subject, uint64_t deadline_ns,
			  struct observation_reply *reply)
{
	struct pollfd source = {.fd = subject->connection, .events = POLLIN};
	ssize_t length;

	/* A reset is reported ahead of a reply that is still queued. */
	while ((length = host_receive(subject->connection, reply, sizeof(*reply), NULL)) ==
		       -EAGAIN ||
	       length == -ECONNRESET) {
		if (clock_now_ns() >= deadline_ns)
			return "it does not answer";
		if (!poll(&source, 1, LOOK_MS) && subject_is_stopped(subject))
			return "it is stopped";
	}
	if (length <= 0)
		return "it has ended, has too many watchers, or is privileged and answers only root";
	return meaning_of(length == sizeof(*reply) ? reply->error : -EPROTO);
}
