# SPDX-License-Identifier: BSD-3-Clause
"""The soak, and failed allocations. Each program in test/endurance says what it checks."""

import pytest

from lab import product, traffic
from lab.host import Host
from lab.network import Pair

PROGRAMS = product.BUILD / "test/endurance"
# The allocator counts the blocks in a thread's cache as in use.
EXACT_HEAP = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}


@pytest.mark.parametrize("seconds", [0, pytest.param(600, marks=pytest.mark.full)])
def test_soak(host: Host, seconds: int) -> None:
    soak = host.start([PROGRAMS / "soak", seconds], env=EXACT_HEAP).wait(seconds + 300)
    print(soak.output)
    for fault in "lost", "reordered", "duplicated", "corrupted":
        assert soak.counters[f"fault_{fault}"] > 0


@pytest.mark.parametrize("seconds", [0, pytest.param(300, marks=pytest.mark.full)])
@pytest.mark.parametrize(
    "link", ["udp", *(pytest.param(x, marks=pytest.mark.full) for x in ("af_packet", "af_xdp"))]
)
def test_soak_of_a_crowd_on_ports(pair: Pair, seconds: int) -> None:
    for host in pair.server, pair.client:
        traffic.serve(host)
    hosts = [pair.client.address, f"/proc/{pair.server.namespace.pid}/ns/net", pair.server.address]
    soak = pair.client.start([PROGRAMS / "soak_crowd", seconds, *hosts], env=EXACT_HEAP)
    print(soak.wait(seconds + 300).output)
    assert int(soak.wait_for_output(r"(\d+) queue pairs")[1]) > 2000


@pytest.mark.parametrize("story", ["start", "verbs", "rdma_cm", "sockets"])
def test_each_allocation_fails_in_turn(host: Host, story: str) -> None:
    options = "--sdp=only" if story == "sockets" else ""
    output = host.run([PROGRAMS / "shortage", story], options, 300).output.split()
    failures, reported = int(output[0]), int(output[2])
    # A stream that is short of memory stays on TCP, so only connect() has a failure to report.
    assert failures >= max(reported, 10) and reported >= (3 if story == "sockets" else 10)
