# SPDX-License-Identifier: BSD-3-Clause
"""Makes seeded socket calls on both ends of connections, and prints what each one gave.

    differential.py serve PATH
    differential.py drive SERVER_PATH CLIENT_PATH ADDRESSES TEMPER SEED CONNECTIONS [EXPECTED]

Each end is a process of its own, forked by a `serve`, which the driver commands over a Unix socket.
Among the calls are the events that take a stream out of a preload's sight: forks, execs, kills.

The kernel's TCP has delivered everything by the time a call returns, and SDP may not have. So a
second run is given the first one's output. It warms each stream until its bytes have left TCP, and
before each call it waits until the two ends look as they did there. It prints what it really saw.

The "restless" temper has more such events, and lets them fall while a stream is still moving.
"""

import ctypes
import errno
import fcntl
import os
import platform
import random
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import termios
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))
from abi.sockets.libraries import LIBC, UNWRAPPED
from abi.sockets.ring import Ring

SYS_READ, SYS_WRITE, SYS_CLOSE = {"x86_64": (0, 1, 3), "aarch64": (63, 64, 57)}[platform.machine()]
SO_ZEROCOPY, MSG_ZEROCOPY = 60, 0x4000000
EVENTS = select.POLLIN | select.POLLOUT | select.POLLPRI | select.POLLRDHUP
# With so few steps, neither transport runs out of buffers, whose sizes differ.
STEPS = 24
SIZES = (0, 1, 2, 7, 100, 104, 105, 2048, 2049, 3000)
PATTERN = random.Random(0).randbytes(2 * max(SIZES))
PATIENCE = 30
# About as many round trips as make a stream busy, at first and after a return.
BUSY_ROUNDS = (60, 120, 127, 129, 131, 135, 140, 260, 270)


def outcome(call: Callable[..., object], *arguments: object) -> str:
    try:
        return repr(call(*arguments))
    except OSError as error:
        return errno.errorcode[error.errno]


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def digest(data: bytes) -> tuple[int, int]:
    return len(data), zlib.crc32(data)


def received_by_tcp(sock: socket.socket) -> int:
    return int(struct.unpack_from("Q", sock.getsockopt(6, socket.TCP_INFO, 136), 128)[0])


def packets_in_flight(sock: socket.socket) -> int:
    return int(struct.unpack_from("I", sock.getsockopt(6, socket.TCP_INFO, 28), 24)[0])


