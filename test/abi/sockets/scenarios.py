# SPDX-License-Identifier: BSD-3-Clause
"""Things that programs do with TCP sockets on loopback: `scenarios.py NAME...`.

Each holds on the kernel's TCP too, which is how the assertions are known to be right. Under --sdp,
connected() proves that the stream which it gives has left TCP.
"""

import array
import asyncio
import ctypes
import errno
import faulthandler
import fcntl
import os
import random
import resource
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))
from abi.sockets.libraries import LIBC, UNWRAPPED
from abi.sockets.ring import Ring

TCP = socket.AF_INET, socket.SOCK_STREAM, 0
BULK = random.Random(1).randbytes(6 << 20)
ON_SDP = "UROCE_SDP" in os.environ
SCENARIOS: dict[str, Callable[[], None]] = {}


def scenario(function: Callable[[], None]) -> Callable[[], None]:
    SCENARIOS[function.__name__] = function
    return function


def listen(backlog: int = 16) -> socket.socket:
    return socket.create_server(("127.0.0.1", 0), backlog=backlog)


def dial(address: tuple[str, int]) -> socket.socket:
    return socket.create_connection(address)


def received_by_tcp(sock: socket.socket) -> int:
    return int(struct.unpack_from("Q", sock.getsockopt(6, socket.TCP_INFO, 136), 128)[0])


def warm(*ends: socket.socket) -> None:
    """Whoever holds an end that is not given does the same at the same time."""
    deadline = time.monotonic() + 20
    for end in ends:
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    moved = False
    while time.monotonic() < deadline:
        before = [received_by_tcp(end) for end in ends]
        for _ in range(20):
            for end in ends:
                end.send(bytes([moved]) * 2000)
            answers = [end.recv(2000, socket.MSG_WAITALL) for end in ends]
        if moved and all(answer[0] for answer in answers):
            return
        moved = not ON_SDP or before == [received_by_tcp(end) for end in ends]
    raise AssertionError("the stream did not move")


def send_until_moved(writer: socket.socket, reader: socket.socket) -> int:
    """Returns how many bytes that took."""
    before, sent = -1, 0
    while ON_SDP and before != (before := received_by_tcp(reader)):
        writer.sendall(BULK[:50_000])
        assert reader.recv(50_000, socket.MSG_WAITALL) == BULK[:50_000]
        sent += 50_000
    return sent


def connected() -> tuple[socket.socket, socket.socket]:
    with listen() as listener:
        ends = dial(listener.getsockname()), listener.accept()[0]
    warm(*ends)
    return ends


def with_peer(work: Callable[[socket.socket], object]) -> tuple[socket.socket, int]:
    """Returns a warm stream, and the child that does `work` with its other end."""

    def peer() -> None:
        warm(sock := dial(listener.getsockname()))
        work(sock)

    with listen() as listener:
        child = fork(peer)
        warm(sock := listener.accept()[0])
    return sock, child


def die(*_: object) -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def read_all(sock: socket.socket, size: int = 1 << 20) -> bytes:
    return b"".join(iter(lambda: sock.recv(size), b""))


def fill(sock: socket.socket) -> int:
    """Writes BULK, over and over, until the peer holds it back."""
    sent = 0
    while select.select([], [sock], [], 0.05)[1]:
        with suppress(BlockingIOError):
            while True:
                sent += sock.send(BULK[sent % len(BULK) :][:50_000], socket.MSG_DONTWAIT)
    return sent


@contextmanager
def fails(*numbers: int) -> Iterator[None]:
    number = None
    try:
        yield
    except OSError as error:
        number = error.errno
    assert number in numbers, number


def fork(work: Callable[[], object]) -> int:
    if pid := os.fork():
        return pid
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def join(pid: int) -> None:
    assert os.waitpid(pid, 0)[1] == 0


def later(work: Callable[[], object], delay: float = 0.02) -> None:
    threading.Timer(delay, work).start()


@scenario
def bulk_in_every_size() -> None:
    for write_size, read_size in (
        (1 << 22, 1 << 20),
        (300_000, 20_000),
        (300_000, 999),
        (900, 1 << 16),
    ):
        client, server = connected()
        with ThreadPoolExecutor() as pool, server:
            received = pool.submit(read_all, server, read_size)
            with client:
                for start in range(0, len(BULK), write_size):
                    client.sendall(BULK[start : start + write_size])
            assert received.result() == BULK


