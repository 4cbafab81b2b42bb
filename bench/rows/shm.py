# SPDX-License-Identifier: BSD-3-Clause
"""perftest on the default link, beside kernel TCP and UCX's own shared memory."""

from collections.abc import Iterator

import baselines
import probes
from harness import Bench, Probe, Row


def measure(bench: Bench) -> Iterator[Row]:
    with bench.pair("shm") as pair:
        plain = pair.native()
        tcp, raw, ucx, send, *one_sided = bench.sample_in_turn(
            Probe("TCP, qperf", "us", lambda: baselines.tcp_latency_us(pair)),
            probes.ceiling(pair, "latency"),
            probes.ucx_latency(plain, "shm", 1_000_000),
            *(probes.latency(pair, verb) for verb in ("send", "write", "read")),
        )
        yield Row("shm", send, tcp, at_most=0.05)
        yield Row("shm", send, ucx, at_most=1)
        yield Row("shm", send, raw)
        yield from (Row("shm", figure, tcp, at_most=1) for figure in one_sided)

        tcp, raw, ucx, *bulk = bench.sample_in_turn(
            Probe("TCP, iperf3", "Gb/s", lambda: baselines.tcp_bandwidth_gbps(pair)),
            probes.ceiling(pair, "bulk"),
            probes.ucx_bandwidth(plain, "shm", 60_000),
            *(probes.bandwidth(pair, verb) for verb in ("write", "send", "read")),
        )
        yield from (Row("shm", figure, tcp, at_least=2) for figure in bulk)
        yield from (Row("shm", figure, ucx, at_least=1.2) for figure in bulk)
        yield Row("shm", bulk[0], raw)

        raw, rate, ucx = bench.sample_in_turn(
            probes.ceiling(pair, "rate"),
            probes.message_rate(pair),
            probes.ucx_message_rate(plain, "shm", 5_000_000),
        )
        yield Row("shm", rate, at_least=10)
        yield Row("shm", rate, ucx, at_least=2)
        yield Row("shm", rate, raw)
