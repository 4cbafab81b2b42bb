# SPDX-License-Identifier: BSD-3-Clause
"""Programs that sleep between messages, beside kernel TCP: idle, and beside two busy loops."""

import os
import re
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from harness import Bench, Row
from lab import product
from lab.frameworks import CONDA
from lab.host import Host
from lab.network import Lab, Pair

PORT = 7472
EVENTS = product.BUILD / "bench/events/bench_events"
ALLREDUCE = product.SOURCE / "bench/events/allreduce.c"
BUSY_LOOPS = 2
NGINX = f"""
daemon off; master_process off; pid pid; events {{}}
http {{
    access_log off; keepalive_requests 100000000;
    server {{ listen {PORT}; return 200 hello; }}
}}
"""

# Gives requests a second, and both ends' microseconds of CPU for each: on uroce, or else on TCP.
Run = Callable[[Pair, bool], tuple[float, float]]


@dataclass(frozen=True)
class Workload:
    name: str
    run: Run
    idle_target: float | None
    busy_target: float | None


def carried(pair: Pair, ours: bool) -> Pair:
    return pair.with_options("--sdp") if ours else pair.native()


def children_cpu_us() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (usage.ru_utime + usage.ru_stime) * 1e6


def events(connections: int, reply_bytes: int, gap_us: int = 0, sdp: bool = False) -> Run:
    def run(pair: Pair, ours: bool) -> tuple[float, float]:
        carrier = "rdma" if ours and not sdp else "tcp"
        job = f"{pair.server.address} {PORT} {connections} {reply_bytes} 1000 {gap_us}"
        pair = (pair.with_options("--sdp=only") if sdp else pair) if ours else pair.native()
        program = f"{EVENTS} {carrier}"
        ends = pair.run(f"{program} server {job}", f"{program} client {job}", PORT)
        server, client = ([float(word) for word in end.output.split()] for end in ends)
        return client[0], server[1] + client[1]

    return run


def redis(connections: int, requests: int, requests_on_tcp: int) -> Run:
    def run(pair: Pair, ours: bool) -> tuple[float, float]:
        pair, count = carried(pair, ours), requests if ours else requests_on_tcp
        before = children_cpu_us()
        server = pair.server.start(f"redis-server --port {PORT} --save '' --protected-mode no")
        server.wait_for_port(PORT)
        client = pair.client.run(
            f"redis-benchmark -h {pair.server.address} -p {PORT} -c {connections} -n {count} "
            "-t get --csv"
        )
        server.kill()
        [rate] = re.findall(r'"GET","([\d.]+)"', client.output)
        return float(rate), (children_cpu_us() - before) / count

    return run


def nginx(pair: Pair, ours: bool) -> tuple[float, float]:
    pair = carried(pair, ours)
    (pair.server.folder / "nginx.conf").write_text(NGINX)
    before = children_cpu_us()
    server = pair.server.start(f"nginx -e stderr -p {pair.server.folder} -c nginx.conf")
    server.wait_for_port(PORT)
    output = pair.client.run(f"wrk -t 1 -c 10 -d 1 http://{pair.server.address}:{PORT}/").output
    server.kill()
    [(count, rate)] = re.findall(r"(\d+) requests in.*Requests/sec: +([\d.]+)", output, re.DOTALL)
    return float(rate), (children_cpu_us() - before) / int(count)


def pgbench(pair: Pair, ours: bool) -> tuple[float, float]:
    pair = carried(pair.unprivileged(), ours)
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    postgres = f"{programs}/postgres -D data -p {PORT} -k '' -c fsync=off"
    client = f"{programs}/pgbench -h 127.0.0.1 -p {PORT} -U bench postgres"
    if not (pair.server.folder / "data").exists():
        pair.server.run_plain(f"{programs}/initdb --no-sync --auth trust --username bench data")
        server = pair.server.start_plain(postgres)
        server.wait_for_output("ready to accept")
        pair.client.run_plain(f"{client} --initialize")
        server.stop(signal.SIGINT)
    before = children_cpu_us()
    server = pair.server.start(postgres)
    server.wait_for_output("ready to accept")
    output = pair.client.run(f"{client} --no-vacuum --select-only --time 1").output
    server.stop(signal.SIGINT)
    [(count, rate)] = re.findall(r"processed: (\d+).*tps = ([\d.]+)", output, re.DOTALL)
    return float(rate), (children_cpu_us() - before) / int(count)


