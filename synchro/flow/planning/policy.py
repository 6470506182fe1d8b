"""Has the engine follow a plan: binds each activity when it is ready, and learns from each attempt."""

import json
import time
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from synchro.flow.net import Net
from synchro.flow.planning import binding, schedulers
from synchro.flow.planning.dispatching import Dispatcher, Slot
from synchro.flow.planning.history import Tally
from synchro.flow.planning.matching import Step
from synchro.flow.planning.outline import Outline
from synchro.flow.planning.planner import Planner
from synchro.flow.planning.problem import Option
from synchro.flow.planning.resources import Resource, read_resources
from synchro.flow.planning.settings import FILE, read_settings
from synchro.flow.planning.values import PlanningError
from synchro.flow.planning.watching import Watched
from synchro.flow.policy import Policy, Recall, Refuse, Start, Task
from synchro.flow.reader import Run
from synchro.flow.work import Outcome
from synchro.runtime.failure import CHECKPOINTED
from synchro.storage import replacing

if TYPE_CHECKING:
    from synchro.flow.running import Settings

FORESEEN = 20_000
"""The cases of sweeps beyond this many activities are planned only as they are opened."""
SUSPICION = 300
"""Seconds for which activities that have a choice avoid a resource that has refused or lost a job."""


def planned(settings: "Settings") -> Policy:
    assert settings.slots and settings.launcher
    planner = Planner(settings.slots, settings.launcher, settings.resources, settings.scheduler, settings.objective)
    return _Planned(settings.slots, settings.launcher, planner)


