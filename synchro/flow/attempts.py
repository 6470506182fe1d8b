"""Takes work from the policy's queue to a launcher, and back. Nothing is done before it is in the journal."""

import errno
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from synchro import launchers
from synchro.core.errors import SynchroError
from synchro.flow import jobs
from synchro.flow.case import Firing
from synchro.flow.graph import kind_of
from synchro.flow.mistakes import summary
from synchro.flow.policy import Policy, Recall, Refuse, Start, Task
from synchro.flow.state import State
from synchro.flow.work import Outcome, Process
from synchro.launchers import Ended, Job, Launcher, Taken, record
from synchro.system.failure import CHECKPOINTED

if TYPE_CHECKING:
    from synchro.flow.steering import Steering
    from synchro.flow.stepper import Stepper

LOCAL = "local"
MAX_LOSSES = 5
"""How often in a row a job may be lost through no fault of its own before that counts as a failure."""
_NO_ROOM = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT)]


def open_launcher(name: str, run_folder: Path, slots: int) -> Launcher:
    return launchers.create(name, folder=run_folder / "launchers", survive=True, cores=slots)


@dataclass(slots=True, eq=False)
class _Run:
    firing: Firing
    start: Start
    folder: str
    adopted: bool = False
    recalled: bool = False
    job: Job | None = None
    launcher: Launcher | None = None


