# SPDX-License-Identifier: BSD-3-Clause
"""The C library, through the preload and past it."""

import ctypes
import struct
from pathlib import Path

LIBC = ctypes.CDLL(None, use_errno=True)
UNWRAPPED = ctypes.CDLL("libc.so.6", use_errno=True)
_DYNAMIC_SYMBOLS = 11


def _address_of(name: str) -> int:
    base, path = struct.unpack("PP", ctypes.string_at(UNWRAPPED._handle, 16))
    image = Path(ctypes.string_at(path).decode()).read_bytes()
    first, count = struct.unpack_from("<Q12xH", image, 40)
    sections = list(struct.iter_unpack("<4xI16xQQI20x", image[first : first + 64 * count]))
    [(_, start, size, names)] = [each for each in sections if each[0] == _DYNAMIC_SYMBOLS]
    return next(
        int(base + value)
        for at, value in struct.iter_unpack("<I4xQ8x", image[start : start + size])
        if image.startswith(name.encode() + b"\0", sections[names][1] + at)
    )


# To ask the loader for these would keep streams on TCP. They stand for code made at run time.
for _name in "read", "syscall":
    setattr(UNWRAPPED, _name, UNWRAPPED._FuncPtr(_address_of(_name)))  # type: ignore[operator]
