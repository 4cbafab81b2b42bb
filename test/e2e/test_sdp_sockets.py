# SPDX-License-Identifier: BSD-3-Clause
"""Sockets on SDP behave as they do on the kernel's TCP, and go back to it."""

import json
import resource
import shutil
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from abi.sockets.scenarios import SCENARIOS
from lab import product, traffic
from lab.host import Host
from lab.network import Lab, Pair, add_rules
from lab.process import Process, states, wait_until

PROGRAMS = product.SOURCE / "test/abi/sockets"
ROGUE = product.BUILD / "test/sdp/rogue"
ONLY = "--sdp=only"
PORT = 7000
CLEAR_URGENT = "meta l4proto tcp @th,104,8 set @th,104,8 & 0xdf"


def python(name: str, *arguments: str | int | Path) -> list[str | int | Path]:
    return [sys.executable, PROGRAMS / f"{name}.py", *arguments]


def serve_ports(pair: Pair) -> None:
    """Spares each new process the start of DPDK."""
    hosts = () if pair.link == "shm" else (pair.server, pair.client)
    for service in [host.start_uroce(["serve", *host.options]) for host in hosts]:
        service.wait_for_output("serving")


def drive(pair: Pair, options: str, *arguments: str | int | Path) -> str:
    """Without options, the ends run on the kernel alone."""
    hosts = {
        host.folder / f"end{host.namespace.pid}-{len(options)}": host
        for host in (pair.server, pair.client)
    }
    for path, host in hosts.items():
        command = python("differential", "serve", path)
        (host.start(command, options) if options else host.start_plain(command)).wait_for_output(
            "serving"
        )
    paths = next(iter(hosts)), next(reversed(hosts))
    addresses = f"{pair.server.address},{pair.server.address6}"
    return pair.client.run_plain(
        python("differential", "drive", *paths, addresses, *arguments), 3000
    ).output


LONG_RUNS = [
    ("shm", "--sdp", "calm", 4, 1500),
    ("af_packet", ONLY, "calm", 5, 500),
    ("udp", "--sdp", "calm", 7, 500),
    ("udp", f"{ONLY} --fault loss=1%", "calm", 8, 300),
    ("shm", ONLY, "restless", 9, 500),
    ("udp", "--sdp", "restless", 10, 300),
    ("udp", f"{ONLY} --fault loss=2%", "restless", 11, 300),
]


@pytest.mark.parametrize(
    ("link", "options", "temper", "seed", "connections"),
    [
        pytest.param("shm", "--sdp", "calm", 1, 60, marks=pytest.mark.sanitized),
        ("shm", ONLY, "calm", 2, 30),
        ("af_packet", "--sdp", "calm", 3, 30),
        ("udp", ONLY, "calm", 6, 15),
        *(pytest.param(*run, marks=pytest.mark.full) for run in LONG_RUNS),
    ],
)
def test_seeded_calls_give_what_the_kernel_gives(
    pair: Pair, options: str, temper: str, seed: int, connections: int
) -> None:
    expected = pair.client.folder / "expected"
    expected.write_text(drive(pair, "", temper, seed, connections))
    serve_ports(pair)
    ours = drive(pair, options, temper, seed, connections, expected).splitlines()
    assert ours[-30:] == expected.read_text().splitlines()[: len(ours)][-30:]
    assert ours == expected.read_text().splitlines()
    for word in "EAGAIN", "EPIPE", "execute", "fork", "pass_on", "spawn":
        assert word in expected.read_text()


@pytest.mark.parametrize("options", [pytest.param("--sdp", marks=pytest.mark.sanitized), ONLY])
@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(host: Host, name: str, options: str) -> None:
    program = host.run(python("scenarios", name), options, 90)
    assert program.errors == ""
    assert program.counters["sdp_resets"] == 0


def test_the_scenarios_hold_on_the_kernel(host: Host) -> None:
    for program in [host.start_plain(python("scenarios", name)) for name in SCENARIOS]:
        program.wait(90)
    host.run_plain([product.BUILD / "test/abi/sockets/handlers"])


def test_signal_handlers_cancellation_and_fortified_calls(host: Host) -> None:
    counters = host.run([product.BUILD / "test/abi/sockets/handlers"], ONLY).counters
    assert counters["sdp_connected"] == 1 and counters["sdp_bytes_received"] >= 200


