# SPDX-License-Identifier: BSD-3-Clause
"""The build under test, installed where any user can run it."""

import json
import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("UROCE_BUILD", SOURCE / "build")).resolve()
SANITIZER_RUNTIMES = {"address": "libasan.so", "thread": "libtsan.so"}


def build_option(name: str) -> str:
    options = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
    return str(next(option["value"] for option in options if option["name"] == name))


@cache
def _installed() -> tempfile.TemporaryDirectory[str]:
    """The cache keeps the folder until the interpreter exits."""
    folder = tempfile.TemporaryDirectory(prefix="uroce-install-")
    Path(folder.name).chmod(0o755)
    subprocess.run(
        ["meson", "install", "-C", BUILD, "--no-rebuild", "--quiet", "--destdir", folder.name],
        check=True,
        umask=0o022,
    )
    return folder


@cache
def prefix() -> Path:
    """Holds bin/uroce, lib/liburoce.so and include/uroce.h."""
    return Path(_installed().name + build_option("prefix"))


def uroce() -> Path:
    return prefix() / "bin/uroce"


@cache
def sanitizer_environment() -> dict[str, str]:
    """What a stock program needs before it can load a sanitized library."""
    runtime = SANITIZER_RUNTIMES.get(build_option("b_sanitize").split(",")[0])
    if not runtime:
        return {}
    path = subprocess.check_output(["cc", f"-print-file-name={runtime}"], text=True).strip()
    known = shutil.copy(Path(__file__).with_name("tsan.supp"), _installed().name)
    return {
        "LD_PRELOAD": path,
        # The stock programs leak, and the unit tests look for our own leaks.
        "ASAN_OPTIONS": "detect_leaks=0",
        # TSan would set its handlers through our sigaction(), before it can run instrumented code.
        "TSAN_OPTIONS": f"handle_segv=0:handle_sigbus=0:handle_sigfpe=0:suppressions={known}",
        "UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1",
    }
