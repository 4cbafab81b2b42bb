#!/bin/sh
# SPDX-License-Identifier: BSD-3-Clause
# Runs a Criterion program so that it leaves its results as JUnit XML.
for word; do
	# A launcher may come before it.
	case ${word##*/} in test_*) results=$UROCE_BUILD/results/${word##*/} ;; esac
done
: "${results:?the program must be named test_SOMETHING}"
rm -f "$results".leaks.*
# Each test is a process, and TSan would wait a second at the end of each.
export TSAN_OPTIONS="atexit_sleep_ms=50:${TSAN_OPTIONS-}"
# Criterion passes a test that leaks, since the sanitizer speaks only after its verdict.
LSAN_OPTIONS="log_path='$results.leaks':suppressions='${0%/*}/leaks.supp':print_suppressions=0" \
	CRITERION_OUTPUTS="xml:$results.xml" "$@"
status=$?
# Their failure is the result that meson expects.
case $results in */test_runner_*) rm -f "$results.xml" ;; esac
for report in "$results".leaks.*; do
	if [ -e "$report" ] && grep -q 'ERROR: ' "$report"; then
		cat "$report" >&2
		status=1
	fi
done
exit $status
