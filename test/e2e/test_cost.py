# SPDX-License-Identifier: BSD-3-Clause
"""What the stack costs a process: at rest, and for each message."""

import re
import shlex
import time
from collections import Counter
from pathlib import Path

import pytest

from lab import perftest, pingpong, product
from lab.network import Pair

pytestmark = pytest.mark.parametrize("link", ["shm"])

FEW, MANY = 1_000, 101_000


def cpu_seconds(pid: int) -> float:
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def test_an_idle_process_is_cheap(pair: Pair) -> None:
    server = pair.server.start("ibv_rc_pingpong -g 0").wait_for_port(pingpong.PORT)
    before = cpu_seconds(server.pid)
    assert before > 0, "this kernel keeps no schedstat"
    time.sleep(1)
    assert cpu_seconds(server.pid) - before < 0.01
    [peak] = re.findall(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{server.pid}/status").read_text())
    assert int(peak) < 16 * 1024


def client_report(pair: Pair, observer: str, iterations: int) -> str:
    """What `observer` prints about a client that polls, against a server that polls."""
    shared = f"ib_send_lat {perftest.COMMON} -s 8 -n {iterations}"
    serving = pair.server.start(shared).wait_for_port(perftest.PORT)
    client = pair.client.run(f"{observer} {shared} {pair.server.address}")
    serving.wait()
    return client.errors


def test_messages_allocate_nothing(pair: Pair) -> None:
    counter = product.BUILD / "test/cost/allocations.so"
    observer = f"""sh -c 'LD_PRELOAD="$0:$LD_PRELOAD" exec "$@"' {shlex.quote(str(counter))}"""

    def allocations(iterations: int) -> int:
        [calls] = re.findall(r"(\d+) allocations", client_report(pair, observer, iterations))
        assert int(calls) > 0
        return int(calls)

    # perftest's qsort() takes a buffer or not, by the number of its samples.
    assert abs(allocations(MANY) - allocations(FEW)) <= 2


def test_messages_make_no_system_calls(pair: Pair) -> None:
    """When a side loses its core, the other yields many times and then wakes it once."""

    def system_calls(iterations: int) -> Counter[str]:
        report = client_report(pair.pinned(), "strace -c -U calls,name", iterations)
        return Counter({name: int(calls) for calls, name in re.findall(r"(\d+) (\w+)\n", report)})

    few = system_calls(FEW)
    assert few["total"] > few["execve"] == 1

    def are_rare() -> bool:
        more = system_calls(MANY) - few
        print(more)
        yields = more["sched_yield"]
        return yields < (MANY - FEW) / 4 and more["total"] - yields < (MANY - FEW) / 100

    # A call for each message would be in every run, and another program's turn only in some.
    assert any(are_rare() for _ in range(5))