def streams_of(host: Host, process: Process) -> list[dict[str, object]]:
    [report] = json.loads(host.start_uroce(f"stat --json {process.pid}").wait().output)
    return list(report["streams"])


def warm_pair(pair: Pair, ending: str, *how: str) -> tuple[Process, Process]:
    pair = pair.with_options("--sdp")
    writer = pair.server.start(python("peers", "writer", PORT, *ending.split())).wait_for_port(PORT)
    reader = pair.client.start(python("peers", "reader", pair.server.address, PORT, *how))
    reader.wait_for_output("warm")
    return writer, reader


@pytest.mark.parametrize("how", ["seen", "unseen", "ring"])
def test_writer_exits_while_its_reader_is_stopped(pair: Pair, how: str) -> None:
    """The reader's kernel cannot take it all, so an answer to the closed socket would cut it."""
    writer, reader = warm_pair(pair, "exit 2500", how)
    reader.send_signal(signal.SIGSTOP)
    (pair.server.folder / "write").touch()
    writer.wait()
    reader.send_signal(signal.SIGCONT)
    assert reader.wait().output == "warm\n2500 end\n"


def test_stopped_reader_sends_no_mark_to_a_writer_that_closed_later(lab: Lab) -> None:
    pair = lab.pair("udp").with_options("--sdp")
    writer = pair.server.start(python("peers", "writer", PORT, "dally", 2000)).wait_for_port(PORT)
    reader = pair.client.start(python("peers", "cramped_reader", pair.server.address, PORT))
    reader.wait_for_output("warm")
    reader.send_signal(signal.SIGSTOP)
    for name in "write", "read":
        (pair.server.folder / name).touch()
    writer.wait()
    reader.send_signal(signal.SIGCONT)
    assert reader.wait().output == "warm\n2000\n"


@pytest.mark.parametrize("ending", ["answer", "answer-exit"])
def test_reply_and_close_outlast_an_outage(lab: Lab, ending: str) -> None:
    """The client repeats its request, since it never heard that it was read."""
    pair = lab.pair("udp").with_options("--sdp")
    server = pair.server.start(python("peers", "writer", PORT, ending, 500)).wait_for_port(PORT)
    client = pair.client.start(python("peers", "asker", pair.server.address, PORT))
    client.wait_for_output("asked")
    for host in pair.server, pair.client:
        add_rules(host, "input", "drop")
    (pair.server.folder / "write").touch()
    server.wait_for_output("closed")
    replace(pair.server, unprivileged=False).run_plain("nft flush ruleset")
    time.sleep(0.8)
    replace(pair.client, unprivileged=False).run_plain("nft flush ruleset")
    assert client.wait().output == "asked\n500\n"
    if ending == "answer-exit":
        server.wait()


def test_bytes_that_had_arrived_outlast_a_reset_that_overtakes_their_repeat(lab: Lab) -> None:
    pair = lab.pair("udp")
    writer, reader = warm_pair(pair, "abort 600", "late-seen")
    add_rules(pair.client, "input", "tcp flags & rst == 0 ip length > 100 drop")
    (pair.server.folder / "write").touch()
    writer.wait()
    (pair.client.folder / "read").touch()
    assert reader.wait().output == "warm\n600 ECONNRESET\n"


@pytest.mark.full
def test_download_is_handed_over_while_datagrams_are_lost(lab: Lab) -> None:
    """The reader has no mark by which to ask for the writer's."""
    pair = lab.pair("udp").with_options("--sdp=only")
    pair.server.start(python("peers", "giver", PORT, "pause")).wait_for_port(PORT)
    reader = pair.client.start(python("peers", "leaving_taker", pair.server.address, PORT))
    reader.wait_for_output("arrived")
    add_rules(pair.client, "input", "udp dport 4791 drop")
    (pair.client.folder / "read").touch()
    assert reader.wait().counters["sdp_resets"] == 0


@pytest.mark.full
def test_idle_stream_sends_nothing_to_a_silent_host(lab: Lab) -> None:
    """A byte in flight would suspend keepalive, and start TCP_USER_TIMEOUT."""
    pair = lab.pair("udp")
    warm_pair(pair, "exit")
    for host in pair.server, pair.client:
        add_rules(host, "input", "tcp flags urg counter drop; drop")
    time.sleep(18)
    firewall = replace(pair.server, unprivileged=False)
    assert "packets 0" in firewall.run_plain("nft list ruleset").output


