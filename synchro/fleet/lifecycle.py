"""Takes programs from the queue through their attempts, moves and failures to their ends."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic

from synchro.fleet.program import Place, Program
from synchro.fleet.room import Room
from synchro.fleet.spare import Spare
from synchro.fleet.waiting import Queue
from synchro.hub import Hub
from synchro.launchers import Ended, Job, Launcher, record
from synchro.system.failure import say

LAST_WORDS = 5
"""Seconds for which a program that the hub counts as failed may take to end by itself."""
MAX_HASTY_RESTARTS = 10
"""Exits with 75 in a row, unasked and each within HASTY seconds of joining, after which a program has failed."""
HASTY = 1.0


@dataclass
class Attempt:
    job: Job
    launcher: Launcher
    leftover: bool = False
    """It is from an earlier run of the fleet, and is followed only to make sure that it has ended."""
    home: Place | None = None
    """Where the program was before it moved here."""
    spare: Spare | None = None
    began: float = field(default_factory=monotonic)
    started: float = math.inf
    """When it was first seen to have left the scheduler's queue."""
    joined: float = math.inf
    due: float = math.inf
    """When the fleet stops waiting for it to obey."""
    lost: bool = False


class Lifecycle:
    """The launcher says when and how an attempt has ended. The hub only says whether signals reach it."""

    def __init__(self, hub: Hub, room: Room, launchers: Mapping[str, Launcher], obey_within: float) -> None:
        self.waiting = Queue()
        self.attempts: dict[Program, Attempt] = {}
        self.signal: Callable[[str, str], object] = lambda name, to: hub.signal(name, to=to)
        self._hub = hub
        self._room = room
        self._launchers = launchers
        self._obey_within = obey_within
        self._by_job: dict[Job, Program] = {}
        self._homes: dict[Program, Place] = {}
        self._hasty: dict[Program, int] = {}

    def enqueue(self, program: Program, target: Place | None, first: bool = False) -> None:
        self._hub.expect(program.name)  # first, since the hub may refuse it
        program.status, program.target = "waiting", target
        self.waiting.add(program, first)

    def admit(self) -> None:
        """Starts every waiting program that has room, the earliest first."""
        refused: set[Program] = set()
        while program := next((each for each in self.waiting.firsts() if each not in refused), None):
            place = program.target or self._room.find(program, program.workers)
            if place and self._room.fits(program, place):
                self.waiting.remove(program)
                self._begin(program, place)
            else:
                refused.add(program)

    def _begin(self, program: Program, place: Place, after_leftover: bool = False) -> None:
        program.status, program.place, program.target, program.workers = "starting", place, None, place.workers
        self._room.hold(program, place)
        earlier = program.attempts_on_disk()
        leftover = bool(earlier) and not (program.ended or after_leftover)
        env = {"SYNCHRO_HUB": str(self._hub.file), "SYNCHRO_NAME": program.name, "SYNCHRO_RESOURCE": place.resource}
        folder = program.folder / str(earlier + (not leftover))
        job = program.job(self._room.resources[place.resource], place.workers, folder, env)
        # Only a launcher of the kind that started a job can end it.
        launcher = self._launchers.get(program.last_resource() if leftover else place.resource)
        attempt = Attempt(job, launcher or self._launchers[place.resource], leftover)
        if leftover:  # two attempts at once would write to one checkpoint
            attempt.launcher.adopt(job)
            attempt.launcher.cancel(job)
        else:
            attempt.home = self._homes.pop(program, None)
            if attempt.home and program.checkpoint:
                attempt.spare = Spare(program.checkpoint)
                job.stage_in = attempt.spare.staging()
            program.note_resource(place.resource)
            attempt.launcher.start(job)
            program.history.append(place)
        self.attempts[program], self._by_job[job] = attempt, program

    def move(self, program: Program, target: Place) -> None:
        attempt = self.attempts[program]
        program.status, program.target = "moving", target
        self._room.hold(program, program.place, target)
        if attempt.joined < math.inf:
            self._ask(program, "checkpoint")
        else:  # it is asked when it joins, which it may never do
            attempt.due = monotonic() + self._obey_within

    def resume(self, program: Program, target: Place) -> None:
        """For one that has no attempt under way."""
        if program.ended and program.ended.checkpointed and target != program.history[-1]:
            self._homes[program] = program.history[-1]
        self.enqueue(program, target)

    def stop(self, program: Program, signal: str | None) -> None:
        if program in self.waiting:
            self.waiting.remove(program)
            self._end(program, "checkpointed" if program.ended and program.ended.checkpointed else "stopped")
        elif attempt := self.attempts.get(program):
            asked = program.status in ("moving", "stopping") and attempt.due < math.inf
            program.status, program.target = "stopping", None
            self._room.hold(program, program.place)
            if not signal or attempt.joined == math.inf or attempt.lost:
                attempt.launcher.cancel(attempt.job)
            elif not asked:
                self._ask(program, signal)

    def _ask(self, program: Program, signal: str) -> None:
        self.attempts[program].due = monotonic() + self._obey_within
        self.signal(signal, program.name)

    def noticed(self, program: Program, status: str) -> None:
        """The hub's word on a member."""
        attempt = self.attempts.get(program)
        if not attempt or attempt.leftover:
            return
        if status == "running":
            attempt.joined = monotonic()
            program.startup = attempt.joined - attempt.began
            if program.status == "moving":
                self._ask(program, "checkpoint")
            elif program.status == "starting":
                program.status = "running"
        elif status == "failed":
            attempt.lost, attempt.due = True, monotonic() + LAST_WORDS

    def tick(self) -> None:
        now = monotonic()
        for program, attempt in self.attempts.items():
            if program.status == "starting" and not attempt.leftover:
                self._await_joining(program, attempt, now)
        for program, attempt in [each for each in self.attempts.items() if each[1].due <= now]:
            attempt.due = math.inf
            if attempt.lost:
                attempt.launcher.cancel(attempt.job)
            elif program.status == "stopping":
                say(f"{program.name} has not stopped within {self._obey_within:g} s of the signal, and is cancelled")
                attempt.launcher.cancel(attempt.job)
            else:  # killing it would lose its work
                say(f"{program.name} has not checkpointed within {self._obey_within:g} s, so it stays where it is")
                program.ignores = attempt.joined < math.inf
                program.status, program.target = "running" if program.ignores else "starting", None
                self._room.hold(program, program.place)
                self.admit()

    def _await_joining(self, program: Program, attempt: Attempt, now: float) -> None:
        """It is left to run, since it may only be slow to set itself up."""
        if attempt.started == math.inf and Path(attempt.job.folder, record.ATTEMPT).exists():
            attempt.started = now
        if now - attempt.started > self._hub.patience:
            program.status = "running"
            say(
                f"{program.name} has run for {self._hub.patience:g} s and has not joined the fleet's hub. It cannot be "
                "steered until it calls App.run, or enters a Member"
            )

    def ended(self, ended: Ended) -> None:
        program = self._by_job.pop(ended.job)
        attempt, place, target = self.attempts.pop(program), program.place, program.target
        assert place
        program.place = program.target = None
        self._room.hold(program)
        stopping = program.status == "stopping"
        if attempt.leftover and not stopping:
            self._hub.give_up(program.name, ending="checkpointed")
            self._hub.expect(program.name)
            self._begin(program, target or place, after_leftover=True)
            return
        program.ended = ended
        # The copy is whole if the program was started, and it is the better one if the program then went wrong.
        intact = True
        if attempt.spare and (ended.ok or ended.checkpointed or (ended.started is None and ended.state != "unknown")):
            attempt.spare.discard()
        elif attempt.spare and ended.started is not None and not (stopping and ended.state == "cancelled"):
            intact = attempt.spare.restore()
        if stopping and (ended.ok or ended.checkpointed or ended.state != "exited"):
            self._end(program, "checkpointed" if ended.checkpointed else "stopped")
        elif ended.ok:
            self._end(program, "finished")
        elif ended.checkpointed:
            self._restart(program, attempt, place, target)
        else:
            self._fail(program, attempt.home, place, again=intact and not stopping)

    def _restart(self, program: Program, attempt: Attempt, place: Place, target: Place | None) -> None:
        hasty = self._hasty[program] = (
            0 if target or monotonic() - attempt.joined > HASTY else self._hasty.get(program, 0) + 1
        )
        if hasty > MAX_HASTY_RESTARTS:
            self._end(program, "failed", f"it has asked to be run again {hasty} times in a row, as soon as it started")
            return
        self._end(program, "checkpointed")
        if program.status != "checkpointed":  # a watcher of the hub has given it an order
            return
        if target:
            say(f"{program.name} moves from {place} to {target}")
            self._homes[program] = place
        self.enqueue(program, target or place, first=True)

    def _fail(self, program: Program, home: Place | None, place: Place, again: bool) -> None:
        assert program.ended
        self._end(program, "failed", f"on {place}, {program.ended}{_last_words(program.ended.job)}")
        if not again or program.status != "failed":
            return
        if home:
            say(f"{program.name} goes back to {home}")
            program.avoid.add(place.resource)
            self.enqueue(program, home, first=True)
        elif program.retries > 0:
            program.retries -= 1
            self.enqueue(program, place, first=True)

    def _end(self, program: Program, status: str, reason: str = "") -> None:
        program.status, program.target = status, None
        self._homes.pop(program, None)
        if reason:
            say(f"{program.name} has failed: {reason}")
        self._hub.give_up(program.name, ending="finished" if status == "stopped" else status)


def _last_words(job: Job) -> str:
    if isinstance(job.stderr, int):
        return ""
    path = Path(job.cwd or ".", job.stderr) if job.stderr else Path(job.folder, "stderr")
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 2000))
        lines = file.read().decode(errors="replace").strip().splitlines()[-6:]
    return f"; {path} ends with:" + "".join(f"\n    {line}" for line in lines) if lines else ""
