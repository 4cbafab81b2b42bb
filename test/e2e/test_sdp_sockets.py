# SPDX-License-Identifier: BSD-3-Clause
"""Sockets on SDP behave as they do on the kernel's TCP, and fall back to it."""

import sys
from pathlib import Path

import pytest

from lab import product
from lab.host import Host
from lab.network import Lab, Pair
from lab.process import wait_until
from abi.sockets.scenarios import SCENARIOS

PROGRAMS = product.SOURCE / "test/abi/sockets"
ONLY = "--sdp=only"
PORT = 7000


def python(name: str, *arguments: str | int | Path) -> list[str | int | Path]:
    return [sys.executable, PROGRAMS / f"{name}.py", *arguments]


@pytest.mark.parametrize(
    ("seed", "connections"),
    [
        pytest.param(1, 150, marks=pytest.mark.sanitized),
        pytest.param(2, 4000, marks=pytest.mark.full),
    ],
)
def test_seeded_calls_give_what_the_kernel_gives(host: Host, seed: int, connections: int) -> None:
    expected = host.folder / "expected"
    expected.write_text(host.run_plain(python("differential", seed, connections), 300).output)
    ours = host.run(python("differential", seed, connections, expected), ONLY, 300)
    assert ours.output.splitlines() == expected.read_text().splitlines()
    assert ours.counters["sdp_connected"] == connections
    for error in "EAGAIN", "EPIPE", "ECONNRESET", "ENOTCONN":
        assert error in ours.output


@pytest.mark.sanitized
@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(host: Host, name: str) -> None:
    program = host.run(python("scenarios", name), ONLY)
    assert program.errors == ""
    assert program.counters["sdp_connected"] + program.counters["sdp_accepted"] > 0
    if name == "full_backlog_delays":
        assert program.counters["sdp_backlog_full"] > 0
    if name == "accept_then_fork":
        assert program.counters["sdp_relayed"] == 2
    if name in ("child_that_ignores_the_stream", "subprocess_leaves_streams_alone"):
        assert program.counters["sdp_relayed"] == 0


def test_large_writes_are_fetched_in_place(host: Host) -> None:
    """Only if the reader comes within a millisecond, which may take a busy machine some tries."""
    bulk = python("scenarios", "bulk_in_every_size")
    wait_until(lambda: host.run(bulk, ONLY).counters["sdp_zero_copy_bytes"], "a fetch", 120)


def test_the_scenarios_hold_on_the_kernel(host: Host) -> None:
    for program in [host.start_plain(python("scenarios", name)) for name in SCENARIOS]:
        program.wait()
    host.run_plain([product.BUILD / "test/abi/sockets/handlers"])


def test_signal_handlers_cancellation_and_fortified_calls(host: Host) -> None:
    assert host.run([product.BUILD / "test/abi/sockets/handlers"], ONLY).counters["sdp_connected"] == 1


def test_listener_takes_both_kinds(pair: Pair) -> None:
    server = pair.server.start(python("peers", "echo", PORT), ONLY).wait_for_port(PORT)
    (pair.client.folder / "enough").touch()
    pair.client.run_plain(python("peers", "nonblocking", pair.server.address, PORT))
    pair.client.run(python("peers", "hold", pair.server.address6, PORT), ONLY)
    assert server.wait().counters["sdp_accepted"] == 1


def test_loopback_listener_is_reached_beside_an_uplink(lab: Lab) -> None:
    pair = lab.pair("af_packet").with_options(ONLY)
    pair.server.start(python("peers", "echo", PORT, "127.0.0.1")).wait_for_port(PORT)
    pair.server.run(python("peers", "nonblocking", "127.0.0.1", PORT))
    outsider = pair.client.run(python("peers", "timed", pair.server.address, PORT))
    assert outsider.output == "Connection refused\n"


