# SPDX-License-Identifier: BSD-3-Clause
"""The kernel's VLAN interfaces, in a guest because the machine's own kernel may have none."""

from dataclasses import replace
from functools import partial

import pytest

from lab import services, tshark
from lab.guest.segment import make_segment
from lab.network import INTERFACE, Lab

TIMEOUT = 180
TOS = 106  # which has priority 2
VLAN = f"{INTERFACE}.100"
NEAR, FAR = "198.51.100.1", "198.51.100.2"


@pytest.mark.full
def test_the_kernels_egress_map_reaches_the_wire(lab: Lab) -> None:
    """In the last case the guest is passive, and its own map would give the TOS another SL."""
    segment = make_segment(lab, ["virtio-net-pci"])
    segment.guest.ip(
        f"link set {INTERFACE} up",
        f"link add link {INTERFACE} name {VLAN} up type vlan id 100 egress-qos-map 2:3 1:5",
        f"address add {FAR}/24 dev {VLAN}",
    )
    # The module binds the port as it loads, with or without a device.
    refused = segment.guest.start_uroce(f"serve --iface {VLAN} --driver udp")
    assert "taken, by Soft-RoCE" in refused.wait(TIMEOUT, status=1).errors
    segment.guest.run_plain("rmmod rdma_rxe")

    port = f"--vdev net_af_packet0,iface={INTERFACE} --vlan 100 --ip {NEAR}/24"
    for driver, guest_asks, sl in ("af_packet", True, 3), ("udp", True, 3), ("udp", False, 5):
        capture = lab.folder / f"{driver}-{sl}.pcapng"
        guest = segment.guest.with_options(f"--iface {VLAN} --driver {driver}")
        host = replace(segment.host, options=()).with_options([*port.split(), "--capture", capture])
        host = host.with_options("--priority-map 2:5")
        active, passive, address = (guest, host, NEAR) if guest_asks else (host, guest, FAR)

        server = passive.start("ucmatose -C 1")
        server.wait_for(partial(services.claims, passive), "it listened", TIMEOUT)
        active.run(f"ucmatose -C 1 -t {TOS} -s {address}", timeout=TIMEOUT)
        server.wait(TIMEOUT)
        fields = "ip.src", "ip.dsfield", "vlan.id", "vlan.priority"
        seen = set(tshark.fields(capture, "infiniband", *fields))
        assert seen == {(address, hex(TOS), "100", str(sl)) for address in (NEAR, FAR)}
