# SPDX-License-Identifier: BSD-3-Clause
"""Stock rdma_cm and UD programs, what they put on the wire, and what a bad network does to them."""

import json
import signal
import sys
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any

import pytest

from lab import perftest, pingpong, services, tshark
from lab.host import Host
from lab.network import INTERFACE, Pair
from lab.process import Process

FULL = pytest.mark.full
PORT = 7471
REQ, MRA, REJ, REP, RTU, DREQ, DREP, SIDR_REQ, SIDR_REP = range(0x10, 0x19)
ACK = 17
PATIENCE = 120.0  # seconds, for thousands of connections on a busy machine
# The server's command, the client's, and what the client says when all is well.
PROGRAMS = {
    "rping": ("rping -s -V -C 20 -a {}", "rping -c -v -V -C 20 -a {}", "rdma-ping-19"),
    "rping, own queue pair": ("rping -s -q -V -C 3", "rping -c -q -v -V -C 3 -a {}", "rdma-ping-2"),
    "ucmatose": ("ucmatose -c 8", "ucmatose -c 8 -s {}", "return status 0"),
    "ucmatose, migrating": ("ucmatose -m -c 4", "ucmatose -m -c 4 -s {}", "return status 0"),
    "udaddy": ("udaddy -c 4", "udaddy -c 4 -s {}", "return status 0"),
    "rdma_server": ("rdma_server", "rdma_client -s {}", "end 0"),
    "rdma_xserver": ("rdma_xserver -c x", "rdma_xclient -c x -s {}", "end 0"),
}


def on_links(cases: Iterable[str], in_ci_on_a_port: Container[str]) -> list[Any]:
    return [
        pytest.param(link, case, marks=() if link == "shm" or case in in_ci_on_a_port else FULL)
        for case in cases
        for link in ("shm", "udp")
    ]


def with_cm(pair: Pair, command: str) -> perftest.Result:
    shared = f"{command} -R {perftest.COMMON}"
    return perftest.Result(*services.run(pair, shared, f"{shared} {pair.server.address}"))


def start_churn_server(pair: Pair, total: int) -> Process:
    server = pair.server.start([services.CHURN, "serve", pair.server.address, PORT, total])
    server.wait_for_output("begun")
    return server


@pytest.mark.parametrize(
    ("link", "name"), on_links(PROGRAMS, ("rping", "ucmatose", "udaddy", "rdma_xserver"))
)
def test_stock_program(pair: Pair, name: str) -> None:
    server, client, success = (text.format(pair.server.address) for text in PROGRAMS[name])
    assert success in services.run(pair, server, client)[1].output


@pytest.mark.sanitized
def test_rping_over_ipv6_and_a_lossy_link(pair: Pair) -> None:
    lossy = pair.with_options("--fault loss=2%,duplicate=30%,reorder=10%,seed=3")
    services.wait_for_listener(lossy.server, lossy.server.start("rping -s -V -C 3 -a ::"))
    # The client exits with its last words unanswered, so the server may never hear them.
    client = lossy.client.run(f"rping -c -v -V -C 3 -a {pair.server.address6}")
    assert "rdma-ping-2" in client.output
    assert client.counters["cm_established"] == 1
    assert client.counters["fault_duplicated"] > 0


@pytest.mark.parametrize("address", ["127.0.0.1", "127.0.0.9", "::1", "0.0.0.0"])
def test_loopback_needs_no_interface(host: Host, address: str) -> None:
    alone = Pair("shm", host, host)
    services.run(alone, "rping -s -C 1 -a ::", f"rping -c -V -C 1 -a {address}")


@pytest.mark.parametrize(
    ("link", "command"),
    on_links(
        ["ib_write_bw", "ib_read_lat", "ib_send_bw -c UD"], ("ib_read_lat", "ib_send_bw -c UD")
    ),
)
def test_perftest_connects_through_the_cm(pair: Pair, command: str) -> None:
    assert len(with_cm(pair, f"{command} -s 1024 -n 200").rows) == 1


def test_datagrams_without_the_cm(pair: Pair) -> None:
    server, client = (
        f"ibv_ud_pingpong -n 100 -g {pingpong.gid_index(host)}"
        for host in (pair.server, pair.client)
    )
    _, asking = pair.run(server, f"{client} {pair.server.address}", pingpong.PORT)
    assert "100 iters" in asking.output
    assert len(perftest.run(pair, "ib_send_bw -c UD -s 1024 -n 200").rows) == 1


