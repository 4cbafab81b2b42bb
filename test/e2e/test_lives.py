# SPDX-License-Identifier: BSD-3-Clause
"""A connection lasts exactly as long as its two programs, whatever else happens on their hosts."""

import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pytest

from lab import traffic
from lab.host import Host
from lab.network import Lab, Pair, add_rules
from lab.process import Process, states, wait_until

FULL = pytest.mark.full
# A port that is served to nobody, or held by the program; and more options for the program.
PORTS = [
    ("udp", False, ""),
    pytest.param("udp", True, "", marks=FULL),
    ("af_packet", False, ""),
    ("af_xdp", True, ""),
    pytest.param("af_xdp", False, "", marks=FULL),
    pytest.param("af_packet", True, "", marks=FULL),
    *(
        pytest.param(link, served, "--lcores 1", marks=FULL)
        for link in ("udp", "af_packet", "af_xdp")
        for served in (False, True)
    ),
]
# Takes calls and hangs up on them, as a proxy does that cannot reach their destination.
PROXY = """
import socket
door = socket.create_server(("", 9000))
print("ready", flush=True)
while True:
    door.accept()[0].close()
    print("hung up", flush=True)
"""
KNOCK = "import socket, sys; print(socket.create_connection(sys.argv[1:]).makefile('rb').read())"


@pytest.fixture(scope="module")
def peer() -> Iterator[Path]:
    with Lab() as lab:
        program, source = lab.folder / "peer", Path(__file__).with_name("lives") / "peer.c"
        subprocess.run(["cc", source, "-o", program, "-lrdmacm", "-libverbs"], check=True)
        yield program


def listen(peer: Path, host: Host, before: str = "", after: str = "", address: str = "") -> Process:
    server = host.start(f"{peer} open {before} listen={address or host.address} {after}")
    server.wait_for_output("^listening")
    return server


def arrange(pair: Pair, served: bool, options: str = "") -> Pair:
    if served:
        for host in pair.server, pair.client:
            traffic.serve(host, "--allow nobody")
        pair = Pair(pair.link, *(replace(host, options=()) for host in (pair.server, pair.client)))
    return pair.with_options(options)


def tcp_sockets(host: Host, state: str) -> list[str]:
    """The local address of each."""
    listing = host.run_plain(f"ss --no-header --numeric --tcp state {state}").output
    return [line.split()[2] for line in listing.splitlines()]


@pytest.mark.parametrize(("link", "served", "options"), [*PORTS, ("memif", True, "")])
def test_a_client_that_ends_as_it_connects_is_disconnected(
    peer: Path, pair: Pair, served: bool, options: str
) -> None:
    pair = arrange(pair, served, options)
    server = listen(peer, pair.server, address="::")
    endings = ["end=kill", "end=_exit", "end=exec", "child end=kill"]
    for count, ending in enumerate(endings, 1):
        address = pair.server.address6 if count == 2 else pair.server.address
        pair.client.start(f"{peer} open connect={address} {ending}")
        server.wait_for_output(f"^disconnected {count}$")


def wait_for_rejection(survivor: Process) -> None:
    """Giving up would take longer, and be UNREACHABLE."""
    assert "RDMA_CM_EVENT_REJECTED" in survivor.wait(status=1).errors


def check_that_accepting_fails(server: Process) -> None:
    """As on Linux, a request that the program has yet to accept gets no event."""
    server.send_signal(signal.SIGUSR1)
    assert "rdma_accept: Invalid argument" in server.wait(status=1).errors


@pytest.mark.parametrize(("link", "served", "options"), PORTS)
def test_a_death_in_the_handshake_rejects(
    peer: Path, pair: Pair, served: bool, options: str
) -> None:
    """A server ends as it hears the request, and a client while its server thinks."""
    pair = arrange(pair, served, options)
    connect = f"{peer} open connect={pair.server.address}"
    server = listen(peer, pair.server, after="ponder end=kill")
    wait_for_rejection(pair.client.start(connect))
    server.wait(status=-signal.SIGKILL)

    server = listen(peer, pair.server, after="ponder wait answer")
    client = pair.client.start(connect)
    server.wait_for_output("^requested")
    server.wait_for(lambda: has_confirmed_lifeline(pair.server), "the client to confirm")
    client.kill()
    server.wait_for(lambda: has_heard_of_death(pair.server, server), "news of the death")
    check_that_accepting_fails(server)


