/* SPDX-License-Identifier: BSD-3-Clause */
/* `uroce listen`: accepts connections on a range of service IDs, until it is interrupted. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "apps/uroce/command.h"
#include "apps/uroce/connect/end.h"
#include "stack/base/log.h"
#include "stack/cm/explain.h"

#define BACKLOG 1024

static const char *service_text;
static const char *mask_text = "0";

static void answer(struct cm_id *id)
{
	struct cm_parameters offer;
	struct qp *qp;

	if (end_make_offer(&qp, &offer)) {
		cm_reject(id, CM_REASON_NO_RESOURCES, NULL, 0);
		cm_destroy(id);
		return;
	}
	cm_set_context(id, qp);
	end_print(id, "accepted");
	cm_accept(id, &offer);
}

static void on_event(struct cm_id *id, const struct cm_event *event, void *qp)
{
	if (event->type == CM_EVENT_REQUEST) {
		answer(id);
	} else if (event->type != CM_EVENT_ESTABLISHED) {
		cm_destroy(id);
		qp_destroy(qp);
	}
}

static int listen_until_interrupted(int count UNUSED, char **operands UNUSED)
{
	struct claim range = {0};
	struct cm_id *listener;
	sigset_t endings;
	int error;

	if (!read_number("service", service_text, UINT64_MAX, &range.service) ||
	    !read_number("mask", mask_text, UINT64_MAX, &range.mask))
		return EXIT_USAGE;
	sigemptyset(&endings);
	sigaddset(&endings, SIGINT);
	sigaddset(&endings, SIGTERM);
	sigprocmask(SIG_BLOCK, &endings, NULL);
	if (!end_create(on_event, &listener))
		return EXIT_FAILURE;
	cm_set_service(listener, range.service, range.mask);
	range.mask = range.mask ? range.mask : SERVICE_EXACT;
	error = cm_listen(listener, BACKLOG);
	if (!error) {
		printf("listening on %s\n", claim_in_words(&range).text);
		fflush(stdout);
		sigwait(&endings, &(int){0});
	} else if (error != -EADDRINUSE && error != -ENOSPC) {
		log_error("cannot listen: %s", strerror(-error));
	}
	cm_destroy(listener);
	return error ? EXIT_FAILURE : EXIT_SUCCESS;
}

static struct command listen_command = {
	.name = "listen",
	.summary = "accept connections on a range of service IDs, and print each",
	.options =
		(const struct command_option[]){
			{"service", "ID", "the service ID, in decimal or in hex after 0x",
			 &service_text},
			{"mask", "MASK", "the bits of the ID that must match; 0 means all of them",
			 &mask_text},
			{0}},
	.takes_settings = true,
	.run = listen_until_interrupted,
};
COMMAND(listen_command)
