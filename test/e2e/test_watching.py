# SPDX-License-Identifier: BSD-3-Clause
"""`uroce stat` and `uroce capture` on running programs, judged by other people's parsers."""

import json
import os
import re
import shutil
import signal
import struct
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from lab import perftest, pingpong, traffic, tshark
from lab.host import Host
from lab.network import Pair
from lab.process import Process

SCRIPTS = Path(__file__).with_name("watch")
# Waits for a peer, with one queue pair in INIT.
IDLE = "ibv_rc_pingpong"
# With a timeout that no busy machine uses up.
ENDLESS = "-F -D 600 -u 20"


def stat(host: Host, arguments: str = "", status: int = 0) -> Process:
    return host.start_uroce(f"stat {arguments}").wait(status=status)


def report_of(host: Host, process: Process) -> dict:
    (report,) = json.loads(stat(host, f"--json {process.pid}").output)
    return report


def series(text: str) -> dict[str, list]:
    found: dict[str, list] = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            found.setdefault(sample.name, []).append(sample)
    return found


def wait_for_traffic(host: Host, process: Process) -> dict:
    """Returns a report from after the process has sent some more."""

    def sent() -> int:
        reports = json.loads(stat(host, "--json").output)
        return sum(each["counters"]["sent_pkts"] for each in reports if each["pid"] == process.pid)

    before = sent()
    process.wait_for(lambda: sent() > before + 10, "traffic")
    return report_of(host, process)


def converse(pair: Pair) -> tuple[Process, Process]:
    """Two programs that exchange messages of three packets until the test ends."""
    command = f"ib_send_lat {ENDLESS} -s 3001 -m 1024 --sl 3"
    server = pair.server.start(command).wait_for_port(perftest.PORT)
    client = pair.client.start(f"{command} {pair.server.address}")
    wait_for_traffic(pair.server, server)
    return server, client


@pytest.mark.sanitized
def test_stat_shows_a_conversation(pair: Pair) -> None:
    server, client = converse(pair)
    near, far = report_of(pair.server, server), report_of(pair.client, client)
    (ours,), (theirs,) = near["queue_pairs"], far["queue_pairs"]
    assert (near["pid"], near["program"]) == (server.pid, "ib_send_lat")
    assert (near["port"]["uplink"], near["port"]["up"]) == (pair.link != "shm", True)
    assert pair.server.address in [gid["address"] for gid in near["port"]["gids"]]
    assert (ours["type"], ours["state"], ours["sl"], ours["mtu"]) == ("RC", "RTS", 3, 1024)
    assert ours["peer"]["qpn"] == theirs["qpn"]
    assert ours["peer"]["address"] in [gid["address"] for gid in far["port"]["gids"]]

    (later,) = wait_for_traffic(pair.server, server)["queue_pairs"]
    assert later["sent_messages"] > ours["sent_messages"]
    assert later["rcvd_messages"] > ours["rcvd_messages"]

    watching = pair.server.start_uroce(f"stat --watch {server.pid}")
    watching.wait_for_output(r"^  sent_bytes +\d+ +[1-9]\d*  bytes sent")
    watching.wait_for_output(r"^  traffic: (?!0.000)[\d.]+ Gb/s sent, [\d.]+ Gb/s received$")
    watching.wait_for_output(r"^  sent_pkts +\d+ +[1-9]\d*  packets sent$")
    watching.wait_for_output(
        rf"^  {ours['qpn']:#08x} RC +RTS +[1-9]\d* +[1-9]\d* +\d+ +\d+ 1024  3   0 "
        rf"{theirs['qpn']:#08x} at {ours['peer']['address']}$"
    )


@pytest.mark.threads
@pytest.mark.parametrize("link", ["shm"])
def test_stat_shows_tos_resends_and_lcore_load(pair: Pair) -> None:
    cpu = max(os.sched_getaffinity(0))
    command = f"ib_read_bw {ENDLESS} -s 8 --tclass 96"
    server = pair.server.start(command, f"--lcores {cpu}").wait_for_port(perftest.PORT)
    client = pair.client.start(f"{command} {pair.server.address}", "--fault loss=5%")
    wait_for_traffic(pair.server, server)

    (qp,) = client.wait_for(
        lambda: [qp for qp in report_of(pair.client, client)["queue_pairs"] if qp["resent_pkts"]],
        "a resend",
    )
    assert qp["tos"] == 96
    metrics = series(stat(pair.server, f"--prometheus --all {server.pid}").output)
    (busy,) = metrics["uroce_lcore_busy_seconds_total"]
    assert busy.labels["cpu"] == str(cpu)
    assert busy.value > 0
    assert metrics["uroce_qp_info"][0].labels["peer_qpn"] == hex(qp["qpn"])

    # With its peer stopped the loop still spins, but has no work.
    client.send_signal(signal.SIGSTOP)
    pair.server.start_uroce(f"stat --watch {server.pid}").wait_for_output(
        f"^  lcore {cpu}: 0% busy$"
    )