def test_tos_is_on_every_packet_in_both_directions(pair: Pair) -> None:
    capture = pair.server.folder / "frames.pcapng"
    with_cm(pair.with_options(["--capture", capture]), "ib_send_lat -T 106 -s 8 -n 20")

    names = ["bth.opcode", "bth.destqp", "mad.attributeid"]
    names += [f"cm.req.{name}" for name in ("prim_tfcclass", "localqpn", "ip_cm.sport")]
    names += ["cm.rep.localqpn"]
    frames = tshark.fields(
        capture,
        f"infiniband && {tshark.NO_NOTICE}",
        "ip.dsfield",
        "udp.srcport",
        *(f"infiniband.{n}" for n in names),
    )
    rows = [[int(field or "0", 0) for field in frame] for frame in frames]
    # perftest first makes a connection for its own talk, with no TOS.
    [(port, *_, client_qpn, source_port, _)] = {tuple(row[1:]) for row in rows if row[5] == 106}
    label = (source_port * 31 + perftest.PORT) & 0xFFFFF
    assert port == (label & 0x3FFF ^ label >> 14) | 0xC000
    [server_qpn] = {row[8] for row in rows if row[4] == REP and row[1] == port}
    for qpn in client_qpn, server_qpn:
        assert {(row[0], row[1]) for row in rows if row[3] == qpn} == {(106, port)}
        assert {row[2] for row in rows if row[3] == qpn} == {4, ACK}
    assert {row[4] for row in rows if row[0] == 106} >= {REQ, REP, RTU}


@pytest.mark.parametrize("link", ["udp", pytest.param("af_packet", marks=pytest.mark.full)])
def test_tshark_decodes_every_kind_of_message(pair: Pair) -> None:
    capture = pair.server.folder / "frames.pcapng"
    watched = Pair(pair.link, pair.server, pair.client.with_options(["--capture", capture]))
    address = pair.server.address
    services.run(watched, "udaddy", f"udaddy -s {address}")
    listener = pair.server.start_uroce(["listen", *pair.server.options, "--service", 1])
    listener.wait_for_output("listening")
    connect = ["connect", *watched.client.options, address, "--service"]
    pair.client.start_uroce([*connect, 1]).wait()
    pair.client.start_uroce([*connect, 2]).wait(status=1)
    # It never answers a request, so the retry gets an MRA.
    program = "import signal, pyverbs.cmid as cm; i = cm.CMID(cm.CMEventChannel()); "
    program += f"i.bind_addr(cm.AddrInfo(src='{address}', src_service='{PORT}', flags=1, "
    program += "port_space=0x106)); i.listen(); signal.pause()"
    services.wait_for_listener(pair.server, pair.server.start([sys.executable, "-c", program]))

    def count_mras() -> int:
        bodies = capture.read_bytes().split(bytes([1, 7, 2, 3]))
        return sum(body[12:16] == bytes([0, MRA, 0, 0]) for body in bodies)

    earlier = count_mras()
    waiting = watched.client.start(f"rping -c -a {address} -p {PORT}")
    waiting.wait_for(lambda: count_mras() > earlier, "an MRA")
    waiting.kill()

    seen = tshark.fields(capture, "infiniband.mad", "infiniband.mad.attributeid")
    assert {int(kind, 0) for (kind,) in seen} == set(range(REQ, SIDR_REP + 1))
    assert tshark.faults(capture) == []
    names = ("serviceid.dport", "ip_cm.dip4", "prim_remotegid_ipv4", "pppmtu", "prim_hoplim")
    [request, *_] = tshark.fields(
        capture, "infiniband.cm.req.ip_cm", *(f"infiniband.cm.req.{name}" for name in names)
    )
    assert request == (f"{PORT:#06x}", address, address, "0x05", "0x40")


@pytest.mark.parametrize("link", ["udp", pytest.param("af_packet", marks=pytest.mark.full)])
@pytest.mark.parametrize("at_once", [5, pytest.param(500, marks=pytest.mark.sanitized)])
def test_simultaneous_connects_to_a_cold_neighbour(pair: Pair, at_once: int) -> None:
    def answer_arp(yes: bool) -> None:
        setting = f"net.ipv4.conf.{INTERFACE}.arp_ignore={0 if yes else 8}"
        pair.server.run_plain(["sysctl", setting])

    total = at_once + 1500
    pair.client.ip(f"ntable change name arp_cache dev {INTERFACE} retrans 20 mcast_probes 1000")
    answer_arp(False)
    # It stays for one more, to repeat an answer that the last burst may lose.
    server = start_churn_server(pair, total + 1)
    flush = f"while :; do ip neigh flush dev {INTERFACE} && echo flushed; done"
    for host in pair.server, pair.client:
        host.start_plain(["sh", "-c", flush]).wait_for_output("flushed")
    client = pair.client.start(
        [services.CHURN, "connect", pair.server.address, PORT, total, at_once]
    )
    client.wait_for_output("begun")
    answer_arp(True)

    assert client.wait(PATIENCE).counters["cm_established"] == total
    pair.client.run([services.CHURN, "connect", pair.server.address, PORT, 1, 1])
    assert server.wait().counters["cm_established"] == total + 1


