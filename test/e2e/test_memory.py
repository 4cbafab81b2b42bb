# SPDX-License-Identifier: BSD-3-Clause
"""Keys over freed memory, under each allocator, and the caches that watch for the same events."""

import subprocess
from pathlib import Path

import pytest

from lab import product
from lab.frameworks import CONDA
from lab.host import Host
from lab.network import Lab

SOURCES = Path(__file__).with_name("memory")
JEMALLOC = "libjemalloc.so.2"

UNWRAPPED = {"unmapped": "refused", "replaced": "refused", "moved": "refused", "rest": "reached"}
OUTCOMES = {
    "large": {"live": "reached", "freed": "refused"},
    "small": {"handed out again": "reached"},
    "resized": {"not resized": "reached", "head": "reached", "tail": "refused", "moved": "refused"},
    "trimmed": {"neighbour": "reached", "trimmed": "refused"},
    "trimmed_in_thread": {"neighbour": "reached", "trimmed": "refused"},
    "trimmed_by_small_block": {"trimmed": "refused"},
    "trimmed_as_a_thread_ends": {"trimmed": "refused"},
    "trimmed_in_the_middle": {"kept": "reached", "neighbour": "reached", "trimmed": "refused"},
    "protection_key": {"keyed": "reached"},
    "replaced": {"replaced": "refused", "rest": "reached", "protected": "refused"},
    "unwrapped": UNWRAPPED,
    "unwrapped_in_child": UNWRAPPED | {"parent": "reached"},
    "unwrapped_before_child_attaches": {"replaced": "refused", "rest": "reached"},
    "thread_stack": {"ended": "refused"},
    "kept_stacks": dict.fromkeys(["returned", "exited", "C thread"], "refused")
    | dict.fromkeys(["running", "top", "supplied"], "reached"),
    "holes": {"hole": "refused"}
    | dict.fromkeys(["not punched", "edge", "private", "other file", "new key"], "reached"),
    "regrown": {"edge": "reached", "cut": "refused"},
    "library": {"open": "reached", "closed": "refused"},
    "reused": {"reused": "reached"},
    "own_userfaultfd": {"watched": "reached", "unmapped": "refused"},
}


def build(host: Host, output: str, source: str, *options: str | Path) -> Path:
    program = host.folder / output
    command = ["cc", f"-I{product.SOURCE}", "-o", program, SOURCES / source, "-Wl,--no-as-needed"]
    subprocess.run([str(word) for word in (*command, *options)], check=True)
    return program


def check_stories(host: Host, program: Path, stories: list[str], **env: str) -> None:
    for story in stories:
        lines = host.start([program, story], env=env).wait().output.splitlines()
        expected = {"start": "reached"} | OUTCOMES[story]
        assert {tuple(line.split(": ")) for line in lines} == set(expected.items()), story


def test_the_c_librarys_allocator(host: Host) -> None:
    plugin = build(host, "plugin.so", "plugin.c", "-shared", "-fPIC")
    program = build(host, "freeing", "freeing.c", "-libverbs")
    check_stories(host, program, list(OUTCOMES), PLUGIN=str(plugin))


def test_the_wrappers_suffice_where_userfaultfd_is_forbidden(host: Host) -> None:
    sandbox = build(host, "sandbox.so", "sandbox.c", "-shared", "-fPIC")
    program = build(host, "freeing", "freeing.c", "-libverbs", sandbox)
    plugin = build(host, "plugin.so", "plugin.c", "-shared", "-fPIC")
    stories = [story for story in OUTCOMES if story != "own_userfaultfd"]
    check_stories(host, program, stories, PLUGIN=str(plugin))


