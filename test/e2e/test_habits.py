# SPDX-License-Identifier: BSD-3-Clause
"""Programs that end, stop, drop privileges or take a core. See test/endurance for each."""

import os
import platform

import pytest

from lab import product, traffic
from lab.host import Host
from lab.network import Pair

PROGRAMS = product.BUILD / "test/endurance"
OWN_ACTS = ["_exit", "execl", "execvpe", "fexecve", "quick_exit", "exit_group", "abort"]
OWN_ACTS += ["assert", "raise", "kill", "pthread_kill", "sigqueue", "last-thread", "crash"]
DEATHS = ["pipe", "pipe-again", "file-size", "alarm", "timer", "trap", "trap-handled"]
DEATHS += ["double-free", "smash", "abort-handled", "abort-raw", "abort-ignored"]
DEATHS += ["divide", "breakpoint"] * (platform.machine() == "x86_64")
INLINE = ["inline-early", "inline", "inline-late"]
LCORE = f"--lcores {max(os.sched_getaffinity(0))}"


def run(pair: Pair, program: str, *arguments: str, options: str = "") -> None:
    """The program starts on the client's host, and forks a partner on the server's."""
    other_host = f"/proc/{pair.server.namespace.pid}/ns/net"
    pair.client.run([PROGRAMS / program, other_host, *arguments], options, 120)


@pytest.mark.parametrize("options", ["", LCORE])
@pytest.mark.parametrize("link", ["shm"])
def test_posts_and_acks_outlast_any_end_on_one_host(pair: Pair, options: str) -> None:
    run(pair, "endings", *OWN_ACTS, "outside-kill", "outside-stop", options=options)


@pytest.mark.parametrize("link", ["shm", "udp"])
def test_an_exit_waits_for_a_slow_receiver(pair: Pair) -> None:
    run(pair, "endings", "slow")


@pytest.mark.parametrize("link", ["shm"])
def test_a_handler_can_cut_that_wait_short(pair: Pair) -> None:
    run(pair, "habits", "impatient-exit")


@pytest.mark.parametrize("story", ["acks-kill", "acks-destroy", "acks-reuse", "acks-read"])
def test_acks_that_must_wait_outlast_an_end(host: Host, story: str) -> None:
    host.run([PROGRAMS / "last_turn", story])


@pytest.mark.parametrize("options", ["", LCORE])
def test_datagrams_for_a_group_outlast_a_kill(host: Host, options: str) -> None:
    host.run([PROGRAMS / "last_turn", "group"], options)
    host.run([PROGRAMS / "last_turn", "full-group"], options)


def test_a_stopped_member_holds_up_only_its_own_group(host: Host) -> None:
    host.run([PROGRAMS / "last_turn", "two-groups"])


@pytest.mark.parametrize("options", ["", LCORE])
@pytest.mark.parametrize("link", ["af_packet"])
def test_posts_and_acks_outlast_a_guests_own_end(pair: Pair, options: str) -> None:
    for host in pair.server, pair.client:
        traffic.serve(host)
    run(pair, "endings", *OWN_ACTS, options=options)


@pytest.mark.parametrize("options", ["", LCORE])
@pytest.mark.parametrize("link", ["af_packet"])
def test_posts_and_acks_outlast_a_holders_own_end(pair: Pair, options: str) -> None:
    run(pair, "endings", "_exit", "execl", "pipe", options=options)


@pytest.mark.parametrize("options", ["", pytest.param(LCORE, marks=pytest.mark.full)])
@pytest.mark.parametrize("link", ["udp"])
def test_posts_and_acks_outlast_any_own_end_on_the_udp_link(pair: Pair, options: str) -> None:
    run(pair, "endings", *OWN_ACTS, *INLINE, "error", "deregister", "unmap", options=options)


