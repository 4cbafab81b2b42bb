# SPDX-License-Identifier: BSD-3-Clause
"""`uroce doctor`: each finding, and that its remedy mends it. Hardware is a made-up /sys."""

import fcntl
import os
import re
import signal
import socket
from dataclasses import replace
from pathlib import Path

import pytest

from lab import product, traffic
from lab.host import Host
from lab.network import INTERFACE, Pair
from lab.process import Process, wait_until

NIC, SIBLING = "0000:3b:00.0", "0000:3b:00.1"
PCI = f"--pci {NIC} --ip 192.0.2.1/24"
DEVICES = "/sys/bus/pci/devices"
HUGEPAGES = "/sys/kernel/mm/hugepages/hugepages-2048kB"


def doctor(host: Host, arguments: str = "", status: int = 0, launcher: str = "") -> Process:
    command = [*launcher.split(), product.uroce(), "doctor", *host.options, *arguments.split()]
    return host.start_plain(command, product.sanitizer_environment()).wait(60, status)


def says(process: Process, verdict: str, topic: str, text: str = "", fix: str = "") -> str:
    """Demands the finding, and returns the remedy under it."""
    remedy = f"\n +fix: +(.*{fix}.*)" if fix else "()"
    found = re.search(f"^{verdict} +{topic} +.*{text}.*{remedy}", process.output, re.MULTILINE)
    assert found, process.transcript()
    return found[1]


def apply(host: Host, remedy: str) -> None:
    host.run_plain(["sh", "-c", remedy.rpartition("sudo ")[2]])


