# SPDX-License-Identifier: BSD-3-Clause
"""Small servers and clients for the tests and the benchmark: `peers.py ROLE ARGUMENT...`."""

import ctypes
import errno
import itertools
import os
import re
import resource
import select
import signal
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))
from abi.sockets.libraries import LIBC, UNWRAPPED
from abi.sockets.ring import Ring

INSISTING_HOP_LIMIT = 180
IP_MINTTL = 21


def resident_kib() -> int:
    [kib] = re.findall(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kib)


def echo(port: str, address: str = "::") -> None:
    """Answers each message with itself, and "?" with its resident memory."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    listener = socket.create_server(
        (address, int(port)), family=family, dualstack_ipv6=address == "::", backlog=4096
    )
    poller = select.epoll()
    poller.register(listener, select.EPOLLIN)
    while True:
        for fd, _ in poller.poll():
            if fd == listener.fileno():
                poller.register(listener.accept()[0].detach(), select.EPOLLIN)
                continue
            with suppress(ConnectionError):
                if data := os.read(fd, 1 << 16):
                    if data == b"quit":
                        return
                    os.write(fd, b"%d" % resident_kib() if data == b"?" else data)
                    continue
            os.close(fd)


def deaf(port: str) -> None:
    """Reads nothing until its one connection ends."""
    with socket.create_server(("127.0.0.1", int(port))) as listener, select.epoll() as poller:
        poller.register(sock := listener.accept()[0], select.EPOLLRDHUP)
        poller.poll()
        sock.close()


def ask(sock: socket.socket, message: bytes = b"ping") -> bytes:
    sock.sendall(message)
    return sock.recv(100)


def timed(address: str, *ports: str) -> None:
    """Prints how many seconds each connection took, or its error."""
    for port in ports:
        start = time.monotonic()
        try:
            with socket.create_connection((address, int(port))) as sock:
                assert ask(sock) == b"ping"
            print(time.monotonic() - start)
        except OSError as error:
            print(error.strerror)


def fickle(address: str, port: str, event: str) -> None:
    """Does something that ends a detour, once the ends have met and before its first byte."""
    with socket.create_connection((address, int(port))) as sock:
        time.sleep(0.1)
        if event == "tos":
            sock.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, 104)
        elif bool(child := os.fork()) == (event == "child"):
            sock.close()
            sys.exit(child and os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        assert ask(sock) == b"ping"


def chatter(address: str, port: str) -> None:
    """Keeps a stream busy, and checks every byte."""
    with socket.create_connection((address, int(port))) as sock:
        for number in range(3000):
            assert ask(sock, b"%4d" % number) == b"%4d" % number
        sock.sendall(b"quit")


def nonblocking(address: str, port: str) -> None:
    """Connects as an event loop does, from a socket that is already in its epoll set."""
    with socket.socket() as sock, select.epoll() as poller:
        sock.setblocking(False)
        poller.register(sock, select.EPOLLOUT | select.EPOLLET)
        sock.connect_ex((address, int(port)))
        assert poller.poll() == [(sock.fileno(), select.EPOLLOUT)]
        sock.setblocking(True)
        assert ask(sock) == b"ping"


def hold(address: str, port: str) -> None:
    """Pings until the connection ends or the file "enough" appears, and says which it was."""
    with socket.create_connection((address, int(port))) as sock:
        print(ask(sock), flush=True)
        while not Path("enough").exists():
            if select.select([sock], [], [], 0.01)[0]:
                with suppress(ConnectionResetError):
                    assert sock.recv(1) == b""
                print("ended")
                return
        print(ask(sock, b"still here"))
        sock.sendall(b"quit")


def crowd(address: str, port: str, count: str) -> None:
    """Prints the KiB that each of that many idle connections takes, here and in the server."""
    first = socket.create_connection((address, int(port)))
    before = int(ask(first, b"?")), resident_kib()
    socks = [socket.create_connection((address, int(port))) for _ in range(int(count))]
    for sock in socks * 2:
        assert ask(sock) == b"ping"
    after = int(ask(first, b"?")), resident_kib()
    print(*((new - old) / len(socks) for old, new in zip(before, after, strict=True)))
    first.sendall(b"quit")


def await_file(name: str) -> None:
    while not Path(name).exists():
        time.sleep(0.005)


def warm(sock: socket.socket) -> None:
    """Goes on until the bytes of both directions have left TCP. The peer echoes until "!"."""
    before = None
    while before != (counts := sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 136)[120:]):
        before = counts
        for _ in range(50):
            ask(sock, b".")
    ask(sock, b"!")


def watch_end(sock: socket.socket) -> None:
    """Prints the last read, and the error of a reset that follows it."""
    select.select([sock], [], [])
    time.sleep(0.5)
    print(sock.recv(1), sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))


def await_keepalive(sock: socket.socket) -> None:
    """The first probe comes after an idle stream has started back to TCP."""
    for name, value in (
        (socket.TCP_KEEPIDLE, 15),
        (socket.TCP_KEEPINTVL, 1),
        (socket.TCP_KEEPCNT, 2),
    ):
        sock.setsockopt(socket.IPPROTO_TCP, name, value)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    time.sleep(0.2)
    print("sent", flush=True)
    select.select([sock], [], [])
    print(errno.errorcode[sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)])


def giver(port: str, ending: str = "stop") -> None:
    """Serves a download, and stops itself or pauses before the last of it is read."""
    with socket.create_server(("", int(port))) as listener, listener.accept()[0] as sock:
        for _ in range(600):
            sock.sendall(bytes(8000))
            time.sleep(0.001)
        sock.sendall(bytes(1000))
        if ending == "pause":
            signal.pause()
        if ending == "probe":
            await_keepalive(sock)
            return
        time.sleep(0.01)
        signal.raise_signal(signal.SIGSTOP)
        watch_end(sock)


def taker(address: str, port: str) -> None:
    with socket.create_connection((address, int(port))) as sock:
        for _ in range(600):
            assert sock.recv(8000, socket.MSG_WAITALL) == bytes(8000)
        time.sleep(0.1)
        for _ in range(100):
            assert sock.recv(10, socket.MSG_WAITALL) == bytes(10)


def writer(port: str, ending: str, count: str = "100") -> None:
    """Writes lines to a warm stream once the file "write" appears, and then ends that way."""
    with socket.create_server(("", int(port))) as listener:
        sock = listener.accept()[0]
    while (word := sock.recv(1)) == b".":
        sock.send(word)
    sock.send(word)
    await_file("write")
    if ending.startswith("answer"):
        sock.recv(1)
    ring = Ring(UNWRAPPED) if "ring" in ending else None
    for line in range(int(count)):
        text = b"%99d\n" % line
        if ring and ending == "ring" and line % 10 == 9:
            ring.write(sock.fileno(), text)
        else:
            unseen = ending == "unseen" and line % 10 == 9
            (UNWRAPPED if unseen else LIBC).write(sock.fileno(), text, 100)
    print("written", flush=True)
    if ring and ending == "ring-close":
        ring.close(sock.detach())
    if ending in ("dally", "abort"):
        time.sleep(0.9 if ending == "dally" else 0.15)
    if ending == "abort":
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    if ending in ("answer", "answer-exit", "abort"):
        sock.close()
        print("closed", flush=True)
    if ending == "shut":
        await_file("read")
        sock.shutdown(socket.SHUT_WR)
    if ending in ("watch", "shut"):
        watch_end(sock)
    if ending in ("pause", "ring-close", "answer"):
        signal.pause()


def read_by(how: str, sock: socket.socket) -> Callable[[], bytes]:
    if how == "ring":
        return partial(Ring(UNWRAPPED).read, sock.fileno(), 1 << 16)
    if how == "cat":
        return partial(subprocess.check_output, "/bin/cat", stdin=sock, env={})
    buffer = ctypes.create_string_buffer(1 << 16)
    libc = UNWRAPPED if how == "unseen" else LIBC

    def read() -> bytes:
        if (count := libc.read(sock.fileno(), buffer, len(buffer))) < 0:
            raise OSError(ctypes.get_errno(), "")
        return buffer.raw[:count]

    return read


def reader(address: str, port: str, how: str = "seen", most: str = "1000000") -> None:
    """Reads from a warm stream, and says how many lines came in order, and how the stream ended.

    With "late" before `how`, it waits for the file "read".
    """
    sock = socket.create_connection((address, int(port)))
    warm(sock)
    print("warm", flush=True)
    if how.startswith("late-"):
        await_file("read")
    data, ending, read = b"", "end", read_by(how.removeprefix("late-"), sock)
    try:
        while len(data) < 100 * int(most) and (part := read()):
            data += part
    except OSError as error:
        ending = errno.errorcode[error.errno]
    lines = b"".join(b"%99d\n" % line for line in range(len(data) // 100))
    assert data == lines, (data[:110], len(data), ending)
    print(len(data) // 100, ending)


def cramped_reader(address: str, port: str) -> None:
    """Has little room, and is slow to start reading once the file "read" appears."""
    with socket.socket() as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32768)
        sock.connect((address, int(port)))
        warm(sock)
        print("warm", flush=True)
        await_file("read")
        time.sleep(0.3)
        print(sum(map(len, iter(read_by("seen", sock), b""))) // 100)


def leaving_taker(address: str, port: str) -> None:
    """Hands a download over after one more read, once the file "read" appears."""
    with socket.create_connection((address, int(port))) as sock:
        for _ in range(600):
            sock.recv(8000, socket.MSG_WAITALL)
        select.select([sock], [], [])
        print("arrived", flush=True)
        await_file("read")
        sock.recv(1000, socket.MSG_WAITALL)
        subprocess.run("/bin/true", stdin=sock, check=True)


def asker(address: str, port: str) -> None:
    with socket.create_connection((address, int(port))) as sock:
        warm(sock)
        sock.send(b"?")
        print("asked", flush=True)
        print(sum(map(len, iter(read_by("seen", sock), b""))) // 100)


def dawdler(port: str, before: str, after: str, how: str = "seen") -> None:
    """Sleeps before it accepts and after, and then echoes one message."""
    with socket.create_server(("", int(port))) as listener:
        time.sleep(float(before))
        with listener.accept()[0] as sock:
            time.sleep(float(after))
            sock.send(read_by(how, sock)())
            sock.recv(1)


def latecomer(port: str) -> None:
    """Accepts once the file "accept" appears, and then echoes one message."""
    with socket.create_server(("", int(port))) as listener:
        await_file("accept")
        with listener.accept()[0] as sock:
            sock.send(sock.recv(100))
            sock.recv(1)


def herald(address: str, port: str) -> None:
    with socket.create_connection((address, int(port))) as sock:
        print("connected", flush=True)
        assert ask(sock) == b"ping"


def witness(address: str, port: str, how: str = "inline") -> None:
    """Reads the talker's zeros to their end, and prints how many bytes were too many."""
    with socket.socket() as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_OOBINLINE, how == "inline")
        if how == "insisting":
            sock.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, INSISTING_HOP_LIMIT)
        sock.connect((address, int(port)))
        try:
            print(sum(map(len, iter(read_by(how, sock), b""))) % 8192)
        except ConnectionResetError:
            print("reset")


