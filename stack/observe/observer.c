/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/observe/observer.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "stack/base/descriptor.h"
#include "stack/base/fork.h"
#include "stack/base/random.h"
#include "stack/engine/engines.h"
#include "stack/observe/monitor.h"
#include "stack/observe/report.h"
#include "stack/observe/totals.h"

#define SESSIONS 16
#define ACCEPT_PAUSE_NS SECOND

struct session {
	struct watch watch; /* `ready` is NULL while the session is free */
	struct task task;
	int file;
	bool capturing;
	struct report_cursor cursor;
	struct observation_reply before; /* the counters when the capture began */
};

static void accept_session(struct watch *watch);
static void resume_accepting(struct task *task);

static atomic_bool started;
static struct session sessions[SESSIONS];
static struct watch listener = {.ready = accept_session};
static struct task resume = {.run = resume_accepting};

static struct observation_reply frames_since(struct observation_reply before)
{
	return (struct observation_reply){
		.captured = shared_counters.value[COUNTER_CAPTURED] - before.captured,
		.missed = shared_counters.value[COUNTER_CAPTURE_MISSED] - before.missed,
	};
}

static void stop_capture(void)
{
	struct engine *engine;

	engines_lock();
	for (unsigned int i = 0; (engine = engines_at(i)); i++)
		monitor_detach(engine);
	monitor_end();
	engines_unlock();
}

static void finish(struct session *session, int error)
{
	struct observation_reply reply = {0};

	if (session->capturing) {
		stop_capture();
		reply = frames_since(session->before);
	}
	reply.error = error;
	host_send(session->watch.fd, &reply, sizeof(reply), -1);
	reactor_cancel(&session->task);
	reactor_unwatch(&session->watch);
	descriptor_close(session->watch.fd);
	descriptor_close(session->file);
	*session = (struct session){0};
}

static void finish_capture(struct task *task)
{
	finish(container_of(task, struct session, task), 0);
}

static int start_capture(struct session *session, uint32_t frames)
{
	struct engine *engine;
	int error;

	session->task.run = finish_capture;
	session->before = frames_since((struct observation_reply){0});
	engines_lock();
	error = monitor_begin(session->file, frames, &session->task);
	session->capturing = !error;
	for (unsigned int i = 0; !error && (engine = engines_at(i)); i++)
		error = monitor_attach(engine);
	engines_unlock();
	return error ? error
		     : host_send(session->watch.fd, &(struct observation_reply){0},
				 sizeof(struct observation_reply), -1);
}

/* A part at a time, so that the control thread's other work does not wait. */
static void continue_report(struct task *task)
{
	struct session *session = container_of(task, struct session, task);
	int result = report_queue_pairs(session->file, &session->cursor);

	if (result > 0)
		reactor_schedule(task, clock_now_ns());
	else
		finish(session, result);
}

static int start_report(struct session *session)
{
	session->task.run = continue_report;
	reactor_schedule(&session->task, clock_now_ns());
	return report_process(session->file);
}

/* Returns 0 if the session goes on, 1 if it is done, or -errno. */
static int serve(struct session *session, struct observation_request *request)
{
	struct stat status;

	if (!hello_settle(&request->hello))
		return -EPROTO;
	if (session->file < 0)
		return -EMFILE;
	/* Writing to anything but a regular file could block. */
	if (fstat(session->file, &status) || !S_ISREG(status.st_mode))
		return -EBADF;
	if (request->kind == OBSERVE_STATE)
		return start_report(session);
	if (request->kind == OBSERVE_TOTALS)
		return totals_add(session->file, request->layout) ?: 1;
	return request->kind == OBSERVE_FRAMES && request->frames
		       ? start_capture(session, request->frames)
		       : -EPROTO;
}

/* Whatever follows the request ends the session. */
static void hear(struct watch *watch)
{
	struct session *session = container_of(watch, struct session, watch);
	struct observation_request request;
	ssize_t length;
	int error;

	if (session->task.run) {
		finish(session, session->capturing ? 0 : -ECANCELED);
		return;
	}
	length = host_receive(watch->fd, &request, sizeof(request), &session->file);
	if (length == -EAGAIN)
		return;
	error = length == sizeof(request) ? serve(session, &request) : -EPROTO;
	if (error)
		finish(session, MIN(error, 0));
}

/* Frames hold the program's data, so only those may look who could also trace it. */
static bool may_observe(const struct ucred *peer)
{
	return peer->uid == 0 || (peer->uid == geteuid() && prctl(PR_GET_DUMPABLE) == 1);
}

static bool open_session(int connection)
{
	for (struct session *session = sessions; session < sessions + SESSIONS; session++) {
		if (session->watch.ready)
			continue;
		*session = (struct session){.watch = {connection, hear}, .file = -1};
		if (reactor_watch(&session->watch))
			session->watch.ready = NULL;
		return session->watch.ready;
	}
	return false;
}

static void accept_session(struct watch *watch)
{
	struct ucred peer;
	int connection = host_accept(watch->fd, &peer);

	if (connection < 0 && connection != -EAGAIN) {
		reactor_unwatch(watch);
		reactor_schedule(&resume, clock_now_ns() + ACCEPT_PAUSE_NS);
	} else if (connection >= 0 && !(may_observe(&peer) && open_session(connection))) {
		descriptor_close(connection);
	}
}

static void resume_accepting(struct task *task)
{
	if (reactor_watch(&listener))
		reactor_schedule(task, clock_now_ns() + ACCEPT_PAUSE_NS);
}

void observer_start(void)
{
	char name[32];

	if (atomic_exchange(&started, true))
		return;
	snprintf(name, sizeof(name), OBSERVER_NAME_PREFIX "%016jx", (uintmax_t)random_secret());
	listener.fd = host_listen(name);
	if (listener.fd >= 0)
		resume_accepting(&resume);
	else
		log_error("`uroce stat` will not see this process: %s. Check `ulimit -n`.",
			  strerror(-listener.fd));
}

void observer_conclude(void)
{
	if (started)
		totals_add_at_exit();
	report_conclude();
}

/* Lower ranks end later, so this counts what the rooms above still send as they close. */
DESTRUCTOR(RANK_DESCRIPTORS) static void at_exit(void)
{
	observer_conclude();
}

/* The child has lost their descriptors, and the reactor has let go of their tasks. */
static void in_child(void)
{
	started = false;
	memset(sessions, 0, sizeof(sessions));
}

CONSTRUCTOR(RANK_ADAPTER) static void follow_forks(void)
{
	FOLLOW_FORKS(NULL, NULL, in_child);
}
