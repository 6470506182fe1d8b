"""What tells one instance of a problem from another, so that a wrong checkpoint or program is refused."""

import math
import weakref
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from synchro.balance.digests import digest
from synchro.search.goal import as_float, exact
from synchro.search.problem import Problem
from synchro.search.surroundings import surroundings

_scratch: dict[int, dict[str, tuple[str | None, str | None]]] = {}
"""For each problem object, the marks that its last search changed: as it left them, and as it found them."""
_shared: weakref.WeakSet[type] = weakref.WeakSet()
"""The classes of the problems that this program has searched across programs."""


class Identity:
    """The problem's `fingerprint`, or else its root's bound and the attributes of `subject`."""

    def __init__(self, problem: Problem[Any], subject: object, across: bool) -> None:
        self._subject = subject
        self.outside: dict[str, str] = {}
        """Further marks, which only programs compare."""
        self._attributes: dict[str, str] | None = None
        self.marks = {"sense": problem.sense}
        if (fingerprint := problem.fingerprint()) is not None:
            self.marks["fingerprint()"] = digest(fingerprint)
            return
        if across and type(subject) not in _shared:  # later, each program's caches hold what it has visited
            _shared.add(type(subject))
            self.outside = _marks(surroundings(subject))
        now: dict[str, str | None] = {**_attributes(subject)}
        for name, (left, found) in _scratch.get(id(subject), {}).items():
            if now.get(name) == left:
                now[name] = found
        self._attributes = {name: mark for name, mark in now.items() if mark}
        bound = as_float(exact(problem.bound(problem.root())), math.inf)
        self.marks |= self._attributes
        self.marks |= {"class": type(subject).__qualname__, "bound of the root": f"{bound:.9g}"}

    def note_changes(self) -> None:
        """After a search. What that left on the object does not make it another problem for the next."""
        subject, found = self._subject, self._attributes
        if found is None or not hasattr(subject, "__weakref__"):
            return
        if id(subject) not in _scratch:
            weakref.finalize(subject, _scratch.pop, id(subject))
        left = _attributes(subject)
        pairs = {name: (left.get(name), found.get(name)) for name in left.keys() | found}
        _scratch[id(subject)] = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def _attributes(subject: object) -> dict[str, str]:
    state = object.__getstate__(subject)  # the dict, or a pair of it and the slots
    parts = [part for part in (state if isinstance(state, tuple) else [state]) if isinstance(part, dict)]
    ours = ("best", "bound_so_far") if isinstance(subject, Problem) else ()
    return _marks((f"attribute {name}", value) for part in parts for name, value in part.items() if name not in ours)


def _marks(values: Iterable[tuple[str, Any]]) -> dict[str, str]:
    """Of those that are data."""
    marks = {}
    for name, value in values:
        with suppress(Exception):  # any object may be here, such as a mapping whose file is closed
            marks[name] = digest(value)
    return marks
