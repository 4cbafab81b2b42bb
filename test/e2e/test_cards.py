# SPDX-License-Identifier: BSD-3-Clause
"""The stack on a model NIC, with each habit of real ones; and beside other users of DPDK."""

import re
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from lab import model, perftest, pingpong, product, services, traffic
from lab.network import Lab, Pair

PROGRAMS = product.BUILD / "test/drivers/ethdev"
# Each side sends 6,400 packets, with a timeout that outlasts a reset.
STREAM = "ib_send_bw -b -q 4 -s 16384 -n 100 -u 19"


def wire(lab: Lab, server: str, client: str, options: str = "") -> Pair:
    return model.wired(lab, server, client).with_options(options)


@pytest.mark.parametrize(
    ("habits", "options", "counter"),
    [
        ("fill=2", "", ""),
        ("hoard=8192", "", "port_no_buffers"),
        ("no_padding=1", "", ""),
        ("vlan_filter=1", "--vlan 100", ""),
        ("mtu=1460", "", ""),
        ("mtu=1460", "--mtu 1460", ""),
        ("link_ms=300", "", ""),
        ("hang_at=3000", "", "port_resets"),
        pytest.param(
            "reset_at=3000,vlan_filter=1", "--vlan 100", "port_resets", marks=pytest.mark.sanitized
        ),
    ],
)
def test_a_stream_survives_a_habit(lab: Lab, habits: str, options: str, counter: str) -> None:
    result = perftest.run(wire(lab, habits, habits, options), STREAM)
    for end in result.server, result.client:
        assert end.counters["rx_icrc_encapsulated"] == 0
        for name in "port_resets", "port_no_buffers":
            assert bool(end.counters[name]) == (name == counter)


@pytest.mark.threads
def test_lcores_come_through_a_reset_that_fails_at_first(lab: Lab) -> None:
    pair = wire(lab, "reset_at=3000,reset_faults=1,hoard=512", "")
    pair = replace(pair, server=pair.server.with_options("--lcores 0,1"))
    server = perftest.run(pair, STREAM).server
    assert server.counters["port_resets"] == 1
    assert re.search("the port needs a reset.*Input/output error", server.errors)


def test_a_sender_that_outruns_the_port_gets_everything_through(lab: Lab) -> None:
    pair = wire(lab, "ring=64,pace_ns=5000", "", "--recovery go-back-n")
    server = perftest.run(pair, "ib_send_bw -s 65536 -n 100 -u 16").server
    assert server.counters["port_rx_missed"] > 0


@pytest.mark.parametrize("link", ["af_packet", "af_xdp", "memif"])
def test_a_program_that_has_started_dpdk_gets_a_port(pair: Pair) -> None:
    """Its guest is still being sent to when it cleans up."""
    if pair.link == "memif":
        refused = pair.server.start([PROGRAMS / "dpdk_program"]).wait(status=1)
        assert "or make it the client" in refused.errors
    traffic.serve(pair.server)
    program = pair.client.start([PROGRAMS / "dpdk_program"])
    program.wait_for_output("^ports: 1$")
    assert "its own log" in program.errors
    services.run(pair, "rping -s -V -C 3", f"rping -c -V -C 3 -a {pair.server.address}")
    traffic.start_stream(pair)
    assert program.stop(signal.SIGUSR1).status == 0


@pytest.mark.parametrize("link", ["af_packet", "memif"])
def test_a_driver_that_the_port_does_not_need_is_not_loaded(pair: Pair) -> None:
    """This one cannot be, as the mlx drivers cannot beside another libibverbs."""
    [folder] = Path("/usr/lib").glob("*/dpdk/pmds-*")
    pair.server.run_plain(["touch", folder / "librte_net_broken.so"])
    holder = traffic.serve(pair.server)
    assert "librte_net_virtio" not in Path(f"/proc/{holder.pid}/maps").read_text()
    pingpong.run(pair, "ibv_rc_pingpong -c -n 10")
    holder.stop()
    launcher = ["setpriv", "--bounding-set=-sys_admin", product.uroce(), "serve"]
    refused = pair.server.start_plain([*launcher, *pair.server.options]).wait(status=1)
    assert re.search("CAP_SYS_ADMIN.*librte_net_broken", refused.errors)
