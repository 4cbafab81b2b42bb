# SPDX-License-Identifier: BSD-3-Clause
"""The C library, through the preload and past it."""

import ctypes
import platform

LIBC = ctypes.CDLL(None, use_errno=True)
UNWRAPPED = ctypes.CDLL("libc.so.6", use_errno=True)

# To find these by dlsym() would keep streams on TCP. They stand for code made at run time.
_VERSION = {"x86_64": b"GLIBC_2.2.5", "aarch64": b"GLIBC_2.17"}[platform.machine()]
LIBC.dlvsym.restype = ctypes.c_void_p
for _name in "read", "syscall":
    _address = LIBC.dlvsym(ctypes.c_void_p(UNWRAPPED._handle), _name.encode(), _VERSION)
    setattr(UNWRAPPED, _name, UNWRAPPED._FuncPtr(_address))  # type: ignore[operator]
