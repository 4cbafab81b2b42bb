/* SPDX-License-Identifier: BSD-3-Clause */
/* `uroce services`: lists what the processes of this host have claimed. */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "apps/uroce/command.h"
#include "stack/adapter/adapter.h"
#include "stack/base/log.h"
#include "stack/cm/explain.h"
#include "stack/host/directory.h"
#include "stack/host/layout.h"

struct claim_listing {
	struct holding *holdings;
	size_t count;
};

static const char *json;

static void collect(const struct holding *holding, void *context)
{
	struct claim_listing *listing = context;

	listing->holdings[listing->count++] = *holding;
}

static int compare(const void *a, const void *b)
{
	const struct claim *left = &((const struct holding *)a)->claim;
	const struct claim *right = &((const struct holding *)b)->claim;
	uint64_t first = left->service & left->mask;
	uint64_t second = right->service & right->mask;

	return (first > second) - (first < second);
}

static const char *state_of(const struct claim *claim)
{
	return claim->flags & CLAIM_LISTENING ? "listening" : "bound";
}

static void print_table(const struct claim_listing *listing)
{
	static const char format[] = "%-22s %-18s %-15s %-15s %-9s %s\n";

	printf(format, "SERVICES", "MASK", "PORT", "ADDRESS", "STATE", "OWNER");
	for (size_t i = 0; i < listing->count; i++) {
		const struct claim *claim = &listing->holdings[i].claim;

		printf(format, claim_range(claim).text,
		       claim->mask == SERVICE_EXACT ? "exact" : hex_text(claim->mask).text,
		       *claim_port(claim).text ? claim_port(claim).text : "-",
		       claim_address(claim).text, state_of(claim),
		       process_in_words(listing->holdings[i].process).text);
	}
}

/* IDs and masks are strings, since a JSON number does not hold 64 bits. */
static void print_json(const struct claim_listing *listing)
{
	json_t *list = json_array();

	for (size_t i = 0; i < listing->count; i++) {
		const struct claim *claim = &listing->holdings[i].claim;
		pid_t process = listing->holdings[i].process;

		json_array_append_new(list, json_pack("{s:s, s:s, s:s, s:s, s:i, s:o?}", "service",
						      hex_text(claim->service & claim->mask).text,
						      "mask", hex_text(claim->mask).text, "address",
						      claim_address(claim).text, "state",
						      state_of(claim), "pid", process, "program",
						      json_string(process_name(process).text)));
	}
	json_dumpf(list, stdout, JSON_INDENT(2));
	putchar('\n');
	json_decref(list);
}

static int list_services(int count UNUSED, char **operands UNUSED)
{
	struct claim_listing listing = {0};

	if (adapter_start() || directory_open(geteuid()))
		return EXIT_FAILURE;
	listing.holdings = calloc(DIRECTORY_SLOTS, sizeof(*listing.holdings));
	if (!listing.holdings) {
		log_error("out of memory");
		return EXIT_FAILURE;
	}
	service_walk(collect, &listing);
	qsort(listing.holdings, listing.count, sizeof(*listing.holdings), compare);
	(json ? print_json : print_table)(&listing);
	free(listing.holdings);
	return EXIT_SUCCESS;
}

static struct command services_command = {
	.name = "services",
	.summary = "list the service IDs and ports that are claimed on this host",
	.options = (const struct command_option[]){{"json", NULL, "print JSON", &json}, {0}},
	.takes_settings = true,
	.run = list_services,
};
COMMAND(services_command)
