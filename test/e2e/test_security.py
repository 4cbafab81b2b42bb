# SPDX-License-Identifier: BSD-3-Clause
"""What another user on the host can do to a user's adapter: see docs/security.md."""

import re
import stat
import sys
from dataclasses import replace

import pytest

from lab import pingpong, product, services, traffic
from lab.host import Host
from lab.network import INTERFACE, Pair
from lab.process import Command, Process, words

STRANGER = ["setpriv", "--pdeathsig=KILL", "--reuid=4321", "--regid=4321", "--clear-groups"]
# Takes every name that we could want, and answers nobody.
SQUATTER = """
import signal, socket
names = [f"qpn/{block:03x}" for block in range(4096)] + ["directory.0", "directory.65534"]
names += ["uplink/served"] + [f"uplink/if{index}" for index, _ in socket.if_nameindex()]
names += [f"uplink/udp{index}" for index, _ in socket.if_nameindex()]
held = [socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in names]
for name, each in zip(names, held):
    each.bind(f"\\0uroce/{name}")
    each.listen()
print("ready", flush=True)
signal.pause()
"""
# Calls every socket of ours in this namespace, says hello, and prints the longest answer so far.
CALLER = """
import contextlib, re, socket, struct
longest = calls = 0
while True:
    for name in set(re.findall(r" @(uroce/.*)", open("/proc/net/unix").read())):
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
            with contextlib.suppress(OSError):
                line.settimeout(0.1)
                line.connect("\\0" + name)
                calls += 1
                line.send(struct.pack("II", 0x75726F63, 1))
                answer, descriptors, _, _ = socket.recv_fds(line, 4096, 1)
                longest = max(longest, len(answer) + 1000 * len(descriptors))
    print(f"{calls} calls, longest {longest}", flush=True)
"""
EAVESDROPPER = """
import socket, sys
for option in socket.SO_REUSEADDR, socket.SO_REUSEPORT:
    for family, address in (socket.AF_INET, sys.argv[1]), (socket.AF_INET6, sys.argv[2]):
        ear = socket.socket(family, socket.SOCK_DGRAM)
        ear.setsockopt(socket.SOL_SOCKET, option, 1)
        try:
            ear.bind((address, 4791))
        except OSError as error:
            print(error.strerror)
"""
# Binds one address, and stays.
BINDER = """
import signal, socket, sys
family, kind, address = eval(sys.argv[1], vars(socket))
ear = socket.socket(family, kind)
ear.bind(address)
print("ready", flush=True)
signal.pause()
"""
MEMIF_CALLER = "import socket; socket.socket(1, socket.SOCK_SEQPACKET).connect('/run/memif.sock')"


def start_stranger(host: Host, command: Command) -> Process:
    return host.start_plain(["prlimit", "--nofile=4400", *STRANGER, *words(command)])


def squat(host: Host) -> Process:
    squatter = start_stranger(host, [sys.executable, "-c", SQUATTER])
    squatter.wait_for_output("ready")
    return squatter


def test_a_user_who_holds_every_name_stops_nothing(host: Host) -> None:
    squatter = squat(host)
    user = replace(host, unprivileged=True)
    server = services.wait_for_listener(user, user.start("rping -s -V -C 3"))
    pingpong.run(Pair("shm", user, user), "ibv_rc_pingpong -c -n 10")
    # Those who come after it has gone still meet those who came before.
    squatter.kill()
    user.run("rping -c -V -C 3 -a 127.0.0.1")
    server.wait()
    assert "uroce/" not in host.run_plain("cat /proc/net/unix").output


@pytest.mark.parametrize("link", ["udp", "af_packet"])
def test_a_port_is_served_past_a_user_who_holds_every_name(pair: Pair) -> None:
    squat(pair.server)
    traffic.serve(pair.server, "--allow nobody")
    guest = replace(pair.server, options=(), unprivileged=True)
    client = f"rping -c -V -C 3 -a {pair.server.address}"
    services.run(Pair(pair.link, guest, pair.client), "rping -s -V -C 3", client)


def test_users_neither_see_nor_take_each_others_services(host: Host) -> None:
    other = replace(host, unprivileged=True)
    ours = services.wait_for_listener(host, host.start("rping -s -C 1"))
    assert services.claims(other) == []
    assert "REJECTED" in other.start("rping -c -C 1 -a 127.0.0.1").wait(status=None).errors
    theirs = services.wait_for_listener(other, other.start("rping -s -C 1"))
    for secret in "fd/", "maps", "environ":
        reader = other.start_plain(["head", f"/proc/{ours.pid}/{secret}"]).wait(status=1)
        assert "Permission denied" in reader.errors
    host.run("rping -c -C 1 -a 127.0.0.1")
    ours.wait()
    assert theirs.status is None