@pytest.mark.full
def test_keepalive_finds_a_host_that_died_after_its_download(lab: Lab) -> None:
    pair = lab.pair("udp").with_options("--sdp")
    writer = pair.server.start(python("peers", "giver", PORT, "probe")).wait_for_port(PORT)
    pair.client.start(f"socat -u TCP:{pair.server.address}:{PORT} /dev/null")
    writer.wait_for_output("sent")
    for host in pair.server, pair.client:
        add_rules(host, "input", "drop")
    assert writer.wait(30).output == "sent\nETIMEDOUT\n"
    assert writer.counters["sdp_bytes_sent"] > 0


@pytest.mark.parametrize("seconds", [1, pytest.param(45, marks=pytest.mark.full)])
@pytest.mark.parametrize("how", ["late-seen", "late-cat"])
def test_stopped_writer_is_awaited(lab: Lab, how: str, seconds: int) -> None:
    pair = lab.pair("udp")
    writer, reader = warm_pair(pair, "exit", how)
    writer.send_signal(signal.SIGSTOP)
    for name in "write", "read":
        (pair.server.folder / name).touch()
    time.sleep(seconds)
    writer.send_signal(signal.SIGCONT)
    assert reader.wait().output == "warm\n100 end\n"


@pytest.mark.parametrize("reports", ["accept", "drop"])
def test_stopped_writer_is_not_reset_by_a_reader_that_took_all(lab: Lab, reports: str) -> None:
    pair = lab.pair("udp")
    writer, reader = warm_pair(pair, "watch 1", "late-seen", "1")
    (pair.server.folder / "write").touch()
    writer.wait_for_output("written")
    writer.send_signal(signal.SIGSTOP)
    add_rules(pair.server, "input", f"udp dport 4791 {reports}")
    (pair.client.folder / "read").touch()
    assert reader.wait().output == "warm\n1 end\n"
    writer.send_signal(signal.SIGCONT)
    assert writer.wait().output == "written\nb'' 0\n"


def test_stopped_writer_may_end_while_its_reader_still_closes(lab: Lab) -> None:
    pair = lab.pair("udp")
    writer, reader = warm_pair(pair, "shut 1", "late-seen", "1")
    (pair.server.folder / "write").touch()
    writer.wait_for_output("written")
    writer.send_signal(signal.SIGSTOP)
    (pair.client.folder / "read").touch()
    time.sleep(0.5)
    writer.send_signal(signal.SIGCONT)
    assert writer.wait().output == "written\nb'' 0\n"
    assert reader.wait().counters["sdp_resets"] == 0


def test_stopped_writer_is_not_reset_by_the_end_of_a_download(lab: Lab) -> None:
    """The reader never writes, so it has no mark by which to say how far it has read."""
    pair = lab.pair("udp").with_options("--sdp")
    writer = pair.server.start(python("peers", "giver", PORT)).wait_for_port(PORT)
    reader = pair.client.run(python("peers", "taker", pair.server.address, PORT))
    assert reader.counters["sdp_bytes_received"] > 0
    writer.send_signal(signal.SIGCONT)
    assert writer.wait().output == "b'' 0\n"


@pytest.mark.parametrize("ending", ["unseen", "ring", "ring-close"])
def test_unseen_writes_keep_their_place(pair: Pair, ending: str) -> None:
    _, reader = warm_pair(pair, ending)
    (pair.server.folder / "write").touch()
    assert reader.wait().output == "warm\n100 end\n"


@pytest.mark.parametrize(("ending", "how"), [("exit", "unseen"), ("pause", "ring")])
def test_unseen_reader_gets_just_the_bytes(pair: Pair, ending: str, how: str) -> None:
    _, reader = warm_pair(pair, ending, how, "100")
    (pair.server.folder / "write").touch()
    assert reader.wait().output == "warm\n100 end\n"


def test_killed_writer_never_looks_whole_with_bytes_missing(pair: Pair) -> None:
    writer, reader = warm_pair(pair, "pause")
    (pair.server.folder / "write").touch()
    writer.wait_for_output("written")
    writer.kill()
    lines, ending = reader.wait().output.split()[1:]
    assert (lines, ending) == ("100", "end") or (pair.link != "shm" and ending == "ECONNRESET")


