"""Runs under a real one-node Slurm, which the fixture starts on loopback."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from jobs import open_mpi, until

import synchro
from synchro.predicates import time_budget


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def slurm():
    """The environment in which Slurm's commands reach it."""
    if not all(map(shutil.which, ["munged", "slurmctld", "slurmd", "srun"])) or os.geteuid():
        pytest.skip("this needs root, and the packages slurmctld, slurmd, slurm-client and munge")
    if open_mpi():
        pytest.skip("the Open MPI wheel is not built for Slurm's PMI")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        settings = {
            "ClusterName": "test",
            "SlurmctldHost": f"{socket.gethostname().split('.')[0]}(127.0.0.1)",
            "SlurmctldPort": free_port(),
            "SlurmdPort": free_port(),
            "SlurmUser": getpass.getuser(),
            "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
            "AuthInfo": f"socket={folder}/munge.sock",
            "StateSaveLocation": folder,
            "SlurmdSpoolDir": folder,
            "SlurmctldPidFile": folder / "ctld.pid",
            "SlurmdPidFile": folder / "d.pid",
            "ProctrackType": "proctrack/linuxproc",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SlurmdParameters": "config_overrides",
            "NodeName": "n1 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=16",
            "PartitionName": "p Nodes=n1 Default=YES",
        }
        (folder / "slurm.conf").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        env = {"SLURM_CONF": str(folder / "slurm.conf")}
        subprocess.run(["mungekey", "-c", "-k", folder / "key"], check=True)
        files = [f"--{kind}-file={folder}/{kind}" for kind in ("key", "pid", "log", "seed")]
        daemons = []

        def start(*command):
            daemons.append(subprocess.Popen(command, env=os.environ | env, stderr=subprocess.DEVNULL))

        def idle():
            return (
                subprocess.run(["sinfo", "-ho", "%t"], env=os.environ | env, capture_output=True, check=False).stdout
                == b"idle\n"
            )

        try:
            start("munged", "--foreground", "--force", f"--socket={folder}/munge.sock", *files)
            until((folder / "munge.sock").exists)
            start("slurmctld", "-D", "-c")
            start("slurmd", "-D", "-N", "n1")
            until(idle)
            yield env
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait(30)


def budgeted():
    """Its signal is due at once under a limit of ten minutes, and never without one."""
    app = synchro.App({"x": 0}, [time_budget(margin=600)])
    return app.run(lambda comm: (app.wait("checkpoint"), comm.size))


def test_srun_starts_it_and_the_time_budget_reads_the_jobs_limit(mpi, slurm):
    job = mpi.command("srun", "--mpi=pmi2", "-n", 3, "--time=10", *mpi.python(budgeted), env=slurm)
    assert job.finish().values == [(None, 2), (None, 2), None]


def test_srun_without_the_right_pmi_is_refused(mpi, slurm):
    job = mpi.command("srun", "--mpi=none", "-n", 3, *mpi.python(budgeted), env=slurm).finish("failure")
    assert job.stderr.count("the launcher started 3 processes") == 1
