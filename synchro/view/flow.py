"""The sheet of a flow's run."""

import json
import re
import time
from collections import Counter
from dataclasses import dataclass, field
from heapq import nsmallest
from pathlib import Path

from synchro.flow.reader import Activity, Attempt, Run
from synchro.storage import StorageError
from synchro.view import text
from synchro.view.sheet import Sheet, Table, tone, urgency

MAX_ROWS = 500
FEW = 40
"""So many activities are shown each for itself."""
_NUMBER = re.compile(r"\d+")


@dataclass(frozen=True)
class Planned:
    task: str
    resource: str
    start: float
    end: float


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

    def is_replaced(self) -> bool:
        return False

    def catch_up(self) -> None:
        self.run.refresh()
        if not self.plan and (file := self.path / "plan.json").exists():
            try:
                schedule = json.loads(file.read_bytes())["schedule"]
                self.plan = [
                    Planned(each["task"], str(each["resource"]), each["start"], each["end"]) for each in schedule
                ]
            except (ValueError, LookupError, TypeError) as error:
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
        return Sheet(text.printable(run.name), kind, run.state, facts, counts, [], tables)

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

    def _activities(self, elapsed: float) -> Table:
        everything = self.run.activities.values()
        chosen = nsmallest(MAX_ROWS, everything, key=lambda each: urgency(each.state) * (len(everything) > FEW))
        rows = []
        for activity in chosen:
            row = [text.printable(activity.name), activity.state, "", "", "", ""]
            if activity.attempts:
                start, end = self.span(last := activity.attempts[-1], elapsed)
                row[2:] = [f"{len(activity.attempts):,}", text.duration(start), text.duration(end - start)]
                row.append(text.printable(last.resource or ""))
            rows.append([*row, text.printable(activity.error or "")])
        columns = ["activity", "state", "attempts", "began at", "took", "resource", "error"]
        return Table("Activities", columns, rows, (0, 1, 5, 6), state=1, more=len(everything) - len(rows))