@pytest.mark.parametrize("how", ["seen", "unseen"])
def test_stream_outlives_the_port_that_it_moved_to(lab: Lab, how: str) -> None:
    pair = lab.pair("af_packet")
    service = pair.server.start_uroce(["serve", *pair.server.options])
    service.wait_for_output("serving")
    _, reader = warm_pair(pair, "exit", how)
    service.send_signal(signal.SIGSTOP)
    (pair.server.folder / "write").touch()
    assert reader.wait().output == "warm\n100 end\n"


def test_stat_shows_how_each_stream_is_carried(host: Host) -> None:
    options = f"--sdp --sdp-ports {PORT}"
    writer = host.start(python("peers", "writer", PORT, "exit"), options).wait_for_port(PORT)
    host.start(python("peers", "echo", PORT + 1), options).wait_for_port(PORT + 1)
    quiet = host.start(python("peers", "hold", "127.0.0.1", PORT + 1), options)
    host.start(python("peers", "reader", "127.0.0.1", PORT), options).wait_for_output("warm")
    quiet.wait_for_output("ping")
    [busy], [idle] = streams_of(host, writer), streams_of(host, quiet)
    assert (busy["carrier"], busy["sends_by"], busy["receives_by"]) == ("sdp", "sdp", "sdp")
    assert busy["local"] == {"address": "127.0.0.1", "port": PORT}
    assert (idle["carrier"], idle["reason"]) == ("tcp", "it has not been busy")
    table = host.start_uroce(f"stat {quiet.pid}").wait().output
    assert f"127.0.0.1:{PORT + 1}: it has not been busy" in table and "not opened yet" in table


def test_listener_takes_both_kinds(pair: Pair) -> None:
    server = pair.server.start(python("peers", "echo", PORT), ONLY).wait_for_port(PORT)
    (pair.client.folder / "enough").touch()
    pair.client.run_plain(python("peers", "nonblocking", pair.server.address, PORT))
    pair.client.run(python("peers", "hold", pair.server.address6, PORT), ONLY)
    assert server.wait().counters["sdp_accepted"] == 1


@pytest.mark.parametrize("options", ["--sdp", ONLY])
def test_with_only_no_byte_starts_on_tcp(pair: Pair, options: str) -> None:
    pair.server.start(python("peers", "echo", PORT), options).wait_for_port(PORT)
    for role in "timed", "nonblocking":
        counters = pair.client.run(python("peers", role, pair.server.address, PORT), ONLY).counters
        assert (counters["sdp_bytes_sent"], counters["sdp_bytes_received"]) == (4, 4)


def test_with_only_bytes_start_on_sdp_after_a_fork_or_a_new_option(pair: Pair) -> None:
    pair.server.start(python("peers", "echo", PORT), "--sdp").wait_for_port(PORT)
    for event in "parent", "child", "tos":
        client = pair.client.run(python("peers", "fickle", pair.server.address, PORT, event), ONLY)
        assert (client.counters["sdp_bytes_sent"], client.counters["sdp_bytes_received"]) == (4, 4)


@pytest.mark.parametrize("option", ["--sdp", ONLY])
@pytest.mark.parametrize("side", ["server", "client"])
def test_firewall_that_clears_the_urgent_flag_leaves_the_bytes_right(
    lab: Lab, side: str, option: str
) -> None:
    pair = lab.pair("udp").with_options(option)
    add_rules(getattr(pair, side), "output", CLEAR_URGENT)
    chatter = python("peers", "chatter", pair.server.address, PORT)
    server, client = pair.run(python("peers", "echo", PORT), chatter, PORT)
    assert server.counters["sdp_unproven"] + client.counters["sdp_unproven"] > 0


@pytest.mark.parametrize(("option", "outcome"), [("--sdp", "0\n"), (ONLY, "reset\n")])
def test_firewall_that_also_lets_no_hop_limit_rise_leaves_no_stray_byte(
    lab: Lab, option: str, outcome: str
) -> None:
    """Cisco's ASA does both by default."""
    pair = lab.pair("udp").with_options(option)
    for host, first in (pair.server, 64), (pair.client, 200):
        add_rules(host, "output", f"{CLEAR_URGENT}; ip ttl > {first} ip ttl set {first}")
    server = pair.server.start(python("peers", "talker", PORT), "--log debug").wait_for_port(PORT)
    client = pair.client.start(python("peers", "witness", pair.server.address, PORT, "seen"))
    wait_until(lambda: "is on TCP" in server.errors, "the return")
    (pair.server.folder / "enough").touch()
    assert client.wait().output == outcome
    assert ("urgent flag" in client.errors) == (option == ONLY)