@pytest.mark.sanitized
def test_a_name_stays_text_in_every_format(host: Host) -> None:
    name = 'a"} 1\nb\\\x1b[2J\u009bé\udcff'
    program = shutil.copy(shutil.which(IDLE), host.folder / name)
    process = host.start([program]).wait_for_port(pingpong.PORT)
    shown = name.replace("\udcff", "\ufffd")

    report = report_of(host, process)
    assert report["program"] == shown
    assert stat(host).output.startswith(f'pid {process.pid} (a"}} 1?b\\?[2J?é\ufffd)\n')
    metrics = series(stat(host, "--prometheus").output)
    for counter, value in report["counters"].items():
        (sample,) = metrics[f"uroce_{counter}_total"]
        assert sample.labels == {"pid": str(process.pid), "program": shown.replace("\x1b", "?")}
        assert sample.value == value
    states = {sample.labels["state"]: sample.value for sample in metrics["uroce_queue_pairs"]}
    assert {state: count for state, count in states.items() if count} == {"INIT": 1}


def test_a_stopped_process_is_named_and_holds_up_nothing(host: Host) -> None:
    stopped = host.start(IDLE).wait_for_port(pingpong.PORT)
    running = host.start(f"{IDLE} -p 7000").wait_for_port(7000)
    stopped.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, stopped.pid, os.WSTOPPED)

    reports = {report["pid"]: report for report in json.loads(stat(host, "--json").output)}
    assert reports[stopped.pid]["error"] == "it is stopped"
    assert len(reports[running.pid]["queue_pairs"]) == 1
    up = series(stat(host, f"--prometheus {stopped.pid}", status=1).output)["uroce_up"]
    assert [sample.value for sample in up] == [0]
    refused = host.start_uroce(f"capture {stopped.pid} frames").wait(status=1)
    assert "it is stopped" in refused.errors

    stopped.send_signal(signal.SIGCONT)
    assert len(report_of(host, stopped)["queue_pairs"]) == 1


def test_only_root_and_its_own_user_see_a_process(host: Host) -> None:
    nobody = replace(host, unprivileged=True)
    ask = [sys.executable, "-c", (SCRIPTS / "ask.py").read_text()]
    roots = host.start(IDLE).wait_for_port(pingpong.PORT)
    assert int(host.run_plain(ask).output) > 0
    assert int(nobody.run_plain(ask).output) == 0
    assert "no adapter here" in nobody.start_uroce(f"capture {roots.pid} f").wait(status=1).errors

    own = nobody.start(f"{IDLE} -p 7000").wait_for_port(7000)
    for who, seen in (nobody, {own.pid}), (host, {own.pid, roots.pid}):
        reports = json.loads(stat(who, "--json").output)
        assert {report["pid"] for report in reports if "counters" in report} == seen
        assert len(reports) == len(seen)

    nobody.run_plain("touch planted")
    assert "planted" in host.start_uroce(f"capture {own.pid} planted").wait(status=1).errors
    assert (host.folder / "planted").stat().st_size == 0


