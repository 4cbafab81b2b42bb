# SPDX-License-Identifier: BSD-3-Clause
"""A long stream on the default link tries the single copy, where the kernel allows it already."""

from pathlib import Path

import pytest

from lab import perftest
from lab.network import Pair

pytestmark = pytest.mark.parametrize("link", ["shm"])

YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
# Only a backlog is copied so. Lists make one, even where the ring keeps up with single posts.
STREAM = "-s 65536 -n 3072 --post_list 64"


def fetched_packets(pair: Pair, verb: str) -> int:
    result = perftest.run(pair, f"ib_{verb}_bw {STREAM}")
    for end in result.server, result.client:
        assert end.counters["shm_fetch_failed"] == 0
    return (result.client if verb == "read" else result.server).counters["shm_single_copy_pkts"]


@pytest.mark.parametrize(
    "verb", [pytest.param("write", marks=pytest.mark.sanitized), "send", "read"]
)
def test_a_stream_tries_it_if_the_kernel_lets_peers_trace(pair: Pair, verb: str) -> None:
    restricted = YAMA.exists() and int(YAMA.read_text()) > 0
    assert (fetched_packets(pair.unprivileged(), verb) == 0) == restricted


def test_a_sender_that_may_not_be_traced_is_not(pair: Pair) -> None:
    """The kernel lets nobody trace a process that has a capability which they lack."""
    shared = f"ib_write_bw {perftest.COMMON} {STREAM}"
    server = pair.server.start(f"setpriv --bounding-set=-sys_ptrace {shared}")
    server.wait_for_port(perftest.PORT)
    pair.client.run(f"{shared} {pair.server.address}")
    counters = server.wait().counters
    assert counters["rcvd_pkts"] >= 3000 * 16
    assert counters["shm_single_copy_pkts"] == counters["shm_fetch_failed"] == 0
