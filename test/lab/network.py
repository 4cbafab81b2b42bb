# SPDX-License-Identifier: BSD-3-Clause
"""Makes hosts, joins them by each kind of link, and takes it all down again."""

import itertools
import os
import re
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from lab.host import Host, Namespace
from lab.process import TIMEOUT, Command, Process, new_folder, wait_until

# "shm" is the default link.
LINKS = ("shm", "udp", "af_packet", "af_xdp", "memif")
INTERFACE = "eth0"
# Reserved for documentation, so they are nobody's.
ADDRESSES = (("192.0.2.1", "2001:db8::1"), ("192.0.2.2", "2001:db8::2"))
# Room for a RoCE MTU of 4096; af_xdp carries 2048 at most.
MTUS = {"udp": 4200, "af_packet": 4200, "af_xdp": 2200}

CRASHES = (-signal.SIGABRT, -signal.SIGBUS, -signal.SIGFPE, -signal.SIGILL, -signal.SIGSEGV)
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING): \w+Sanitizer: |: runtime error: ")

# When the ends of a veth have the same index, the kernel takes a second to report its carrier.
_indexes = itertools.count(100, 100)


@dataclass(frozen=True)
class Pair:
    """Two ends of a link. On the default link they are one host."""

    link: str
    server: Host
    client: Host

    def with_options(self, options: Command) -> "Pair":
        return Pair(self.link, self.server.with_options(options), self.client.with_options(options))

    def unprivileged(self) -> "Pair":
        server, client = (replace(host, unprivileged=True) for host in (self.server, self.client))
        return Pair(self.link, server, client)

    def native(self) -> "Pair":
        """The same hosts without the stack."""
        server, client = (replace(host, native=True) for host in (self.server, self.client))
        return Pair(self.link, server, client)

    def pinned(self) -> "Pair":
        """One core a side."""
        first, *others = map(str, sorted(os.sched_getaffinity(0)))
        client = replace(self.client, cpus=others[0] if others else first)
        return Pair(self.link, replace(self.server, cpus=first), client)

    def run(
        self, server: Command, client: Command, port: int, timeout: float = TIMEOUT
    ) -> tuple[Process, Process]:
        """Runs both on the stack, the client once TCP `port` listens, and demands success."""
        serving = self.server.start(server).wait_for_port(port, timeout)
        asking = self.client.start(client).wait(timeout)
        return serving.wait(timeout), asking


def configure(host: Host, interface: str = INTERFACE) -> None:
    """Gives an interface the host's addresses, and brings it up."""
    host.ip(
        f"address add {host.address}/24 dev {interface}",
        f"address add {host.address6}/64 dev {interface} nodad",
        f"link set {interface} up",
    )


def wait_for_carrier(host: Host, interface: str = INTERFACE) -> None:
    """The kernel takes a moment to notice that both ends of a veth are up."""
    state = Path(f"/proc/{host.namespace.pid}/root/sys/class/net/{interface}/operstate")
    wait_until(lambda: state.read_text().strip() == "up", f"a carrier on {interface}")


def add_veth(
    near: Host, far: Host, names: tuple[str, str] = (INTERFACE, INTERFACE), mtu: int = 1500
) -> None:
    """Both ends are left down, with no address."""
    near.ip(
        f"link add {names[0]} index {next(_indexes)} mtu {mtu} type veth "
        f"peer name {names[1]} index {next(_indexes)} mtu {mtu} netns {far.namespace.pid}"
    )


class Lab:
    """Use it in a `with` statement."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="uroce-lab-")
        self._namespaces: list[Namespace] = []
        self.folder = Path(self._folder.name)
        self.folder.chmod(0o1777)

    def __enter__(self) -> "Lab":
        return self

    def __exit__(self, *_: object) -> None:
        for namespace in self._namespaces:
            namespace.close()
        self._folder.cleanup()

    def _processes(self) -> list[Process]:
        return [process for namespace in self._namespaces for process in namespace.processes]

    @contextmanager
    def episode(self) -> Iterator[None]:
        """Ends the programs that start within it, and prints what the last of them said.

        It fails for a sanitizer's report, and for a crash that no wait() has looked at: a test
        never sees the status of a server that it leaves running.
        """
        earlier = set(self._processes())
        try:
            yield
        finally:
            started = [process for process in self._processes() if process not in earlier]
            # A program that was run over and over was a probe, and its last run is enough.
            for process in list({process.name: process for process in started}.values())[-40:]:
                if process.status != 0 or process.output or process.errors:
                    print(process.transcript())
            for process in started:
                process.kill()
        for process in started:
            if SANITIZER_REPORT.search(process.errors):
                raise process.failure("drew a sanitizer's report")
            if process.status in CRASHES and not process.waited_for:
                raise process.failure("crashed")

    def host(self, address: str = "127.0.0.1", address6: str = "::1") -> Host:
        """A host with only its loopback interface. The addresses are for configure()."""
        self._namespaces.append(Namespace(self.folder))
        return Host(self._namespaces[-1], address, address6)

    def pair(self, link: str) -> Pair:
        server = self.host(*ADDRESSES[0])
        if link == "shm":
            add_veth(server, server, (INTERFACE, "stub"))
            server.ip("link set stub addrgenmode none", "link set stub up")
            configure(server)
            wait_for_carrier(server)
            return Pair(link, server, server)
        client = self.host(*ADDRESSES[1])
        if link == "memif":
            socket = new_folder(self.folder) / "memif"
            return Pair(
                link, _on_memif(server, "server", socket), _on_memif(client, "client", socket)
            )
        add_veth(server, client, mtu=MTUS[link])
        for step in configure, wait_for_carrier:
            step(server)
            step(client)
        return Pair(link, server, client).with_options(["--iface", INTERFACE, "--driver", link])


def add_rules(host: Host, hook: str, rules: str, kind: str = "filter") -> None:
    """Adds a chain of nftables rules at a hook, such as `input`."""
    chain = f"chain {hook} {{ type {kind} hook {hook} priority 0; {rules}; }}"
    replace(host, unprivileged=False).run_plain(["nft", f"table inet lab {{ {chain}; }}"])


def _on_memif(host: Host, role: str, socket: Path) -> Host:
    device = f"net_memif,role={role},socket={socket},socket-abstract=no"
    return host.with_options(
        ["--vdev", device, "--ip", f"{host.address}/24", "--ip", f"{host.address6}/64"]
    )
