# SPDX-License-Identifier: BSD-3-Clause
"""perftest as nobody on the UDP link across a veth pair, beside kernel TCP and bare UDP sockets."""

from collections.abc import Iterator
from dataclasses import replace

import baselines
import probes
from harness import Bench, Figure, Probe, Row
from lab import perftest, product
from lab.network import INTERFACE, Pair

# Each link MTU, and the RoCE MTU that it carries.
MTUS = {1500: 1024, 9000: 4096}
# The most that a socket is given under Linux's default net.core.rmem_max of 208 KiB.
DEFAULT_BUFFER_BYTES = 2 * 208 * 1024


def bare(pair: Pair, name: str, unit: str, kind: str, *more: str) -> Probe:
    """What bench/datagrams gets from plain sockets."""

    def once() -> float:
        program = product.BUILD / "bench/datagrams/datagrams"
        near, far = (replace(host, unprivileged=False) for host in (pair.server, pair.client))
        server = near.start_plain([program, "server", near.address])
        server.wait_for_output("ready")
        output = far.run_plain([program, kind, near.address, *more]).output
        server.wait()
        return float(output)

    return Probe(name, unit, once)


def named(probe: Probe, suffix: str) -> Probe:
    return replace(probe, name=f"{probe.name}, {suffix}")


def small_messages(bench: Bench, pair: Pair) -> Iterator[Row]:
    tcp, loop, send = bench.sample_in_turn(
        Probe("TCP, qperf", "us", lambda: baselines.tcp_latency_us(pair)),
        bare(pair, "bare UDP", "us", "latency"),
        probes.latency(pair, "send"),
    )
    yield Row("udp", send, tcp, at_most=0.5)
    yield Row("udp", send, loop)
    calls, rate = bench.sample_in_turn(
        bare(pair, "bare UDP, a call for each", "M/s", "rate"), probes.message_rate(pair)
    )
    yield Row("udp", rate, calls, at_least=3)


def bulk(bench: Bench, pair: Pair, link_mtu: int) -> Iterator[Row]:
    tcp, loop, *figures = bench.sample_in_turn(
        Probe("TCP, iperf3", "Gb/s", lambda: baselines.tcp_bandwidth_gbps(pair)),
        bare(pair, "bare UDP with copies", "Gb/s", "bulk", str(MTUS[link_mtu])),
        *(
            named(probes.bandwidth(pair, verb), f"MTU {link_mtu}")
            for verb in ("write", "send", "read")
        ),
    )
    for figure in figures:
        yield Row("udp", figure, tcp, at_least=1)
        yield Row("udp", figure, loop, at_least=0.85)


def hardships(bench: Bench, pair: Pair, link_mtu: int) -> Iterator[Row]:
    drops: list[float] = []

    def with_small_buffers() -> float:
        small = pair.with_options(f"--socket-buffer {DEFAULT_BUFFER_BYTES}")
        result = perftest.run(small, f"ib_write_bw -s {probes.BULK_BYTES} -D 1 --report_gbits")
        drops.append(sum(end.counters["port_rx_missed"] for end in (result.server, result.client)))
        return result.rows[0]["BW average[Gb/sec]"]

    usual = named(probes.bandwidth(pair, "write"), f"MTU {link_mtu}")
    lossy = probes.bandwidth(pair.with_options("--fault loss=1%"), "write")
    clean, losing, small = bench.sample_in_turn(
        replace(usual, name="no loss, large buffers"),
        named(lossy, f"MTU {link_mtu}, 1% loss"),
        Probe(f"{usual.name}, 208 KiB buffers", "Gb/s", with_small_buffers),
    )
    yield Row("udp", losing, clean, at_least=0.8)
    yield Row("udp", small, clean, at_least=0.7)
    yield Row("udp", Figure(f"{small.name}, dropped", "datagrams", tuple(drops)), at_most=0)


def measure(bench: Bench) -> Iterator[Row]:
    with bench.pair("udp") as privileged:
        pair = privileged.unprivileged()
        for link_mtu in MTUS:
            for host in pair.server, pair.client:
                host.ip(f"link set {INTERFACE} mtu {link_mtu}")
            if link_mtu == min(MTUS):
                yield from small_messages(bench, pair)
            yield from bulk(bench, pair, link_mtu)
            yield from hardships(bench, pair, link_mtu)
