"""Makes the net that replays a trace: each task holds its cores for its recorded time."""

import math
import os

from synchro.flow.formats.source import FormatError
from synchro.flow.formats.tasks import TaskGraph
from synchro.flow.net import DONE, FAILED, Net, Transition
from synchro.flow.work import Command

SPEED = "SYNCHRO_REPLAY_SPEED"


def _speed() -> float:
    try:
        if 0 < (speed := float(os.environ.get(SPEED) or 1)) < math.inf:
            return speed
    except ValueError:
        pass
    raise FormatError(f"{SPEED} must be a number above 0, not {os.environ[SPEED]!r}")


def build(graph: TaskGraph) -> Net:
    """A trace has neither the programs nor the data, so its commands are never run."""
    net, speed = Net(graph.name, ends={"done tasks"}), _speed()
    onward: dict[str, list[str]] = {name: ["done tasks"] for name in graph.tasks}
    for task in graph.tasks.values():
        for parent in task.parents:
            onward[parent].append(f"{task.name}: {'waits' if len(task.parents) > 1 else 'ready'}")
    for name, task in graph.tasks.items():
        ready, failed, seconds = f"{name}: ready", f"{name}: failed", (task.runtime or 0) / speed
        if len(task.parents) > 1:
            net.add(Transition(f"{name}: join", [f"{name}: waits"] * len(task.parents), {DONE: [ready]}))
        net.places[ready] = () if task.parents else (None,)
        net.failures[failed] = ready
        sizes = {
            parent: sum(task.inputs[file] for file in task.inputs.keys() & graph.tasks[parent].outputs.keys())
            for parent in task.parents
        }
        work = Command(["sleep", f"{seconds:.6f}"], cores=task.cores)
        hints = {"seconds": seconds, "bytes": sizes, "kind": f"replay of {name}"}
        net.add(Transition(name, [ready], {DONE: onward[name], FAILED: [failed]}, work, hints=hints))
    return net