def test_a_program_that_maps_by_its_own_instructions_needs_userfaultfd(host: Host) -> None:
    sandbox = build(host, "sandbox.so", "sandbox.c", "-shared", "-fPIC")
    runtime = product.BUILD / "test/abi/sockets/libown_calls0.so"
    search = f"-Wl,-rpath,{runtime.parent}"
    program = build(host, "freeing", "freeing.c", "-libverbs", runtime, search)
    check_stories(host, program, ["unwrapped"])
    refused = host.start([program], env={"LD_PRELOAD": str(sandbox)}).wait(status=1)
    assert "allow it in the seccomp profile" in refused.errors
    retired = host.start([program, "own_userfaultfd"]).wait()
    assert "a userfaultfd of its own" in retired.errors and "watched: refused" in retired.output


def test_a_library_that_came_by_dlopen_alone(host: Host) -> None:
    """It wraps nothing, so only the kernel can tell it."""
    stack = product.prefix() / "lib"
    options = ["-shared", "-fPIC", f"-L{stack}", f"-Wl,-rpath,{stack}", "-luroce"]
    late = build(host, "freeing.so", "freeing.c", *options)
    load = "import ctypes as c, sys; c.CDLL(sys.argv[1]).main(2, (c.c_char_p * 2)(b'', b'large'))"
    command = ["env", "-u", "LD_PRELOAD", "/usr/bin/python3", "-c", load, late]
    assert host.start(command).wait().output == "start: reached\nlive: reached\nfreed: refused\n"
    sandbox = build(host, "sandbox.so", "sandbox.c", "-shared", "-fPIC")
    refused = host.start(["env", f"LD_PRELOAD={sandbox}", *command[3:]]).wait(status=1)
    assert "Start the program with `uroce run`" in refused.errors


def test_jemalloc_before_and_after_the_stack(host: Host) -> None:
    stories = ["large", "small", "replaced"]
    plain = build(host, "plain", "freeing.c", "-libverbs")
    check_stories(host, plain, stories, LD_PRELOAD=JEMALLOC)
    check_stories(host, build(host, "linked", "freeing.c", "-libverbs", f"-l:{JEMALLOC}"), stories)


@pytest.mark.parametrize("confined", [False, True])
def test_address_sanitizer(host: Host, confined: bool) -> None:
    sandbox = [build(host, "sandbox.so", "sandbox.c", "-shared", "-fPIC")] * confined
    program = build(host, "freeing", "freeing.c", "-fsanitize=address", "-libverbs", *sandbox)
    runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    options = "detect_leaks=0:quarantine_size_mb=0:thread_local_quarantine_size_kb=0"
    check_stories(host, program, ["replaced", "large"], LD_PRELOAD=runtime, ASAN_OPTIONS=options)


def check_churn(host: Host, library: Path, **env: str) -> None:
    """As under MPI, the cache loads after the C library, and so looks its functions up globally."""
    program = build(host, "churn", "churn.c", library)
    sandbox = build(host, "sandbox.so", "sandbox.c", "-shared", "-fPIC")
    for more in {}, {"LD_PRELOAD": JEMALLOC}, {"LD_PRELOAD": str(sandbox)}:
        process = host.start([program], env=env | more).wait()
        assert process.output == "15 messages\n"
        assert process.counters["rcvd_pkts"] > 25_000


@pytest.mark.parametrize("release", ["debian", "conda"])
def test_the_cache_of_ucx(host: Host, release: str) -> None:
    conda = [f"-I{CONDA}/include", f"-L{CONDA}/lib", f"-Wl,-rpath,{CONDA}/lib"]
    options = ["-shared", "-fPIC", *(conda if release == "conda" else []), "-lucp", "-lucs"]
    library = build(host, "cached.so", "cached_ucx.c", *options)
    check_churn(host, library, UCX_TLS="rc", UCX_RNDV_THRESH="16k")


@pytest.mark.parametrize("monitor", ["memhooks", "userfaultfd"])
def test_the_cache_of_libfabric(lab: Lab, monitor: str) -> None:
    host = lab.pair("shm").server
    library = build(host, "cached.so", "cached_libfabric.c", "-shared", "-fPIC", "-lfabric")
    check_churn(host, library, FI_MR_CACHE_MONITOR=monitor)