def has_confirmed_lifeline(host: Host) -> bool:
    return "bytes_received:1 " in host.run_plain("ss --info --tcp state established").output


def has_heard_of_death(host: Host, server: Process) -> bool:
    """By a lifeline, or from a holder, whose REJ is unexpected when it comes again."""
    counters = traffic.counters_now(host, server)
    return bool(counters["cm_peer_died"] or counters["cm_rx_unexpected"])


@pytest.mark.parametrize("link", ["udp"])
def test_a_datagram_service_has_a_lifeline_until_it_answers(peer: Path, pair: Pair) -> None:
    connect = f"{peer} open datagrams connect={pair.server.address}"
    doomed = listen(peer, pair.server, "datagrams", "ponder end=kill")
    assert "RDMA_CM_EVENT_UNREACHABLE" in pair.client.start(connect).wait(status=1).errors
    doomed.wait(status=-signal.SIGKILL)
    server = listen(peer, pair.server, "datagrams")
    pair.client.start(connect).wait_for_output("^established 1$")
    server.wait_for(lambda: not tcp_sockets(pair.server, "established"), "the lifeline to go")


@pytest.mark.threads
@pytest.mark.parametrize("link", ["udp"])
def test_a_handshake_outlasts_a_stop_of_either_side(peer: Path, pair: Pair) -> None:
    """By the time that a later death is reported, any false one would have been."""
    server = listen(peer, pair.server, after="ponder wait answer accept write")
    client = pair.client.start(f"{peer} open connect={pair.server.address} write")
    server.wait_for_output("^waiting")
    for stopped in server, client:
        stopped.send_signal(signal.SIGSTOP)
        doomed = listen(peer, pair.server, after="ponder end=kill", address=pair.server.address6)
        wait_for_rejection(pair.client.start(f"{peer} open connect={pair.server.address6}"))
        doomed.wait(status=-signal.SIGKILL)
        stopped.send_signal(signal.SIGCONT)
    server.send_signal(signal.SIGUSR1)
    for side in server, client:
        side.wait_for_output("^written 1$")


@pytest.mark.sanitized
@pytest.mark.parametrize("verdict", ["reject with tcp reset", pytest.param("reject", marks=FULL)])
@pytest.mark.parametrize("link", ["udp"])
def test_a_firewall_ends_no_handshake(peer: Path, pair: Pair, verdict: str) -> None:
    """To the server, a stopped client behind it looks like a dead one."""
    add_rules(pair.client, "input", f"meta l4proto tcp {verdict}")
    server = listen(peer, pair.server, after="ponder wait answer")
    server.send_signal(signal.SIGSTOP)
    client = pair.client.start(f"{peer} open ask={pair.server.address} wait")
    client.wait_for_output("^waiting")
    client.send_signal(signal.SIGSTOP)
    client.wait_for(lambda: states(client) == {"T"}, "it to stop")
    server.send_signal(signal.SIGCONT)
    traffic.wait_for_count(pair.server, server, "cm_unwatched")
    for side in client, server:
        side.send_signal(signal.SIGCONT)
        side.send_signal(signal.SIGUSR1)
    server.wait_for_output("^established 1$")


@pytest.mark.parametrize("link", ["udp"])
def test_the_holder_rejects_for_a_guest_that_has_no_lifeline(peer: Path, pair: Pair) -> None:
    """The client that outlives its server is stopped, so that no repeated request can tell."""
    add_rules(pair.client, "input", "meta l4proto tcp drop")
    holder = traffic.serve(pair.server)
    traffic.serve(pair.client)
    connect = f"{peer} open connect={pair.server.address}"
    server = listen(peer, pair.server, after="ponder wait answer")
    client = pair.client.start(connect)
    server.wait_for_output("^requested")
    traffic.wait_for_count(pair.server, server, "cm_rx_duplicates", 2)
    client.kill()
    server.wait_for(lambda: has_heard_of_death(pair.server, server), "news of the death")
    check_that_accepting_fails(server)

    server = listen(peer, pair.server, after="ponder")
    client = pair.client.start(connect)
    server.wait_for_output("^requested")
    client.send_signal(signal.SIGSTOP)
    server.kill()
    traffic.wait_for_count(pair.server, holder, "cm_tx_for_dead_guests")
    client.send_signal(signal.SIGCONT)
    wait_for_rejection(client)


