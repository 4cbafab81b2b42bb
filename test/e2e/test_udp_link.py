# SPDX-License-Identifier: BSD-3-Clause
"""The UDP link, as nobody: what goes on the wire, steering, and other kinds of interface."""

import json
import re
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path
from uuid import uuid4

import pytest
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapNgReader

from lab import icrc, perftest, pingpong, services, traffic
from lab.host import NOBODY, Host
from lab.network import (
    ADDRESSES,
    INTERFACE,
    Lab,
    Pair,
    add_rules,
    add_veth,
    configure,
    wait_for_carrier,
)
from lab.process import Process

FULL = pytest.mark.full
HERE = Path(__file__).parent
TOS = 0x68
ECT = 2
SOURCE_PORTS = 16
REMOTE_SHELL = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
shift
echo "$*" >{command}
"""
# Sends so many datagrams of random bytes: one as long as a packet, then trains of any shape.
NOISE = """
import random, socket, sys
source, destination, count = sys.argv[1:]
UDP_SEGMENT = 103
random.seed(1)
out = socket.socket(socket.AF_INET6 if ":" in source else socket.AF_INET, socket.SOCK_DGRAM)
out.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, True)
out.bind((source, 0))
out.sendto(random.randbytes(64), (destination, 4791))
for _ in range(int(count) - 1):
    segment = random.choice([0, 1, 12, 16, 20, 280, 4152, random.randrange(4152)])
    out.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, segment)
    length = random.randrange(min(64 * segment or 65000, 65000))
    out.sendto(random.randbytes(length >> random.randrange(8)), (destination, 4791))
"""
# Stands for a kernel with neither UDP_SEGMENT nor UDP_GRO.
NO_OFFLOADS = """
#include <errno.h>
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>
int setsockopt(int fd, int level, int name, const void *value, socklen_t length)
{
    errno = ENOPROTOOPT;
    return level == IPPROTO_UDP ? -1 : syscall(SYS_setsockopt, fd, level, name, value, length);
}
"""


@pytest.fixture
def pair(lab: Lab) -> Pair:
    """No driver is named."""
    named = lab.pair("udp").unprivileged()
    ends = (replace(host, options=("--iface", INTERFACE)) for host in (named.server, named.client))
    return Pair("udp", *ends)


def as_root(host: Host) -> Host:
    return replace(host, unprivileged=False)


@contextmanager
def wiretap(pair: Pair) -> Iterator[list[Ether]]:
    """Gives, once it has ended, the frames that the client's kernel has cut its trains into."""
    as_root(pair.client).run_plain(f"ethtool --offload {INTERFACE} tx off")
    capture = pair.server.folder / "wire.pcapng"
    theirs = f"udp port 4791 and ether src {traffic.describe(pair.client)['address']} or udp port 7"
    tap = as_root(pair.server).start_plain(
        ["dumpcap", "-q", "-i", INTERFACE, "-f", theirs, "-w", capture]
    )
    tap.wait_for_output("^File: ")
    frames: list[Ether] = []
    yield frames
    pair.client.run_plain(["bash", "-c", f"echo the last word >/dev/udp/{pair.server.address}/7"])
    tap.wait_for(lambda: b"the last word" in capture.read_bytes(), "the last frame")
    tap.stop()
    frames += (Ether(frame) for frame, _ in RawPcapNgReader(str(capture)))
    frames[:] = [frame for frame in frames if frame[UDP].dport == 4791]


def test_scapy_agrees_with_every_icrc_that_the_kernel_has_numbered(pair: Pair) -> None:
    """There are more queue pairs than source ports, so some share one."""
    with wiretap(pair) as frames:
        perftest.run(pair, f"ib_write_bw -x 1 -q 20 -n 5 -m 256 -s 1300 --tclass {TOS}")
        perftest.run(pair, f"ib_send_bw -x 1 -n 5 -m 256 -s 18000 --tclass {TOS}")
    assert len(frames) >= 20 * 5 * 6 + 5 * 71
    for frame in frames:
        sent = bytes(frame)
        frame[BTH].icrc = None
        assert bytes(frame) == sent
        assert icrc.compute(sent) == sent[-4:]
    assert max(frame[IP].id for frame in frames) > 8
    assert {(frame[IP].tos, str(frame[IP].flags)) for frame in frames} == {(TOS | ECT, "DF")}
    ways = {(frame[BTH].dqpn, frame[UDP].sport) for frame in frames}
    assert len(ways) == 21
    assert len({port for _, port in ways}) >= SOURCE_PORTS