def leaving_witness(address: str, port: str) -> None:
    """The same, but it has another program read the rest once it is told to."""
    with socket.create_connection((address, int(port))) as sock:
        count = 0
        while not Path("bequeath").exists():
            count += len(sock.recv(1 << 16)) if select.select([sock], [], [], 0.01)[0] else 0
        print((count + len(read_by("cat", sock)())) % 8192)


def listening_witness(port: str) -> None:
    with socket.create_server(("", int(port))) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_OOBINLINE, 1)
        sock, (_, its_port) = listener.accept()
        print(its_port, flush=True)
        print(sum(map(len, iter(read_by("inline", sock), b""))) % 8192)


def talk(sock: socket.socket, until: str = "enough") -> None:
    with suppress(ConnectionError):
        while not Path(until).exists():
            sock.sendall(bytes(8192))
            time.sleep(0.001)


def talker(port: str) -> None:
    """Writes to its one client for as long as it can."""
    with socket.create_server(("", int(port))) as listener, listener.accept()[0] as sock:
        print(sock.getpeername()[1], flush=True)
        talk(sock)


def bequeathing_talker(port: str) -> None:
    """Goes on as a new program, once it is told to."""
    with socket.create_server(("", int(port))) as listener, listener.accept()[0] as sock:
        print(sock.getpeername()[1], flush=True)
        talk(sock, until="bequeath")
        sock.set_inheritable(True)
        os.execv(sys.executable, [sys.executable, __file__, "heir", str(sock.fileno())])


