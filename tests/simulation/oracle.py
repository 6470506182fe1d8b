"""Judges a run by brute force, from the true times. It takes no logic from the core."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from schedules import DRIFT, MILLISECOND
from simulator import SLOW_TIMER, Deed, Reading, Simulation


class Violation(AssertionError):
    """The synchronizer broke the promise that is named by `rule`."""

    def __init__(self, rule: str, detail: object) -> None:
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


class Call(NamedTuple):
    """One call of a predicate: when, and for each member its values and whether it had left."""

    time: int
    rows: list[tuple[dict[str, Any], bool]]


def require(holds: object, rule: str, detail: object = "") -> None:
    if not holds:
        raise Violation(rule, detail)


class Oracle:
    """`bounds` are the intervals that the synchronizer gave to reports and departures, as they arrived."""

    def __init__(self, run: Simulation, bounds: Sequence[tuple[int, int]] = ()) -> None:
        self.run = run
        self.numbers = run.schedule.numbers
        self.counts: Counter[str] = Counter()
        self.arrived = [each for each in run.heard if isinstance(each, Deed) and each.kind != "step"]
        self.changes = [[deed for deed in member.deeds if deed.kind != "step"] for member in run.members]
        self.bounds = {id(deed): pair for deed, pair in zip(self.arrived, bounds, strict=False)}

    def row(self, deed: Deed | None) -> tuple[dict[str, Any], bool]:
        return (deed.values, deed.kind == "leave") if deed else (self.run.schedule.fields, False)

    def lifetime(self, region: Sequence[int], call: Call) -> tuple[float, float]:
        """From when until when all the local states of a call held. It is empty if they never did."""
        began, ended = -math.inf, math.inf
        for member, row in zip(region, call.rows, strict=True):
            changes, done = self.changes[member], row[0]["n"] + row[1]
            last = changes[done - 1] if done else None
            require(row == self.row(last), "wrong values", (member, row))
            began = max(began, last.time if last else began)
            ended = min(ended, changes[done].time if done < len(changes) else ended)
        return began, ended

    def check_bounds(self) -> None:
        """Every interval holds the true time, and is no wider than the best usable round trip allows."""
        readings: dict[int, list[tuple[Reading, float]]] = {number: [] for number in self.numbers}
        newest = dict.fromkeys(self.numbers, -math.inf)
        for each in self.run.heard:
            number = self.numbers[each.member]
            newest[number] = max(newest[number], each.stamp)
            if isinstance(each, Reading):
                readings[number].append((each, newest[number]))
            elif each.kind != "step":
                early, late = self.bounds[id(each)]
                require(early <= each.time <= late, "dishonest bounds", (each, early, late))
                # A reading cannot serve stamps older than those already placed, or their order could change.
                rounding = 4 * len(readings[number])
                widths = (
                    reading.answered - reading.asked + 2.002 * DRIFT * (each.stamp - reading.stamp) + rounding
                    for reading, placed in readings[number]
                    if each.stamp > placed + rounding
                )
                allowed = min(widths, default=math.inf) if number else 0
                require(late - early <= allowed, "needlessly wide bounds", (each, late - early, allowed))
                self.counts["foreign bounds judged"] += 0 < allowed < math.inf

    def check_consistent(self, region: Sequence[int], calls: Sequence[Call]) -> int:
        """Returns how many states were not given."""
        lifetimes = [self.lifetime(region, call) for call in calls]
        for call, (began, ended) in zip(calls, lifetimes, strict=True):
            require(began < ended, "never existed", call)
        for earlier, later in pairwise(lifetimes):
            require(earlier[1] <= later[0], "out of order", (earlier, later))
        history = sorted((deed for member in region for deed in self.changes[member]), key=lambda d: d.time)
        given = {began: call.time for call, (began, _) in zip(calls, lifetimes, strict=True)}
        patience = self._patience()
        for deed, certain in zip(history, self._certain(history), strict=True):
            if certain:
                require(deed.time in given, "missed", deed)
                require(not deed.time <= self.run.dismissed < given[deed.time], "held until the end", deed)
                require(given[deed.time] - deed.time <= patience, "late", (deed, given[deed.time]))
                self.counts["consistent states that had to be given"] += 1
        self.counts["consistent states given"] += len(calls)
        self.counts["consistent states too brief to tell"] += len(history) - len(calls)
        return len(history) - len(calls)

    def _certain(self, history: Sequence[Deed]) -> list[bool]:
        """For each change, whether it and all before it can be shown to precede all after it."""
        certain = [True] * len(history)
        for first, one in enumerate(history):
            for second, other in enumerate(history[first + 1 :], first + 1):
                if self.numbers[one.member] == self.numbers[other.member]:
                    ordered = one.time < other.time
                else:
                    ordered = self.bounds[id(one)][1] < self.bounds[id(other)][0]
                if not ordered:
                    certain[first:second] = [False] * (second - first)
        return certain

    def _patience(self) -> float:
        """How long a state may wait: for the round under way and its own, each a few questions long."""
        schedule = self.run.schedule
        trip = max(map(sum, schedule.delays)) * (1 + schedule.jitter) + 2 * schedule.service
        trip += 2 * SLOW_TIMER * bool(schedule.loss)
        stalled = sum(stall.duration for stall in schedule.stalls)
        widest = max(late - early for early, late in self.bounds.values())
        return 10 * MILLISECOND + stalled + 2 * (MILLISECOND + 3 * trip + widest)

    def check_observed(self, region: Sequence[int], calls: Sequence[Call]) -> None:
        table = dict.fromkeys(region, self.row(None))
        expected = []
        for deed in self.arrived:
            if deed.member in table:
                table[deed.member] = self.row(deed)
                expected.append(Call(deed.delivered, list(table.values())))
        require(calls == expected, "wrong observed states", region)
        self.counts["observed states"] += len(calls)

    def check_steps(self, region: Sequence[int], calls: Sequence[Call]) -> None:
        marks = [[deed for deed in self.run.members[each].deeds if deed.kind != "report"] for each in region]
        expected = []
        for step in range(max(map(len, marks)) - 1):
            deeds = [own[min(step, len(own) - 1)] for own in marks]
            expected.append(Call(max(deed.delivered for deed in deeds), [self.row(deed) for deed in deeds]))
        require(calls == expected, "wrong step states", region)
        self.counts["step states"] += len(calls)

    def check_watch(
        self, plain: Sequence[Call], watched: Sequence[tuple[Call, Any]], value: Callable[[Call], Any]
    ) -> None:
        expected: list[tuple[Call, Any]] = []
        for call in plain:
            if not expected or expected[-1][1] != value(call):
                expected.append((call, value(call)))
        require(watched == expected, "wrong watch", (watched, expected))
        self.counts["calls of a watching predicate"] += len(watched)
