# SPDX-License-Identifier: BSD-3-Clause
"""Long-running RoCE traffic, served ports, and what the kernel says of an interface."""

import json
from pathlib import Path
from typing import Any

from lab import product
from lab.host import Host
from lab.network import INTERFACE, Pair
from lab.process import Command, Process, words


def serve(host: Host, options: Command = ()) -> Process:
    """Holds the host's port, and returns once others can use it."""
    server = host.start_uroce(
        ["serve", *host.options, *words(options)], product.sanitizer_environment()
    )
    server.wait_for_output("^serving ")
    return server


def counters_now(host: Host, process: Process) -> dict[str, int]:
    """Those of a process that still runs."""
    [report] = json.loads(host.start_uroce(f"stat --json {process.pid}").wait().output)
    return dict(report["counters"])


def wait_for_count(host: Host, process: Process, counter: str, least: int = 1) -> None:
    process.wait_for(lambda: counters_now(host, process)[counter] >= least, f"{least} {counter}")


def wait_for_flow(host: Host, process: Process) -> None:
    """Until a stream's client has had more answers than could have been on their way."""
    wait_for_count(host, process, "rcvd_pkts", counters_now(host, process)["rcvd_pkts"] + 100)


def start_stream(pair: Pair, port: int = 18515) -> tuple[Process, Process]:
    """Starts RDMA READs that outlast the test, with a timeout that no busy machine uses up."""
    command = f"stdbuf -oL ib_read_bw -F -s 8192 -t 4 -D 600 -u 18 -p {port}"
    server = pair.server.start(command).wait_for_port(port)
    client = pair.client.start(f"{command} {pair.server.address}")
    client.wait_for_output("#bytes")
    wait_for_flow(pair.client, client)
    return server, client


def describe(host: Host, interface: str = INTERFACE) -> Any:
    """What `ip -json link show` says."""
    return json.loads(host.run_plain(f"ip -json link show {interface}").output)[0]


def _statistic(host: Host, interface: str, name: str) -> int:
    root = Path(f"/proc/{host.namespace.pid}/root")
    return int((root / f"sys/class/net/{interface}/statistics/{name}").read_text())


def frames_sent(host: Host, interface: str = INTERFACE) -> int:
    """A veth passes a train of the UDP link whole, and counts it as one."""
    return _statistic(host, interface, "tx_packets")


def bytes_sent(host: Host, interface: str = INTERFACE) -> int:
    return _statistic(host, interface, "tx_bytes")


def watch_events(host: Host) -> Process:
    """Starts a program that prints asynchronous events, and returns once it has the device."""
    watch = host.start("stdbuf -oL ibv_asyncwatch")
    watch.wait_for_output("async event FD")
    return watch


def attach_xdp(host: Host, interface: str, name: str) -> None:
    """Leaves uroce's XDP program on the interface, under any name that is as long as its own."""
    code = (product.BUILD / "drivers/ethdev/filter.o").read_bytes()
    program = host.folder / "filter.o"
    program.write_bytes(code.replace(b"uroce_filter", name.encode()))
    host.run_plain(["ip", "link", "set", interface, "xdp", "object", program, "section", "xdp"])
