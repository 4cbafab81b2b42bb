# SPDX-License-Identifier: BSD-3-Clause
"""Finding a program's mistakes: with `uroce run --check`, AddressSanitizer and valgrind."""

import re
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from lab import perftest, pingpong, services
from lab.frameworks import CONDA, fi_pingpong, ucx_perftest
from lab.host import Host
from lab.network import Pair
from lab.process import Process

pytest_plugins = ["lab.packaging"]
pytestmark = pytest.mark.usefixtures("packaged")

SOURCE = Path(__file__).parent / "check/mistakes.c"
# Each story, and what it is told.
MISTAKES = {
    "changed_short": "changed",
    "changed_long": "changed",
    "changed_unsignalled": "changed",
    "changed_in_batch": "changed",
    "changed_at_an_iova": "changed",
    "overlap": "overlap",
    "overlap_after_reuse": "overlap",
    "overlap_shared": "overlap",
    "freed": "freed",
    "freed_by_munmap": "freed",
    "cq_size": "cq-size",
    "cq_size_in_sum": "cq-size",
    "unsignalled": "unsignalled",
    "destroy": "destroy",
    "leak": "leak",
    "leak_at_exit": "leak",
    "grh": "grh",
    "inline_limit": "inline",
    "memlock": "memlock",
}
RIGHT = re.findall(r"STORY\((right_\w+)\)", SOURCE.read_text())
LIMITED = ["prlimit", f"--memlock={1 << 20}"]
VALGRIND = ["valgrind", "--quiet", "--leak-check=full", "--error-exitcode=9"]


@cache
def _built(compiler: str) -> TemporaryDirectory[str]:
    folder = TemporaryDirectory(prefix="uroce-mistakes-")
    command = [*compiler.split(), "-g", str(SOURCE), "-o", f"{folder.name}/mistakes", "-libverbs"]
    subprocess.run(command, check=True)
    return folder


def program(compiler: str = "cc") -> str:
    return f"{_built(compiler).name}/mistakes"


def findings(*processes: Process) -> list[str]:
    said = "".join(process.errors for process in processes)
    return re.findall(r"^uroce: check \[([\w-]+)\] in ", said, re.MULTILINE)


# A sanitized build runs behind a preloaded allocator, whose free() it does not see.
@pytest.mark.parametrize(
    "story",
    [pytest.param(name, marks=[pytest.mark.sanitized] * (name != "freed")) for name in MISTAKES],
)
def test_a_mistake_is_reported_once_with_its_place(host: Host, story: str) -> None:
    process = host.run([*LIMITED, program(), story], "--check")
    assert findings(process) == [MISTAKES[story]]
    assert re.search(rf"^uroce: +#\d {story} \S*/mistakes\.c:\d+$", process.errors, re.MULTILINE)
    assert process.output == "done\n"


def test_optimised_code_shows_the_line_of_an_inlined_post(host: Host) -> None:
    errors = host.run([program("cc -O2"), "changed_long"], "--check").errors
    line = SOURCE.read_text().partition("return ibv_post_send")[0].count("\n") + 1
    assert re.search(rf"posted at:\n.* #0 ibv_post_send .*\n.* #1 post\S* \S*\.c:{line}\n", errors)


def test_a_finding_leaves_in_one_piece(host: Host) -> None:
    """Otherwise the backtraces of an MPI job's ranks are shuffled together."""
    process = host.run(f"strace -o calls -e trace=write {program()} overlap", "--check")
    [length] = re.findall(r"^write\(2, .* = (\d+)$", (host.folder / "calls").read_text(), re.M)
    assert process.errors.count("\n") > 3
    assert int(length) == len(process.errors)


@pytest.mark.sanitized
def test_right_programs_pass(host: Host) -> None:
    assert len(RIGHT) > 5
    assert host.run([*LIMITED, program(), *RIGHT], "--check=fail").errors == ""


def test_nothing_is_said_unless_asked(host: Host) -> None:
    assert host.run([*LIMITED, program(), *MISTAKES]).errors == ""


@pytest.mark.parametrize("story", ["overlap", "leak", "leak_at_exit"])
def test_a_finding_can_fail_the_run(host: Host, story: str) -> None:
    process = host.start([program(), story], "--check=fail --log quiet").wait(status=66)
    assert findings(process) == [MISTAKES[story]]


def test_kinds_can_be_left_out(host: Host) -> None:
    options = ["--check=fail", "--check-skip", "Leak, cq-size", "--check-skip=overlap"]
    process = host.start([program(), "leak", "cq_size", "overlap", "grh"], options)
    assert findings(process.wait(status=66)) == ["grh"]


# What is true of them: they post every receive on one buffer, or leave objects to the exit.
@pytest.mark.parametrize("link", ["shm"])
@pytest.mark.parametrize(
    ("command", "true"),
    [
        ("ib_write_bw -b", []),
        ("ib_write_bw -l 8 -s 8 -q 4", []),
        ("ib_write_lat", []),
        ("ib_read_bw", []),
        ("ib_atomic_lat", ["leak"]),
        ("ib_send_bw", ["leak", "overlap"]),
        ("ib_send_bw --use-srq -q 2", ["leak", "overlap"]),
        ("ib_send_lat -c UD", ["overlap"]),
    ],
)
def test_perftest(pair: Pair, command: str, true: list[str]) -> None:
    result = perftest.run(pair.with_options("--check"), f"{command} -n 1000")
    assert sorted(set(findings(result.server, result.client))) == true


