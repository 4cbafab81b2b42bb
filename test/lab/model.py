# SPDX-License-Identifier: BSD-3-Clause
"""Hosts whose port is the model NIC: see test/drivers/ethdev/model/model.h."""

from collections.abc import Sequence
from pathlib import Path

from lab import product
from lab.host import Host
from lab.network import ADDRESSES, Lab, Pair
from lab.process import Process, new_folder

DRIVER = product.BUILD / "test/drivers/ethdev/librte_net_model.so"
# Stepping an lcore is slow in a virtual machine.
LOAD_SECONDS = 120


def install(host: Host) -> Path:
    """Each host has a folder of DPDK drivers to itself. DPDK loads none from below /tmp."""
    [drivers] = Path("/usr/lib").glob("*/dpdk/pmds-*")
    installed = drivers / f"{DRIVER.name}.0.0"
    host.run_plain(["cp", DRIVER, installed])
    return installed


def modelled(lab: Lab, habits: str, end: int = 0) -> Host:
    host = lab.host(*ADDRESSES[end])
    install(host)
    device = ",".join(filter(None, ["net_model", f"end={end}", habits]))
    return host.with_options(["--vdev", device, "--ip", f"{host.address}/24"])


def wired(lab: Lab, server_habits: str = "", client_habits: str = "") -> Pair:
    """Two of them, joined by a wire."""
    wire = f"wire={new_folder(lab.folder) / 'wire'}"
    server, client = (
        modelled(lab, f"{wire},{habits}".rstrip(","), end)
        for end, habits in enumerate((server_habits, client_habits))
    )
    return Pair("model", server, client)


def load(host: Host, lcores: str, arguments: str, observer: Sequence[str] = ()) -> Process:
    """Runs bench_lcore against the model card, which is at the far end of a host with no wire."""
    program = product.BUILD / "bench/lcore/bench_lcore"
    # Whoever sends the kernel's own frames gives the queue pairs a turn, in place of the lcore.
    host.run_plain("sysctl -qw net.ipv6.conf.default.disable_ipv6=1")
    command = [*observer, str(program), *arguments.split()]
    return host.run(command, ["--mtu", "4200", "--lcores", lcores], LOAD_SECONDS)
