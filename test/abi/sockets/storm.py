# SPDX-License-Identifier: BSD-3-Clause
"""Both ends pour known bytes at each other, while each changes hands and habits by its own dice.

    storm.py serve PORT FIRST_SEED COUNT
    storm.py call ADDRESS PORT FIRST_SEED COUNT

Nothing waits for the other end, so events fall amid bulk and on each other. Every byte is checked,
and each direction must end cleanly at its length. Each end prints the seeds that failed.
"""

import fcntl
import json
import os
import random
import select
import signal
import socket
import subprocess
import sys
import termios
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass

PERIOD = 1_000_003
PATTERN = memoryview(random.Random(0).randbytes(PERIOD) * 2)
LENGTHS = (0, 1, 70_000, 1_100_000, 3_000_000, 9_000_000, 20_000_000)
STRIDES = (300, 5000, 40_000, 300_000, PERIOD)
PATIENCE = 40


@dataclass
class Progress:
    seed: str
    to_write: int
    to_read: int
    report: int
    written: int = 0
    read: int = 0
    is_shut: bool = False
    has_ended: bool = False
    acts: int = 0


class End:
    def __init__(self, sock: socket.socket, progress: Progress) -> None:
        self.sock, self.at = sock, progress
        self.dice = random.Random()
        self.stride = 1

    def write(self) -> None:
        at = self.at
        if at.written == at.to_write:
            self.sock.shutdown(socket.SHUT_WR)
            at.is_shut = True
            return
        length = min(self.dice.randint(1, self.stride), at.to_write - at.written)
        part = PATTERN[at.written % PERIOD :][:length]
        if self.dice.random() < 0.8:
            at.written += self.sock.send(part)
        else:
            at.written += os.writev(self.sock.fileno(), [part[:7], part[7:]])

    def read(self) -> None:
        at, flags = self.at, socket.MSG_PEEK * (self.dice.random() < 0.05)
        known = int.from_bytes(fcntl.ioctl(self.sock, termios.FIONREAD, bytes(4)), sys.byteorder)
        data = self.sock.recv(self.dice.randint(1, self.stride), flags)
        assert data == PATTERN[at.read % PERIOD :][: len(data)], "wrong bytes"
        assert data or (at.read == at.to_read and not known), "an early end"
        at.has_ended = not data
        at.read += 0 if flags else len(data)

    def wanted(self) -> int:
        return select.POLLIN * (not self.at.has_ended) | select.POLLOUT * (not self.at.is_shut)

    def by_levels(self, turns: int) -> None:
        self.sock.setblocking(False)
        poller = select.poll()
        while (turns := turns - 1) and self.wanted():
            poller.register(self.sock, self.wanted())
            ready = poller.poll(1000 * PATIENCE)
            assert ready, "a poll hung"
            for event, step in (select.POLLIN, self.read), (select.POLLOUT, self.write):
                if ready[0][1] & event & self.wanted():
                    with suppress(BlockingIOError):
                        step()

    def by_edges(self, turns: int) -> None:
        self.sock.setblocking(False)
        with select.epoll() as poller:
            poller.register(self.sock, select.EPOLLIN | select.EPOLLOUT | select.EPOLLET)
            ready = 0
            while (turns := turns - 1) and self.wanted():
                events = poller.poll(0 if ready & self.wanted() else PATIENCE)
                ready |= sum(event for _, event in events)
                assert events or ready & self.wanted(), "an edge was lost"
                for event, step in (select.POLLIN, self.read), (select.POLLOUT, self.write):
                    try:
                        if ready & event & self.wanted():
                            step()
                    except BlockingIOError:
                        ready &= ~event

    def by_threads(self, turns: int) -> None:
        """Each goes on until both have had their turns, or two ends could wait for each other."""
        self.sock.setblocking(True)
        left = {select.POLLIN: turns, select.POLLOUT: turns}

        def repeat(event: int, step: Callable[[], None]) -> None:
            try:
                while self.wanted() & event and max(left.values()) > 0:
                    if left[event] > 0 or select.select(*self.lists(event), [], 0.01) != ([],) * 3:
                        step()
                    left[event] -= 1
            finally:
                left[event] = 0

        with ThreadPoolExecutor() as pool:
            reader = pool.submit(repeat, select.POLLIN, self.read)
            repeat(select.POLLOUT, self.write)
            reader.result()

    def lists(self, event: int) -> tuple[list[socket.socket], list[socket.socket]]:
        return ([self.sock], []) if event == select.POLLIN else ([], [self.sock])

    def fork(self) -> None:
        if os.fork():
            time.sleep(self.dice.choice((0, 0, 0.02)))
            self.dice.choice((sys.exit, os._exit))(0)

    def fork_an_idler(self) -> None:
        if not (child := os.fork()):
            os._exit(0)
        os.waitpid(child, 0)

    def spawn(self) -> None:
        subprocess.run("/bin/true", stdin=self.sock, check=True)

    def execute(self) -> None:
        self.sock.set_inheritable(True)
        state = str(self.sock.fileno()), json.dumps(asdict(self.at))
        signal.setitimer(signal.ITIMER_REAL, 0)
        os.execv(sys.executable, [sys.executable, "-S", __file__, "resume", *state])

    def pass_on(self) -> None:
        near, far = socket.socketpair()
        with near, far:
            socket.send_fds(near, [b"."], [self.sock.fileno()])
            self.sock.close()
            self.sock = socket.socket(fileno=socket.recv_fds(far, 1, 1)[1][0])

    def dup(self) -> None:
        with self.sock as old:
            self.sock = old.dup()

    def doze(self) -> None:
        time.sleep(self.dice.choice((0.001, 0.03, 0.35)))

    def halt(self) -> None:
        seconds = self.dice.choice((0.001, 0.03, 0.28, 0.9))
        script = f"kill -STOP {os.getpid()}; sleep {seconds}; kill -CONT {os.getpid()}"
        subprocess.Popen(["sh", "-c", f"sleep 0.01; {script}"], env={}, stderr=subprocess.DEVNULL)

    def tick(self) -> None:
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.001, self.dice.choice((0, 0.0007)))

    def tune(self) -> None:
        self.sock.setsockopt(
            *self.dice.choice((
                (socket.IPPROTO_TCP, socket.TCP_NODELAY, self.dice.randrange(2)),
                (socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 20_000),
                (socket.IPPROTO_IP, socket.IP_TOS, self.dice.choice((0, 104))),
                (socket.SOL_SOCKET, socket.SO_SNDBUF, self.dice.choice((30_000, 500_000))),
                (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
            ))
        )  # fmt: skip

    def live(self) -> None:
        events = self.fork, self.fork_an_idler, self.spawn, self.execute, self.pass_on, self.dup
        habits = self.doze, self.halt, self.tick, self.tune
        try:
            while self.wanted():
                self.at.acts += 1
                self.dice.seed(f"{self.at.seed} {self.at.acts}")
                self.stride = self.dice.choice(STRIDES)
                way = self.dice.choice((self.by_levels, self.by_edges, self.by_threads))
                event = self.dice.choice(events + habits)
                way(self.dice.choice((3, 30, 130, 300, 1000)))
                event()
            verdict = "whole"
        except (AssertionError, OSError) as error:
            verdict = f"{error!r} {way.__name__} {self.at}"
        self.sock.close()
        os.write(self.at.report, verdict.encode())
        sys.exit(0)


def resume(fd: str, state: str) -> None:
    End(socket.socket(fileno=int(fd)), Progress(**json.loads(state))).live()


def play(meet: Callable[[], socket.socket], side: int, first: str, count: str) -> None:
    """A stream may pass through many processes. The last of them reports."""
    for seed in range(int(first), int(first) + int(count)):
        lengths = random.Random(seed).choices(LENGTHS, k=2)
        verdicts, report = os.pipe()
        os.set_inheritable(report, True)
        if not (child := os.fork()):
            End(meet(), Progress(f"{seed} {side}", lengths[side], lengths[not side], report)).live()
        os.close(report)
        with os.fdopen(verdicts) as file:
            if (verdict := file.read()) != "whole":
                print(seed, verdict or "no verdict", flush=True)
        os.waitpid(child, 0)


def serve(port: str, *seeds: str) -> None:
    with socket.create_server(("", int(port))) as listener:
        play(lambda: listener.accept()[0], 0, *seeds)


def call(address: str, port: str, *seeds: str) -> None:
    play(lambda: socket.create_connection((address, int(port))), 1, *seeds)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
