"""Has the engine follow a plan, and binds each activity only when it is ready."""

import json
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from synchro.flow.net import Net
from synchro.flow.planning import binding, schedulers
from synchro.flow.planning.dispatching import Dispatcher, Slot
from synchro.flow.planning.lessons import Lessons
from synchro.flow.planning.matching import Step
from synchro.flow.planning.outline import Outline, check_options
from synchro.flow.planning.planner import Planner
from synchro.flow.planning.problem import Option
from synchro.flow.planning.resources import Resource, read_resources
from synchro.flow.planning.settings import FILE, read_settings
from synchro.flow.planning.throttle import Throttle
from synchro.flow.planning.values import PlanningError
from synchro.flow.planning.watching import Watched
from synchro.flow.policy import Policy, Recall, Refuse, Start, Task
from synchro.flow.reader import Run
from synchro.flow.work import Outcome
from synchro.storage import replacing

if TYPE_CHECKING:
    from synchro.flow.running import Settings

FORESEEN = 20_000
"""The cases of sweeps beyond this many activities are planned only as they are opened."""


def planned(settings: "Settings") -> Policy:
    assert settings.slots and settings.launcher
    planner = Planner(settings.slots, settings.launcher, settings.resources, settings.scheduler, settings.objective)
    return _Planned(settings.slots, settings.launcher, planner)