@scenario
def read_of_all_ends_at_urgent_data() -> None:
    ours, theirs = connected()
    theirs.send(b"before!", socket.MSG_OOB)
    theirs.sendall(b"after")
    theirs.shutdown(socket.SHUT_WR)
    assert ours.recv(len(BULK), socket.MSG_WAITALL) == b"before"
    assert ours.recv(1, socket.MSG_OOB) == b"!"
    assert read_all(ours) == b"after"


@scenario
def both_write_before_either_reads() -> None:
    ends = connected()
    for end in ends:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        end.sendall(BULK[:280_000])
    for end in ends:
        assert end.recv(280_000, socket.MSG_WAITALL) == BULK[:280_000]


@scenario
def both_directions_full() -> None:
    ends = connected()
    sent = [fill(end) for end in ends]
    for end in ends:
        end.shutdown(socket.SHUT_WR)
    for end, count in zip(reversed(ends), sent, strict=True):
        assert read_all(end) == (BULK * 3)[:count]


@scenario
def threads_share_the_poller() -> None:
    def echo(sock: socket.socket) -> None:
        while data := sock.recv(100):
            sock.sendall(data)

    def ask(sock: socket.socket) -> None:
        with sock:
            for number in range(200):
                sock.sendall(b"%4d" % number)
                assert sock.recv(4, socket.MSG_WAITALL) == b"%4d" % number

    with ThreadPoolExecutor(16) as pool:
        pairs = [connected() for _ in range(8)]
        for job in [pool.submit(*work) for a, b in pairs for work in ((echo, a), (ask, b))]:
            job.result()


@scenario
def timeouts() -> None:
    client, server = connected()
    with listen() as listener:
        brief = struct.pack("ll", 0, 30_000)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, brief)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, brief)
        with dial(listener.getsockname()), listener.accept()[0] as heir:
            for call in listener.accept, lambda: heir.recv(1):
                start = time.monotonic()
                with fails(errno.EAGAIN):
                    call()
                assert time.monotonic() - start >= 0.025
    with fails(errno.EAGAIN), server:
        while True:
            client.send(BULK)


@scenario
def low_water_mark() -> None:
    client, server = connected()
    server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 10)
    client.send(b"12345")
    assert select.select([server], [], [], 0.02)[0] == []
    later(lambda: client.send(b"678901"))
    assert select.select([server], [], [])[0] == [server]
    assert server.recv(100) == b"12345678901"


@scenario
def signals_interrupt_or_restart() -> None:
    client, server = connected()
    buffer = ctypes.create_string_buffer(8)
    signal.signal(signal.SIGALRM, lambda *_: None)
    # The short period lands in the spin, and the long one in the sleep.
    for period in 0.00005, 0.01:
        signal.setitimer(signal.ITIMER_REAL, period, period)
        assert (LIBC.read(server.fileno(), buffer, 8), ctypes.get_errno()) == (-1, errno.EINTR)
    signal.siginterrupt(signal.SIGALRM, False)
    entry = ctypes.create_string_buffer(struct.pack("ihh", server.fileno(), select.POLLIN, 0))
    assert (LIBC.poll(entry, 1, -1), ctypes.get_errno()) == (-1, errno.EINTR)
    later(lambda: client.send(b"x"), 0.05)
    assert LIBC.read(server.fileno(), buffer, 8) == 1
    signal.setitimer(signal.ITIMER_REAL, 0)


@scenario
def pending_signal_ends_ppoll() -> None:
    _client, server = connected()
    handled: list[int] = []
    signal.signal(signal.SIGUSR1, lambda number, _: handled.append(number))
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
    signal.raise_signal(signal.SIGUSR1)
    entry = ctypes.create_string_buffer(struct.pack("ihh", server.fileno(), select.POLLIN, 0))
    assert (LIBC.ppoll(entry, 1, None, bytes(128)), ctypes.get_errno()) == (-1, errno.EINTR)
    assert signal.pthread_sigmask(signal.SIG_BLOCK, ()) == {signal.SIGUSR1}
    assert handled == [signal.SIGUSR1]


@scenario
def broken_pipe() -> None:
    client, _server = connected()
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGPIPE})
    client.shutdown(socket.SHUT_WR)
    for flags, raised in (socket.MSG_NOSIGNAL, False), (0, True):
        with fails(errno.EPIPE):
            client.send(b"x", flags)
        assert bool(signal.sigtimedwait({signal.SIGPIPE}, 0)) == raised


