"""Makes the first plan of a flow, from the resources, scheduler and objective that the user has chosen."""

import os
import runpy
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from synchro.core.errors import suggest
from synchro.flow.planning.matching import Matcher, Step
from synchro.flow.planning.problem import Objective, Plan, Problem
from synchro.flow.planning.resources import Resource, equal_resources, read_resources
from synchro.flow.planning.schedulers import SCHEDULERS, Scheduler
from synchro.flow.planning.values import PlanningError

MAX_PAIRS = 5_000_000
VERSION = 1
"""Of the JSON form of a plan."""


class Planner:
    def __init__(
        self,
        slots: int,
        launcher: str,
        resources: int | str | os.PathLike[str] | None = None,
        scheduler: str | Scheduler | None = None,
        objective: str | float | None = None,
    ) -> None:
        """Without `resources` there is one, with the launcher's name and a core for each slot."""
        self.file: Path | None = None
        if resources is None:
            found = [Resource(launcher, launcher, slots, described=False)]
        elif isinstance(resources, int) or (isinstance(resources, str) and resources.lstrip("-").isdecimal()):
            found = [replace(each, launcher=launcher) for each in equal_resources(int(resources))]
        elif launcher != "local":
            raise PlanningError(f'{resources} names the launcher of each resource; put launcher = "{launcher}" there')
        else:
            self.file = Path(resources).absolute()
            found = read_resources(self.file)
        self.matcher = Matcher(found, Objective.parse("time" if objective is None else objective))
        self.scheduler = _scheduler(scheduler or "default")

    def preview(self, steps: Sequence[Step], open_ended: Iterable[str]) -> dict[str, Any]:
        """The plan of a flow that will not run. Of equal resources, it can use no more than it has steps."""
        if not self.file:
            self.matcher.resources = self.matcher.resources[: len(steps) or 1]
        return self.described(self.scheduler(self.problem(steps, time.time())), steps, open_ended)

    def problem(self, steps: Sequence[Step], now: float) -> Problem:
        """Raises for a step that no resource can run."""
        if (count := len(self.matcher.resources)) * len(steps) > MAX_PAIRS:
            advice = "describe many equal machines as one resource with all their cores"
            raise PlanningError(f"{len(steps):,} activities times {count:,} resources are over {MAX_PAIRS:,}; {advice}")
        self.matcher.refresh(steps, now)
        problem, impossible = self.matcher.problem(steps, now, {})
        if reasons := list(dict.fromkeys(impossible.values())):
            more = [f"and {len(reasons) - 5:,} more"] * (len(reasons) > 5)
            raise PlanningError("\n".join(reasons[:5] + more))
        return problem

    def described(self, plan: Plan, steps: Sequence[Step], open_ended: Iterable[str]) -> dict[str, Any]:
        """As `synchro flow plan --json` prints it. Times are seconds from the start of the run."""
        rows = []
        for step, option, start, end in zip(steps, plan.options, plan.starts, plan.ends, strict=True):
            if option.cores:
                row = {"task": step.name, "resource": plan.problem.resources[option.resource].name}
                known = self.matcher.predictor.knows(step.way(option.implementation))
                more = {"cores": option.cores, "implementation": option.implementation, "guessed": not known}
                rows.append(row | {"start": start, "end": end} | more)
        return {
            "version": VERSION,
            "makespan": plan.makespan,
            "cost": plan.cost,
            "critical_path": [steps[each].name for each in plan.critical_path() if plan.options[each].cores],
            "open_ended": list(open_ended),
            "schedule": sorted(rows, key=lambda row: (row["start"], row["end"])),
        }


def _scheduler(choice: str | Scheduler) -> Scheduler:
    if callable(choice):
        return _guarded(choice)
    path, colon, name = choice.rpartition(":")
    if not colon:
        if name.lower() not in SCHEDULERS:
            raise PlanningError(f'there is no scheduler "{name}"{suggest(name, SCHEDULERS)}')
        return SCHEDULERS[name.lower()]
    try:
        found = runpy.run_path(path)
    except Exception as error:
        raise PlanningError(f"the scheduler's file {path} cannot be used: {error!r}") from None
    if not callable(found.get(name)):
        raise PlanningError(f'{path} has no function "{name}"')
    return _guarded(found[name])


def _guarded(scheduler: Scheduler) -> Scheduler:
    name = getattr(scheduler, "__name__", scheduler)

    def schedule(problem: Problem) -> Plan:
        try:
            plan = scheduler(problem)
        except Exception as error:
            raise PlanningError(f'the scheduler "{name}" failed: {error!r}') from error
        if not isinstance(plan, Plan) or plan.problem is not problem:
            raise PlanningError(f'the scheduler "{name}" must return a Plan of its problem, such as `place` makes')
        for task, option in zip(problem.tasks, plan.options, strict=True):
            if option not in task.options:
                raise PlanningError(f'the scheduler "{name}" gave "{task.name}" an option that is not its own')
        return plan

    return schedule
