/* SPDX-License-Identifier: BSD-3-Clause */
#include "apps/uroce/doctor/finding.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define QUOTED_QUOTE "'\\''"

static bool failed;

static PRINTF(3, 0) void print(const char *verdict, const char *topic, const char *format,
			       va_list arguments)
{
	char line[1024];

	vsnprintf(line, sizeof(line), format, arguments);
	for (char *letter = line; *letter; letter++)
		if (iscntrl((unsigned char)*letter))
			*letter = '?';
	printf("%-4s  %-12s  %s\n", verdict, topic, line);
	/* The stack's own lines come on stderr, and should stand between the right two of ours. */
	fflush(stdout);
}

void finding(enum verdict verdict, const char *topic, const char *format, ...)
{
	static const char *const words[] = {"ok", "note", "FAIL"};
	va_list arguments;

	failed |= verdict == VERDICT_FAIL;
	va_start(arguments, format);
	print(words[verdict], topic, format, arguments);
	va_end(arguments);
}

void remedy(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print("", "        fix:", format, arguments);
	va_end(arguments);
}

bool findings_failed(void)
{
	return failed;
}

struct shell_word quoted(const char *text)
{
	struct shell_word word = {"'"};
	char *end = word.text + 1;
	const char *letter = text;

	while (isalnum((unsigned char)*letter) || (*letter && strchr("/._-:,=+@", *letter)))
		letter++;
	if (!*letter) {
		snprintf(word.text, sizeof(word.text), "%s", text);
		return word;
	}
	for (; *text && end < word.text + sizeof(word.text) - sizeof(QUOTED_QUOTE) - 1; text++) {
		if (*text == '\'')
			end = stpcpy(end, QUOTED_QUOTE);
		else
			*end++ = *text;
	}
	*end = '\'';
	return word;
}
