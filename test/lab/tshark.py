# SPDX-License-Identifier: BSD-3-Clause
"""Reads a capture with tshark."""

import subprocess
from pathlib import Path

# A process that is short of CPU says so with a signed CNP, so any capture may hold some.
NO_NOTICE = "!(infiniband.bth.opcode == 0x81 && infiniband.bth.reserved7 == 0x15)"


def fields(capture: Path, display_filter: str, *names: str) -> list[tuple[str, ...]]:
    """The named fields of each frame that matches."""
    command = ["tshark", "-n", "-r", str(capture), "-Y", display_filter, "-T", "fields"]
    command += ["-o", "ip.check_checksum:TRUE"]
    # RoCEv2 leaves the UDP checksum 0 over IPv6 too.
    command += ["-o", "udp.ignore_ipv6_zero_checksum:TRUE"]
    command += [f"-e{name}" for name in names]
    done = subprocess.run(command, check=True, capture_output=True, text=True, timeout=60)
    return [tuple(line.split("\t")) for line in done.stdout.splitlines()]


def faults(capture: Path) -> list[tuple[str, ...]]:
    """The number and the complaint of each frame that is malformed."""
    wrong = "_ws.malformed || _ws.expert.severity >= error"
    return fields(capture, wrong, "frame.number", "_ws.expert.message")
