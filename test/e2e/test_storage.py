# SPDX-License-Identifier: BSD-3-Clause
"""iSER between QEMU's initiator and tgt. The target pulls with READs, and pushes with WRITEs."""

import random
from pathlib import Path

import pytest

from lab.network import Pair

TARGET = "iqn.2001-04.com.example:disk"
INITIATOR = "iqn.2008-11.org.linux-kvm"  # QEMU's default
KIB = 1024
DISK_BYTES = 8192 * KIB
# libiscsi 1.19 refuses a longer command: see docs/recipes.md.
COMMAND_BYTES = 256 * KIB
MTU = 4096


@pytest.fixture
def disk(pair: Pair) -> Path:
    """The file behind LUN 1 of a running target."""
    host, file = pair.server, pair.server.folder / "disk"
    file.write_bytes(bytes(DISK_BYTES))
    target = host.start("tgtd --foreground --iser pool_sz_mb=128")
    admin = "tgtadm --lld iser --op"
    target.wait_for(
        lambda: host.start_plain(f"{admin} show --mode target").wait(status=None).status == 0,
        "an answer to tgtadm",
    )
    for step in (
        f"new --mode target --targetname {TARGET}",
        f"new --mode logicalunit --lun 1 --backing-store {file}",
        f"bind --mode target --initiator-address {pair.client.address}",
        f"bind --mode target --initiator-name {INITIATOR}",
    ):
        host.run_plain(f"{admin} {step} --tid 1")
    return file


@pytest.mark.parametrize("link", ["shm"])
def test_single_commands_up_to_the_longest(pair: Pair, disk: Path) -> None:
    source = pair.client.folder / "source"
    lun = f"iser://{pair.server.address}/{TARGET}/1"
    for size in 512, MTU + 512, COMMAND_BYTES:
        data = random.Random(size).randbytes(size)
        source.write_bytes(data)
        writer = pair.client.run(f"qemu-img convert -n -f raw -O raw {source} {lun}")
        assert disk.read_bytes() == data.ljust(DISK_BYTES, b"\0")
        assert writer.counters["sent_pkts"] > size / MTU


def test_a_whole_disk_is_written_and_read_back(pair: Pair, disk: Path) -> None:
    """Sixteen commands are in flight, in any order."""
    source, copy = pair.client.folder / "source", pair.client.folder / "copy"
    data = random.Random(1).randbytes(DISK_BYTES)
    source.write_bytes(data)
    lun = (
        f"driver=blkdebug,max-transfer={COMMAND_BYTES},image.driver=iscsi,image.transport=iser,"
        f"image.portal={pair.server.address},image.target={TARGET},image.lun=1"
    )
    convert = "qemu-img convert -m 16 -W"
    writer = pair.client.run(f"{convert} -n -f raw {source} --target-image-opts {lun}")
    assert disk.read_bytes() == data
    assert writer.counters["sent_pkts"] > DISK_BYTES / MTU
    reader = pair.client.run(f"{convert} --image-opts {lun} -O raw {copy}")
    assert copy.read_bytes() == data
    assert reader.counters["rcvd_pkts"] > DISK_BYTES / MTU
