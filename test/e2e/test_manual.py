# SPDX-License-Identifier: BSD-3-Clause
"""The manual's commands, run as they are written, and its links."""

import re
from pathlib import Path

import pytest

from lab import product
from lab.host import SEARCH_PATH
from lab.network import Lab

pytest_plugins = ["lab.packaging"]

PAGES = [product.SOURCE / "README.md", *sorted((product.SOURCE / "docs").glob("*.md"))]
# A block with one of these changes the machine, or needs a NIC, a second host or another's source.
NOT_HERE = re.compile(
    r"apt-get|systemctl|devlink|--pci|test/run|bench/run|valkey|spdk"
    r"|--iface (eth0|auto).*(ib_write_bw|192\.0\.2\.2|--allow)"
)
# What a reader has: the top of a clone to write in, root, and a default route.
PRELUDE = """
ln -s {source}/apps {source}/test .
mount -t tmpfs tmpfs /dev/shm
ip route add default dev eth0
sudo() {{ "$@"; }}
trap 'kill -KILL $(jobs -p) 2>/dev/null || true' EXIT
"""


def blocks(page: Path) -> list[str]:
    found = re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [block for block in found if not NOT_HERE.search(block)]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[] if page == PAGES[0] else [pytest.mark.full])
        for page in PAGES
        if blocks(page)
    ],
)
def test_the_commands_run(lab: Lab, package: Path, page: Path) -> None:
    """A page's blocks run in order in one folder, so one may use what another has built."""
    host = lab.pair("shm").server
    prefix = package.with_name("usr")
    [library] = prefix.glob("lib/*/liburoce.so")
    paths = {"PATH": f"{prefix}/bin:{SEARCH_PATH}", "CPATH": f"{prefix}/include"}
    paths["PKG_CONFIG_PATH"] = str(library.with_name("pkgconfig"))
    paths["LIBRARY_PATH"] = paths["LD_LIBRARY_PATH"] = str(library.parent)
    script = PRELUDE.format(source=product.SOURCE) + "\n".join(blocks(page))
    host.start_plain(["bash", "-exc", script], paths).wait(60)


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere() -> None:
    broken = []
    for page in [*PAGES, product.SOURCE / "CHANGELOG.md"]:
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []
