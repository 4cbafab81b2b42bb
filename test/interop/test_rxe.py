# SPDX-License-Identifier: BSD-3-Clause
"""uroce against Linux's Soft-RoCE, which runs in one emulated guest for all of these."""

import itertools
import re
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import pytest

from lab import perftest, pingpong, services, traffic, tshark
from lab.guest.segment import ACKS, CM_GOODBYES, CM_REJECTS, Segment, make_rxe_segment
from lab.host import Host
from lab.network import INTERFACE, Lab
from lab.process import Process

# The guest is emulated, and Linux's CM waits four seconds for a lost message.
TIMEOUT = 60
RPING_PORT = 7174
UCMATOSE_PORT = 7471

ROLES = ["uroce_serves", "rxe_serves"]
VERSIONS = ["ipv4", "ipv6"]
VERBS = ["send", "write", "read", "atomic"]
# One packet, and twenty.
SIZES = {"lat": 1000, "bw": 20000}


@dataclass(frozen=True)
class End:
    host: Host
    gids: dict[str, int]

    def address(self, version: str) -> str:
        return self.host.address6 if version == "ipv6" else self.host.address

    def finish(self, process: Process) -> str:
        """On Linux, rping can end by closing its channel under its own event thread."""
        process.wait(TIMEOUT, status=None)
        if not (self.host.native and "rdma_get_cm_event: Bad file descriptor" in process.errors):
            process.wait()
        return process.output

    def wait_for_listener(self, server: Process, port: int) -> None:
        """Of rdma_cm."""
        if not self.host.native:
            services.wait_for_listener(self.host, server)
            return

        def listening() -> re.Match[str] | None:
            listing = self.host.run_plain("rdma resource show cm_id").output
            return re.search(rf"state LISTEN .*:{port}\b", listing)

        server.wait_for(listening, f"a listener on port {port}", TIMEOUT)


def make_end(host: Host) -> End:
    listing = host.run("ibv_devinfo -v").output
    addresses = {"ipv4": host.address, "ipv6": host.address6}
    gids = {version: pingpong.find_gid(listing, address) for version, address in addresses.items()}
    return End(host, gids)


@pytest.fixture(scope="module", params=["udp", pytest.param("af_xdp", marks=pytest.mark.full)])
def rig(request: pytest.FixtureRequest) -> Iterator[tuple[Lab, Segment, End, End]]:
    with Lab() as lab:
        segment = make_rxe_segment(lab, driver=request.param)
        yield lab, segment, make_end(segment.host), make_end(segment.guest)


@pytest.fixture
def segment(rig: tuple[Lab, Segment, End, End]) -> Segment:
    return rig[1]


@pytest.fixture
def loss() -> int:
    return 0


@pytest.fixture
def spared() -> list[str]:
    """A program that ends at its last completion is not there to repeat a lost last answer."""
    return [ACKS, CM_GOODBYES]


@pytest.fixture
def ends(
    rig: tuple[Lab, Segment, End, End], role: str, loss: int, spared: list[str]
) -> Iterator[tuple[End, End]]:
    """The server and the client."""
    lab, segment, uroce, rxe = rig
    with lab.episode(), segment.losing(loss, spared) if loss else nullcontext():
        yield (uroce, rxe) if role == "uroce_serves" else (rxe, uroce)


def meet_over_tcp(ends: tuple[End, End], command: str, gid_option: str, version: str) -> list[str]:
    """These programs shake hands over IPv4, whichever GID they then use."""
    server, client = ends
    serving = server.host.start(f"{command} {gid_option} {server.gids[version]}")
    serving.wait_for_port(perftest.PORT, TIMEOUT)
    asking = client.host.start(
        f"{command} {gid_option} {client.gids[version]} {server.host.address}"
    )
    return [side.wait(TIMEOUT).output for side in (asking, serving)]


def meet_over_cm(ends: tuple[End, End], serve: str, ask: str, port: int) -> list[str]:
    server, client = ends
    serving = server.host.start(serve)
    server.wait_for_listener(serving, port)
    return [client.finish(client.host.start(ask)), server.finish(serving)]