@pytest.mark.parametrize("gid", [1, 2])
def test_what_the_kernel_believes_of_a_paths_mtu_breaks_no_connection(pair: Pair, gid: int) -> None:
    """The routes stand for a router that has been mended since, or for a false ICMP message."""
    far = pair.server.address, pair.server.address6
    pair.client.ip(*(f"route add {address} dev {INTERFACE} mtu 1280" for address in far))
    with wiretap(pair) as frames:
        result = perftest.run(pair, f"ib_write_bw -x {gid} -n 5 -s 20000" + " --ipv6" * (gid - 1))
    assert result.client.counters["port_tx_discarded"] == 0
    assert len(frames) >= 5 * 5
    assert all(icrc.compute(bytes(frame)) == bytes(frame)[-4:] for frame in frames)


@pytest.mark.parametrize("options", ["-x 1", "-x 2 --ipv6"])
def test_marks_cross_the_kernel_both_ways(pair: Pair, options: str) -> None:
    result = perftest.run(pair.with_options("--fault ecn=50%"), f"ib_write_bw -b -n 5 {options}")
    for side in result.server, result.client:
        assert side.counters["np_ecn_marked_roce_packets"] > 0
        assert side.counters["rp_cnp_handled"] > 0


def test_a_corrupted_packet_goes_to_no_other_host(pair: Pair) -> None:
    add_rules(pair.client, "output", f"udp dport 4791 ip6 daddr != {pair.server.address6} drop")
    faulty = replace(pair, client=pair.client.with_options("--fault corrupt=5%"))
    result = perftest.run(faulty, "ib_write_bw -x 2 --ipv6 -s 8 -n 1000")
    assert result.client.counters["fault_corrupted"] > 20
    assert result.client.counters["port_tx_discarded"] == 0


def test_a_connections_path_is_in_the_kernels_ipv6_headers(pair: Pair) -> None:
    """The tap is on the passive side's frames, which has all of it from the request."""
    passive, active = pair.client, pair.server
    with wiretap(pair) as frames:
        command = "ucmatose -C 4 -S 20000 -c 1"
        serve, ask = f"{command} -b {passive.address6}", f"{command} -s {passive.address6} -t {TOS}"
        services.run(Pair("udp", passive, active), serve, ask)
    assert all(icrc.compute(bytes(frame)) == bytes(frame)[-4:] for frame in frames)
    data = [frame for frame in frames if frame[BTH].dqpn != 1]
    assert len(data) >= 4 * 5
    [(traffic_class, hop_limit, label, port)] = {
        (frame[IPv6].tc, frame[IPv6].hlim, frame[IPv6].fl, frame[UDP].sport) for frame in data
    }
    assert (traffic_class, hop_limit) == (TOS | ECT, 64)
    assert port == (label & 0x3FFF ^ label >> 14) | 0xC000


@pytest.mark.sanitized
@pytest.mark.parametrize("gid", [1, 2])
def test_it_works_without_the_offloads(pair: Pair, gid: int) -> None:
    shim = pair.server.folder / "shim.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", shim], input=NO_OFFLOADS.encode(), check=True
    )
    command = f"ibv_rc_pingpong -c -n 20 -s 50000 -g {gid}"
    without = ["sh", "-c", f'LD_PRELOAD="$LD_PRELOAD {shim}" exec {command}']
    before = traffic.frames_sent(pair.server), traffic.frames_sent(pair.client)
    pair.run(without, f"{command} {pair.server.address}", pingpong.PORT)
    # A veth counts a train as one frame.
    assert traffic.frames_sent(pair.server) - before[0] >= 20 * 49
    assert traffic.frames_sent(pair.client) - before[1] < 20 * 25


