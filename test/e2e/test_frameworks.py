# SPDX-License-Identifier: BSD-3-Clause
"""Stock programs that use more of verbs than perftest's RC. Counters show who carried the data."""

import json
import re

import pytest

from lab import perftest, services
from lab.frameworks import CONDA, fi_pingpong, ucx_perftest
from lab.guest.segment import CM_GOODBYES
from lab.host import Host
from lab.network import INTERFACE, Pair
from lab.process import Process

PINGPONG_PORT = 18515
QPERF_PORT = 19765
# Its UD tests address by LID, which no RoCE adapter can.
QPERF_TESTS = """
    rc_bw rc_bi_bw rc_lat rc_rdma_read_bw rc_rdma_read_lat rc_rdma_write_bw rc_rdma_write_lat
    rc_rdma_write_poll_lat rc_compare_swap_mr rc_fetch_add_mr ver_rc_compare_swap ver_rc_fetch_add
    uc_bw uc_bi_bw uc_lat uc_rdma_write_bw uc_rdma_write_lat uc_rdma_write_poll_lat
"""

on_one_host = pytest.mark.parametrize("link", ["shm"])


def assert_carried(process: Process, packets: int) -> None:
    assert process.counters["sent_pkts"] + process.counters["rcvd_pkts"] >= packets


@pytest.mark.parametrize("kind", ["uc", "srq", "xsrq"])
def test_pingpong(pair: Pair, kind: str) -> None:
    command = f"ibv_{kind}_pingpong -g 0 -n 200"
    client = f"{command} {pair.server.address}"
    if kind == "xsrq":
        # Both sides open an XRC domain on this path, and two processes of a host cannot share one.
        script = f"touch own && mount --bind own /tmp/xrc_domain && exec {client}"
        client = f"unshare --mount sh -ec '{script}'"
    for process in pair.run(command, client, PINGPONG_PORT):
        assert_carried(process, 400)


@on_one_host
@pytest.mark.parametrize(
    "command",
    [
        pytest.param("ib_send_bw --use-srq -q 4", marks=pytest.mark.sanitized),
        "ib_send_lat --use-srq",
        "ib_write_bw -c UC",
        "ib_send_bw -c XRC",
        "ib_read_bw -c XRC",
        "ib_read_bw --odp",
    ],
)
def test_perftest(pair: Pair, command: str) -> None:
    result = perftest.run(pair, f"{command} -s 8192 -n 1000")
    assert result.rows[0]["#bytes"] == 8192
    assert_carried(result.client, 2000)
    # UC may lose what a server without a core leaves unread.
    assert result.server.counters["rcvd_pkts"] > 0


@on_one_host
@pytest.mark.parametrize(
    "tests",
    [
        pytest.param("rc_bi_bw ver_rc_fetch_add uc_rdma_write_lat", id="some"),
        pytest.param(QPERF_TESTS, id="all", marks=pytest.mark.full),
    ],
)
def test_qperf(pair: Pair, tests: str) -> None:
    pair.server.start("qperf").wait_for_port(QPERF_PORT)
    client = pair.client.run(f"qperf {pair.server.address} -t 1 {tests}", timeout=120)
    assert re.findall(r"^(\w+):\n +\w+ += +[1-9]", client.output, re.MULTILINE) == tests.split()


def test_rstream(pair: Pair) -> None:
    command = "rstream -T v -S 20000 -C 50 -I 4"
    for process in services.run(pair, command, f"{command} -s {pair.server.address}"):
        assert_carried(process, 2000)


@pytest.mark.parametrize("link", [pytest.param("shm", marks=pytest.mark.full), "af_packet"])
def test_mckey(pair: Pair) -> None:
    command = "stdbuf -oL mckey -m 239.1.2.3 -C 20 -b"
    receiver = pair.server.start(f"{command} {pair.server.address}")
    receiver.wait_for_output("joined dgid")
    pair.client.run(f"{command} {pair.client.address} -s")
    assert receiver.wait().counters["rcvd_pkts"] == 20


# fio's sender gives its receiver half a second to be ready, which a busy machine can miss.
@on_one_host
@pytest.mark.parametrize("verb", ["write", "read", pytest.param("send", marks=pytest.mark.full)])
def test_fio(pair: Pair, verb: str) -> None:
    job = "fio --name=job --ioengine=rdma --port=8998 --bs=64k --size=4m --thread"
    # fio allows no retry when its receiver is not ready, so that has a buffer for every message.
    _, client = services.run(
        pair,
        f"{job} --rw=read --iodepth=64",
        f"{job} --rw=write --iodepth=4 --hostname={pair.server.address} --verb={verb} "
        "--output-format=json",
    )
    [result] = json.loads(client.output[client.output.index("{") :])["jobs"]
    assert (result["error"], result["write"]["io_bytes"]) == (0, 4 << 20)
    assert_carried(client, 1024)


def withhold_goodbyes(host: Host) -> None:
    hook = f"type filter hook egress device {INTERFACE} priority 0"
    rule = f"udp dport 4791 {CM_GOODBYES} drop"
    host.run_plain(["nft", f"table netdev goodbyes {{ chain out {{ {hook}; {rule}; }}; }}"])


@pytest.mark.parametrize(
    ("link", "endpoint"), [("shm", "msg"), ("af_packet", "msg"), ("af_packet", "rdm")]
)
def test_libfabric(pair: Pair, endpoint: str) -> None:
    if endpoint == "rdm":
        # libfabric races with its peer's disconnect: see docs/frameworks.md.
        withhold_goodbyes(pair.server)
        withhold_goodbyes(pair.client)
    client, _ = fi_pingpong(pair, f"-p verbs -e {endpoint} -S 40000 -I 100 -c")
    assert_carried(client, 2000)


UCX_RELEASES = {"debian": "ucx_perftest", "conda": CONDA / "bin/ucx_perftest"}
# The last column has the releases that CI runs.
UCX_CASES = [
    ("shm", "rc", "tag_lat", ["debian"]),
    ("shm", "rc", "tag_bw -s 65536", ["conda"]),
    ("shm", "rc", "ucp_fadd", ["debian", "conda"]),
    ("shm", "ud", "tag_bw -s 20000", ["conda"]),
    ("af_packet", "rc", "ucp_get -s 65536", ["debian"]),
]


@pytest.mark.parametrize(
    ("link", "transports", "test", "release"),
    [
        pytest.param(*case, release, marks=[] if release in quick else [pytest.mark.full])
        for *case, quick in UCX_CASES
        for release in UCX_RELEASES
    ],
)
def test_ucx(pair: Pair, release: str, transports: str, test: str) -> None:
    program = UCX_RELEASES[release]
    client, figures = ucx_perftest(pair, transports, f"-n 500 -w 10 -t {test}", program)
    assert figures["iterations"] == 500
    assert_carried(client, 500)