def cases(*programs: str, losses: tuple[int, ...] = (0, 1), versions: list[str] = VERSIONS):
    """Every combination. CI takes two for each program, which differ in everything."""
    for turn, program in enumerate(programs):
        first = (turn % 2, turn // 4 % len(versions), turn // 2 % len(losses))
        second = (1 - first[0], len(versions) - 1 - first[1], len(losses) - 1 - first[2])
        combinations = itertools.product(enumerate(ROLES), enumerate(versions), enumerate(losses))
        for (r, role), (v, version), (n, loss) in combinations:
            quick = (r, v, n) in (first, second)
            marks = [] if quick else [pytest.mark.full]
            yield pytest.param(program, role, version, loss, marks=marks)


CASE = ("program", "role", "version", "loss")


@pytest.mark.parametrize(
    CASE,
    # Nothing recovers a lost datagram.
    [*cases("ibv_rc_pingpong -c"), *cases("ibv_ud_pingpong -c -s 1024", losses=(0,))],
)
def test_pingpong(ends: tuple[End, End], program: str, version: str) -> None:
    for output in meet_over_tcp(ends, f"{program} -n 50 -e", "-g", version):
        assert "50 iters in" in output
        assert "invalid data" not in output


@pytest.mark.parametrize(CASE, cases("rping"))
def test_rping(ends: tuple[End, End], program: str, version: str) -> None:
    shared = f"{program} -V -v -C 20 -S 3000 -a {ends[0].address(version)}"
    output, _ = meet_over_cm(ends, f"{shared} -s", f"{shared} -c", RPING_PORT)
    assert output.count("ping data: rdma-ping-") == 20


@pytest.mark.parametrize(CASE, cases("ucmatose"))
def test_ucmatose(ends: tuple[End, End], program: str, version: str) -> None:
    shared, address = f"{program} -c 2 -C 20", ends[0].address(version)
    serve, ask = f"{shared} -b {address}", f"{shared} -s {address}"
    for output in meet_over_cm(ends, serve, ask, UCMATOSE_PORT):
        assert "test complete\nreturn status 0" in output


@pytest.mark.parametrize("role", ROLES)
def test_linux_hears_of_a_killed_guest(segment: Segment, ends: tuple[End, End]) -> None:
    traffic.serve(segment.host)
    server, client = ends
    serving = server.host.start("rping -s")
    server.wait_for_listener(serving, RPING_PORT)
    asking = client.host.start(f"stdbuf -oL rping -c -v -a {server.host.address}")
    asking.wait_for_output("rdma-ping-1", TIMEOUT)
    victim, survivor = (asking, serving) if server.host.native else (serving, asking)
    victim.kill()
    survivor.wait_for_output("DISCONNECT EVENT", TIMEOUT)


@pytest.mark.full
@pytest.mark.parametrize("role", ["uroce_serves"])
def test_a_client_with_a_larger_mtu_is_explained(ends: tuple[End, End]) -> None:
    """Linux does not ask again with a smaller one."""
    server, client = ends
    serving = server.host.start("rping -s")
    server.wait_for_listener(serving, RPING_PORT)
    client.host.ip(f"link set {INTERFACE} mtu 4200")
    try:
        asking = client.host.start(f"rping -c -a {server.host.address}").wait(TIMEOUT, status=None)
    finally:
        client.host.ip(f"link set {INTERFACE} mtu 1500")
    assert "REJECTED, error 26" in asking.errors
    assert re.search("RoCE MTU of 4096 where eth0 has 1024: raise .* to 4192", serving.errors)


def perftest_command(program: str) -> str:
    _, verb, kind = program.split("_")
    size = "" if verb == "atomic" else f"-s {SIZES[kind]}"
    # perftest asks each device for its peer's limit, and rxe's is 128 where adapters have 16.
    outstanding = "-o 16" if verb in ("read", "atomic") else ""
    return f"{program} {perftest.COMMON} -n 50 -u 16 {size} {outstanding}"


PERFTESTS = [f"ib_{verb}_{kind}" for kind in SIZES for verb in VERBS]


# It says goodbye over TCP, so any packet can be lost.
@pytest.mark.parametrize("spared", [[]], ids=["any"])
@pytest.mark.parametrize(CASE, cases(*PERFTESTS))
def test_perftest(ends: tuple[End, End], program: str, version: str) -> None:
    command = perftest_command(program) + (" --ipv6" if version == "ipv6" else "")
    [row] = perftest.read_table(meet_over_tcp(ends, command, "-x", version)[0])
    assert row["#iterations"] == 50


# Debian's perftest resolves only IPv4 addresses for rdma_cm.
@pytest.mark.parametrize(CASE, cases(*PERFTESTS, versions=["ipv4"]))
def test_perftest_with_rdma_cm(
    segment: Segment, ends: tuple[End, End], program: str, version: str
) -> None:
    serve = f"{perftest_command(program)} -R"
    # perftest's server listens again only after telling its client to connect, and a client that
    # wins that race crashes on the REJ. uroce asks again by itself; Linux does if the REJ is lost.
    with segment.dropping(f"ip saddr {segment.host.address} {CM_REJECTS}"):
        output, _ = meet_over_cm(ends, serve, f"{serve} {ends[0].address(version)}", perftest.PORT)
    [row] = perftest.read_table(output)
    assert row["#iterations"] == 50


@pytest.mark.parametrize("role", ROLES)
def test_lost_packets_are_sent_again(segment: Segment, ends: tuple[End, End], role: str) -> None:
    """The other tests are short enough to lose nothing at times.

    Our NAKs and resends offer selective repeat. rxe must act on them, and not echo the offer.
    """
    capture = ends[0].host.folder / f"{role}-loss.pcapng"
    server, client = (End(end.host.with_options(["--capture", capture]), end.gids) for end in ends)
    with segment.losing(1) as dropped:
        command = f"ib_send_bw {perftest.COMMON} -b -s 16384 -n 100 -u 16"
        meet_over_tcp((server, client), command, "-x", "ipv4")
        assert dropped() > 0
    offers = tshark.fields(capture, "infiniband.bth.reserved7 != 0", "ip.src")
    assert set(offers) == {(segment.host.address,)}
    others = f"infiniband.bth.opcode > 0x11 && {tshark.NO_NOTICE}"
    assert tshark.fields(capture, others, "frame.number", "infiniband.bth.opcode") == []


@pytest.mark.parametrize(CASE, cases("ucmatose", losses=(0,)))
def test_tos_is_the_same_both_ways(
    ends: tuple[End, End], program: str, role: str, version: str
) -> None:
    """Only the client asks for it."""
    capture = ends[0].host.folder / f"{role}-{version}.pcapng"
    server, client = (End(end.host.with_options(["--capture", capture]), end.gids) for end in ends)
    address = server.address(version)
    serve, ask = f"{program} -b {address}", f"{program} -s {address} -t 106"
    meet_over_cm((server, client), serve, ask, UCMATOSE_PORT)

    names = ("ipv6.src", "ipv6.tclass") if version == "ipv6" else ("ip.src", "ip.dsfield")
    seen = tshark.fields(capture, "infiniband.bth.destqp > 1", *names)
    assert {(source, int(tos, 16)) for source, tos in seen} == {
        (end.address(version), 106) for end in ends
    }
    assert tshark.faults(capture) == []
