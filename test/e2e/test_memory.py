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

OUTCOMES = {
    "large": {"live": "reached", "freed": "refused"},
    "small": {"handed out again": "reached"},
    "resized": {"not resized": "reached", "head": "reached", "tail": "refused", "moved": "refused"},
    "trimmed": {"neighbour": "reached", "trimmed": "refused"},
    "trimmed_in_thread": {"neighbour": "reached", "trimmed": "refused"},
    "replaced": {"replaced": "refused", "rest": "reached", "protected": "refused"},
}


def build(host: Host, output: str, source: str, *options: str | Path) -> Path:
    program = host.folder / output
    command = ["cc", f"-I{product.SOURCE}", "-o", program, SOURCES / source, "-Wl,--no-as-needed"]
    subprocess.run([str(word) for word in (*command, *options)], check=True)
    return program


def check_stories(host: Host, program: Path, stories: list[str], **env: str) -> None:
    for story in stories:
        lines = host.start([program, story], env=env).wait().output.splitlines()
        assert dict(line.split(": ") for line in lines) == {"start": "reached"} | OUTCOMES[story]


def test_the_c_librarys_allocator(host: Host) -> None:
    check_stories(host, build(host, "freeing", "freeing.c", "-libverbs"), list(OUTCOMES))


def test_jemalloc_before_and_after_the_stack(host: Host) -> None:
    stories = ["large", "small", "replaced"]
    plain = build(host, "plain", "freeing.c", "-libverbs")
    check_stories(host, plain, stories, LD_PRELOAD=JEMALLOC)
    check_stories(host, build(host, "linked", "freeing.c", "-libverbs", f"-l:{JEMALLOC}"), stories)


def test_address_sanitizer(host: Host) -> None:
    program = build(host, "freeing", "freeing.c", "-fsanitize=address", "-libverbs")
    runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    check_stories(host, program, ["replaced"], LD_PRELOAD=runtime, ASAN_OPTIONS="detect_leaks=0")


def check_churn(host: Host, library: Path, **env: str) -> None:
    """As under MPI, the cache loads after the C library, and so looks its functions up globally."""
    program = build(host, "churn", "churn.c", library)
    for more in {}, {"LD_PRELOAD": JEMALLOC}:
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
