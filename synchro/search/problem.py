"""What a user states about a branch and bound problem."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

Node = TypeVar("Node")


class Problem(ABC, Generic[Node]):
    """A tree to search. Every rank holds an equal copy of the problem; only nodes move.

    A node is visited on one rank, by `bound`, then `value`, then `branch`, with no other node in between,
    so one call may leave results on `self` for the next. The visit ends as soon as the bound shows that
    nothing below the node beats `best`.
    """

    sense: str = "min"
    """Whether to look for the smallest value ("min") or the largest ("max")."""

    best: float
    """The best value found on any rank, or the worst infinity. The search updates it, even during a call."""

    interruptible: bool = False
    """Whether a running `bound` may be abandoned at any line, once its result can no longer matter."""

    bound_so_far: float | None = None
    """An interruptible `bound` may keep its running result here, to be abandoned sooner."""

    @abstractmethod
    def root(self) -> Node:
        """The node that stands for the whole problem."""

    @abstractmethod
    def bound(self, node: Node) -> float:
        """A value that no solution at or below `node` beats; the worst infinity if there is none."""

    @abstractmethod
    def value(self, node: Node) -> float | None:
        """The value of `node` as a solution, or None if it is not one."""

    @abstractmethod
    def branch(self, node: Node) -> Iterable[Node]:
        """The children of `node`, the most promising first."""

    def guess(self, worker: int) -> Node | None:
        """A starting solution, if there is a quick way to one. Every worker is asked, with its number."""
        return None

    def encode(self, node: Node) -> Any:
        """`node` as a value that the codec carries."""
        return node

    def decode(self, data: Any) -> Node:
        """The inverse of `encode`."""
        node: Node = data
        return node

    def fingerprint(self) -> Any:
        """Encodable data that tells this instance from others, so that a wrong checkpoint is refused."""
        return None