class _Planned(Policy):
    """Work that must run on the engine's host, or that names its own launcher, is left to a plain policy."""

    _outline: Outline
    _lessons: Lessons

    def __init__(self, slots: int, launcher: str, planner: Planner) -> None:
        super().__init__(slots, launcher)
        self._plain = Policy(slots, launcher)
        self._planner, self._matcher = planner, planner.matcher
        self.far = not all(resource.local for resource in self._matcher.resources)
        self.lookahead = max(1024, 4 * sum(resource.cores or 1 for resource in self._matcher.resources))
        # The engine stands still while it plans again, so that gets less effort than the first plan.
        brief = partial(schedulers.default, effort=schedulers.EFFORT // 10)
        again = brief if planner.scheduler is schedulers.default else planner.scheduler
        self._dispatcher = Dispatcher(self._matcher, again, self._below)
        self._throttle = Throttle()
        self._tasks: dict[str, Task] = {}
        """Those that the plan has, from `ready` to `ended`."""
        self._steps: dict[str, Step] = {}
        """Kept until it succeeds, so that a retry knows where the last attempt failed."""
        self._finished: set[str] = set()
        self._turned_away: set[str] = set()
        self._launchers: dict[str, str] = {}
        self._refusals: dict[Task, str] = {}
        self._free: dict[Task, None] = {}
        self._recalls: dict[Task, None] = {}
        self._files: list[Watched] = []

    def check(self, net: Net) -> None:
        """Of a flow that changes as it runs, only the new activities: the others may be over."""
        old = self._outline.steps if self._files else ()
        outline = Outline(net, FORESEEN)
        self._planner.problem([step for step in outline.steps.values() if step.name not in old], time.time())
        outline.check_groups()

    def begin(self, net: Net, run_folder: Path) -> None:
        self._plain.begin(net, run_folder)
        self._outline = Outline(net, FORESEEN)
        self._dispatcher.upset()
        if self._files:
            return
        assert self._plain.ledger
        self.ledger = self._plain.ledger
        self._lessons = Lessons(self._matcher, self._dispatcher, self.ledger)
        if file := self._planner.file:
            self._files.append(Watched(file, self._take_resources, "The run keeps the resources that it had."))
        self._files.append(Watched(run_folder / FILE, self._take_settings, "Until it is mended, nothing starts."))
        if (run_folder / "attempts").exists():
            self._find_homes(Run(run_folder))
        elif not (run_folder / "plan.json").exists():
            self._plan_all(run_folder / "plan.json")

    def launcher(self, resource: str) -> str:
        return self._launchers.get(resource, resource)

    def ready(self, task: Task) -> None:
        try:
            if not self._take(task):
                self._plain.ready(task)
            elif self._throttle.passes(task):
                self._admit(task)
        except PlanningError as error:
            self._refusals[task] = str(error)

    def withdrawn(self, task: Task) -> None:
        self._refusals.pop(task, None)
        self._free.pop(task, None)
        self._plain.withdrawn(task)
        if self._tasks.get(task.name) is task:
            self._dispatcher.withdrawn(task.name)
            self._drop(task)

    def choose(self, now: float) -> Sequence[Start | Refuse | Recall]:
        answers = [*self._plain.choose(now), *map(Recall, self._recalls)]
        answers += [Refuse(*pair) for pair in self._refusals.items()]
        self._recalls, self._refusals = {}, {}
        if [file for file in self._files if file.changed()]:
            self._dispatcher.upset()
        if self._files[-1].faulty:
            self.wake_at = now + 1
            return answers
        free, self._free = self._free, {}
        decisions = self._dispatcher.choose(now)
        for step, slot in (pair for unit in decisions.starts for pair in unit):
            answers.append(self._bound(step, slot.resource, slot.option))
        for step in (self._steps[task.name] for task in free):
            if option := min(self._matcher.options(step), key=lambda each: each.seconds, default=None):
                answers.append(self._bound(step, self._matcher.resources[option.resource], option))
            else:
                decisions.refusals.append((step, self._matcher.explained(step)))
        self.wake_at = now if decisions.refusals else self._dispatcher.wake_at  # a refusal may let another pass
        return answers + self._refused(decisions.refusals)

    def stuck(self) -> Sequence[Refuse]:
        return self._refused(self._dispatcher.stranded())

    def adopted(self, task: Task, resource: str, choice: Any) -> Start:
        if choice is not None:
            self._launchers[resource] = choice["launcher"]
        if choice is None or not self._take(task):
            return self._plain.adopted(task, resource, choice)
        self._throttle.passes(task, running=True)
        step = self._steps[task.name]
        known = (each for each in self._matcher.resources if each.name == resource)
        place = next(known, Resource(resource, choice["launcher"]))
        option = self._matcher.option(step.way(choice["implementation"]), place)
        if not task.free:
            self._dispatcher.started(task.name, Slot(place, option, time.time()))
        return self._bound(step, place, option)

    def ended(self, start: Start, outcome: Outcome, seconds: float) -> bool:
        task, now = start.task, time.time()
        if self._tasks.get(task.name) is not task:
            return self._plain.ended(start, outcome, seconds)
        step, again = self._steps[task.name], False
        if slot := self._dispatcher.running.get(task.name):
            self._dispatcher.ended(step, outcome.ok, now)
            again = self._lessons.draw(step, slot, outcome, seconds, now)
        self._drop(task)
        self._recalls.pop(task, None)
        if outcome.ok:
            del self._steps[task.name]
            self._finished.update(self._outline.steps.keys() & {task.name})
        elif outcome.event == "refused":
            self._turned_away.add(task.name)
        elif not outcome.cancelled:
            self._recall_companions(step)
        return again

    def _recall_companions(self, step: Step) -> None:
        """It has failed, or must start again. Those that started with it might wait for it for ever."""
        if step.together:
            running = self._dispatcher.gangs[step.together] & self._dispatcher.running.keys()
            self._recalls |= dict.fromkeys(self._tasks[name] for name in running)

    def _plan_all(self, path: Path) -> None:
        steps = list(self._outline.steps.values())
        plan = self._planner.scheduler(self._planner.problem(steps, time.time()))
        try:
            with replacing(path) as file:
                file.write(json.dumps(self._planner.described(plan, steps, self._outline.open_ended)).encode())
        except OSError as error:
            raise PlanningError(f"cannot write {path}: {error.strerror}") from None
        self._dispatcher.follow(plan, steps, time.time())

    def _take(self, task: Task) -> bool:
        """False for work that the plan has no say in."""
        work, name = task.work, task.name
        step = self._outline.step(name, task.origin, task.kind, work.width, task.hints)
        placed = bool(work.here or work.launcher or name in self._tasks)
        check_options(step, placed, bool(work.category))  # a value of the run, or a handler, may have set them
        if placed:
            return False
        if step.together:
            if task.free or not (gang := self._outline.gang(step)):
                raise PlanningError(f'"{name}" cannot wait for others: it is part of a handler, or was made in the run')
            self._dispatcher.gangs[step.together] = gang
        if earlier := self._steps.get(name):
            step.barred, step.shunned = earlier.barred, earlier.shunned
        self._matcher.meet([step], time.time())
        self._tasks[name], self._steps[name] = task, step
        return True

    def _admit(self, task: Task) -> None:
        if task.free:
            self._free[task] = None
            return
        step, foreseen = self._steps[task.name], self._outline.steps.get(task.name)
        same = foreseen is not None and [way.cores for way in foreseen.ways] == [way.cores for way in step.ways]
        if task.name in self._turned_away:  # the launcher ends the others too, and a recall would hide why
            self._turned_away.remove(task.name)
        else:
            self._recall_companions(step)
        self._dispatcher.ready(step, as_planned=same and not step.barred and not step.shunned)

    def _drop(self, task: Task) -> None:
        del self._tasks[task.name]
        if following := self._throttle.leave(task):
            self._admit(following)

    def _refused(self, refusals: Sequence[tuple[Step, str]]) -> list[Refuse]:
        answers = [Refuse(self._tasks[step.name], reason) for step, reason in refusals]
        for answer in answers:
            del self._steps[answer.task.name]
            self._drop(answer.task)
        return answers

    def _bound(self, step: Step, resource: Resource, option: Option) -> Start:
        task, chosen = self._tasks[step.name], self._matcher.settings.of(step.name, step.origin)
        work = binding.bound(task, step.way(option.implementation), resource, chosen.get("settings", {}))
        launcher = self._launchers.setdefault(resource.name, resource.sized_launcher)
        choice = {"launcher": launcher, "implementation": option.implementation}
        return Start(task, work, resource.name, choice, step.together)

    def _below(self, names: Sequence[str]) -> list[Step]:
        return self._outline.below([self._steps[name] for name in names], self._finished)

    def _find_homes(self, run: Run) -> None:
        for activity in run.activities.values():
            ran = [each for each in activity.attempts if each.status is not None or each.end is None]
            places = [each.resource for each in ran if each.resource != "local"] or [each.resource for each in ran]
            if places and (group := self._outline.affinity_of(activity.name, activity.origin)):
                self._matcher.settle(group, places[-1])

    def _take_resources(self, path: Path) -> None:
        resources = read_resources(path)
        for each in resources:
            if self._launchers.get(each.name, each.sized_launcher) != each.sized_launcher:
                raise PlanningError(f'{path}: "{each.name}" is in use, so another launcher needs another name')
        self._matcher.resources = resources
        self._matcher.suspect.clear()

    def _take_settings(self, path: Path) -> None:
        names = {"resource": [resource.name for resource in self._matcher.resources]}
        self._matcher.settings = read_settings(path, lambda name: self._outline.choices(name) | names)
