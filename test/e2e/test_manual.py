# SPDX-License-Identifier: BSD-3-Clause
"""The manual's commands, run as they are written, and its links."""

import re
from pathlib import Path

import pytest

from lab import product
from lab.frameworks import remote_shell
from lab.host import SEARCH_PATH
from lab.network import Lab

pytest_plugins = ["lab.packaging"]

PAGES = [product.SOURCE / "README.md", *sorted((product.SOURCE / "docs").glob("*.md"))]
# A block with one of these changes the machine, needs a NIC, VLANs, a user or another's source,
# or shows only a server.
NOT_HERE = re.compile(
    r"apt-get|systemctl|devlink|--pci|test/run|bench/run|valkey|spdk|--allow|type vlan"
    r"|-- ib_write_bw -x 1"
)
ON_FAR_HOST = re.compile(r"# on (192\.0\.2\.2|another host)")
# What a reader has: the top of a clone to write in, root, and a default route.
PRELUDE = """
ln -s {source}/apps {source}/test .
mount -t tmpfs tmpfs /dev/shm
sudo() {{ "$@"; }}
far() {{ nsenter --target={far} --net --mount "$@"; }}
ip route add default dev eth0
far ip route add default dev eth0
trap 'kill -KILL $(jobs -p) 2>/dev/null || true' EXIT
"""


def as_script(block: str) -> str:
    """In a block whose lines say where they run, each is typed while those before it wait."""
    if "# on " not in block:
        return block
    *servers, client = (
        f"{'far ' * bool(ON_FAR_HOST.search(line))}{line.partition('#')[0]}"
        for line in block.splitlines()
    )
    starts = "".join(f"{server} & servers+=($!); sleep 1\n" for server in servers)
    return f'servers=()\n{starts}{client}\nfor each in "${{servers[@]}}"; do wait $each; done\n'


def blocks(page: Path) -> list[str]:
    found = re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [as_script(block) for block in found if not NOT_HERE.search(block)]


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
    pair = lab.pair("udp")
    prefix = package.with_name("usr")
    [library] = prefix.glob("lib/*/liburoce.so")
    paths = {"PATH": f"{prefix}/bin:{SEARCH_PATH}", "CPATH": f"{prefix}/include"}
    paths["PKG_CONFIG_PATH"] = str(library.with_name("pkgconfig"))
    paths["LIBRARY_PATH"] = paths["LD_LIBRARY_PATH"] = str(library.parent)
    paths["HYDRA_LAUNCHER_EXEC"] = str(remote_shell(pair.client))
    prelude = PRELUDE.format(source=product.SOURCE, far=pair.client.namespace.pid)
    pair.server.start_plain(["bash", "-exc", "\n".join([prelude, *blocks(page)])], paths).wait(60)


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
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