@pytest.mark.parametrize("link", ["shm", "udp"])
def test_an_exit_disconnects_behind_the_last_post(peer: Path, pair: Pair) -> None:
    server = listen(peer, pair.server, after="accept receive-late")
    pair.client.start(f"{peer} open connect={pair.server.address} send end=exit")
    server.wait_for_output("^disconnected 1$")
    assert "received: success" in server.output


@pytest.mark.sanitized
@pytest.mark.parametrize("link", ["udp", pytest.param("af_packet", marks=FULL)])
def test_a_server_that_is_interrupted_disconnects_each_client(peer: Path, pair: Pair) -> None:
    """The connections of one process share a lifeline."""
    server = listen(peer, pair.server)
    traffic.serve(pair.client)
    counts = [2000, 1, 1, 1, 1, 1, 1, 1]
    connect = f" connect={pair.server.address}"
    clients = [pair.client.start(f"{peer} open" + connect * count) for count in counts]
    server.wait_for_output(f"^established {sum(counts)}$", timeout=120)
    assert len(tcp_sockets(pair.server, "established")) == len(clients)
    server.stop(signal.SIGINT)
    for client, count in zip(clients, counts, strict=True):
        client.wait_for_output(f"^disconnected {count}$")


@pytest.mark.threads
@pytest.mark.parametrize("link", ["af_packet"])
def test_only_a_peers_own_end_disconnects_it(peer: Path, pair: Pair) -> None:
    """By the time that a later death is reported, any false one would have been."""
    pair = arrange(pair, served=True)
    server = listen(peer, pair.server)
    connect = f"{peer} open connect={pair.server.address}"
    stopped = pair.client.start(f"{connect} wait write")
    stopped.wait_for_output("^waiting")
    [door] = tcp_sockets(pair.client, "listening")
    knock = pair.server.run_plain([sys.executable, "-c", KNOCK, *door.split(":")])
    assert knock.output == "b'\\x03'\n"
    stopped.send_signal(signal.SIGSTOP)
    pair.client.start(f"{connect} end=kill")
    server.wait_for_output("^disconnected 1$")
    for number in signal.SIGCONT, signal.SIGUSR1:
        stopped.send_signal(number)
    stopped.wait_for_output("^written 1$")
    assert "disconnected" not in stopped.output
    assert "disconnected 2" not in server.output


@pytest.mark.parametrize("link", ["udp"])
@pytest.mark.parametrize("verdict", ["drop", "reject with tcp reset", "redirect to 9000"])
def test_a_firewall_or_a_proxy_ends_no_connection(peer: Path, pair: Pair, verdict: str) -> None:
    kind = "nat" if "redirect" in verdict else "filter"
    chain = f"type {kind} hook output priority 0; meta l4proto tcp ip daddr {pair.client.address}"
    pair.server.run_plain(["nft", f"table ip wall {{ chain out {{ {chain} {verdict}; }}; }}"])
    pair.server.start_plain([sys.executable, "-c", PROXY]).wait_for_output("ready")
    server = listen(peer, pair.server)
    client = pair.client.start(f"{peer} open connect={pair.server.address} stream")
    # Each takes over 5 ms, so these outlast the wait for a dead peer's last words.
    client.wait_for_output("^written 60$")
    counters = traffic.counters_now(pair.server, server)
    assert (counters["cm_peer_died"], counters["cm_unwatched"]) == (0, verdict != "drop")
    assert "disconnected" not in server.output + client.output


@pytest.mark.sanitized
@pytest.mark.parametrize("link", ["udp", pytest.param("af_packet", marks=FULL)])
def test_the_holder_speaks_for_a_guest_that_has_no_lifeline(peer: Path, pair: Pair) -> None:
    """It is not the holder that the guest first had."""
    wall = (
        "table ip wall { chain in { type filter hook input priority 0; ip protocol tcp drop; }; }"
    )
    pair.client.run_plain(["nft", wall])
    server = listen(peer, pair.server)
    first = traffic.serve(pair.client)
    guest = replace(pair.client, options=())
    victim, bystander = (
        guest.start(f"{peer} open" + f" connect={pair.server.address}" * count + " wait stream")
        for count in (100, 1)
    )
    server.wait_for_output("^established 101$")
    first.stop()
    holder = traffic.serve(pair.client)
    for writer in victim, bystander:
        writer.send_signal(signal.SIGUSR1)
        wait_for_writes(writer)
    victim.kill()
    server.wait_for_output("^disconnected 100$")
    traffic.wait_for_count(pair.client, holder, "cm_tx_for_dead_guests", 100)
    wait_for_writes(bystander)
    assert "disconnected 101" not in server.output


