# SPDX-License-Identifier: BSD-3-Clause
"""Socket programs over SDP, beside kernel TCP and rsockets on this stack."""

import json
import re
import sys
import sysconfig
from collections.abc import Iterator

import baselines
from harness import Bench, Figure, Probe, Row
from lab import product
from lab.network import Pair

ONLY = "--sdp=only"
PORT = 7471
CROWD = 4000
NGINX = f"""
daemon off; master_process off; pid pid; events {{}}
http {{ access_log off; server {{ listen {PORT}; return 200 hello; }} }}
"""
RSOCKETS = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/rsocket/librspreload.so"


def iperf3(pair: Pair, streams: int, shares: list[float] | None = None) -> Probe:
    """Adds the slowest stream's fraction of the fastest's to `shares`."""

    def once() -> float:
        _, client = pair.with_options(ONLY).run(
            "iperf3 --server --one-off",
            f"iperf3 -c {pair.server.address} -t 1 -P {streams} --json",
            baselines.IPERF3_PORT,
        )
        ends = json.loads(client.output)["end"]["streams"]
        rates = [float(end["receiver"]["bits_per_second"]) / 1e9 for end in ends]
        if shares is not None:
            shares.append(min(rates) / max(rates))
        return sum(rates)

    return Probe(f"SDP, iperf3 -P {streams}", "Gb/s", once)


def qperf(pair: Pair) -> Probe:
    pair = pair.with_options(ONLY)
    return Probe("SDP, qperf 8 B", "us", lambda: baselines.qperf(pair, "tcp_lat", 8) / 1e3)


def iperf(pair: Pair, name: str, options: str, env: dict[str, str], threads: int = 1) -> Probe:
    """rsockets' preload cannot run qperf, and often stalls the select() of iperf3 for seconds."""

    def once() -> float:
        server = pair.server.start("stdbuf -oL iperf --server", options, env)
        server.wait_for_output("listening")
        command = f"iperf -c {pair.server.address} -t 1 -P {threads} -y C"
        output = pair.client.start(command, options, env).wait().output
        server.kill()
        return sum(float(line.split(",")[8]) for line in output.splitlines()) / 1e9

    return Probe(f"{name}, iperf -P {threads}", "Gb/s", once)


def threads(bench: Bench, pair: Pair, link: str) -> Iterator[Row]:
    """iperf gives each stream a thread."""
    for count in 1, 5, 64:
        tcp, ours = bench.sample_in_turn(
            iperf(pair.native(), "TCP", "", {}, count), iperf(pair, "SDP", "--sdp", {}, count)
        )
        yield Row(link, ours, tcp)


def requests(pair: Pair, name: str) -> Probe:
    def once() -> float:
        (pair.server.folder / "nginx.conf").write_text(NGINX)
        server = pair.server.start(f"nginx -e stderr -p {pair.server.folder} -c nginx.conf")
        server.wait_for_port(PORT)
        output = pair.client.run(f"ab -q -n 20000 -c 8 http://{pair.server.address}:{PORT}/").output
        server.stop()
        [rate] = re.findall(r"Requests per second: +([\d.]+)", output)
        return float(rate)

    return Probe(f"{name}, ab with a connection for each request", "/s", once)


def rstream(pair: Pair) -> Probe:
    def once() -> float:
        options = "-S 8 -C 1 -I 100000"
        server = pair.server.start(f"rstream {options}")
        server.wait_for(
            lambda: str(PORT) in pair.server.start_uroce("services").wait().output, "a port"
        )
        output = pair.client.run(f"rstream -s {pair.server.address} {options}").output
        server.wait()
        return float(output.split()[-1])

    return Probe("rsockets, rstream 8 B", "us", once)


def idle_kib(pair: Pair) -> float:
    peers = [sys.executable, str(product.SOURCE / "test/abi/sockets/peers.py")]
    _, client = pair.with_options(ONLY).run(
        [*peers, "echo", PORT], [*peers, "crowd", pair.server.address, PORT, CROWD], PORT
    )
    return max(map(float, client.output.split()))


def measure(bench: Bench) -> Iterator[Row]:
    with bench.pair("shm") as pair, bench.pair("memif") as memif:
        shares: list[float] = []
        tcp, one, tcp_five, five, port = bench.sample_in_turn(
            Probe("TCP, iperf3", "Gb/s", lambda: baselines.tcp_bandwidth_gbps(pair)),
            iperf3(pair, 1),
            Probe("TCP, iperf3 -P 5", "Gb/s", lambda: baselines.tcp_bandwidth_gbps(pair, 5)),
            iperf3(pair, 5, shares),
            iperf3(memif, 1),
        )
        yield Row("shm", one, tcp, at_least=2.5)
        yield Row("shm", five, tcp_five, at_least=2.5)
        yield Row(
            "shm", Figure("SDP, slowest of 5 streams", "of fastest", tuple(shares)), at_least=0.9
        )
        yield Row("memif", port, tcp)

        tcp, ours, theirs, port = bench.sample_in_turn(
            Probe("TCP, qperf", "us", lambda: baselines.tcp_latency_us(pair)),
            qperf(pair),
            rstream(pair),
            qperf(memif),
        )
        yield Row("shm", ours, tcp, at_most=0.1)
        yield Row("shm", ours, theirs)
        yield Row("memif", port, tcp, at_most=0.25)

        tcp, ours = bench.sample_in_turn(
            requests(pair.native(), "TCP"), requests(pair.with_options("--sdp"), "--sdp")
        )
        yield Row("shm", ours, tcp, at_least=0.9, note="such streams stay on TCP")

        ours, theirs = bench.sample_in_turn(
            iperf(pair, "SDP", ONLY, {}), iperf(pair, "rsockets", "", {"LD_PRELOAD": RSOCKETS})
        )
        yield Row("shm", ours, theirs)
        yield Row("shm", Figure(f"SDP, each of {CROWD} idle", "KiB", (idle_kib(pair),)), at_most=64)
        yield from threads(bench, pair, "shm")
    with bench.pair("udp") as pair:
        yield from threads(bench, pair, "udp")
