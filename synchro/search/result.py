"""What a search gives back."""

import math
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class WorkerResult:
    nodes: int
    idle: float
    """Seconds spent without work."""


@dataclass(frozen=True)
class Result:
    status: str
    """One of "optimal", "gap", "infeasible", "unbounded", "exhausted", "time_limit", "node_limit", "target",
    "stopped" and "interrupted"."""
    value: Any
    """The best value found, or None."""
    solution: Any
    """The node with that value, or None."""
    bound: Any
    """No solution is better than this."""
    nodes: int
    """How many were bounded, those before a checkpoint included."""
    seconds: float
    workers: list[WorkerResult] = field(repr=False)

    @property
    def gap(self) -> float:
        return relative_gap(self.value, self.bound)


def relative_gap(value: float | None, bound: float) -> float:
    if value == bound:
        return 0.0
    if value is None or math.inf in (abs(value), abs(bound)):
        return math.inf
    return abs(value - bound) / max(1, abs(value))


class Checkpointed(SystemExit):
    """SIGTERM ended a search, after a checkpoint. Uncaught, it exits with 75: "run me again"."""

    def __init__(self, result: Result) -> None:
        super().__init__(75)
        self.result = result