def wait_for_writes(writer: Process) -> None:
    writer.wait_for_output(f"^written {writer.output.count('written') + 20}$")


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("link", "options"),
    [
        ("af_packet", ""),
        ("af_xdp", ""),
        *(pytest.param(link, "--lcores 0,1", marks=FULL) for link in ("af_packet", "af_xdp")),
    ],
)
def test_guests_outlast_a_holder_that_is_stopped(peer: Path, pair: Pair, options: str) -> None:
    """Both sides send. A server and a forked client even start while it is stopped."""
    near, far = pair.server, pair.client
    holder = near.start(f"{peer} open wait")
    holder.wait_for_output("^waiting")
    early = listen(peer, near.with_options(options), after="accept stream")
    writers = [early, far.start(f"{peer} open connect={near.address} stream")]
    wait_for_writes(early)
    holder.send_signal(signal.SIGSTOP)
    holder.wait_for(lambda: states(holder) == {"T"}, "it to stop")
    writers += [
        listen(peer, near, after="accept stream", address=near.address6),
        far.start(f"{peer} open connect={near.address6} stream"),
        listen(peer, far, after="accept stream"),
        near.start(f"{peer} open worker open connect={far.address} stream"),
    ]
    for number in signal.SIGCONT, signal.SIGSTOP, signal.SIGKILL:
        for writer in writers:
            wait_for_writes(writer)
        holder.send_signal(number)
        if number == signal.SIGCONT:
            # It answers this behind all that came while it was stopped.
            refused = far.start_uroce(["connect", *far.options, near.address, "--service", "1"])
            assert "reason 8" in refused.wait(status=1).errors
            assert traffic.counters_now(near, holder)["forwarded_pkts"] == 0
    for writer in writers:
        wait_for_writes(writer)
        assert (writer.errors, "disconnected" in writer.output) == ("", False)


def standby_of(holder: Process) -> Path:
    [child] = Path(f"/proc/{holder.pid}/task/{holder.pid}/children").read_text().split()
    return Path(f"/proc/{child}")


@pytest.mark.parametrize(
    ("link", "ending", "gap", "options"),
    [
        ("udp", signal.SIGKILL, 1, ""),
        pytest.param("udp", signal.SIGTERM, 0, "--lcores 1", marks=FULL),
        pytest.param("af_packet", signal.SIGKILL, 1, "", marks=FULL),
        ("af_xdp", signal.SIGTERM, 0, ""),
        pytest.param("af_packet", signal.SIGKILL, 0, "", marks=FULL),
        pytest.param("af_xdp", signal.SIGKILL, 1, "", marks=FULL),
        pytest.param("af_packet", signal.SIGTERM, 1, "--lcores 1", marks=FULL),
        pytest.param("af_xdp", signal.SIGKILL, 0, "--lcores 1", marks=FULL),
    ],
)
def test_guests_outlast_a_restart_of_serve(
    peer: Path, pair: Pair, ending: int, gap: int, options: str
) -> None:
    """Both sides send. The second guest could take the port itself, and must leave it."""
    holder = traffic.serve(pair.server, f"--allow nobody {options}")
    guest = listen(peer, replace(pair.server, options=(), unprivileged=True), after="accept stream")
    remote = pair.client.start(f"{peer} open connect={pair.server.address} stream")
    bystander = pair.server.start(f"{peer} open wait")
    bystander.wait_for_output("^waiting")
    for _ in range(2):
        standby = standby_of(holder)
        if pair.link != "udp":
            holder.wait_for(lambda s=standby: "eal" in threads_of(s), "the standby to start DPDK")
        holder.stop(ending)
        time.sleep(gap)
        holder = traffic.serve(pair.server, f"--allow nobody {options}")
        for writer in guest, remote:
            wait_for_writes(writer)
    assert "disconnected" not in guest.output + remote.output
    assert holder.errors == guest.errors == bystander.errors == ""


def threads_of(process: Path) -> str:
    return "".join(name.read_text() for name in process.glob("task/*/comm"))


