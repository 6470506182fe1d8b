"""What the engine's tests share: running a flow in this process, or from a file through the command line."""

import textwrap

from jobs import SYNCHRO, until

from synchro.flow.reader import Run, is_run

PRELUDE = """\
import synchro
from synchro.flow.handlers import compensate, complete, fail, proceed, restart, suspend
from synchro.flow.rules import Rules

def logged(name):
    return f"echo {name} >> log"

def held(name, until="go"):
    return f"echo {name} >> log; while [ ! -e {until} ]; do sleep 0.02; done"

flow = synchro.Flow()
"""


def held(name, until="go"):
    """A command that notes its start in the file `log`, and runs until a file exists."""
    return f"echo {name} >> log; while [ ! -e {until} ]; do sleep 0.02; done"


def after(name):
    """A command that ends when `name` is in the log."""
    return f"until grep -qsx {name} log; do sleep 0.02; done"


def run(flow, slots=4, **more):
    return flow.run("run", slots=slots, quiet=True, **more)


def states(folder="run"):
    return {name: each.state for name, each in Run(folder).activities.items()}


def attempts(name, folder="run"):
    return [each.state for each in Run(folder).activities[name].attempts]


def log(folder="."):
    try:
        with open(f"{folder}/log") as file:
            return file.read().split()
    except FileNotFoundError:
        return []


class Project:
    """A folder with a file flow.py, whose run is in `run`."""

    def __init__(self, jobs):
        self.jobs, self.folder = jobs, jobs.folder

    def write(self, source):
        (self.folder / "flow.py").write_text(PRELUDE + textwrap.dedent(source))

    def flow(self, *words, **more):
        return self.jobs.command(*SYNCHRO, "flow", *words, **more)

    def start(self, source, *words, slots=4):
        self.write(source)
        return self.flow("run", "flow.py", "--dir", "run", "--slots", slots, *words)

    def until_logged(self, engine, *names):
        engine.until(lambda: set(names) <= set(self.log))

    def until_state(self, name, state):
        until(lambda: is_run(self.folder / "run") and self.states.get(name) == state)

    def kill(self, engine):
        engine.process.kill()
        engine.process.wait()

    def touch(self, name="go"):
        (self.folder / name).touch()

    @property
    def log(self):
        return log(self.folder)

    @property
    def states(self):
        return states(self.folder / "run")
