# SPDX-License-Identifier: BSD-3-Clause
"""Shows that `--lcores` took effect, which a program's own results never do."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from lab.host import Host
from lab.process import Process


def pinned(process: Process) -> list[int]:
    """The CPUs to which the kernel confines its poll loops."""
    threads = Path(f"/proc/{process.pid}/task").iterdir()
    loops = [int(each.name) for each in threads if (each / "comm").read_text() == "uroce-lcore\n"]
    return sorted(cpu for loop in loops for cpu in os.sched_getaffinity(loop))


def wait_for_work(host: Host, process: Process, cpus: Sequence[int]) -> None:
    """Until a poll loop on each of these CPUs, and on no other, has moved frames."""

    def busy() -> list[int]:
        [report] = json.loads(host.start_uroce(f"stat --json {process.pid}").wait().output)
        return [lcore["cpu"] for lcore in report["lcores"] if lcore["busy_ns"]]

    process.wait_for(lambda: busy() == pinned(process) == list(cpus), f"work on lcores {cpus}")
