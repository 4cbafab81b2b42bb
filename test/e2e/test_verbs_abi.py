# SPDX-License-Identifier: BSD-3-Clause
"""How programs find the device: symbols, sysfs and /dev."""

import re
import subprocess
from pathlib import Path

import pytest

from lab import product
from lab.frameworks import CONDA
from lab.host import Host
from lab.network import Lab
from lab.process import LabError

DEVICE = "/sys/class/infiniband/uroce0"


def public_verbs(library: Path | str) -> set[str]:
    """Each with its current version, such as ibv_alloc_pd@@IBVERBS_1.1."""
    table = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    return set(re.findall(r"\w+@@IBVERBS_1\.\d+", table))


def test_every_public_verb_is_defined_with_its_version() -> None:
    ours = public_verbs(product.prefix() / "lib/liburoce.so")
    debian = subprocess.check_output(["cc", "-print-file-name=libibverbs.so.1"], text=True)
    for library in debian.strip(), CONDA / "lib/libibverbs.so.1":
        theirs = public_verbs(library)
        assert "ibv_open_device@@IBVERBS_1.1" in theirs
        assert theirs - ours == set()


def test_the_later_release_s_tools(host: Host) -> None:
    output = host.run([CONDA / "bin/ibv_devinfo", "-v"]).output
    assert re.search(r"state:\s+PORT_ACTIVE", output)
    assert re.search(r"GID\[\s*0\]:\s+::ffff:127\.0\.0\.1, RoCE v2", output)


@pytest.mark.parametrize("command", ["ibv_devices", "ls /sys/class/infiniband"])
def test_listing_does_not_start_the_adapter(host: Host, command: str) -> None:
    process = host.run(command)
    assert "uroce0" in process.output
    with pytest.raises(LabError, match="never started the adapter"):
        _ = process.counters


@pytest.mark.sanitized
def test_sysfs_says_what_verbs_says(lab: Lab) -> None:
    host = lab.pair("shm").server
    info = host.run("ibv_devinfo -v").output
    files = "node_guid ports/1/{state,link_layer,gids/0,gid_attrs/{types,ndevs}/0}"
    script = f"for file in {files}; do cat {DEVICE}/$file; done; ls {DEVICE}//device/./net/"
    guid, *rest = host.run(["bash", "-ec", script]).output.splitlines()
    assert re.search(rf"node_guid:\s+{guid}\n", info)
    loopback = "0000:0000:0000:0000:0000:ffff:7f00:0001"
    assert rest == ["4: ACTIVE", "Ethernet", loopback, "RoCE v2", "lo", "lo"]
    entries = host.run(["sh", "-c", f"echo {DEVICE}/ports/*/gids/*"]).output.split()
    assert re.search(rf"gid_tbl_len:\s+{len(entries)}\n", info)


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        (f"cat {DEVICE}/nothing", "No such file"),
        (f"cat {DEVICE}/ports/1/gids/32", "No such file"),
        (f"cat {DEVICE}/ports/1/gid_attrs/types/31", "Invalid argument"),
        (f"tee {DEVICE}/node_desc", "Permission denied"),
        ("ls /sys/class/infiniband/mlx5_0", "No such file"),
    ],
)
def test_the_view_refuses_as_sysfs_does(host: Host, command: str, complaint: str) -> None:
    process = host.start(command).wait(status=None)
    assert process.status != 0
    assert complaint in process.errors


def test_device_nodes(host: Host) -> None:
    script = "for node in /dev/infiniband/*; do test -c $node -a -w $node; echo ${node##*/}; done"
    assert host.run(["sh", "-ec", script]).output.split() == ["rdma_cm", "uverbs9000"]


def test_other_paths_are_left_alone(host: Host) -> None:
    script = """
import ctypes, os
os.close(os.open("made", os.O_CREAT | os.O_WRONLY, 0o640))
libc = ctypes.CDLL(None)
print(oct(os.stat("made").st_mode), os.listdir("/sys/class"), libc.statx(0, None, 0, 0, None))
os.remove("made")
"""
    command = ["/usr/bin/python3", "-c", script]
    assert host.run(command).output == host.run_plain(command).output
