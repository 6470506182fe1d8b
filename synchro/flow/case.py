"""A case of a net: its tokens and its firings, and the rules that say what may fire. No I/O and no clock."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from synchro.flow.bulk import in_bulk
from synchro.flow.net import Net, Transition
from synchro.flow.values import DIGEST_BYTES
from synchro.flow.work import Cases, Work


class Wiring:
    """Which transitions a change in a place may enable."""

    @in_bulk()
    def __init__(self, net: Net) -> None:
        self.on_token: dict[str, list[Transition]] = {}
        self.on_empty: dict[str, list[Transition]] = {}
        self.weights: dict[Transition, list[tuple[str, int]]] = {}
        self.last = [each for each in net.transitions.values() if each.last]
        self.first = [each for each in net.transitions.values() if not each.last]
        self.initial = {place: tokens for place, tokens in net.places.items() if tokens}
        takers: Counter[str] = Counter()
        for each in net.transitions.values():
            takes = each.takes
            weights = [(takes[0], 1)] if len(takes) == 1 else list(Counter(takes).items())
            self.weights[each] = weights
            if not each.last:
                for place, _ in weights:
                    takers[place] += 1
                for place in dict.fromkeys((*takes, *each.reads)):
                    self.on_token.setdefault(place, []).append(each)
                for place in each.unless:
                    self.on_empty.setdefault(place, []).append(each)
        self.contested = {place for place, count in takers.items() if count > 1}


_wirings: WeakKeyDictionary[Net, Wiring] = WeakKeyDictionary()


def wiring(net: Net) -> Wiring:
    if (found := _wirings.get(net)) is None:
        found = _wirings[net] = Wiring(net)
    return found


class Attempt(NamedTuple):
    folder: str
    time: float
    resource: str
    choice: Any


class Group:
    """The cases that one firing opens, by their index."""

    __slots__ = ("dormant", "failed", "items", "next", "open", "results", "usable", "waiting")

    def __init__(self) -> None:
        self.results: dict[int, Any] = {}
        self.open: dict[int, Case] = {}
        self.failed: dict[int, Case] = {}
        self.dormant: dict[int, Case] = {}
        """Stopped, or failed in an earlier firing. They go on where they were."""
        self.items = b""
        """The digest of each item."""
        self.usable = False
        self.next = self.waiting = 0

    @property
    def size(self) -> int:
        return len(self.items) // DIGEST_BYTES

    def outdated(self, items: bytes) -> set[int]:
        """The cases that have begun, and whose item is not the same among these."""
        parts = {
            index: slice(index * DIGEST_BYTES, (index + 1) * DIGEST_BYTES) for index in (*self.results, *self.dormant)
        }
        return {index for index, part in parts.items() if items[part] != self.items[part]}


class Firing:
    """A transition that has taken its tokens and not yet given any. It is the Binding that functions see."""

    __slots__ = (
        *("acting", "activity", "attempt", "case", "deadline", "group", "name", "stop", "taken", "takes"),
        *("started", "transition", "work"),
    )
    transition: Transition
    activity: str
    """Its full name."""

    def __init__(self, case: "Case", name: str = "", takes: Sequence[str] = (), taken: Sequence[Any] = ()) -> None:
        self.case, self.name, self.takes, self.taken = case, name, takes, taken
        self.work: Work | None = None
        self.acting = self.started = False
        self.attempt: Attempt | None = None
        self.group: Group | None = None
        self.deadline: float | None = None
        self.stop: tuple[str, str | None, str | None] | None = None
        """Once its work is being stopped: how the firing is to end, and the event and the error that caused it."""

    @property
    def parameters(self) -> Any:
        return self.case.parameters

    @property
    def outer(self) -> "Firing | None":
        return self.case.opener

    @property
    def run_folder(self) -> Path:
        return self.case.run_folder

    @property
    def prefix(self) -> str:
        return self.case.prefix

    @property
    def origin(self) -> str:
        return self.case.origin + (self.transition.activity or self.name)

    def tokens(self, place: str) -> Sequence[Any]:
        return self.case.marking.get(place, ())


class Case:
    """A replay builds it without a net. Its rules apply once `bind` has given it one."""

    __slots__ = (
        *("_candidates", "_cursors", "_fired", "_queued", "_wiring", "cancellers", "closed", "error", "firings"),
        *("free", "index", "listed", "marking", "net", "number", "opener", "origin", "parameters", "prefix"),
        *("remains", "run_folder", "seeded", "status", "stopping"),
    )
    net: Net

    def __init__(self, number: int, opener: Firing | None, index: int, run_folder: Path) -> None:
        self.number, self.opener, self.index, self.run_folder = number, opener, index, run_folder
        self.marking: dict[str, list[Any]] = {}
        """It has no empty places."""
        self.firings: dict[str, Firing] = {}
        self.seeded: set[str] = set()
        """The places that have had their initial tokens."""
        self.remains: dict[str, Group] = {}
        """By transition, the cases of a firing that failed."""
        self.status = 0
        self.error: str | None = None
        self.parameters: Any = None
        self.prefix = self.origin = ""
        self.closed = self.stopping = self.free = self.listed = False
        self._wiring: Wiring | None = None

    def bind(self, net: Net) -> None:
        self.net, self._wiring = net, (wired := wiring(net))
        self._candidates, self._queued = deque(wired.first), set(wired.first)
        self._cursors: dict[Transition, int] = {}
        self._fired: dict[Transition, int] = {}
        self.cancellers: dict[Firing, frozenset[str]] = {}
        if (opener := self.opener) and isinstance(work := opener.work, Cases):
            self.situate(opener.activity, work)
            self.origin, self.free = f"{opener.origin}/", work.free or opener.case.free

    def situate(self, activity: str, work: Cases) -> None:
        """Gives it what a Binding shows of the work that opened it."""
        label = work.labels[self.index] if work.labels else str(self.index)
        self.prefix = f"{activity}/{label}/" if label else f"{activity}/"
        self.parameters = work.items[self.index]

    def put(self, place: str, value: Any) -> None:
        self.marking.setdefault(place, []).append(value)
        if self._wiring:
            self._wake_takers(place)

    def fill(self, place: str, values: list[Any]) -> None:
        """In place of what it holds."""
        if values:
            self.marking[place] = values
            if self._wiring:
                self._wake_takers(place)
        elif self.marking.pop(place, None) and self._wiring:
            self._wake(self._wiring.on_empty.get(place, ()))

    def begin(self, name: str, takes: Sequence[str]) -> None:
        taken = []
        for place, same in groupby(takes):
            tokens, weight = self.marking[place], len(list(same))
            taken += tokens[:weight]
            if len(tokens) > weight:
                del tokens[:weight]
            else:
                self.fill(place, [])
        self.firings[name] = Firing(self, name, takes, taken)

    def end(self, name: str, resets: Sequence[str], gives: Sequence[str], value: Any) -> None:
        self._release(name)
        for place in resets:
            self.fill(place, [])
        for place in gives:
            self.put(place, value)

    def undo(self, name: str) -> None:
        firing = self._release(name)
        for place, value in zip(reversed(firing.takes), reversed(firing.taken), strict=True):
            self.fill(place, [value, *self.marking.get(place, ())])

    def _release(self, name: str) -> Firing:
        firing = self.firings.pop(name)
        if self._wiring:
            transitions = self.net.transitions
            freed = (name, *firing.transition.cancels) if self.cancellers.pop(firing, None) else (name,)
            self._wake(transitions[each] for each in freed if each in transitions and not transitions[each].last)
        return firing

    def _wake_takers(self, place: str) -> None:
        assert self._wiring
        woken = self._wiring.on_token.get(place, ())
        if place in self._wiring.contested:  # the least used first, so that a loop with a way out is left
            woken = sorted(woken, key=lambda each: self._fired.get(each, 0))
        self._wake(woken)

    def _wake(self, transitions: Iterable[Transition]) -> None:
        queued = self._queued
        for each in transitions:
            if each not in queued:
                queued.add(each)
                self._candidates.append(each)

    def next(self) -> Transition | None:
        """The transition to fire now, in the order in which they were enabled. The caller must fire it."""
        assert self._wiring
        while self._candidates:
            self._queued.remove(each := self._candidates.popleft())
            if self.enabled(each):
                if self._wiring.contested:
                    self._fired[each] = self._fired.get(each, 0) + 1
                return each
        return None if self.firings else next(filter(self.enabled, self._wiring.last), None)

    def enabled(self, transition: Transition) -> bool:
        assert self._wiring
        marking = self.marking
        if transition.name in self.firings:
            return False
        for place, weight in self._wiring.weights[transition]:
            if len(marking.get(place, ())) < weight:
                return False
        # The search goes on where it last stopped, or a wide join would take quadratic time.
        reads, start = transition.reads, self._cursors.get(transition, 0)
        for position in range(start - len(reads), start):
            if reads[position] not in marking:
                self._cursors[transition] = position % len(reads)
                return False
        if transition.unless and not marking.keys().isdisjoint(transition.unless):
            return False
        return not (self.cancellers and any(transition.name in names for names in self.cancellers.values()))