@scenario
def bad_buffer() -> None:
    client, server = connected()
    client.send(b"kept")
    for call in LIBC.read, LIBC.write:
        assert (call(server.fileno(), ctypes.c_void_p(8), 4), ctypes.get_errno()) == (
            -1,
            errno.EFAULT,
        )
    assert server.recv(9) == b"kept"


@scenario
def epoll_among_other_descriptors() -> None:
    client, server = connected()
    output, intake = os.pipe()
    with select.epoll() as inner, select.epoll() as outer:
        inner.register(output, select.EPOLLIN)
        outer.register(inner, select.EPOLLIN)
        client.send(b"a")
        later(lambda: inner.register(server, select.EPOLLIN | select.EPOLLET))
        assert inner.poll() == [(server.fileno(), select.EPOLLIN)]
        assert inner.poll(0.01) == outer.poll(0) == []
        later(lambda: client.send(b"b"))
        assert outer.poll() == [(inner.fileno(), select.EPOLLIN)]
        assert select.select([inner], [], [])[0] == [inner]
        inner.modify(server, select.EPOLLIN)
        os.write(intake, b"c")
        assert {inner.poll(-1, 1)[0][0] for _ in range(4)} == {server.fileno(), output}
        server.close()
        assert inner.poll() == [(output, select.EPOLLIN)]


@scenario
def edge_for_writing() -> None:
    with listen() as listener, socket.socket() as client, select.epoll() as poller:
        client.setblocking(False)
        poller.register(client, select.EPOLLOUT | select.EPOLLET)
        assert client.connect_ex(listener.getsockname()) == errno.EINPROGRESS
        assert poller.poll() == [(client.fileno(), select.EPOLLOUT)]
        assert [client.connect_ex(listener.getsockname()) for _ in "12"] == [0, errno.EISCONN]
        server = listener.accept()[0]
        sent = fill(client)
        while poller.poll(0):
            sent += fill(client)
        later(lambda: server.recv(sent, socket.MSG_WAITALL))
        assert poller.poll() == [(client.fileno(), select.EPOLLOUT)]


@scenario
def refused() -> None:
    connected()
    with socket.socket() as nobody, socket.socket() as client:
        nobody.bind(("127.0.0.1", 0))
        with fails(errno.ECONNREFUSED):
            client.connect(nobody.getsockname())
        client.setblocking(False)
        assert client.connect_ex(nobody.getsockname()) == errno.EINPROGRESS
        assert select.select([], [client], [])[1] == [client]
        assert client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == errno.ECONNREFUSED


@scenario
def full_backlog_delays() -> None:
    with listen(1) as listener, socket.socket() as late:
        clients = [dial(listener.getsockname()), dial(listener.getsockname()), late]
        late.setblocking(False)
        assert late.connect_ex(listener.getsockname()) == errno.EINPROGRESS
        connected()
        assert select.select([], [late], [], 0)[1] == []
        ports = {listener.accept()[1][1] for _ in clients}
        assert ports == {client.getsockname()[1] for client in clients}


@scenario
def listeners_on_one_port() -> None:
    with listen() as first:
        port = first.getsockname()[1]
        second = socket.create_server(("127.0.0.2", port))
        third = socket.create_server(("::", port), family=socket.AF_INET6)
        for listener, address in [(first, "127.0.0.1"), (second, "127.0.0.2"), (third, "::1")] * 4:
            with dial((address, port)), listener.accept()[0] as server:
                assert server.getsockname()[0] == address
        with fails(errno.ECONNREFUSED):
            dial(("127.0.0.3", port))


@scenario
def accept_after_descriptors_ran_out() -> None:
    """No wrapper sees this client's socket made."""
    connected()
    with listen() as listener, socket.socket(fileno=UNWRAPPED.socket(*TCP)) as client:
        client.connect(listener.getsockname())
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        with fails(errno.EMFILE):
            listener.accept()
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert listener.accept()[1] == client.getsockname()


@scenario
def event_loop() -> None:
    async def echo(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(await reader.read())
        await writer.drain()
        writer.close()

    async def ask(port: int) -> bytes:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(BULK)
        writer.write_eof()
        return await reader.read()

    async def converse() -> None:
        port = (await asyncio.start_server(echo, "127.0.0.1", 0)).sockets[0].getsockname()[1]
        assert await asyncio.gather(*[ask(port) for _ in range(4)]) == [BULK] * 4

    asyncio.run(converse())


@scenario
def splice_through_a_pipe() -> None:
    (client, inner), (outer, server) = connected(), connected()
    output, intake = os.pipe()
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: (client.sendall(BULK), client.close()))
        received = pool.submit(read_all, server)
        while count := os.splice(inner.fileno(), intake, 1 << 20):
            while count:
                count -= os.splice(output, outer.fileno(), count)
        outer.close()
        assert received.result() == BULK


