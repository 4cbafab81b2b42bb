# SPDX-License-Identifier: BSD-3-Clause
"""Checks the layout: includes point down only, and no type or header name is a catch-all."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the bottom up. Rooms on one line may not include each other.
LAYERS = (
    ("stack/base",),
    ("stack/wire",),
    ("stack/mem",),
    ("stack/net",),
    ("stack/ipc", "stack/transport"),
    ("drivers/shm", "drivers/ethdev", "drivers/udp", "drivers/packet"),
    ("stack/host",),
    ("stack/engine",),
    ("stack/observe",),
    ("stack/uplink",),
    ("stack/adapter",),
    ("stack/cm", "stack/check"),
    ("stack/sdp",),
    ("stack/abi/verbs",),
    ("stack/abi/rdmacm", "stack/abi/sockets", "stack/abi/netlink"),
    ("stack/abi/libc",),
)
# The public header needs no room, and any room may implement a part of it.
HEIGHTS = {"stack/uroce.h": -1} | {
    room: height for height, rooms in enumerate(LAYERS) for room in rooms
}


def room_of(path: Path) -> str:
    return "/".join(path.parts[: 3 if path.parts[:2] == ("stack", "abi") else 2])


def faults(path: Path) -> Iterator[str]:
    room = room_of(path)
    if room not in HEIGHTS:
        yield f"{room} has no place in the layers of {__file__}"
        return
    if path.name == "internal.h":
        yield "name a header after the file that it describes"
    for name in re.findall(r'^\s*#\s*include\s+"([^"]+)"', path.read_text(), re.MULTILINE):
        other = room_of(Path(name))
        if other not in HEIGHTS or ".." in name:
            yield f'"{name}" is not the path of a room\'s file from the top folder'
        elif other != room and HEIGHTS[other] >= HEIGHTS[room]:
            yield f'"{name}" is not below {room}'


def repeated_types(sources: list[Path]) -> Iterator[str]:
    """A reader who meets a struct or an enum should find one definition of it."""
    seen: dict[str, Path] = {}
    for path in sources:
        for name in re.findall(r"^(?:struct|enum) (\w+) \{", path.read_text(), re.MULTILINE):
            if seen.setdefault(name, path) != path:
                yield f"{path}: {name} is defined in {seen[name]} too"


def main() -> int:
    sources = [path for top in ("stack", "drivers") for path in sorted(Path(top).rglob("*.[ch]"))]
    found = [f"{path}: {fault}" for path in sources for fault in faults(path)]
    found += repeated_types(sources)
    for line in found:
        print(line)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