def test_client_falls_back_to_tcp(pair: Pair) -> None:
    pair.server.start_plain(python("peers", "echo", PORT)).wait_for_port(PORT)
    address = pair.server.address
    client = pair.client.run(python("peers", "timed", address, PORT, PORT, PORT + 1), "--sdp")
    first, second, third = client.output.splitlines()
    assert float(first) > 0 and float(second) > 0 and third == "Connection refused"
    assert (client.counters["sdp_fallbacks"], client.counters["sdp_connected"]) == (3, 0)
    client = pair.client.run(python("peers", "nonblocking", address, PORT), "--sdp")
    assert (client.counters["sdp_fallbacks"], client.errors) == (1, "")


def test_only_refuses_to_fall_back_except_for_unlisted_ports(host: Host) -> None:
    for port in PORT, PORT + 1:
        host.start_plain(python("peers", "echo", port)).wait_for_port(port)
    options = [ONLY, "--sdp-ports", f"80,{PORT - 9}-{PORT}"]
    client = host.run(python("peers", "timed", "127.0.0.1", PORT, PORT + 1), options)
    listed, unlisted = client.output.splitlines()
    assert listed == "Connection refused" and float(unlisted) > 0
    assert client.counters["sdp_fallbacks"] == 0


def test_wrong_port_list_is_explained(host: Host) -> None:
    refusal = host.start("true", "--sdp --sdp-ports http").wait(status=None)
    assert refusal.status != 0 and "--sdp-ports" in refusal.errors


def test_stream_that_exec_ended_says_so(host: Host) -> None:
    host.start(python("peers", "echo", PORT), ONLY).wait_for_port(PORT)
    program = host.start(python("peers", "exec_with_stream", "::1", PORT), ONLY).wait(status=1)
    assert "does not survive exec" in program.errors and "not connected" in program.errors


def test_stream_that_daemon_ended_says_so(host: Host) -> None:
    host.start(python("peers", "echo", PORT), ONLY).wait_for_port(PORT)
    program = host.run(python("peers", "orphan", "::1", PORT), ONLY)
    wait_until(lambda: program.output == "b''\n", "the end of the stream")
    assert "ended with the process that opened it" in program.errors


@pytest.mark.sanitized
def test_rogue_peers_reset_their_own_streams_alone(host: Host) -> None:
    server = host.start(python("peers", "echo", PORT), ONLY).wait_for_port(PORT)
    bystander = host.start(python("peers", "hold", "127.0.0.1", PORT), ONLY)
    bystander.wait_for_output("ping")
    for offence in "malformed", "oversized":
        host.run_plain([product.BUILD / "test/sdp/rogue", PORT, offence])
    no_hello = host.start_uroce(f"connect 127.0.0.1 --service {0x10000 + PORT}").wait(status=None)
    assert no_hello.status != 0
    (host.folder / "enough").touch()
    assert "still here" in bystander.wait().output
    assert server.wait().counters["sdp_malformed"] == 3


def test_credit_overrun_resets_the_stream(host: Host) -> None:
    server = host.start(python("peers", "deaf", PORT), ONLY).wait_for_port(PORT)
    host.run_plain([product.BUILD / "test/sdp/rogue", PORT, "overrun"])
    assert server.wait().counters["sdp_credit_overruns"] == 1


@pytest.mark.parametrize("link", ["shm", pytest.param("af_packet", marks=pytest.mark.full)])
def test_idle_stream_learns_that_its_peer_was_killed(pair: Pair) -> None:
    server = pair.server.start(python("peers", "echo", PORT), ONLY).wait_for_port(PORT)
    client = pair.client.start(python("peers", "hold", pair.server.address, PORT), ONLY)
    client.wait_for_output("ping")
    server.kill()
    assert "ended" in client.wait().output


def test_ten_thousand_idle_streams(host: Host) -> None:
    server = host.start(python("peers", "echo", PORT), ONLY).wait_for_port(PORT)
    client = host.run(python("peers", "crowd", "127.0.0.1", PORT, 10_000), ONLY, 300)
    assert max(map(float, client.output.split())) < 64
    assert server.wait().counters["sdp_accepted"] == 10_001
