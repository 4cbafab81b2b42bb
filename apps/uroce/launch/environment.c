/* SPDX-License-Identifier: BSD-3-Clause */
#include "apps/uroce/launch/environment.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stack/base/compiler.h"
#include "stack/base/installation.h"

/* Open MPI splits its agent at blanks and knows no quotes, so a value with one stays behind. */
static bool print_agent(FILE *text)
{
	/* The others describe one host's port or CPUs, or a process that is to be studied. */
	static const char *const travelling[][2] = {
		{"iface", "UROCE_IFACE"},	{"driver", "UROCE_DRIVER"},
		{"check", "UROCE_CHECK"},	{"check-skip", "UROCE_CHECK_SKIP"},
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
	return fputs(" --", text) >= 0;
}

/* Valgrind too splits at blanks, but preload() has refused a path with one. */
static bool print_suppressions(FILE *text)
{
	char *file = installation_find("valgrind.supp");
	bool found = file && fprintf(text, "--suppressions=%s", file) > 0;

	free(file);
	return found;
}

static const struct variable {
	const char *name;
	const char *value;
	bool (*print)(FILE *text); /* in place of `value` */
	/* In a list of options, ours goes before the user's, which so prevail. */
	const char *separator;
} variables[] = {
	{"ASAN_OPTIONS", .value = "verify_asan_link_order=0", .separator = ":"},
	{"VALGRIND_OPTS", .print = print_suppressions, .separator = " "},
	{"UCX_TLS", .value = "^tcp"},
	{"UCX_FENCE_MODE", .value = "weak"},
	{"UCX_UD_VERBS_ETH_DGID_CHECK", .value = "n"},
	{"UCX_WARN_UNUSED_ENV_VARS", .value = "n"},
	{"OMPI_MCA_pml", .value = "^cm"},
	{"OMPI_MCA_osc", .value = "^pt2pt"},
	{"OMPI_MCA_btl", .value = "^ofi,openib,uct,usnic"},
	{"OMPI_MCA_pml_ucx_tls", .value = "any"},
	{"OMPI_MCA_pml_ucx_devices", .value = "any"},
	{"OMPI_MCA_orte_fork_agent", .print = print_agent},
	{"PRTE_MCA_odls_base_exec_agent", .print = print_agent},
};

static char *value_of(const struct variable *variable)
{
	char *value = NULL;
	size_t length;
	FILE *text = open_memstream(&value, &length);
	bool good;

	if (!text)
		return NULL;
	good = variable->print ? variable->print(text) : fputs(variable->value, text) >= 0;
	if (!fclose(text) && good)
		return value;
	free(value);
	return NULL;
}

static bool supply(const struct variable *variable)
{
	const char *given = getenv(variable->name);
	char *value = value_of(variable);
	bool done = value;
	char *list;

	if (done && !given) {
		done = !setenv(variable->name, value, 1);
	} else if (done && variable->separator && !strstr(given, value)) {
		done = asprintf(&list, "%s%s%s", value, variable->separator, given) >= 0 &&
		       !setenv(variable->name, list, 1);
		free(done ? list : NULL);
	}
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
