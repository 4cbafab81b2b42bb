# SPDX-License-Identifier: BSD-3-Clause
"""Bulk arrives whole while both ends fork, exec, stop and pass their streams on."""

import itertools
import sys
import time
from dataclasses import replace

import pytest

from lab import product
from lab.network import Pair, add_rules
from lab.process import Process

STORM = (sys.executable, product.SOURCE / "test/abi/sockets/storm.py")
PORT = 7000
LONG = pytest.mark.full


def start(pair: Pair, streams: int, seeds: int) -> list[Process]:
    ends = []
    for stream in range(streams):
        run = PORT + stream, stream * seeds, seeds
        ends += [pair.server.start([*STORM, "serve", *run]).wait_for_port(PORT + stream)]
        ends += [pair.client.start([*STORM, "call", pair.server.address, *run])]
    return ends


def check(ends: list[Process]) -> None:
    assert [end.wait(600).output for end in ends] == [""] * len(ends)
    for name in "sdp_bytes_received", "sdp_bytes_returned":
        assert sum(end.counters[name] for end in ends) > 0


@pytest.mark.parametrize(
    ("link", "options", "streams", "seeds"),
    [
        ("shm", "--sdp", 5, 8),
        ("udp", "--sdp=only", 5, 8),
        pytest.param("shm", "--sdp=only", 10, 100, marks=LONG),
        pytest.param("udp", "--sdp --fault loss=5%", 8, 80, marks=LONG),
    ],
)
def test_storm(pair: Pair, options: str, streams: int, seeds: int) -> None:
    check(start(pair.with_options(options), streams, seeds))


@LONG
@pytest.mark.parametrize("link", ["udp"])
def test_storm_on_a_link_that_comes_and_goes(pair: Pair) -> None:
    ends = start(pair.with_options("--sdp=only"), 8, 60)
    outages = itertools.product((0.05, 0.3, 0.6, 2.5), (pair.server, pair.client))
    for seconds, host in list(outages) * 4:
        time.sleep(1)
        add_rules(host, "input", "udp dport 4791 drop")
        time.sleep(seconds)
        replace(host, unprivileged=False).run_plain("nft flush ruleset")
    check(ends)


@LONG
@pytest.mark.parametrize("link", ["udp"])
def test_the_storm_holds_on_the_kernel(pair: Pair) -> None:
    ends = start(pair.native(), 5, 8)
    assert [end.wait(600).output for end in ends] == [""] * len(ends)
