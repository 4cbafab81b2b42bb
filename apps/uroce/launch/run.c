/* SPDX-License-Identifier: BSD-3-Clause */
/* `uroce run`: preloads the library and becomes the program. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "apps/uroce/command.h"
#include "apps/uroce/launch/environment.h"
#include "stack/base/installation.h"
#include "stack/base/log.h"

/* As shells report them. */
#define EXIT_CANNOT_EXECUTE 126
#define EXIT_NOT_FOUND 127

/* Ours goes last: a sanitizer's runtime must stay first. */
static bool preload(const char *library)
{
	const char *others = getenv("LD_PRELOAD");
	char *list;
	bool done;

	if (strpbrk(library, " :")) {
		log_error("LD_PRELOAD cannot name %s: move uroce to a path with no space or colon",
			  library);
		return false;
	}
	if (!others || !*others)
		return setenv("LD_PRELOAD", library, 1) == 0;
	if (strstr(others, library))
		return true;
	if (asprintf(&list, "%s:%s", others, library) < 0)
		return false;
	done = setenv("LD_PRELOAD", list, 1) == 0;
	free(list);
	return done;
}

static int run_program(int count, char **words)
{
	char *library;
	bool ready;

	if (count == 0) {
		log_error("no program to run: name one, as in `uroce run -- ibv_devinfo`");
		return EXIT_USAGE;
	}
	library = installation_find("liburoce.so");
	ready = library && preload(library) && environment_supply();
	free(library);
	if (!ready)
		return EXIT_FAILURE;
	execvp(words[0], words);
	if (errno == ENOENT) {
		log_error("cannot find \"%s\": install it, or give its path", words[0]);
		return EXIT_NOT_FOUND;
	}
	log_error("cannot execute \"%s\": %s; check that it is a program that you may run",
		  words[0], strerror(errno));
	return EXIT_CANNOT_EXECUTE;
}

static struct command run = {
	.name = "run",
	.operands = "-- PROGRAM [ARGUMENT...]",
	.summary = "run a program on the stack",
	.takes_settings = true,
	.runs_program = true,
	.run = run_program,
};
COMMAND(run)
