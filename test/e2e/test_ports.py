# SPDX-License-Identifier: BSD-3-Clause
"""DPDK ports: choosing a driver, living beside the kernel, and following its changes."""

import ctypes
import os
import re
import signal
import time
from dataclasses import replace
from pathlib import Path

import pytest

from lab import lcores, perftest, pingpong, product, traffic, tshark
from lab.host import Host
from lab.network import INTERFACE, Lab, Pair, add_veth, configure, wait_for_carrier
from lab.process import Process, states, wait_until

KERNEL_DRIVERS = ["udp", "af_packet", "af_xdp"]
# An argument for DPDK asks for raw frames, and leaves the driver open.
RAW = ("--eal=--no-telemetry",)
PIDFD_GETFD = 438
INJECT = """
from scapy.all import ARP, IP, UDP, Dot1Q, Ether, IPOption_NOP, conf
ether = Ether(src="02:00:00:00:00:02", dst="{mac}")
roce = UDP(sport=49152, dport=4791) / bytes(32)
def ip(**fields): return IP(src="192.0.2.2", dst="192.0.2.1", **fields)
wire = conf.L2socket(iface="eth0")
for frame, times in [{frames}]:
    for raw in [bytes(frame)] * times:
        wire.outs.send(raw)
"""
# It is a guest, and prints a QPN of its second block.
CROWDED = """
import signal
import pyverbs.enums as e
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.qp import QP, QPCap, QPInitAttr
context = Context(name="uroce0")
pd, cq = PD(context), CQ(context, 4)
wanted = QPInitAttr(qp_type=e.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap())
qps = [QP(pd, wanted)]
while qps[-1].qp_num >> 12 == qps[0].qp_num >> 12:
    qps.append(QP(pd, wanted))
print("qpn", qps[-1].qp_num, flush=True)
signal.pause()
"""


def inject(host: Host, mac: str, frames: str) -> None:
    host.run_plain(["/usr/bin/python3", "-c", INJECT.format(mac=mac, frames=frames)])


def veth_ends(lab: Lab) -> tuple[Host, Host]:
    """The wire of an owned port: a veth on which neither kernel speaks."""
    ends = lab.host("192.0.2.1", "2001:db8::1"), lab.host("192.0.2.2", "2001:db8::2")
    add_veth(*ends)
    for end in ends:
        end.ip(f"link set {INTERFACE} addrgenmode none arp off", f"link set {INTERFACE} up")
    for end in ends:
        wait_for_carrier(end)
    return ends


def owning(host: Host, options: str) -> Host:
    return host.with_options(
        f"--vdev net_af_packet0,iface={INTERFACE} --ip {host.address}/24 {options}"
    )


def icmp_unreachables(host: Host) -> int:
    net = Path(f"/proc/{host.namespace.pid}/net")
    names, values = re.findall(r"^Icmp: (.*)", (net / "snmp").read_text(), re.MULTILINE)
    [ipv6] = re.findall(r"Icmp6OutDestUnreachs\s+(\d+)", (net / "snmp6").read_text())
    return int(values.split()[names.split().index("OutDestUnreachs")]) + int(ipv6)


@pytest.mark.sanitized
@pytest.mark.parametrize("link", ["memif"])
def test_memif_carries_full_packets_without_loss(pair):
    result = perftest.run(pair, "ib_send_bw -b -s 1048576 -n 200 -u 18")
    assert re.search(r"Mtu\s+: 4096", result.client.output)
    for end in result.server, result.client:
        assert end.counters["out_of_sequence"] == end.counters["rx_icrc_encapsulated"] == 0
        assert end.counters["port_tx_zero_copy"] == 200 * 256


@pytest.mark.parametrize("link", ["memif"])
def test_an_owned_port_answers_ping_and_outlives_its_peers(pair):
    client = traffic.serve(pair.client)
    for _ in range(2):
        server = traffic.serve(pair.server)
        for address in pair.client.address, pair.client.address6:
            pair.server.run_plain(f"ping -c 1 -i 0.05 -w 10 {address}")
        server.kill()
    assert client.stop().status == 0
    assert client.counters["kernel_rx"] >= 8
    assert client.counters["kernel_tx"] >= 8
    assert "uroce" not in pair.client.run_plain("ip link").output


