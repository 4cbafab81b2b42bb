# SPDX-License-Identifier: BSD-3-Clause
"""Runs the benchmarks of UCX and libfabric between two hosts, and lets MPI reach the far one."""

import re
from pathlib import Path
from uuid import uuid4

from lab import product
from lab.host import SEARCH_PATH, Host
from lab.network import Pair
from lab.process import Process, words

CONDA = product.BUILD / "conda/frameworks"
UCX_PORT = 13337
UCX_COLUMNS = (
    *("iterations", "median_us", "recent_us", "mean_us"),
    *("recent_mib_s", "mib_s", "recent_per_s", "per_s"),
)
LIBFABRIC_PORT = 47592
# As over ssh, the far side has its own name, and inherits no variable.
REMOTE_SHELL = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
shift
exec env -i PATH={path} HOME="$HOME" nsenter --target={pid} --net --mount --wdns="$HOME" \\
    unshare --uts --ipc sh -c "hostname far; $*"
"""


def remote_shell(far: Host) -> Path:
    """A program that stands in for ssh, and reaches `far` whatever host it is given."""
    # UCX would otherwise see one machine, and use its shared memory.
    (far.folder / "boot_id").write_text(f"{uuid4()}\n")
    far.run_plain("mount --bind boot_id /proc/sys/kernel/random/boot_id")
    shell = far.folder / "ssh"
    shell.write_text(REMOTE_SHELL.format(path=SEARCH_PATH, pid=far.namespace.pid))
    shell.chmod(0o755)
    return shell


def ucx_perftest(
    pair: Pair, transports: str, test: str, program: Path | str = "ucx_perftest"
) -> tuple[Process, dict[str, float]]:
    """Returns the client, and its final figures."""
    command = ["env", f"UCX_TLS={transports}", program, "-f", *words(test)]
    _, client = pair.run(command, [*command, pair.server.address], UCX_PORT)
    figures = map(float, re.findall(r"[\d.]+|inf", client.output.splitlines()[-1]))
    return client, dict(zip(UCX_COLUMNS, figures, strict=True))


def fi_pingpong(pair: Pair, options: str) -> tuple[Process, dict[str, float]]:
    """Returns the client, and the figures for its last size."""
    command = ["fi_pingpong", *words(options)]
    _, client = pair.run(command, [*command, pair.server.address], LIBFABRIC_PORT)
    *_, megabytes, microseconds, _ = client.output.splitlines()[-1].split()
    return client, {"mb_s": float(megabytes), "mean_us": float(microseconds)}
