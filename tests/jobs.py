"""Starts real MPI jobs for the tests: each has a deadline, and fails if it leaves a process behind."""

import contextlib
import faulthandler
import os
import pickle
import re
import signal
import subprocess
import sys
import time
import uuid
from functools import cache
from pathlib import Path

import cloudpickle
import psutil

from synchro.launchers.processes import litter
from synchro.system import segments

DEADLINE = float(os.environ.get("TEST_DEADLINE", 90))
TESTS = Path(__file__).parent
SYNCHRO = [sys.executable, "-m", "synchro"]


@cache
def _launcher():
    """Asked of another process, so that pytest never loads MPI."""
    code = "from synchro.launchers import mpiexec; print(*mpiexec.launcher(1)[:-2], sep='\\n')"
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split("\n")[
        :-1
    ]


def mpiexec(processes):
    return [*_launcher(), "-n", str(processes)]


def open_mpi():
    return "--oversubscribe" in _launcher()


def until(condition, deadline=DEADLINE):
    """Waits for a condition that nothing announces, and returns its value."""
    end = time.monotonic() + deadline
    while not (value := condition()):
        assert time.monotonic() < end, f"waited {deadline} s for {condition}"
        time.sleep(0.005)
    return value


def shared_memory(pid):
    """The files under /dev/shm that a process has mapped, whether or not they still have that name."""
    return re.findall(r"/dev/shm/\S+", Path(f"/proc/{pid}/maps").read_text())


def assert_freed(paths):
    assert paths
    assert not [path for path in paths if os.path.exists(path)]


class Job:
    def __init__(self, command, folder, env=None):
        self._mark = uuid.uuid4().hex
        self.folder = folder
        self._files = [folder / f"{self._mark}.{name}" for name in ("out", "err")]
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
        environment |= {"TEST_JOB": self._mark, "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader", **(env or {})}
        with self._files[0].open("w") as out, self._files[1].open("w") as err:
            self.process = subprocess.Popen(
                list(map(str, command)),
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
                # A shell ignores SIGINT in what it starts in the background, and children inherit that.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    @property
    def stdout(self):
        return self._files[0].read_text()

    @property
    def stderr(self):
        return self._files[1].read_text()

    @property
    def status(self):
        return self.process.returncode

    @property
    def values(self):
        """What the program returned on each world rank."""
        files = sorted(self.folder.glob(f"{self._mark}.value-*"))
        return [pickle.loads(file.read_bytes()) for file in files]

    def pid(self, rank):
        """Of a rank that runs a program, once it has started."""
        file = self.folder / f"{self._mark}.pid-{rank}"
        return int(self.until(lambda: file.exists() and file.read_text()))

    def until(self, condition):
        def holds():
            ended = self.process.poll() is not None
            value = condition()
            assert value or not ended, f"the job ended first:\n{self.stdout}\n{self.stderr}"
            return value

        return until(holds)

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("TEST_JOB") == self._mark:
                    found.append(process)
        return found

    def kill(self):
        for process in self.processes():
            segments.free(litter(process))
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.process.wait()

    def finish(self, status=0, deadline=DEADLINE):
        """Waits for the end. `status` is the one expected, "failure" for any but 0, or None for any."""
        try:
            self.process.wait(deadline)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"no end after {deadline} s:\n{self.stdout[-3000:]}\n{self.stderr}") from None
        until(lambda: not self.processes(), 10)
        expected = self.status != 0 if status == "failure" else status in (None, self.status)
        assert expected, f"exit status {self.status}:\n{self.stdout[-3000:]}\n{self.stderr}"
        return self


class Jobs:
    """The `mpi` fixture."""

    def __init__(self, folder):
        self.folder = folder
        self._started = []

    def command(self, *command, env=None):
        """Starts any command, in the test's folder."""
        self._started.append(Job(command, self.folder, env))
        return self._started[-1]

    def python(self, program):
        """The command with which one rank calls `program()`, which may be a closure."""
        path = self.folder / f"{uuid.uuid4().hex}.program"
        folders = [str(TESTS), *(each for each in sys.path if each.startswith(str(TESTS)))]
        path.write_bytes(pickle.dumps(folders) + cloudpickle.dumps(program))
        return [sys.executable, __file__, path]

    def start(self, program, workers=2, env=None):
        """Calls `program()` on every rank: under mpiexec, or with `workers=None` in a plain process."""
        return self.command(*(mpiexec(workers + 1) if workers else []), *self.python(program), env=env)

    def run(self, program, workers=2, env=None, status=0):
        return self.start(program, workers, env).finish(status)

    def close(self):
        for job in self._started:
            job.kill()


def _be_a_rank(path):
    from mpi4py import MPI

    with open(path, "rb") as file:
        sys.path += pickle.load(file)
        program = pickle.load(file)
    mark, rank = Path(os.environ["TEST_JOB"]).resolve(), MPI.COMM_WORLD.rank
    Path(f"{mark}.pid-{rank}").write_text(str(os.getpid()))
    faulthandler.dump_traceback_later(DEADLINE - 2)  # so that a hang says where
    value = program()
    Path(f"{mark}.value-{rank:04}").write_bytes(cloudpickle.dumps(value))


if __name__ == "__main__":
    _be_a_rank(sys.argv[1])
