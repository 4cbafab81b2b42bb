# SPDX-License-Identifier: BSD-3-Clause
"""Every process has the same GID table, whenever it started."""

import signal
import sys
from dataclasses import replace

import pytest

from lab import traffic
from lab.host import Host
from lab.network import INTERFACE, Pair
from lab.process import Process

# Prints the table whenever it has changed: each IPv4 address by its last byte, and `-` for a hole.
WATCHER = """
import time
from pyverbs.device import Context
context, last = Context(name="uroce0"), None
while True:
    table = {entry.gid_index: entry.gid_str() for entry in context.query_gid_table(32)}
    names = {index: int(gid[-2:], 16) if ":ffff:" in gid else "v6" for index, gid in table.items()}
    line = " ".join(str(names.get(index, "-")) for index in range(max(names) + 1))
    if line != last:
        print(last := line, flush=True)
    time.sleep(0.01)
"""


def watch(host: Host) -> Process:
    watcher = host.start([sys.executable, "-c", WATCHER])
    watcher.wait_for_output("\n")
    return watcher


def table_of(watcher: Process) -> str:
    return watcher.output.splitlines()[-1]


@pytest.mark.parametrize(
    ("link", "served"), [("shm", False), ("udp", False), ("af_packet", False), ("af_xdp", True)]
)
def test_old_and_new_processes_number_addresses_alike(pair: Pair, served: bool) -> None:
    host = newcomer = pair.server
    if served:
        traffic.serve(host, "--allow nobody")
        newcomer = replace(host, options=(), unprivileged=True)
    old, stopped = watch(host), watch(host)
    first = table_of(old)

    def change(*commands: str, gives: str) -> None:
        host.ip(*(f"address {command}/32 dev {INTERFACE}" for command in commands))
        old.wait_for(lambda: table_of(old) == f"{first} {gives}", f"a table that ends in {gives}")

    stopped.send_signal(signal.SIGSTOP)
    change("add 192.0.2.10", "add 192.0.2.11", "add 192.0.2.12", gives="10 11 12")
    change("delete 192.0.2.10", "delete 192.0.2.11", gives="- - 12")
    change("add 192.0.2.11", gives="11 - 12")
    assert table_of(watch(newcomer)) == table_of(old)
    stopped.send_signal(signal.SIGCONT)
    stopped.wait_for(lambda: table_of(stopped) == table_of(old), "the same table")
