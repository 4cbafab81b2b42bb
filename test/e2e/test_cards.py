# SPDX-License-Identifier: BSD-3-Clause
"""The stack on a model NIC, with each habit of real ones; and beside other users of DPDK."""

import re
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from lab import model, perftest, pingpong, product, services, traffic
from lab.host import Host
from lab.network import INTERFACE, Lab, Pair
from lab.process import wait_until

PROGRAMS = product.BUILD / "test/drivers/ethdev"
# Each side sends 6,400 packets, with a timeout that outlasts a reset.
STREAM = "ib_send_bw -b -q 4 -s 16384 -n 100 -u 19"


def wire(lab: Lab, server: str, client: str, options: str = "") -> Pair:
    return model.wired(lab, server, client).with_options(options)


@pytest.mark.parametrize(
    ("habits", "options", "counter"),
    [
        ("fill=2", "", ""),
        ("hoard=8192", "", "port_no_buffers"),
        ("no_padding=1", "", ""),
        ("vlan_filter=1", "--vlan 100", ""),
        ("mtu=1460", "", ""),
        ("mtu=1460", "--mtu 1460", ""),
        ("link_ms=300", "", ""),
        ("hang_at=3000", "", "port_resets"),
        pytest.param(
            "reset_at=3000,vlan_filter=1", "--vlan 100", "port_resets", marks=pytest.mark.sanitized
        ),
    ],
)
def test_a_stream_survives_a_habit(lab: Lab, habits: str, options: str, counter: str) -> None:
    result = perftest.run(wire(lab, habits, habits, options), STREAM)
    for end in result.server, result.client:
        assert end.counters["rx_icrc_encapsulated"] == 0
        for name in "port_resets", "port_no_buffers":
            assert bool(end.counters[name]) == (name == counter)


@pytest.mark.threads
def test_lcores_come_through_a_reset_that_fails_at_first(lab: Lab) -> None:
    pair = wire(lab, "reset_at=3000,reset_faults=1,hoard=512", "")
    pair = replace(pair, server=pair.server.with_options("--lcores 0,1"))
    server = perftest.run(pair, STREAM).server
    assert server.counters["port_resets"] == 1
    assert re.search("the port needs a reset.*Input/output error", server.errors)


def test_a_sender_that_outruns_the_port_gets_everything_through(lab: Lab) -> None:
    pair = wire(lab, "ring=64,pace_ns=5000", "", "--recovery go-back-n")
    server = perftest.run(pair, "ib_send_bw -s 65536 -n 100 -u 16").server
    assert server.counters["port_rx_missed"] > 0


@pytest.mark.parametrize("habits", ["gbps=400", "gbps=400,no_dcqcn=1"])
def test_a_card_that_outruns_the_lcore_is_told_to_slow_down(lab: Lab, habits: str) -> None:
    counters = model.load(model.modelled(lab, habits), "0", "written 4096 65536 2000 1").counters
    assert counters["np_cnp_sent"] > 0
    assert counters["port_rx_missed"] or counters["out_of_sequence"] or "no_dcqcn" not in habits


@pytest.mark.parametrize(
    "load", [pytest.param("write", marks=pytest.mark.threads), "read", "written", "read-from"]
)
def test_queue_pairs_go_to_the_lcore_that_a_card_picks(lab: Lab, load: str) -> None:
    """The card's source ports put each of them on the wrong one at first."""
    counters = model.load(model.modelled(lab, ""), "0,1", f"{load} 1024 16384 500 4").counters
    assert counters["qps_moved"] == 4
    assert counters["forwarded_pkts"] < counters["rcvd_pkts"] / 100
    assert counters["out_of_sequence"] == counters["implied_nak_seq_err"] == 0


@pytest.mark.threads
@pytest.mark.sanitized
def test_busy_queue_pairs_follow_their_flows(lab: Lab) -> None:
    """A timed run ends with sends under way, so the server's queue pairs must outlast it."""
    pair = wire(lab, "", "rehash_at=20000")
    command = f"ib_send_bw -b -q 4 -s 4096 -D 2 -u 19 {perftest.COMMON}"
    server = pair.server.start(f"{command} --wait_destroy=600", "--lcores 0,1")
    server.wait_for_port(perftest.PORT)
    pair.client.run(f"{command} {pair.server.address}")
    counters = traffic.counters_now(pair.server, server)
    assert counters["qps_moved"] > 0
    assert counters["rx_bad_qpn"] == 0

    def ends_its_sleep() -> bool:
        server.send_signal(signal.SIGALRM)
        return server.status is not None

    wait_until(ends_its_sleep, "the server's end")
    server.wait()