def test_root_gets_it_too_and_no_dpdk(pair: Pair) -> None:
    watch = traffic.watch_events(as_root(pair.server))
    assert "librte_" not in Path(f"/proc/{watch.pid}/maps").read_text()
    assert ":4791" in pair.server.run_plain("ss -uan").output


def test_with_no_option_nothing_is_open_to_the_network(pair: Pair) -> None:
    traffic.watch_events(replace(pair.server, options=()))
    assert pair.server.run_plain("ss -Hutan").output == ""


def forwarded(host: Host, *processes: Process) -> int:
    return sum(traffic.counters_now(host, process)["forwarded_pkts"] for process in processes)


@pytest.mark.threads
def test_the_kernel_steers_to_each_owner_while_others_stop_and_die(pair: Pair) -> None:
    """Each death moves the socket that is last, which is the stream's."""
    host = pair.server
    doomed, *others = (traffic.watch_events(host) for _ in range(4))
    server, client = traffic.start_stream(pair)
    assert forwarded(as_root(host), doomed, *others) == 0
    for other in others:
        other.send_signal(signal.SIGSTOP)
    doomed.kill()
    traffic.wait_for_count(as_root(host), server, "udp_moves")
    traffic.wait_for_flow(as_root(pair.client), client)

    # A newcomer needs none of them, and nor does the first request for its listener.
    server.send_signal(signal.SIGSTOP)
    client.kill()
    command = f"rping -V -C 3 -a {host.address}"
    listener = host.start(f"stdbuf -oL {command} -s -d")
    listener.wait_for_output("rdma_listen")
    pair.client.run(f"{command} -c")
    listener.wait()


def test_listeners_on_one_port_of_two_addresses_get_their_own_requests(pair: Pair) -> None:
    host = pair.server
    others = [traffic.watch_events(host) for _ in range(3)]
    addresses = host.address, host.address6
    listeners = []
    # The one that ends first must have the last socket, or another's would move.
    for address in addresses:
        listeners.append(host.start(f"rping -s -C 1 -a {address}"))
        services.wait_for_listener(host, listeners[-1])
    for address in reversed(addresses):
        pair.client.run(f"rping -c -C 1 -a {address}")
    assert [listener.wait().counters["forwarded_pkts"] for listener in listeners] == [0, 0]
    assert forwarded(as_root(host), *others) == 0


def test_with_loopback_down_a_wrong_guess_is_passed_on(pair: Pair) -> None:
    pair.server.ip("link set lo down")
    first, _, _ = (traffic.watch_events(pair.server) for _ in range(3))
    server, client = traffic.start_stream(pair)
    first.kill()
    traffic.wait_for_flow(as_root(pair.client), client)
    assert "uroce" not in server.errors


@pytest.mark.threads
def test_each_lcore_gets_its_own_frames(pair: Pair) -> None:
    result = perftest.run(pair.with_options("--lcores 0,1"), "ib_send_bw -q 8 -n 20 -u 18")
    assert result.server.counters["forwarded_pkts"] == result.client.counters["forwarded_pkts"] == 0


@pytest.mark.sanitized
@pytest.mark.parametrize("group", ["239.1.2.3", "ff0e::1:2"])
def test_a_multicast_reaches_each_member_once(pair: Pair, group: str) -> None:
    """Two have sockets of their own, and two are guests. One more is beside the sender."""

    def mckey(host: Host, options: str = "") -> Process:
        address = host.address6 if ":" in group else host.address
        process = host.start(f"stdbuf -oL mckey -m {group} -C 20 -b {address} {options}")
        process.wait_for_output("joined dgid")
        return process

    holder = traffic.serve(as_root(pair.server), "--allow nobody")
    hosts = [as_root(pair.server), pair.server] * 2 + [pair.client]
    members = [mckey(host) for host in hosts]
    mckey(pair.client, "-s").wait()
    for member in members:
        assert member.wait().counters["rcvd_pkts"] == 20
    assert holder.stop().counters["forwarded_pkts"] == 2 * 20