class End:
    """Each public method is one command."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._dice = random.Random()
        self._sock = socket.socket()

    def _obey(self) -> None:
        while command := self._channel.recv(200).decode():
            seed, name, *arguments = command.split()
            self._dice.seed(seed)
            self._answer(outcome(getattr(self, name), *arguments))
        LIBC.exit(0)

    def _answer(self, text: str) -> None:
        self._channel.send(f"{os.getpid()} {text}".encode())

    def _take(self, sock: socket.socket) -> None:
        self._sock.close()
        self._sock = sock
        sock.setblocking(False)

    def _size(self) -> int:
        return self._dice.choice(SIZES)

    def _bytes(self) -> bytes:
        return PATTERN[self._dice.randrange(max(SIZES)) :][: self._size()]

    def _unread(self) -> int:
        return int(struct.unpack("i", fcntl.ioctl(self._sock, termios.FIONREAD, bytes(4)))[0])

    def listen(self) -> int:
        self._take(socket.create_server(("::", 0), family=socket.AF_INET6, dualstack_ipv6=True))
        return int(self._sock.getsockname()[1])

    def connect(self, address: str, port: str) -> None:
        self._take(socket.create_connection((address, int(port))))
        self._sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def accept(self) -> None:
        select.select([self._sock], [], [])
        self._take(self._sock.accept()[0])
        self._sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def look(self) -> str:
        poller = select.poll()
        poller.register(self._sock, EVENTS)
        return f"events {[events for _, events in poller.poll(0)]} unread {self._unread()}"

    def drain(self) -> object:
        return digest(self._sock.recv(self._unread()))

    def chat(self) -> bool:
        """Both ends do this at once. Returns whether TCP brought any of it."""
        before = received_by_tcp(self._sock)
        self._sock.settimeout(PATIENCE)
        for _ in range(40):
            self._sock.sendall(PATTERN)
            data = b""
            while len(data) < len(PATTERN):
                data += self._sock.recv(len(PATTERN) - len(data)) or b"ended" * len(PATTERN)
            assert data == PATTERN
        self._sock.setblocking(False)
        return received_by_tcp(self._sock) != before

    def stir(self, side: str) -> None:
        """Both ends do this at once, with one seed. It may go one way, and leave bytes unread."""
        rounds, writer = self._dice.choice(BUSY_ROUNDS), self._dice.choice(("0", "1", "01"))
        rounds *= 2 // len(writer)
        unread = self._dice.choice((0, 1, 5, 9))
        # After such a burst, BBR would pace the next bytes.
        self._sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
        self._sock.settimeout(PATIENCE)
        for turn in range(rounds):
            if side in writer:
                self._sock.sendall(b".")
            if side != writer and turn >= unread:
                assert self._sock.recv(1) == b"."
        # So many small packets fill TCP's congestion window.
        while packets_in_flight(self._sock):
            time.sleep(0.001)
        self._sock.setblocking(False)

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
        with tempfile.TemporaryFile(buffering=0) as file:
            file.write(PATTERN)
            file.seek(self._size())
            offset = self._dice.choice((None, self._size()))
            return os.sendfile(
                self._sock.fileno(), file.fileno(), offset, self._size()
            ), file.tell()

    def read(self) -> object:
        return digest(os.read(self._sock.fileno(), self._size()))

    def readv(self) -> object:
        parts = [bytearray(self._size()) for _ in range(3)]
        return os.readv(self._sock.fileno(), parts), digest(b"".join(parts))

    def recv(self) -> object:
        flags = self._dice.choice((0, socket.MSG_PEEK, socket.MSG_WAITALL))
        return flags, digest(self._sock.recv(self._size(), flags))

    def discard(self) -> object:
        return self._sock.recv_into(bytearray(self._size()), 0, socket.MSG_TRUNC)

    def recvfrom(self) -> object:
        data, sender = self._sock.recvfrom(self._size() + 1)
        return digest(data), sender

    def recvmsg(self) -> object:
        data, *rest = self._sock.recvmsg(self._size() + 1, 64)
        return digest(data), rest

    def select(self) -> object:
        return [len(ready) for ready in select.select(*[[self._sock]] * 3, 0)]

    def epoll(self) -> object:
        """Bytes that were counted on their way may still give an edge as they arrive, once."""
        state, before = self._dice.getstate(), None
        while (seen := self._use_epoll()) != before:
            before = seen
            self._dice.setstate(state)
        return seen

    def _use_epoll(self) -> object:
        with select.epoll() as poller:
            seen: list[object] = []
            for change in self._dice.choices((poller.register, poller.modify), k=3):
                mode = self._dice.choice((0, select.EPOLLET, select.EPOLLONESHOT))
                seen += [outcome(change, self._sock, self._dice.randrange(1 << 14) & EVENTS | mode)]
                seen += [[events for _, events in poller.poll(0)] for _ in range(2)]
            return seen, outcome(poller.unregister, self._sock)

    def options(self) -> object:
        error = self._sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        hops = self._sock.getsockopt(socket.IPPROTO_IP, socket.IP_TTL)
        if self._sock.family == socket.AF_INET6:
            hops += self._sock.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_UNICAST_HOPS)
        return error, hops, self._sock.getsockopt(socket.SOL_SOCKET, socket.SO_LINGER, 8)

    def names(self) -> object:
        return self._sock.getsockname()[0], self._sock.getpeername()[0]

    def misuse(self) -> object:
        return outcome(self._sock.accept), outcome(self._sock.shutdown, 7)

    def dup(self) -> None:
        self._take(self._sock.dup())

    def fork(self) -> None:
        """The child goes on. The parent leaves, is killed, or stays a while."""
        ending = self._dice.choice(("exit", "_exit", "kill", "close"))
        output, intake = os.pipe()
        if not os.fork():
            os.close(intake)
            os.read(output, 1)
            os.close(output)
            return
        if ending == "close":
            self._sock.close()
            os.close(intake)
            time.sleep(0.05)
        elif ending == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        (LIBC.exit if ending == "exit" else os._exit)(0)

    def daemon(self) -> None:
        parent = os.pidfd_open(os.getpid())
        checked(LIBC.daemon(1, 1))
        select.select([parent], [], [])
        os.close(parent)

    def lend(self) -> None:
        """A child reads and writes, and the parent goes on."""
        if not (child := os.fork()):
            self._answer(f"{outcome(self.read)} {outcome(self.write)}")
            os._exit(0)
        os.waitpid(child, 0)

    def execute(self) -> None:
        descriptors = self._channel.fileno(), self._sock.fileno()
        for fd in descriptors:
            os.set_inheritable(fd, True)
        os.execv(sys.executable, [sys.executable, "-S", __file__, "resume", *map(str, descriptors)])

    def spawn(self) -> object:
        """Through vfork() or posix_spawn(), to a program with the preload or without."""
        environment = self._dice.choice((None, {}))
        spawns = self._dice.random() < 0.5
        count = min(self._unread(), self._size())
        reader = subprocess.run(
            ["/usr/bin/head", f"--bytes={count}"],
            stdin=self._sock, stdout=subprocess.PIPE, env=environment, close_fds=not spawns,
            check=False,
        )  # fmt: skip
        writer = subprocess.run(
            ["/bin/echo", "spawned"],
            stdout=self._sock, stderr=subprocess.DEVNULL, env=environment, close_fds=not spawns,
            check=False,
        )  # fmt: skip
        return digest(reader.stdout), reader.returncode, writer.returncode

    def pass_on(self) -> None:
        """To a new descriptor of this process, or of one that never had it."""
        near, far = socket.socketpair()
        with near, far:
            socket.send_fds(near, [b"."], [self._sock.fileno()])
            if self._dice.random() < 0.5:
                self._sock.close()
                self.daemon()
            self._take(socket.socket(fileno=socket.recv_fds(far, 1, 1)[1][0]))

    def splice(self) -> object:
        output, intake = os.pipe()
        with os.fdopen(output, "rb", 0) as pipe, os.fdopen(intake, "wb"):
            os.write(intake, self._bytes() + b".")
            sent = os.splice(output, self._sock.fileno(), 9000)
            taken = os.splice(self._sock.fileno(), intake, self._size() + 1)
            return sent, taken and digest(pipe.read(9000))

    def stdio(self) -> object:
        return checked(LIBC.dprintf(self._sock.fileno(), b"%d bottles", self._size()))

    def urgent(self) -> object:
        return outcome(self._sock.recv, 1, socket.MSG_OOB), self._sock.send(b"!?", socket.MSG_OOB)

    def zero_copy(self) -> object:
        self._sock.setsockopt(socket.SOL_SOCKET, SO_ZEROCOPY, 1)
        sent = self._sock.send(PATTERN[:100], MSG_ZEROCOPY)
        poller = select.poll()
        poller.register(self._sock, 0)
        poller.poll(1000 * PATIENCE)
        return sent, [kind for _, kind, _ in self._sock.recvmsg(1, 200, socket.MSG_ERRQUEUE)[1]]

    def system_calls(self) -> object:
        buffer, data = ctypes.create_string_buffer(self._size()), self._bytes()
        got = LIBC.syscall(SYS_READ, self._sock.fileno(), buffer, ctypes.c_size_t(len(buffer)))
        sent = LIBC.syscall(SYS_WRITE, self._sock.fileno(), data, ctypes.c_size_t(len(data)))
        return got, digest(buffer.raw), sent

    def ring(self) -> object:
        ring, fd = Ring(LIBC), self._sock.fileno()
        got = outcome(lambda: digest(ring.receive(fd, self._size() + 1, socket.MSG_DONTWAIT)))
        return got, ring.send(fd, self._bytes())

    def shutdown(self) -> object:
        how = self._dice.choice((socket.SHUT_RD, socket.SHUT_WR, socket.SHUT_WR, socket.SHUT_RDWR))
        return how, outcome(self._sock.shutdown, how)

    def close(self) -> None:
        self._sock.close()

    def abort(self) -> None:
        self._sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def _reuse(self, close: Callable[[int], object]) -> object:
        with tempfile.TemporaryFile() as file:
            close(number := self._sock.detach())
            assert UNWRAPPED.fcntl(file.fileno(), fcntl.F_DUPFD, number) == number
            return os.write(number, b"for the file"), os.pread(number, 99, 0)

    def raw_close(self) -> object:
        return self._reuse(lambda fd: LIBC.syscall(SYS_CLOSE, fd))

    def unseen_close(self) -> object:
        return self._reuse(UNWRAPPED.close)

    def leave(self) -> None:
        self._answer("")
        self._dice.choice((LIBC.exit, os._exit))(0)


def serve(path: str) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(path)
        listener.listen()
        print("serving", flush=True)
        while True:
            with listener.accept()[0] as channel:
                if not os.fork():
                    End(channel)._obey()


def resume(channel: str, stream: str) -> None:
    end = End(socket.socket(fileno=int(channel)))
    end._take(socket.socket(fileno=int(stream)))
    end._answer("None")
    end._obey()


CALLS = (
    *("write", "writev", "send", "sendto", "sendmsg", "sendfile", "write", "read", "readv", "recv"),
    *("discard", "recvfrom", "recvmsg", "select", "epoll", "options", "names", "misuse"),
)
# After these, a stream can be warmed again.
HAND_OVERS = ("dup", "fork", "fork", "daemon", "lend", "execute", "spawn", "pass_on")
LASTING = ("splice", "stdio", "urgent", "zero_copy", "system_calls", "ring", "shutdown", "shutdown")
ENDINGS = ("close", "abort", "raw_close", "unseen_close", "leave")
# Between hosts, this ends in a reset.
ENDINGS_ON_ONE_HOST = ("kill", "kill")


@dataclass(frozen=True)
class Temper:
    weights: tuple[float, ...]  # of those four kinds
    stops: float
    warms_first: float
    warms_again: float
    stirs: float


TEMPERS = {
    "calm": Temper((40, 3, 1.2, 1), stops=0.25, warms_first=1, warms_again=0.6, stirs=0),
    "restless": Temper((20, 7, 1.2, 1.5), stops=0.45, warms_first=0.4, warms_again=0.2, stirs=0.2),
}


class Remote:
    """The driver's handle on an end."""

    def __init__(self, path: str, dice: random.Random) -> None:
        self.channel = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.channel.connect(path)
        self.channel.settimeout(2 * PATIENCE)
        self.dice, self.pid, self.is_open, self.has_shared = dice, 0, True, False

    def tell(self, command: str, seed: int = 0) -> None:
        self.channel.send(f"{seed} {command}".encode())

    def hear(self) -> str:
        pid, _, text = self.channel.recv(1000).decode().partition(" ")
        self.pid = int(pid)
        return text

    def ask(self, command: str) -> str:
        self.tell(command)
        return self.hear()

    def begin(self, name: str) -> None:
        if name == "kill":
            os.kill(self.pid, signal.SIGKILL)
        else:
            self.tell(name, self.dice.randrange(1 << 30))

    def finish(self, name: str) -> str:
        text = "" if name == "kill" else self.hear()
        if name == "lend":
            self.hear()
        self.has_shared |= name in HAND_OVERS
        self.is_open = name not in ENDINGS + ENDINGS_ON_ONE_HOST
        if name in ("kill", "leave"):
            await_state(self.pid, "Z")
        return text

    def __str__(self) -> str:
        return self.ask("look") if self.is_open else "closed"


