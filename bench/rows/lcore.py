# SPDX-License-Identifier: BSD-3-Clause
"""Pinned lcores on a model NIC, one direction at a time, beside a bare loop.

The NIC moves buffers by pointer, and its far end is a model of a RoCE card. So the figures are the
stack's and its DPDK module's, with no PCIe or DMA in them.
"""

import os
from collections.abc import Iterator
from dataclasses import replace

from harness import Bench, Probe, Row
from lab import model, product
from lab.host import Host
from lab.network import Lab

NOTE = "(modelled)"
MESSAGE_BYTES = 65536
MESSAGES = 100_000
# What the rings of drivers/ethdev/profile.c go round, with a burst in hand.
BUFFERS = {"send": 256, "receive": 2048 + 32}
LOADS = {
    "send": {"write": "WRITE, sending", "read-from": "READ, sending"},
    "receive": {"written": "WRITE, receiving", "read": "READ, receiving"},
}
CPUS = [str(cpu) for cpu in sorted(os.sched_getaffinity(0))]


def bulk(host: Host, name: str, load: str, mtu: int = 4096, lcores: int = 1, qps: int = 1) -> Probe:
    arguments = f"{load} {mtu} {MESSAGE_BYTES} {MESSAGES * lcores // qps} {qps}"
    cpus = ",".join(CPUS[:lcores])
    return Probe(name, "Gb/s", lambda: float(model.load(host, cpus, arguments).output))


def bare(host: Host, direction: str, mtu: int) -> Probe:
    program = product.BUILD / "bench/lcore/bench_bare"
    command = [str(word) for word in (program, direction, mtu, BUFFERS[direction])]
    pinned = replace(host, cpus=CPUS[0])
    return Probe("bare loop", "Gb/s", lambda: float(pinned.run_plain(command).output))


def instructions(host: Host, name: str, load: str) -> Probe:
    arguments = f"{load} 1024 64 1024 1 steps"
    return Probe(name, "instr.", lambda: float(model.load(host, CPUS[0], arguments).output))


def one_lcore(bench: Bench, host: Host) -> Iterator[Row]:
    for mtu, target in (4096, 0.85), (1024, 0.65):
        for direction, loads in LOADS.items():
            baseline, *figures = bench.sample_in_turn(
                bare(host, direction, mtu),
                *(bulk(host, f"{name}, MTU {mtu}", load, mtu) for load, name in loads.items()),
            )
            yield from (
                Row("model", each, baseline, at_least=target, note=NOTE) for each in figures
            )
    for load, name in ("write", "64 B WRITE, sending"), ("written", "64 B WRITE, receiving"):
        [figure] = replace(bench, repeats=1).sample_in_turn(instructions(host, name, load))
        yield Row("model", figure, at_most=250, note=NOTE)


def measure(bench: Bench) -> Iterator[Row]:
    with Lab() as lab:
        # The program's own thread keeps off the first lcore.
        host = replace(model.modelled(lab, ""), cpus=CPUS[-1])
        yield from one_lcore(bench, host)
        for load, name in ("written", "WRITE, receiving"), ("read-from", "READ, sending"):
            two, one = bench.sample_in_turn(
                bulk(host, f"{name}, two lcores", load, lcores=2, qps=4),
                bulk(host, "one lcore", load, qps=2),
            )
            yield Row("model", two, one, at_least=1.9, note=NOTE)
        outrun, matched = bench.sample_in_turn(
            bulk(
                replace(model.modelled(lab, "gbps=400"), cpus=CPUS[-1]),
                "WRITE from a card at 400 Gb/s",
                "written",
            ),
            bulk(host, "at the lcore's own pace", "written"),
        )
        yield Row("model", outrun, matched, at_least=0.8, note=NOTE)
