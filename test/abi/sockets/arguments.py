# SPDX-License-Identifier: BSD-3-Clause
"""Calls with wrong or odd arguments: `arguments.py` runs each case, on loopback.

As with scenarios.py, each holds on the kernel's TCP too.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import select
import socket
import struct
import sys
import termios
from ctypes import c_long, c_void_p
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))
from abi.sockets.cases import case, run_cases
from abi.sockets.scenarios import LIBC, connected, dial, fails, listen

UNMAPPED = 8
BAD = c_void_p(UNMAPPED)
PAGES: list[mmap.mmap] = []


def place(content: bytes, protection: int = mmap.PROT_READ | mmap.PROT_WRITE) -> int:
    """Returns the address of a copy, which ends where a page with no access begins."""
    PAGES.append(pages := mmap.mmap(-1, 2 * mmap.PAGESIZE))
    pages[mmap.PAGESIZE - len(content) : mmap.PAGESIZE] = content
    end = ctypes.addressof(ctypes.c_char.from_buffer(pages)) + mmap.PAGESIZE
    assert not LIBC.mprotect(c_void_p(end), mmap.PAGESIZE, 0)
    assert not LIBC.mprotect(c_void_p(end - mmap.PAGESIZE), mmap.PAGESIZE, protection)
    return end - len(content)


def pointer(content: bytes, protection: int = mmap.PROT_READ | mmap.PROT_WRITE) -> c_void_p:
    return c_void_p(place(content, protection))


def one_byte() -> int:
    return place(struct.pack("PN", place(b"x"), 1))


def header(vector: int, count: int = 1, name: int = 0, control: int = 0) -> bytes:
    return struct.pack("PIPNPNi4x", name, 16, vector, count, control, 24 * bool(control), 0)


def refused(result: int, error: int = errno.EFAULT) -> None:
    assert (result, ctypes.get_errno()) == (-1, error)


@case
def bad_vectors_and_headers_move_nothing() -> None:
    ours, theirs = connected()
    theirs.send(b"kept")
    fd = ours.fileno()
    for vector, count in (UNMAPPED, 1), (0, 1), (one_byte(), 2):
        for call in LIBC.readv, LIBC.writev:
            refused(call(fd, c_void_p(vector), count))
        for call in LIBC.preadv2, LIBC.pwritev2:
            refused(call(fd, c_void_p(vector), count, c_long(-1), 0))
        for call in LIBC.recvmsg, LIBC.sendmsg:
            refused(call(fd, header(vector, count), 0))
    for call in LIBC.recvmsg, LIBC.sendmsg:
        refused(call(fd, BAD, 0))
    refused(LIBC.sendmsg(fd, header(one_byte(), name=UNMAPPED), 0))
    refused(LIBC.sendto(fd, b"x", 1, 0, BAD, 16))
    refused(LIBC.sendto(fd, b"x", 1, 0, bytes(200), 200), errno.EINVAL)
    refused(LIBC.ioctl(fd, termios.FIOASYNC, BAD))
    for sock in ours, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM):
        refused(LIBC.sendmsg(sock.fileno(), header(one_byte(), control=UNMAPPED), 0))
        refused(LIBC.sendmmsg(sock.fileno(), BAD, 1, 0))
    ours.send(b"first")
    assert (ours.recv(9), theirs.recv(9)) == (b"kept", b"first")


@case
def results_that_cannot_be_stored_come_after_the_bytes_have_moved() -> None:
    ours, theirs = connected()
    theirs.send(b"abcd")
    fd = ours.fileno()
    refused(LIBC.recvmsg(fd, pointer(header(one_byte()), mmap.PROT_READ), 0))
    for length in BAD, None:
        refused(LIBC.recvfrom(fd, pointer(b"x"), 1, 0, pointer(bytes(16)), length))
    os.write(file := os.memfd_create("file"), b"text")
    refused(LIBC.sendfile(fd, file, pointer(bytes(8), mmap.PROT_READ), 4))
    assert (ours.recv(9), theirs.recv(9)) == (b"d", b"text")


@case
def sendfile_is_refused_where_the_kernel_refuses() -> None:
    os.write(file := os.memfd_create("file"), b"text")
    ours, _theirs = connected()
    fcntl.fcntl(ours, fcntl.F_SETFL, os.O_APPEND)
    with fails(errno.EINVAL):
        os.sendfile(ours.fileno(), file, 0, 4)
    ours, _theirs = connected()
    with Path("/proc/self/cmdline").open("rb") as listing, fails(errno.EINVAL):
        os.sendfile(ours.fileno(), listing.fileno(), 0, 4)


@case
def bad_arguments_of_waits() -> None:
    ours, _theirs = connected()
    entry = struct.pack("ihh", ours.fileno(), select.POLLOUT, 0)
    bits = struct.pack("Q", 1 << ours.fileno())
    for entries, count in (BAD, 1), (pointer(entry), 2), (pointer(entry, mmap.PROT_READ), 1):
        refused(LIBC.poll(entries, count, 0))
        refused(LIBC.ppoll(entries, count, None, None))
    refused(LIBC.ppoll(pointer(entry), 1, None, BAD))
    for writers in BAD, pointer(bits, mmap.PROT_READ):
        refused(LIBC.select(64, None, writers, None, None))
        refused(LIBC.pselect(64, None, writers, None, None, None))
    refused(LIBC.pselect(64, None, pointer(bits), None, None, BAD))
    assert LIBC.select(64, None, pointer(bits), None, None) == 1


@case
def events_that_cannot_be_stored_are_kept() -> None:
    ends = connected()
    with select.epoll() as poller:
        fd, event = poller.fileno(), bytes(12 if os.uname().machine == "x86_64" else 16)
        for end in ends:
            refused(LIBC.epoll_ctl(fd, 1, end.fileno(), BAD))
            poller.register(end, select.EPOLLOUT | select.EPOLLONESHOT)
            refused(LIBC.epoll_ctl(fd, 3, end.fileno(), BAD))
        for events in BAD, None:
            refused(LIBC.epoll_wait(fd, events, 2, 0))
        refused(LIBC.epoll_pwait(fd, pointer(event), 1, 0, BAD))
        refused(LIBC.epoll_pwait2(fd, pointer(event), 1, BAD, None))
        assert [LIBC.epoll_wait(fd, pointer(event), 2, 0) for _ in range(3)] == [1, 1, 0]


@case
def negative_timeout_forbids_waiting() -> None:
    never = socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", -1, 0)
    ours, theirs = connected()
    ours.setsockopt(*never)
    with listen() as listener:
        listener.setsockopt(*never)
        client = dial(listener.getsockname())
        select.select([listener], [], [])
        heir = listener.accept()[0]
    for reader, writer in (ours, theirs), (heir, client):
        for _ in range(3000):
            writer.send(b"a")
            assert select.select([reader], [], [])[0] and reader.recv(9) == b"a"
        with fails(errno.EAGAIN):
            reader.recv(1)


if __name__ == "__main__":
    run_cases()