@pytest.mark.parametrize("link", ["shm"])
@pytest.mark.parametrize("kind", ["rc", "uc", "ud", "srq"])
def test_the_pingpongs(pair: Pair, kind: str) -> None:
    command = f"ibv_{kind}_pingpong -g 0 -n 200"
    ends = pair.with_options("--check").run(
        command, f"{command} {pair.server.address}", pingpong.PORT
    )
    assert findings(*ends) == ["overlap", "overlap"]


# udaddy's client fills its send queue, and signals nothing.
@pytest.mark.parametrize("link", ["shm"])
@pytest.mark.parametrize(
    ("server", "client", "true"),
    [
        ("rping -s -C 50", "rping -c -C 50 -V -a", []),
        ("rdma_server", "rdma_client -s", []),
        ("rstream -S 20000 -C 20 -I 2", "rstream -S 20000 -C 20 -I 2 -s", []),
        ("ucmatose", "ucmatose -s", ["overlap", "overlap"]),
        ("udaddy", "udaddy -s", ["overlap", "overlap", "unsignalled"]),
    ],
)
def test_the_examples_of_librdmacm(pair: Pair, server: str, client: str, true: list[str]) -> None:
    ends = services.run(pair.with_options("--check"), server, f"{client} {pair.server.address}")
    assert findings(*ends) == true


@pytest.mark.parametrize("link", ["shm"])
def test_a_leaked_id_is_named_as_the_cause(pair: Pair) -> None:
    command = "ib_write_bw -F -R -n 10"
    _, client = services.run(pair.with_options("--check"), command, f"{command} 192.0.2.1")
    assert findings(client) == ["leak"]
    assert re.search(r"protection domain .* destroy each of its IDs", client.errors)


@pytest.mark.parametrize("link", ["shm"])
def test_libfabric(pair: Pair) -> None:
    client, _ = fi_pingpong(pair.with_options("--check=fail"), "-p verbs -e msg -S 4096 -I 20")
    assert client.errors == ""


@pytest.mark.parametrize("link", ["shm"])
@pytest.mark.parametrize("release", ["ucx_perftest", CONDA / "bin/ucx_perftest"])
@pytest.mark.parametrize(("transports", "test"), [("rc", "tag_bw -s 65536"), ("ud", "tag_bw")])
def test_ucx(pair: Pair, release: Path | str, transports: str, test: str) -> None:
    checked = pair.with_options("--check=fail --check-skip memlock")
    client, _ = ucx_perftest(checked, transports, f"-n 2000 -w 10 -t {test}", release)
    assert client.errors == ""


@pytest.mark.parametrize(
    ("tool", "link"),
    [
        *(("asan", link) for link in ("shm", "udp", "af_packet", "af_xdp")),
        ("valgrind", "udp"),
        *(pytest.param("valgrind", link, marks=pytest.mark.full) for link in ("shm", "af_packet")),
    ],
)
def test_a_right_program_is_clean(pair: Pair, tool: str) -> None:
    stories = ["right_reuse", "right_arrival"]
    start = [program("cc -fsanitize=address")] if tool == "asan" else [*VALGRIND, program()]
    process = pair.server.run([*start, *stories], timeout=120)
    assert (process.output, process.errors) == ("done\n", "")


@pytest.mark.parametrize("story", ["freed", "leak_at_exit"])
def test_a_program_with_asan_can_be_checked_too(host: Host, story: str) -> None:
    process = host.start([program("cc -fsanitize=address"), story], "--check=fail")
    assert findings(process.wait(status=66)) == [MISTAKES[story]]


def test_asan_starts_whatever_its_options(host: Host) -> None:
    sanitized = program("cc -fsanitize=address")
    host.run(["env", "ASAN_OPTIONS=detect_leaks=1", sanitized, "right_arrival"])
    options = {"ASAN_OPTIONS": "exitcode=7:log_path=asan"}
    host.start([sanitized, "stale_8"], env=options).wait(status=7)


@pytest.mark.parametrize(
    "story",
    ["stale_60000", *(pytest.param(f"stale_{n}", marks=pytest.mark.full) for n in (8, 100))],
)
def test_a_write_into_freed_memory_is_caught(host: Host, story: str) -> None:
    # The report goes to a file, where the lab does not take it for one of ours.
    command = [program("cc -fsanitize=address"), story]
    host.start(command, env={"ASAN_OPTIONS": "log_path=asan"}).wait(status=1)
    [report] = host.folder.glob("asan.*")
    assert re.search(r"heap-use-after-free.*\nWRITE of size", report.read_text())

    errors = host.start([*VALGRIND, program(), story]).wait(120, status=9).errors
    assert re.search(r"Invalid write of size(.*\n)+?.* inside a block of size .* free'd", errors)