@scenario
def splice_of_odd_pieces_does_not_overfill_the_pipe() -> None:
    client, server = connected()
    _output, intake = os.pipe()
    for size in 65536, 7000, 65536:
        client.sendall(BULK[:size])
    server.recv(62536, socket.MSG_WAITALL)
    time.sleep(0.05)
    assert os.splice(server.fileno(), intake, 1 << 20) > 0


@scenario
def closing_every_descriptor() -> None:
    client, server = connected()
    first = max(client.fileno(), server.fileno()) + 1
    os.closerange(first, 1 << 20)
    for fd in range(first, 1024):
        with fails(errno.EBADF):
            os.close(fd)
    later(lambda: client.send(b"still"))
    assert server.recv(9) == b"still"
    connected()


@scenario
def stdio() -> None:
    def greet(address: tuple[str, int]) -> None:
        LIBC.fdopen.restype = ctypes.c_void_p
        LIBC.fputs(b"unflushed", ctypes.c_void_p(LIBC.fdopen(dial(address).detach(), b"w")))
        LIBC.exit(0)

    with listen() as listener:
        address = listener.getsockname()
        join(fork(lambda: greet(address)))
        assert read_all(listener.accept()[0]) == b"unflushed"


@scenario
def bytes_outlive_the_writer() -> None:
    for ending in os._exit, LIBC.exit, LIBC.quick_exit, die:
        output, intake = os.pipe()

        def write(end: Callable[[int], object], report: int, sock: socket.socket) -> None:
            os.write(report, b"%d" % fill(sock))
            end(0)

        server, child = with_peer(partial(write, ending, intake))
        os.waitpid(child, 0)
        assert read_all(server) == (BULK * 3)[: int(os.read(output, 20))]


@scenario
def killed_peer() -> None:
    server, child = with_peer(lambda _: signal.pause())
    later(lambda: os.kill(child, signal.SIGKILL))
    assert server.recv(1) == b""
    with fails(errno.EPIPE, errno.ECONNRESET):
        while True:
            server.send(BULK)


@scenario
def killed_writer_leaves_its_bytes_to_the_next_program() -> None:
    server, child = with_peer(lambda sock: die([sock.send(b"%4d" % line) for line in range(999)]))
    os.waitpid(child, 0)
    assert server.recv(4) == b"   0"
    copy = subprocess.run(["/bin/cat"], stdin=server, stdout=subprocess.PIPE, env={}, check=True)
    assert copy.stdout == b"".join(b"%4d" % line for line in range(1, 999))


@scenario
def killed_reader_resets_a_writer_whose_bytes_it_had_not_read() -> None:
    server, child = with_peer(lambda sock: die(sock.recv(1)))
    server.send(b"ab")
    os.waitpid(child, 0)
    with fails(errno.ECONNRESET):
        server.recv(1)


@scenario
def stopped_writer_does_not_hold_up_a_hand_over() -> None:
    server, child = with_peer(
        lambda sock: (sock.send(b"late"), os.kill(os.getpid(), signal.SIGSTOP))
    )
    os.waitpid(child, os.WUNTRACED)
    head = subprocess.run(["head", "-c4"], stdin=server, stdout=subprocess.PIPE, check=True)
    os.kill(child, signal.SIGKILL)
    assert (head.stdout, server.recv(1)) == (b"late", b"")


@scenario
def parent_goes_on_where_its_killed_worker_stopped() -> None:
    def client(sock: socket.socket) -> None:
        warm(sock)
        sock.sendall(b"worker, parent")
        assert read_all(sock) == b"first second"

    server, child = with_peer(client)
    worker = fork(lambda: die(warm(server), server.recv(8), server.send(b"first ")))
    os.waitpid(worker, 0)
    server.send(b"second")
    assert server.recv(99) == b"parent"
    server.close()
    join(child)