def await_state(pid: int, state: str) -> None:
    """Every thread must be in it, or gone."""
    while True:
        try:
            texts = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/stat")]
        except OSError:
            continue
        if all(text.rpartition(") ")[2][0] == state for text in texts):
            return
        time.sleep(0.0005)


class Conversation:
    def __init__(
        self, ends: list[Remote], near: bool, temper: Temper, expected: Iterator[str]
    ) -> None:
        self.ends, self.near, self.temper, self.expected = ends, near, temper, expected
        self.dice = ends[0].dice
        self.can_warm = True

    def say(self, *words: object) -> None:
        print(line := " ".join(map(str, words)), flush=True)
        if line != next(self.expected, line):
            sys.exit(0)

    def settle(self) -> bool:
        """Returns whether there was something to wait for."""
        wanted, deadline = next(self.expected, None), time.monotonic() + PATIENCE
        while (seen := f"{self.ends[0]}; {self.ends[1]}") != (wanted or seen):
            if time.monotonic() > deadline:
                print(seen, flush=True)
                sys.exit(0)
            time.sleep(0.0005)
        print(seen)
        return bool(wanted)

    def happens(self, chance: float) -> bool:
        return chance >= 1 or (chance > 0 and self.dice.random() < chance)

    def drain(self) -> bool:
        is_compared = self.settle()
        self.say("drained", *(end.ask("drain") for end in self.ends))
        return is_compared

    def stir(self) -> None:
        self.drain()
        seed = self.dice.randrange(1 << 30)
        for side, end in enumerate(self.ends):
            end.tell(f"stir {side}", seed)
        self.say("stirred", *[end.hear() for end in self.ends])

    def warm(self) -> None:
        must_move, deadline = self.drain(), time.monotonic() + PATIENCE
        while True:
            for end in self.ends:
                end.tell("chat")
            on_tcp = [end.hear() for end in self.ends]
            if not must_move or on_tcp == ["False", "False"]:
                return
            assert time.monotonic() < deadline, f"the stream did not move: {on_tcp}"

    def choose(self) -> str:
        endings = ENDINGS + (ENDINGS_ON_ONE_HOST if self.near else ())
        [kind] = self.dice.choices((CALLS, HAND_OVERS, LASTING, endings), self.temper.weights)
        return self.dice.choice(kind)

    def step(self) -> None:
        self.settle()
        side, name, twist = self.dice.randrange(2), self.choose(), self.dice.random()
        end, other = self.ends[side], self.ends[not side]
        if not end.is_open:
            return
        actions = [(end, name)]
        # What a stopped peer on another host must repeat comes late, as if the network were slow.
        alone = name in CALLS[:7] or (name in ENDINGS and not end.has_shared)
        can_stop = name not in CALLS[7:] if self.near else alone
        stops = can_stop and other.is_open and twist < self.temper.stops
        if name in HAND_OVERS and other.is_open and twist > 0.6 and name not in ("lend", "spawn"):
            actions += [(other, self.dice.choice(("fork", "execute", "pass_on", "daemon")))]
        if stops:
            os.kill(other.pid, signal.SIGSTOP)
            await_state(other.pid, "T")
        for actor, action in actions:
            actor.begin(action)
        self.say(side, stops, [(action, actor.finish(action)) for actor, action in actions])
        if stops:
            os.kill(other.pid, signal.SIGCONT)
        self.can_warm &= name in CALLS + HAND_OVERS
        if self.can_warm and name in HAND_OVERS and self.happens(self.temper.warms_again):
            self.warm()
        elif self.can_warm and self.happens(self.temper.stirs):
            self.stir()


def drive(server: str, client: str, addresses: str, temper: str, *run: str) -> None:
    seed, count, expected = (*run, os.devnull)[:3]
    lines = iter(Path(expected).read_text().splitlines())
    for number in range(int(count)):
        dice = random.Random(f"{seed} {number}")
        ends = [Remote(server, dice), Remote(client, dice)]
        ends[1].ask(f"connect {dice.choice(addresses.split(','))} {ends[0].ask('listen')}")
        ends[0].ask("accept")
        conversation = Conversation(ends, server == client, TEMPERS[temper], lines)
        conversation.say("connection", number)
        if conversation.happens(conversation.temper.warms_first):
            conversation.warm()
        for _ in range(STEPS):
            conversation.step()
        for end in ends:
            end.channel.close()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
