"""What the tests of launchers share."""

import contextlib
import itertools
import os
import pickle
import subprocess
import sys
from pathlib import Path

import psutil
from jobs import DEADLINE, until

from synchro.launchers import Job, create

# Shell lines. Each job has a working folder of its own.
HOLD = "touch up; until [ -e go ]; do sleep 0.05; done"
ONCE = "echo ran >> runs"

# Rank 0 never comes to the barrier. With an argument, every rank ignores TERM.
STUCK = """
import os, signal, sys, time
from mpi4py.MPI import COMM_WORLD as world
if sys.argv[1:]:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
pids = world.gather(os.getpid())
if world.rank == 0:
    with open("pids", "w") as file:
        print(*pids, file=file)
    open("up", "w").close()
    time.sleep(600)
world.Barrier()
"""

SAVING = """
import sys, time, synchro
from synchro.predicates import all_of
app = synchro.App({"here": False}, [all_of("here", "begun")], os_signals={"SIGTERM": "save"})
def main(comm):
    app.report(here=True)
    app.wait("begun")
    open("up", "w").close()
    app.wait("save")
    time.sleep(float(sys.argv[1]))
    open(f"saved-{comm.rank}", "w").close()
    sys.exit(75)
app.run(main)
"""

_CALLER = """
import pickle, sys
from synchro.launchers import create
text, survive, jobs = pickle.load(sys.stdin.buffer)
launcher = create(text, survive=survive)
for job in jobs:
    launcher.start(job)
sys.stdin.read()
"""


class Bench:
    def __init__(self, folder, mark):
        self.folder = folder
        self.stack = contextlib.ExitStack()
        self._mark = mark
        self._numbers = itertools.count()

    def launcher(self, text="local", **settings):
        return self.stack.enter_context(create(text, **settings))

    def job(self, *command, **fields):
        folder = self.folder / "run" / str(next(self._numbers))
        return Job(command, folder, **{"cwd": folder / "work", **fields})

    def shell(self, *lines, **fields):
        return self.job("sh", "-c", "\n".join(lines), **fields)

    def python(self, code, *arguments, **fields):
        return self.job(sys.executable, "-c", code, *arguments, **fields)

    def caller(self, text, jobs, survive=True):
        """Another process that starts the jobs, and waits to be killed."""
        process = subprocess.Popen([sys.executable, "-c", _CALLER], stdin=subprocess.PIPE)
        self.stack.enter_context(process)
        process.stdin.write(pickle.dumps((text, survive, jobs)))
        process.stdin.flush()
        return process

    def command(self, name, script, monkeypatch):
        """Puts a shell script first on the PATH."""
        (folder := self.folder / "bin").mkdir(exist_ok=True)
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def processes(self, module=None):
        """All that this test has caused, or those that run that module of synchro.launchers."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                ours = process.environ().get("TEST_BENCH") == self._mark
                if ours and (not module or f"synchro.launchers.{module}" in process.cmdline()):
                    found.append(process)
        return found


def file(job, name):
    return Path(job.cwd, name)


def output(job, name="stdout"):
    return Path(job.folder, name).read_text()


def up(*jobs):
    until(lambda: all(file(job, "up").exists() for job in jobs))


def go(*jobs):
    for job in jobs:
        file(job, "go").touch()


def ends(launcher, *jobs):
    """Waits for these jobs, and returns their ends in order. No other may end first."""
    found = {}
    while len(found) < len(jobs):
        ended = launcher.wait(DEADLINE)
        assert ended, f"only {len(found)} of {len(jobs)} jobs ended"
        for each in ended:
            assert each.job in jobs and each.job not in found, f"{each.job} ended: {each}"
            found[each.job] = each
    return [found[job] for job in jobs]


def run(launcher, *jobs):
    for job in jobs:
        launcher.start(job)
    return ends(launcher, *jobs)


def adopt(launcher, *jobs):
    for job in jobs:
        launcher.adopt(job)
    return jobs


def states(ended):
    return [each.state for each in ended]


def gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
