# SPDX-License-Identifier: BSD-3-Clause
"""A small message beside a bulk flow, and thousands of queue pairs."""

from collections.abc import Iterator

from harness import Bench, Figure, Probe, Row
from lab import perftest, queues
from lab.network import Pair

# "Unchanged", within what one run differs from the next.
LEVEL = 1.1
# Enough that the first touch of each send queue does not count.
WRITES = 20_000_000


def figures(bench: Bench, pair: Pair, arguments: str, *columns: tuple[str, str]) -> list[Figure]:
    """One run gives all the columns, each a name and a unit."""
    return bench.sample_together(lambda: queues.run(pair, arguments), *columns)


def perftest_rate(pair: Pair, count: int) -> Probe:
    """perftest fills each queue pair in turn, with 128 requests."""
    command = f"ib_write_bw -s 8 --noPeak -q {count} -n {WRITES // count}"
    return Probe(
        f"ib_write_bw 8 B, {count:,} queue pairs",
        "M/s",
        lambda: perftest.run(pair, command).rows[0]["MsgRate[Mpps]"],
    )


def measure(bench: Bench) -> Iterator[Row]:
    for link in "shm", "memif":
        with bench.pair(link) as pair:
            loaded, alone, bulk, bulk_alone = figures(
                bench,
                pair,
                "beside",
                ("8 B beside bulk, 99th percentile", "us"),
                ("alone", "us"),
                ("that bulk flow", "Gb/s"),
                ("alone", "Gb/s"),
            )
            yield Row(link, loaded, alone, at_most=10)
            yield Row(link, bulk, bulk_alone, at_least=0.7)
            for length in 1, 16:
                many, few = figures(
                    bench,
                    pair,
                    f"active 10000 {length}",
                    (f"10,000 queue pairs, in turn, lists of {length}", "M/s"),
                    ("8 of them", "M/s"),
                )
                yield Row(link, many, few, at_least=0.7)
    with bench.pair("shm") as pair:
        # Over memif's tap, perftest takes a minute to introduce so many.
        many, few = bench.sample_in_turn(perftest_rate(pair, 10000), perftest_rate(pair, 8))
        yield Row("shm", many, few, at_least=0.7)
        crowded, alone, size = figures(
            bench,
            pair,
            "idle 100000",
            ("8 B beside 100,000 idle queue pairs", "us"),
            ("alone", "us"),
            ("each of them, with queues of one", "B"),
        )
        yield Row("shm", crowded, alone, at_most=LEVEL)
        yield Row("shm", size, at_most=2048)
