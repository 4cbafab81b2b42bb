# SPDX-License-Identifier: BSD-3-Clause
"""The command: help, wrong options, and what `uroce run` hands to its program."""

import json
import re
import shutil

import pytest

from lab import product
from lab.host import Host
from lab.process import words


def environment(host: Host, options: str, **inherited: str) -> dict[str, str]:
    output = host.start("env", options, inherited).wait().output
    return dict(line.split("=", 1) for line in output.splitlines())


def test_version(host: Host) -> None:
    assert re.fullmatch(r"uroce \d+\.\d+\.\d+\n", host.start_uroce("--version").wait().output)


def test_every_command_has_help(host: Host) -> None:
    commands = re.findall(r"^  (\w+)  +", host.start_uroce("--help").wait().output, re.MULTILINE)
    assert "run" in commands
    for command in commands:
        output = host.start_uroce([command, "--help"]).wait().output
        assert output.startswith(f"Usage: uroce {command} ")


def test_options_become_variables(host: Host) -> None:
    found = environment(
        host,
        "--fault loss=1% --fault seed=7 --capture 'a b.pcapng' --sdp --log=DEBUG",
        UROCE_FAULT="delay=1s",
        UROCE_LCORES="0",
    )
    assert found["UROCE_FAULT"] == "loss=1%,seed=7"
    assert found["UROCE_CAPTURE"] == str(host.folder / "a b.pcapng")
    assert (found["UROCE_SDP"], found["UROCE_LOG"], found["UROCE_LCORES"]) == ("on", "DEBUG", "0")


def test_a_switch_takes_its_value_after_a_blank(host: Host) -> None:
    found = environment(host, "--check fail --sdp only")
    assert (found["UROCE_CHECK"], found["UROCE_SDP"]) == ("fail", "only")
    assert host.start_uroce("run --check printenv UROCE_CHECK").wait().output == "on\n"


def test_other_preloads_are_kept(host: Host) -> None:
    preloads = environment(host, "", LD_PRELOAD="libm.so.6")["LD_PRELOAD"]
    assert preloads == f"libm.so.6:{product.prefix()}/lib/liburoce.so"


def test_the_program_keeps_its_options_pid_and_status(host: Host) -> None:
    process = host.start_uroce(["run", "sh", "-c", 'echo $$ "$0"; exit 7', "--iface"])
    assert process.wait(status=7).output == f"{process.pid} --iface\n"


def test_the_build_folder_works_without_installing(host: Host) -> None:
    output = host.run_plain([product.BUILD / "uroce", "run", "printenv", "LD_PRELOAD"]).output
    assert output == f"{product.BUILD}/liburoce.so\n"


def test_a_missing_library_is_explained(host: Host) -> None:
    alone = shutil.copy(product.uroce(), host.folder)
    errors = host.start_plain([alone, "run", "true"]).wait(status=1).errors
    assert re.fullmatch(r"uroce: cannot find liburoce\.so .*meson install.*\n", errors)


@pytest.mark.parametrize(
    ("arguments", "status", "cause", "fix"),
    [
        ("walk", 2, 'unknown command "walk"', "uroce --help"),
        ("run", 2, "no program", "uroce run -- "),
        ("run --fast true", 2, "unknown option --fast", "uroce run --help"),
        ("run -x true", 2, "unknown option -x", "uroce run --help"),
        ("run --iface", 2, "--iface needs a value", "uroce run --help"),
        ("run --iface -- true", 2, "--iface has no value", "--iface=NAME"),
        ("run --iface lo --driver dpdk true", 2, '"dpdk"', "udp, af_packet or af_xdp"),
        ("run --driver af_xdp true", 2, "--driver", "--iface"),
        ("run --iface lo --vdev net_null true", 2, "--vdev", "only one"),
        ("run --iface eth9 true", 2, "eth9: no such interface", "ip link"),
        ("run --lcores 100000 true", 2, "no such CPU", "lscpu"),
        ("run --fault loss=1 true", 2, '"loss=1"', "loss=0.5%"),
        ("run --fault 'los\ns=1%' true", 2, '"los?s=1%"', "loss="),
        ("run --sdp=always true", 2, '"always"', "only"),
        ("run --sdp --sdp-ports 70000 true", 2, "70000", "such as"),
        ("serve --iface 'eth0#' checked", 2, '"checked"', "comment its own line"),
        ("serve eth0", 2, 'unexpected "eth0"', "uroce serve --help"),
        ("run --log loud true", 2, '"loud"', "debug"),
        ("run no-such-program", 127, '"no-such-program"', "install it"),
        ("run /etc/passwd", 126, "Permission denied", "that you may run"),
    ],
)
def test_a_mistake_gets_one_line(
    host: Host, arguments: str, status: int, cause: str, fix: str
) -> None:
    process = host.start_uroce(words(arguments)).wait(status=status)
    assert process.output == ""
    [line] = process.errors.splitlines()
    assert line.startswith("uroce: ")
    assert cause in line
    assert fix in line


def test_the_manual_lists_every_setting(host: Host) -> None:
    settings = host.start_uroce("run --help").wait().output.partition("Settings")[2]
    manual = (product.SOURCE / "docs/options.md").read_text()
    documented = re.findall(r"^\| `(--[\w-]+)", manual, re.MULTILINE)
    assert "--iface" in documented
    assert sorted(documented) == sorted(re.findall(r"^  (--[\w-]+)", settings, re.MULTILINE))


def test_counters_are_json_whatever_the_program_is_called(host: Host) -> None:
    name = 'a "b"\\\n'
    program = shutil.copy(shutil.which("ibv_devinfo"), host.folder / name)
    processes = [host.run([program], "--counters shared.json") for _ in range(2)]
    host.run("true", "--counters shared.json")
    reports = map(json.loads, (host.folder / "shared.json").read_text().splitlines())
    assert [(report["pid"], report["program"]) for report in reports] == [
        (process.pid, name) for process in processes
    ]
