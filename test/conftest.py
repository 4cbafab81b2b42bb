# SPDX-License-Identifier: BSD-3-Clause
"""Fixtures for every end-to-end test. Each test has hosts of its own, which end with it."""

import signal
from collections.abc import Iterator

import pytest

from lab.host import Host
from lab.network import Lab, Pair


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--full", action="store_true", help="also run the tests too long for CI")


def pytest_configure() -> None:
    """A shell's background job ignores SIGINT, and so would every program that a test starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not config.getoption("--full"):
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.fixture
def lab() -> Iterator[Lab]:
    with Lab() as made, made.episode():
        yield made


@pytest.fixture
def host(lab: Lab) -> Host:
    """One host with only its loopback interface."""
    return lab.host()


@pytest.fixture(params=["shm", "udp", pytest.param("af_packet", marks=pytest.mark.full)])
def link(request: pytest.FixtureRequest) -> str:
    """The default ones. Choose others with `@pytest.mark.parametrize("link", [...])`."""
    return str(request.param)


@pytest.fixture
def pair(lab: Lab, link: str) -> Pair:
    return lab.pair(link)