@scenario
def parent_uses_a_stream_that_its_worker_has_moved() -> None:
    def client(sock: socket.socket) -> None:
        warm(sock)
        sock.sendall(b"for the parent")
        assert read_all(sock) == b"first second"

    server, child = with_peer(client)
    output, intake = os.pipe()
    worker = fork(lambda: (warm(server), server.send(b"first "), os.close(intake), signal.pause()))
    os.close(intake)
    os.read(output, 1)
    server.send(b"second")
    assert server.recv(99) == b"for the parent"
    os.kill(worker, signal.SIGKILL)
    server.close()
    join(child)


@scenario
def unseen_writes_keep_their_place() -> None:
    client, server = connected()
    for number in range(0, 6, 2):
        client.send(b"%d" % number)
        assert UNWRAPPED.write(client.fileno(), b"%d" % (number + 1), 1) == 1
    client.close()
    assert read_all(server) == b"012345"


@scenario
def unseen_reads_and_waits_get_their_bytes() -> None:
    buffer = ctypes.create_string_buffer(9)
    client, server = connected()
    client.send(b"ab")
    assert server.recv(1) == b"a"
    assert UNWRAPPED.read(server.fileno(), buffer, 9) == 1 and buffer.value == b"b"
    warm(client, server)
    client.send(b"c")
    entry = ctypes.create_string_buffer(struct.pack("ihh", server.fileno(), select.POLLIN, 0))
    assert UNWRAPPED.poll(entry, 1, -1) == 1


@scenario
def unseen_close_reaches_the_peer_and_frees_the_number() -> None:
    client, server = connected()
    client.send(b"last")
    with tempfile.TemporaryFile() as file:
        UNWRAPPED.dup2(file.fileno(), number := client.detach())
        os.write(number, b"for the file")
        assert (read_all(server), os.pread(number, 99, 0)) == (b"last", b"for the file")
    client, server = connected()
    UNWRAPPED.close(client.detach())
    assert server.recv(1) == b""


@scenario
def close_leaves_a_waiting_reader_its_socket() -> None:
    client, server = connected()
    later(lambda: (server.close(), client.send(b"x")), 0.2)
    assert os.read(server.fileno(), 9) == b"x"
    assert client.recv(1) == b""


@scenario
def one_long_call_moves_its_stream() -> None:
    with listen() as listener:
        client, server = dial(listener.getsockname()), listener.accept()[0]
    size = 400 << 20
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(client.send, bytes(size))
        assert LIBC.recv(server.fileno(), None, size, socket.MSG_WAITALL | socket.MSG_TRUNC) == size
    assert sent.result() == size and (received_by_tcp(server) < size or not ON_SDP)


@scenario
def half_closed_download_stays_busy() -> None:
    with listen() as listener:
        client, server = dial(listener.getsockname()), listener.accept()[0]
    client.send(b"?")
    assert server.recv(1) == b"?"
    send_until_moved(server, client)
    client.shutdown(socket.SHUT_WR)
    assert server.recv(1) == b""
    server.send(b"still")
    before = received_by_tcp(client)
    assert client.recv(9) == b"still"
    server.send(b"here")
    assert client.recv(9) == b"here" and (received_by_tcp(client) == before or not ON_SDP)


@scenario
def one_shot_item_fires_once_across_a_move() -> None:
    with listen() as listener, select.epoll() as poller:
        client, server = dial(listener.getsockname()), listener.accept()[0]
        poller.register(server, select.EPOLLIN | select.EPOLLONESHOT)
        for _ in range(1500):
            client.send(b"x")
            assert (poller.poll(), poller.poll(0)) == ([(server.fileno(), select.EPOLLIN)], [])
            server.recv(1)
            poller.modify(server, select.EPOLLIN | select.EPOLLONESHOT)
        warm(client, server)


@scenario
def signal_for_input() -> None:
    client, server = connected()
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGIO})
    fcntl.fcntl(server, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(server, fcntl.F_SETFL, os.O_ASYNC)
    client.send(b"x")
    assert signal.sigtimedwait({signal.SIGIO}, 20) and server.recv(1) == b"x"


@scenario
def streams_leave_the_program_its_descriptors() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (800, 800))
    ends = [connected() for _ in range(25)]
    others = [socket.socket() for _ in range(715)]
    assert others[-1].fileno() < 800
    for client, server in ends:
        client.send(b"x")
        assert server.recv(1) == b"x"


