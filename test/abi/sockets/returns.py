# SPDX-License-Identifier: BSD-3-Clause
"""What the way back to TCP must not lose or disturb: `returns.py` runs each case, on loopback.

As with scenarios.py, each holds on the kernel's TCP too.
"""

import ctypes
import errno
import fcntl
import os
import platform
import select
import signal
import socket
import struct
import sys
import termios
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))
from abi.sockets.cases import case, run_cases
from abi.sockets.scenarios import (
    BULK,
    LIBC,
    ON_SDP,
    connected,
    dial,
    fails,
    fill,
    fork,
    join,
    listen,
    read_all,
    received_by_tcp,
    send_until_moved,
    warm,
    with_peer,
)

REPLY = BULK[:240_000]
SIOCOUTQNSD = 0x894B


def count(sock: socket.socket, request: int) -> int:
    return int(struct.unpack("i", fcntl.ioctl(sock, request, bytes(4)))[0])


def roomy() -> tuple[socket.socket, socket.socket]:
    """TCP's buffers have grown with the traffic, so the first end can be sent all of REPLY."""
    reader, writer = connected()
    for _ in range(200):
        writer.sendall(REPLY[:60_000])
        reader.recv(60_000, socket.MSG_WAITALL)
    return reader, writer


def delivered() -> tuple[socket.socket, socket.socket, int]:
    reader, writer = roomy()
    writer.sendall(REPLY)
    time.sleep(0.05)
    return reader, writer, count(reader, termios.FIONREAD)


@case
def bytes_that_were_counted_outlast_a_reset() -> None:
    reader, writer, unread = delivered()
    writer.close()
    reader.send(b"late")
    assert reader.recv(unread, socket.MSG_WAITALL) == REPLY[:unread]


@case
def bytes_count_as_unsent_until_a_reset_could_not_overtake_them() -> None:
    reader, writer = connected()
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    sent = writer.send(REPLY, socket.MSG_DONTWAIT)
    time.sleep(0.05)
    safe = sent - count(writer, termios.TIOCOUTQ)
    writer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.close()
    assert not safe or reader.recv(safe, socket.MSG_WAITALL) == REPLY[:safe]


@case
def send_buffer_that_cannot_grow_is_full() -> None:
    with listen() as listener:
        reader, writer = dial(listener.getsockname()), listener.accept()[0]
    writer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 30)
    reader.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sent = fill(writer)
    for _ in range(1000):
        reader.send(b"a")
        assert writer.recv(1) and reader.recv(1)
        with suppress(BlockingIOError):
            sent += writer.send(bytes(60_000), socket.MSG_DONTWAIT)
    writer.close()
    assert len(read_all(reader)) == sent - 1000


@case
def bytes_that_wait_for_more_leave_as_the_stream_moves() -> None:
    def given_to_tcp() -> int:
        return received_by_tcp(reader) + count(writer, SIOCOUTQNSD)

    with listen() as listener:
        writer, reader = dial(listener.getsockname()), listener.accept()[0]
    before = -1
    while ON_SDP and before != (before := given_to_tcp()):
        writer.send(bytes(5000), socket.MSG_MORE)
        with suppress(BlockingIOError):
            reader.recv(1 << 20, socket.MSG_DONTWAIT)
    assert count(writer, SIOCOUTQNSD) == 0


@case
def peek_reaches_from_tcps_bytes_into_those_that_have_moved() -> None:
    reader, writer = connected()
    writer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    join(fork(lambda: None))
    for sent in range(1, 3000):
        writer.send(REPLY[sent - 1 : sent])
        unread = count(reader, termios.FIONREAD)
        assert reader.recv(4000, socket.MSG_PEEK).startswith(REPLY[:unread])


