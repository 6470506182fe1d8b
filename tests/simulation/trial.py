"""Runs schedules and has the oracle judge them. `python tests/simulation/trial.py N` runs N of them."""

import argparse
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from oracle import Call, Oracle, require
from schedules import Schedule, draw
from simulator import Simulation

from synchro.core.control import Control
from synchro.core.predicate import Predicate, Watch
from synchro.core.state import State

View = tuple[str, tuple[int, ...]]

# Each watch, beside the same value worked out from one whole state.
WATCHES: list[tuple[Watch, Callable[[Call], Any]]] = [
    (lambda c: c.count(c["x"] < 0), lambda call: sum(values["x"] < 0 for values, _ in call.rows)),
    (lambda c: c.count(c.finished) == c.size, lambda call: all(left for _, left in call.rows)),
]


class Trial:
    """One schedule, run with a predicate on each of its views that notes every call."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self._names = list(schedule.fields)
        everyone = tuple(range(len(schedule.numbers)))
        self.calls: dict[View, list[Call]] = {view: [] for view in [*schedule.views, ("observed", everyone)]}
        self.bounds: list[tuple[int, int]] = []
        self._unbounded = 0
        predicates = [self._noting(view) for view in self.calls]
        self.run = Simulation(schedule, [*predicates, Predicate(self._note_bounds, "", "observed")], self._settled)
        self.run.run()

    def _call(self, state: State, now: int) -> Call:
        columns = zip(*[state[name].tolist() for name in self._names], strict=True)
        rows = [dict(zip(self._names, values, strict=True)) for values in columns]
        return Call(now, list(zip(rows, state.finished.tolist(), strict=True)))

    def _noting(self, view: View) -> Predicate:
        return Predicate(lambda state, _: self.calls[view].append(self._call(state, self.run.now)), "note", *view)

    def _note_bounds(self, state: State, control: Control) -> None:
        """Every report and departure makes one observed state, which holds its interval."""
        heard = self.run.heard
        while getattr(heard[self._unbounded], "kind", "step") == "step":
            self._unbounded += 1
        row = state._rows.records[heard[self._unbounded].member]
        self._unbounded += 1
        self.bounds.append((int(row["time"]), int(row["time"] + row["error"])))

    def _settled(self) -> bool:
        """Whether every consistent predicate has been given the state that now holds."""
        for (kind, region), calls in self.calls.items():
            if kind == "consistent":
                members = [self.run.members[index] for index in region]
                done = sum(member.values["n"] + member.left for member in members)
                if done != (sum(values["n"] + left for values, left in calls[-1].rows) if calls else 0):
                    return False
        return True

    def judge(self) -> Counter[str]:
        """Raises `Violation`, or returns counts of what was checked."""
        run, oracle = self.run, Oracle(self.run, self.bounds)
        require(not run.notices, "false alarm", run.notices)
        seen, missed = {"consistent": 0, "observed": 0, "step": 0}, 0
        for (kind, region), calls in self.calls.items():
            seen[kind] += len(calls)
            if kind == "observed":
                oracle.check_observed(region, calls)
            elif kind == "step":
                oracle.check_steps(region, calls)
            else:
                missed += oracle.check_consistent(region, calls)
        oracle.check_bounds()
        reports = sum(deed.kind == "report" for deed in oracle.arrived)
        counts = run.sync.statistics()
        counted = (counts["reports"], counts["seen"], counts["missed"])
        require(counted == (reports, seen, missed), "wrong counts", counts)
        if self.schedule.seed % 4 == 0:
            self._judge_watches(oracle)
        oracle.counts.update(
            {
                "schedules": 1,
                "reports": reports,
                "schedules with several clocks": len(set(self.schedule.numbers)) > 1,
                "schedules that shelved rows": run.shelved > 0,
                "schedules in which a quiet window held a member": any(each.held for each in run.members),
            }
        )
        return oracle.counts

    def _judge_watches(self, oracle: Oracle) -> None:
        """Plays the run again to watching predicates alone: a plain one makes a view stop everywhere."""
        watch, value = WATCHES[self.schedule.seed // 4 % len(WATCHES)]
        watched: dict[View, list[tuple[Call, Any]]] = {view: [] for view in self.calls}

        def watching(view: View) -> Predicate:
            def note(state: State, control: Control) -> None:
                watched[view].append((self._call(state, sync.now), control.watched))

            return Predicate(note, "watch", *view, watch=watch)

        sync = self.run.synchronizer([watching(view) for view in watched])
        for now, events in self.run.turns:
            sync.handle(*events, now=now)
        for view, calls in self.calls.items():
            oracle.check_watch(calls, watched[view], value)


def judge_all(seeds: Iterable[int]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for seed in seeds:
        try:
            counts.update(Trial(draw(seed)).judge())
        except Exception as error:
            error.add_note(f"to see it again: python tests/simulation/trial.py 1 --first {seed}")
            raise
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description="Checks the synchronizer on many random schedules.")
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    arguments = parser.parse_args()
    for name, number in sorted(judge_all(range(arguments.first, arguments.first + arguments.count)).items()):
        print(f"{number:>12,} {name}")
    print(f"no violation, in {time.process_time():.0f} s of CPU time")


if __name__ == "__main__":
    main()
