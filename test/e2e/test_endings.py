# SPDX-License-Identifier: BSD-3-Clause
"""What a program has posted leaves, however it ends."""

from lab import product
from lab.host import Host


def test_posts_leave_before_every_exit_and_exec(host: Host) -> None:
    assert host.run([product.BUILD / "test/abi/sockets/endings"]).errors == ""