@case
def answer_to_a_peers_last_bytes_does_not_wait() -> None:
    ours, theirs = connected()
    theirs.sendall(REPLY[:50_000])
    theirs.shutdown(socket.SHUT_WR)
    until = select.poll()
    until.register(ours, select.POLLRDHUP)
    assert until.poll() and ours.send(BULK[:400_000], socket.MSG_DONTWAIT) == 400_000


@case
def answer_to_an_upload_has_tcps_room_until_it_is_a_download() -> None:
    ours, theirs = connected()
    uploaded = 1 << 30
    for _ in range(uploaded >> 16):
        theirs.sendall(REPLY[: 1 << 16])
        assert ours.recv(1 << 16, socket.MSG_WAITALL) == REPLY[: 1 << 16]
    theirs.shutdown(socket.SHUT_WR)
    assert ours.recv(1) == b""
    assert ours.send(BULK[:400_000], socket.MSG_DONTWAIT) == 400_000
    assert theirs.recv(400_000, socket.MSG_WAITALL) == BULK[:400_000]
    assert send_until_moved(ours, theirs) < uploaded


@case
def shutdown_sees_a_reset_of_a_stream_that_has_yet_to_move() -> None:
    with listen() as listener:
        ours, theirs = dial(listener.getsockname()), listener.accept()[0]
    theirs.setsockopt(socket.SOL_SOCKET, socket.SO_OOBINLINE, 1)
    for _ in range(1000):
        ours.send(b"a")
    time.sleep(0.1)
    theirs.close()
    with fails(errno.ENOTCONN):
        ours.shutdown(socket.SHUT_RD)


@case
def ends_that_have_changed_their_user_meet() -> None:
    """Neither can see the other's descriptors in /proc."""

    def as_nobody() -> None:
        os.setuid(65534)
        sock, child = with_peer(read_all)
        sock.close()
        join(child)

    join(fork(as_nobody))


@case
def record_locks_meet_only_the_programs_own() -> None:
    def conflict() -> None:
        whole = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
        found = struct.unpack("hhqqi4x", fcntl.fcntl(sock, fcntl.F_GETLK, whole))
        assert found == (fcntl.F_WRLCK, os.SEEK_SET, 0, 0, os.getppid())
        with fails(errno.EAGAIN, errno.EACCES):
            os.lockf(sock.fileno(), os.F_TLOCK, 0)

    sock, child = with_peer(read_all)
    fcntl.lockf(sock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    for _ in range(1000):
        sock.send(b"a")
    join(fork(conflict))
    fcntl.lockf(sock, fcntl.LOCK_UN)
    sock.send(b"a")
    join(fork(lambda: os.lockf(sock.fileno(), os.F_TLOCK, 0)))
    sock.close()
    join(child)


def is_locked(sock: socket.socket) -> bool:
    whole = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 1, 0)
    return fcntl.fcntl(sock, fcntl.F_OFD_GETLK, whole)[:2] == whole[:2]


@case
def record_lock_outlasts_the_other_end_in_this_process() -> None:
    ends = connected()
    os.lockf(ends[0].fileno(), os.F_TLOCK, 0)
    time.sleep(0.15)
    join(fork(lambda: None))
    assert is_locked(ends[0])


@case
def record_lock_outlasts_an_exec() -> None:
    sock, _ = with_peer(read_all)
    os.lockf(sock.fileno(), os.F_TLOCK, 0)
    sock.set_inheritable(True)
    os.execv(sys.executable, [sys.executable, __file__, str(sock.fileno())])


def stay_locked(sock: socket.socket) -> None:
    for _ in range(100):
        sock.sendall(REPLY)
        time.sleep(0.001)
    join(fork(lambda: None))
    assert is_locked(sock)


@case
def signal_ends_a_long_sendfile() -> None:
    def discard(sock: socket.socket) -> None:
        while sock.recv(1 << 20):
            pass

    signal.signal(signal.SIGALRM, lambda *_: None)
    sock, _ = with_peer(discard)
    os.truncate(file := os.memfd_create("zeros"), 1 << 30)
    for _ in range(10):
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.05)
        assert os.sendfile(sock.fileno(), file, 0, 1 << 30) < 1 << 28
    signal.setitimer(signal.ITIMER_REAL, 0)