@pytest.mark.parametrize("link", ["udp", pytest.param("af_packet", marks=pytest.mark.full)])
@pytest.mark.parametrize("address", ["192.0.2.77", "198.51.100.1"])
def test_an_unreachable_address_is_an_event(pair: Pair, address: str) -> None:
    """rping allows two seconds, and the kernel would go on asking for a minute."""
    pair.client.ip(f"ntable change name arp_cache dev {INTERFACE} mcast_probes 60")
    client = pair.client.start(f"rping -c -a {address}").wait(status=None)
    assert "RDMA_CM_EVENT_ADDR_ERROR" in client.errors


def test_a_port_that_nobody_listens_on_is_rejected(pair: Pair) -> None:
    server = start_churn_server(pair, 1)
    client = pair.client.start(f"rping -c -a {pair.server.address} -p 1").wait(status=None)
    assert "RDMA_CM_EVENT_REJECTED, error 8" in client.errors
    pair.client.run([services.CHURN, "connect", pair.server.address, PORT, 1, 1])
    assert server.wait().counters["cm_established"] == 1


@pytest.mark.sanitized
@pytest.mark.parametrize("link", ["udp", pytest.param("af_packet", marks=pytest.mark.full)])
def test_bad_datagrams_and_floods_are_counted(pair: Pair) -> None:
    server = start_churn_server(pair, 1)
    script = Path(__file__).with_name("scripted_manager.py")
    sender = pair.client.run_plain(
        [sys.executable, script, INTERFACE, pair.client.address, pair.server.address, PORT]
    )
    assert json.loads(sender.output) == [[DREP, 0], [REJ, 6], *[[REJ, 12]] * 3, [REJ, 8]]
    pair.client.run([services.CHURN, "connect", pair.server.address, PORT, 1, 1])

    counters = server.wait().counters
    names = ("cm_rx_malformed", "cm_rx_bad_request", "cm_no_listener", "rx_bad_length")
    assert [counters[name] for name in names] == [2, 3, 1, 1]
    assert counters["cm_rx_unexpected"] >= 5103  # a late retry of the true client's adds to it
    # At most 4,096 of each kind may still be waiting for the address that nobody has.
    assert min(counters["cm_rx_no_way_back"], counters["cm_tx_dropped"]) >= 5000 - 4096


def test_a_killed_peer_disconnects_and_frees_its_port(host: Host) -> None:
    for victim in 0, 1:
        server = services.wait_for_listener(host, host.start("rping -s -a 127.0.0.1"))
        sides = [server, host.start("stdbuf -oL rping -c -v -a 127.0.0.1")]
        sides[1].wait_for_output("rdma-ping-1")
        sides[victim].stop(signal.SIGKILL)
        sides[1 - victim].wait_for_output("DISCONNECT EVENT")
        sides[1 - victim].kill()
    assert services.claims(host) == []


def test_a_stopped_listener_holds_up_nobody_and_answers_when_continued(host: Host) -> None:
    stopped = services.wait_for_listener(host, host.start("rping -s -C 1 -p 1000"))
    stopped.send_signal(signal.SIGSTOP)
    waiting = host.start("rping -c -C 1 -p 1000 -a 127.0.0.1")
    services.run(Pair("shm", host, host), "rping -s -C 1", "rping -c -C 1 -a 127.0.0.1")
    assert waiting.status is None
    stopped.send_signal(signal.SIGCONT)
    waiting.wait()


@pytest.mark.parametrize("link", ["udp", pytest.param("af_packet", marks=pytest.mark.full)])
def test_requests_from_the_wire_are_steered_past_the_holder_of_the_uplink(pair: Pair) -> None:
    holder = services.wait_for_listener(pair.server, pair.server.start("rping -s -p 1000"))
    services.churn(pair, 200, 4)
    assert holder.status is None


@pytest.mark.parametrize("link", ["shm"])
def test_memory_is_flat(pair: Pair) -> None:
    """The heap in use differs only by what malloc keeps in its threads' caches: about 25 KiB."""
    few, many = (services.churn(pair, total, 8, weigh=True) for total in (100, 50_000))
    for before, after in zip(few, many, strict=True):
        assert before["heap_kib"] > 0
        assert after["heap_kib"] - before["heap_kib"] < 144  # 3 bytes a connection
        # Outside the heap, the least that can leak is a page a connection: 200,000 KiB.
        assert after["private_kib"] - before["private_kib"] < 50_000
