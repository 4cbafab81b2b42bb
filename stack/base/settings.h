/* SPDX-License-Identifier: BSD-3-Clause */
/* What the user asked for, through options or their environment variables. */
#pragma once

#include <sched.h>

#include "stack/base/compiler.h"

enum iface_driver {
	IFACE_DRIVER_ANY,
	IFACE_DRIVER_UDP,
	IFACE_DRIVER_AF_PACKET,
	IFACE_DRIVER_AF_XDP,
};

enum sdp_mode {
	SDP_OFF,
	SDP_PREFERRED,
	SDP_ONLY,
};

enum check_mode {
	CHECK_OFF,
	CHECK_REPORT,
	CHECK_FAIL,
};

enum check_kind {
	CHECK_CHANGED,
	CHECK_OVERLAP,
	CHECK_FREED,
	CHECK_CQ_SIZE,
	CHECK_UNSIGNALLED,
	CHECK_DESTROY,
	CHECK_LEAK,
	CHECK_GRH,
	CHECK_INLINE,
	CHECK_MEMLOCK,
	CHECK_KINDS
};

extern const char *const check_names[CHECK_KINDS];

/* Chances are fractions of the frames sent. */
struct fault_settings {
	bool enabled;
	double loss;
	double reorder;
	double duplicate;
	double corrupt;
	uint64_t delay_ns;
	uint64_t seed;
	double ecn;
};

/* Text that was not given is NULL. */
struct settings {
	const char *iface;
	enum iface_driver driver;
	const char *pci;
	const char *vdev;
	const char *eal;
	cpu_set_t lcores;
	const char *capture;
	const char *counters;
	struct fault_settings fault;
	enum sdp_mode sdp;
	bool go_back_n;
	enum check_mode check;
	unsigned int checks_skipped; /* a bit for each kind */
/* Text that its own room parses: TEXT_OPTION(field, name, variable, argument, kind, help). */
#define TEXT_OPTION(field, ...) const char *field;
#include "stack/base/options/net.def"
#include "stack/base/options/sdp.def"
#undef TEXT_OPTION
};

/* How the command turns an option into the value of its variable. */
enum option_kind {
	OPTION_PLAIN,
	OPTION_LIST,   /* repeats are joined with commas */
	OPTION_PATH,   /* made absolute, since a program may change its folder */
	OPTION_SWITCH, /* the argument may be left out, and is then "on" */
};

struct setting_option {
	const char *name;
	const char *variable;
	const char *argument;
	enum option_kind kind;
	const char *help;
	/* Returns NULL, or how to mend the text. Without it, the text is kept at `text_offset`. */
	const char *(*parse)(struct settings *settings, const char *text);
	size_t text_offset;
};

/* The one table of options. It ends with a row that has no name. */
extern const struct setting_option setting_options[];

/* Reads the environment as it is now. Returns false after one line with the cause and the fix. */
bool settings_read(struct settings *settings);
void settings_free(struct settings *settings);

/*
 * Reads the environment the first time, and sets the log level. Returns NULL if a setting is
 * wrong, after one line with the cause and the fix. Safe from any thread.
 */
const struct settings *settings_get(void);

/* Why that gave NULL: -EINVAL, or -ENOMEM. */
int settings_error(void);
