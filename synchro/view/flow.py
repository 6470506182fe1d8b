"""The sheet of a flow's run."""

import json
import re
import time
from collections import Counter
from dataclasses import dataclass, field
from heapq import nsmallest
from pathlib import Path
from typing import Any

from synchro.flow.reader import Activity, Attempt, Run
from synchro.storage import StorageError
from synchro.view import text
from synchro.view.sheet import Sheet, Table, tone, urgency

MAX_ROWS = 500
FEW = 40
"""So many activities are shown each for itself."""
_FAILURES = 4
_COLUMNS = ("activity", "state", "attempts", "began at", "planned at", "took", "planned for", "resource", "error")
_NUMBER = re.compile(r"\d+")


@dataclass(frozen=True)
class Planned:
    task: str
    resource: str
    start: float
    end: float

    @classmethod
    def of(cls, row: dict[str, Any]) -> "Planned":
        if not 0 <= row["start"] <= row["end"] < 1e100:
            raise ValueError(f"the times of {row['task']}")
        return cls(str(row["task"]), str(row["resource"]), float(row["start"]), float(row["end"]))


@dataclass
class Stage:
    """Some activities, such as the cases of a sweep."""

    states: Counter[str] = field(default_factory=Counter)
    timed: int = 0
    seconds: float = 0
    longest: float = 0

    def add(self, activity: Activity) -> None:
        self.states[activity.state] += 1
        if activity.state == "done" and activity.attempts and (last := activity.attempts[-1]).end is not None:
            self.timed += 1
            self.seconds += last.end - last.start
            self.longest = max(self.longest, last.end - last.start)

    @property
    def mean(self) -> str:
        return text.duration(self.seconds / self.timed) if self.timed else "-"


def family(name: str) -> str:
    """The same for names that differ only in their numbers."""
    return _NUMBER.sub("*", name)


class FlowRun:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.run = Run(path)
        self.plan: list[Planned] = []
        self._plan_written = 0

    @property
    def status(self) -> str:
        return self.run.state

    @property
    def began(self) -> float:
        return self.run.started

    @property
    def elapsed(self) -> float:
        run = self.run
        if run.state == "running":
            return max(0.0, time.time() - run.started)
        ends = (each.end or each.start for activity in run.activities.values() for each in activity.attempts)
        return (run.ended or max(ends, default=run.started)) - run.started

    def catch_up(self) -> None:
        self.run.refresh()
        file = self.path / "plan.json"
        try:
            if file.exists() and (written := file.stat().st_mtime_ns) != self._plan_written:
                if (plan := json.loads(file.read_bytes()))["version"] != 1:
                    raise ValueError(f"it has version {plan['version']}, and this synchro reads 1")
                self.plan = list(map(Planned.of, plan["schedule"]))
                self._plan_written = written
        except (ArithmeticError, LookupError, OSError, RecursionError, TypeError, ValueError) as error:
            raise StorageError(f"{file} is not a plan that synchro wrote ({error!r})") from None

    def span(self, attempt: Attempt, elapsed: float) -> tuple[float, float]:
        """In seconds since the start of the run."""
        start = attempt.start - self.began
        return start, max(start, elapsed if attempt.end is None else attempt.end - self.began)

    def sheet(self) -> Sheet:
        run, elapsed = self.run, self.elapsed
        counts = {state: count for state, count in run.counts().items() if count}
        total = sum(counts.values())
        over = sum(count for state, count in counts.items() if tone(state) in ("done", "dropped", "bad"))
        facts = [("time", text.duration(elapsed)), ("ended", f"{over:,} of {total:,} ({100 * over // max(1, total)}%)")]
        if over and elapsed:
            facts.append(("pace", f"{text.rate(over / elapsed)}/s"))
        if self.plan:
            facts.append(("planned", text.duration(max(each.end for each in self.plan))))
        elif run.slots:
            facts.append(("slots", f"{run.slots:,}"))
        tables = [self._stages()] * (len(run.activities) > FEW) + [self._activities(elapsed)]
        kind = f"flow, {text.counted(total, 'activity', 'activities')}"
        return Sheet(text.printable(run.name), kind, run.state, facts, counts, [], tables, self._failures())

    def _stages(self) -> Table:
        stages: dict[str, Stage] = {}
        many = len(self.run.graph) > FEW
        for activity in self.run.activities.values():
            stages.setdefault(family(activity.origin) if many else activity.origin, Stage()).add(activity)
        states = sorted({state for stage in stages.values() for state in stage.states}, key=urgency)
        rows = [
            [
                text.printable(name),
                *(f"{stage.states[state]:,}" if stage.states[state] else "" for state in states),
                stage.mean,
                text.duration(stage.longest) if stage.timed else "-",
            ]
            for name, stage in list(stages.items())[:MAX_ROWS]
        ]
        return Table("Stages", ["stage", *states, "mean", "longest"], rows, more=len(stages) - len(rows))

    def _failures(self) -> list[str]:
        failed = [each for each in self.run.activities.values() if each.state == "failed"]
        lines = [self.run.error] if self.run.error else []
        for activity in sorted(failed, key=lambda each: not each.attempts)[:_FAILURES]:
            output = f"; see {self.path / activity.attempts[-1].folder}" if activity.attempts else ""
            lines.append(f"{activity.name}: {activity.error}{output}")
        more = [f"and {len(failed) - _FAILURES:,} more"] * (len(failed) > _FAILURES)
        return [text.printable(line, 500) for line in lines + more]

    def _activities(self, elapsed: float) -> Table:
        """In the order of the graph; if they are many, those that need attention first."""
        everything, places = self.run.activities.values(), {name: place for place, name in enumerate(self.run.graph)}
        many, planned = len(everything) > FEW, {each.task: each for each in self.plan}
        chosen = nsmallest(
            MAX_ROWS, everything, key=lambda each: (many * urgency(each.state), places.get(each.origin, 0))
        )
        rows = [self._cells(each, planned.get(each.name), elapsed) for each in chosen]
        columns = [name for name in _COLUMNS if name in _COLUMNS[:2] or any(name in row for row in rows)]
        left = tuple(place for place, name in enumerate(columns) if name in ("activity", "state", "resource", "error"))
        cells = [[row.get(name, "") for name in columns] for row in rows]
        return Table("Activities", columns, cells, left, state=1, more=len(everything) - len(rows))

    def _cells(self, activity: Activity, plan: Planned | None, elapsed: float) -> dict[str, str]:
        cells = {"activity": text.printable(activity.name), "state": activity.state}
        if activity.attempts:
            start, end = self.span(last := activity.attempts[-1], elapsed)
            cells |= {"attempts": f"{len(activity.attempts):,}", "resource": text.printable(last.resource)}
            cells |= {"began at": text.duration(start), "took": text.duration(end - start)}
        if plan:
            cells |= {"planned at": text.duration(plan.start), "planned for": text.duration(plan.end - plan.start)}
        return cells | ({"error": text.printable(activity.error)} if activity.error else {})
