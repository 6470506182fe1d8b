"""Tasks and their dependencies, as plain data."""

import graphlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from synchro.flow.formats.source import FormatError, Where, quoted


class CycleError(FormatError):
    """Tasks wait for each other."""


@dataclass(slots=True)
class Task:
    name: str
    parents: tuple[str, ...] = ()
    runtime: float | None = None
    """In seconds; None where the file does not say."""
    cores: int = 1
    inputs: dict[str, int] = field(default_factory=dict)
    """The size of each file in bytes, by name."""
    outputs: dict[str, int] = field(default_factory=dict)
    program: str = ""
    arguments: tuple[str, ...] = ()


@dataclass(slots=True)
class TaskGraph:
    name: str
    tasks: dict[str, Task]
    """By name. Parents come before their children."""
    makespan: float | None = None
    """The seconds that the recorded run took."""

    def handed_to(self, task: Task) -> dict[str, int]:
        """The bytes that it gets from each parent."""
        return {
            parent: sum(task.inputs[file] for file in task.inputs.keys() & self.tasks[parent].outputs.keys())
            for parent in task.parents
        }


def ordered(parents: Mapping[str, Iterable[str]], where: Where) -> list[str]:
    """The names, parents before children: in the order given, if that will do. A cycle is an error."""
    position = {name: index for index, name in enumerate(parents)}
    if all(position[parent] < index for name, index in position.items() for parent in parents[name]):
        return list(parents)
    try:
        return list(graphlib.TopologicalSorter(parents).static_order())
    except graphlib.CycleError as error:
        names = [quoted(name) for name in error.args[1]]
        if len(names) > 12:
            names[8:-2] = [f"({len(names) - 10:,} more)"]
        raise CycleError(f"{where}: the dependencies form a cycle: {' -> '.join(names)}") from None
