/* SPDX-License-Identifier: BSD-3-Clause */
#include "apps/uroce/options.h"

#include <assert.h>
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "stack/base/log.h"
#include "stack/base/settings.h"

#define OPTIONS_MAX 64
/* What getopt_long() returns: one of these, plus the row in that table. */
#define FIRST_OWN 0x100
#define FIRST_SETTING 0x200

static void list_options(const struct command *command, struct option options[OPTIONS_MAX])
{
	int count = 0;

	options[count++] = (struct option){"help", no_argument, NULL, 'h'};
	for (int i = 0; command->options && command->options[i].name; i++) {
		const struct command_option *own = &command->options[i];
		int argument = own->argument ? required_argument : no_argument;

		assert(count < OPTIONS_MAX - 1);
		options[count++] = (struct option){own->name, argument, NULL, FIRST_OWN + i};
	}
	for (int i = 0; command->takes_settings && setting_options[i].name; i++) {
		const struct setting_option *row = &setting_options[i];
		int argument = row->kind == OPTION_SWITCH ? optional_argument : required_argument;

		assert(count < OPTIONS_MAX - 1);
		options[count++] = (struct option){row->name, argument, NULL, FIRST_SETTING + i};
	}
	options[count] = (struct option){0};
}

/* The first use of an option replaces what the environment had. */
static bool export_setting(const struct setting_option *option, const char *text, bool repeated)
{
	char *folder = NULL;
	char *value;
	int length;
	bool done;

	if (text && (!*text || strcmp(text, "--") == 0)) {
		log_error("--%s has no value: give one, as in --%s=%s", option->name, option->name,
			  option->argument);
		return false;
	}
	if (!text) {
		length = asprintf(&value, "on");
	} else if (option->kind == OPTION_LIST && repeated) {
		length = asprintf(&value, "%s,%s", getenv(option->variable), text);
	} else if (option->kind == OPTION_PATH && text[0] != '/') {
		folder = getcwd(NULL, 0);
		length = folder ? asprintf(&value, "%s/%s", folder, text) : -1;
	} else {
		length = asprintf(&value, "%s", text);
	}
	done = length >= 0 && setenv(option->variable, value, 1) == 0;
	if (!done)
		log_error("cannot set %s: %s", option->variable, strerror(errno));
	if (length >= 0)
		free(value);
	free(folder);
	return done;
}

static void explain_refusal(const struct command *command, int key, const char *word)
{
	if (key == ':')
		log_error("%s needs a value: see `uroce %s --help`", word, command->name);
	else if (optopt >= FIRST_OWN)
		log_error("%s takes no value: see `uroce %s --help`", word, command->name);
	else if (optopt)
		log_error("unknown option -%c: see `uroce %s --help`", optopt, command->name);
	else
		log_error("unknown option %s: see `uroce %s --help`", word, command->name);
}

enum options_outcome options_parse(const struct command *command, int count, char **arguments)
{
	const char *letters = command->runs_program ? "+:h" : ":h";
	struct option options[OPTIONS_MAX];
	bool given[OPTIONS_MAX] = {false};
	int key;

	list_options(command, options);
	while ((key = getopt_long(count, arguments, letters, options, NULL)) != -1) {
		if (key == 'h')
			return OPTIONS_HELP;
		if (key < FIRST_OWN) {
			explain_refusal(command, key, arguments[optind - 1]);
			return OPTIONS_WRONG;
		}
		if (key < FIRST_SETTING) {
			*command->options[key - FIRST_OWN].value = optarg ? optarg : "";
			continue;
		}
		key -= FIRST_SETTING;
		/* getopt_long() takes --check=fail, but would leave --check fail to name a program.
		 */
		if (!optarg && optind < count &&
		    !strcasecmp(arguments[optind], setting_options[key].argument))
			optarg = arguments[optind++];
		if (!export_setting(&setting_options[key], optarg, given[key]))
			return OPTIONS_WRONG;
		given[key] = true;
	}
	return OPTIONS_GOOD;
}

static void print_option(const char *name, const char *argument, bool optional, const char *help)
{
	char usage[64];

	snprintf(usage, sizeof(usage), optional ? "--%s[=%s]" : "--%s %s", name,
		 argument ? argument : "");
	printf("  %-30s  %s\n", usage, help);
}

void options_print_help(const struct command *command)
{
	printf("Usage: uroce %s [OPTIONS]%s%s\n  %s\n\nOptions:\n", command->name,
	       command->operands ? " " : "", command->operands ? command->operands : "",
	       command->summary);
	for (const struct command_option *own = command->options; own && own->name; own++)
		print_option(own->name, own->argument, false, own->help);
	print_option("help", NULL, false, "show this text");
	if (!command->takes_settings)
		return;
	printf("\nSettings, each also read from the environment (--iface is UROCE_IFACE):\n");
	for (const struct setting_option *row = setting_options; row->name; row++)
		print_option(row->name, row->argument, row->kind == OPTION_SWITCH, row->help);
}