def start_until_mark(
    pair: Pair, server: str, client: str, *how: str, passed: int = 0
) -> tuple[Process, Process]:
    """Returns once the first of the server's marks after so many has been dropped."""
    add_rules(pair.client, "input", f"tcp flags urg numgen inc mod 999 >= {passed} counter drop")
    ends = (
        pair.server.start(python("peers", server, PORT)).wait_for_port(PORT),
        pair.client.start(python("peers", client, pair.server.address, PORT, *how)),
    )
    firewall = replace(pair.client, unprivileged=False)
    wait_until(lambda: "packets 0" not in firewall.run_plain("nft list ruleset").output, "a mark")
    return ends


def release_marks(pair: Pair, clears: bool) -> None:
    if clears:
        add_rules(pair.server, "output", CLEAR_URGENT)
    replace(pair.client, unprivileged=False).run_plain("nft flush ruleset")


@pytest.mark.parametrize(
    ("stopped", "clears"),
    [(0, True), (1, True), *(pytest.param(end, False, marks=pytest.mark.full) for end in (0, 1))],
)
def test_an_end_may_stop_at_the_first_mark(lab: Lab, stopped: int, clears: bool) -> None:
    """That mark is dropped until then. The stop outlasts every wait for an answer."""
    pair = lab.pair("udp").with_options("--sdp")
    ends = start_until_mark(pair, "echo", "chatter")
    ends[stopped].send_signal(signal.SIGSTOP)
    release_marks(pair, clears)
    time.sleep(3.5)
    ends[stopped].send_signal(signal.SIGCONT)
    assert [end.wait().counters["sdp_resets"] for end in ends] == [0, 0]


@pytest.mark.parametrize("how", ["closes", "lends"])
def test_reset_reaches_an_end_that_was_stopped_while_it_sifted(lab: Lab, how: str) -> None:
    pair = lab.pair("udp").with_options("--sdp")
    server = pair.server.start(python("peers", "aborter", PORT, how)).wait_for_port(PORT)
    client = pair.client.start(python("peers", "sifter", pair.server.address, PORT))
    client.wait_for(lambda: states(client) == {"T"}, "it stopped")
    (pair.server.folder / "enough").touch()
    server.wait()
    sockets = pair.client.run_plain("ss -Htn state established").output
    assert how == "lends" or not sockets
    client.send_signal(signal.SIGCONT)
    assert client.wait(8).output == "reset 0\n"


def test_child_keeps_a_stream_whose_killed_parent_had_sifted_a_packet_out(lab: Lab) -> None:
    """No other comes before the kill, so the parent has yet to rule out a reset."""
    pair = lab.pair("udp").with_options("--sdp")
    server = pair.server.start(python("peers", "aborter", PORT, "asks")).wait_for_port(PORT)
    client = pair.client.start(python("peers", "sifter", pair.server.address, PORT, "forks"))
    client.wait_for(lambda: states(client) == {"T"}, "it stopped")
    (pair.server.folder / "enough").touch()
    server.wait_for_output("asked")
    add_rules(pair.client, "input", "meta l4proto tcp drop")
    client.send_signal(signal.SIGCONT)
    client.wait(status=-signal.SIGKILL)
    replace(pair.client, unprivileged=False).run_plain("nft flush ruleset")
    server.wait()


@pytest.mark.parametrize(("stopped", "passed"), [(1, 0), (0, 1)])
def test_end_that_was_stopped_in_the_proof_finds_a_plain_close(
    lab: Lab, stopped: int, passed: int
) -> None:
    """A stopped server has one more echo waiting, and hears nothing of the close but the FIN."""
    pair = lab.pair("udp").with_options(ONLY)
    ends = start_until_mark(pair, "idler", "calling_idler", passed=passed)
    ends[stopped].send_signal(signal.SIGSTOP)
    release_marks(pair, clears=False)
    time.sleep(0.7)
    add_rules(pair.server, "input", "udp dport 4791 drop")
    (pair.server.folder / ("client-leaves", "server-leaves")[stopped]).touch()
    ends[not stopped].wait()
    ends[stopped].send_signal(signal.SIGCONT)
    assert ends[stopped].wait().output == "[] b''\n"


def test_server_keeps_its_hop_limit_through_a_shutdown_in_the_proof(lab: Lab) -> None:
    pair = lab.pair("udp").with_options(ONLY)
    server, client = start_until_mark(pair, "shutter", "calling_idler")
    client.send_signal(signal.SIGSTOP)
    release_marks(pair, clears=False)
    (pair.server.folder / "shut").touch()
    assert server.wait().output == "77\n"


