# SPDX-License-Identifier: BSD-3-Clause
"""Runs a program's cases in turn, each in a process of its own."""

import signal
from collections.abc import Callable

from abi.sockets.scenarios import fork, join

CASES: list[Callable[[], None]] = []


def case(function: Callable[[], None]) -> Callable[[], None]:
    CASES.append(function)
    return function


def run_cases() -> None:
    for each in CASES:
        join(fork(lambda: (signal.alarm(40), each())))  # noqa: B023
