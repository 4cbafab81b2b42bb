# SPDX-License-Identifier: BSD-3-Clause
"""What goes on the wire, judged by tshark and scapy; and what a bad wire or peer does."""

import signal
import sys
from pathlib import Path

import pytest
from scapy.contrib.roce import AETH, BTH, cnp
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapNgReader, wrpcapng

from lab import perftest, pingpong, queues, tshark
from lab.network import Pair

RETRY_EXCEEDED = 12
READ_REQUEST = 0x0C
ACK = 0x11
CNP = 0x81
SELECTIVE_NAK = 0xD1
SIGNATURE = 0x15
ECT, CE = 2, 3
# SEND and WRITE in all four positions, READ and its responses, ACKs and both atomics.
OPCODES = {0, 1, 2, 4, 6, 7, 8, 10, 12, 13, 14, 15, 16, 17, 18, 19, 20}
TRAFFIC = [
    *(f"ib_{verb}_bw -s {size}" for verb in ("send", "write", "read") for size in (61, 3001)),
    "ib_atomic_bw -A CMP_AND_SWAP",
    "ib_atomic_bw -A FETCH_AND_ADD",
]


def frames_of(capture: Path) -> list[Ether]:
    """The RoCE frames, each of which has the ICRC that scapy computes."""
    found = []
    for frame, _ in RawPcapNgReader(str(capture)):
        if BTH in (packet := Ether(frame)):
            packet[BTH].icrc = None
            assert bytes(packet) == frame
            found.append(Ether(frame))
    return found


def test_tshark_and_scapy_refuse_what_is_wrong(tmp_path: Path) -> None:
    """Otherwise their silence in the other tests would say nothing."""

    def frame(checksum: int | None = None, opcode: int = ACK, icrc: int | None = None) -> Ether:
        ether = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
        ip = IP(src="192.0.2.1", dst="192.0.2.2", chksum=checksum)
        udp = UDP(sport=0xC000, dport=4791, chksum=0)
        return ether / ip / udp / BTH(opcode=opcode, dqpn=0x100, icrc=icrc) / AETH()

    capture = tmp_path / "frames.pcapng"
    wrpcapng(str(capture), [frame(), frame(checksum=1), frame(opcode=READ_REQUEST)])
    assert [number for number, _ in tshark.faults(capture)] == ["2", "3"]
    assert len(frames_of(capture)) == 3
    wrpcapng(str(capture), [frame(icrc=1)])
    with pytest.raises(AssertionError):
        frames_of(capture)


@pytest.mark.parametrize("link", ["shm", pytest.param("af_packet", marks=pytest.mark.full)])
def test_tshark_and_scapy_accept_a_capture(pair: Pair) -> None:
    capture = pair.server.folder / "frames.pcapng"
    for command in TRAFFIC:
        perftest.run(pair.with_options(["--capture", capture]), f"{command} -n 5 -m 1024")

    roce = "udp.dstport == 4791"
    opcodes = tshark.fields(capture, f"{roce} && {tshark.NO_NOTICE}", "infiniband.bth.opcode")
    assert {int(opcode) for (opcode,) in opcodes} == OPCODES
    assert tshark.faults(capture) == []
    assert len(frames_of(capture)) == len(tshark.fields(capture, roce, "frame.number"))


@pytest.mark.parametrize("link", ["udp", "af_packet"])
def test_a_mark_draws_a_standard_cnp(pair: Pair) -> None:
    capture = pair.server.folder / "frames.pcapng"
    marking = pair.client.with_options(["--fault", "ecn=50%"])
    pair = Pair(pair.link, pair.server.with_options(["--capture", capture]), marking)
    server, client = pingpong.run(pair, "ibv_rc_pingpong -n 50 -s 64")

    names = "ip.src", "ip.dsfield.ecn", "infiniband.bth.opcode", "infiniband.bth.destqp"
    rows = tshark.fields(capture, f"infiniband && {tshark.NO_NOTICE}", *names)
    assert {(source, int(ecn)) for source, ecn, *_ in rows} == {
        (pair.server.address, ECT),
        (pair.client.address, ECT),
        (pair.client.address, CE),
    }
    [qpn] = {int(qpn, 16) for source, *_, qpn in rows if source == pair.server.address}
    assert tshark.faults(capture) == []

    headers = [frame[BTH] for frame in frames_of(capture)]
    sent = [bytes(header) for header in headers if (header.opcode, header.resv7) == (CNP, 0)]
    assert len(sent) == sum(int(row[2]) == CNP for row in rows) == server.counters["np_cnp_sent"]
    assert {packet[:-4] for packet in sent} == {bytes(cnp(qpn))[:-4]}
    assert server.counters["np_ecn_marked_roce_packets"] >= len(sent)
    assert 0 < client.counters["rp_cnp_handled"] <= len(sent)


