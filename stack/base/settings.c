/* SPDX-License-Identifier: BSD-3-Clause */
/* The table of options, and the reading of their environment variables. */
#include "stack/base/settings.h"

#include <ctype.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "stack/base/clock.h"
#include "stack/base/log.h"

#define BLANKS " \t\r\n"
#define DELAY_MAX_NS (10 * SECOND)

/* Steps over `word`, in any case, and the blanks after it. */
static bool take(const char **text, const char *word)
{
	size_t length = strlen(word);

	if (strncasecmp(*text, word, length) != 0)
		return false;
	*text += length + strspn(*text + length, BLANKS);
	return true;
}

static bool take_integer(const char **text, uint64_t *value)
{
	char *end;

	if (!isdigit((unsigned char)**text))
		return false;
	errno = 0;
	*value = strtoull(*text, &end, 10);
	*text = end + strspn(end, BLANKS);
	return errno == 0;
}

/* Not strtod(), whose decimal point follows the application's locale. */
static bool take_decimal(const char **text, double *value)
{
	const char *next = *text;
	double scale = 1;
	bool fraction = false;
	bool digits = false;

	for (*value = 0; isdigit((unsigned char)*next) || (*next == '.' && !fraction); next++) {
		if (*next == '.') {
			fraction = true;
			continue;
		}
		digits = true;
		*value = *value * 10 + (*next - '0');
		scale *= fraction ? 10 : 1;
	}
	*value /= scale;
	*text = next + strspn(next, BLANKS);
	return digits;
}

/* A bare number could be a fraction or a percentage, so only 0 may go without its sign. */
static const char *take_chance(const char **text, double *chance)
{
	if (!take_decimal(text, chance) || !(take(text, "%") || *chance == 0) || !(*chance <= 100))
		return "give each chance as a percentage from 0% to 100%, such as loss=0.5%";
	*chance /= 100;
	return NULL;
}

static const char *take_delay(const char **text, uint64_t *delay_ns)
{
	static const struct {
		const char *name;
		double ns;
	} units[] = {{"ns", 1}, {"us", 1e3}, {"µs", 1e3}, {"ms", 1e6}, {"s", 1e9}};
	const char *fix = "give a delay of at most 10s in ns, us, ms or s, such as delay=50us";
	double amount;

	if (!take_decimal(text, &amount))
		return fix;
	for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
		if (!take(text, units[i].name))
			continue;
		if (!(amount * units[i].ns <= (double)DELAY_MAX_NS))
			return fix;
		*delay_ns = (uint64_t)(amount * units[i].ns);
		return NULL;
	}
	return amount == 0 ? NULL : fix;
}

static bool take_key(const char **text, const char *key)
{
	const char *next = *text;

	if (!take(&next, key) || !take(&next, "="))
		return false;
	*text = next;
	return true;
}

static const char *take_fault(const char **text, struct fault_settings *fault)
{
	if (take_key(text, "loss"))
		return take_chance(text, &fault->loss);
	if (take_key(text, "reorder"))
		return take_chance(text, &fault->reorder);
	if (take_key(text, "duplicate"))
		return take_chance(text, &fault->duplicate);
	if (take_key(text, "corrupt"))
		return take_chance(text, &fault->corrupt);
	if (take_key(text, "ecn"))
		return take_chance(text, &fault->ecn);
	if (take_key(text, "delay"))
		return take_delay(text, &fault->delay_ns);
	if (take_key(text, "seed"))
		return take_integer(text, &fault->seed) ? NULL : "give the seed as a whole number";
	return "use loss=, reorder=, duplicate=, corrupt=, ecn=, delay= and seed=, with commas";
}

static const char *parse_fault(struct settings *settings, const char *text)
{
	while (*text) {
		const char *fix = take_fault(&text, &settings->fault);

		if (fix)
			return fix;
		take(&text, ",");
	}
	settings->fault.enabled = true;
	return NULL;
}

static const char *parse_lcores(struct settings *settings, const char *text)
{
	uint64_t cpus = MIN((uint64_t)sysconf(_SC_NPROCESSORS_CONF), CPU_SETSIZE);
	const char *fix = "list CPU numbers and rising ranges, such as 2,4-7";

	while (*text) {
		uint64_t first;
		uint64_t last;

		if (!take_integer(&text, &first))
			return fix;
		last = first;
		if (take(&text, "-") && (!take_integer(&text, &last) || last < first))
			return fix;
		if (last >= cpus)
			return "this machine has no such CPU; choose among those that lscpu lists";
		for (uint64_t cpu = first; cpu <= last; cpu++)
			CPU_SET(cpu, &settings->lcores);
		take(&text, ",");
	}
	return NULL;
}

