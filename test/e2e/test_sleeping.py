# SPDX-License-Identifier: BSD-3-Clause
"""Programs that sleep: who is woken, and the model of handing the engine over."""

import re
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest

from lab import product
from lab.network import Pair
from lab.process import Process

MODEL = product.SOURCE / "test/engine/custody.pml"
EVENTS = product.BUILD / "bench/events/bench_events"
PORT = 7472


def check_model(folder: Path, definition: str, optimization: str) -> str:
    for command in (
        ["spin", f"-D{definition}", "-a", str(MODEL)],
        ["cc", optimization, "-w", "-DSAFETY", "-DNOFAIR", "-o", "pan", "pan.c"],
    ):
        subprocess.run(command, cwd=folder, check=True)
    # Threads that sleep for ever are no error in themselves.
    return subprocess.check_output(["./pan", "-E", "-n", "-w22"], cwd=folder, text=True)


@pytest.mark.parametrize("calls", [2, pytest.param(3, marks=pytest.mark.full)])
def test_the_model_loses_no_wake_up(tmp_path: Path, calls: int) -> None:
    report = check_model(tmp_path, f"CALLS={calls}", "-O1")
    assert "errors: 0" in report
    assert "not completed" not in report and "too small" not in report


@pytest.mark.parametrize(
    "broken",
    [
        pytest.param(name, marks=[pytest.mark.full] * bool(place))
        for place, name in enumerate(re.findall(r"#if\w+ (BROKEN_\w+)", MODEL.read_text()))
    ],
)
def test_the_model_needs_each_step(tmp_path: Path, broken: str) -> None:
    assert "assertion violated" in check_model(tmp_path, broken, "-O0")


def background_sleeps(process: Process) -> int:
    [status] = [
        text
        for task in Path(f"/proc/{process.pid}/task").iterdir()
        if "uroce-progress" in (text := (task / "status").read_text())
    ]
    return int(re.findall(r"^voluntary_ctxt_switches:\s+(\d+)", status, re.MULTILINE)[0])


@pytest.mark.parametrize("link", ["shm"])
@pytest.mark.parametrize(("carrier", "options"), [("rdma", ""), ("tcp", "--sdp=only")])
def test_a_message_wakes_one_thread(pair: Pair, carrier: str, options: str) -> None:
    """Requests come too slowly for a spin, so the server must sleep for each, and only once."""
    job = f"{pair.server.address} {PORT} 1 64 600 2000"
    server, client = pair.with_options(options).run(
        f"{EVENTS} {carrier} server {job}", f"{EVENTS} {carrier} client {job}", PORT
    )
    assert server.counters["rcvd_pkts"] > 20
    assert float(server.output.split()[2]) < 1.6
    # The client also sleeps until its next request is due.
    assert float(client.output.split()[2]) < 2.6


@pytest.mark.parametrize("link", ["shm", "udp"])
def test_no_timer_runs_once_the_messages_have_stopped(pair: Pair) -> None:
    """The client asks once, and then not for a minute."""
    job = f"{pair.server.address} {PORT} 1 64 1000 60000000"
    server = pair.server.start(f"{EVENTS} rdma server {job}").wait_for_port(PORT)
    client = pair.client.start(f"{EVENTS} rdma client {job}")
    call = Path(f"/proc/{client.pid}/wchan")
    client.wait_for(lambda: "nanosleep" in call.read_text(), "its pause")

    def stays_asleep() -> bool:
        before = [background_sleeps(end) for end in (server, client)]
        time.sleep(0.2)
        return before == [background_sleeps(end) for end in (server, client)]

    assert any(stays_asleep() for _ in range(10))


@pytest.mark.parametrize(
    ("link", "options"),
    [
        ("udp", ""),
        ("shm", "--lcores 0"),
        pytest.param("af_packet", "", marks=pytest.mark.full),
        ("memif", ""),
    ],
)
@pytest.mark.parametrize(("connections", "gap_us"), [(5, 0), (1, 3000)])
def test_sleepers_are_woken_on_other_links_and_by_lcores(
    pair: Pair, options: str, connections: int, gap_us: int
) -> None:
    """Either end fails if a message does not come. A memif port can wake nobody."""
    job = f"{pair.server.address} {PORT} {connections} 20000 300 {gap_us}"
    server, client = replace(pair, server=pair.server.with_options(options)).run(
        f"{EVENTS} rdma server {job}", f"{EVENTS} rdma client {job}", PORT
    )
    assert min(server.counters["rcvd_pkts"], client.counters["rcvd_pkts"]) > connections