def test_serve_joins_its_users_programs_and_they_trust_its_guests(pair: Pair) -> None:
    root = as_root(pair.server)
    early = root.start("ibv_rc_pingpong -c -n 10 -g 1").wait_for_port(pingpong.PORT)
    holder = traffic.serve(root, "--allow nobody")
    early.wait_for(lambda: len(callers(root, "uplink/if")) == 1, "it to ask for the terms")
    pair.server.run(f"ibv_rc_pingpong -c -n 10 -g 1 {root.address}")
    early.wait()
    holder.send_signal(signal.SIGSTOP)
    pingpong.run(Pair("udp", root, pair.client), "ibv_rc_pingpong -c -n 10")


def test_the_first_process_speaks_for_one_that_is_killed(pair: Pair) -> None:
    """There is no lifeline, as with Linux's CM. The first has taken over from an earlier one."""
    add_rules(pair.client, "input", "meta l4proto tcp drop")
    earlier, first = traffic.watch_events(pair.client), traffic.watch_events(pair.client)
    earlier.kill()
    first.wait_for(lambda: "uplink/udp" in pair.client.run_plain("ss -xl").output, "the door")
    server = services.wait_for_listener(pair.server, pair.server.start("rping -s"))
    client = pair.client.start(f"stdbuf -oL rping -c -v -a {pair.server.address}")
    client.wait_for_output("rdma-ping-1")
    client.kill()
    server.wait_for_output("DISCONNECT EVENT")
    traffic.wait_for_count(as_root(pair.client), first, "cm_tx_for_dead_guests")


def callers(host: Host, name: str) -> list[str]:
    listing = host.run_plain("ss -Hx state established").output
    return [line for line in listing.splitlines() if f"@uroce/{name}" in line]


def test_a_raw_driver_and_the_udp_link_share_a_host(lab: Lab, pair: Pair) -> None:
    """On one interface the first to come decides. On two, neither takes the other's frames."""
    root = as_root(pair.server)
    root.ip("link add other up type veth")
    first = traffic.watch_events(root)
    raw = traffic.watch_events(replace(root, options=("--iface", "other", "--driver", "af_packet")))
    named = root.with_options("--driver af_packet")
    server, _ = pingpong.run(Pair("udp", named, pair.client), "ibv_rc_pingpong -c -n 10")
    assert server.errors == first.errors == raw.errors == ""
    assert forwarded(root, first, raw) == 0


@pytest.mark.parametrize("driver", ["af_packet", pytest.param("af_xdp", marks=FULL)])
def test_a_raw_driver_at_the_far_end_of_a_veth(lab: Lab, driver: str) -> None:
    """af_packet cannot read a train, so there everything is sent twice."""
    raw = lab.pair(driver)
    pair = Pair("mixed", raw.server, replace(raw.client, options=("--iface", INTERFACE)))
    pingpong.run(pair, "ibv_rc_pingpong -c -n 20")
    assert perftest.run(pair, "ib_read_bw -b -n 10 -u 18").rows


def test_other_interfaces_stay_closed(lab: Lab, pair: Pair) -> None:
    host, stranger = pair.server, lab.host("198.51.100.2", "2001:db8:1::2")
    add_veth(host, stranger, ("side", INTERFACE))
    configure(replace(host, address="198.51.100.1", address6="2001:db8:1::1"), "side")
    configure(stranger)
    wait_for_carrier(stranger)
    watch = traffic.watch_events(host)
    stranger.ip("route add default via 198.51.100.1")
    for sender, address in product([stranger, host], ["198.51.100.1", host.address]):
        sender.run_plain(["bash", "-c", f"printf %032d 0 >/dev/udp/{address}/4791"])
    traffic.wait_for_count(as_root(host), watch, "udp_foreign_interface", 2)
    traffic.wait_for_count(as_root(host), watch, "port_rx_loopback", 2)
    assert re.fullmatch("uroce: .* to 192.0.2.1 comes over another interface.*\n", watch.errors)