@pytest.mark.parametrize("link", ["memif"])
def test_memif_peers_may_leave_in_mid_burst(pair):
    """The driver then unmaps its rings from another thread, which here preempts our lcore."""
    pair = pair.pinned()
    server = traffic.serve(pair.server, ["--lcores", pair.server.cpus])
    server.wait_for(lambda: lcores.pinned(server) == [int(pair.server.cpus)], "an lcore")
    for _ in range(4):
        pair.client.run("ibv_devinfo")
        assert server.status is None
    assert server.stop().status == 0


@pytest.mark.parametrize("link", KERNEL_DRIVERS)
def test_every_kind_of_gid_works_and_the_kernel_stays_quiet(pair):
    listing = pair.server.run("ibv_devinfo -v").output
    assert re.search(r"GID\[  0\]:\s+fe80:", listing)
    assert pingpong.find_gid(listing, pair.server.address) == 1
    assert pingpong.find_gid(listing, pair.server.address6) == 2
    for gid in range(3):
        command = f"ibv_rc_pingpong -c -n 50 -g {gid}"
        pair.run(command, f"{command} {pair.server.address}", pingpong.PORT)
    assert icmp_unreachables(pair.server) == icmp_unreachables(pair.client) == 0


@pytest.mark.parametrize(("link", "has_xdp"), [("af_xdp", True), ("af_packet", False)])
def test_raw_frames_take_af_xdp_when_the_mtu_allows_and_a_kill_leaves_nothing(pair, has_xdp):
    pair.server.ip(f"link set {INTERFACE} promisc on")
    before = traffic.describe(pair.server)
    holder = traffic.serve(replace(pair.server, options=("--iface", INTERFACE, *RAW)))
    assert ("xdp" in traffic.describe(pair.server)) == has_xdp
    pair.client.run_plain(f"ping -c 1 -w 10 {pair.server.address}")
    holder.stop(signal.SIGKILL)
    wait_until(lambda: traffic.describe(pair.server) == before, "the interface as it was")


@pytest.mark.parametrize("link", ["af_xdp"])
def test_af_xdp_waits_for_the_program_of_a_holder_that_is_dying(pair):
    """A copy of the descriptor that attaches it draws out the last moments of a kill."""
    holder = traffic.watch_events(pair.server)
    descriptors = Path(f"/proc/{holder.pid}/fd").iterdir()
    [number] = (int(fd.name) for fd in descriptors if re.search("bpf.link", str(fd.readlink())))
    with os.fdopen(os.pidfd_open(holder.pid), "rb") as process:
        copy = ctypes.CDLL(None).syscall(PIDFD_GETFD, process.fileno(), number, 0)
    with os.fdopen(copy, "rb"):
        holder.kill()
        heir = pair.server.start("stdbuf -oL ibv_asyncwatch")
        time.sleep(1)
    heir.wait_for_output("async event FD")


@pytest.mark.parametrize("link", ["af_xdp"])
def test_af_xdp_replaces_only_its_own_program(pair):
    """A holder that is killed as it opens the port leaves that attached."""
    traffic.attach_xdp(pair.server, INTERFACE, "other_filter")
    assert "has an XDP program" in pair.server.start("ibv_devinfo").wait(status=None).errors
    pair.server.ip(f"link set {INTERFACE} xdp off")
    traffic.attach_xdp(pair.server, INTERFACE, "uroce_filter")
    pair.server.run("ibv_devinfo")


@pytest.mark.parametrize("link", ["af_xdp"])
def test_af_packet_can_be_asked_for_where_af_xdp_would_be_chosen(pair):
    traffic.serve(replace(pair.server, options=("--iface", INTERFACE, "--driver", "af_packet")))
    assert "xdp" not in traffic.describe(pair.server)


