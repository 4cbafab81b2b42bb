# SPDX-License-Identifier: BSD-3-Clause
"""What `uroce run --check` costs: the same programs with it and without."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import probes
from harness import Bench, Probe, Row
from lab.network import Pair

RATES: list[Callable[[Pair], Probe]] = [
    probes.message_rate,
    lambda pair: probes.bandwidth(pair, "write", 8),
    lambda pair: probes.bandwidth(pair, "write"),
    lambda pair: probes.bandwidth(pair, "send"),
    # perftest posts every receive on one buffer, so only UCX pays for the search for overlaps.
    lambda pair: probes.ucx_message_rate(pair, "rc", 2_000_000),
]


def measure(bench: Bench) -> Iterator[Row]:
    with bench.pair("shm") as pair:

        def on_and_off(make: Callable[[Pair], Probe]) -> Row:
            on, off = make(pair.with_options("--check")), replace(make(pair), name="no --check")
            figure, baseline = bench.sample_in_turn(on, off)
            return Row("shm", figure, baseline)

        yield from (replace(on_and_off(make), at_least=0.5) for make in RATES)
        yield replace(on_and_off(lambda ends: probes.latency(ends, "send")), at_most=2)
