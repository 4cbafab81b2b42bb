# SPDX-License-Identifier: BSD-3-Clause
"""Waiting, sharing and closing give what TCP gives, and leave busy streams free to move."""

import sys

import pytest

from lab import product
from lab.host import Host
from lab.network import Pair, add_rules

PROGRAMS = product.SOURCE / "test/abi/sockets"
PORT = 7000
DUETS = (
    "uploads_beside_a_waiting_thread",
    "uploads_though_a_greeting_lies_unread",
    "upload_after_a_slow_read",
    "no_urgent_data_shows,no_urgent_data_shows_to_a_parent",
    "fast_open,first_read_stops_at_urgent_data,number_is_used_again_after_an_unseen_close",
    "close_keeps_the_bytes_safe_from_a_kill",
    "reset_frees_the_port",
    "options_apply_to_bytes_that_have_come,answer_to_last_bytes_has_the_room_of_a_busy_stream",
    "stopped_worker_holds_up_no_call_that_does_not_wait",
    "slow_reader_sends_nothing_that_a_closed_peer_would_reset",
)
LONG_DUETS = (
    "busy_stream_sends_no_keepalive_probe",
    "crowd_exits",
    "edge_outlasts_a_stopped_worker",
    "idle_worker_lets_its_parent_write",
    "reset_right_behind_bytes_is_no_clean_end",
    "user_timeout_counts_from_a_recent_packet",
)
DUETS_FOR_ONLY = (
    "bare_child_gets_the_first_bytes",
    "child_of_a_bare_fork_can_fork",
    "next_program_is_killed_after_a_write",
    "child_uploads_at_once",
    "deferred_accept",
)
CHAT = (
    sys.executable,
    "-c",
    "from socket import *\n"
    "a = create_connection((l := create_server(('127.0.0.1', 0))).getsockname())\n"
    "b = l.accept()[0]\nfor _ in range(3000): a.send(b'a'); assert b.recv(9) == b'a'",
)


def play(pair: Pair, *names: str) -> None:
    command = [sys.executable, PROGRAMS / "duets.py", ",".join(names), str(PORT)]
    for end in pair.run(command, [*command, pair.server.address], PORT, 120):
        assert end.errors == ""


@pytest.mark.parametrize("options", ["", pytest.param("--sdp", marks=pytest.mark.sanitized)])
@pytest.mark.parametrize("cases", ["waits", "returns", "arguments"])
def test_waits(host: Host, cases: str, options: str) -> None:
    command = [sys.executable, PROGRAMS / f"{cases}.py"]
    program = host.run(command, options, 90) if options else host.run_plain(command)
    assert "Traceback" not in program.errors


def test_interruptions(host: Host) -> None:
    program = product.BUILD / "test/abi/sockets/interruptions"
    host.run_plain([program])
    assert host.run([program], "--sdp", 90).errors == ""


@pytest.mark.full
def test_a_signal_ends_a_read_under_valgrind(host: Host) -> None:
    program = product.BUILD / "test/abi/sockets/interruptions"
    assert host.run(["valgrind", "--quiet", program, "first"], "--sdp", 90).errors == ""


@pytest.mark.parametrize(
    ("link", "name"),
    [
        *(("udp", name) for name in DUETS),
        ("shm", "reset_frees_the_port"),
        *(pytest.param("udp", name, marks=pytest.mark.full) for name in LONG_DUETS),
    ],
)
def test_duet(pair: Pair, name: str) -> None:
    play(pair.with_options("--sdp"), name)


@pytest.mark.parametrize("link", ["shm"])
def test_duets_with_only(pair: Pair) -> None:
    play(pair.with_options("--sdp=only"), *DUETS_FOR_ONLY)


@pytest.mark.parametrize("link", ["udp"])
def test_a_close_waits_for_bytes_whose_read_was_never_heard_of(pair: Pair) -> None:
    pair = pair.with_options("--sdp")
    command = [sys.executable, PROGRAMS / "duets.py", "reply_and_close_on_a_failed_link", str(PORT)]
    server = pair.server.start(command).wait_for_port(PORT)
    client = pair.client.start([*command, pair.server.address])
    client.wait_for_output("warm")
    add_rules(pair.client, "input", "udp dport 4791 drop")
    (pair.client.folder / "cut").touch()
    assert [end.wait().counters["sdp_resets"] for end in (client, server)] == [0, 0]


