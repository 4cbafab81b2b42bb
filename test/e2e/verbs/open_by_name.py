# SPDX-License-Identifier: BSD-3-Clause
"""Reaches verbs as NCCL does, through dlopen() and dlvsym(), and prints the device's name."""

import ctypes
import sys
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_void_p, string_at

# Each argument is opened, and the first is taken for libibverbs.
library, *_ = map(ctypes.CDLL, sys.argv[1:])
dlvsym = CFUNCTYPE(c_void_p, c_void_p, c_char_p, c_char_p)(("dlvsym", ctypes.CDLL(None)))


def verb(name: bytes) -> Callable[[int | None], int]:
    return CFUNCTYPE(c_void_p, c_void_p)(dlvsym(library._handle, name, b"IBVERBS_1.1"))


device = ctypes.cast(verb(b"ibv_get_device_list")(None), POINTER(c_void_p))[0]
if verb(b"ibv_alloc_pd")(verb(b"ibv_open_device")(device)):
    print(string_at(verb(b"ibv_get_device_name")(device)).decode())