class Attempts:
    """`listen(launcher)` is called for each launcher that comes into use."""

    stepper: "Stepper"

    def __init__(self, state: State, policy: Policy, base: Path, listen: Callable[[Launcher], None]) -> None:
        self.waiting: dict[Firing, Task] = {}
        self.running: dict[Firing, _Run] = {}
        self.queued: set[_Run] = set()
        """Handed to a launcher that may not have started them yet."""
        self.pending: list[Callable[[], None]] = []
        """What to tell the launchers once the journal has it."""
        self.no_room: str | None = None
        """Says which job could not be started for lack of it."""
        self.policy = policy
        self.steering: Steering | None = None
        self.launchers: dict[str | Launcher, Launcher] = {}
        self._state, self._base, self._run_folder, self._listen = state, str(base), str(state.run_folder), listen
        self._firings: dict[Task, Firing] = {}
        self._by_job: dict[Job, _Run] = {}
        self._named: dict[str, str | Launcher] = {}
        self._losses: Counter[str] = Counter()

    def _task(self, firing: Firing) -> Task:
        work, hints = firing.work, firing.transition.hints or {}
        assert isinstance(work, Process)
        free = work.free or firing.case.free
        task = Task(firing.activity, firing.origin, hints.get("kind") or kind_of(work), work, hints, free)
        self._firings[task] = firing
        return task

    def ready(self, firing: Firing) -> None:
        self.waiting[firing] = task = self._task(firing)
        self.stepper.groups.count_waiting(firing, 1)
        self.policy.ready(task)

    def withdraw(self, firing: Firing) -> None:
        if task := self.waiting.get(firing):
            self._leave_queue(task)
            del self._firings[task]
            self.policy.withdrawn(task)

    def _leave_queue(self, task: Task) -> Firing:
        del self.waiting[firing := self._firings[task]]
        self.stepper.groups.count_waiting(firing, -1)
        return firing

    def adopt(self, firing: Firing) -> None:
        attempt = firing.attempt
        assert attempt
        start = self.policy.adopted(self._task(firing), attempt.resource, attempt.choice)
        self.running[firing] = run = _Run(firing, start, attempt.folder, adopted=True)
        # If its launcher cannot be had, the resume must stop here: the job may be running.
        run.launcher = self.launcher(self._name(start.resource))
        run.job = Job(["adopted"], f"{self._run_folder}/{attempt.folder}", name=firing.activity)
        self.pending.append(partial(self._adopt, run))
        self.queued.add(run)

    def _adopt(self, run: _Run) -> None:
        assert run.launcher
        self._describe(run)
        assert run.job
        run.launcher.adopt(run.job)

    def obey(self, answers: Iterable[Start | Refuse | Recall]) -> None:
        groups: dict[object, list[_Run]] = {}
        for answer in answers:
            if isinstance(answer, Start):
                run = self._start(answer)
                groups.setdefault(answer.together or run, []).append(run)
            elif isinstance(answer, Recall):
                self.recall(self._firings[answer.task])
            else:
                firing = self._leave_queue(answer.task)
                del self._firings[answer.task]
                self.stepper.conclude(firing, Outcome(None, error=answer.reason, event="refused"))
        self.pending += [partial(self._launch, runs) for runs in groups.values()]

    def _start(self, start: Start) -> _Run:
        firing, state, now = self._leave_queue(start.task), self._state, time.time()
        stem = jobs.stem(firing.activity)
        folder = f"{stem}@{state.attempts.get(stem.casefold(), 0) + 1}"
        state.commit("start", firing.case.number, firing.name, folder, now, start.resource, start.choice)
        name = self._name(start.resource)
        how = ["running" if name == LOCAL else "queued", name if isinstance(name, str) else LOCAL]
        state.notes.append(["start", firing.activity, folder, now, start.resource, *how])
        self.running[firing] = run = _Run(firing, start, folder)
        if name == LOCAL and not start.work.inputs:
            self.stepper.timers.arm(firing, start.work.timeout)
        else:
            self.queued.add(run)
        return run

    def _name(self, resource: str) -> str | Launcher:
        if resource not in self._named:
            self._named[resource] = self.policy.launcher(resource)
        return self._named[resource]

    def launcher(self, name: str | Launcher) -> Launcher:
        if name not in self.launchers:
            made = open_launcher(name, self._state.run_folder, self.policy.slots) if isinstance(name, str) else name
            self.launchers[name] = made
            self._listen(made)
        return self.launchers[name]

    def close(self) -> None:
        for launcher in self.launchers.values():
            launcher.close()

    def _describe(self, run: _Run) -> Job:
        name = run.firing.activity
        env = self.steering.environment(name) if self.steering else {}
        run.job = job = jobs.describe(run.start.work, name, run.folder, self._run_folder, self._base, env)
        self._by_job[job] = run
        return job

    def _launch(self, runs: list[_Run]) -> None:
        try:
            launcher = self.launcher(self._name(runs[0].start.resource))
            group = [self._describe(run) for run in runs]
            try:
                launcher.start(group[0]) if len(group) == 1 else launcher.start_together(group)
            except Taken:  # an engine started them, and its last records were lost
                for run, job in zip(runs, group, strict=True):
                    run.adopted = True
                    launcher.adopt(job)
        except Exception as error:  # pickling runs the user's code
            cause = summary(error)
            for run in runs:
                event = "refused" if isinstance(error, SynchroError) else "error"
                self._finish(run, Outcome(None, error=f"it cannot be started: {cause}", event=event), None)
        else:
            for run in runs:
                run.launcher = launcher

    def dispatch(self) -> None:
        pending, self.pending = self.pending, []
        for act in pending:
            act()

    def _tell(self, firing: Firing, order: str, *arguments: float | None) -> None:
        def tell() -> None:
            if run.launcher:
                getattr(run.launcher, order)(run.job, *arguments)

        run = self.running[firing]
        self.pending.append(tell)

    def cancel(self, firing: Firing, grace: float | None = None) -> None:
        self._tell(firing, "cancel", grace)

    def recall(self, firing: Firing, grace: float | None = None) -> None:
        """Stops the job, which is then ready again."""
        self.running[firing].recalled = True
        self.cancel(firing, grace)

    def pause(self, firing: Firing, suspend: bool) -> None:
        if run := self.running.get(firing):
            self._tell(firing, "suspend" if suspend else "resume")
            self._state.notes.append(["attempt", firing.activity, run.folder, "suspended" if suspend else "running"])

    def look_at_queues(self) -> None:
        """A time-out counts from the moment at which the job's process begins."""
        for run in list(self.queued):
            if "pid" in (record.read(os.path.join(self._run_folder, run.folder)) or {}):
                self.queued.remove(run)
                if not run.adopted or self._name(run.start.resource) != LOCAL:
                    self._state.notes.append(["attempt", run.firing.activity, run.folder, "running"])
                self.stepper.timers.arm(run.firing, run.start.work.timeout)

    def collect(self, launcher: Launcher) -> None:
        for ended in launcher.collect():
            run = self._by_job[ended.job]
            self._finish(run, jobs.outcome(ended, run.start.work, run.folder), ended)

    def _finish(self, run: _Run, outcome: Outcome, ended: Ended | None) -> None:
        firing, state, now = run.firing, self._state, time.time()
        stop, event, name = firing.stop, outcome.event, firing.activity
        del self.running[firing], self._firings[run.start.task]
        self.queued.discard(run)
        if run.job:
            self._by_job.pop(run.job, None)
        lost = event == "unstarted" or (event == "evicted" and outcome.status != CHECKPOINTED)
        # The host was restarted, or `cancel` was given while no engine ran.
        lost = lost or (run.adopted and event in ("unknown", "cancelled"))
        if event == "error" and any(cause in str(outcome.error) for cause in _NO_ROOM):
            lost = True
            self.no_room = self.no_room if run.adopted else f"{name}: {outcome.error}"
        if stop and not outcome.ok and (event or outcome.status == CHECKPOINTED):
            outcome = replace(Outcome.stopped(*stop[1:]), status=outcome.status, folder=run.folder)
            again, ending = False, "failed" if stop[1] else "cancelled"
        elif (run.recalled and event) or (lost and self._losses[name] < MAX_LOSSES):
            self._losses[name] += not run.recalled
            outcome = Outcome(outcome.status, cancelled=True, event=None if run.recalled else event, folder=run.folder)
            again, ending = True, "interrupted"
        else:
            self._losses.pop(name, None)
            if outcome.status == CHECKPOINTED:  # it asks to be run again, whoever told it to stop
                outcome.event = None
            again = False
            ending = "done" if outcome.ok else "checkpointed" if outcome.status == CHECKPOINTED else "failed"
        began, over = (ended.started, ended.finished) if ended else (None, None)
        state.commit("finish", firing.case.number, firing.name)
        state.notes.append(["finish", name, run.folder, ending, began, over or now, outcome.status])
        if self.steering:
            self.steering.ended(name, ending)
        again = self.policy.ended(run.start, outcome, over - began if began and over else 0) or again
        if again and not stop:
            self.stepper.offer(firing)
        else:
            self.stepper.conclude(firing, outcome)