@scenario
def ring_made_while_bytes_lie_unread() -> None:
    client, server = connected()
    client.send(b"a")
    ring = Ring(LIBC)
    ring.send(client.fileno(), b"b")
    client.send(b"c")
    assert ring.receive(server.fileno(), 3, socket.MSG_WAITALL) == b"abc"


@scenario
def ring_reads_and_writes_a_stream_that_has_moved() -> None:
    for libc in UNWRAPPED, LIBC:

        def echo(libc: ctypes.CDLL, sock: socket.socket) -> None:
            sock.send(sock.recv(1))
            ring = Ring(libc)
            while data := ring.read(sock.fileno(), 9):
                assert ring.write(sock.fileno(), data[:1]) == 1
                sock.send(data[1:])

        sock, child = with_peer(partial(echo, libc))
        ask_echo(sock, BULK[:5000])
        join(child)


@scenario
def ring_made_past_the_c_library_keeps_streams_on_tcp() -> None:
    ring = Ring(UNWRAPPED)
    with listen() as listener:
        client, server = dial(listener.getsockname()), listener.accept()[0]
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for _ in range(3000):
        client.send(b"a")
        assert server.recv(1) == b"a"
    client.send(b"b")
    ring.send(client.fileno(), b"c")
    assert ring.receive(server.fileno(), 2, socket.MSG_WAITALL) == b"bc"


@scenario
def stopped_peer() -> None:
    server, child = with_peer(lambda sock: sock.sendall(read_all(sock)))
    os.kill(child, signal.SIGSTOP)
    later(lambda: os.kill(child, signal.SIGCONT), 0.7)
    server.sendall(BULK)
    server.shutdown(socket.SHUT_WR)
    assert read_all(server) == BULK


def serve_echo(sock: socket.socket) -> None:
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    assert sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
    sock.sendall(read_all(sock))
    assert sock.getsockname()[0] == "127.0.0.1"
    sock.close()


def serve_one(listener: socket.socket, delay: float) -> None:
    time.sleep(delay)
    serve_echo(listener.accept()[0])


def ask_echo(sock: socket.socket, data: bytes = BULK) -> None:
    with sock:
        sock.sendall(data)
        sock.shutdown(socket.SHUT_WR)
        assert read_all(sock) == data


@scenario
def accept_then_fork() -> None:
    for work in serve_echo, lambda sock: join(fork(lambda: serve_echo(sock))):
        client, server = connected()
        with server:
            child = fork(partial(work, server))
        ask_echo(client)
        join(child)


@scenario
def child_that_ignores_the_stream() -> None:
    client, server = connected()
    output, intake = os.pipe()
    child = fork(lambda: os.read(output, 1))
    client.send(b"a")
    assert server.recv(1) == b"a"
    client.close()
    assert select.select([server], [], [], 0.05)[0] == []
    os.write(intake, b".")
    assert server.recv(1) == b""
    join(child)


@scenario
def parent_and_child_share_a_stream() -> None:
    client, server = connected()
    client.sendall(b"child, parent")
    join(fork(lambda: server.sendall(server.recv(7, socket.MSG_WAITALL).upper())))
    serve_echo_after = threading.Thread(target=serve_echo, args=[server])
    serve_echo_after.start()
    client.shutdown(socket.SHUT_WR)
    assert read_all(client) == b"CHILD, parent"


@scenario
def asynchronous_reads_come_before_bytes_that_are_written_unseen() -> None:
    def by_posix(fd: int, address: int) -> None:
        request = ctypes.create_string_buffer(struct.pack("i12xQQ", fd, address, 1), 168)
        assert not LIBC.aio_read(request)
        assert not LIBC.aio_suspend(ctypes.byref(ctypes.pointer(request)), 1, None)

    def by_linux(fd: int, address: int) -> None:
        request = ctypes.create_string_buffer(struct.pack("20xIQQ", fd, address, 1), 64)
        setup, submit = {"x86_64": (206, 209), "aarch64": (0, 2)}[os.uname().machine]
        assert not LIBC.syscall(setup, 1, ctypes.byref(context := ctypes.c_void_p()))
        requests = ctypes.byref(ctypes.pointer(request))
        assert LIBC.syscall(submit, context, ctypes.c_long(1), requests) == 1

    for read in by_posix, by_linux:
        client, server = connected()
        client.send(b"1")
        read(server.fileno(), ctypes.addressof(buffer := ctypes.create_string_buffer(1)))
        assert buffer.raw == b"1"
        client.send(b"2")
        UNWRAPPED.write(client.fileno(), b"3", 1)
        read(server.fileno(), ctypes.addressof(buffer))
        assert buffer.raw + server.recv(1) == b"23"