@FULL
@pytest.mark.parametrize("link", ["af_packet"])
def test_a_guest_takes_the_port_when_serve_does_not_come_back(peer: Path, pair: Pair) -> None:
    holder = traffic.serve(pair.server)
    guest = listen(peer, pair.server)
    remote = pair.client.start(f"{peer} open connect={pair.server.address} stream")
    wait_for_writes(remote)
    holder.stop()
    traffic.wait_for_count(pair.server, guest, "uplink_takeovers")
    wait_for_writes(remote)


@pytest.mark.parametrize("link", ["memif"])
def test_a_guest_outlasts_a_restart_of_an_owned_port(peer: Path, pair: Pair) -> None:
    holder = traffic.serve(pair.client)
    listen(peer, pair.server)
    guest = replace(pair.client, options=())
    writer = guest.start(f"{peer} open connect={pair.server.address} write wait stream")
    writer.wait_for_output("^waiting")
    holder.stop(signal.SIGKILL)
    traffic.serve(pair.client)
    writer.send_signal(signal.SIGUSR1)
    wait_for_writes(writer)


@pytest.mark.parametrize("steps", ["setuid", "chroot", "chroot setuid worker open"])
@pytest.mark.parametrize(("link", "served", "options"), [("shm", False, ""), *PORTS])
def test_a_confined_program_connects(
    peer: Path, pair: Pair, served: bool, options: str, steps: str
) -> None:
    """Neither kernel knows the other's Ethernet address yet."""
    pair = arrange(pair, served, options)
    server = listen(peer, pair.server, steps, "accept write")
    client = pair.client.start(f"{peer} open {steps} connect={pair.server.address} write")
    for side in server, client:
        side.wait_for_output("^written 1$")


@pytest.mark.parametrize("link", ["udp"])
@pytest.mark.parametrize("steps", ["daemon open", "setuid daemon open", "daemon open daemon open"])
def test_a_daemon_needs_no_parent(peer: Path, pair: Pair, steps: str) -> None:
    server = pair.server.start(f"{peer} open {steps} listen={pair.server.address} accept write")
    server.wait()
    wait_until(lambda: "listening" in server.output, "the daemon to listen")
    client = pair.client.start(f"{peer} open connect={pair.server.address} write")
    client.wait_for_output("^written 1$")
    wait_until(lambda: "written 1" in server.output, "the daemon's WRITE")


@pytest.mark.parametrize(("link", "served", "options"), PORTS)
def test_with_no_descriptor_left_only_the_call_that_needs_one_fails(
    peer: Path, pair: Pair, served: bool, options: str
) -> None:
    pair = arrange(pair, served, options)
    server = listen(peer, pair.server, after="accept exhaust accept write")
    connect = f"connect={pair.server.address}"
    refused = pair.client.start(f"{peer} open exhaust {connect}").wait(status=1)
    assert re.search("rdma_connect: Too many open files", refused.errors)
    latecomer = pair.client.start(f"{peer} open wait {connect}")
    latecomer.wait_for_output("^waiting")
    client = pair.client.start(f"{peer} open {connect} write exhaust {connect} write")
    client.wait_for_output("^written 2$")
    server.wait_for_output("^written 1$")
    latecomer.send_signal(signal.SIGUSR1)
    assert "rdma_accept: Too many open files" in server.wait(status=1).errors


@pytest.mark.parametrize("link", ["udp", "af_packet"])
@pytest.mark.parametrize(("served", "options"), [(True, ""), (False, "--lcores 0,1")])
def test_the_first_frame_needs_no_descriptor(
    peer: Path, pair: Pair, served: bool, options: str
) -> None:
    """The frames for a server's own queue pairs are passed on to it, or between its lcores.

    Its lifeline takes the two descriptors that it has left.
    """
    pair = Pair(pair.link, arrange(pair, served, options).server, pair.client)
    server = listen(peer, pair.server, after="exhaust=2 " + "accept write " * 8)
    pair.client.start(f"{peer} open" + f" connect={pair.server.address}" * 8)
    server.wait_for_output("^written 8$")


@pytest.mark.parametrize("link", ["shm", "udp"])
def test_a_connection_that_is_begun_needs_no_further_descriptor(peer: Path, pair: Pair) -> None:
    """The server answers only once the client has none left. Its death must still be seen."""
    server = listen(peer, pair.server, after="wait")
    client = pair.client.start(f"{peer} open thrifty connect={pair.server.address} write")
    client.wait_for_output("^exhausted")
    server.send_signal(signal.SIGUSR1)
    client.wait_for_output("^written 1$")
    server.kill()
    client.wait_for_output("^disconnected 1$")


