# SPDX-License-Identifier: BSD-3-Clause
"""Makes seeded socket calls on both ends of connections, and prints what each one gave.

    differential.py SEED CONNECTIONS [EXPECTED]

On loopback the kernel's TCP has delivered everything by the time a call returns, and SDP has not.
So a second run is given the first one's output, and before each call it waits until the two ends
look as they did there. Its own output is what it really saw.
"""

import errno
import fcntl
import os
import random
import select
import socket
import struct
import sys
import tempfile
import termios
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

EVENTS = select.POLLIN | select.POLLOUT | select.POLLPRI | select.POLLRDHUP
# Little enough that neither transport runs out of buffers, whose sizes differ.
BUDGET = 30_000
SIZES = (0, 1, 2, 7, 100, 112, 113, 2048, 2049, 5000)
PATTERN = random.Random(0).randbytes(2 * max(SIZES))


def outcome(call: Callable[..., object], *arguments: object) -> str:
    try:
        return repr(call(*arguments))
    except OSError as error:
        return errno.errorcode[error.errno]


def digest(data: bytes) -> tuple[int, int]:
    return len(data), zlib.crc32(data)


class End:
    """Each public method is one kind of call."""

    def __init__(self, sock: socket.socket, dice: random.Random, file: int) -> None:
        self._sock, self._dice, self._file = sock, dice, file
        self._budget = BUDGET
        self._epoll = select.epoll()
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _size(self) -> int:
        return self._dice.choice(SIZES)

    def _bytes(self) -> bytes:
        start, size = self._dice.randrange(max(SIZES)), min(self._size(), self._budget)
        self._budget -= size
        return PATTERN[start : start + size]

    def __str__(self) -> str:
        if self._sock.fileno() < 0:
            return "closed"
        poller = select.poll()
        poller.register(self._sock, EVENTS)
        events = [events for _, events in poller.poll(0)]
        unread = struct.unpack("i", fcntl.ioctl(self._sock, termios.FIONREAD, bytes(4)))[0]
        return f"events {events} unread {unread}"

    def write(self) -> object:
        return os.write(self._sock.fileno(), self._bytes())

    def writev(self) -> object:
        return os.writev(self._sock.fileno(), [self._bytes(), b"", self._bytes()])

    def send(self) -> object:
        return self._sock.send(self._bytes(), socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)

    def sendto(self) -> object:
        return self._sock.sendto(self._bytes(), self._sock.getsockname())

    def sendmsg(self) -> object:
        return self._sock.sendmsg([self._bytes(), self._bytes()])

    def sendfile(self) -> object:
        return os.sendfile(self._sock.fileno(), self._file, self._size(), len(self._bytes()))

    def splice_in(self) -> object:
        output, intake = os.pipe()
        with os.fdopen(output, "rb"), os.fdopen(intake, "wb"):
            os.write(intake, self._bytes())
            return os.splice(output, self._sock.fileno(), 9000, flags=os.SPLICE_F_NONBLOCK)

    def read(self) -> object:
        return digest(os.read(self._sock.fileno(), self._size()))

    def readv(self) -> object:
        parts = [bytearray(self._size()) for _ in range(3)]
        return os.readv(self._sock.fileno(), parts), digest(b"".join(parts))

    def recv(self) -> object:
        flags = self._dice.choice((0, socket.MSG_PEEK, socket.MSG_WAITALL, socket.MSG_OOB))
        return flags, digest(self._sock.recv(self._size(), flags))

    def discard(self) -> object:
        return self._sock.recv_into(bytearray(self._size()), 0, socket.MSG_TRUNC)

    def recvfrom(self) -> object:
        data, sender = self._sock.recvfrom(self._size() + 1)
        return digest(data), sender

    def recvmsg(self) -> object:
        data, *rest = self._sock.recvmsg(self._size(), 64)
        return digest(data), rest

    def select(self) -> object:
        return [len(ready) for ready in select.select(*[[self._sock]] * 3, 0)]

    def epoll(self) -> object:
        change = self._dice.choice((self._epoll.register, self._epoll.modify))
        mode = self._dice.choice((0, select.EPOLLET, select.EPOLLONESHOT))
        changed = outcome(change, self._sock, self._dice.randrange(1 << 14) & EVENTS | mode)
        seen = [[events for _, events in self._epoll.poll(0)] for _ in range(2)]
        return changed, seen, outcome(self._epoll.unregister, self._sock)

    def dup(self) -> object:
        with self._sock as original:
            self._sock = original.dup()
        return os.get_blocking(self._sock.fileno())

    def error(self) -> object:
        return self._sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)

    def names(self) -> object:
        return self._sock.getsockname()[0], self._sock.getpeername()[0]

    def misuse(self) -> object:
        return outcome(self._sock.accept), outcome(self._sock.shutdown, 7)

    def shutdown(self) -> object:
        how = self._dice.choice((socket.SHUT_RD, socket.SHUT_WR, socket.SHUT_WR, socket.SHUT_RDWR))
        return how, outcome(self._sock.shutdown, how)

    def close(self) -> None:
        self._sock.close()
        self._epoll.close()

    def abort(self) -> None:
        self._sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()


CALLS = [name for name in vars(End) if not name.startswith("_")]
WEIGHTS = [{"close": 0.3, "abort": 0.15, "shutdown": 0.8}.get(name, 1) for name in CALLS]


def connect(dice: random.Random) -> tuple[socket.socket, socket.socket]:
    bound, address = dice.choice((("127.0.0.1",) * 2, ("::1",) * 2, ("::", "127.0.0.1")))
    family = socket.AF_INET6 if ":" in bound else socket.AF_INET
    with socket.create_server((bound, 0), family=family, dualstack_ipv6=bound == "::") as listener:
        client = socket.create_connection((address, listener.getsockname()[1]))
        server, peer = listener.accept()
    assert peer[1] == client.getsockname()[1]
    return client, server


def converse(dice: random.Random, file: int, expected: Iterator[str]) -> None:
    ends = [End(sock, dice, file) for sock in connect(dice)]
    for _ in range(40):
        wanted, deadline = next(expected, None), time.monotonic() + 30
        while (seen := f"{ends[0]}; {ends[1]}") != (wanted or seen) and time.monotonic() < deadline:
            time.sleep(0.0002)
        print(seen)
        if wanted and seen != wanted:
            sys.exit(0)
        side, [name] = dice.randrange(2), dice.choices(CALLS, WEIGHTS)
        print(side, name, str(ends[side]) == "closed" or outcome(getattr(ends[side], name)))
        next(expected, None)
    for end in ends:
        end.close()


def main(seed: str, connections: str, expected: str = os.devnull) -> None:
    lines = iter(Path(expected).read_text().splitlines())
    with tempfile.TemporaryFile() as file:
        os.write(file.fileno(), PATTERN)
        for number in range(int(connections)):
            converse(random.Random(f"{seed} {number}"), file.fileno(), lines)


if __name__ == "__main__":
    main(*sys.argv[1:])