@pytest.mark.parametrize("load", ["write", "written", "read-from"])
def test_an_lcore_makes_no_system_call_and_allocates_nothing(lab: Lab, load: str) -> None:
    """Only one that has been preempted, as it will be here, yields when idle."""
    host, trace = model.modelled(lab, ""), lab.folder / "trace"
    counter = f"LD_PRELOAD={product.BUILD}/test/cost/allocations.so:$LD_PRELOAD"
    strace = f"strace -f --seccomp-bpf -e trace=!sched_yield -o {trace}"
    observer = [*strace.split(), "sh", "-c", f'{counter} exec "$@"', "sh"]

    def costs(messages: int) -> tuple[int, int]:
        errors = model.load(host, "0", f"{load} 1024 16384 {messages} 2", observer).errors
        calls = trace.read_text()
        [lcore] = re.findall(r'^(\d+) +prctl\(PR_SET_NAME, "uroce-lcore"', calls, re.MULTILINE)
        [allocations] = re.findall(r"(\d+) allocations", errors)
        return len(re.findall(rf"^{lcore} +\w+\(", calls, re.MULTILINE)), int(allocations)

    # The second run has 9,000 more bursts. The kernel's own few frames come when they will.
    for few, many in zip(costs(100), costs(10_000), strict=True):
        assert few > 0
        assert many - few < 50


def test_each_lcore_has_a_completion_vector(host: Host) -> None:
    for options, vectors in ("", 1), ("--lcores 0,1", 2):
        listing = host.run("ibv_devinfo -v", options).output
        assert re.search(rf"num_comp_vectors:\s+{vectors}$", listing, re.MULTILINE)


def test_a_connectx_is_shared_with_the_kernel(lab: Lab) -> None:
    """A veth stands for the kernel's side of the cards, so TCP and ARP cannot cross the wire."""
    pair, card = lab.pair("af_packet"), "0000:3b:00.0"
    wire_path = lab.folder / "wire"
    holders = []
    for end, host in enumerate((pair.server, pair.client)):
        pretend = f"""mount -t tmpfs tmpfs /sys/bus; mkdir -p /sys/bus/pci/devices/{card}; cd $_
            echo 0x020000 >class; ln -s mlx5_core driver; mkdir -p net/{INTERFACE}"""
        host.run_plain(["bash", "-ec", pretend])
        driver = model.install(host)
        eal = f"--eal=--no-huge -m 128 -d {driver} --vdev net_model,end={end},wire={wire_path}"
        holders.append(traffic.serve(replace(host, options=("--pci", card, eal))))
    guests = Pair("model", replace(pair.server, options=()), replace(pair.client, options=()))
    pingpong.run(guests, "ibv_rc_pingpong -c -n 100")
    for holder in holders:
        assert holder.stop().counters["forwarded_pkts"] >= 200
        assert holder.counters["rx_not_roce"] == 0
    assert "uroce0" not in pair.server.run_plain("ip link").output


@pytest.mark.parametrize("link", ["af_packet", "af_xdp", "memif"])
def test_a_program_that_has_started_dpdk_gets_a_port(pair: Pair) -> None:
    """Its guest is still being sent to when it cleans up."""
    if pair.link == "memif":
        refused = pair.server.start([PROGRAMS / "dpdk_program"]).wait(status=1)
        assert "or make it the client" in refused.errors
    traffic.serve(pair.server)
    program = pair.client.start([PROGRAMS / "dpdk_program"])
    program.wait_for_output("^ports: 1$")
    assert "its own log" in program.errors
    services.run(pair, "rping -s -V -C 3", f"rping -c -V -C 3 -a {pair.server.address}")
    traffic.start_stream(pair)
    assert program.stop(signal.SIGUSR1).status == 0


@pytest.mark.parametrize("link", ["af_packet", "memif"])
def test_a_driver_that_the_port_does_not_need_is_not_loaded(pair: Pair) -> None:
    """This one cannot be, as the mlx drivers cannot beside another libibverbs."""
    [folder] = Path("/usr/lib").glob("*/dpdk/pmds-*")
    pair.server.run_plain(["touch", folder / "librte_net_broken.so"])
    holder = traffic.serve(pair.server)
    assert "librte_net_virtio" not in Path(f"/proc/{holder.pid}/maps").read_text()
    pingpong.run(pair, "ibv_rc_pingpong -c -n 10")
    holder.stop()
    launcher = ["setpriv", "--bounding-set=-sys_admin", product.uroce(), "serve"]
    refused = pair.server.start_plain([*launcher, *pair.server.options]).wait(status=1)
    assert re.search("CAP_SYS_ADMIN.*librte_net_broken", refused.errors)
