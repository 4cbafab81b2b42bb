# SPDX-License-Identifier: BSD-3-Clause
"""What stands in the UDP link's way gets one line with the cause, and the doctor finds it."""

import re
import sys
from dataclasses import replace

import pytest

from lab import perftest, pingpong, product, traffic
from lab.host import Host
from lab.network import INTERFACE, Lab, Pair, add_rules, add_veth, configure, wait_for_carrier
from lab.process import Process

DROP = "udp dport 4791 drop"
BINDER = """
import signal, socket
ear = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
ear.bind(("", 4791))
print("ready", flush=True)
signal.pause()
"""
AS_STRANGER = ["setpriv", "--pdeathsig=KILL", "--reuid=4321", "--regid=4321", "--clear-groups"]


@pytest.fixture
def pair(lab: Lab) -> Pair:
    """As root, with no driver named."""
    named = lab.pair("udp")
    ends = (replace(host, options=("--iface", INTERFACE)) for host in (named.server, named.client))
    return Pair("udp", *ends)


def only_line(process: Process, pattern: str) -> None:
    [line] = re.findall("^uroce: .*", process.errors, re.MULTILINE)
    assert re.search(pattern, line), line


def doctor(host: Host, arguments: str = "") -> Process:
    command = ["doctor", *host.options, *arguments.split()]
    return host.start_uroce(command, product.sanitizer_environment())


def fails(process: Process, topic: str, text: str) -> None:
    assert re.search(f"^FAIL +{topic} .*{text}", process.wait(status=1).output, re.MULTILINE)


def test_a_firewall_that_is_meant_for_raw_frames_strands_nobody(pair: Pair) -> None:
    for host in pair.server, pair.client:
        add_rules(host, "prerouting", DROP)
        add_rules(host, "output", DROP)
    for side in pingpong.run(pair, "ibv_rc_pingpong -c -n 10"):
        only_line(side, "firewall drops.*4791: remove the rule.*raw frames are used")

    user = pair.unprivileged().server
    only_line(user.start("ibv_devinfo").wait(status=None), "firewall drops.*--driver af_packet.$")
    fails(doctor(user), "firewall", "drops what it sends to")
    named = pair.server.with_options("--driver udp")
    only_line(named.start_uroce(["serve", *named.options]).wait(status=1), "firewall drops")


def test_a_firewall_that_lets_only_serve_send(pair: Pair) -> None:
    add_rules(pair.client, "output", "udp dport 4791 meta skuid != 0 drop")
    holder = traffic.serve(pair.client, "--allow nobody")
    guest = pair.unprivileged().client
    pingpong.run(Pair("udp", pair.server, guest), "ibv_rc_pingpong -c -n 10")
    assert holder.errors == ""
    guest.start_plain(["bash", "-c", f"echo >/dev/udp/{pair.server.address}/4791"]).wait(status=1)


def test_a_firewall_on_the_way_in(pair: Pair) -> None:
    add_rules(pair.server, "input", DROP)
    user = pair.unprivileged().server
    only_line(user.run("ibv_devinfo"), "firewall.*drops what comes to UDP port 4791")
    fails(doctor(user), "firewall", "drops what comes to")


@pytest.mark.parametrize(
    ("verdict", "complaint"),
    [
        ("reject with icmpx admin-prohibited", "firewall on the way to .* rejects RoCE"),
        ("reject", "refuses UDP port 4791: .*without --iface, or a firewall"),
    ],
)
@pytest.mark.parametrize("version", [4, 6])
def test_a_peer_that_rejects(pair: Pair, verdict: str, complaint: str, version: int) -> None:
    add_rules(pair.server, "input", f"udp dport 4791 {verdict}")
    address = pair.server.address if version == 4 else pair.server.address6
    client = pair.unprivileged().client.start(f"rping -c -a {address}")
    client.wait_for_output("uroce: .*\n")
    only_line(client, complaint)


def test_a_peer_whose_firewall_is_silent(pair: Pair) -> None:
    add_rules(pair.server, "input", f"iifname {INTERFACE} {DROP}")
    pair.server.start(f"ib_write_bw {perftest.COMMON}").wait_for_port(perftest.PORT)
    client = pair.client.start(f"ib_write_bw {perftest.COMMON} {pair.server.address}")
    only_line(client.wait(status=1), "firewall may be dropping UDP port 4791.*uroce doctor")


