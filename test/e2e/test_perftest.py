# SPDX-License-Identifier: BSD-3-Clause
"""Debian's perftest and rdma-core's examples, unmodified, over each link."""

import itertools
import os
import re
from collections.abc import Iterator

import pytest

from lab import lcores, perftest, pingpong, product, traffic
from lab.host import Host
from lab.network import Lab, Pair

LINKS = ["shm", "af_packet", "memif"]
VERBS = ["send", "write", "read", "atomic"]
ALL_SIZES = [2**power for power in range(1, 24)]

# CI runs every program on the default link and on one of the ports, and some variants.
QUICK = {
    "shm": [
        *(f"ib_{verb}_{kind}" for verb in VERBS for kind in ("lat", "bw")),
        *("ib_send_bw -a", "ib_write_lat -D 2", "ib_send_bw -b", "ib_atomic_bw -b"),
        *("ib_write_bw -q 8", "ib_read_bw -q 8"),
    ],
    "af_packet": ["ib_send_lat", "ib_read_lat", "ib_write_bw", "ib_send_bw -b", "ib_read_bw -b"],
    "memif": ["ib_write_lat", "ib_atomic_lat", "ib_atomic_bw", "ib_read_bw -q 8", "ib_write_bw -b"],
}


def variants(verb: str, kind: str) -> list[str]:
    """Those that perftest allows."""
    sizes = [] if verb == "atomic" else ["-a"]
    return ["", *sizes, "-D 2", *(["-b", "-q 8"] if kind == "bw" else [])]


def matrix() -> Iterator[object]:
    for link, verb, kind in itertools.product(LINKS, VERBS, ["lat", "bw"]):
        for variant in variants(verb, kind):
            program = f"ib_{verb}_{kind}"
            quick = f"{program} {variant}".strip() in QUICK[link]
            marks = [] if quick else [pytest.mark.full]
            if link != "memif" and variant == "-b":
                marks.append(pytest.mark.sanitized)
            yield pytest.param(link, program, variant, marks=marks)


@pytest.fixture
def pair(lab: Lab, link: str) -> Pair:
    """The default link must need no privilege and no locked memory."""
    return lab.pair(link).unprivileged() if link == "shm" else lab.pair(link)


@pytest.mark.parametrize("link", LINKS)
def test_devinfo(pair: Pair) -> None:
    output = pair.server.run("ibv_devinfo -v").output
    assert re.search(r"hca_id:\s+uroce0\n", output)
    assert re.search(r"state:\s+PORT_ACTIVE", output)
    assert re.search(r"link_layer:\s+Ethernet", output)
    assert re.search(r"active_mtu:\s+4096", output)
    assert f"::ffff:{pair.server.address}, RoCE v2" in output


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("link", "options"),
    [
        *(("shm", "-c"), ("shm", "-c -e"), ("af_packet", "-c -e"), ("memif", "-c -e")),
        *(pytest.param(link, "-c", marks=pytest.mark.full) for link in ("af_packet", "memif")),
    ],
)
def test_rc_pingpong(pair: Pair, options: str) -> None:
    for side in pingpong.run(pair, f"ibv_rc_pingpong -n 200 {options}"):
        assert "200 iters in" in side.output
        assert "invalid data" not in side.output


@pytest.mark.parametrize(("link", "program", "variant"), matrix())
def test_perftest(pair: Pair, program: str, variant: str) -> None:
    iterations = {"-a": "-n 5", "-D 2": ""}.get(variant, "-n 200")
    result = perftest.run(pair, f"{program} {variant} {iterations}", timeout=60)
    assert re.search(r"Device\s+: uroce0", result.client.output)
    if variant == "-a":
        assert [row["#bytes"] for row in result.rows] == ALL_SIZES
    else:
        [row] = result.rows
        assert row["#iterations"] >= 200
    assert result.server.counters["rcvd_pkts"] >= sum(row["#iterations"] for row in result.rows)


def test_a_host_with_only_loopback_is_enough(host: Host) -> None:
    result = perftest.run(Pair("shm", host, host).unprivileged(), "ib_write_bw -n 200")
    assert len(result.rows) == 1


def test_the_preload_works_without_the_command(host: Host) -> None:
    env = {"LD_PRELOAD": str(product.prefix() / "lib/liburoce.so")}
    assert "uroce0" in host.start_plain("ibv_devices", env).wait().output


@pytest.mark.parametrize("link", LINKS)
def test_pinned_poll_loops(pair: Pair) -> None:
    cpus = sorted(os.sched_getaffinity(0))
    server = pair.server.with_options(f"--lcores {cpus[0]}")
    client = pair.client.with_options(f"--lcores {cpus[-1]}")
    pair = Pair(pair.link, server, client)
    assert len(perftest.run(pair, "ib_read_bw -n 200 -q 2").rows) == 1

    serving, asking = traffic.start_stream(pair)
    lcores.wait_for_work(server, serving, [cpus[0]])
    lcores.wait_for_work(client, asking, [cpus[-1]])
