"""The `slurm` fixture: a real Slurm on loopback, with ports and a folder of its own. pytest loads this as a plugin."""

import contextlib
import getpass
import os
import random
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest
from jobs import until


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Slurm:
    """Its partitions are "p", the default, and "short", with a limit of five minutes."""

    def __init__(self, folder, nodes, cpus, memory):
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}
        self._folder = folder
        self._nodes = [f"n{number + 1}" for number in range(nodes)]
        self._cpus = cpus
        self._memory = memory
        self._daemons = []
        self._earlier = set()
        self._reservations = []

    def ask(self, *command, check=True):
        done = subprocess.run(
            list(map(str, command)), env=os.environ | self.env, capture_output=True, text=True, timeout=60, check=False
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def queue(self):
        """The state of each job that has not ended, by id."""
        return dict(line.split() for line in self.ask("squeue", "-h", "-o", "%i %T").splitlines())

    def submitted(self):
        """The ids of this test's jobs, in order."""
        return sorted(set(self.ask("squeue", "-h", "-t", "all", "-o", "%i").split()) - self._earlier, key=int)

    def reserve(self, cores):
        """The name of a reservation that is active now."""
        self._reservations.append(name := f"r{uuid.uuid4().hex[:8]}")
        terms = ["StartTime=now", "Duration=60", f"Users={getpass.getuser()}", "Nodes=n1", f"CoreCnt={cores}"]
        self.ask("scontrol", "create", "reservation", f"ReservationName={name}", *terms)
        return name

    def clear(self):
        if left := self.queue():
            self.ask("scancel", "-Q", *left)
            until(lambda: not self.queue())
        while self._reservations:
            self.ask("scontrol", "delete", f"ReservationName={self._reservations.pop()}", check=False)
        self._earlier.update(self.submitted())

    def start(self):
        """False if a daemon ended, as one does whose port another test took first."""
        folder, (controller, *ports) = self._folder, _free_ports(1 + len(self._nodes))
        node = f"NodeHostname=localhost NodeAddr=127.0.0.1 CPUs={self._cpus} RealMemory={self._memory or 1}"
        settings = [
            "ClusterName=test",
            f"FirstJobId={random.SystemRandom().randrange(1, 60_000_000)}",  # MPICH names its shared memory by the id
            f"SlurmctldHost={socket.gethostname().split('.')[0]}(127.0.0.1)",
            f"SlurmctldPort={controller}",
            f"SlurmUser={getpass.getuser()}",
            "CommunicationParameters=NoCtldInAddrAny,NoInAddrAny",
            f"AuthInfo=socket={folder}/munge.sock",
            f"StateSaveLocation={folder}",
            f"SlurmdSpoolDir={folder}/%n",
            f"SlurmctldPidFile={folder}/ctld.pid",
            f"SlurmdPidFile={folder}/%n.pid",
            "ProctrackType=proctrack/linuxproc",
            "SelectType=select/cons_tres",
            "SelectTypeParameters=" + ("CR_CPU_Memory\nDefMemPerCPU=100" if self._memory else "CR_CPU"),
            "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1",
            "SlurmdParameters=config_overrides",
            "MailProg=/bin/true",
            *(f"NodeName={name} {node} Port={port}" for name, port in zip(self._nodes, ports, strict=True)),
            "PartitionName=p Nodes=ALL Default=YES",
            "PartitionName=short Nodes=ALL MaxTime=5",
        ]
        (folder / "slurm.conf").write_text("\n".join(settings) + "\n")
        self.ask("mungekey", "--create", "--force", "--keyfile", folder / "key")
        files = [f"--{kind}-file={folder}/{kind}" for kind in ("key", "pid", "log", "seed")]
        self._spawn("munged", "--foreground", "--force", f"--socket={folder}/munge.sock", *files)
        until((folder / "munge.sock").exists)
        self._spawn("slurmctld", "-D", "-c")
        until(lambda: self._died() or _listens(controller))
        for name in self._nodes:
            (folder / name).mkdir(exist_ok=True)
            self._spawn("slurmd", "-D", "-N", name)
        until(lambda: self._died() or self.ask("sinfo", "-ho", "%t", check=False) == "idle\n")
        return not self._died()

    def _spawn(self, *command):
        with (self._folder / "daemons.log").open("a") as log:
            # With setpriv, a daemon ends even if pytest is killed.
            tied = ["setpriv", "--pdeathsig", "TERM", *command]
            self._daemons.append(subprocess.Popen(tied, env=os.environ | self.env, stdout=log, stderr=log))

    def _died(self):
        return any(daemon.poll() is not None for daemon in self._daemons)

    def stop(self):
        while self._daemons:
            daemon = self._daemons.pop()
            daemon.terminate()
            daemon.wait(30)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running(nodes=1, cpus=16, memory=4000):
    if not all(map(shutil.which, ["munged", "slurmctld", "slurmd", "srun"])) or os.geteuid():
        pytest.skip("this needs root, and the packages slurmctld, slurmd, slurm-client and munge")
    with tempfile.TemporaryDirectory() as name:  # pytest's folders are too deep for a socket
        os.chmod(name, 0o755)
        cluster = Slurm(Path(name), nodes, cpus, memory)
        try:
            if not cluster.start():
                cluster.stop()
                assert cluster.start(), Path(name, "daemons.log").read_text()
            yield cluster
            cluster.clear()
        finally:
            cluster.stop()


@pytest.fixture(scope="session")
def _one_node():
    with running() as cluster:
        yield cluster


@pytest.fixture
def slurm(_one_node, monkeypatch):
    """One node of 16 CPUs, with an empty queue. SLURM_CONF is set, for this process and its children."""
    monkeypatch.setenv("SLURM_CONF", _one_node.env["SLURM_CONF"])
    yield _one_node
    _one_node.clear()