@pytest.mark.sanitized
def test_a_false_answer_is_refused(host: Host) -> None:
    port = {"interface": "", "uplink": False, "up": True, "mtu": 1, "speed_mbps": 0, "gids": []}
    good = {"pid": 1, "program": "x", "time_ns": 0, "counters": {}, "port": port, "lcores": []}

    def answer(records: bytes = b"", **changes: object) -> bytes:
        return json.dumps(good | changes).encode() + b"\n" + records

    def record(qpn: int, kind: int = 2, state: int = 3) -> bytes:
        return struct.pack("24x I 27x 2B 7x", qpn, kind, state)

    file = host.folder / "answer"
    liar = host.start_plain([sys.executable, SCRIPTS / "false_process.py", file])
    liar.wait_for_output("ready")
    file.write_bytes(answer(record(7)))
    report = report_of(host, liar)
    assert (report["pid"], report["queue_pairs"][0]["qpn"]) == (liar.pid, 7)
    for bad in (
        b"",
        b"[" * 60000 + b"\n",
        answer(program="x" * 70000),
        answer(program=7),
        answer(streams=[{"fd": 3}]),
        answer(counters={"sent_pkts": -1}),
        answer(lcores=[{"cpu": cpu, "busy_ns": 0} for cpu in range(65)]),
        answer(port=port | {"gids": [{"index": 0, "address": ""}] * 33}),
        answer(record(7)[1:]),
        answer(record(7) * 2),
        answer(record(7, kind=255)),
        answer(record(7, state=7)),
    ):
        file.write_bytes(bad)
        (report,) = json.loads(stat(host, "--json").output)
        assert report["error"] == "its answer is malformed"


@pytest.mark.parametrize("count", [10_000, pytest.param(100_000, marks=pytest.mark.full)])
def test_stat_copes_with_many_queue_pairs(host: Host, count: int) -> None:
    process = host.start([sys.executable, SCRIPTS / "many_queue_pairs.py", count])
    total = int(process.wait_for_output(r"ready (\d+)\n")[1])
    qpns = [qp["qpn"] for qp in report_of(host, process)["queue_pairs"]]
    assert (len(set(qpns)), sum(qpns)) == (count, total)
    table = stat(host).output
    assert f"queue pairs: {count}, {count} in RESET" in table
    assert f"and {count - 10} more" in table


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("link", "served"),
    [
        ("shm", False),
        ("af_packet", False),
        ("af_packet", True),
        pytest.param("af_xdp", False, marks=pytest.mark.full),
        pytest.param("memif", False, marks=pytest.mark.full),
    ],
)
def test_capture_starts_and_stops_on_a_running_program(pair: Pair, served: bool) -> None:
    host = pair.server
    holder = traffic.serve(host) if served else None
    server, client = converse(pair)
    subject = holder or server
    file = host.folder / "frames.pcapng"

    counted = host.start_uroce(f"capture --count 1000 {subject.pid} {file}").wait()
    assert counted.output.endswith("captured 1000 frames\n")
    (qp,) = wait_for_traffic(host, server)["queue_pairs"]
    assert report_of(host, subject)["counters"]["captured_frames"] == 1000
    server.kill()
    client.kill()

    frames = tshark.fields(
        file,
        "!_ws.malformed && !(_ws.expert.severity >= error)",
        "frame.packet_flags_direction",
        "infiniband.bth.destqp",
        "infiniband.bth.opcode",
    )
    ways = (1, qp["qpn"]), (2, qp["peer"]["qpn"])
    assert len(frames) == 1000
    # SEND First, Middle and Last, and ACKs; in and out.
    assert {tuple(int(field, 0) for field in frame) for frame in frames if all(frame)} >= {
        (*way, opcode) for way in ways for opcode in (0, 1, 2, 17)
    }


def test_a_capture_ends_with_its_command(host: Host) -> None:
    process = host.start(IDLE).wait_for_port(pingpong.PORT)
    for ending, status in (signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 0):
        first = host.start_uroce(f"capture {process.pid} frames")
        first.wait_for_output("capturing")
        second = host.start_uroce(f"capture {process.pid} other").wait(status=1)
        assert "captured already" in second.errors
        assert first.stop(ending).status == status
    assert first.output.endswith("captured 0 frames\n")


def test_capture_never_ends_a_program_with_a_limit_on_files(host: Host) -> None:
    process = host.start(f"prlimit --fsize=200000000 {IDLE}").wait_for_port(pingpong.PORT)
    assert "ulimit -f" in host.start_uroce(f"capture {process.pid} frames").wait(status=1).errors


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        ("stat 12x", 2, '"12x" is no process ID'),
        ("stat 1", 1, "pid 1 has no adapter here"),
        ("stat --prometheus --watch", 2, "leave out --watch"),
        ("capture 1", 2, "PID FILE"),
        ("capture --count 0 1 frames", 2, "no number of frames"),
    ],
)
def test_a_mistake_is_one_line(host: Host, arguments: str, status: int, complaint: str) -> None:
    errors = host.start_uroce(arguments).wait(status=status).errors
    assert re.fullmatch(f"uroce: .*{complaint}.*\n", errors)