def test_send_buffer_grows_no_further_than_the_host_would_tune_it(host: Host) -> None:
    host.run_plain(["sysctl", "net.ipv4.tcp_wmem=4096 16384 400000"])
    host.start(python("peers", "echo", PORT), "--sdp").wait_for_port(PORT)
    client = host.run(python("peers", "buffered_chatter", "127.0.0.1", PORT), "--sdp")
    assert client.output == "400000\n"


def test_hand_over_waits_for_a_first_mark_that_may_come_bare(lab: Lab) -> None:
    pair = lab.pair("udp").with_options("--sdp")
    server, client = start_until_mark(pair, "talker", "leaving_witness")
    server.send_signal(signal.SIGSTOP)
    (pair.client.folder / "bequeath").touch()
    time.sleep(1)
    release_marks(pair, clears=True)
    (pair.server.folder / "enough").touch()
    server.send_signal(signal.SIGCONT)
    assert client.wait().output == "0\n"


@pytest.mark.parametrize(
    ("option", "clears", "outcome"),
    [("--sdp", True, "0\n"), (ONLY, False, "0\n"), (ONLY, True, "reset\n")],
)
def test_mark_that_outlasts_its_writers_patience_is_never_read(
    lab: Lab, option: str, clears: bool, outcome: str
) -> None:
    pair = lab.pair("udp").with_options(option)
    _, client = start_until_mark(pair, "talker", "witness", "seen")
    time.sleep(2.8)
    release_marks(pair, clears)
    (pair.server.folder / "enough").touch()
    assert client.wait().output == outcome


def test_urgent_data_is_never_taken_for_a_mark(lab: Lab) -> None:
    pair = lab.pair("udp").with_options(ONLY)
    server, client = start_until_mark(pair, "alarmist", "alarmed", passed=1)
    (pair.server.folder / "write").touch()
    server.wait_for_output("ENOBUFS")
    release_marks(pair, clears=False)
    (pair.server.folder / "enough").touch()
    assert client.wait().output == "b'abc' b'!'\n"


@pytest.mark.parametrize(
    ("before", "after"), [(0, 2.6), pytest.param(14, 0, marks=pytest.mark.full)]
)
def test_with_only_bytes_wait_for_a_slow_server(pair: Pair, before: float, after: float) -> None:
    """There are several, so that some are still proving themselves when their client next looks."""
    ports = range(PORT, PORT + 8)
    servers = [
        pair.server.start(python("peers", "dawdler", port, str(before), str(after)), "--sdp")
        for port in ports
    ]
    for server, port in zip(servers, ports, strict=True):
        server.wait_for_port(port)
    ask = python("peers", "timed", pair.server.address)
    for client in [pair.client.start([*ask, port], ONLY) for port in ports]:
        counters = client.wait().counters
        assert (counters["sdp_bytes_sent"], counters["sdp_bytes_returned"]) == (4, 0)


def test_with_only_a_server_that_reads_unseen_still_gets_the_bytes(lab: Lab) -> None:
    pair = lab.pair("udp").with_options(ONLY)
    pair.server.start(python("peers", "dawdler", PORT, 0, 0, "unseen")).wait_for_port(PORT)
    client = pair.client.run(python("peers", "timed", pair.server.address, PORT), "--log debug")
    assert client.counters["sdp_bytes_returned"] == 4
    assert "has not answered" in client.errors


def test_with_only_a_server_that_answers_no_more_knocks_still_gets_the_bytes(lab: Lab) -> None:
    pair = lab.pair("udp").with_options(ONLY)
    pair.server.start(python("peers", "latecomer", PORT)).wait_for_port(PORT)
    client = pair.client.start(python("peers", "herald", pair.server.address, PORT))
    client.wait_for_output("connected")
    for host in pair.server, pair.client:
        add_rules(host, "input", "udp dport 4791 drop")
    (pair.server.folder / "accept").touch()
    assert client.wait().counters["sdp_bytes_returned"] == 4


def test_loopback_listener_is_reached_beside_an_uplink(lab: Lab) -> None:
    pair = lab.pair("af_packet").with_options(ONLY)
    pair.server.start(python("peers", "echo", PORT, "127.0.0.1")).wait_for_port(PORT)
    insider = pair.server.run(python("peers", "nonblocking", "127.0.0.1", PORT))
    outsider = pair.client.run(python("peers", "timed", pair.server.address, PORT))
    assert (insider.counters["sdp_connected"], outsider.output) == (1, "Connection refused\n")


