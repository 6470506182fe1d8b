"""Runs the files that have no programs: a trace is replayed, and a PNML net is played."""

import itertools
import math
import os

from synchro.flow.formats.source import FormatError
from synchro.flow.formats.tasks import TaskGraph
from synchro.flow.net import DONE, FAILED, Binding, FlowError, Net, Transition
from synchro.flow.work import Command, Outcome

SPEED = "SYNCHRO_REPLAY_SPEED"
MAX_FIRINGS = 100_000


def _speed() -> float:
    try:
        if 0 < (speed := float(os.environ.get(SPEED) or 1)) < math.inf:
            return speed
    except ValueError:
        pass
    raise FormatError(f"{SPEED} must be a number above 0, not {os.environ[SPEED]!r}")


def build(graph: TaskGraph) -> Net:
    """Each task holds its cores for its recorded time. Its command is never run."""
    net, speed = Net(graph.name), _speed()
    for name, task in graph.tasks.items():
        ready, done, failed = (f"{name}: {part}" for part in ("ready", "done", "failed"))
        net.places[ready], net.failures[failed] = (None,), ready
        net.ends.add(done)
        seconds = (task.runtime or 0) / speed
        work = Command(["sleep", f"{seconds:.6f}"], cores=task.cores)
        hints = {"seconds": seconds, "bytes": graph.handed_to(task), "kind": f"replay of {name}"}
        parents = [f"{parent}: done" for parent in task.parents]
        net.add(Transition(name, [ready], {DONE: [done], FAILED: [failed]}, work, reads=parents, hints=hints))
    return net


def playable(net: Net) -> Net:
    """Makes the run of a net that has no work come to an end, and fail at a dead end."""
    firings = itertools.count(1)

    def route(_: Binding, __: Outcome) -> tuple[str, None]:
        if next(firings) > MAX_FIRINGS:
            raise FlowError(f"the net has not stopped after {MAX_FIRINGS:,} firings; try `synchro flow check`")
        return DONE, None

    for transition in net.transitions.values():
        transition.route = route
    net.ends = net.ends or {""}  # with none at all, the engine would let tokens rest anywhere
    return net