static const char *parse_driver(struct settings *settings, const char *text)
{
	if (!strcasecmp(text, "udp"))
		settings->driver = IFACE_DRIVER_UDP;
	else if (!strcasecmp(text, "af_packet"))
		settings->driver = IFACE_DRIVER_AF_PACKET;
	else if (!strcasecmp(text, "af_xdp"))
		settings->driver = IFACE_DRIVER_AF_XDP;
	else
		return "choose udp, af_packet or af_xdp";
	return NULL;
}

static const char *parse_recovery(struct settings *settings, const char *text)
{
	settings->go_back_n = !strcasecmp(text, "go-back-n");
	return settings->go_back_n || !strcasecmp(text, "selective")
		       ? NULL
		       : "choose selective or go-back-n";
}

static const char *parse_sdp(struct settings *settings, const char *text)
{
	if (!strcasecmp(text, "on") || !strcmp(text, "1"))
		settings->sdp = SDP_PREFERRED;
	else if (!strcasecmp(text, "only"))
		settings->sdp = SDP_ONLY;
	else if (strcasecmp(text, "off") != 0 && strcmp(text, "0") != 0)
		return "choose on, only or off";
	return NULL;
}

static const char *parse_check(struct settings *settings, const char *text)
{
	if (!strcasecmp(text, "on") || !strcmp(text, "1"))
		settings->check = CHECK_REPORT;
	else if (!strcasecmp(text, "fail"))
		settings->check = CHECK_FAIL;
	else if (strcasecmp(text, "off") != 0 && strcmp(text, "0") != 0)
		return "choose on, fail or off";
	return NULL;
}

const char *const check_names[CHECK_KINDS] = {
	[CHECK_CHANGED] = "changed",
	[CHECK_OVERLAP] = "overlap",
	[CHECK_FREED] = "freed",
	[CHECK_CQ_SIZE] = "cq-size",
	[CHECK_UNSIGNALLED] = "unsignalled",
	[CHECK_DESTROY] = "destroy",
	[CHECK_LEAK] = "leak",
	[CHECK_GRH] = "grh",
	[CHECK_INLINE] = "inline",
	[CHECK_MEMLOCK] = "memlock",
};

static const char *parse_check_skip(struct settings *settings, const char *text)
{
	while (*text) {
		unsigned int kind = 0;

		while (kind < CHECK_KINDS && !take(&text, check_names[kind]))
			kind++;
		if (kind == CHECK_KINDS)
			return "list the words that findings show in brackets, such as overlap,leak";
		settings->checks_skipped |= 1U << kind;
		take(&text, ",");
	}
	return NULL;
}

static const char *parse_log(struct settings *settings UNUSED, const char *text)
{
	if (!strcasecmp(text, "quiet"))
		log_threshold = LOG_LEVEL_QUIET;
	else if (!strcasecmp(text, "error"))
		log_threshold = LOG_LEVEL_ERROR;
	else if (!strcasecmp(text, "debug"))
		log_threshold = LOG_LEVEL_DEBUG;
	else
		return "choose quiet, error or debug";
	return NULL;
}

#define TEXT_OPTION(field, ...) {__VA_ARGS__, NULL, offsetof(struct settings, field)},
#define TYPED_OPTION(parse, ...) {__VA_ARGS__, parse, 0},