@pytest.mark.parametrize("link", ["af_xdp"])
def test_af_packet_stands_in_when_af_xdp_is_not_allowed(pair):
    launcher = ["setpriv", "--bounding-set=-sys_admin,-bpf", product.uroce(), "serve"]
    refused = pair.server.start_plain([*launcher, *pair.server.options]).wait(status=1)
    assert re.fullmatch("uroce: .*CAP_SYS_ADMIN.*--driver af_packet.*\n", refused.errors)
    holder = pair.server.start_plain([*launcher, "--iface", INTERFACE, *RAW])
    holder.wait_for_output("^serving ")
    assert "xdp" not in traffic.describe(pair.server)
    pingpong.run(pair, "ibv_rc_pingpong -c -n 50")
    assert holder.errors == ""


@pytest.mark.parametrize("link", KERNEL_DRIVERS)
def test_link_address_and_mtu_changes_are_followed(pair):
    host = pair.server
    watch = traffic.watch_events(host)
    host.ip(f"link set {INTERFACE} down")
    watch.wait_for_output("PORT_ERR")
    host.ip(f"link set {INTERFACE} mtu 1500 up")
    watch.wait_for_output("PORT_ACTIVE")
    changes = watch.output.count("GID_CHANGE")
    host.ip(f"address add 192.0.2.3/24 dev {INTERFACE}")
    watch.wait_for(lambda: watch.output.count("GID_CHANGE") > changes, "a GID event")

    # The watcher still holds the port, so these frames pass its filter.
    listing = host.run("ibv_devinfo -v").output
    assert re.search(r"active_mtu:\s+1024", listing)
    server = f"ibv_rc_pingpong -c -n 50 -g {pingpong.find_gid(listing, '192.0.2.3')}"
    pair.run(server, f"ibv_rc_pingpong -c -n 50 -g 1 {host.address}", pingpong.PORT)

    host.ip(f"link delete {INTERFACE}")
    watch.wait_for(lambda: watch.output.count("PORT_ERR") == 2, "a second port event")
    wait_until(lambda: states(watch) == {"S"}, "the holder to stop polling")


def test_a_vlan_carries_the_service_level_as_its_priority(lab):
    capture = lab.folder / "vlan.pcapng"
    server, client = (owning(end, "--vlan 100") for end in veth_ends(lab))
    pair = Pair("vlan", server, client.with_options(["--capture", capture]))
    perftest.run(pair, "ib_read_bw -n 5 -s 4096 --sl 5")
    tags = tshark.fields(capture, "infiniband", "ip.src", "vlan.id", "vlan.priority")
    assert set(tags) == {(server.address, "100", "5"), (client.address, "100", "5")}


@pytest.mark.sanitized
def test_odd_frames_and_an_arp_flood_are_counted(lab):
    near, far = veth_ends(lab)
    holder = traffic.serve(owning(near, "--vlan 100"))
    frames = """
        (ether / Dot1Q(vlan=100) / ip(flags="MF") / roce, 1),
        (ether / Dot1Q(vlan=100) / ip(options=[IPOption_NOP()] * 4) / roce, 2),
        (ether / Dot1Q(vlan=200) / ip() / roce, 3),
        (ether / Dot1Q(vlan=100) / ARP(psrc="192.0.2.2", pdst="192.0.2.1"), 20000),
    """
    inject(far, traffic.describe(near)["address"], frames)
    traffic.wait_for_count(near, holder, "arp_flood_drops")
    assert "192.0.2.2" in near.run_plain("ip neigh").output
    counters = holder.stop().counters
    assert counters["rx_ip_options"] == 2
    assert counters["port_rx_foreign_vlan"] == 3


