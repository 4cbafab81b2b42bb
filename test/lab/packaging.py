# SPDX-License-Identifier: BSD-3-Clause
"""Fixtures for tests of the Debian package. A module names this one in `pytest_plugins`."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from lab import product


def _build(folder: str, optimised: bool) -> str:
    # The optimiser takes most of the time, and has no part in the packaging.
    quick = [] if optimised else ["DEB_CFLAGS_MAINT_APPEND=-O1 -fno-lto"]
    command = ["env", f"UROCE_BUILD={folder}", *quick, str(product.SOURCE / "apps/debian/build")]
    return subprocess.check_output(command, text=True).strip()


@pytest.fixture(scope="session")
def package(request: pytest.FixtureRequest) -> Iterator[Path]:
    """The one that UROCE_PACKAGE names, or a new one. Its files are unpacked beside it."""
    with TemporaryDirectory(prefix="uroce-package-") as folder:
        Path(folder).chmod(0o755)
        if given := os.environ.get("UROCE_PACKAGE"):
            file = shutil.copy(given, folder)
        else:
            file = _build(folder, optimised=request.config.getoption("--full"))
        subprocess.run(["dpkg-deb", "--extract", file, folder], check=True)
        yield Path(file)


@pytest.fixture
def packaged(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    """Hosts run the package's files, unless the build under test has a sanitizer."""
    if not product.sanitizer_environment():
        command = request.getfixturevalue("package").with_name("usr") / "bin/uroce"
        monkeypatch.setattr(product, "uroce", lambda: command)
