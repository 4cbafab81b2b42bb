/* SPDX-License-Identifier: BSD-3-Clause */
/* Settings as users type them. */
#include "stack/base/settings.h"

#include <criterion/criterion.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stack/base/log.h"

static struct settings settings;

static void start_clean(void)
{
	for (const struct setting_option *option = setting_options; option->name; option++)
		unsetenv(option->variable);
	log_threshold = LOG_LEVEL_QUIET;
}

static void finish(void)
{
	settings_free(&settings);
}

TestSuite(settings, .init = start_clean, .fini = finish);

static bool accepts(const char *variable, const char *text)
{
	settings_free(&settings);
	setenv(variable, text, 1);
	return settings_read(&settings);
}

Test(settings, each_variable_is_named_after_its_option) {
	for (const struct setting_option *option = setting_options; option->name; option++) {
		char expected[64];

		snprintf(expected, sizeof(expected), "UROCE_%s", option->name);
		for (char *letter = expected; *letter; letter++)
			*letter = (char)(*letter == '-' ? '_' : toupper(*letter));
		cr_assert_str_eq(option->variable, expected);
	}
}

Test(settings, text_is_trimmed_and_blank_is_unset) {
	cr_assert(accepts("UROCE_IFACE", " \teth0\r\n"));
	cr_assert_str_eq(settings.iface, "eth0");
	cr_assert(accepts("UROCE_IFACE", " \r\n"));
	cr_assert_null(settings.iface);
	cr_assert(accepts("UROCE_FAULT", ""));
	cr_assert_not(settings.fault.enabled);
}

Test(settings, every_fault_is_read) {
	cr_assert(accepts("UROCE_FAULT", "LOSS = 1 %, reorder=0.1%,duplicate=.5%,corrupt=100%,"
					 "Delay=1.5ms,seed=18446744073709551615,"));
	cr_assert(settings.fault.enabled);
	cr_assert_float_eq(settings.fault.loss, 0.01, 1e-12);
	cr_assert_float_eq(settings.fault.reorder, 0.001, 1e-12);
	cr_assert_float_eq(settings.fault.duplicate, 0.005, 1e-12);
	cr_assert_float_eq(settings.fault.corrupt, 1, 1e-12);
	cr_assert_eq(settings.fault.delay_ns, 1500000);
	cr_assert_eq(settings.fault.seed, UINT64_MAX);
	cr_assert(accepts("UROCE_FAULT", "loss=0,delay=0"));
	cr_assert(accepts("UROCE_FAULT", "delay=50µs"));
	cr_assert_eq(settings.fault.delay_ns, 50000);
}

Test(settings, an_unclear_fault_is_refused) {
	static const char *const wrong[] = {
		"loss",	      "loss=",	   "loss=0.01",	  "loss=101%", "loss=-1%",
		"loss=nan%",  "loss=0,5%", "loss=1.2.3%", "delay=50",  "delay=11s",
		"delay=1min", "seed=x",	   "jitter=1us",  "loss=1%%",  "seed=18446744073709551616"};

	for (size_t i = 0; i < ARRAY_SIZE(wrong); i++)
		cr_expect_not(accepts("UROCE_FAULT", wrong[i]), "%s", wrong[i]);
}

Test(settings, lcores_are_numbers_and_ranges) {
	static const char *const wrong[] = {"a", "-1", "1-0", "0-", "0,,0", "0x1", "0-99999"};

	cr_assert(accepts("UROCE_LCORES", "0, 0 - 0"));
	cr_assert(CPU_COUNT(&settings.lcores) == 1 && CPU_ISSET(0, &settings.lcores));
	for (size_t i = 0; i < ARRAY_SIZE(wrong); i++)
		cr_expect_not(accepts("UROCE_LCORES", wrong[i]), "%s", wrong[i]);
}

Test(settings, words_match_in_any_case) {
	cr_assert(accepts("UROCE_SDP", "Only") && settings.sdp == SDP_ONLY);
	cr_assert(accepts("UROCE_SDP", "1") && settings.sdp == SDP_PREFERRED);
	cr_assert(accepts("UROCE_SDP", "OFF") && settings.sdp == SDP_OFF);
	cr_assert(accepts("UROCE_IFACE", "eth0"));
	cr_assert(accepts("UROCE_DRIVER", "AF_XDP") && settings.driver == IFACE_DRIVER_AF_XDP);
	cr_assert(accepts("UROCE_LOG", "Debug") && log_threshold == LOG_LEVEL_DEBUG);
}

Test(settings, there_is_one_port) {
	cr_assert(accepts("UROCE_PCI", "0000:3b:00.0"));
	cr_assert_not(accepts("UROCE_VDEV", "net_memif"));
	cr_assert_null(settings_get());
}
