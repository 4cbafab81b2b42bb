# SPDX-License-Identifier: BSD-3-Clause
"""Stock programs over SDP, with counters to show that their bytes went that way."""

import hashlib
import json
import random
from itertools import product
from pathlib import Path

import pytest

from lab import tshark
from lab.host import Host
from lab.network import INTERFACE, Lab, Pair
from lab.process import Process

ONLY = "--sdp=only"
MIB = 1 << 20
IPERF_PORT = 5001
IPERF3_PORT = 5201
PORT = 7000


def moved(process: Process) -> int:
    assert process.counters["sdp_resets"] == 0
    return process.counters["sdp_bytes_sent"] + process.counters["sdp_bytes_received"]


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_noise(path: Path, mebibytes: int) -> Path:
    dice = random.Random(1)
    with path.open("wb") as file:
        for _ in range(mebibytes):
            file.write(dice.randbytes(MIB))
    return path


@pytest.mark.parametrize(
    ("link", "streams"),
    [
        ("shm", 5),
        ("shm", 64),
        ("af_packet", 5),
        ("memif", 5),
        pytest.param("af_packet", 64, marks=pytest.mark.full),
    ],
)
def test_iperf3(pair: Pair, streams: int) -> None:
    pair = pair.with_options(ONLY)
    server = pair.server.start("iperf3 --server --forceflush").wait_for_port(IPERF3_PORT)
    runs = [
        (pair.server.address, ""),
        (pair.server.address6, "-R"),
        (pair.server.address, "--bidir"),
    ]
    # More than the streams can buffer: iperf3 stops counting as soon as the last byte is written.
    size = f"-P {streams} -n {64 + 4 * streams}M"
    for number, (address, direction) in enumerate(runs, 1):
        server.wait_for_output(f"test #{number}")
        client = pair.client.run(f"iperf3 -c {address} {size} --json {direction}")
        result = json.loads(client.output)
        assert "error" not in result
        assert client.counters["sdp_connected"] == 1 + streams * (2 if "bidir" in direction else 1)
        assert moved(client) >= 0.8 * result["end"]["sum_received"]["bytes"] > MIB


def run_iperf(pair: Pair, streams: int, options: str) -> None:
    """Each run is timed and has a server of its own.

    With short -n runs, the server of iperf 2.1.8 corrupts its heap, on the kernel's TCP too.
    """
    server = pair.server.start("iperf --server").wait_for_port(IPERF_PORT)
    client = pair.client.run(f"iperf -c {pair.server.address} -P {streams} {options}")
    server.kill()
    assert client.counters["sdp_connected"] == streams and moved(client) > 0
    # Reads and writes may fail at the end, where each side stops by its own clock.
    assert "connect failed" not in client.errors and "SUM" in client.output


IPERF_IN_CI = ("shm", 5, "--reverse"), ("af_packet", 5, "--full-duplex"), ("shm", 64, "")


@pytest.mark.parametrize(
    ("link", "streams", "direction"),
    [
        pytest.param(*case, marks=() if case in IPERF_IN_CI else pytest.mark.full)
        for case in product(("shm", "af_packet"), (5, 64), ("", "--reverse", "--full-duplex"))
    ],
)
def test_iperf(pair: Pair, streams: int, direction: str) -> None:
    run_iperf(pair.with_options(ONLY), streams, f"-t {3 if streams > 5 else 0.5} {direction}")


@pytest.mark.full
def test_both_ends_shut_down_while_their_readers_go_on(lab: Lab) -> None:
    """A reader may begin a new detour while shutdown() waits for the old one to end."""
    pair = lab.pair("af_packet").with_options(ONLY)
    for _ in range(60):
        run_iperf(pair, 5, "-t 0.2 --full-duplex")


@pytest.mark.parametrize("times", [2, pytest.param(100, marks=pytest.mark.full)])
def test_parallel_iperf_from_a_cold_neighbour_table(lab: Lab, times: int) -> None:
    pair = lab.pair("af_packet").with_options(ONLY)
    for _ in range(times):
        for host in pair.server, pair.client:
            host.ip(f"neighbour flush dev {INTERFACE}")
        run_iperf(pair, 5, "-t 0.3")


@pytest.mark.parametrize("mebibytes", [24, pytest.param(1024, marks=pytest.mark.full)])
def test_socat_under_loss(pair: Pair, mebibytes: int) -> None:
    original = write_noise(pair.client.folder / "original", mebibytes)
    server, client = pair.with_options([ONLY, "--fault", "loss=1%"]).run(
        f"socat -u TCP-LISTEN:{PORT} CREATE:copy",
        f"socat -u -b 300000 OPEN:original TCP:{pair.server.address}:{PORT}",
        PORT,
        timeout=300,
    )
    assert checksum(pair.server.folder / "copy") == checksum(original)
    # What lay unread as the client closed came by TCP.
    assert (mebibytes - 1) * MIB <= moved(server) <= mebibytes * MIB
    assert client.counters["fault_lost"] > 0