@pytest.mark.full
def test_the_doctor_tells_a_silent_firewall_from_a_closed_port(pair: Pair) -> None:
    pair.server.run_plain("sysctl net.ipv4.icmp_ratelimit=0")
    fails(doctor(pair.client, pair.server.address), "roce", "ICMP says that it is refused")
    add_rules(pair.server, "input", DROP)
    rping = pair.client.start(f"rping -c -a {pair.server.address}")
    fails(doctor(pair.client, pair.server.address), "roce", "firewall or a NAT")
    only_line(rping.wait(60, status=None), "never answered.*no firewall drops UDP port 4791")


@pytest.mark.parametrize(
    ("launcher", "complaint", "finding"),
    [
        (AS_STRANGER, "user 4321 has bound UDP port 4791.*uroce serve", "user 4321"),
        ([], "4791 is taken, by Soft-RoCE.*rdma link delete", "Soft-RoCE or another"),
    ],
)
def test_a_port_that_is_taken(
    pair: Pair, launcher: list[str], complaint: str, finding: str
) -> None:
    pair.server.start_plain([*launcher, sys.executable, "-c", BINDER]).wait_for_output("ready")
    user = pair.unprivileged().server
    only_line(user.start("ibv_devinfo").wait(status=None), complaint)
    fails(doctor(user), "udp port", finding)
    for host in pair.server, pair.client:
        host.ip(f"link set {INTERFACE} mtu 1500")
    only_line(traffic.serve(pair.server), f"{complaint}.*raw frames are used")


def test_a_second_user_is_sent_to_serve(pair: Pair) -> None:
    user = pair.unprivileged().server
    for first, second in (user, pair.server), (pair.server, user):
        watch = traffic.watch_events(first)
        refused = second.start("ibv_devinfo").wait(status=None)
        only_line(refused, f"held by pid {watch.pid}, .*`uroce serve --allow USER`")
        watch.kill()


def route_between(lab: Lab, far_mtu: int = 1500) -> tuple[Pair, Host]:
    """Two hosts and their router, which sends the server frames of `far_mtu` at most."""
    server, client = lab.host("192.0.2.1", "2001:db8::1"), lab.host("198.51.100.1", "2001:db8:1::1")
    router = lab.host()
    for end, name in (server, "far"), (client, "near"):
        gateways = end.address.removesuffix("1") + "254", end.address6.removesuffix("1") + "fe"
        add_veth(router, end, (name, INTERFACE), mtu=4200)
        configure(replace(router, address=gateways[0], address6=gateways[1]), name)
        configure(end)
        wait_for_carrier(end)
        end.ip(*(f"route add default via {gateway}" for gateway in gateways))
    router.ip(f"link set far mtu {far_mtu}")
    router.run_plain("sysctl net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1")
    return Pair("udp", server, client).with_options("--iface auto").unprivileged(), router


@pytest.mark.parametrize("gid", [1, 2])
def test_a_path_whose_mtu_is_too_small(lab: Lab, gid: int) -> None:
    pair, _ = route_between(lab)
    command = f"ib_write_bw {perftest.COMMON} -x {gid}"
    pair.server.start(command).wait_for_port(perftest.PORT)
    client = pair.client.start(f"{command} {pair.server.address}").wait(status=1)
    [line] = re.findall("^uroce: the path .*", client.errors, re.MULTILINE)
    assert re.search("carries only 1500 bytes.*ip link set eth0 mtu 1500.*MTU of 1024", line)


def test_a_nat(lab: Lab) -> None:
    pair, router = route_between(lab, far_mtu=4200)
    add_rules(router, "postrouting", "oifname far masquerade", kind="nat")
    listener = doctor(pair.server, "--listen")
    listener.wait_for_output("waiting for a peer")
    pair.client.start(f"rping -c -a {pair.server.address}")
    fails(listener, "nat", "changed addresses or ports")
    only_line(listener, "every packet from 192.0.2.254 fails its ICRC.*NAT.*tunnel")


def test_both_hosts_forget_the_interface(pair: Pair) -> None:
    server, client = (replace(host, options=()) for host in (pair.server, pair.client))
    command = f"ib_write_bw {perftest.COMMON}"
    server.start(command).wait_for_port(perftest.PORT)
    failed = client.start(f"{command} {server.address}").wait(status=1)
    only_line(failed, "on another host, run both sides with --iface")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--iface auto", "no default route; name an interface"),
        ("--iface lo", "lo reaches no other host"),
        (
            "--iface eth0 --socket-buffer 4k",
            "--socket-buffer '4k' is wrong: give a number of bytes",
        ),
        ("--iface eth0 --socket-buffer 100", "from 65536 to"),
    ],
)
def test_wrong_options(host: Host, options: str, complaint: str) -> None:
    host.ip(f"link add {INTERFACE} type veth")
    only_line(host.start_uroce(f"run {options} true").wait(status=2), complaint)
