# SPDX-License-Identifier: BSD-3-Clause
"""Fixtures for tests of the Debian package. A module names this one in `pytest_plugins`."""

import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from lab import product


@pytest.fixture(scope="session")
def package(request: pytest.FixtureRequest) -> Iterator[Path]:
    """Its files are unpacked beside it."""
    # The optimiser takes most of the time, and has no part in the packaging.
    quick = [] if request.config.getoption("--full") else ["DEB_CFLAGS_MAINT_APPEND=-O1 -fno-lto"]
    with TemporaryDirectory(prefix="uroce-package-") as folder:
        Path(folder).chmod(0o755)
        command = ["env", f"UROCE_BUILD={folder}", *quick, product.SOURCE / "apps/debian/build"]
        file = Path(subprocess.check_output(command, text=True).strip())
        subprocess.run(["dpkg-deb", "--extract", file, folder], check=True)
        yield file


@pytest.fixture
def packaged(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    """Hosts run the package's files, unless the build under test has a sanitizer."""
    if not product.sanitizer_environment():
        command = request.getfixturevalue("package").with_name("usr") / "bin/uroce"
        monkeypatch.setattr(product, "uroce", lambda: command)