def heir(fd: str) -> None:
    print("inherited", flush=True)
    talk(socket.socket(fileno=int(fd)))


def alarmist(port: str) -> None:
    """Sends a lone urgent byte once the file "write" appears, and another amid later bytes."""
    with socket.create_server(("", int(port))) as listener, listener.accept()[0] as sock:
        while not Path("write").exists():
            select.select([sock], [], [], 0.01)
        try:
            sock.send(b"?", socket.MSG_OOB)
        except OSError as error:
            print(errno.errorcode[error.errno], flush=True)
        await_file("enough")
        for text, flags in (b"abc", 0), (b"!", socket.MSG_OOB), (b"defghijklm", 0):
            time.sleep(1 if text == b"abc" else 0.2)
            sock.send(text, flags)
        sock.recv(1)


def alarmed(address: str, port: str) -> None:
    with socket.create_connection((address, int(port))) as sock:
        print(sock.recv(10, socket.MSG_WAITALL), sock.recv(1, socket.MSG_OOB))
        sock.recv(10, socket.MSG_WAITALL)


def is_sifting(sock: socket.socket) -> bool:
    least, length = ctypes.c_int(), ctypes.c_int(4)
    UNWRAPPED.getsockopt(
        sock.fileno(), socket.IPPROTO_IP, IP_MINTTL, ctypes.byref(least), ctypes.byref(length)
    )
    return least.value > 0


