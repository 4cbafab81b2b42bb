# SPDX-License-Identifier: BSD-3-Clause
"""The neighbour table, against the kernel's ARP."""

import json
from dataclasses import replace

import pytest

from lab import perftest, traffic
from lab.network import INTERFACE

pytestmark = pytest.mark.parametrize("link", ["udp", "af_packet"])
NEW_MAC = "02:00:00:00:00:99"


def listed(host):
    rows = json.loads(host.start_uroce("neigh --json").wait().output)
    return {row["address"]: row for row in rows}


@pytest.mark.sanitized
def test_flushes_and_a_changed_mac_do_not_break_a_connection(pair):
    _, client = traffic.start_stream(pair)
    pair.server.ip(f"link set {INTERFACE} address {NEW_MAC}")
    for _ in range(2):
        pair.client.ip(f"neigh del {pair.server.address} dev {INTERFACE}")
        client.wait_for(lambda: NEW_MAC in pair.client.run_plain("ip neigh").output, "the new MAC")
        traffic.wait_for_count(pair.client, client, "neighbour_changes")
        traffic.wait_for_flow(pair.client, client)
    counters = traffic.counters_now(pair.client, client)
    assert counters["neighbour_lookups"] == counters["neighbour_changes"] == 1


def test_a_connection_follows_a_new_route(pair):
    """The gateway's MAC is a group address, which the server's filter lets in too."""
    _, client = traffic.start_stream(pair)
    pair.client.ip(f"neigh add 192.0.2.9 lladdr 03:00:00:00:00:09 dev {INTERFACE}")
    for changes, verb in enumerate(["add", "del"], start=1):
        pair.client.ip(f"route {verb} {pair.server.address} via 192.0.2.9")
        traffic.wait_for_count(pair.client, client, "neighbour_changes", changes)
        traffic.wait_for_flow(pair.client, client)


def test_neigh_lists_what_a_port_in_use_knows(pair):
    mac = traffic.describe(pair.server)["address"]
    pair.client.ip(f"neigh add {pair.server.address} lladdr {mac} dev {INTERFACE}")
    assert listed(pair.client) == {}
    traffic.serve(pair.client)
    # Nothing but RoCE uses IPv6 here, and the guest cannot make the kernel ask.
    guest = replace(pair, client=replace(pair.client, options=()))
    for gid in 1, 2:
        perftest.run(guest, f"ib_send_lat -n 5 -x {gid}")
    rows = listed(pair.client)
    assert rows[pair.server.address6]["mac"] == mac
    assert rows[pair.server.address] == {
        "address": pair.server.address,
        "mac": mac,
        "interface": INTERFACE,
        "state": "permanent",
    }
    assert mac in pair.client.start_uroce("neigh").wait().output