@pytest.mark.parametrize("link", ["af_packet"])
def test_frames_that_come_to_a_full_queue_are_counted(pair):
    holder = traffic.serve(pair.server)
    holder.send_signal(signal.SIGSTOP)
    wait_until(lambda: states(holder) == {"T"}, "the holder to stop")
    inject(pair.client, traffic.describe(pair.server)["address"], "(ether / ip() / roce, 2000)")
    holder.send_signal(signal.SIGCONT)
    traffic.wait_for_count(pair.server, holder, "port_rx_missed", 1000)


@pytest.mark.parametrize("link", ["af_xdp", pytest.param("af_packet", marks=pytest.mark.full)])
def test_a_guests_own_socket_follows_its_blocks_tags_and_losses(pair):
    """The holder is stopped throughout. A tag with no VLAN is as good as none."""
    holder = traffic.watch_events(pair.server)
    holder.send_signal(signal.SIGSTOP)
    guest = pair.server.start(["/usr/bin/python3", "-c", CROWDED])
    qpn = int(guest.wait_for_output(r"^qpn (\d+)")[1])
    traffic.counters_now(pair.server, guest)  # the same thread has changed the filter by then
    guest.send_signal(signal.SIGSTOP)
    wait_until(lambda: states(guest) == {"T"}, "the guest to stop")
    roce = f"UDP(dport=4791) / bytes.fromhex('0400ffff00{qpn:06x}') / bytes(24)"
    frames = f"""
        (ether / Dot1Q(vlan=200) / ip() / {roce}, 3),
        (ether / Dot1Q(vlan=0, prio=3) / ip() / {roce}, 2000),
    """
    mac = traffic.describe(pair.server)["address"]
    inject(pair.client, mac, frames)
    guest.send_signal(signal.SIGCONT)
    traffic.wait_for_count(pair.server, guest, "rx_icrc_encapsulated", 1000)
    inject(pair.client, mac, f"(ether / ip() / {roce}, 1)")
    traffic.wait_for_count(pair.server, guest, "port_rx_missed")
    assert traffic.counters_now(pair.server, guest)["port_rx_foreign_vlan"] == 3

    pair.server.ip(f"link set {INTERFACE} down")
    wait_until(lambda: states(guest) == {"S"}, "the guest to stop polling")


@pytest.mark.parametrize("link", ["memif"])
def test_frames_that_a_port_or_its_tap_cannot_take_are_counted(pair):
    """The server's client never comes, so it has no link."""
    holder = traffic.serve(pair.server)
    pair.server.start_plain(f"ping -i 0.1 {pair.client.address}")
    traffic.wait_for_count(pair.server, holder, "port_tx_discarded")
    pair.server.ip(
        "link set uroce0 mtu 9000", "neigh add 192.0.2.9 lladdr 02:00:00:00:00:09 dev uroce0"
    )
    before = traffic.counters_now(pair.server, holder)["kernel_drops"]
    pair.server.start_plain("ping -i 0.1 -s 8000 192.0.2.9")
    traffic.wait_for_count(pair.server, holder, "kernel_drops", before + 1)


@pytest.mark.parametrize("link", ["af_xdp"])
def test_the_xdp_filter_takes_only_roce_for_our_addresses(pair):
    holder = traffic.serve(pair.server)
    frames = """
        (ether / ip(flags="MF") / roce, 1),
        (ether / IP(src="192.0.2.2", dst="192.0.2.77") / roce, 1),
        (ether / ip() / UDP(dport=4790), 1),
    """
    inject(pair.client, traffic.describe(pair.server)["address"], frames)
    wait_until(lambda: icmp_unreachables(pair.server) == 1, "the kernel to see the other port")
    traffic.wait_for_count(pair.server, holder, "rx_ip_fragment")
    drops = {name: n for name, n in holder.stop().counters.items() if n and "rx_" in name}
    assert drops == {"rx_ip_fragment": 1}


@pytest.mark.parametrize("link", ["memif"])
def test_payloads_are_copied_when_asked_or_captured(pair):
    client = pair.client.with_options(["--capture", pair.client.folder / "copied.pcapng"])
    server = pair.server.with_options("--zero-copy off")
    result = perftest.run(Pair("memif", server, client), "ib_send_bw -b -n 5 -u 18")
    for end in result.server, result.client:
        assert end.counters["port_tx_zero_copy"] == end.counters["rx_icrc_encapsulated"] == 0


