# SPDX-License-Identifier: BSD-3-Clause
"""`overtaking.py LIBRARY PREFIX`: both ends go past the C library at once, with bytes unread."""

import ctypes
import socket
import sys

with socket.create_server(("127.0.0.1", 0)) as listener:
    client = socket.create_connection(listener.getsockname())
    server = listener.accept()[0]
client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
buffer = ctypes.create_string_buffer(1)
for _ in range(2):
    for _ in range(3000):
        client.send(b"a")
        assert server.recv(1) == b"a"
    client.send(b"1")
    library = ctypes.CDLL(sys.argv[1])
    read, write = (library[sys.argv[2] + name] for name in ("read", "write"))
    assert read(-1, buffer, 0) < 0
    assert write(client.fileno(), b"2", 1) == 1
    for expected in b"1", b"2":
        assert read(server.fileno(), buffer, 1) == 1
        assert buffer.raw == expected
