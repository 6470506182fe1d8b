"""Measures the core alone, fed by the simulator: its cost for a report, and whether states dry up."""

import argparse
import gc
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import mean

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "simulation"))

from schedules import MICROSECOND, MILLISECOND, SECOND, Schedule, steady
from simulator import Simulation
from table import row, table, target

from synchro.core.control import Control
from synchro.core.predicate import Predicate
from synchro.core.state import State

SIZES = (16, 256, 4096)
DELAY = 19 * MICROSECOND  # one way; with the simulator's jitter, a fresh reading has an error of 20 µs
ALL_NEGATIVE = Predicate(lambda state, control: None, "all_negative", watch=lambda c: c.count(c["x"] < 0) == c.size)


def numbered(members: int, sharing: int | None) -> list[int]:
    """Clock numbers with so many members to a clock; with None, all have the synchronizer's."""
    return [1 + member // sharing if sharing else 0 for member in range(members)]


def simulate(schedule: Schedule, predicate: Predicate) -> Simulation:
    gc.unfreeze()
    gc.collect()
    gc.disable()
    run = Simulation(schedule, [predicate])
    run.run()
    gc.freeze()  # the collector would otherwise charge the core for walking the simulator's records
    gc.enable()
    return run


def cost(schedule: Schedule, repeats: int) -> float:
    """CPU nanoseconds for a report: the least of some replays, which leave the simulator's own work out."""
    run = simulate(schedule, ALL_NEGATIVE)
    start = sum(now <= run.began for now, _ in run.turns)
    starting, working = run.turns[:start], run.turns[start:]
    costs: list[float] = []
    for _ in range(repeats):
        sync = run.synchronizer([ALL_NEGATIVE])
        for now, events in starting:
            sync.handle(*events, now=now)
        began = time.process_time_ns()
        for now, events in working:
            sync.handle(*events, now=now)
        costs.append((time.process_time_ns() - began) / sync.statistics()["reports"])
    return min(costs)


def scaling(repeats: int) -> None:
    table("CPU time for one report", *(f"{size:,} members" for size in SIZES), "largest to smallest")
    for load, gap, reports in (
        ("bursts at 40 kHz", 25 * MICROSECOND, 200),
        ("single, 100 Hz", 10 * MILLISECOND, 20),
    ):
        for clocks, sharing in (("one clock", None), ("8 members to a clock", 8), ("a clock each", 1)):
            costs = []
            for size in SIZES:
                # Few members run for longer, so that their time is long enough to measure.
                duration = gap * reports * max(1, 256 // size)
                schedule = steady(numbered(size, sharing), gap, duration, DELAY, stagger=max(gap, MILLISECOND // 2))
                # A turn for every arrival: members that come together would share the cost of a turn.
                costs.append(cost(replace(schedule, service=0), repeats))
            ratio = costs[-1] / costs[0]
            figures = (f"{each:,.0f} ns" for each in costs)
            row(f"{load}, {clocks}", *figures, f"{ratio:.2f}x; {target('2x', ratio <= 2)}")


def supply(schedule: Schedule) -> tuple[float, float, float]:
    """Consistent states a second, the mean fraction of time held, and the worst error of a fresh reading."""
    times: list[float] = []

    def note(state: State, control: Control) -> None:
        # While members start and leave, few report, and states are easy to find.
        if state["n"].min() > 10 and not state.finished.any():
            times.append(state.time)

    run = simulate(schedule, Predicate(note, "note"))
    first = max(member.deeds[10].time for member in run.members)
    last = min(member.deeds[-1].time for member in run.members)
    held = mean(member.held / (member.deeds[-1].time - run.began) for member in run.members)
    return len(times) * SECOND / (last - first), held, run.sync.statistics()["clock_error"]


def starvation(duration: int) -> None:
    table("1,024 members at 1 kHz", "states a second", "held", "clock error", "target")
    for clocks, sharing in (("a clock each", 1), ("32 members to a clock", 32)):
        schedule = steady(numbered(1024, sharing), MILLISECOND, duration, DELAY)
        for obeys in (True, False):
            rate, held, error = supply(replace(schedule, obeys_quiet=obeys))
            verdict = target("50, and 0.1%", rate >= 50 and held < 0.001) * obeys
            name = f"{clocks}, quiet windows {'kept' if obeys else 'ignored'}"
            row(name, f"{rate:.0f}", f"{held:.3%}", f"{error * 1e6:.0f} µs", verdict)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("scaling", "starvation"))
    parser.add_argument("--repeats", type=int, default=3, help="replays for each cost")
    parser.add_argument("--seconds", type=float, default=0.3, help="simulated time for each rate of states")
    arguments = parser.parse_args()
    if arguments.only != "starvation":
        scaling(arguments.repeats)
    if arguments.only != "scaling":
        starvation(round(arguments.seconds * SECOND))


if __name__ == "__main__":
    main()
