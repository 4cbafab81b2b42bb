/* SPDX-License-Identifier: BSD-3-Clause */
/* `uroce connect`: makes one connection to a service ID, prints its path and closes it. */
#include <errno.h>
#include <netdb.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

#include "apps/uroce/command.h"
#include "apps/uroce/connect/end.h"
#include "stack/base/clock.h"
#include "stack/base/log.h"
#include "stack/cm/explain.h"

#define TIMEOUT_MS 5000

static const char *service_text;
static const char *tos_text = "0";

/* Each event may come once, so each has its own place. */
static int statuses[CM_EVENT_TIME_WAIT_EXIT + 1];
static atomic_uint unseen;
static sem_t arrivals;

static void on_event(struct cm_id *id UNUSED, const struct cm_event *event, void *context UNUSED)
{
	statuses[event->type] = event->status;
	unseen |= 1U << event->type;
	sem_post(&arrivals);
}

static enum cm_event_type next_event(void)
{
	enum cm_event_type type;

	while (sem_wait(&arrivals))
		continue;
	type = (enum cm_event_type)__builtin_ctz(unseen);
	unseen &= ~(1U << type);
	return type;
}

static bool resolve(struct cm_id *id, const char *host)
{
	union cm_address address = {0};
	struct addrinfo *found;
	int error = getaddrinfo(host, NULL, NULL, &found);

	if (error) {
		log_error("cannot find \"%s\": %s; give its IP address", host, gai_strerror(error));
		return false;
	}
	memcpy(&address, found->ai_addr, MIN(found->ai_addrlen, sizeof(address)));
	freeaddrinfo(found);
	error = cm_resolve(id, &address, TIMEOUT_MS * MILLISECOND);
	if (error == -EINPROGRESS)
		error = statuses[next_event()];
	if (error && error != -ENETUNREACH)
		log_error("cannot reach %s: %s; check the address, the cable and the VLAN", host,
			  strerror(-error));
	return !error;
}

static bool shake_hands(struct cm_id *id, const char *host)
{
	struct cm_parameters offer;
	enum cm_event_type answer;
	struct qp *qp;
	int error = end_make_offer(&qp, &offer);

	if (!error)
		error = cm_connect(id, &offer);
	if (error) {
		log_error("cannot connect: %s", strerror(-error));
		return false;
	}
	answer = next_event();
	if (answer == CM_EVENT_REPLY) {
		cm_establish(id);
		end_print(id, "connected to");
		cm_disconnect(id, NULL, 0);
		next_event();
	} else if (answer == CM_EVENT_REJECTED) {
		log_error("%s rejected service %s with reason %d (%s): see `uroce services` there",
			  host, service_text, statuses[answer], reason_text(statuses[answer]));
	} else {
		log_error(
			"%s does not answer: check that a RoCE adapter runs there, and that UDP port 4791 is open",
			host);
	}
	return answer == CM_EVENT_REPLY;
}

static int connect_once(int count, char **operands)
{
	uint64_t service;
	uint64_t tos;
	struct cm_id *id;
	bool connected;

	if (count != 1) {
		log_error("name one host, as in `uroce connect 192.0.2.1 --service 0xb0e0`");
		return EXIT_USAGE;
	}
	if (!read_number("service", service_text, UINT64_MAX, &service) ||
	    !read_number("tos", tos_text, UINT8_MAX, &tos))
		return EXIT_USAGE;
	sem_init(&arrivals, 0, 0);
	if (!end_create(on_event, &id))
		return EXIT_FAILURE;
	cm_set_service(id, service, 0);
	cm_set_option(id, CM_OPTION_TOS, (unsigned int)tos);
	cm_set_option(id, CM_OPTION_CONNECT_TIMEOUT, TIMEOUT_MS);
	connected = resolve(id, operands[0]) && shake_hands(id, operands[0]);
	cm_destroy(id);
	return connected ? EXIT_SUCCESS : EXIT_FAILURE;
}

static struct command connect_command = {
	.name = "connect",
	.operands = "HOST",
	.summary = "connect to a service ID, print the path and disconnect",
	.options =
		(const struct command_option[]){
			{"service", "ID", "the service ID, in decimal or in hex after 0x",
			 &service_text},
			{"tos", "N", "the connection's type of service, from 0 to 255", &tos_text},
			{0}},
	.takes_settings = true,
	.run = connect_once,
};
COMMAND(connect_command)