@pytest.mark.parametrize("link", ["shm"])
@pytest.mark.parametrize("recovery", ["selective", "go-back-n"])
def test_only_selective_repeat_leaves_the_standard(pair: Pair, recovery: str) -> None:
    capture = pair.server.folder / "frames.pcapng"
    options = ["--capture", str(capture), "--fault", "loss=5%", "--recovery", recovery]
    result = perftest.run(pair.with_options(options), "ib_read_bw -b -n 20 -s 2048 -m 256")
    headers = [frame[BTH] for frame in frames_of(capture)]

    assert result.client.counters["fault_lost"] > 0
    assert result.client.counters["resent_pkts"] > 0
    selective = recovery == "selective"
    assert {header.resv7 for header in headers} == ({0, SIGNATURE} if selective else {0})
    assert selective or SELECTIVE_NAK not in {header.opcode for header in headers}
    assert result.client.counters["selective_qps"] == selective


@pytest.mark.parametrize("link", ["shm"])
def test_an_idle_queue_pair_takes_under_2_kib(pair: Pair) -> None:
    *_, heap_bytes = queues.run(pair, "idle 20000")
    assert 0 < heap_bytes < 2048


@pytest.mark.sanitized
@pytest.mark.parametrize("link", ["udp", "af_packet"])
def test_each_flawed_frame_is_a_counted_drop(pair: Pair) -> None:
    drops = {
        "icrc": "rx_icrc_encapsulated",
        "length": "rx_bad_length",
        "opcode": "rx_bad_opcode",
        "pkey": "rx_bad_pkey",
        "qpn": "rx_bad_qpn",
        "source": "rx_bad_source",
    }
    index = pingpong.gid_index(pair.server)
    server = pair.server.start(f"ibv_rc_pingpong -n 1 -s 8 -g {index}").wait_for_port(pingpong.PORT)
    # Each flaw comes a different number of times, so no counter can stand in for another.
    flaws = [flaw for times, flaw in enumerate(drops, 1) for _ in range(times)]
    script = Path(__file__).with_name("scripted_peer.py")
    pair.client.run_plain(
        [sys.executable, script, pair.client.address, pair.server.address, *flaws]
    )

    counters = server.wait().counters
    assert [counters[name] for name in drops.values()] == [1, 2, 3, 4, 5, 6]
    assert counters["duplicate_request"] == 0
    assert counters["rp_cnp_handled"] == counters["np_cnp_sent"] == 1


@pytest.mark.parametrize("link", ["udp"])
def test_what_waits_from_many_senders_is_read_before_it_is_answered(pair: Pair) -> None:
    """Otherwise a process reads one request for each burst that it sends, and falls behind."""
    index = pingpong.gid_index(pair.server)
    server = pair.server.start(f"ibv_rc_pingpong -n 1 -s 8 -g {index}").wait_for_port(pingpong.PORT)
    script = Path(__file__).with_name("scripted_peer.py")
    addresses = pair.client.address, pair.server.address
    pair.client.run_plain(["env", f"CROWD={server.pid}", sys.executable, script, *addresses])
    counters = server.wait().counters
    assert counters["duplicate_request"] == 40
    assert counters["sent_pkts"] - counters["resent_pkts"] < 20


@pytest.mark.sanitized
def test_every_fault_is_survived(pair: Pair) -> None:
    faults = "loss=1%,reorder=1%,duplicate=1%,corrupt=1%,ecn=1%,delay=50us,seed=7"
    result = perftest.run(pair.with_options(["--fault", faults]), "ib_send_bw -n 200 -m 1024")
    client, server = result.client.counters, result.server.counters
    for name in "lost", "reordered", "duplicated", "corrupted", "ecn_marked":
        assert client[f"fault_{name}"] > 0
    assert client["resent_pkts"] > 0
    for name in "rx_icrc_encapsulated", "out_of_sequence", "duplicate_request":
        assert server[name] > 0


def test_no_frame_comes_sooner_than_its_delay(pair: Pair) -> None:
    result = perftest.run(pair.with_options("--fault delay=5ms"), "ib_read_lat -n 5")
    # Both ways, less a margin for perftest's estimate of its clock's rate.
    assert result.rows[0]["t_min[usec]"] > 7500


def test_a_killed_peer_gives_retry_exceeded(pair: Pair) -> None:
    command = f"stdbuf -oL ib_write_bw {perftest.COMMON} -D 60"
    server = pair.server.start(command).wait_for_port(perftest.PORT)
    client = pair.client.start(f"{command} {pair.server.address}")
    client.wait_for_output("#bytes")
    server.stop(signal.SIGKILL)
    assert f"Failed status {RETRY_EXCEEDED}:" in client.wait(status=1).errors
    assert client.counters["retry_exceeded_err"] == 1
