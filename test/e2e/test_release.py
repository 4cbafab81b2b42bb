# SPDX-License-Identifier: BSD-3-Clause
"""This version beside the last release, which is built from the repository's history."""

import json
import subprocess
from pathlib import Path

import pytest

from lab import perftest, product, services, tshark
from lab.host import Host
from lab.network import Lab
from lab.process import Process

pytest_plugins = ["lab.packaging"]
pytestmark = pytest.mark.usefixtures("packaged")

RELEASE = "30f6e11"
# `bench/run startup --json` of that release wrote it.
RESULT = Path(__file__).with_name("release") / "startup.json"


@pytest.fixture(scope="module")
def release(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The top of its source, with its `build` folder."""
    top = tmp_path_factory.mktemp("release")
    script = f"""
        git -C {product.SOURCE} archive {RELEASE} | tar -x
        meson setup build -Dtests=disabled -Doptimization=0 -Db_lto=false -Ddebug=false
        ninja -C build product"""
    subprocess.run(["sh", "-ec", script], cwd=top, check=True, capture_output=True)
    return top


def build_example(host: Host, release: Path, name: str) -> None:
    flags = [f"-I{release}/stack", f"-L{release}/build", "-luroce", "-libverbs", "-lrdmacm"]
    host.run_plain(["cc", release / f"apps/examples/{name}.c", "-o", name, *flags])


def test_its_benchmark_results_still_open() -> None:
    command = [product.SOURCE / "bench/run", "--compare", RESULT, RESULT]
    table = subprocess.check_output(command, text=True)
    assert [line.count("+0%") for line in table.splitlines()[1:]] == [1, 1]


@pytest.mark.full
def test_a_program_built_against_it_runs_unchanged(host: Host, release: Path) -> None:
    build_example(host, release, "page_list")
    build_example(host, release, "masked_server")
    assert host.run("./page_list").output == "in memory: second, third, first\n"
    server = host.start("./masked_server")
    server.wait_for_output("^listening$")
    host.start_uroce("connect localhost --service 0xb0ff").wait()
    server.wait_for_output("^accepted service 0xb0ff$")


@pytest.mark.full
@pytest.mark.parametrize("link", ["udp", "af_packet"])
@pytest.mark.parametrize("old_side", ["server", "client"])
def test_the_two_talk_over_a_port(lab: Lab, release: Path, link: str, old_side: str) -> None:
    pair = lab.pair(link)
    old = f"{release}/build/uroce run --iface eth0 --driver af_packet --fault loss=1% --"

    def start(side: str, command: str) -> Process:
        host: Host = getattr(pair, side)
        return host.start_plain(f"{old} {command}") if side == old_side else host.start(command)

    for test in "ib_write_bw -n 200", "ib_read_bw -n 200", "ib_send_lat -n 200":
        server = start("server", f"{test} -F").wait_for_port(perftest.PORT)
        client = start("client", f"{test} -F {pair.server.address}").wait()
        assert min(end.wait().counters["rcvd_pkts"] for end in (server, client)) >= 100
    server = services.wait_for_listener(pair.server, start("server", "rping -s -C 20"))
    client = start("client", f"rping -c -V -v -C 20 -a {pair.server.address}").wait()
    assert client.output.count("ping data") == 20


@pytest.mark.full
def test_its_captures_and_counters_are_added_to(host: Host, release: Path) -> None:
    capture = host.folder / "frames.pcapng"
    options = "--capture frames.pcapng --counters counters.json"
    build_example(host, release, "page_list")
    host.run_plain(f"{release}/build/uroce run {options} ./page_list")
    frames = tshark.fields(capture, "infiniband", "frame.time_epoch")
    host.run("./page_list", options)
    both = tshark.fields(capture, "infiniband", "frame.time_epoch")
    assert len(both) > len(frames) > 0
    assert (both[: len(frames)], tshark.faults(capture)) == (frames, [])
    old, new = map(json.loads, (host.folder / "counters.json").read_text().splitlines())
    assert old.keys() == new.keys()
    assert old["counters"].keys() <= new["counters"].keys()