@pytest.mark.parametrize("link", ["udp", "af_packet"])
def test_a_stranger_who_keeps_calling_is_told_nothing_and_stops_nothing(pair: Pair) -> None:
    traffic.serve(pair.server, "--allow nobody")
    server = services.wait_for_listener(pair.server, pair.server.start("rping -s -V -C 20"))
    caller = start_stranger(pair.server, [sys.executable, "-c", CALLER])
    caller.wait_for_output(r"^\d{3,} calls")
    pair.client.run(f"rping -c -V -C 20 -a {pair.server.address}")
    assert server.wait().counters["shm_peer_refused"] > 0
    caller.kill()
    # The holder of a port refuses with a bare hello.
    assert caller.output.splitlines()[-2].split()[-1] in ("0", "8")


@pytest.mark.parametrize("link", ["udp", "af_packet"])
def test_nobody_else_gets_the_kernels_copy_of_our_frames(pair: Pair) -> None:
    traffic.serve(pair.server)
    addresses = pair.server.address, pair.server.address6
    ear = start_stranger(pair.server, [sys.executable, "-c", EAVESDROPPER, *addresses]).wait()
    assert ear.output.splitlines() == ["Address already in use"] * 4


@pytest.mark.parametrize("link", ["af_xdp"])
@pytest.mark.parametrize(
    "where", ["AF_INET, SOCK_DGRAM, ('{0}', 4791)", "AF_INET6, SOCK_DGRAM, ('{1}', 4791)"]
)
def test_af_packet_does_not_start_where_a_stranger_would_get_its_frames(
    pair: Pair, where: str
) -> None:
    host = replace(pair.server, options=())
    binder = [sys.executable, "-c", BINDER, where.format(host.address, host.address6)]
    stranger = start_stranger(host, binder)
    stranger.wait_for_output("ready")
    af_packet = f"--iface {INTERFACE} --driver af_packet"
    for port in af_packet, f"--vdev net_af_packet,iface={INTERFACE} --ip 192.0.2.9/24":
        refused = host.start_uroce(f"serve {port}").wait(status=1)
        assert re.fullmatch("uroce: user 4321 has bound UDP port 4791.*af_xdp\n", refused.errors)
    assert traffic.serve(pair.server).stop().errors == ""

    stranger.kill()
    host.start_plain(binder).wait_for_output("ready")
    assert traffic.serve(host, af_packet).errors == ""


def test_only_its_user_reaches_a_memif_socket(host: Host) -> None:
    port = "--ip 192.0.2.1/24 --vdev net_memif,role=server"
    holder = host.start_plain(["sh", "-c", f"umask 0; exec {product.uroce()} serve {port}"])
    holder.wait_for_output("^serving ")
    assert "@/run/memif" not in host.run_plain("cat /proc/net/unix").output
    caller = start_stranger(host, [sys.executable, "-c", MEMIF_CALLER]).wait(status=1)
    assert "Permission denied" in caller.errors
    holder.stop()

    taken, unguarded = host.folder / "taken", host.folder / "unguarded"
    unguarded.mkdir()
    unguarded.chmod(0o777)
    binder = [sys.executable, "-c", BINDER, f"AF_UNIX, SOCK_SEQPACKET, '{taken}'"]
    start_stranger(host, binder).wait_for_output("ready")
    for arguments, complaint in [
        ("socket-abstract=yes", "abstract socket"),
        ("socket=name", "a whole path"),
        (f"socket={taken}", "another user has its socket"),
        (f"socket={unguarded}/memif", "could replace it"),
    ]:
        refused = host.start_uroce(f"serve --ip 192.0.2.2/24 --vdev net_memif,{arguments}")
        assert complaint in refused.wait(status=1).errors


def test_a_capture_is_for_its_user_alone(host: Host) -> None:
    capture = host.folder / "frames.pcapng"
    watched = host.with_options(["--capture", capture])
    pingpong.run(Pair("shm", watched, watched), "ibv_rc_pingpong -n 1")
    assert stat.S_IMODE(capture.stat().st_mode) == 0o600
