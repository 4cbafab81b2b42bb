# SPDX-License-Identifier: BSD-3-Clause
"""With no settings, programs find the device and its counters: by dlopen(), sysfs and netlink."""

import json
import re
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from lab import perftest, product
from lab.frameworks import CONDA
from lab.host import Host
from lab.network import Lab, Pair

pytest_plugins = ["lab.packaging"]
pytestmark = pytest.mark.usefixtures("packaged")

SOURCES = Path(__file__).parent / "verbs"
DEVICE = "/sys/class/infiniband/uroce0"
PORT = f"{DEVICE}/ports/1"


def keep_totals_private(host: Host) -> None:
    """Reading the counters leaves a file, which then ends with the host."""
    host.run_plain("mount -t tmpfs tmpfs /dev/shm")


def shell(host: Host, script: str) -> list[str]:
    process = host.run(["bash", "-ec", script])
    assert process.errors == ""
    return process.output.split()


def counters(host: Host) -> dict[str, int]:
    lines = shell(host, f"cd {PORT}; grep . counters/port_* hw_counters/{{sent,rcvd}}_*")
    return {Path(name).name: int(value) for name, value in (line.split(":") for line in lines)}


@pytest.mark.parametrize(
    "libraries",
    [
        ["libibverbs.so.1"],
        ["libibverbs.so", "libmlx5.so.1", "librdmacm.so.1"],
        [CONDA / "lib/libibverbs.so.1", CONDA / "lib/libmlx5.so.1"],
    ],
)
def test_opening_libibverbs_by_name(host: Host, libraries: list[str]) -> None:
    command = ["/usr/bin/python3", SOURCES / "open_by_name.py", *libraries]
    assert host.run(command).output == "uroce0\n"
    linked = host.start(command, env={"LD_PRELOAD": "libmlx5.so.1"} if len(libraries) == 1 else {})
    assert linked.wait().output == "uroce0\n"


def test_the_first_release_s_library_path_does_no_harm(lab: Lab) -> None:
    folder = {"LD_LIBRARY_PATH": str(product.prefix() / "lib/uroce")}
    assert "uroce0" in lab.pair("shm").server.start("fi_info -p verbs", env=folder).wait().output


@pytest.mark.sanitized
def test_glob_scandir_and_a_program_s_own_runpath(host: Host) -> None:
    (host.folder / "own").mkdir()
    host.run_plain("cc -shared -x c /dev/null -o own/libown.so")
    host.run_plain(["cc", SOURCES / "search_paths.c", "-o", "search", "-Wl,-rpath,$ORIGIN/own"])
    arguments = ["/sys/class/infiniband/*/ports/*/[gp][ik][de]*", f"{PORT}/gid_attrs", "libown.so"]
    if product.sanitizer_environment():
        # ASan's own dlopen() loses its caller's RUNPATH.
        arguments[-1] = "own/libown.so"
    assert host.run(["./search", *arguments]).output.split() == [
        *(f"{PORT}/{name}/" for name in ("gid_attrs", "gids", "pkeys")),
        *("ndevs", "types"),
    ]


@pytest.mark.parametrize("link", ["shm", "udp"])
def test_ibstat_ibstatus_and_rdma(pair: Pair) -> None:
    host = pair.unprivileged().server
    [guid] = re.findall(r"node_guid:\s+(\S+)", host.run("ibv_devinfo").output)
    interface = "lo" if pair.link == "shm" else "eth0"

    text = host.run("ibstat").output
    for line in "CA 'uroce0'", f"Node GUID: 0x{guid.replace(':', '')}", "State: Active":
        assert line in text
    text = host.run("ibstatus").output
    assert "device 'uroce0' port 1" in text
    assert "4: ACTIVE" in text
    assert "unknown" not in text

    [link] = json.loads(host.run("rdma -j link").output)
    assert (link["ifname"], link["state"], link["netdev"]) == ("uroce0", "ACTIVE", interface)
    assert json.loads(host.run("rdma -j dev").output)[0]["node_guid"] == guid
    assert "not supported" in host.start("rdma dev set uroce0 name x").wait(status=None).errors

    net = f"/sys/class/net/{interface}/device/infiniband"
    assert shell(host, f"ls {net}; cat {net}/uroce0/node_guid") == ["uroce0", guid]
    host.start("ls /sys/class/net/stub/device/infiniband").wait(status=2)


