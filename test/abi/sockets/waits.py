# SPDX-License-Identifier: BSD-3-Clause
"""How programs wait for TCP sockets on loopback: `waits.py` runs every case, each in a child.

As with scenarios.py, each holds on the kernel's TCP too.
"""

import ctypes
import os
import resource
import select
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from select import EPOLLET, EPOLLIN, EPOLLONESHOT, EPOLLOUT

sys.path.append(str(Path(__file__).parents[2]))
from abi.sockets.cases import case, run_cases
from abi.sockets.scenarios import (
    BULK,
    LIBC,
    ON_SDP,
    UNWRAPPED,
    connected,
    dial,
    die,
    fork,
    join,
    listen,
    read_all,
    received_by_tcp,
    warm,
    with_peer,
)


def watching(watched: socket.socket | select.epoll, events: int = EPOLLIN) -> select.epoll:
    poller = select.epoll()
    poller.register(watched, events)
    return poller


def count_descriptors() -> int:
    return len(list(Path("/proc/self/fd").iterdir()))


def send_when_warm(sock: socket.socket) -> None:
    warm(sock)
    sock.recv(1)
    sock.send(b"a")
    select.select([sock], [], [])


@case
def spent_item_ignores_a_reset() -> None:
    client, server = connected()
    poller = watching(server, EPOLLIN | EPOLLONESHOT)
    client.send(b"a")
    assert poller.poll(9) == [(server.fileno(), EPOLLIN)]
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()
    assert poller.poll(0.05) == []
    poller.modify(server, EPOLLONESHOT)
    assert poller.poll(9) == [(server.fileno(), select.EPOLLERR | select.EPOLLHUP)]


@case
def spent_item_lets_its_stream_move() -> None:
    with listen() as listener:
        client, server = dial(listener.getsockname()), listener.accept()[0]
    poller = watching(client, EPOLLOUT | EPOLLONESHOT)
    assert poller.poll(9) == [(client.fileno(), EPOLLOUT)]
    warm(client, server)
    assert poller.poll(0) == []


@case
def item_outlives_the_descriptor_that_named_it() -> None:
    client, server = connected()
    poller, number, copy = watching(server), server.fileno(), server.dup()
    client.send(b"a")
    server.close()
    assert poller.poll(9) == [(number, EPOLLIN)] and copy.recv(9) == b"a"


@case
def child_keeps_the_item_that_its_parent_closes() -> None:
    client, server = connected()
    poller, expected = watching(server), [(server.fileno(), EPOLLIN)]
    child = fork(lambda: poller.poll(9) == expected or die())
    server.close()
    client.send(b"a")
    join(child)


@case
def parent_keeps_the_item_of_a_stream_that_its_child_moved() -> None:
    for ending in socket.socket.close, die:
        server, _ = with_peer(send_when_warm)
        poller = watching(server)
        os.waitpid(fork(lambda: (warm(server), ending(server))), 0)  # noqa: B023
        server.send(b".")
        assert poller.poll(9) == [(server.fileno(), EPOLLIN)]
        poller.unregister(server)


@case
def parent_deletes_the_item_of_a_stream_that_its_child_has_moved() -> None:
    server, _ = with_peer(send_when_warm)
    poller, (ours, theirs) = watching(server), socket.socketpair()
    child = fork(lambda: (warm(server), theirs.send(b"."), theirs.recv(1)))
    ours.recv(1)
    poller.unregister(server)
    ours.send(b".")
    join(child)
    server.send(b".")
    assert select.select([server], [], [], 9)[0] and poller.poll(0) == []


@case
def stream_moves_again_with_the_item_as_a_child_left_it() -> None:
    client, server = connected()
    poller = watching(server)
    join(fork(lambda: poller.modify(server, EPOLLOUT)))
    warm(client, server)
    client.send(b"a")
    assert poller.poll(9) == [(server.fileno(), EPOLLOUT)]


@case
def set_that_was_passed_on_reports_a_busy_stream_at_once() -> None:
    def receiver() -> None:
        stream, inherited = socket.recv_fds(theirs, 1, 2)[1]
        sock, poller = socket.socket(fileno=stream), select.epoll.fromfd(inherited)
        warm(sock)
        assert poller.poll(0) == []
        sock.send(b".")
        assert select.select([sock], [], [], 9)[0] and len(poller.poll(0)) == 1

    ours, theirs = socket.socketpair()
    child = fork(receiver)
    server, _ = with_peer(send_when_warm)
    with watching(server) as poller, server:
        socket.send_fds(ours, [b"."], [server.fileno(), poller.fileno()])
    join(child)


@case
def new_program_keeps_the_item_that_its_parent_closes() -> None:
    def forks(command: list[str]) -> int:
        return fork(lambda: os.execv(command[0], command))

    script = "import os, select, sys; os.write(int(sys.argv[2]), b'.')\n"
    script += "assert select.epoll.fromfd(int(sys.argv[1])).poll(9)"
    for start in (
        lambda command: os.posix_spawn(command[0], command, os.environ),
        lambda command: subprocess.Popen(command, pass_fds=[*map(int, command[-2:])]).pid,
        forks,
    ):
        client, server = connected()
        poller = watching(server)
        numbers = poller.fileno(), server.fileno()
        for number in numbers:
            os.set_inheritable(number, True)
        child = start([sys.executable, "-S", "-c", script, *map(str, numbers)])
        assert client.recv(1) == b"."
        server.close()
        client.send(b"a")
        join(child)


