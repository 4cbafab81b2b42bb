# SPDX-License-Identifier: BSD-3-Clause
"""Runs the benchmarks that come with UCX and libfabric, between two hosts."""

import re
from pathlib import Path

from lab import product
from lab.network import Pair
from lab.process import Process, words

CONDA = product.BUILD / "conda/frameworks"
UCX_PORT = 13337
UCX_COLUMNS = (
    *("iterations", "median_us", "recent_us", "mean_us"),
    *("recent_mib_s", "mib_s", "recent_per_s", "per_s"),
)
LIBFABRIC_PORT = 47592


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