@case
def records_and_options_stay_whole_while_it_moves_and_returns() -> None:
    def check(sock: socket.socket) -> None:
        for number in range(12_000):
            assert len(set(sock.recv(1024, socket.MSG_WAITALL))) == 1
            if number % 1000 == 0:
                join(fork(lambda: None))
            if number % 32 == 31:
                sock.send(b".")

    def write(letter: int) -> None:
        for _ in range(8):
            assert os.writev(sock.fileno(), [bytes([letter]) * 8] * 128) == 1024

    sock, child = with_peer(check)
    with ThreadPoolExecutor(4) as pool:
        for batch in range(12_000 // 32):
            writes = pool.map(write, range(4))
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, batch % 2)
            assert len(list(writes)) == 4
            assert sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY) == batch % 2
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            assert sock.recv(1)
    join(child)


@case
def lowest_descriptor_stays_the_programs() -> None:
    ends = connected()
    time.sleep(0.2)
    os.close(lowest := os.dup(0))
    until = time.monotonic() + 0.5
    while time.monotonic() < until:
        assert os.dup(0) == lowest
        os.close(lowest)
    assert ends


def chat_and_fork(sock: socket.socket) -> None:
    """Each fork ends a detour, and the other end's control thread answers the next call."""
    for _ in range(30):
        for _ in range(2500):
            sock.send(b"a")
        join(fork(lambda: None))


@case
def standard_descriptor_is_the_next_to_be_opened_while_ends_meet() -> None:
    sock, child = with_peer(chat_and_fork)
    with sock:
        while sock.recv(1):
            os.close(0)
            assert os.dup(1) == 0
    join(child)


@case
def stream_moves_in_a_program_that_has_no_standard_input() -> None:
    def keep_opening() -> None:
        while True:
            os.close(os.dup(1))
            time.sleep(0.002)

    ends = connected()
    join(fork(lambda: None))
    os.close(0)
    threading.Thread(target=keep_opening, daemon=True).start()
    warm(*ends)


@case
def copy_onto_a_free_number_stays_open_while_ends_meet() -> None:
    sock, child = with_peer(chat_and_fork)
    os.close(lowest := os.dup(0))
    with sock:
        while sock.recv(1):
            assert os.dup2(0, lowest) == lowest
            os.close(lowest)
    join(child)


@case
def stream_that_is_taken_from_its_owner_has_its_unread_bytes() -> None:
    def own() -> None:
        reader, writer = connected()
        writer.sendall(b"unread")
        os.write(intake, b"%d" % reader.fileno())
        signal.pause()

    output, intake = os.pipe()
    owner = fork(own)
    taken = LIBC.pidfd_getfd(os.pidfd_open(owner), int(os.read(output, 9)), 0)
    assert socket.socket(fileno=taken).recv(9, socket.MSG_DONTWAIT) == b"unread"
    os.kill(owner, signal.SIGKILL)


@case
def program_with_one_thread_enters_a_mount_namespace() -> None:
    ends = connected()
    assert not LIBC.setns(os.open("/proc/self/ns/mnt", os.O_RDONLY), 0)
    warm(*ends)


@case
def waits_by_number_see_the_bytes() -> None:
    select6 = {"x86_64": 270, "aarch64": 72}[platform.machine()]
    reader, writer = connected()
    writer.send(b"a")
    readers, no_time = ctypes.c_ulong(1 << reader.fileno()), bytes(16)
    assert LIBC.syscall(select6, 64, ctypes.byref(readers), None, None, no_time, None) == 1


if __name__ == "__main__" and sys.argv[1:]:
    stay_locked(socket.socket(fileno=int(sys.argv[1])))
elif __name__ == "__main__":
    run_cases()
