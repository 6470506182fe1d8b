"""Predicts durations and reliability, from declarations and from what has been seen."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from synchro.flow.planning.history import Tally
from synchro.flow.planning.needs import Way
from synchro.flow.planning.resources import Resource

RECENT = 72 * 3600
_TINY = 1e-3
_TRUST = 0.2
"""What a declared speed or duration weighs, beside a measurement."""
_HOPE = 0.99
"""Of two resources that seem equal, the untried one is taken. Otherwise a slow one could keep its work for ever."""


@dataclass(slots=True)
class _Seen:
    weight: float = 0
    seconds: float = 0
    successes: int = 0
    failures: int = 0
    good_runs: set[float] = field(default_factory=set)
    bad_runs: set[float] = field(default_factory=set)


class Predictor:
    """Where a kind of work has run, its mean duration there. Elsewhere, its size over the resource's speed.

    Sizes and speeds are fitted together, so what one activity shows of a resource counts for all.
    """

    def __init__(self) -> None:
        self.failing: set[str] = set()
        """The kinds that have failed of late."""
        self._ways: dict[str, Way] = {}
        self._seen: dict[str, dict[str, _Seen]] = defaultdict(lambda: defaultdict(_Seen))
        self._speeds: dict[str, float] = {}
        self._sizes: dict[str, float] = {}
        self._guesses: dict[str | None, float] = {}

    def strangers(self, ways: Iterable[Way]) -> list[str]:
        """Takes note of these ways, and returns the kinds among them that are new."""
        new = {way.kind: way for way in ways if way.kind not in self._ways}
        self._ways |= new
        return list(new)

    def learn(self, tally: Tally, now: float) -> None:
        seen = self._seen[tally.kind][tally.resource]
        if tally.successes:
            # The past counts as two attempts at most, so that a program which has changed is soon known anew.
            past = min(seen.weight, 2 if tally.time < now else 20)
            seen.weight = past + tally.successes
            seen.seconds = (past * seen.seconds + tally.seconds) / seen.weight
        if now - tally.time < RECENT:
            seen.successes += tally.successes
            seen.failures += tally.failures
            run = tally.time if tally.time < now else math.inf
            if tally.successes:
                seen.good_runs.add(run)
            if tally.failures:
                seen.bad_runs.add(run)
                self.failing.add(tally.kind)

    def fit(self, resources: Sequence[Resource]) -> None:
        """Least squares on logarithms, by turns for the sizes and for the speeds."""
        declared = {resource.filed_as: math.log(resource.speed) for resource in resources}
        logs = {
            kind: {name: math.log(max(each.seconds, _TINY)) for name, each in places.items() if each.weight}
            for kind, places in self._seen.items()
        }
        speeds, sizes = defaultdict(float, declared), {}
        for _ in range(12 if len(declared) > 1 else 1):
            evidence = defaultdict(list)
            for kind, times in logs.items():
                if times:
                    total, weight = sum(time + speeds[name] for name, time in times.items()), float(len(times))
                    if stated := self._ways[kind].needs.seconds:
                        total, weight = total + _TRUST * math.log(stated), weight + _TRUST
                    sizes[kind] = total / weight
                    for name, time in times.items() if stated or len(times) > 1 else ():
                        evidence[name].append(sizes[kind] - time)
            for name, values in evidence.items():
                speeds[name] = (sum(values) + _TRUST * declared.get(name, 0)) / (len(values) + _TRUST)
        self._speeds = {name: math.exp(speed) for name, speed in speeds.items() if name in evidence}
        self._sizes = {kind: math.exp(size) for kind, size in sizes.items()}
        families: dict[str | None, list[float]] = defaultdict(list)
        for kind, way in self._ways.items():
            if (size := self._sizes.get(kind, way.needs.seconds)) is not None:
                families[way.family].append(size)
                families[None].append(size)
        self._guesses = {family: fmean(values) for family, values in families.items()}

    def knows(self, way: Way) -> bool:
        return way.needs.seconds is not None or way.kind in self._sizes

    def seconds(self, way: Way, resource: Resource) -> float:
        seen = self._seen.get(way.kind, {}).get(resource.filed_as)
        if seen and seen.weight:
            return seen.seconds
        size = self._sizes[way.kind] * _HOPE if way.kind in self._sizes else way.needs.seconds
        if size is None:
            size = self._guesses.get(way.family, self._guesses.get(None)) or 1
        return size / self._speeds.get(resource.filed_as, resource.speed)

    def reliability(self, way: Way, resource: Resource) -> float:
        """The share of recent attempts that succeeded; 1 if there were none."""
        seen = self._seen.get(way.kind, {}).get(resource.filed_as)
        return seen.successes / (seen.successes + seen.failures) if seen and seen.failures else 1

    def distrusts(self, way: Way, resource: Resource) -> bool:
        """It mostly fails there, and has done so in a run in which it succeeded elsewhere.

        Without that, the fault may have been the program's, and mending it must not lose it its best resource.
        """
        if self.reliability(way, resource) >= 0.5:
            return False
        places = self._seen[way.kind]
        here = places[resource.filed_as]
        return any(other is not here and other.good_runs & here.bad_runs for other in places.values())