/* clang-format off */
const struct setting_option setting_options[] = {
TEXT_OPTION(iface, "iface", "UROCE_IFACE", "NAME", OPTION_PLAIN,
	    "reach other hosts through this interface; auto is that of the default route")
TYPED_OPTION(parse_driver, "driver", "UROCE_DRIVER", "udp|af_packet|af_xdp", OPTION_PLAIN,
	     "how to use --iface; by default udp, which needs no privilege")
TEXT_OPTION(pci, "pci", "UROCE_PCI", "BDF", OPTION_PLAIN,
	    "own a PCI port, such as 0000:3b:00.0")
TEXT_OPTION(vdev, "vdev", "UROCE_VDEV", "SPEC", OPTION_PLAIN,
	    "own a DPDK virtual device, such as net_memif,role=server")
#include "stack/base/options/net.def"
TYPED_OPTION(parse_lcores, "lcores", "UROCE_LCORES", "LIST", OPTION_LIST,
	     "run a pinned poll loop on each of these CPUs, such as 2,4-7")
TEXT_OPTION(eal, "eal", "UROCE_EAL", "ARGS", OPTION_PLAIN,
	    "further arguments for DPDK")
TYPED_OPTION(parse_sdp, "sdp", "UROCE_SDP", "only", OPTION_SWITCH,
	     "carry TCP streams over SDP; with only, never fall back to TCP")
#include "stack/base/options/sdp.def"
TYPED_OPTION(parse_recovery, "recovery", "UROCE_RECOVERY", "selective|go-back-n", OPTION_PLAIN,
	     "what to resend after a loss; by default selective, if the peer agrees")
TYPED_OPTION(parse_check, "check", "UROCE_CHECK", "fail", OPTION_SWITCH,
	     "report what would go wrong on an RDMA card; with fail, exit with 66 at the first")
TYPED_OPTION(parse_check_skip, "check-skip", "UROCE_CHECK_SKIP", "KIND,...", OPTION_LIST,
	     "findings to leave out, such as overlap,leak")
TEXT_OPTION(capture, "capture", "UROCE_CAPTURE", "FILE", OPTION_PATH,
	    "append every frame to a pcapng file")
TYPED_OPTION(parse_fault, "fault", "UROCE_FAULT", "SPEC", OPTION_LIST,
	     "harm sent frames: loss=1%,reorder=1%,duplicate=1%,corrupt=1%,ecn=1%,delay=50us,seed=7")
TEXT_OPTION(counters, "counters", "UROCE_COUNTERS", "FILE", OPTION_PATH,
	    "at exit, append each process's counters as a line of JSON")
TYPED_OPTION(parse_log, "log", "UROCE_LOG", "quiet|error|debug", OPTION_PLAIN,
	     "what to say on stderr; by default error")
	{0},
};
/* clang-format on */

static char **text_field(struct settings *settings, const struct setting_option *option)
{
	return (char **)(void *)((char *)settings + option->text_offset);
}

/* A variable that is blank counts as not set. */
static bool ran_out_of_memory;

static bool read_option(struct settings *settings, const struct setting_option *option)
{
	const char *value = secure_getenv(option->variable);
	const char *fix;
	size_t length;
	char *text;

	if (!value)
		return true;
	value += strspn(value, BLANKS);
	length = strlen(value);
	while (length && strchr(BLANKS, value[length - 1]))
		length--;
	if (!length)
		return true;
	/* A copy, since the application may change its environment. */
	text = strndup(value, length);
	if (!text) {
		log_error("no memory to read %s: free some, and try again", option->variable);
		ran_out_of_memory = true;
		return false;
	}
	if (!option->parse) {
		*text_field(settings, option) = text;
		return true;
	}
	fix = option->parse(settings, text);
	if (fix)
		log_error("bad --%s (%s) \"%.200s\": %s", option->name, option->variable, text,
			  fix);
	free(text);
	return !fix;
}

static const char *find_conflict(const struct settings *settings)
{
	if (!!settings->iface + !!settings->pci + !!settings->vdev > 1)
		return "--iface, --pci and --vdev each choose the one port: give only one of them";
	if (settings->driver != IFACE_DRIVER_ANY && !settings->iface)
		return "--driver says how to share a kernel interface: name one with --iface";
	return NULL;
}

bool settings_read(struct settings *settings)
{
	const char *conflict;
	bool good = true;

	*settings = (struct settings){0};
	for (const struct setting_option *option = setting_options; good && option->name; option++)
		good = read_option(settings, option);
	conflict = good ? find_conflict(settings) : NULL;
	if (conflict)
		log_error("%s", conflict);
	if (good && !conflict)
		return true;
	settings_free(settings);
	return false;
}

void settings_free(struct settings *settings)
{
	for (const struct setting_option *option = setting_options; option->name; option++)
		if (!option->parse)
			free(*text_field(settings, option));
	*settings = (struct settings){0};
}

static struct settings process_settings;
static bool process_settings_good;

static void read_once(void)
{
	int saved_errno = errno;

	process_settings_good = settings_read(&process_settings);
	errno = saved_errno;
}

const struct settings *settings_get(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_once);
	return process_settings_good ? &process_settings : NULL;
}

int settings_error(void)
{
	return ran_out_of_memory ? -ENOMEM : -EINVAL;
}
