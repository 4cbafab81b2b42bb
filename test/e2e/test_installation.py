# SPDX-License-Identifier: BSD-3-Clause
"""What `meson install` and the Debian package give a user."""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from lab import perftest, product
from lab.host import Host
from lab.network import Lab, Pair
from lab.process import words

pytest_plugins = ["lab.packaging"]

IPERF_PORT = 5001
# Only the host's own mount namespace sees what is installed after this. It also uncovers the DPDK
# drivers that a host leaves out, so the package is tried with all of them.
OVERLAYS = """
for name in etc usr var; do
    mkdir -p /run/overlay/$name/upper /run/overlay/$name/work
    mount -t overlay overlay /$name \\
        -o lowerdir=/$name,upperdir=/run/overlay/$name/upper,workdir=/run/overlay/$name/work
done
"""
# As bash would call it, with the cursor after the last word.
COMPLETE = """
source /usr/share/bash-completion/bash_completion
source "$0"
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMP_LINE="$*" COMP_POINT=${#COMP_LINE}
_uroce "$1" 2>/dev/null
printf '%s\\n' "${COMPREPLY[@]}"
"""


@dataclass(frozen=True)
class Installation:
    pair: Pair  # unprivileged, and with no stack but what a command asks for
    prefix: Path

    @property
    def uroce(self) -> Path:
        return self.prefix / "bin/uroce"

    @property
    def user(self) -> Host:
        return self.pair.server

    def build_example(self, name: str, libraries: str) -> Path:
        query = f"pkg-config --define-variable=prefix={self.prefix} --cflags --libs {libraries}"
        search = {"PKG_CONFIG_PATH": str(self.prefix / "lib/pkgconfig")}
        flags = words(self.user.start_plain(query, search).wait().output)
        source = self.prefix / f"share/doc/uroce/examples/{name}.c"
        self.user.run(["cc", "-Wall", "-Wextra", "-Werror", source, "-o", name, *flags])
        return self.user.folder / name

    def commands(self) -> list[str]:
        return re.findall(r"^  (\w+)  ", self.user.run([self.uroce, "--help"]).output, re.MULTILINE)

    def options(self, command: str) -> list[str]:
        text = self.user.run([self.uroce, command, "--help"]).output
        options = re.findall(r"^  (--[\w-]+)", text, re.MULTILINE)
        assert options
        return options

    def complete(self, *typed: str) -> list[str]:
        script = self.prefix / "share/bash-completion/completions/uroce"
        return self.user.run(["bash", "-c", COMPLETE, script, self.uroce, *typed]).output.split()


@pytest.fixture(scope="module", params=["meson", "package"])
def made(request: pytest.FixtureRequest) -> Iterator[tuple[Lab, Installation]]:
    with Lab() as lab:
        pair = lab.pair("shm").native()
        prefix = product.prefix()
        if request.param == "package":
            prefix = Path("/usr")
            pair.server.run(["sh", "-ec", OVERLAYS])
            # Some containers leave out what is under share/doc and share/man.
            install = ["dpkg", "--install", "--no-triggers", "--path-include=*"]
            pair.server.run([*install, request.getfixturevalue("package")], timeout=120)
        yield lab, Installation(pair.unprivileged(), prefix)


@pytest.fixture
def installed(made: tuple[Lab, Installation]) -> Iterator[Installation]:
    lab, installation = made
    with lab.episode():
        yield installation


def test_perftest_and_iperf_run_for_any_user(installed: Installation) -> None:
    result = perftest.run(installed.pair, f"{installed.uroce} run -- ib_send_bw -n 100")
    assert result.client.counters["sent_pkts"] >= 100

    iperf = f"{installed.uroce} run --sdp=only -- stdbuf -oL iperf"
    installed.user.start(f"{iperf} --server").wait_for_port(IPERF_PORT)
    client = installed.user.run(f"{iperf} --client {installed.user.address} --time 0.2")
    assert "bits/sec" in client.output
    assert client.counters["sent_pkts"] > 0


