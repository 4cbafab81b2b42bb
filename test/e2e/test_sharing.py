# SPDX-License-Identifier: BSD-3-Clause
"""One port, many processes: borrowing, taking over, forks and other users."""

import re
import signal
from dataclasses import replace

import pytest

from lab import perftest, pingpong, traffic
from lab.network import Pair
from lab.process import wait_until

FORKER = """
import os, sys
import pyverbs.enums as e
from pyverbs.addr import AH, AHAttr, GID, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, SendWR
Context(name="uroce0").query_port(1)
os.setuid(65534)
if not os.fork():
    context = Context(name="uroce0")
    pd, cq = PD(context), CQ(context, 4)
    qp = QP(pd, QPInitAttr(qp_type=e.IBV_QPT_UD, scq=cq, rcq=cq, cap=QPCap()), QPAttr())
    route = GlobalRoute(dgid=GID("0000:0000:0000:0000:0000:ffff:c000:0201"), sgid_index=1)
    handle = AH(pd, attr=AHAttr(gr=route, is_global=1))
    region = MR(pd, 8, 0)
    request = SendWR(num_sge=1, sg=[SGE(region.buf, 8, region.lkey)])
    request.set_wr_ud(handle, 0x2345, 1)
    qp.post_send(request)
    while not cq.poll()[0]:
        pass
    sys.exit()
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
IMPOSTOR = """
import sys
from pyverbs.cm_enums import RDMA_PS_TCP
from pyverbs.cmid import CMID, AddrInfo, ConnParam
peer = AddrInfo(dst="192.0.2.1", dst_service="7471", port_space=RDMA_PS_TCP)
CMID(creator=peer).connect(ConnParam(qp_num=int(sys.argv[1], 16)))
"""


def guests(pair: Pair) -> Pair:
    """Unprivileged programs that name no port."""
    server, client = (replace(host, options=()) for host in (pair.server, pair.client))
    return Pair(pair.link, server, client).unprivileged()


@pytest.mark.parametrize(
    "link", ["udp", "af_packet", pytest.param("af_xdp", marks=pytest.mark.full)]
)
def test_eight_processes_talk_to_eight_and_to_each_other(pair):
    """No daemon: with DPDK, whichever comes first holds the port, and hands it on as it ends."""
    command = "ib_send_bw -F -b -x 1 -s 16384 -n 200 -u 18 -p {port} {peer}"
    # Eight connections cross the wire, and four more stay within each host.
    plan = [(pair.server, pair.client)] * 8 + [(pair.server,) * 2, (pair.client,) * 2] * 4
    servers = [
        near.start(command.format(port=18600 + i, peer="")) for i, (near, _) in enumerate(plan)
    ]
    for i, server in enumerate(servers):
        server.wait_for_port(18600 + i, timeout=60)
    clients = [
        far.start(command.format(port=18600 + i, peer=near.address))
        for i, (near, far) in enumerate(plan)
    ]
    for process in clients + servers:
        assert perftest.read_table(process.wait(timeout=90).output)
    assert traffic.bytes_sent(pair.client) >= 8 * 200 * 16384


@pytest.mark.parametrize("link", ["af_packet", "af_xdp"])
def test_a_borrower_takes_over_from_a_killed_holder(pair):
    holder = traffic.watch_events(pair.server)
    heirs = [traffic.watch_events(pair.server)]
    server, client = traffic.start_stream(pair)
    heirs.append(server)
    holder.stop(signal.SIGKILL)
    traffic.wait_for_flow(pair.client, client)

    def takeovers() -> int:
        return sum(traffic.counters_now(pair.server, heir)["uplink_takeovers"] for heir in heirs)

    assert wait_until(takeovers, "a takeover") == 1
    # There is a port event only if the heir took more than a second.
    events = heirs[0]
    events.wait_for(lambda: events.output.count("_ERR") == events.output.count("_ACTIVE"), "a port")


@pytest.mark.sanitized
@pytest.mark.parametrize("link", ["udp", "af_packet", "memif"])
def test_other_users_run_on_a_served_port(pair):
    holder = traffic.serve(pair.server, "--allow nobody")
    traffic.serve(pair.client, "--allow @nogroup")
    users = guests(pair)
    result = perftest.run(users, "ib_send_bw -b -s 1048576 -n 50 -u 18")
    assert result.server.counters["out_of_sequence"] == 0
    # Root and a user, on one host; and the connection manager, whose directory they share.
    pingpong.run(Pair(pair.link, pair.server, users.server), "ibv_rc_pingpong -c -n 50")
    server = users.server.start("stdbuf -oL rping -s -d -V -C 5")
    server.wait_for_output("rdma_listen")
    users.client.run(f"rping -c -V -C 5 -a {pair.server.address}")
    pingpong.run(users, "ibv_ud_pingpong -n 5 -s 512")
    assert holder.stop().counters["impostor_drops"] == 0


@pytest.mark.parametrize("link", ["udp", "af_packet"])
def test_a_user_cannot_offer_another_users_queue_pair(pair):
    traffic.serve(pair.server)
    holder = traffic.serve(pair.client, "--allow nobody")
    victim = pair.client.start("stdbuf -oL ibv_rc_pingpong -g 1")
    qpn = victim.wait_for_output("QPN (0x[0-9a-f]+)")[1]
    guests(pair).client.start(["/usr/bin/python3", "-c", IMPOSTOR, qpn])
    traffic.wait_for_count(pair.client, holder, "impostor_drops")
    assert traffic.counters_now(pair.client, holder)["forwarded_pkts"] == 0


@pytest.mark.parametrize("link", ["af_packet"])
def test_a_user_who_is_not_named_is_told_what_to_ask_for(pair):
    user = pair.unprivileged().server
    refused = user.start("ibv_devinfo").wait(status=None)
    assert re.match(
        "uroce: opening eth0 takes CAP_NET_ADMIN and CAP_NET_RAW.*drop --driver.*serve",
        refused.errors,
    )

    holder = traffic.serve(pair.server, "--allow 4321")
    refused = user.start("ibv_devinfo").wait(status=None)
    assert re.match(f"uroce: eth0 is held by pid {holder.pid}.*--allow", refused.errors)
    listing = guests(pair).server.run("ibv_devinfo -v").output
    assert pingpong.find_gid(listing, "127.0.0.1") == 0

    second = pair.server.start_uroce(["serve", *pair.server.options]).wait(status=1)
    assert "held by another process" in second.errors


@pytest.mark.parametrize("link", ["udp", "af_packet", "memif"])
def test_guests_get_port_events_when_serve_is_killed_and_comes_back(pair):
    holder = traffic.serve(pair.server, "--allow nobody")
    watch = traffic.watch_events(guests(pair).server)
    holder.kill()  # and its standby
    watch.wait_for_output("PORT_ERR")
    traffic.serve(pair.server, "--allow nobody")
    watch.wait_for_output("PORT_ACTIVE")


@pytest.mark.parametrize("link", ["af_packet"])
def test_a_child_without_privilege_sends_through_its_parent(pair):
    receiver = traffic.serve(pair.server)
    before = traffic.frames_sent(pair.client)
    forker = pair.client.run(["/usr/bin/python3", "-c", FORKER])
    assert forker.counters["forwarded_pkts"] == 1
    wait_until(lambda: traffic.frames_sent(pair.client) > before, "a frame")
    assert receiver.stop().counters["rx_bad_qpn"] == 1