def allreduce(pair: Pair, ours: bool) -> tuple[float, float]:
    two_cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    host = replace(pair.server, native=not ours, cpus=two_cores)
    program = host.folder / "allreduce"
    if not program.exists():
        subprocess.run(
            [CONDA / "bin/mpicc", "-O2", ALLREDUCE, "-o", program],
            env={"OMPI_CC": "cc", "PATH": "/usr/bin:/bin", "HOME": str(host.folder)},
            check=True,
        )
    job = host.run(
        f"{CONDA}/bin/mpirun --allow-run-as-root --oversubscribe --bind-to none -n 8 "
        f"-x UCX_TLS={'rc' if ours else 'tcp'},self --mca mpi_yield_when_idle 1 "
        f"--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any {program}",
        timeout=120,
    )
    rate, cpu_us = map(float, job.output.split()[-2:])
    return rate, cpu_us


ONE_CHANNEL = Workload("channel, 1 connection", events(1, 64), 3, 1)
WORKLOADS = (
    ONE_CHANNEL,
    Workload("channel, 50 connections", events(50, 64), 2, 1),
    Workload("channel, 64 KiB replies", events(1, 65536), 2, 1),
    Workload("SDP, redis-benchmark, 1 connection", redis(1, 80_000, 20_000), 6, 1),
    Workload("SDP, redis-benchmark, 50 connections", redis(50, 200_000, 80_000), 3, 1),
    Workload("SDP, nginx with wrk", nginx, 1.5, 0.9),
    Workload("SDP, pgbench -S", pgbench, 1.5, 0.9),
    Workload("8 MPI ranks on 2 cores, allreduce", allreduce, 1, None),
)
PACED = (
    Workload("channel, 1,000 requests a second", events(1, 64, 1000), 1.5, None),
    Workload("SDP, 1,000 requests a second", events(1, 64, 1000, sdp=True), 1.5, None),
)


@contextmanager
def busy_loops(host: Host, count: int) -> Iterator[None]:
    loops = [host.start_plain("sh -c 'while :; do :; done'") for _ in range(count)]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()


def compare(bench: Bench, pair: Pair, workload: Workload, busy: bool) -> Iterator[Row]:
    """The target of a paced workload is on its CPU time, and that of any other on its rate."""
    name = f"{workload.name}, {'busy' if busy else 'idle'}"
    target = workload.busy_target if busy else workload.idle_target
    with busy_loops(pair.server, BUSY_LOOPS if busy else 0):
        rate, cpu, tcp_rate, tcp_cpu = bench.sample_together(
            lambda: [*workload.run(pair, True), *workload.run(pair, False)],
            (name, "/s"),
            (f"{name}: CPU", "us"),
            ("TCP", "/s"),
            ("TCP", "us"),
        )
    if workload not in PACED:
        yield Row(pair.link, rate, tcp_rate, at_least=target)
    yield Row(pair.link, cpu, tcp_cpu, at_most=target if workload in PACED else None)


def measure(bench: Bench) -> Iterator[Row]:
    over_udp = replace(ONE_CHANNEL, idle_target=1)
    for link, workloads in ("shm", WORKLOADS + PACED), ("udp", (over_udp,)):
        print(f" on {link}", file=sys.stderr)
        with Lab() as lab:
            pair = lab.pair(link)
            for workload in workloads:
                for busy in False, True:
                    yield from compare(bench, pair, workload, busy)