def test_a_script_finds_the_interface_s_device(lab: Lab) -> None:
    found = shell(lab.pair("udp").server, "echo /sys/class/net/*/device/infiniband/*")
    assert found == ["/sys/class/net/eth0/device/infiniband/uroce0"]


@pytest.mark.sanitized
def test_the_view_can_be_entered_and_walked(host: Host) -> None:
    script = f"cd {PORT}/pkeys; /bin/pwd; cat 0 ../lid; ls -l >/dev/null; ls ../../../../../net"
    assert shell(host, script) == [f"{PORT}/pkeys", "0xffff", "0x0", "lo"]
    assert shell(host, "find /sys/class/infiniband -name rate") == [f"{PORT}/rate"]
    assert shell(host, f"cd {DEVICE}; cd /etc; ls passwd") == ["passwd"]


@pytest.mark.sanitized
def test_counters_outlast_the_processes(pair: Pair) -> None:
    keep_totals_private(pair.client)
    before = counters(pair.client)
    result = perftest.run(pair, "ib_write_bw -s 4000 -n 500")
    ends = [result.client, result.server] if pair.link == "shm" else [result.client]
    grown = {name: value - before[name] for name, value in counters(pair.client).items()}
    for name in "sent_pkts", "sent_bytes", "rcvd_pkts", "rcvd_bytes":
        assert grown[name] == sum(end.counters[name] for end in ends)
    # Each WRITE has a BTH and a RETH.
    assert grown["sent_bytes"] >= 500 * (4000 + 12 + 16)
    assert grown["port_xmit_data"] * 4 == grown["sent_bytes"]
    assert grown["port_rcv_data"] * 4 == grown["rcvd_bytes"]
    assert grown["port_xmit_packets"] == grown["sent_pkts"]
    assert grown["port_rcv_errors"] == 0
    statistics = json.loads(pair.client.run("rdma -j statistic").output)[0]
    assert statistics["sent_pkts"] == before["sent_pkts"] + grown["sent_pkts"]


@pytest.mark.parametrize("link", ["shm"])
def test_counters_grow_and_never_fall(pair: Pair) -> None:
    """Root and the user each read the user's processes, which are then stopped and killed."""
    keep_totals_private(pair.server)
    user = replace(pair.server, unprivileged=True)
    command = "ib_send_lat -F -D 600 -u 20"
    server = user.start(command).wait_for_port(perftest.PORT)
    client = user.start(f"{command} localhost")

    def read() -> list[int]:
        file = f"{PORT}/counters/port_xmit_packets"
        return [int(host.run(["cat", file]).output) for host in (pair.server, user)]

    def all_above(now: list[int], before: list[int], step: int) -> bool:
        return all(one >= other + step for one, other in zip(now, before, strict=True))

    first = read()
    client.wait_for(lambda: all_above(read(), first, 100), "traffic")
    last = read()
    for number in signal.SIGSTOP, signal.SIGKILL:
        for process in server, client:
            process.send_signal(number)
        before, last = last, read()
        assert all_above(last, before, 0)


def test_the_variables_are_the_manual_s(host: Host) -> None:
    def environment(**given: str) -> dict[str, str]:
        lines = host.start_uroce("run env", given).wait().output.splitlines()
        return dict(line.split("=", 1) for line in lines)

    manual = (product.SOURCE / "docs/frameworks.md").read_text()
    table = dict(re.findall(r"^\| `([A-Z]\w+)` \| (.*?) \|", manual, re.MULTILINE))
    plain = {line.partition("=")[0] for line in host.run_plain("env").output.splitlines()}
    supplied = {name: value for name, value in environment().items() if name not in plain}
    assert {*supplied} == {*table, "LD_PRELOAD"}
    for name, cell in table.items():
        assert cell == f"`{supplied[name]}`" or "/" in supplied[name]

    own = environment(UCX_TLS="tcp", OMPI_MCA_pml="", ASAN_OPTIONS="exitcode=7")
    assert (own["UCX_TLS"], own["OMPI_MCA_pml"]) == ("tcp", "")
    assert own["ASAN_OPTIONS"] == f"{supplied['ASAN_OPTIONS']}:exitcode=7"
    assert environment(**own) | {"UROCE_COUNTERS": ""} == own | {"UROCE_COUNTERS": ""}