@pytest.mark.parametrize("mebibytes", [0, 20])
def test_last_bytes_leave_an_owned_port_before_it_closes(lab: Lab, mebibytes: int) -> None:
    """There, TCP itself passes through the program's adapter."""
    pair = lab.pair("memif").with_options("--sdp")
    original = write_noise(pair.client.folder / "original", mebibytes)
    original.write_bytes(original.read_bytes() + b"the end")
    pair.run(
        f"socat -u TCP-LISTEN:{PORT} CREATE:copy",
        f"socat -u OPEN:original TCP:{pair.server.address}:{PORT},retry=5,shut-none",
        PORT,
    )
    assert checksum(pair.server.folder / "copy") == checksum(original)


def test_socat_forks_a_worker_for_each_client(host: Host) -> None:
    host = host.with_options(ONLY)
    original = write_noise(host.folder / "original", 2)
    host.start(f"socat TCP-LISTEN:{PORT},fork EXEC:sha256sum").wait_for_port(PORT)
    for _ in range(3):
        client = host.run(f"socat -t 20 OPEN:original!!STDOUT TCP:127.0.0.1:{PORT}")
        assert client.output.split()[0] == checksum(original)


def test_redis(pair: Pair) -> None:
    pair = pair.with_options(ONLY)
    server = pair.server.start(f"redis-server --port {PORT} --protected-mode no").wait_for_port(
        PORT
    )
    target = f"-h {pair.server.address} -p {PORT}"
    benchmark = pair.client.run(f"redis-benchmark {target} -n 5000 -t incr,set,get,lrange_100 -q")
    assert benchmark.counters["sdp_connected"] >= 50 and "Error" not in benchmark.errors
    pair.client.run(f"redis-cli {target} bgsave")
    server.wait_for_output("Background saving terminated with success")
    assert pair.client.run(f"redis-cli {target} get counter:__rand_int__").output == "5000\n"
    assert server.stop().status == 0


NGINX = """
user {user}; worker_processes 2; pid {folder}/pid; error_log {folder}/errors;
events {{}}
http {{ sendfile on; access_log off;
  server {{ listen {port}; listen [::]:{port}; root {folder}; }} }}
"""


@pytest.mark.parametrize(
    ("link", "user"), [("shm", "root"), ("shm", "www-data"), ("af_packet", "root")]
)
def test_nginx_daemon_with_workers(pair: Pair, user: str) -> None:
    """On the default link, a worker of another user than its client's stays on TCP."""
    if pair.link != "shm":
        # The process that nginx starts as exits, so another must hold the port.
        pair.server.start_uroce(["serve", *pair.server.options]).wait_for_output("serving")
    pair = pair.with_options(ONLY if user == "root" else "--sdp")
    folder = pair.server.folder
    original = write_noise(folder / "original", 3)
    (folder / "nginx.conf").write_text(NGINX.format(user=user, folder=folder, port=PORT))
    pair.server.run(f"nginx -e stderr -c {folder}/nginx.conf")
    curl = "curl -sS --fail -H 'Connection: close'"
    for address in pair.server.address, f"[{pair.server.address6}]":
        client = pair.client.run(f"{curl} http://{address}:{PORT}/original?[1-6] -o copy#1")
        assert client.counters["sdp_connected"] == (6 if user == "root" else 0)
        assert moved(client) > 12 * MIB or user != "root"
        for number in range(1, 7):
            assert checksum(pair.client.folder / f"copy{number}") == checksum(original)
    assert (folder / "errors").read_text() == ""


def test_tshark_reads_a_capture_with_the_type_of_service(host: Host) -> None:
    capture = host.folder / "capture.pcapng"
    host = host.with_options([ONLY, "--capture", capture])
    (host.folder / "text").write_text("a line of text\n")
    server = host.start(f"socat TCP-LISTEN:{PORT} PIPE").wait_for_port(PORT)
    host.run(f"socat -t 20 OPEN:text!!STDOUT TCP:127.0.0.1:{PORT},tos=104")
    server.wait()
    header = ["infiniband_sdp.bsdh.mid", "infiniband_sdp.bsdh.len", "ip.dsfield.dscp"]
    # The dissector takes the empty private data of later CM messages for a Hello of length 0.
    frames = tshark.fields(capture, "infiniband_sdp.bsdh.len > 0", *header)
    hello_ack, data = "0x01", ("0xff", "35", "26")
    # Any of them is sent again if its answer is slow.
    assert hello_ack in [kind for kind, _, _ in frames] and frames.count(data) >= 1
    assert {dscp for kind, _, dscp in frames if kind != hello_ack} == {"26"}
    assert tshark.faults(capture) == []