@pytest.mark.parametrize(
    ("source", "destination"),
    [
        ("192.0.2.9", "192.0.2.1"),
        ("2001:db8::9", "2001:db8::1"),
        ("192.0.2.1", "224.0.0.1"),
        ("192.0.2.1", "192.0.2.255"),
    ],
)
def test_what_this_host_sends_does_not_pass_for_the_wire(
    pair: Pair, source: str, destination: str
) -> None:
    """The kernel says that each came over the interface, and they never reach the ICRC's check."""
    host = pair.server
    host.ip("address add 192.0.2.9/32 dev lo", "address add 2001:db8::9/128 dev lo")
    watch = traffic.watch_events(host)
    host.run_plain(["/usr/bin/python3", "-c", NOISE, source, destination, "1"])
    traffic.wait_for_count(as_root(host), watch, "rx_bad_length")
    assert traffic.counters_now(as_root(host), watch)["rx_icrc_encapsulated"] == 0


@pytest.mark.sanitized
def test_noise_from_the_wire_is_counted_and_ends_no_connection(pair: Pair) -> None:
    server, client = traffic.start_stream(pair)
    for ends in zip(*reversed(ADDRESSES), strict=True):
        pair.client.run_plain(["/usr/bin/python3", "-c", NOISE, *ends, "1000"])
    traffic.wait_for_flow(as_root(pair.client), client)
    counters = traffic.counters_now(as_root(pair.server), server)
    assert min(counters["rx_icrc_encapsulated"], counters["rx_bad_length"]) > 100


def test_the_first_gid_works_without_ipv6(pair: Pair) -> None:
    for host in pair.server, pair.client:
        as_root(host).run_plain(f"sysctl net.ipv6.conf.{INTERFACE}.disable_ipv6=1")
    assert re.search(r"GID\[  1\]:\s+::ffff:192", pair.server.run("ibv_devinfo -v").output)
    command = "ibv_rc_pingpong -c -n 10 -g 0"
    pair.run(command, f"{command} {pair.server.address}", pingpong.PORT)


def test_a_window_fits_the_default_socket_buffer(pair: Pair) -> None:
    """Without segmentation offload, each packet is charged for a buffer of its own."""
    as_root(pair.client).run_plain(f"ethtool --offload {INTERFACE} tx off")
    small = pair.with_options(f"--socket-buffer {2 * 208 * 1024}")
    for mtu in 1024, 4096:
        result = perftest.run(small, f"ib_write_bw -m {mtu} -n 50 -u 20")
        assert result.server.counters["out_of_sequence"] == 0


def test_a_slow_link_fills_the_send_buffer_and_loses_nothing(pair: Pair) -> None:
    """No window holds UC back. The sender ends while the kernel still has its last packets."""
    shaper = "tbf rate 200mbit burst 128k limit 32m"
    as_root(pair.client).run_plain(f"tc qdisc add dev {INTERFACE} root {shaper}")
    result = perftest.run(pair, "ib_send_bw -c UC -n 50")
    assert result.server.counters["rcvd_pkts"] == 50 * 16
    assert result.client.counters["port_tx_discarded"] == 0


def test_datagrams_that_find_the_socket_full_are_counted(pair: Pair) -> None:
    watch = traffic.watch_events(pair.server.with_options("--socket-buffer 65536"))
    watch.send_signal(signal.SIGSTOP)
    flood = f"for i in $(seq 500); do echo >/dev/udp/{pair.server.address}/4791; done"
    pair.client.run_plain(["bash", "-c", flood])
    watch.send_signal(signal.SIGCONT)
    for counter in "port_rx_missed", "rx_bad_length":
        traffic.wait_for_count(as_root(pair.server), watch, counter)


