# SPDX-License-Identifier: BSD-3-Clause
"""Measures uroce beside its baselines, on this machine and in this run."""

import argparse
import importlib
import sys
from pathlib import Path
from types import ModuleType

import chart
import compare
import report
from harness import Bench, Remote, Row
from lab.process import LabError

DEFAULT_GROUPS = ["shm", "udp", "memif", "lcore", "scale"]


def find_groups() -> dict[str, ModuleType]:
    names = sorted(path.stem for path in (Path(__file__).parent / "rows").glob("[a-z]*.py"))
    return {name: importlib.import_module(f"rows.{name}") for name in names}


def parse_arguments(groups: dict[str, ModuleType]) -> argparse.Namespace:
    listing = (f"  {name:12}{str(group.__doc__).splitlines()[0]}" for name, group in groups.items())
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description=__doc__,
        epilog="groups:\n" + "\n".join(listing),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "groups",
        nargs="*",
        metavar="GROUP",
        help=f"groups to run, or `all`; by default {', '.join(DEFAULT_GROUPS)}",
    )
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="by default 3")
    parser.add_argument(
        "--crossing",
        type=float,
        metavar="NS",
        help="keep only samples taken while a cache line crossed between the cores in about NS",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="run and draw the group `sizes`")
    parser.add_argument(
        "--compare",
        nargs=2,
        type=Path,
        metavar=("OLD", "NEW"),
        help="measure nothing, but compare two results of --json",
    )
    remote = parser.add_argument_group("a real port and a remote peer, for the group `remote`")
    remote.add_argument("--port", metavar="OPTIONS", help="of uroce, as in --port='--iface eth0'")
    remote.add_argument("--peer", metavar="ADDRESS", help="its RoCE address; it needs perftest")
    remote.add_argument("--peer-shell", metavar="COMMAND", help="by default `ssh ADDRESS`")
    arguments = parser.parse_args()
    if arguments.compare and (arguments.groups or arguments.json or arguments.svg):
        parser.error("--compare takes two files and nothing else")
    if arguments.svg and (arguments.svg.is_dir() or not arguments.svg.parent.is_dir()):
        parser.error(f"cannot write {arguments.svg}: name a file in a folder that exists")
    if arguments.svg and not {"sizes", "all"} & set(arguments.groups):
        arguments.groups.append("sizes")
    if not arguments.groups:
        arguments.groups = ["remote"] if arguments.peer else DEFAULT_GROUPS
    if arguments.groups == ["all"]:
        arguments.groups = [name for name in groups if name != "remote" or arguments.peer]
    wanted = ("remote" in arguments.groups, bool(arguments.port), bool(arguments.peer))
    if any(wanted) and not all(wanted):
        parser.error("the group `remote`, --port and --peer go together")
    if unknown := [name for name in arguments.groups if name not in groups]:
        parser.error(f"no group {unknown[0]!r}: choose `all`, or among {', '.join(groups)}")
    if arguments.repeats < 1:
        parser.error("--repeats must be 1 or more")
    if arguments.crossing is not None and not arguments.crossing > 0:
        parser.error("--crossing must be a time above 0")
    return arguments


def print_comparison(old: Path, new: Path) -> int:
    try:
        print(compare.as_table(compare.read(old), compare.read(new)))
    except compare.UnreadableError as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2
    return 0


def main() -> int:
    groups = find_groups()
    arguments = parse_arguments(groups)
    if arguments.compare:
        return print_comparison(*arguments.compare)
    shell = arguments.peer_shell or f"ssh {arguments.peer}"
    remote = Remote(arguments.port, arguments.peer, shell) if arguments.peer else None
    bench = Bench(arguments.repeats, remote, arguments.crossing)
    results: dict[str, list[Row]] = {}
    status = 0
    for number, name in enumerate(arguments.groups, 1):
        print(f"[{number}/{len(arguments.groups)}] {name}", file=sys.stderr)
        results[name] = []
        try:
            for row in groups[name].measure(bench):
                results[name].append(row)
        except LabError as error:
            print(f"\nbench: {name} stopped early, because {error}", file=sys.stderr)
            status = 1
    print(report.as_json(results) if arguments.json else report.as_table(results))
    if arguments.svg and results["sizes"]:
        arguments.svg.write_bytes(chart.as_svg(results["sizes"]))
    return status


if __name__ == "__main__":
    sys.exit(main())
