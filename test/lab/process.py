# SPDX-License-Identifier: BSD-3-Clause
"""A program that was started, and bounded waits for what it does."""

import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

TIMEOUT = 30.0
TCP_LISTEN = "0A"

Command = str | Sequence[str | Path | int]
Found = TypeVar("Found")


class LabError(AssertionError):
    """A program failed, or something did not happen in time."""


def words(command: Command) -> list[str]:
    """Text is split as a shell would split it, but no shell runs."""
    return shlex.split(command) if isinstance(command, str) else [str(word) for word in command]


def wait_until(probe: Callable[[], Found | None], what: str, timeout: float = TIMEOUT) -> Found:
    """Returns the first true result of `probe`."""
    deadline = time.monotonic() + timeout
    pause = 0.001
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise LabError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.3, 0.03)
    return found


def new_folder(parent: Path) -> Path:
    """A folder that the unprivileged user can write too."""
    folder = Path(tempfile.mkdtemp(dir=parent))
    folder.chmod(0o1777)
    return folder


class Process(ABC):
    """Its output goes to files in a folder of its own, so it never blocks on a pipe."""

    pid: int

    def __init__(self, command: Command, folder: Path) -> None:
        self.name = shlex.join(words(command))
        self.waited_for = False
        self._files = new_folder(folder)
        for name in "out", "err":
            (self._files / name).touch()

    @property
    @abstractmethod
    def status(self) -> int | None:
        """The exit status, minus the number of a fatal signal, or None while it runs."""

    @abstractmethod
    def send_signal(self, number: int) -> None: ...

    @abstractmethod
    def kill(self) -> None:
        """Ends it at once."""

    @abstractmethod
    def _tcp_sockets(self) -> str:
        """The kernel's tables of them, on the process's host."""

    @property
    def output(self) -> str:
        """Standard output so far."""
        return (self._files / "out").read_text(errors="replace")

    @property
    def errors(self) -> str:
        """Standard error so far."""
        return (self._files / "err").read_text(errors="replace")

    @property
    def counters(self) -> dict[str, int]:
        """The sums over this process and its children, of those that have exited."""
        path = self._files / "counters"
        if not path.exists():
            raise self.failure("reported no counters, so it never started the adapter")
        totals: Counter[str] = Counter()
        for line in path.read_text().splitlines():
            totals.update(json.loads(line)["counters"])
        return dict(totals)

    def transcript(self) -> str:
        return f"$ {self.name} [status {self.status}]\n{self.output[-4000:]}{self.errors[-4000:]}"

    def failure(self, what: str) -> LabError:
        return LabError(f"this program {what}:\n{self.transcript()}")

    def wait(self, timeout: float = TIMEOUT, status: int | None = 0) -> "Process":
        """Waits for the end, and demands `status` unless that is None."""
        try:
            wait_until(lambda: self.status is not None, "the end", timeout)
        except LabError:
            raise self.failure(f"still ran after {timeout:g} s") from None
        self.waited_for = True
        if status is not None and self.status != status:
            raise self.failure(f"did not end with status {status}")
        return self

    def wait_for(
        self, probe: Callable[[], Found | None], what: str, timeout: float = TIMEOUT
    ) -> Found:
        """Like wait_until(), but fails at once if the process ends first."""

        def probe_while_alive() -> Found | None:
            ended = self.status is not None
            found = probe()
            if ended and not found:
                raise self.failure(f"ended before {what}")
            return found

        return wait_until(probe_while_alive, f"{what}, from `{self.name}`", timeout)

    def wait_for_output(self, pattern: str, timeout: float = TIMEOUT) -> re.Match[str]:
        """Searches both streams. A C program may need `stdbuf -oL` to print in time."""
        return self.wait_for(
            lambda: re.search(pattern, self.output + self.errors, re.MULTILINE),
            f"the output {pattern!r}",
            timeout,
        )

    def wait_for_port(self, port: int, timeout: float = TIMEOUT) -> "Process":
        """Waits until something on its host listens on a TCP port of the kernel."""
        listener = re.compile(rf":{port:04X} 0+:0000 {TCP_LISTEN} ")
        self.wait_for(lambda: listener.search(self._tcp_sockets()), f"TCP port {port}", timeout)
        return self

    def stop(self, number: int = signal.SIGTERM, timeout: float = TIMEOUT) -> "Process":
        """Sends a signal, and waits for the end with any status."""
        self.send_signal(number)
        return self.wait(timeout, status=None)


class LocalProcess(Process):
    """A child of ours. `launcher` takes it to its host, and then executes the command."""

    def __init__(
        self, launcher: Sequence[str], command: Command, env: Mapping[str, str], folder: Path
    ) -> None:
        super().__init__(command, folder)
        with (self._files / "out").open("w") as out, (self._files / "err").open("w") as err:
            self._child = subprocess.Popen(
                [*launcher, *words(command)],
                env={"UROCE_COUNTERS": str(self._files / "counters"), **env},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        self.pid = self._child.pid

    @property
    def status(self) -> int | None:
        return self._child.poll()

    def send_signal(self, number: int) -> None:
        self._child.send_signal(number)

    def kill(self) -> None:
        if self.status is None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self._child.wait()

    def _tcp_sockets(self) -> str:
        net = Path(f"/proc/{self.pid}/net")
        with suppress(OSError):
            # It starts in our namespace, whose sockets are not its host's.
            if not Path(f"/proc/{self.pid}/ns/net").samefile("/proc/self/ns/net"):
                return (net / "tcp").read_text() + (net / "tcp6").read_text()
        return ""


def states(process: Process) -> set[str]:
    """Of its threads, on this machine."""
    threads = Path(f"/proc/{process.pid}/task").glob("*/stat")
    return {stat.read_text().rpartition(") ")[2][0] for stat in threads}