@scenario
def parent_exits_first() -> None:
    def parent(address: tuple[str, int]) -> None:
        sock = dial(address)
        fork(lambda: (time.sleep(0.1), serve_echo(sock)))

    with listen() as listener:
        pid = fork(lambda: parent(listener.getsockname()))
        ask_echo(listener.accept()[0])
    join(pid)


@scenario
def reader_that_preempts_a_full_writer_wakes_it() -> None:
    def upload() -> None:
        os.nice(19)
        for _ in range(500):
            with dial(listener.getsockname()) as sock:
                sock.sendall(BULK[:400_000])

    with listen() as listener:
        child = fork(upload)
        for _ in range(500):
            with listener.accept()[0] as sock:
                assert len(read_all(sock)) == 400_000
    join(child)


@scenario
def exec_with_the_stream_as_standard_io() -> None:
    client, server = connected()
    with server:
        child = fork(
            lambda: ([os.dup2(server.fileno(), fd) for fd in (0, 1)], os.execvp("cat", ["cat"]))
        )
    ask_echo(client, b"inetd")
    join(child)
    client, server = connected()
    with server:
        actions = [(os.POSIX_SPAWN_DUP2, server.fileno(), fd) for fd in (0, 1)]
        child = os.posix_spawnp("cat", ["cat"], os.environ, file_actions=actions)
    ask_echo(client, b"spawn")
    join(child)


@scenario
def subprocess_leaves_streams_alone() -> None:
    client, server = connected()
    subprocess.run(["true"], check=True, close_fds=True)
    client.send(b"a")
    assert server.recv(1) == b"a"


@scenario
def stream_passed_to_another_process() -> None:
    ours, theirs = socket.socketpair()
    child = fork(lambda: os.write(socket.recv_fds(theirs, 1, 1)[1][0], b"passed"))
    client, server = connected()
    with server:
        rights = array.array("i", [server.fileno()])
        ours.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, rights)])
    assert read_all(client) == b"passed"
    join(child)


@scenario
def preforked_workers() -> None:
    """A worker stays with its connection, so none may be left waiting behind another."""

    def work() -> None:
        sock = listener.accept()[0]
        sock.send(b"!")
        serve_echo(sock)

    with listen() as listener:
        address = listener.getsockname()
        workers = [fork(work) for _ in range(4)]
        time.sleep(0.1)
        clients = [dial(address) for _ in workers]
        assert [client.recv(1) for client in clients] == [b"!"] * len(workers)
    for client in clients:
        ask_echo(client, b"worker")
    for worker in workers:
        join(worker)


@scenario
def parent_closes_the_listener_and_connects() -> None:
    for delay in 0, 0.2:
        with listen() as listener:
            address = listener.getsockname()
            child = fork(partial(serve_one, listener, delay))
        ask_echo(dial(address), b"early")
        join(child)


@scenario
def exit_while_threads_write() -> None:
    def program(address: tuple[str, int]) -> None:
        def flood() -> None:
            while True:
                sock.send(BULK[:1000])

        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        sock = dial(address)
        threading.Thread(target=flood).start()
        sock.recv(1)
        LIBC.exit(0)

    with listen() as listener:
        child = fork(lambda: program(listener.getsockname()))
        server = listener.accept()[0]
    server.recv(1)
    server.send(b".")
    assert read_all(server)
    join(child)


@scenario
def listener_begins_anew_after_a_shutdown() -> None:
    with listen() as listener:
        listener.shutdown(socket.SHUT_RD)
        listener.listen()
        with dial(listener.getsockname()) as client, listener.accept()[0] as server:
            warm(client, server)


@scenario
def socket_reaches_itself() -> None:
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        sock.connect(sock.getsockname())
        sock.send(b"a")
        assert sock.recv(9) == b"a"


@scenario
def daemon_inherits_the_listener() -> None:
    output, intake = os.pipe()

    def start() -> None:
        listener = listen()
        fork(partial(serve_one, listener, 0.1))
        os.write(intake, b"%d" % listener.getsockname()[1])

    join(fork(start))
    ask_echo(dial(("127.0.0.1", int(os.read(output, 9)))))


if __name__ == "__main__":
    faulthandler.register(signal.SIGTERM, chain=True)
    for name in sys.argv[1:]:
        SCENARIOS[name]()