@case
def outer_set_follows_the_inner() -> None:
    client, server = connected()
    inner, before = watching(server), received_by_tcp(server)
    level, edge = watching(inner), watching(inner, EPOLLIN | EPOLLET)
    for _ in range(2):
        client.send(b"a")
        assert edge.poll(9) == level.poll(9) == [(inner.fileno(), EPOLLIN)]
    assert server.recv(2, socket.MSG_WAITALL) == b"aa"
    assert level.poll(0) == edge.poll(0) == []
    assert received_by_tcp(server) == before or not ON_SDP


@case
def parent_that_watches_for_a_hang_up_lets_its_worker_move() -> None:
    server, _ = with_peer(warm)
    ours, theirs = socket.socketpair()
    worker = fork(lambda: (theirs.recv(1), warm(server)))
    poller = select.poll()
    poller.register(server, select.POLLRDHUP)
    assert poller.poll(0) == []
    ours.send(b".")
    assert poller.poll(30_000) == [(server.fileno(), select.POLLRDHUP)]
    join(worker)


@case
def stopped_worker_leaves_the_stream_to_its_parent() -> None:
    def client(sock: socket.socket) -> None:
        warm(sock)
        sock.send(b"worker, parent")
        assert sock.recv(12, socket.MSG_WAITALL) == b"first second"

    def work() -> None:
        warm(server)
        server.recv(8)
        server.send(b"first ")
        signal.raise_signal(signal.SIGSTOP)

    server, peer = with_peer(client)
    os.waitpid(worker := fork(work), os.WUNTRACED)
    assert server.recv(99, socket.MSG_DONTWAIT) == b"parent"
    server.send(b"second")
    join(peer)
    os.kill(worker, signal.SIGCONT)
    join(worker)


@case
def receiving_nothing_waits_for_a_byte() -> None:
    client, server = connected()
    buffer = ctypes.create_string_buffer(1)
    assert LIBC.read(server.fileno(), buffer, 0) == 0
    assert LIBC.recv(server.fileno(), buffer, 0, socket.MSG_DONTWAIT) == -1
    client.send(b"a")
    assert LIBC.recv(server.fileno(), buffer, 0, socket.MSG_DONTWAIT) == 0
    assert server.recv(9) == b"a"


@case
def waits_work_with_no_descriptor_allowed() -> None:
    server, _ = with_peer(lambda sock: [(time.sleep(0.02), sock.send(b"a")) for _ in "12"])
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
    assert server.recv(1) == b"a"
    assert select.select([server, 1], [], [], 9)[0] and server.recv(1) == b"a"


@case
def first_wait_works_with_no_descriptor_allowed() -> None:
    with listen() as listener:
        client = dial(listener.getsockname())
        server = listener.accept()[0]
    client.send(b"a")
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
    assert select.select([server], [], [], 9)[0]


@case
def select_up_to_the_limit_on_open_files() -> None:
    """The kernel looks no further than the highest descriptors, so a plain fd_set will do."""

    def answer(bits: int, size: int) -> bytes:
        sets = ctypes.create_string_buffer(bits.to_bytes(size, "little") + b"\xff" * 512)
        assert LIBC.select(limit, None, sets, None, None) == bits.bit_count()
        return sets.raw[size:-1]

    limit = min(4096, most := resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, most))
    ends, pipe = connected(), os.pipe()[1]
    for bits in 1 << pipe, 1 << pipe | 1 << ends[0].fileno():
        assert answer(bits, 128) == b"\xff" * 512
    answer(1 << os.dup2(pipe, limit - 9) | 1 << ends[0].fileno(), 512)


@case
def threads_that_wait_on_tcp_hold_no_descriptors() -> None:
    def settles(count: int) -> bool:
        deadline = time.monotonic() + 9
        while count_descriptors() > count and time.monotonic() < deadline:
            time.sleep(0.005)
        return time.monotonic() < deadline

    connected()
    before = count_descriptors()
    pairs = [connected() for _ in range(24)]
    waits: list[Callable[[socket.socket], object]] = [
        lambda sock: sock.recv(1),
        lambda sock: select.select([sock], [], []),
    ]
    for number, (_, server) in enumerate(pairs):
        threading.Thread(target=waits[number % 2], args=[server], daemon=True).start()
    for client, _ in pairs:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 2)
    assert settles(before + 2 * len(pairs) + 8)


@case
def calls_ignore_a_copy_that_was_closed_unseen() -> None:
    with listen() as listener:
        client, server = dial(listener.getsockname()), listener.accept()[0]
    UNWRAPPED.close(os.dup(client.fileno()))
    stranger, its_peer = socket.socketpair()
    sent = client.send(BULK, socket.MSG_DONTWAIT)
    client.shutdown(socket.SHUT_WR)
    assert select.select([stranger, its_peer], [], [], 0)[0] == []
    assert read_all(server) == BULK[:sent]


@case
def stream_bound_to_an_interface_moves() -> None:
    with listen() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        warm(dial(listener.getsockname()), listener.accept()[0])


if __name__ == "__main__":
    run_cases()
