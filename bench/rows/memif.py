# SPDX-License-Identifier: BSD-3-Clause
"""perftest on DPDK's memif with the ICRC, beside the raw link."""

from collections.abc import Iterator

import baselines
import probes
from harness import Bench, Probe, Row
from lab import perftest
from lab.network import Pair


def tail(bench: Bench, pair: Pair) -> Row:
    """Each run's 99th percentile, beside its own median."""

    def once() -> list[float]:
        [row] = perftest.run(pair, "ib_send_lat -s 8 -n 200000").rows
        return [row["99% percentile[usec]"], row["t_typical[usec]"]]

    slow, median = bench.sample_together(
        once, ("ib_send_lat 8 B, 99th percentile", "us"), ("its median", "us")
    )
    return Row(pair.link, slow, median, at_most=3)


def measure(bench: Bench) -> Iterator[Row]:
    with bench.pair("shm") as loopback, bench.pair("memif") as pair:
        tcp, raw, send, *one_sided = bench.sample_in_turn(
            Probe("TCP, qperf", "us", lambda: baselines.tcp_latency_us(loopback)),
            probes.ceiling(pair, "latency"),
            *(probes.latency(pair, verb) for verb in ("send", "write", "read")),
        )
        yield Row("memif", send, raw, at_most=1.3)
        yield tail(bench, pair)
        yield from (Row("memif", figure, tcp, at_most=1) for figure in one_sided)

        raw, *bulk = bench.sample_in_turn(
            probes.ceiling(pair, "bulk"),
            *(probes.bandwidth(pair, verb) for verb in ("write", "send", "read")),
        )
        yield from (Row("memif", figure, raw, at_least=0.95) for figure in bulk)

        raw, rate = bench.sample_in_turn(probes.ceiling(pair, "rate"), probes.message_rate(pair))
        yield Row("memif", rate, raw, at_least=0.8)
