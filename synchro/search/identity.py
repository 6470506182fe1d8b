"""What tells one instance of a problem from another, so that a wrong checkpoint or program is refused."""

import math
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from synchro.balance.contents import attributes_of
from synchro.balance.digests import UNKNOWN, difference, digest
from synchro.balance.surroundings import surroundings
from synchro.search.goal import as_float, exact
from synchro.search.problem import Problem

_scratch: dict[int, dict[str, tuple[str | None, str | None]]] = {}
"""For each problem object, the marks that its last search changed: as it left them, and as it found them."""

_REACHABLE = "reachable "


@contextmanager
def identified(problem: Problem[Any], subject: object) -> Iterator[dict[str, str]]:
    """Gives the marks of the `fingerprint`, or else of the root's bound and of all that `subject` holds and reaches.

    `subject` is the user's object. What the search in this block leaves on it does not make it another problem.
    """
    if (fingerprint := problem.fingerprint()) is not None:
        yield {"sense": problem.sense, "fingerprint()": digest(fingerprint)}
        return
    now: dict[str, str | None] = {**_attributes(subject)}
    known = {*now, *_ours(subject)}
    for name, (left, earlier) in _scratch.get(id(subject), {}).items():
        if now.get(name) == left:
            now[name] = earlier
    found = {name: mark for name, mark in now.items() if mark}
    try:
        with surroundings(subject, known) as outside:
            bound = as_float(exact(problem.bound(problem.root())), math.inf)
            marks = {"sense": problem.sense, "class": type(subject).__qualname__, "bound of the root": f"{bound:.9g}"}
            marks |= {f"attribute {name}": mark for name, mark in found.items()}
            yield marks | {_REACHABLE + name: mark for name, mark in outside.items()}
    finally:
        _note_changes(subject, found)


def difference_from_saved(saved: dict[str, str], marks: dict[str, str]) -> str | None:
    """Code may be mended between two runs, and may then read other things. Only what both reach must be equal."""
    lapsed = [name for name in saved.keys() ^ marks.keys() if name.startswith(_REACHABLE)]
    lapsed += [name for name in marks if name.startswith(f"{_REACHABLE}code ")]
    return difference(saved, marks | dict.fromkeys(lapsed, UNKNOWN))


def _note_changes(subject: object, found: dict[str, str]) -> None:
    if not hasattr(subject, "__weakref__"):
        return
    if id(subject) not in _scratch:
        weakref.finalize(subject, _scratch.pop, id(subject))
    left = _attributes(subject)
    pairs = {name: (left.get(name), found.get(name)) for name in left.keys() | found}
    _scratch[id(subject)] = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def _ours(subject: object) -> tuple[str, ...]:
    return ("best", "bound_so_far") if isinstance(subject, Problem) else ()


def _attributes(subject: object) -> dict[str, str]:
    """The marks of those that are data."""
    marks = {}
    for name, value in attributes_of(subject).items():
        with suppress(Exception):  # any object may be here, such as a mapping whose file is closed
            if name not in _ours(subject):
                marks[name] = digest(value)
    return marks
