# SPDX-License-Identifier: BSD-3-Clause
"""uroce drives emulated PCI cards with their real DPDK drivers, in one guest for all of these."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from lab import perftest, pingpong, traffic
from lab.guest import image
from lab.guest.segment import Segment, make_segment
from lab.host import Host
from lab.network import INTERFACE, Lab, Pair, configure

TIMEOUT = 180
HUGEPAGES = 256
JUMBO = 4200
WITHDRAW = Path(__file__).with_name("withdraw.c")


@dataclass(frozen=True)
class Card:
    device: str
    slot: int
    kernel_driver: str

    @property
    def address(self) -> str:
        return f"0000:00:{self.slot:02x}.0"


VIRTIO = Card("virtio-net-pci", 0x10, "uio_pci_generic")
E1000 = Card("e1000", 0x11, "vfio-pci")
UNBOUND = Card("e1000", 0x12, "")
VMXNET3 = Card("vmxnet3", 0x13, "vfio-pci")
BONDED = Card("virtio-net-pci", 0x14, "")
CARDS = (VIRTIO, E1000, UNBOUND, VMXNET3, BONDED)


def shell(guest: Host, script: str) -> None:
    guest.run_plain(["sh", "-ec", script])


def bind(guest: Host, card: Card) -> None:
    shell(
        guest,
        f"cd /sys/bus/pci/devices/{card.address}\n"
        f"echo {card.kernel_driver} >driver_override\n"
        f"[ ! -e driver ] || echo {card.address} >driver/unbind\n"
        f"echo {card.address} >/sys/bus/pci/drivers_probe\n",
    )


def add_dpdk_driver(switch: Host, name: str) -> None:
    """The guest sees the few drivers of the host that QEMU runs on."""
    for file in Path("/usr/lib").glob(f"*/dpdk/pmds-*/librte_{name}.so*"):
        shutil.copy(file, f"/proc/{switch.namespace.pid}/root{file}", follow_symlinks=False)


def reserve_hugepages(guest: Host, count: int) -> None:
    shell(guest, f"echo {count} >/proc/sys/vm/nr_hugepages")


@pytest.fixture(scope="module")
def rig() -> Iterator[tuple[Lab, Segment]]:
    with Lab() as lab:
        devices = [f"{card.device},addr={card.slot:#x}" for card in CARDS]
        # af_xdp does not take jumbo frames.
        segment = make_segment(lab, devices, "-device intel-iommu", "af_packet")
        shell(segment.guest, "mkdir /dev/hugepages; mount -t hugetlbfs none /dev/hugepages")
        segment.switch.ip(*(f"link set {port} mtu {JUMBO}" for port in segment.ports))
        bind(segment.guest, VIRTIO)
        bind(segment.guest, E1000)
        bind(segment.guest, VMXNET3)
        add_dpdk_driver(segment.switch, "net_vmxnet3")
        yield lab, segment


@pytest.fixture
def segment(rig: tuple[Lab, Segment]) -> Iterator[Segment]:
    lab, segment = rig
    with lab.episode():
        reserve_hugepages(segment.guest, HUGEPAGES)
        # Each card has an Ethernet address of its own.
        segment.host.ip("neighbour flush all", f"link set {INTERFACE} mtu 1500")
        yield segment


def port_options(guest: Host, card: Card) -> list[str]:
    return ["--pci", card.address, "--ip", f"{guest.address}/24"]


@pytest.mark.parametrize(
    "card",
    [*(pytest.param(card, marks=pytest.mark.full) for card in (VIRTIO, E1000)), VMXNET3],
    ids=lambda card: card.device,
)
def test_a_program_owns_the_port(segment: Segment, card: Card) -> None:
    guest = segment.guest.with_options(port_options(segment.guest, card))
    result = perftest.run(Pair("pci", guest, segment.host), "ib_send_bw -b -n 50", TIMEOUT)
    assert result.rows[0]["#iterations"] == 50
    assert result.server.counters["rx_icrc_encapsulated"] == 0


def test_programs_use_a_served_port(segment: Segment) -> None:
    guest = segment.guest
    serving = guest.start_uroce(["serve", *port_options(guest, VIRTIO)])
    serving.wait_for_output("^serving ", TIMEOUT)
    pair = Pair("pci", segment.host, guest)
    for program in "ib_write_bw", "ib_read_bw", "ib_atomic_bw":
        assert perftest.run(pair, f"{program} -n 50", TIMEOUT).rows[0]["#iterations"] == 50
    for side in pingpong.run(pair, "ibv_rc_pingpong -c -e -n 50", TIMEOUT):
        assert "invalid data" not in side.output
    assert serving.stop().status == 0


@pytest.mark.full
def test_a_bond_is_shared_with_af_packet(segment: Segment) -> None:
    """It passes an XDP program down to its members, whose frames af_xdp cannot take."""
    guest = segment.guest
    for module in "tls", "bonding":
        guest.run_plain(["insmod", next(image.FOLDER.resolve().rglob(f"{module}.ko.xz"))])
    member = guest.run_plain(["sh", "-c", f"ls /sys/bus/pci/devices/{BONDED.address}/*/net"])
    guest.ip(
        "link add both type bond mode active-backup",
        f"link set {member.output.strip()} master both",
    )
    configure(guest, "both")
    try:
        refused = guest.start_uroce("serve --iface both --driver af_xdp").wait(TIMEOUT, status=1)
        assert "as with a bond: use --driver af_packet" in refused.errors
        pair = Pair("bond", guest.with_options("--iface both"), segment.host)
        assert perftest.run(pair, "ib_send_bw -b -n 20 -u 18", TIMEOUT).rows
    finally:
        guest.ip("link delete both")


def without_copies(segment: Segment) -> Host:
    segment.host.ip(f"link set {INTERFACE} mtu {JUMBO}")
    options = [*port_options(segment.guest, E1000), "--mtu", str(JUMBO), "--zero-copy", "on"]
    return segment.guest.with_options(options)


def test_a_card_reads_registered_memory(segment: Segment) -> None:
    """The peer checks each ICRC, which the CPU made from the bytes that the card should read."""
    pair = Pair("pci", without_copies(segment), segment.host)
    result = perftest.run(pair, "ib_send_bw -b -n 50 -s 65536 -m 4096 -u 18", TIMEOUT)
    assert result.server.counters["port_tx_zero_copy"] == 50 * 16
    assert result.server.counters["rx_bad_length"] == 0
    assert result.client.counters["rx_icrc_encapsulated"] == 0


def test_a_card_gives_memory_back(segment: Segment) -> None:
    guest, host = without_copies(segment), segment.host
    program, capture = host.folder / "withdraw", host.folder / "withdrawn.pcapng"
    subprocess.run(["cc", WITHDRAW, "-o", program, "-libverbs"], check=True)
    sink = traffic.serve(host, ["--capture", capture])
    sender = guest.run([program, f"::ffff:{host.address}"], timeout=TIMEOUT)
    before, during, after = map(int, re.findall(r"\d+", sender.output))
    assert during > before == after
    assert sender.counters["port_unmapped_regions"] == 10
    assert sender.counters["port_tx_zero_copy"] == 2 * 8
    sink.wait_for(lambda: capture.read_bytes().count(b"\x5e" * 4096) >= 3 * 8, "every payload")
    assert b"\xee" * 64 not in capture.read_bytes()
    assert f"Request device [{E1000.address[5:]}]" not in guest.run_plain("dmesg").output


@pytest.mark.full
def test_zero_copy_is_refused_where_it_cannot_work(segment: Segment) -> None:
    assert "drop --zero-copy" in refusal(segment.guest, VIRTIO, "--zero-copy", "on")


@pytest.mark.full
def test_the_doctor_follows_a_real_card_to_its_peer(segment: Segment) -> None:
    guest, host = segment.guest, segment.host
    host.start_uroce(["doctor", *host.options, "--listen"]).wait_for_output("waiting")
    result = guest.start_uroce(["doctor", *port_options(guest, E1000), host.address]).wait(TIMEOUT)
    for finding in "hugepages", "iommu", "nic", "capabilities", f"transfer +{host.address}":
        assert re.search(f"^ok +{finding}", result.output, re.MULTILINE)
    assert "modprobe unix_diag" in result.output  # which the guest does not load


@pytest.mark.full
def test_queues_follow_their_lcore_and_a_far_one_is_warned_of(lab: Lab) -> None:
    nodes = " ".join(
        f"-object memory-backend-ram,id=m{node},size=1G -numa node,cpus={node},memdev=m{node}"
        for node in range(2)
    )
    card = f"{VIRTIO.device},addr={VIRTIO.slot:#x}"
    guest = replace(make_segment(lab, [card], f"-smp 2,sockets=2 {nodes}").guest, cpus="0")

    def pages_on_node_1(depth: int) -> int:
        server = guest.start(f"ibv_rc_pingpong -g 0 -r {depth}", "--lcores 1")
        server.wait_for_port(pingpong.PORT, TIMEOUT)
        maps = guest.run_plain(f"grep -v file= /proc/{server.pid}/numa_maps").output
        server.stop()
        return sum(map(int, re.findall(r"N1=(\d+)", maps)))

    # Each of these receive requests takes 32 bytes or more.
    assert pages_on_node_1(16000) - pages_on_node_1(1) >= 100

    bind(guest, VIRTIO)
    reserve_hugepages(guest, HUGEPAGES)
    shell(guest, f"echo 0 >/sys/bus/pci/devices/{VIRTIO.address}/numa_node")
    serving = guest.start_uroce(["serve", *port_options(guest, VIRTIO), "--lcores", "1"])
    serving.wait_for_output("^serving ", TIMEOUT)
    assert "lcore 1 is on NUMA node 1 and the port is on node 0" in serving.errors


@pytest.mark.full
@pytest.mark.parametrize("lcores", ["", "--lcores 0,1"])
def test_af_xdp_takes_every_queue_of_a_card(lab: Lab, lcores: str) -> None:
    card = "-netdev tap,id=mq,ifname=mq,queues=2,script=no,downscript=no,vnet_hdr=off"
    card += " -device virtio-net-pci,netdev=mq,mq=on,vectors=6,romfile="
    segment = make_segment(lab, [], f"-smp 2 {card}")
    segment.switch.ip("link set mq master bridge up")
    configure(segment.guest)
    guest = segment.guest.with_options(f"--iface {INTERFACE} --driver af_xdp {lcores}")
    result = perftest.run(
        Pair("af_xdp", guest, segment.host), "ib_send_bw -q 32 -n 5 -s 1024 -u 18", TIMEOUT
    )
    # Only with two engines does a frame come to one that lacks its queue pair.
    assert bool(result.server.counters["qps_moved"]) == bool(lcores)
    statistics = guest.run_plain(f"ethtool -S {INTERFACE}").output
    assert len(re.findall(r"rx\d_xdp_redirects: [1-9]", statistics)) == 2, statistics


def refusal(guest: Host, card: Card, *options: str) -> str:
    process = guest.start_uroce(["serve", *port_options(guest, card), *options])
    process.wait(TIMEOUT, status=None)
    assert process.status in (1, 2)
    [line] = process.errors.splitlines()
    return line


def test_an_unbound_device_is_explained(segment: Segment) -> None:
    line = refusal(segment.guest, UNBOUND)
    assert UNBOUND.address in line
    assert "vfio-pci" in line


def test_missing_hugepages_are_explained(segment: Segment) -> None:
    reserve_hugepages(segment.guest, 0)
    assert "hugepages" in refusal(segment.guest, VIRTIO)