def sifter(address: str, port: str, then: str = "reads") -> None:
    """Stops itself while it takes only vouched packets, and then says how the stream ended.

    If it "forks", it is killed instead, and its child answers "!" with "?".
    """
    with socket.create_connection((address, int(port))) as sock:
        for turn in itertools.count(1):
            sock.send(b".") if turn % 2 else sock.recv(1)
            if is_sifting(sock):
                break
            if turn % 10_000 == 0:
                subprocess.run("/bin/true", stdin=sock, check=True)
        signal.raise_signal(signal.SIGSTOP)
        if then == "forks":
            if os.fork():
                signal.raise_signal(signal.SIGKILL)
            while sock.recv(1) == b".":
                continue
            sock.send(b"?")
        try:
            print(list(iter(read_by("seen", sock), b"")))
        except ConnectionResetError:
            print("reset", sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE))


def aborter(port: str, how: str) -> None:
    """Echoes until the file "enough" appears, and then resets its connection."""
    with socket.create_server(("", int(port))) as listener, listener.accept()[0] as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        while not Path("enough").exists():
            if select.select([sock], [], [], 0.01)[0]:
                sock.send(sock.recv(1))
        if how in ("lends", "asks"):
            subprocess.run("/bin/true", stdin=sock, check=True)
        if how == "asks":
            sock.send(b"!")
            print("asked", flush=True)
            while (answer := sock.recv(1)) == b".":
                continue
            assert answer == b"?"


def idle(sock: socket.socket, until: str) -> None:
    """Leaves once that file appears, or else says what follows its peer's end."""
    poller = select.poll()
    poller.register(sock, select.POLLRDHUP)
    while not poller.poll(10):
        if Path(until).exists():
            return
    time.sleep(0.5)
    poller.modify(sock, select.POLLPRI)
    print(poller.poll(0), sock.recv(1))


def idler(port: str) -> None:
    with socket.create_server(("", int(port))) as listener, listener.accept()[0] as sock:
        idle(sock, "server-leaves")


def shutter(port: str) -> None:
    """Shuts its stream down once the file "shut" appears, and says what hop limit that has."""
    with socket.create_server(("", int(port))) as listener:
        listener.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 77)
        with listener.accept()[0] as sock:
            idle(sock, "shut")
            sock.shutdown(socket.SHUT_RDWR)
            print(sock.getsockopt(socket.IPPROTO_IP, socket.IP_TTL))


def buffered_chatter(address: str, port: str) -> None:
    with socket.create_connection((address, int(port))) as sock:
        warm(sock)
        print(sock.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF))


def calling_idler(address: str, port: str) -> None:
    with socket.create_connection((address, int(port))) as sock:
        idle(sock, "client-leaves")


def calling_talker(address: str, port: str) -> None:
    with socket.create_connection((address, int(port))) as sock:
        talk(sock)


if __name__ == "__main__":
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    globals()[sys.argv[1]](*sys.argv[2:])
