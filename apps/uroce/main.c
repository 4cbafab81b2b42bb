/* SPDX-License-Identifier: BSD-3-Clause */
/* The uroce command: finds the subcommand, checks its settings and runs it. */
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "apps/uroce/options.h"
#include "stack/base/log.h"
#include "stack/base/settings.h"
#include "stack/sdp/ports.h"
#include "stack/uplink/uplink.h"

static struct list commands = LIST_INITIALIZER(commands);

void command_register(struct command *command)
{
	list_append(&commands, &command->node);
}

static const struct command *find_command(const char *name)
{
	list_for_each(node, &commands) {
		const struct command *command = container_of(node, struct command, node);

		if (strcmp(command->name, name) == 0)
			return command;
	}
	log_error("unknown command \"%s\": see `uroce --help`", name);
	return NULL;
}

static void print_help(void)
{
	printf("Usage: uroce COMMAND [OPTIONS]\n"
	       "  a RoCEv2 RDMA adapter in software\n\nCommands:\n");
	list_for_each(node, &commands) {
		const struct command *command = container_of(node, struct command, node);

		printf("  %-9s  %s\n", command->name, command->summary);
	}
	printf("\n`uroce COMMAND --help` lists its options, and `uroce --version` the version.\n");
}

/* Before anything starts, so that a mistake is one line and not a program's own failure. */
static bool settings_are_good(void)
{
	const struct settings *settings = settings_get();

	return settings && uplink_check_settings(settings) && sdp_check_settings(settings);
}

static void explain_operand(const struct command *command, const char *word, char **arguments)
{
	/* systemd passes on what follows a value in an EnvironmentFile. */
	while (*arguments && !strchr(*arguments, '#'))
		arguments++;
	if (*arguments)
		log_error("unexpected \"%s\": in /etc/default/uroce, give a comment its own line",
			  word);
	else
		log_error("unexpected \"%s\": see `uroce %s --help`", word, command->name);
}

static int run_command(const struct command *command, int count, char **arguments)
{
	enum options_outcome outcome = options_parse(command, count, arguments);

	if (outcome == OPTIONS_HELP) {
		options_print_help(command);
		return EXIT_SUCCESS;
	}
	if (outcome == OPTIONS_WRONG)
		return EXIT_USAGE;
	if (!command->operands && optind < count) {
		explain_operand(command, arguments[optind], arguments);
		return EXIT_USAGE;
	}
	if (command->takes_settings && !settings_are_good())
		return EXIT_USAGE;
	return command->run(count - optind, arguments + optind);
}

static int dispatch(int count, char **arguments)
{
	const char *word = count > 1 ? arguments[1] : "help";
	const struct command *command;

	if (!strcmp(word, "--version") || !strcmp(word, "version")) {
		printf("uroce %s\n", UROCE_VERSION);
		return EXIT_SUCCESS;
	}
	if (strcmp(word, "--help") != 0 && strcmp(word, "-h") != 0 && strcmp(word, "help") != 0) {
		command = find_command(word);
		return command ? run_command(command, count - 1, arguments + 1) : EXIT_USAGE;
	}
	if (count <= 2) {
		print_help();
		return EXIT_SUCCESS;
	}
	command = find_command(arguments[2]);
	if (!command)
		return EXIT_USAGE;
	options_print_help(command);
	return EXIT_SUCCESS;
}

int main(int count, char **arguments)
{
	int status = dispatch(count, arguments);

	if (fflush(stdout) != 0) {
		log_error("cannot write the output: %s", strerror(errno));
		return EXIT_FAILURE;
	}
	return status;
}