def test_a_program_loads_dpdk(installed: Installation) -> None:
    root = replace(installed.user, unprivileged=False)
    listing = root.run(f"{installed.uroce} run --iface eth0 ibv_devinfo -v").output
    assert "PORT_ACTIVE" in listing
    # On the default link, which is active too, this GID is loopback's.
    assert re.search(r"GID\[ *0\]:\s+fe80:", listing)


def test_the_masked_server(installed: Installation) -> None:
    program = installed.build_example("masked_server", "uroce librdmacm")
    server = installed.user.start([installed.uroce, "run", program])
    server.wait_for_output("^listening$")
    connect = f"{installed.uroce} connect localhost --service"
    for service in "0xb000", "0xb0ff":
        installed.user.run(f"{connect} {service}")
        server.wait_for_output(f"^accepted service {service}$")
    assert "rejected" in installed.user.start(f"{connect} 0xb100").wait(status=1).errors


def test_the_page_list(installed: Installation) -> None:
    program = installed.build_example("page_list", "uroce")
    output = installed.user.run([installed.uroce, "run", program]).output
    assert output == "in memory: second, third, first\n"


def test_the_man_pages_name_everything(installed: Installation) -> None:
    def page(section: int) -> str:
        man = installed.user.run(f"man --warnings -M {installed.prefix}/share/man {section} uroce")
        assert man.errors == ""
        return man.output

    text = page(1)
    for command in installed.commands():
        assert f"   uroce {command} [OPTIONS]" in text
        for option in installed.options(command):
            assert re.search(rf" {option}\b", text)
    header = (product.SOURCE / "stack/uroce.h").read_text()
    assert re.findall(r"\buroce_\w+\(", page(3)) == re.findall(r"\buroce_\w+\(", header)


def test_completion(installed: Installation) -> None:
    assert installed.complete("") == ["--help", "--version", *installed.commands()]
    assert installed.complete("serve", "--") == installed.options("serve")
    assert installed.complete("run", "--driver", "af_x") == ["af_xdp"]
    assert installed.complete("run", "--iface", "et") == ["eth0"]
    assert installed.complete("run", "--vlan", "") == []
    assert set(installed.complete("run", "--sdp", "--", "ib_send_l")) == {"ib_send_lat"}


def test_the_units_command_holds_a_port(installed: Installation) -> None:
    root = replace(installed.user, unprivileged=False)
    unit = root.run(["cat", installed.prefix / "lib/systemd/system/uroce.service"]).output
    [line] = re.findall(r"^ExecStart=(.*)", unit, re.MULTILINE)
    program, *arguments = words(line.replace("$OPTIONS", "--iface eth0 --allow nobody"))
    # `meson install` put its files under a temporary root.
    assert str(installed.uroce).endswith(program)
    server = root.start([installed.uroce, *arguments])
    server.wait_for_output("^serving eth0")
    listing = installed.user.run(f"{installed.uroce} run ibv_devinfo -v").output
    assert re.search(r"GID\[ *0\]:\s+fe80:", listing)
    assert server.stop().status == 0


@pytest.mark.full
def test_lintian_accepts_the_package(host: Host, package: Path) -> None:
    install = "source test/setup.sh && install_packages <(echo lintian)"
    subprocess.run(["bash", "-c", install], cwd=product.SOURCE, check=True)
    host.run_plain(["lintian", "--allow-root", "--fail-on", "error,warning", package], timeout=300)


def exports(file: str) -> set[str]:
    command = ["nm", "--dynamic", "--defined-only", product.BUILD / file]
    table = subprocess.check_output(command, text=True)
    # A version's own name is an absolute symbol.
    return set(re.findall(r" [^A] (\w+)", table))


def test_only_what_is_listed_is_exported() -> None:
    lists = Path(__file__).with_name("exports").glob("*.txt")
    listed = [name for path in lists for name in path.read_text().split()]
    verbs = re.findall(r"(\w+);", (product.SOURCE / "stack/abi/verbs/versions.map").read_text())
    assert exports("liburoce.so") == {*listed, *verbs}
    assert exports("uroce-symbols.so") == {"uroce_symbolize"}
    assert exports("uroce-ethdev.so") == {"uroce_ethdev"}
