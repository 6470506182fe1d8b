"""Ready-made predicates for a fleet: move a program to where it ends sooner, or start a further one.

They use the fleet's public calls alone, so they are also examples to copy.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from statistics import median_high
from typing import Any

from synchro.core.control import Control
from synchro.core.predicate import Predicate, predicate
from synchro.core.state import State
from synchro.fleet.fleet import Fleet
from synchro.fleet.program import FleetError, Place, Program


@dataclass
class Pace:
    """How fast one program has progressed."""

    rates: dict[Place, float] = field(default_factory=dict)
    """In each place where it has run, the better of the last two, so that one slow window counts for nothing."""
    unloaded: deque[float] = field(default_factory=lambda: deque(maxlen=100))
    """The rates that its present attempt would have had, with the resource to itself."""
    _last: float = 0.0
    _mark: tuple[int, float, float] = (0, 0.0, 0.0)

    def measure(self, program: Program, time: float, value: float, load: float, window: float) -> bool:
        """Whether this report completes a measurement."""
        attempt, since, before = self._mark
        if attempt != len(program.history):
            self._mark, self._last = (len(program.history), time, value), 0.0
            self.unloaded.clear()
            return False
        if time - since < window:
            return False
        self._mark = (attempt, time, value)
        rate = abs(value - before) / (time - since)
        self.rates[program.history[-1]], self._last = max(rate, self._last), rate
        self.unloaded.append(rate * max(1.0, load))
        return True


def migration(
    progress: str = "remaining",
    total: float = 0,
    *,
    load: str | None = None,
    gain: float = 1.5,
    window: float = 10,
    cost: float | None = None,
) -> Predicate:
    """Moves a program to the free cores on which it would end soonest, if that is `gain` times sooner.

    progress  a field that goes steadily to `total`, from above or below; `total` may be infinite
    load      a field that says how many times slower the program is than on an idle resource
    window    seconds over which a rate is measured
    cost      seconds that a move takes; by default twice what the program took to start
    """
    if not (gain > 1 and window > 0 and (cost is None or cost >= 0)):
        raise ValueError(f"migration needs gain > 1, window > 0 and cost >= 0, not {gain}, {window} and {cost}")

    @predicate(on="observed", latest=True, name="migration")
    def act(state: State, control: Control) -> None:
        fleet, known = _fleet(control), state.has(progress) & ~state.finished
        values, loads = state[progress], state[load] if load else [1.0] * len(known)
        for row, time in zip(known.nonzero()[0], state.stamps[known], strict=True):
            program = fleet.programs.get(state.members[row])
            if not (program and program.movable and math.isfinite(values[row])):
                continue
            pace = control.memory.setdefault(program.name, Pace())
            if not pace.measure(program, time, float(values[row]), float(loads[row]), window):
                continue
            rate, place = max(_options(fleet, program, pace), key=lambda option: option[0], default=(0.0, None))
            if place and rate > 0 and (left := abs(total - float(values[row]))):
                # cost + left / rate < left / present / gain, in a form that allows no progress and no end
                pause, present = 2 * program.startup if cost is None else cost, pace.rates[program.history[-1]]
                if gain * present * (pause / left + 1 / rate) < 1:
                    fleet.move(program.name, *place)

    return act


def _options(fleet: Fleet, program: Program, pace: Pace) -> Iterator[tuple[float, Place]]:
    """A rate that was measured beats an estimate, so a move that disappoints is undone, and not repeated."""
    here = program.history[-1]
    for name, resource in fleet.resources.items():
        most = int(min(program.max_workers or here.workers, fleet.room_for(program.name, name)))
        if name in program.avoid or most < (1 if program.max_workers else here.workers):
            continue
        tried = {place: rate for place, rate in pace.rates.items() if place.resource == name and place.workers <= most}
        yield from ((rate, place) for place, rate in tried.items() if place != here)
        if (place := Place(name, most)) not in tried:
            basis = pace.rates[here] if name == here.resource else median_high(pace.unloaded)
            yield basis * most / here.workers * resource.speed / fleet.resources[here.resource].speed, place


def reinforcement(
    *arguments: object, load: str = "load", above: float, most: int, name: str = "helper", **settings: Any
) -> Predicate:
    """Starts a further program on an idle resource, while the running ones' mean `load` is above the limit.

    `arguments` and `settings` are those of `Fleet.start`. It starts `most` at most, as NAME-1 and so on, each
    after the one before has reported its load or ended.
    """
    if not arguments or not (isinstance(most, int) and most > 0):
        raise ValueError("reinforcement needs a script to start, and most=1 or more")

    @predicate(latest=True, name="reinforcement")
    def act(state: State, control: Control) -> None:
        fleet, known = _fleet(control), state.has(load) & ~state.finished
        started: list[Program] = control.memory.setdefault("started", [])
        if len(started) >= most or not known.any() or not state[load][known].mean() > above:
            return
        if started and not started[-1].ended and started[-1].name not in state.members[known]:
            return
        needed = settings.get("workers", 1) * settings.get("cores", 1)
        failed = {each.history[-1].resource for each in started if each.status == "failed"}
        if idle := [each for each in fleet.idle() if fleet.free(each) >= needed and each not in failed]:
            unused = next(each for n in count(1) if (each := f"{name}-{n}") not in fleet.programs)
            fastest = max(idle, key=lambda each: fleet.resources[each].speed)
            started.append(fleet.start(unused, *arguments, on=fastest, **settings))

    return act


def _fleet(control: Control) -> Fleet:
    if not isinstance(fleet := getattr(control, "fleet", None), Fleet):
        raise FleetError("this predicate starts or moves programs, so give it to a synchro.Fleet")
    return fleet
