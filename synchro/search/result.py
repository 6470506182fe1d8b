"""What a search gives back."""

import math
from dataclasses import dataclass, field
from typing import Any

from synchro import HubError


@dataclass(frozen=True)
class WorkerResult:
    nodes: int
    idle: float
    """Seconds spent without work."""


@dataclass(frozen=True)
class AppResult:
    name: str
    nodes: int


@dataclass(frozen=True)
class Result:
    status: str
    """One of "optimal", "gap", "infeasible", "unbounded", "exhausted", "time_limit", "node_limit", "target",
    "stopped", "interrupted" and "hub_lost"."""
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
    """Of this program."""
    apps: list[AppResult] = field(default_factory=list, repr=False)
    """The programs that took part, if the search went across programs."""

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


class Disconnected(HubError):
    """The hub is lost, or has given this program up. `result` has the best solution and bound that it knew of."""

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message)
        self.result = result