@pytest.mark.parametrize("options", ["--sdp", ONLY])
def test_firewall_refuses_what_it_would_refuse(host: Host, options: str) -> None:
    host.start(python("peers", "echo", PORT), options).wait_for_port(PORT)
    chain = f"chain in {{ type filter hook input priority 0; tcp dport {PORT} reject; }}"
    host.run_plain(["nft", f"table inet wall {{ {chain}; }}"])
    assert (
        host.run(python("peers", "timed", "127.0.0.1", PORT), options).output
        == "Connection refused\n"
    )


def test_busy_stream_to_a_plain_peer_stays_on_tcp(pair: Pair) -> None:
    pair.server.start_plain(f"socat -u TCP-LISTEN:{PORT} /dev/null").wait_for_port(PORT)
    client = pair.client.run(
        f"socat -u /dev/zero,readbytes=9000000 TCP:{pair.server.address}:{PORT}", "--sdp"
    )
    assert (client.counters["sdp_fallbacks"], client.counters["sdp_connected"]) == (1, 0)
    assert client.errors == ""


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


@pytest.mark.sanitized
def test_rogue_peers_spoil_their_own_streams_alone(host: Host) -> None:
    server = host.start(python("peers", "echo", PORT), ONLY).wait_for_port(PORT)
    bystander = host.start(python("peers", "hold", "127.0.0.1", PORT), ONLY)
    bystander.wait_for_output("ping")
    for offence in "malformed", "oversized":
        host.run_plain([ROGUE, offence, "127.0.0.1", PORT])
    (host.folder / "enough").touch()
    assert "still here" in bystander.wait().output
    assert server.wait().counters["sdp_malformed"] == 2


def test_sending_past_the_window_is_counted(host: Host) -> None:
    server = host.start(python("peers", "deaf", PORT), ONLY).wait_for_port(PORT)
    host.run_plain([ROGUE, "overrun", "127.0.0.1", PORT])
    assert server.wait().counters["sdp_credit_overruns"] == 1


def impersonate(
    pair: Pair, client: Process, server: Process, role: str = "impostor", marks: int = 0
) -> dict[str, int]:
    """The third party has the client's user and address, and knows both ports."""
    port = server.wait_for_output(r"^\d+$")[0]
    claim = [ROGUE, role, pair.server.address, PORT, pair.client.address, port]
    assert pair.client.run_plain(claim).output == f"0 {marks}\n"
    (pair.server.folder / "enough").touch()
    counters = server.wait().counters
    assert (counters["sdp_bytes_sent"], counters["sdp_resets"]) == (0, 0)
    assert client.wait().output == "0\n"
    return counters


def test_third_party_cannot_touch_the_stream_of_a_plain_client(pair: Pair) -> None:
    serve_ports(pair)
    server = pair.server.start(python("peers", "talker", PORT), "--sdp").wait_for_port(PORT)
    client = pair.client.start_plain(python("peers", "witness", pair.server.address, PORT))
    assert impersonate(pair, client, server)["sdp_unproven"] == (pair.link == "shm")


def test_third_party_draws_no_mark_for_a_client_that_has_sdp(lab: Lab) -> None:
    """The client reads unseen, so that it does not call first."""
    pair = lab.pair("af_packet")
    serve_ports(pair)
    server = pair.server.start(python("peers", "talker", PORT), "--sdp").wait_for_port(PORT)
    witness = python("peers", "witness", pair.server.address, PORT, "unseen")
    assert impersonate(pair, pair.client.start(witness, "--sdp"), server)["sdp_unproven"] == 1


@pytest.mark.parametrize("role", ["impostor", "lucky", "hasty", "mute"])
def test_third_party_cannot_pass_for_a_client_that_insists(lab: Lab, role: str) -> None:
    """The client's hop limit invites a mark."""
    pair = lab.pair("af_packet")
    serve_ports(pair)
    server = pair.server.start(python("peers", "talker", PORT), "--sdp").wait_for_port(PORT)
    client = pair.client.start_plain(
        python("peers", "witness", pair.server.address, PORT, "insisting")
    )
    assert impersonate(pair, client, server, role, marks=1)["sdp_unproven"] == 1


