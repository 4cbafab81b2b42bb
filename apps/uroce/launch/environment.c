/* SPDX-License-Identifier: BSD-3-Clause */
#include "apps/uroce/launch/environment.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stack/base/compiler.h"

enum supply {
	SUPPLY_VALUE,
	SUPPLY_FIRST_OPTION, /* of a list with colons, in which a later option overrides it */
	SUPPLY_AGENT,	     /* a command that starts a program as this one does */
};

static const struct variable {
	const char *name;
	const char *value;
	enum supply supply;
} variables[] = {
	{"ASAN_OPTIONS", "verify_asan_link_order=0", SUPPLY_FIRST_OPTION},
	{"UCX_TLS", "^tcp", SUPPLY_VALUE},
	{"UCX_FENCE_MODE", "weak", SUPPLY_VALUE},
	{"UCX_UD_VERBS_ETH_DGID_CHECK", "n", SUPPLY_VALUE},
	{"UCX_WARN_UNUSED_ENV_VARS", "n", SUPPLY_VALUE},
	{"OMPI_MCA_pml", "^cm", SUPPLY_VALUE},
	{"OMPI_MCA_osc", "^pt2pt", SUPPLY_VALUE},
	{"OMPI_MCA_btl", "^ofi,openib,uct,usnic", SUPPLY_VALUE},
	{"OMPI_MCA_pml_ucx_tls", "any", SUPPLY_VALUE},
	{"OMPI_MCA_pml_ucx_devices", "any", SUPPLY_VALUE},
	{"OMPI_MCA_orte_fork_agent", NULL, SUPPLY_AGENT},
	{"PRTE_MCA_odls_base_exec_agent", NULL, SUPPLY_AGENT},
};

/* Open MPI splits its agent at blanks and knows no quotes, so a value with one stays behind. */
static void print_agent(FILE *text)
{
	/* The others describe one host's port or CPUs, or a process that is to be studied. */
	static const char *const travelling[][2] = {
		{"iface", "UROCE_IFACE"},	{"driver", "UROCE_DRIVER"},
		{"counters", "UROCE_COUNTERS"}, {"log", "UROCE_LOG"},
	};
	char command[PATH_MAX];

	if (!realpath("/proc/self/exe", command) || strchr(command, ' '))
		strcpy(command, "uroce");
	fprintf(text, "%s run", command);
	for (size_t i = 0; i < ARRAY_SIZE(travelling); i++) {
		const char *value = getenv(travelling[i][1]);

		if (value && *value && !strchr(value, ' '))
			fprintf(text, " --%s=%s", travelling[i][0], value);
	}
	fputs(" --", text);
}

static bool supply(const struct variable *variable)
{
	const char *given = getenv(variable->name);
	char *value = NULL;
	size_t length;
	FILE *text;
	bool done;

	if (given && (variable->supply != SUPPLY_FIRST_OPTION || strstr(given, variable->value)))
		return true;
	text = open_memstream(&value, &length);
	if (!text)
		return false;
	if (variable->supply == SUPPLY_AGENT)
		print_agent(text);
	else
		fprintf(text, "%s%s%s", variable->value, given ? ":" : "", given ?: "");
	done = !fclose(text) && !setenv(variable->name, value, 1);
	free(value);
	return done;
}

bool environment_supply(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
		if (!supply(&variables[i]))
			return false;
	return true;
}