@pytest.mark.full
@pytest.mark.parametrize("link", ["af_packet", "af_xdp", "memif"])
@pytest.mark.parametrize("group", ["239.1.2.3", "ff0e::1:2"])
def test_multicast_reaches_the_holder_and_each_guest_once(pair, group):
    def mckey(host: Host, options: str = "") -> Process:
        address = host.address6 if ":" in group else host.address
        process = host.start(f"stdbuf -oL mckey -m {group} -C 20 -b {address} {options}")
        process.wait_for_output("joined dgid")
        return process

    receivers = [mckey(pair.server) for _ in range(3)]
    mckey(pair.client, "-s").wait()
    for receiver in receivers:
        assert receiver.wait().counters["rcvd_pkts"] == 20


def test_checksum_offload_lets_no_bad_header_in(lab):
    """DPDK's tap driver offers that offload. It gets the frames that the kernel sends to a tap."""
    host = lab.host("192.0.2.1")
    holder = traffic.serve(host.with_options(f"--vdev net_tap,iface={INTERFACE} --ip 192.0.2.1/24"))
    frames = "(ether / ip(chksum=1) / roce, 3), (ether / ip() / roce, 2)"
    inject(host, traffic.describe(host, "uroce0")["address"], frames)
    traffic.wait_for_count(host, holder, "rx_icrc_encapsulated", 2)
    assert holder.stop().counters["rx_bad_ip_checksum"] == 3


@pytest.mark.threads
@pytest.mark.parametrize("link", [pytest.param("af_packet", marks=pytest.mark.full), "memif"])
def test_two_lcores_a_side(pair):
    result = perftest.run(pair.with_options("--lcores 0,1"), "ib_send_bw -q 8 -n 20 -u 18")
    # Frames come to whichever queue they hash to, and so some queue pairs must follow them.
    assert result.server.counters["qps_moved"] + result.client.counters["qps_moved"] > 0


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--iface eth7", "eth7: no such interface.*ip link"),
        ("--iface jumbo --driver af_xdp", "cannot carry the MTU of jumbo, 9000.*af_packet"),
        ("--iface split --driver af_xdp", "only if they are combined.*ethtool -L split rx 1"),
        ("--iface tiny", "MTU of tiny, 300, carries no RoCE.*ip link set"),
        ("--pci ffff:ff:1f.7 --ip 192.0.2.1/24", "no PCI device ffff:ff:1f.7.*lspci"),
        ("--vdev net_nothing --ip 192.0.2.1/24", "could not make net_nothing.*check its name"),
        ("--vdev net_af_packet,iface=jumbo --ip 192.0.2.1/24 --mtu 9000", "give --mtu 1500"),
        ("--vdev net_null --ip 192.0.2.1/24 --pfc 3", "cannot set that flow control.*--pfc"),
        ("--vdev net_null --ip 192.0.2.1/24 --zero-copy on", "cannot send from.*drop --zero-copy"),
        ("--vdev net_null --ip 192.0.2.1/24 --gateway 198.51.100.1", "in the subnet of an --ip"),
    ],
)
def test_a_port_that_cannot_work_gets_one_line(host, options, complaint):
    host.ip(
        "link add jumbo mtu 9000 up type veth peer name tiny mtu 300",
        "link add split numrxqueues 4 type veth",
    )
    failed = host.start_uroce(f"serve {options}").wait(status=None)
    assert failed.status in (1, 2)
    assert re.fullmatch(f"uroce: .*{complaint}.*\n", failed.errors)


