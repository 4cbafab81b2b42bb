# SPDX-License-Identifier: BSD-3-Clause
"""CPython's own tests of sockets give the same results under --sdp as on the kernel's TCP."""

import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from lab.host import Host
from lab.network import Lab
from lab.process import Process

# These have nothing to do with TCP. A network namespace does not hold some in; kernels lack others.
LEFT_OUT = (
    "*VSOCK*",
    "*CAN*",
    "*ISOTP*",
    "*J1939*",
    "*RDS*",
    "*TIPC*",
    "*Bluetooth*",
    "*QIPCRTR*",
    "*UDPLITE*",
)
ASYNCIO = (
    *("buffered_proto", "events", "sendfile", "server", "sock_lowlevel", "ssl", "sslproto"),
    "streams",
)
SUITES = {
    "socket": ["test_socket"],
    "asyncio": [f"test_asyncio.test_{name}" for name in ASYNCIO],
    "waiting": ["test_selectors", "test_epoll", "test_poll", "test_select"],
    "ssl": ["test_ssl"],
    "all of asyncio": ["test_asyncio"],
}


def start_suite(host: Host, suite: str, options: str) -> Process:
    """Their network resources are off unless they are asked for."""
    command = [sys.executable, "-m", "test", "--timeout=280", f"--junit-xml={report_of(host)}"]
    command += [f"--tempdir={host.folder}/{host.namespace.pid}"]
    command += [*(f"--ignore={pattern}" for pattern in LEFT_OUT), *SUITES[suite]]
    return host.start(command, options) if options else host.start_plain(command)


def report_of(host: Host) -> Path:
    return host.folder / f"results{host.namespace.pid}.xml"


def results_of(host: Host) -> dict[str, list[str]]:
    kinds = "failure", "error", "skipped"
    return {
        case.attrib["name"]: [child.tag for child in case if child.tag in kinds]
        for case in ElementTree.parse(report_of(host)).iter("testcase")
    }


@pytest.mark.parametrize(
    "suite", [pytest.param(name, marks=[pytest.mark.full] * ("all" in name)) for name in SUITES]
)
def test_results_are_the_same(lab: Lab, suite: str) -> None:
    """They mostly sleep, so the three runs go side by side. With `only`, streams move at once."""
    hosts = {options: lab.host() for options in ("", "--sdp", "--sdp=only")}
    runs = {options: start_suite(host, suite, options) for options, host in hosts.items()}
    for run in runs.values():
        run.wait(600, status=None)
    expected = results_of(hosts[""])
    assert sum(not outcome for outcome in expected.values()) > 80
    for options in "--sdp", "--sdp=only":
        results = results_of(hosts[options])
        assert results.keys() == expected.keys()
        assert {name: got for name, got in results.items() if got != expected[name]} == {}, options
    # The tests of epoll write to their TCP streams, but never read them.
    moved = "sdp_bytes_sent" if suite == "waiting" else "sdp_bytes_received"
    assert runs["--sdp=only"].counters[moved] > 0