@pytest.mark.parametrize("options", ["", pytest.param(LCORE, marks=pytest.mark.full)])
@pytest.mark.parametrize("link", ["udp", pytest.param("af_packet", marks=pytest.mark.full)])
def test_posts_and_acks_outlast_a_signal_that_the_program_causes(pair: Pair, options: str) -> None:
    run(pair, "endings", *DEATHS, options=options)


@pytest.mark.parametrize("story", ["actions", "cores", "outside", "init", "statuses"])
def test_default_actions_are_as_without_the_stack(host: Host, story: str) -> None:
    host.run([PROGRAMS / "dispositions", story])


@pytest.mark.parametrize("options", ["", LCORE])
@pytest.mark.parametrize("served", [False, True])
@pytest.mark.parametrize("link", ["af_packet"])
def test_nothing_waits_in_a_program_whose_end_cannot_be_seen(
    pair: Pair, served: bool, options: str
) -> None:
    for host in [pair.server, pair.client] * served:
        traffic.serve(host)
    run(pair, "endings", "inline-early", options=options)


@pytest.mark.parametrize(
    "habit",
    ["stop", "stop-and-go-on", "stop-after-reset", "setuid-one", "setuid-apart", "descriptors"],
)
@pytest.mark.parametrize("link", ["shm"])
def test_a_local_connection_survives(pair: Pair, habit: str) -> None:
    run(pair, "habits", habit)


@pytest.mark.parametrize("options", ["", LCORE])
@pytest.mark.parametrize("link", ["shm"])
def test_a_datagram_with_no_descriptor_for_its_link_is_refused(pair: Pair, options: str) -> None:
    run(pair, "habits", "datagram", options=options)
    run(pair, "habits", "multicast", options=options)


@pytest.mark.parametrize("link", ["shm"])
def test_a_process_may_end_while_it_is_inside_the_allocator(pair: Pair) -> None:
    run(pair, "habits", "exit-in-malloc")


@pytest.mark.parametrize("link", ["udp"])
def test_a_change_of_state_hides_no_failure_that_waited_for_an_lcore(pair: Pair) -> None:
    run(pair, "habits", "drain", options=LCORE)


@pytest.mark.parametrize("options", ["", LCORE])
def test_a_process_ends_with_its_last_thread(pair: Pair, options: str) -> None:
    run(pair, "habits", "pthread-exit", options=options)
    run(pair, "habits", "confined-pthread-exit", options=options)
    run(pair, "habits", "slow-pthread-exit", options=options)
    run(pair, "habits", "pthread-exit-without-proc", options=options)


@pytest.mark.parametrize("link", ["af_packet"])
def test_a_guest_that_could_inherit_the_port_ends_with_its_last_thread(pair: Pair) -> None:
    """It has started DPDK, which has a thread of its own."""
    for host in pair.server, pair.client:
        traffic.watch_events(host)
    run(pair, "habits", "pthread-exit")
    run(pair, "habits", "pthread-exit-without-proc")


@pytest.mark.parametrize("habit", ["closefrom", "deadline"])
@pytest.mark.parametrize("link", ["shm", "udp", "af_packet", "af_xdp"])
def test_a_port_is_had_and_kept(pair: Pair, habit: str) -> None:
    run(pair, "habits", habit)


@pytest.mark.parametrize("link", ["shm"])
def test_an_ignored_fault_stays_ignored_over_an_exec(pair: Pair) -> None:
    run(pair, "habits", "ignored-fault")


@pytest.mark.parametrize("link", ["shm"])
def test_a_child_with_no_fork_handlers_does_not_hide_its_parents_death(pair: Pair) -> None:
    run(pair, "habits", "bare-fork")


@pytest.mark.parametrize("how", ["first", "later", "raised", "refused", "thread"])
def test_writes_land_beside_a_real_time_thread(pair: Pair, how: str) -> None:
    """The program starts with one CPU, so our threads cannot simply go elsewhere."""
    run(pair.pinned(), "habits", f"real-time-{how}")