def test_third_party_draws_no_second_mark_from_the_next_owner(lab: Lab) -> None:
    pair = lab.pair("af_packet")
    serve_ports(pair)
    talker = python("peers", "bequeathing_talker", PORT)
    server = pair.server.start(talker, "--sdp").wait_for_port(PORT)
    witness = python("peers", "witness", pair.server.address, PORT, "insisting")
    client = pair.client.start_plain(witness)
    port = server.wait_for_output(r"^\d+$")[0]
    claim = [ROGUE, "impostor", pair.server.address, PORT, pair.client.address, port]
    assert pair.client.run_plain(claim).output == "0 1\n"
    (pair.server.folder / "bequeath").touch()
    server.wait_for_output("inherited")
    impersonate(pair, client, server, marks=0)


@pytest.mark.parametrize("hop_limit", [64, 255])
def test_third_party_cannot_pass_for_a_plain_server(lab: Lab, hop_limit: int) -> None:
    """It invites the client's upload, and draws no mark."""
    pair = lab.pair("af_packet")
    add_rules(pair.server, "output", f"ip ttl set {hop_limit}")
    serve_ports(pair)
    server = pair.server.start_plain(python("peers", "listening_witness", PORT)).wait_for_port(PORT)
    client = pair.client.start(
        python("peers", "calling_talker", pair.server.address, PORT), "--sdp"
    )
    port = server.wait_for_output(r"^\d+$")[0]
    claim = [ROGUE, "server", pair.client.address, port, pair.server.address, PORT]
    assert pair.server.run_plain(claim).output == "0 0\n"
    (pair.client.folder / "enough").touch()
    counters = client.wait().counters
    assert [counters[f"sdp_{name}"] for name in ("bytes_sent", "resets", "unproven")] == [0, 0, 1]
    assert server.wait().output == f"{port}\n0\n"


def test_admitted_user_moves_their_own_streams_and_no_other(lab: Lab) -> None:
    pair = lab.pair("udp")
    holders = [traffic.serve(host, "--allow nobody") for host in (pair.server, pair.client)]
    server, client = (
        replace(host, options=(), unprivileged=True) for host in (pair.server, pair.client)
    )
    server.start(f"socat TCP6-LISTEN:{PORT + 1},fork PIPE", ONLY).wait_for_port(PORT + 1)
    for address in server.address, f"[{server.address6}]":
        asker = client.run(f"socat -u /dev/zero,readbytes=4 TCP:{address}:{PORT + 1}", ONLY)
        assert asker.counters["sdp_bytes_sent"] == 4
    victim = pair.server.start(python("peers", "talker", PORT), "--sdp").wait_for_port(PORT)
    pair.client.start_plain(python("peers", "witness", server.address, PORT, "insisting"))
    port = victim.wait_for_output(r"^\d+$")[0]
    rogue = shutil.copy(ROGUE, client.folder)
    claim = [rogue, "lucky", server.address, PORT, client.address, port]
    assert client.run_plain(claim).output == "0 0\n"
    assert [holder.stop().counters["impostor_drops"] > 0 for holder in holders] == [False, True]


def test_idle_stream_learns_that_its_peer_was_killed(pair: Pair) -> None:
    server = pair.server.start(python("peers", "echo", PORT), ONLY).wait_for_port(PORT)
    client = pair.client.start(python("peers", "hold", pair.server.address, PORT), ONLY)
    client.wait_for_output("ping")
    server.kill()
    assert "ended" in client.wait().output


@pytest.mark.full
def test_idle_stream_goes_back_to_tcp(pair: Pair) -> None:
    writer, _ = warm_pair(pair, "exit")
    wait_until(lambda: streams_of(pair.server, writer)[0]["carrier"] == "tcp", "the return")


@pytest.mark.parametrize("count", [500, pytest.param(10_000, marks=pytest.mark.full)])
def test_crowd_of_idle_streams(host: Host, count: int) -> None:
    server = host.start(python("peers", "echo", PORT), ONLY).wait_for_port(PORT)
    client = host.run(python("peers", "crowd", "127.0.0.1", PORT, count), ONLY, 300)
    assert max(map(float, client.output.split())) < 64
    # Each takes three descriptors, out of three quarters of the limit. The rest may stay on TCP.
    room = resource.getrlimit(resource.RLIMIT_NOFILE)[1] // 4
    assert min(count + 1, room) <= server.wait().counters["sdp_accepted"] <= count + 1