@pytest.mark.full
@pytest.mark.parametrize("link", ["udp"])
@pytest.mark.parametrize("name", [*DUETS, *DUETS_FOR_ONLY, *LONG_DUETS])
def test_the_duets_hold_on_the_kernel(pair: Pair, name: str) -> None:
    play(pair.native(), name)


@pytest.mark.parametrize(("options", "moves"), [("--sdp", False), ("--sdp=only", True)])
def test_an_allocator_before_ours_keeps_streams_on_tcp(
    host: Host, options: str, moves: bool
) -> None:
    program = host.start(CHAT, options, {"LD_PRELOAD": "libjemalloc.so.2"}).wait()
    assert (program.counters["sdp_bytes_sent"] > 0) == moves


@pytest.mark.parametrize("preloaded", [False, True])
@pytest.mark.parametrize("level", "02")
def test_code_that_reads_past_the_c_library_keeps_streams_on_tcp(
    host: Host, level: str, preloaded: bool
) -> None:
    library = str(product.BUILD / f"test/abi/sockets/libown_calls{level}.so")
    command = [sys.executable, PROGRAMS / "overtaking.py", library, "own_"]
    program = host.start(command, "--sdp", {"LD_PRELOAD": library} if preloaded else {}).wait()
    assert (program.counters["sdp_bytes_sent"] == 0) == preloaded


@pytest.mark.parametrize("way", ["", "next_", "versioned_"])
def test_a_read_found_through_the_loader_ends_the_detour(host: Host, way: str) -> None:
    library = product.BUILD / "test/abi/sockets/libfound_calls.so" if way else "libc.so.6"
    program = host.run([sys.executable, PROGRAMS / "overtaking.py", library, way], "--sdp")
    assert program.counters["sdp_bytes_sent"] > 0


@pytest.mark.parametrize("when", ["early", "late"])
def test_a_read_that_is_made_at_run_time_ends_the_detour(host: Host, when: str) -> None:
    program = host.run([sys.executable, PROGRAMS / "overtaking.py", when], "--sdp")
    assert program.counters["sdp_bytes_sent"] > 0


def test_a_low_limit_on_file_size_is_explained_once(host: Host) -> None:
    command = ["prlimit", "--fsize=200000", product.uroce(), "run", "--sdp=only", "--", *CHAT]
    assert host.run_plain(command).errors.count("Raise `ulimit -f`") == 1


@pytest.mark.parametrize("when", ["before", "within"])
@pytest.mark.parametrize(("name", "option"), [("AS", "-v"), ("DATA", "-d")])
def test_a_low_limit_on_memory_is_left_to_the_program(
    host: Host, when: str, name: str, option: str
) -> None:
    limit = f"from resource import *; setrlimit(RLIMIT_{name}, ({200 << 20}, {200 << 20}))\n"
    script = f"{limit * (when == 'within')}{CHAT[2]}\nbytes({150 << 20})"
    before = ["prlimit", f"--{name.lower()}={200 << 20}"] * (when == "before")
    assert f"Raise `ulimit {option}`" in host.run([*before, *CHAT[:2], script], "--sdp=only").errors


def test_a_limit_that_comes_later_gets_some_address_space_back(host: Host) -> None:
    script = (
        f"{CHAT[2]}\nfrom resource import *\n"
        "def size(): return int(open('/proc/self/statm').read().split()[0]) * getpagesize() >> 20\n"
        "before = size(); setrlimit(RLIMIT_AS, (1 << 30, 1 << 30)); assert size() < before - 30"
    )
    host.run([*CHAT[:2], script], "--sdp")


@pytest.mark.parametrize("how", ["filter", "filter-all", "user-namespace", "verbs"])
@pytest.mark.parametrize("link", ["shm", "udp"])
def test_a_program_that_confines_itself_is_left_with_no_thread_of_ours(
    pair: Pair, how: str
) -> None:
    """Its stream is on SDP by then."""
    command = [product.BUILD / "test/abi/sockets/confined", how, str(PORT)]
    ends = pair.with_options("--sdp=only").run(command, [*command, pair.server.address], PORT, 60)
    assert [(end.errors, end.counters["sdp_bytes_sent"] > 0) for end in ends] == [("", True)] * 2


def test_no_line_of_ours_goes_into_a_stream_that_is_stderr(host: Host) -> None:
    script = (
        f"{CHAT[2]}\nimport os, resource\nos.dup2(a.fileno(), 2)\n"
        "resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))\n"
        "a.send(b'b'); assert b.recv(999) == b'b'"
    )
    host.run([*CHAT[:2], script], "--sdp --log debug")
