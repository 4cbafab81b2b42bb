# SPDX-License-Identifier: BSD-3-Clause
"""A guest and a host on one Ethernet segment, which can be made to lose packets."""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

from lab.guest.machine import Guest, boot
from lab.host import Host
from lab.network import ADDRESSES, INTERFACE, Lab, add_veth, configure, wait_for_carrier
from lab.process import words

DROP_RULES = """
table netdev {table} {{
    counter dropped {{}}
    chain ports {{
        type filter hook ingress devices = {{ {ports} }} priority 0
        {spared}
        udp dport 4791 {match} counter name dropped drop
    }}
}}
"""
# Fields by their place in bits from the UDP header: the BTH's opcode, and a MAD's attribute.
OPCODE = "@th,64,8"
CM_MESSAGE = f"{OPCODE} 0x64 @th,104,24 1 @th,352,16"
ACKS = f"{OPCODE} 0x11"
CM_REJECTS = f"{CM_MESSAGE} 0x12"
CM_GOODBYES = f"{CM_MESSAGE} {{ 0x15, 0x16 }}"

_tables = itertools.count()


@dataclass(frozen=True)
class Segment:
    switch: Host
    host: Host  # on the stack, through its kernel interface
    guest: Guest
    ports: Sequence[str]

    @contextmanager
    def dropping(self, match: str, sparing: Sequence[str] = ()) -> Iterator[Callable[[], int]]:
        """Drops the RoCE packets that match, in both directions. Gives a way to count them."""
        table = f"drops{next(_tables)}"

        def dropped() -> int:
            listing = self.switch.run_plain(f"nft --json list counter netdev {table} dropped")
            return int(json.loads(listing.output)["nftables"][-1]["counter"]["packets"])

        spared = "\n".join(f"udp dport 4791 {packets} accept" for packets in sparing)
        ports = ", ".join(self.ports)
        rules = DROP_RULES.format(table=table, ports=ports, spared=spared, match=match)
        self.switch.run_plain(["nft", rules])
        try:
            yield dropped
        finally:
            self.switch.run_plain(f"nft delete table netdev {table}")

    def losing(
        self, percent: int, sparing: Sequence[str] = ()
    ) -> AbstractContextManager[Callable[[], int]]:
        return self.dropping(f"numgen random mod 100 < {percent}", sparing)


def make_segment(
    lab: Lab, cards: Sequence[str], hardware: str = "", driver: str = "af_xdp"
) -> Segment:
    """Each card is a device of QEMU's, with its properties. The guest has configured none."""
    switch, host = lab.host(), lab.host(*ADDRESSES[0])
    taps = [f"tap{number}" for number in range(len(cards))]
    ports = ["near", *taps]
    add_veth(switch, host, ("near", INTERFACE))
    switch.ip(
        "link add bridge type bridge mcast_snooping 0",
        *(f"tuntap add {tap} mode tap" for tap in taps),
        *(f"link set {port} master bridge up" for port in ports),
        "link set bridge up",
    )
    # A real wire carries finished checksums and whole segments.
    host.run_plain(f"ethtool --offload {INTERFACE} tx off")
    configure(host)
    wait_for_carrier(host)

    arguments = words(hardware)
    for tap, card in zip(taps, cards, strict=True):
        arguments += ["-netdev", f"tap,id={tap},ifname={tap},script=no,downscript=no,vnet_hdr=off"]
        arguments += ["-device", f"{card},netdev={tap},romfile="]
    guest = boot(switch, ADDRESSES[1], arguments)
    return Segment(
        switch, host.with_options(["--iface", INTERFACE, "--driver", driver]), guest, ports
    )


def make_rxe_segment(lab: Lab, hardware: str = "", driver: str = "af_xdp") -> Segment:
    """The guest has Linux's Soft-RoCE on its interface."""
    segment = make_segment(lab, ["virtio-net-pci"], hardware, driver)
    configure(segment.guest)
    segment.guest.run_plain(f"rdma link add rxe0 type rxe netdev {INTERFACE}")
    return replace(segment, guest=replace(segment.guest, native=True))
