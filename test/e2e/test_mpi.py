# SPDX-License-Identifier: BSD-3-Clause
"""MPI jobs with no flags: on one host, and on two that are joined by something like ssh."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from lab.frameworks import CONDA, remote_shell
from lab.host import SEARCH_PATH, Host
from lab.network import Lab
from lab.process import Process

pytest_plugins = ["lab.packaging"]
pytestmark = pytest.mark.usefixtures("packaged")

SOURCES = Path(__file__).parent / "verbs"
# mpirun races with the exec of its own remote shell. In MPI_Finalize, a rank of Open MPI 4 may
# flush to a queue pair that its peer has destroyed.
RACES = re.compile(r"setpgid|WRITE \w+ of 0 bytes, .* IBV_WC_RETRY_EXC_ERR")


@dataclass(frozen=True)
class Mpi:
    compiler: str
    launcher: str
    shell_variable: str
    hosts: str  # two ranks on each

    def build(self, host: Host, name: str) -> Path:
        program = host.folder / name
        env = {"OMPI_CC": "cc", "PATH": SEARCH_PATH, "HOME": str(host.folder)}
        subprocess.run([self.compiler, SOURCES / f"{name}.c", "-o", program], env=env, check=True)
        return program


# These only place the ranks, and let root do so.
OPEN_MPI = "--allow-run-as-root --oversubscribe --map-by node"
MPIS = {
    "mpich": Mpi("mpicc.mpich", "mpirun.mpich", "HYDRA_LAUNCHER_EXEC", "-hosts {}:2,{}:2"),
    "openmpi": Mpi(
        "mpicc.openmpi", f"mpirun.openmpi {OPEN_MPI}", "OMPI_MCA_plm_rsh_agent", "-H {}:2,{}:2"
    ),
    "conda": Mpi(
        f"{CONDA}/bin/mpicc",
        f"{CONDA}/bin/mpirun {OPEN_MPI}",
        "PRTE_MCA_plm_ssh_agent",
        "-H {}:2,{}:2",
    ),
}
each_mpi = pytest.mark.parametrize("mpi", MPIS.values(), ids=MPIS.keys())
each_job = pytest.mark.parametrize(
    "job", ["one_sided", pytest.param("collectives", marks=pytest.mark.full)]
)


def assert_agreed(job: Process, ranks: int) -> None:
    """Nothing else is printed: no warning either."""
    said = sorted(line for line in (job.output + job.errors).splitlines() if not RACES.search(line))
    assert said == [f"rank {rank} of {ranks} agrees" for rank in range(ranks)]


@each_mpi
@each_job
def test_on_one_host(lab: Lab, mpi: Mpi, job: str) -> None:
    host = lab.pair("shm").server
    assert_agreed(host.run(f"{mpi.launcher} -n 2 {mpi.build(host, job)}", timeout=120), 2)


def test_the_user_s_own_settings_win(lab: Lab) -> None:
    """With these, even ranks of one host talk through the adapter."""
    host, mpi = lab.pair("shm").server, MPIS["conda"]
    flags = "-x UCX_TLS=rc,self --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any"
    job = host.run(f"{mpi.launcher} -n 4 {flags} {mpi.build(host, 'collectives')}", timeout=120)
    assert_agreed(job, 4)
    assert job.counters["rcvd_pkts"] > 5000


@each_mpi
@each_job
def test_between_hosts(lab: Lab, mpi: Mpi, job: str) -> None:
    pair = lab.pair("udp")
    near, far = pair.server, pair.client
    shell = remote_shell(far)
    hosts = mpi.hosts.format(near.address, far.address)
    command = f"{mpi.launcher} -n 4 {hosts} {mpi.build(near, job)}"
    ranks = near.start(command, env={mpi.shell_variable: str(shell)}).wait(40)
    assert_agreed(ranks, 4)
    # Two of the four ranks put 512 KiB across, into each of two windows, and get it back.
    assert ranks.counters["rcvd_bytes"] > 4 << 20
