# SPDX-License-Identifier: BSD-3-Clause
"""The least io_uring that can read, write and close."""

import ctypes
import mmap
import os
import struct

SETUP, ENTER = 425, 426
GET_EVENTS = 1
CLOSE, READ, WRITE, SEND, RECEIVE = 19, 22, 23, 26, 27
ENTRIES_OFFSET = 0x10000000


class Ring:
    """`libc` makes its system calls, through the preload or past it."""

    def __init__(self, libc: ctypes.CDLL) -> None:
        parameters = ctypes.create_string_buffer(120)
        self._libc = libc
        self._fd = libc.syscall(SETUP, 1, parameters)
        assert self._fd >= 0, "io_uring is not available"
        [self._tail] = struct.unpack_from("I", parameters, 44)
        self._head, _, _, _, _, self._completions = struct.unpack_from("6I", parameters, 80)
        self._queues = mmap.mmap(self._fd, self._completions + 32)
        self._entry = mmap.mmap(self._fd, 64, offset=ENTRIES_OFFSET)
        self._done = 0

    def _run(self, operation: int, fd: int, address: int = 0, size: int = 0, flags: int = 0) -> int:
        self._entry[:] = struct.pack("BBHiQQII32x", operation, 0, 0, fd, 0, address, size, flags)
        struct.pack_into("I", self._queues, self._tail, self._done + 1)
        assert self._libc.syscall(ENTER, self._fd, 1, 0, 0, None, None) == 1
        # A stop interrupts the wait.
        while self._libc.syscall(ENTER, self._fd, 0, 1, GET_EVENTS, None, None) < 0:
            continue
        [result] = struct.unpack_from("8xi", self._queues, self._completions + self._done % 2 * 16)
        self._done += 1
        struct.pack_into("I", self._queues, self._head, self._done)
        if result < 0:
            raise OSError(-result, os.strerror(-result))
        return int(result)

    def receive(self, fd: int, size: int, flags: int = 0) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        count = self._run(RECEIVE, fd, ctypes.addressof(buffer), size, flags)
        return buffer.raw[:count]

    def send(self, fd: int, data: bytes) -> int:
        buffer = ctypes.create_string_buffer(data)
        return self._run(SEND, fd, ctypes.addressof(buffer), len(data))

    def read(self, fd: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        count = self._run(READ, fd, ctypes.addressof(buffer), size)
        return buffer.raw[:count]

    def write(self, fd: int, data: bytes) -> int:
        buffer = ctypes.create_string_buffer(data)
        return self._run(WRITE, fd, ctypes.addressof(buffer), len(data))

    def close(self, fd: int) -> None:
        self._run(CLOSE, fd)