@pytest.mark.parametrize("link", ["shm"])
def test_a_server_with_no_descriptor_left_can_refuse_each_client(peer: Path, pair: Pair) -> None:
    """There are more clients than spares."""
    server = listen(peer, pair.server, after="rejecting exhaust wait")
    server.wait_for_output("^waiting")
    server.send_signal(signal.SIGUSR1)
    for _ in range(6):
        client = pair.client.start(f"{peer} open connect={pair.server.address}")
        assert "RDMA_CM_EVENT_REJECTED" in client.wait(status=1).errors


@pytest.mark.parametrize(
    ("step", "error"), [("exhaust", "Too many open files"), ("small-files", "File too large")]
)
@pytest.mark.parametrize("link", ["shm"])
def test_a_call_that_can_have_no_link_fails(peer: Path, pair: Pair, step: str, error: str) -> None:
    address = pair.server.address
    server = listen(peer, pair.server, after=f"{step} wait")
    server.wait_for_output("^waiting")
    server.send_signal(signal.SIGUSR1)
    refused = pair.client.start(f"{peer} open {step} connect={address}").wait(status=1)
    assert f"rdma_connect: {error}" in refused.errors
    pair.client.start(f"{peer} open connect={address}")
    assert f"rdma_accept: {error}" in server.wait(status=1).errors


@pytest.mark.parametrize(("link", "served", "options"), [("shm", False, ""), *PORTS])
def test_a_start_without_descriptors_can_be_tried_again(
    peer: Path, pair: Pair, served: bool, options: str
) -> None:
    pair = arrange(pair, served, options)
    server = listen(peer, pair.server, "", "accept write")
    client = pair.client.start(f"{peer} open-in-need open connect={pair.server.address} write")
    for side in server, client:
        side.wait_for_output("^written 1$")
    assert all("that starting takes" in x or "left out" in x for x in client.errors.splitlines())


@pytest.mark.parametrize("seconds", [1.1, pytest.param(45, marks=FULL)])
@pytest.mark.parametrize("link", ["shm"])
def test_a_handshake_waits_for_a_stopped_peer(peer: Path, pair: Pair, seconds: float) -> None:
    """First the server is stopped, then the client. Nothing is sent again to either for long."""
    server = listen(peer, pair.server, after="accept write")
    server.send_signal(signal.SIGSTOP)
    client = pair.client.start(f"{peer} open thrifty connect={pair.server.address} write")
    client.wait_for_output("^exhausted")
    time.sleep(seconds)
    client.send_signal(signal.SIGSTOP)
    server.send_signal(signal.SIGCONT)
    time.sleep(seconds)
    assert traffic.counters_now(pair.server, server)["cm_tx_retries"] <= 3
    client.send_signal(signal.SIGCONT)
    for side in server, client:
        side.wait_for_output("^written 1$")


@pytest.mark.parametrize("what", ["net", "files", pytest.param("range", marks=FULL)])
@pytest.mark.parametrize("link", ["shm", "udp", pytest.param("af_packet", marks=FULL)])
def test_a_program_that_unshares_keeps_its_adapter(peer: Path, pair: Pair, what: str) -> None:
    server = listen(peer, pair.server, f"unshare={what}", "accept write")
    client = pair.client.start(f"{peer} open unshare={what} connect={pair.server.address} write")
    for side in server, client:
        side.wait_for_output("^written 1$")
    client.kill()
    server.wait_for_output("^disconnected 1$")


@pytest.mark.parametrize("link", ["shm", "udp"])
def test_a_thread_with_descriptors_of_its_own_is_refused(peer: Path, pair: Pair) -> None:
    listen(peer, pair.server)
    client = pair.client.start(f"{peer} open thread unshare=files connect={pair.server.address}")
    assert re.search("(?s)has unshared its descr.*rdma_connect: Bad", client.wait(status=1).errors)


@pytest.mark.parametrize("step", ["bare-child", "close-rest"])
@pytest.mark.parametrize("link", ["shm", "udp"])
def test_what_passes_by_the_c_library_disconnects_nothing(
    peer: Path, pair: Pair, step: str
) -> None:
    server = listen(peer, pair.server)
    client = pair.client.start(f"{peer} open connect={pair.server.address} {step} stream")
    wait_for_writes(client)
    assert "disconnected" not in server.output