def stack_on(lab: Lab, kind: str) -> Pair:
    """Two hosts whose addresses are on an interface of that kind, over a veth pair."""
    hosts = [lab.host(*addresses) for addresses in ADDRESSES]
    add_veth(*hosts, ("wire", "wire"))
    for number, host in enumerate(hosts, 1):
        host.ip("link set wire up")
        if kind == "bridge":
            host.ip(f"link add {INTERFACE} type bridge", f"link set wire master {INTERFACE}")
        elif kind == "macvlan":
            host.ip(f"link add {INTERFACE} link wire type macvlan mode bridge")
        else:
            host.ip(f"address add 198.51.100.{number}/24 dev wire")
        if kind == "vxlan":
            remote = f"remote 198.51.100.{3 - number} dev wire"
            host.ip(f"link add {INTERFACE} type vxlan id 7 dstport 4789 {remote}")
        elif kind == "tun":
            ends = f"UDP:198.51.100.{3 - number}:4700,sourceport=4700"
            tunnel = host.start_plain(f"socat -d -d {ends} TUN,tun-name={INTERFACE},iff-no-pi")
            tunnel.wait_for_output("starting data transfer")
            host.ip(f"link set {INTERFACE} addrgenmode none")
        configure(host)
    hosts[1].run_plain(f"ping -c 1 -i 0.05 -w 10 {hosts[0].address}")
    return Pair(kind, *hosts).with_options(["--iface", INTERFACE]).unprivileged()


@pytest.mark.parametrize("kind", ["bridge", "macvlan", "vxlan", "tun"])
def test_stock_programs_cross_other_kinds_of_interface(lab: Lab, kind: str) -> None:
    pair = stack_on(lab, kind)
    for verb in "write", "read":
        assert perftest.run(pair, f"ib_{verb}_bw -n 50 -u 18").rows
    for address in pair.server.address, pair.server.address6:
        services.run(pair, f"rping -s -V -C 5 -a {address}", f"rping -c -V -C 5 -a {address}")
    streams = pair.with_options("--sdp=only")
    iperf = f"iperf3 --client {pair.server.address} --bytes 16M --json"
    _, client = streams.run("iperf3 --server --one-off", iperf, 5201)
    received = json.loads(client.output)["end"]["sum_received"]["bytes"]
    assert client.counters["sdp_bytes_sent"] >= received > 1 << 20


@FULL
@pytest.mark.parametrize("kind", ["veth", "bridge", "macvlan", "vxlan"])
def test_sixteen_mpi_ranks_on_two_hosts(lab: Lab, kind: str) -> None:
    """nobody cannot enter the other host, so the remote shell only leaves its command for us."""
    pair = lab.pair("udp").unprivileged() if kind == "veth" else stack_on(lab, kind)
    program, shell, command = (lab.folder / name for name in ("job", "ssh", "command"))
    subprocess.run(["mpicc.mpich", HERE / "verbs/one_sided.c", "-o", program], check=True)
    shell.write_text(REMOTE_SHELL.format(command=command))
    shell.chmod(0o755)
    # UCX would otherwise see one machine, and use its shared memory.
    far = as_root(pair.client)
    (far.folder / "boot_id").write_text(f"{uuid4()}\n")
    far.run_plain("mount --bind boot_id /proc/sys/kernel/random/boot_id")

    hosts = f"{pair.server.address}:8,{far.address}:8"
    job = pair.server.start(
        f"mpirun.mpich -localhost {pair.server.address} -n 16 -hosts {hosts} {program}",
        env={"HYDRA_LAUNCHER_EXEC": str(shell), "UCX_TLS": "rc,self"},
    )
    job.wait_for(lambda: command.exists() and command.read_text().endswith("\n"), "its command")
    nobody = f"setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups"
    far.start_plain(["unshare", "--uts", "sh", "-c", f"hostname far; exec {nobody} sh {command}"])
    said = job.wait(60).output.splitlines()
    assert set(said) == {f"rank {rank} of 16 agrees" for rank in range(16)}
    assert traffic.bytes_sent(far) > 1 << 20