class Machine:
    """Covers the host's /sys and /dev, and shows it one NIC behind vfio with all that it needs."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self._root = f"/proc/{host.namespace.pid}/root"
        host.run_plain(["sh", "-c", "mount -t tmpfs tmpfs /sys && mount -t tmpfs tmpfs /dev"])
        for file in "/dev/net/tun", "/dev/vfio/7", "/sys/class/iommu/dmar0":
            self.write(file, "")
        self.write(f"{HUGEPAGES}/free_hugepages", "256")
        self.add_nic(NIC, "vfio-pci")

    def path(self, name: str) -> Path:
        path = Path(self._root + name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, name: str, text: str) -> None:
        self.path(name).write_text(text + "\n")

    def link(self, name: str, target: str) -> None:
        self.path(name).unlink(missing_ok=True)
        self.path(name).symlink_to(target)

    def add_nic(self, address: str, driver: str) -> None:
        self.write(f"{DEVICES}/{address}/class", "0x020000")
        self.write(f"/sys/kernel/iommu_groups/7/devices/{address}", "")
        self.link(f"{DEVICES}/{address}/driver", f"../drivers/{driver}")
        self.link(f"{DEVICES}/{address}/iommu_group", "../../../../kernel/iommu_groups/7")


@pytest.fixture
def machine(host: Host) -> Machine:
    return Machine(host)


@pytest.mark.sanitized
def test_any_user_gets_a_real_transfer_on_the_default_link(host):
    result = doctor(replace(host, unprivileged=True))
    says(result, "ok", "capabilities", "needs none")
    says(result, "ok", "transfer", "every byte right")
    # A WRITE of 1 MiB, and the responses to a READ of as much.
    assert result.counters["rcvd_pkts"] >= 2 * 256
    assert result.errors == ""


@pytest.mark.full
def test_a_transfer_that_fails_is_a_failure(host):
    result = doctor(host, "--fault loss=100%", status=1)
    says(result, "FAIL", "transfer", fix="--log debug")


def test_the_cpu(machine):
    host = machine.host
    cpu = min(os.sched_getaffinity(0))
    machine.write("/dev/cpuinfo", "processor : 0\nflags : fpu sse2 vpclmulqdq")
    machine.write(f"/sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor", "powersave")
    host.run_plain("mount --bind /dev/cpuinfo /proc/cpuinfo")
    result = doctor(host, f"{PCI} --lcores {cpu}", status=1, launcher=f"taskset -c {cpu}")
    says(result, "FAIL", "cpu", "no SSE 4.2")
    says(result, "note", "cpu", "no carry-less multiply")
    says(result, "note", "cpu", "no AVX2", "-cpu host")
    says(result, "note", "cpu", "leave no CPU", "fewer --lcores")
    says(result, "note", "cpu", "powersave", "cpupower")
    says(result, "note", "transfer", "not tried")


def test_an_lcore_that_cannot_be_had(machine):
    machine.write("/sys/devices/system/cpu/possible", "0-1023")
    says(doctor(machine.host, "--lcores 1023", status=1), "FAIL", "cpu", "lcore 1023", "--lcores")


def test_hugepages_and_numa(machine):
    """A node that no machine has stands for one that is far from every CPU."""
    host = machine.host
    machine.write(f"{HUGEPAGES}/free_hugepages", "0")
    machine.write(f"{HUGEPAGES}/nr_hugepages", "100")
    says(doctor(host), "note", "hugepages", "only --pci", f"echo 356 .* {HUGEPAGES}/nr_hugepages")
    says(doctor(host, PCI, status=1), "FAIL", "hugepages", "0 MiB free")

    machine.write(f"{HUGEPAGES}/free_hugepages", "256")
    machine.write(f"{DEVICES}/{NIC}/numa_node", "999")
    machine.write(f"{DEVICES}/{NIC}/local_cpulist", "64-71")
    machine.write("/sys/devices/system/node/node0/meminfo", "Node 0 MemTotal: 1024 kB")
    machine.write("/sys/devices/system/node/node0/cpumap", "1")
    result = doctor(host, f"{PCI} --lcores 0", status=1)
    says(result, "FAIL", "hugepages", "on NUMA node 999", "node999/hugepages")
    says(result, "note", "numa", "node 999, but lcore 0 is on node 0", "--lcores from 64-71")


def test_the_iommu_and_the_bindings(machine):
    host = machine.host
    machine.add_nic(SIBLING, "ice")
    listing = doctor(host)
    says(listing, "ok", "iommu")
    says(listing, "ok", "nic", f"{NIC} is bound to vfio-pci: ready for --pci")
    says(listing, "ok", "nic", f"{SIBLING} is bound to ice: ready for --iface")
    bind = f"--bind vfio-pci {SIBLING}"
    says(doctor(host, PCI, status=1), "FAIL", "iommu", "shares group 7", bind)
    sibling = f"--pci {SIBLING} --ip 192.0.2.1/24"
    says(doctor(host, sibling, status=1), "FAIL", "nic", "not to DPDK", bind)
    says(doctor(host, "--pci 3c:00.0 --ip 192.0.2.1/24", status=1), "FAIL", "nic", "no PCI device")

    machine.path("/sys/class/iommu/dmar0").unlink()
    machine.path(f"{DEVICES}/{SIBLING}/iommu_group").unlink()
    says(doctor(host), "note", "iommu", "off", "intel_iommu=on")
    result = doctor(host, f"{sibling} --zero-copy on", status=1)
    says(result, "FAIL", "iommu", "off")
    says(result, "FAIL", "nic", fix="--bind uio_pci_generic")


def test_a_card_that_keeps_roce_for_itself(machine):
    machine.add_nic(NIC, "mlx5_core")
    assert "RoCE itself" not in doctor(machine.host, PCI, status=1).output
    machine.write(f"{DEVICES}/{NIC}/infiniband/mlx5_0/ports/1/gid_attrs/types/1", "RoCE v2")
    command = f"devlink dev param set pci/{NIC} name enable_roce value false.*reload pci/{NIC}"
    says(doctor(machine.host, PCI, status=1), "FAIL", "nic", "does RoCE itself", command)
    assert re.search(command, machine.host.start_uroce(f"serve {PCI}").wait(status=1).errors)


def test_a_card_is_not_taken_from_under_the_kernels_addresses(machine):
    machine.add_nic(NIC, "mlx5_core")
    machine.write(f"{DEVICES}/{NIC}/net/lo", "")
    refused = machine.host.start_uroce(f"serve {PCI}").wait(status=1)
    assert re.fullmatch(f"uroce: {NIC} is the kernel's lo, whose addresses.*\n", refused.errors)


def test_device_files_and_a_port_that_does_not_open(machine):
    says(doctor(machine.host, f"{PCI} --eal=--bogus", status=1), "FAIL", "port", "did not start")
    for file, module in ("/dev/vfio/7", "vfio-pci"), ("/dev/net/tun", "tun"):
        machine.path(file).unlink()
        says(doctor(machine.host, PCI, status=1), "FAIL", "capabilities", file, f"probe {module}")


@pytest.mark.parametrize("link", ["af_xdp"])
def test_capabilities(pair):
    host, user = pair.server, pair.unprivileged().server
    says(doctor(user, status=1), "FAIL", "capabilities", "CAP_NET_ADMIN", "serve --allow 65534")
    for dropped, text in ("net_raw", "CAP_NET_RAW"), ("sys_admin", "af_xdp.*CAP_SYS_ADMIN"):
        result = doctor(host, status=1, launcher=f"setpriv --bounding-set=-{dropped}")
        says(result, "FAIL", "capabilities", text)
    launcher = "prlimit --memlock=65536 setpriv --bounding-set=-ipc_lock"
    says(doctor(host, status=1, launcher=launcher), "FAIL", "capabilities", "", "ulimit -l 8192")

    holder = traffic.serve(host, "--allow 65534")
    says(doctor(user), "ok", "capabilities", f"pid {holder.pid} holds")
    holder.send_signal(signal.SIGSTOP)
    wait_until(lambda: ") T" in Path(f"/proc/{holder.pid}/stat").read_text(), "it to stop")
    apply(host, says(doctor(user, status=1), "FAIL", "stale state", "is stopped", "kill -CONT"))
    says(doctor(user), "ok", "stale state")


@pytest.mark.parametrize("link", ["af_xdp"])
def test_an_xdp_program_a_dead_link_and_a_small_mtu(pair):
    """The name of the interface needs quoting."""
    name = "a';b"
    host = replace(pair.server, options=("--iface", name, "--driver", "af_xdp"))
    host.ip(f"link set {INTERFACE} down", f"address flush dev {INTERFACE}")
    host.run_plain(["ip", "link", "set", INTERFACE, "name", name])
    traffic.attach_xdp(host, name, "other_filter")
    apply(host, says(doctor(host, status=1), "FAIL", "stale state", "XDP program", "xdp off"))

    host = replace(host, options=("--iface", name, "--driver", "af_packet"))
    result = doctor(host, status=1)
    apply(host, says(result, "FAIL", "port", "no link", " up"))
    apply(host, says(result, "note", "mtu", "2048 B", "mtu 4200"))
    wait_until(lambda: traffic.describe(host, f'"{name}"')["operstate"] == "UP", "a carrier")
    result = doctor(host)
    says(result, "ok", "mtu", "4096 B")
    says(result, "note", "port", "only a link-local", "ip address add")


def test_what_dead_programs_left(machine):
    host = machine.host
    host.ip(f"link add {INTERFACE} type veth")
    machine.write("/sys/class/infiniband/rxe0/ports/1/gid_attrs/ndevs/0", INTERFACE)
    result = doctor(replace(host, unprivileged=True), f"--iface {INTERFACE}", status=1)
    says(result, "note", "stale state", "rxe0 is on eth0", "rdma link delete rxe0")

    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.bind(str(host.folder / "memif"))
    machine.path("/dev/net/tun").unlink()
    memif = f"--vdev net_memif,socket={host.folder}/memif,socket-abstract=no --ip 192.0.2.1/24"
    apply(host, says(doctor(host, memif, status=1), "note", "stale state", "no memif server", "rm"))
    says(doctor(host, memif, status=1), "ok", "stale state")

    with machine.path("/dev/hugepages/rtemap_0").open("w") as page:
        fcntl.flock(page, fcntl.LOCK_SH)
        says(doctor(host), "ok", "stale state")
    apply(host, says(doctor(host), "note", "stale state", "hugepages are still taken", "rm"))
    says(doctor(host), "ok", "stale state")


@pytest.mark.sanitized
@pytest.mark.parametrize("link", ["udp", "af_packet"])
def test_the_path_to_a_peer(pair: Pair):
    holders = [traffic.serve(host) for host in (pair.server, pair.client)]
    pair.server.run_plain("sysctl net.ipv4.icmp_ratelimit=0 net.ipv6.icmp.ratelimit=0")
    result = doctor(pair.client, pair.server.address)
    says(result, "ok", "route", f"from {pair.client.address} on {INTERFACE}")
    says(result, "ok", "neighbour")
    says(result, "ok", "path mtu", "4096 B")
    says(result, "ok", "roce", "both ways")
    says(result, "note", "transfer", "takes none", "doctor --listen")

    listener = pair.server.start_uroce("doctor --listen")
    listener.wait_for_output("waiting for a peer")
    result = doctor(pair.client, pair.server.address6)
    says(result, "ok", "path mtu", "4096 B")
    says(result, "ok", "transfer", f"{pair.server.address6}: .*every byte right")
    says(listener.wait(), "ok", "listen", f"{pair.client.address6} has come")
    # On the UDP link, the doctor has sockets of its own.
    assert (holders[1].stop().counters["forwarded_pkts"] >= 2 * 256) == (pair.link != "udp")


def test_a_peer_that_nothing_leads_to(host):
    says(doctor(host, "192.0.2.9", status=1), "FAIL", "route", "nothing leads", "--iface")


@pytest.mark.full
@pytest.mark.parametrize("link", ["af_packet"])
def test_a_broken_path(pair: Pair):
    """Each of these takes seconds of silence to find."""
    peer = pair.server.address
    says(doctor(pair.client, "192.0.2.9", status=1), "FAIL", "neighbour", "does not answer")
    says(doctor(pair.client, peer, status=1), "FAIL", "roce", "does not answer", "4791")
    pair.server.ip(f"link set {INTERFACE} mtu 1500")
    result = doctor(pair.client, peer, status=1)
    says(
        result, "FAIL", "path mtu", "4096 B are lost.*1024 B come", "to 4192, or lower ours to 1500"
    )

    pair.server.run_plain(
        [
            "nft",
            "table ip t { chain c { type filter hook input priority 0; udp dport 33434 drop; }; }",
        ]
    )
    pair.server.start_uroce(["doctor", *pair.server.options, "--listen"]).wait_for_output("waiting")
    pair.server.ip(f"link set {INTERFACE} mtu 4200")
    pair.client.run_plain(f"tc qdisc add dev {INTERFACE} root tbf rate 1gbit burst 2k limit 1m")
    result = doctor(pair.client, peer, status=1)
    says(result, "note", "path mtu", "unknown", "ping -M do")
    says(result, "FAIL", "transfer", "did not arrive", "uroce stat")