class _Planned(Policy):
    """Work that must run on the engine's host, or that names its own launcher, is left to the plain policy."""

    _outline: Outline

    def __init__(self, slots: int, launcher: str, planner: Planner) -> None:
        super().__init__(slots, launcher)
        self._planner = planner
        self._matcher = planner.matcher
        self.far = not all(resource.local for resource in self._matcher.resources)
        self.lookahead = max(1024, 4 * sum(resource.cores or 1 for resource in self._matcher.resources))
        # The engine stands still while it plans again, so that gets less effort than the first plan.
        brief = partial(schedulers.default, effort=schedulers.EFFORT // 10)
        again = brief if planner.scheduler is schedulers.default else planner.scheduler
        self._dispatcher = Dispatcher(self._matcher, again, self._below)
        self._tasks: dict[str, Task] = {}
        """Those that the plan has, from `ready` to `ended`."""
        self._steps: dict[str, Step] = {}
        """Kept until it succeeds, so that a retry knows where the last attempt failed."""
        self._finished: set[str] = set()
        self._settled: set[str] = set()
        """The affinity groups of which something has run."""
        self._launchers: dict[str, str] = {}
        self._answers: list[Start | Refuse] = []
        self._recalls: set[Task] = set()
        self._admitted: Counter[str] = Counter()
        self._throttled: dict[str, deque[Task]] = defaultdict(deque)
        self._files: list[Watched] = []

    def check(self, net: Net) -> None:
        """Of a flow that changes as it runs, only the new activities: the others may be over."""
        old = self._outline.steps if self._files else ()
        self._planner.problem(
            [step for step in Outline(net, FORESEEN).steps.values() if step.name not in old], time.time()
        )

    def begin(self, net: Net, run_folder: Path) -> None:
        super().begin(net, run_folder)
        self._outline, fresh = Outline(net, FORESEEN), not self._files and not (run_folder / "attempts").exists()
        if not self._files:
            if file := self._planner.file:
                self._files.append(Watched(file, self._take_resources, "The run keeps the resources that it had."))
            self._files.append(Watched(run_folder / FILE, self._take_settings, "Until it is mended, nothing starts."))
            if not fresh:
                self._find_homes(Run(run_folder))
        if not fresh:
            self._dispatcher.upset()
            return
        steps = list(self._outline.steps.values())
        plan = self._planner.scheduler(self._planner.problem(steps, time.time()))
        try:
            with replacing(run_folder / "plan.json") as out:
                out.write(json.dumps(self._planner.described(plan, steps, self._outline.open_ended)).encode())
        except OSError as error:
            raise PlanningError(f"cannot write {run_folder / 'plan.json'}: {error.strerror}") from None
        self._dispatcher.follow(plan, steps, time.time())

    def launcher(self, resource: str) -> str:
        return self._launchers.get(resource, resource)

    def ready(self, task: Task) -> None:
        try:
            step = self._step(task)
        except PlanningError as error:
            self._answers.append(Refuse(task, str(error)))
            return
        if step is None:
            super().ready(task)
        elif task.free:
            self._answers.append(self._at_once(task, step))
        else:
            self._tasks[task.name], self._steps[task.name] = task, step
            if (category := task.work.category) and self._admitted[category[0]] >= category[1]:
                self._throttled[category[0]].append(task)
            else:
                self._admit(task)

    def withdrawn(self, task: Task) -> None:
        self._answers = [answer for answer in self._answers if answer.task is not task]
        if self._tasks.get(task.name) is not task:
            super().withdrawn(task)
        elif task.name in self._dispatcher.waiting:
            self._dispatcher.withdrawn(task.name)
            self._release(task)
        else:
            del self._tasks[task.name]

    def choose(self, now: float) -> Sequence[Start | Refuse | Recall]:
        answers: list[Start | Refuse | Recall] = [*super().choose(now), *self._answers, *map(Recall, self._recalls)]
        self._answers, self._recalls = [], set()
        if [file for file in self._files if file.changed()]:
            self._dispatcher.upset()
        if self._files[-1].faulty:
            self.wake_at = now + 1
            return answers
        decisions = self._dispatcher.choose(now)
        for step, slot in (pair for unit in decisions.starts for pair in unit):
            answers.append(self._bound(self._tasks[step.name], step, slot.resource, slot.option))
        answers += self._refused(decisions.refusals)
        self.wake_at = now if decisions.refusals else self._dispatcher.wake_at  # a refusal may admit another
        return answers

    def stuck(self) -> Sequence[Refuse]:
        return self._refused(self._dispatcher.stranded())

    def adopted(self, task: Task, resource: str, choice: Any) -> Start:
        if choice is None or (step := self._step(task)) is None:
            return super().adopted(task, resource, choice)
        way = step.way(choice["implementation"])
        self._launchers[resource] = choice["launcher"]
        known = {each.name: each for each in self._matcher.resources}
        place = known.get(resource) or Resource(resource, choice["launcher"])
        option = self._matcher.option(way, place)
        if not task.free:
            self._tasks[task.name], self._steps[task.name] = task, step
            self._admitted.update((task.work.category or ())[:1])
            self._dispatcher.started(task.name, Slot(place, option, time.time()))
        return self._bound(task, step, place, option)

    def ended(self, start: Start, outcome: Outcome, seconds: float) -> bool:
        task, now = start.task, time.time()
        if self._tasks.get(task.name) is not task:
            return start.choice is None and super().ended(start, outcome, seconds)
        step, slot = self._steps[task.name], self._dispatcher.running[task.name]
        self._dispatcher.ended(step, outcome.ok, now)
        self._release(task)
        self._recalls.discard(task)
        if step.together and not (outcome.ok or outcome.cancelled):  # the others might wait for it for ever
            running = self._dispatcher.gangs[step.together] & self._dispatcher.running.keys()
            self._recalls |= {self._tasks[name] for name in running}
        if outcome.event == "refused":
            self._turned_away(step, slot.resource, outcome, now)
            return True
        if step.affinity:
            self._settled.add(step.affinity)
        if outcome.cancelled or outcome.status == CHECKPOINTED:
            return False
        way = step.way(slot.option.implementation)
        tally = Tally(way.kind, slot.resource.filed_as, now, outcome.ok, not outcome.ok, seconds * outcome.ok)
        self._matcher.predictor.learn(tally, now)
        assert self.ledger
        self.ledger.add(way.kind.removeprefix(f"{self._outline.flow}:"), tally.resource, seconds, outcome.ok)
        if outcome.ok:
            del self._steps[task.name]
            self._finished.update(self._outline.steps.keys() & {task.name})
            return False
        return self._failed(step, slot, outcome, now)

    def _turned_away(self, step: Step, resource: Resource, outcome: Outcome, now: float) -> None:
        """It never ran. The next plan does without this resource; if there is none, the refusal gives this reason."""
        step.barred |= {(resource.name, way.implementation): f"it was {outcome.error}" for way in step.ways}
        running = (self._steps[name] for name in self._dispatcher.running)
        if (
            step.affinity
            and step.affinity not in self._settled
            and all(each.affinity != step.affinity for each in running)
        ):
            self._matcher.homes.pop(step.affinity, None)
        self._suspect(resource, now)

    def _failed(self, step: Step, slot: Slot, outcome: Outcome, now: float) -> bool:
        """Says whether another implementation is left to try. A retry prefers another resource."""
        step.shunned |= {slot.resource.name}
        if outcome.event in ("evicted", "unknown"):
            self._suspect(slot.resource, now)
        elif outcome.event in (None, "error") and len(step.ways) > 1:
            step.barred[None, slot.option.implementation] = f"it has failed: {outcome.error}"
            if self._matcher.options(step):
                return True
        step.barred.clear()
        return False

    def _suspect(self, resource: Resource, now: float) -> None:
        if self._matcher.suspect.get(resource.name, 0) < now:
            self._dispatcher.upset()
        self._matcher.suspect[resource.name] = now + SUSPICION

    def _step(self, task: Task) -> Step | None:
        """None for work that the plan has no say in."""
        work = task.work
        step = self._outline.step(
            task.name, task.origin, task.kind, work.slots or work.cores * (work.ranks or 1), task.hints
        )
        apart = work.here or work.launcher or (task.name in self._tasks and not task.free)
        if step.together and (apart or task.free):
            raise PlanningError(f'"{task.name}" cannot start together with others, since it names its own place')
        if apart:
            return None
        if step.together:
            if not (gang := self._outline.gang(step)):
                raise PlanningError(
                    f'"{task.name}" is to start together with others, in a flow that is made in the run'
                )
            self._dispatcher.gangs[step.together] = gang
        if earlier := self._steps.get(task.name):
            step.barred, step.shunned = earlier.barred, earlier.shunned
        self._matcher.meet([step], time.time())
        return step

    def _admit(self, task: Task) -> None:
        step, foreseen = self._steps[task.name], self._outline.steps.get(task.name)
        self._admitted.update((task.work.category or ())[:1])
        same = foreseen is not None and [way.cores for way in foreseen.ways] == [way.cores for way in step.ways]
        self._dispatcher.ready(step, as_planned=same and not step.barred and not step.shunned)

    def _release(self, task: Task) -> None:
        del self._tasks[task.name]
        if category := task.work.category:
            self._admitted[category[0]] -= 1
            held = self._throttled[category[0]]
            while held and self._admitted[category[0]] < category[1]:
                if self._tasks.get((following := held.popleft()).name) is following:
                    self._admit(following)

    def _refused(self, refusals: Sequence[tuple[Step, str]]) -> list[Refuse]:
        answers = [Refuse(self._tasks[step.name], reason) for step, reason in refusals]
        for answer in answers:
            del self._steps[answer.task.name]
            self._release(answer.task)
        return answers

    def _at_once(self, task: Task, step: Step) -> Start | Refuse:
        if options := self._matcher.options(step):
            option = min(options, key=lambda each: each.seconds)
            return self._bound(task, step, self._matcher.resources[option.resource], option)
        return Refuse(task, self._matcher.explained(step))

    def _bound(self, task: Task, step: Step, resource: Resource, option: Option) -> Start:
        way, chosen = step.way(option.implementation), self._matcher.settings.of(step.name, step.origin)
        work = binding.bound(task, way, resource, chosen.get("settings", {}))
        launcher = self._launchers.setdefault(resource.name, resource.sized_launcher)
        return Start(
            task, work, resource.name, {"launcher": launcher, "implementation": way.implementation}, step.together
        )

    def _below(self, names: Sequence[str]) -> list[Step]:
        return self._outline.below([self._steps[name] for name in names], self._finished)

    def _find_homes(self, run: Run) -> None:
        for activity in run.activities.values():
            ran = [each for each in activity.attempts if each.status is not None or each.end is None]
            if ran and (group := self._outline.affinity_of(activity.name, activity.origin)):
                self._matcher.homes[group] = ran[-1].resource
                self._settled.add(group)

    def _take_resources(self, path: Path) -> None:
        resources = read_resources(path)
        for each in resources:
            if self._launchers.get(each.name, each.sized_launcher) != each.sized_launcher:
                raise PlanningError(f'{path}: "{each.name}" is in use, so another launcher needs another name')
        self._matcher.resources = resources
        self._matcher.suspect.clear()

    def _take_settings(self, path: Path) -> None:
        names = [resource.name for resource in self._matcher.resources]
        self._matcher.settings = read_settings(path, lambda name: self._outline.choices(name) | {"resource": names})
