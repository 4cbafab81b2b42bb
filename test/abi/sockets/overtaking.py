# SPDX-License-Identifier: BSD-3-Clause
"""`overtaking.py LIBRARY PREFIX`: both ends go past the C library at once, with bytes unread.

The library `early` or `late` is code that is made at run time: as the program first needs it, or
into memory that has long been executable.
"""

import ctypes
import mmap
import platform
import socket
import struct
import sys
import time
from collections.abc import Callable
from functools import cache

NUMBERS = {"x86_64": {"read": 0, "write": 1}, "aarch64": {"read": 63, "write": 64}}


@cache
def executable_memory() -> mmap.mmap:
    access = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    memory = mmap.mmap(-1, 64 << 20, mmap.MAP_PRIVATE, access)
    memory.seek(9 << 20)
    return memory


@cache
def make(name: str) -> Callable[..., int]:
    number = NUMBERS[platform.machine()][name]
    memory = executable_memory()
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory, memory.tell()))
    if platform.machine() == "x86_64":
        memory.write(b"\xb8" + struct.pack("<I", number) + b"\x0f\x05\xc3")
    else:
        memory.write(struct.pack("<3I", 0xD2800008 | number << 5, 0xD4000001, 0xD65F03C0))
    return ctypes.CFUNCTYPE(ctypes.c_int)(address)


def find(name: str) -> Callable[..., int]:
    if sys.argv[1] in ("early", "late"):
        return make(name)
    return ctypes.CDLL(sys.argv[1])[sys.argv[2] + name]


if sys.argv[1] == "late":
    executable_memory()
with socket.create_server(("127.0.0.1", 0)) as listener:
    client = socket.create_connection(listener.getsockname())
    server = listener.accept()[0]
client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
buffer = ctypes.create_string_buffer(1)
for _ in range(2):
    for _ in range(3000):
        client.send(b"a")
        assert server.recv(1) == b"a"
    if sys.argv[1] == "late":
        find("read")
        until = time.monotonic() + 1
        while time.monotonic() < until:
            client.send(b"a")
            assert server.recv(1) == b"a"
    client.send(b"1")
    read, write = find("read"), find("write")
    assert read(-1, buffer, 0) < 0
    assert write(client.fileno(), b"2", 1) == 1
    for expected in b"1", b"2":
        assert read(server.fileno(), buffer, 1) == 1
        assert buffer.raw == expected