def test_hugepages_and_the_binding_are_checked_before_dpdk_starts(host):
    """The namespace's own /sys is covered with one that has a single device."""
    device = "/sys/bus/pci/devices/0000:3b:00.0"
    host.run_plain("mount -t tmpfs tmpfs /sys")
    host.run_plain(["sh", "-c", f"mkdir -p {device} && echo 0x020000 > {device}/class"])
    for driver, complaint in [
        ("ice", "bound to ice, not to DPDK.*--bind vfio-pci 0000:3b:00.0"),
        ("vfio-pci", "needs hugepages.*vm.nr_hugepages"),
    ]:
        host.run_plain(f"ln -sfn ../drivers/{driver} {device}/driver")
        failed = host.start_uroce("serve --pci 3B:00.0 --ip 192.0.2.1/24").wait(status=1)
        assert re.fullmatch(f"uroce: .*{complaint}.*\n", failed.errors)


@pytest.mark.parametrize("link", ["af_packet"])
def test_a_wrong_gid_index_or_destination_is_explained(pair):
    server = pair.server.start("ibv_rc_pingpong -g 1").wait_for_port(pingpong.PORT)
    pair.client.start(f"ibv_rc_pingpong -g 2 {pair.server.address}").wait(status=1)
    assert re.search("GID index 1 is 192.0.2.1, which cannot reach 2001:db8::2", server.errors)

    for host, complaint in [
        (pair.client, "no route leads to 198.51.100.1 through eth0"),
        (replace(pair.client, options=()), "198.51.100.1 is not an address of this host.*--iface"),
    ]:
        assert re.search(complaint, host.start("rping -c -a 198.51.100.1").wait(status=None).errors)


def test_the_default_link_needs_no_interface_up(host):
    host.ip("link set lo down", "address flush dev lo")
    listing = host.run("ibv_devinfo -v").output
    assert "PORT_ACTIVE" in listing
    assert pingpong.find_gid(listing, "127.0.0.1") == 0


@pytest.fixture
def routed(lab: Lab) -> tuple[Host, Host, Host]:
    """A server, a router and a client. The client has no address yet."""
    server = lab.host("192.0.2.1", "2001:db8::1")
    client = lab.host("198.51.100.1", "2001:db8:1::1")
    router = lab.host()
    for end, name, address, address6 in [
        (server, "near", "192.0.2.254", "2001:db8::fe"),
        (client, "far", "198.51.100.254", "2001:db8:1::fe"),
    ]:
        add_veth(router, end, (name, INTERFACE))
        configure(replace(router, address=address, address6=address6), name)
        # A veth leaves checksums for its reader to fill in, and DPDK does not.
        router.run_plain(f"ethtool -K {name} tx off")
        end.ip(f"link set {INTERFACE} up")
        wait_for_carrier(router, name)
    router.run_plain("sysctl net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1")
    configure(server)
    server.ip("route add default via 192.0.2.254", "route add default via 2001:db8::fe")
    return server.with_options(["--iface", INTERFACE]), router, client


@pytest.mark.parametrize("driver", ["udp", "af_xdp"])
def test_perftest_crosses_a_router(routed, driver):
    server, router, client = routed
    configure(client)
    client.ip("route add default via 198.51.100.254", "route add default via 2001:db8:1::fe")
    pair = Pair("routed", server, client.with_options("--iface auto")).with_options(
        ["--driver", driver]
    )
    perftest.run(pair, "ib_send_bw -n 100 -x 1")
    perftest.run(pair, "ib_read_bw -n 100 -x 2")
    assert traffic.frames_sent(router, "near") > 6400
    # It asks for a hop limit of 1.
    pingpong.run(pair, "ibv_rc_pingpong -c -n 50")


def test_an_owned_port_uses_its_gateway(routed):
    server, _, client = routed
    server = server.with_options("--driver af_xdp")
    client.ip(f"link set {INTERFACE} arp off")
    client.run_plain(f"sysctl net.ipv4.conf.{INTERFACE}.rp_filter=1")
    pair = Pair("routed", server, owning(client, "--gateway 198.51.100.254"))
    perftest.run(pair, "ib_send_bw -n 100 -x 1")
