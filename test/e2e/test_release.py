# SPDX-License-Identifier: BSD-3-Clause
"""This version beside the last release: its files in release/, and with --full, itself."""

import json
import shutil
import subprocess
from io import BytesIO
from pathlib import Path

import pytest
from scapy.utils import RawPcapNgReader

from lab import perftest, product, services, tshark
from lab.host import Host
from lab.network import Lab, Pair
from lab.process import Process

pytest_plugins = ["lab.packaging"]
pytestmark = pytest.mark.usefixtures("packaged")

RELEASE = "30f6e11"
# Its header, its `bench/run startup --json`, and the capture and counters of its `rping -c -C 1`.
FILES = Path(__file__).with_name("release")
REPLAY = """
import socket, sys
with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as link:
    link.sendto(bytes.fromhex(sys.argv[1]), ("eth0", 0))
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The top of its source, with its `build` folder."""
    top = tmp_path_factory.mktemp("release")
    git = ["git", "-c", "safe.directory=*", "-C", str(product.SOURCE)]
    if subprocess.run([*git, "archive", f"--output={top}/source.tar", RELEASE]).returncode:
        pytest.fail(f"this copy's history lacks {RELEASE}: run `git fetch --unshallow`")
    script = """
        tar -xf source.tar
        meson setup build -Dtests=disabled -Doptimization=0 -Db_lto=false -Ddebug=false
        ninja -C build product"""
    subprocess.run(["sh", "-ec", script], cwd=top, check=True, capture_output=True)
    return top


def try_examples(host: Host, source: Path, headers: Path, library: Path) -> None:
    flags = [f"-I{headers}", str(library), "-libverbs", "-lrdmacm"]
    for name in "page_list", "masked_server":
        host.run_plain(["cc", source / f"apps/examples/{name}.c", "-o", name, *flags])
    assert host.run("./page_list").output == "in memory: second, third, first\n"
    server = host.start("./masked_server")
    server.wait_for_output("^listening$")
    host.start_uroce("connect localhost --service 0xb0ff").wait()
    server.wait_for_output("^accepted service 0xb0ff$")


def test_programs_built_with_its_header_run(host: Host) -> None:
    try_examples(host, product.SOURCE, FILES, product.prefix() / "lib/liburoce.so")


@pytest.mark.full
def test_its_own_programs_run_unchanged(host: Host, release: Path) -> None:
    try_examples(host, release, release / "stack", release / "build/liburoce.so")


def test_its_benchmark_results_still_open() -> None:
    result = FILES / "startup.json"
    command = [product.SOURCE / "bench/run", "--compare", result, result]
    table = subprocess.check_output(command, text=True)
    assert [line.count("+0%") for line in table.splitlines()[1:]] == [1, 1]


def test_its_captures_and_counters_are_added_to(host: Host) -> None:
    for name in "rping.pcapng", "counters.json":
        shutil.copy(FILES / name, host.folder)
    options = "--capture rping.pcapng --counters counters.json"
    listener = services.wait_for_listener(host, host.start("rping -s -C 1"))
    host.run("rping -c -C 1 -a 127.0.0.1", options)
    listener.wait()
    capture = host.folder / "rping.pcapng"
    senders = [source for [source] in tshark.fields(capture, "infiniband", "ip.src")]
    assert (set(senders[:20]), set(senders[20:])) == ({"192.0.2.1", "192.0.2.2"}, {"127.0.0.1"})
    assert tshark.faults(capture) == []
    old, new = map(json.loads, (host.folder / "counters.json").read_text().splitlines())
    assert old.keys() == new.keys()
    assert old["counters"].keys() <= new["counters"].keys()


@pytest.mark.parametrize("link", ["udp", "af_packet"])
def test_its_recorded_request_is_accepted(pair: Pair) -> None:
    capture = pair.server.folder / "answer.pcapng"
    server = pair.server.start("rping -s", f"--capture {capture}")
    services.wait_for_listener(pair.server, server)
    mac = pair.server.run_plain("cat /sys/class/net/eth0/address").output.strip().replace(":", "")
    request, _ = next(RawPcapNgReader(BytesIO((FILES / "rping.pcapng").read_bytes())))
    pair.client.run_plain(["/usr/bin/python3", "-c", REPLAY, mac + request[6:].hex()])
    answers = server.wait_for(
        lambda: tshark.fields(capture, "infiniband.cm.rep", "infiniband.cm.rep.remotecommid"),
        "it replied",
    )
    assert answers[:1] == tshark.fields(capture, "infiniband.cm.req", "infiniband.cm.req")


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
