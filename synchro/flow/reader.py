"""Reads a run from outside, also while it goes on: its activities, their attempts and their states."""

import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from synchro.core.codec import decode
from synchro.flow.bulk import in_bulk
from synchro.flow.journal import NAME, engine_of, frames, header_of, is_run, require_run
from synchro.flow.net import FlowError

__all__ = ["Activity", "Attempt", "Run", "is_run"]

_UNDER_WAY = ("queued", "running", "suspended")


@dataclass(slots=True)
class Attempt:
    """`folder` is relative to the run's. Times are seconds since the epoch."""

    number: int
    state: str
    start: float
    resource: str
    folder: str
    launcher: str = "local"
    end: float | None = None
    status: int | None = None


@dataclass(slots=True)
class Activity:
    """`origin` is its name in the graph."""

    name: str
    origin: str
    state: str = "waiting"
    error: str | None = None
    attempts: list[Attempt] = field(default_factory=list)


class Run:
    """Its `state` is "running", "done", "failed", "cancelled", "interrupted", or "crashed" if its engine has died."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.name = self.path.name
        self.state = "running"
        self.error: str | None = None
        self.started = 0.0
        self.ended: float | None = None
        self.slots = 0
        self.graph: dict[str, list[str]] = {}
        self.activities: dict[str, Activity] = {}
        self._unopened: dict[str, int] = {}
        self._read = 0
        self.refresh()

    @in_bulk()
    def refresh(self) -> None:
        require_run(self.path)
        try:
            alive = engine_of(self.path)  # first, since an engine writes its end before it lets go
            for encoded, raw, end in frames(self.path, self._read):
                if raw:
                    self._take(decode(raw))
                else:
                    self._header(header_of(self.path, encoded))
                self._read = end
            self.started = self.started or (self.path / NAME).stat().st_mtime
        except OSError as error:
            raise FlowError(f"cannot read {self.path / NAME}: {error.strerror}") from None
        except (LookupError, StopIteration, TypeError, ValueError) as error:
            raise FlowError(f"{self.path / NAME} is damaged after byte {self._read:,}: {error!r}") from None
        if self.ended is None:
            self.state = "running" if alive else "crashed"

    def counts(self) -> Counter[str]:
        """Activities by state. A case of a sweep that is still to be opened counts as one that waits."""
        counts = Counter(each.state for each in self.activities.values())
        return counts + Counter(waiting=sum(self._unopened.values()))

    def _take(self, notes: list[Any]) -> None:
        for note in notes:
            match note:
                case ["state", str(name), str(origin), str(state), str() | None as error]:
                    self._state(name, origin, state, error)
                case ["start", str(name), str(folder), time, str(resource), str(state), str(launcher)]:
                    self._start(name, folder, _time(time), resource, state, launcher)
                case ["finish", str(name), str(folder), str(state), start, end, int() | None as status]:
                    self._finish(name, folder, state, start and _time(start), _time(end), status)
                case ["attempt", str(name), str(folder), str(state)]:
                    self._attempt(name, folder, state)
                case ["unopened", str(name), int(cases)] if cases < 2**63:
                    self._unopened[name] = cases
                case ["ended", str(state), time, str() | None as error]:
                    self._ended(state, _time(time), error)
                case _:
                    raise ValueError(f"the note {note!r:.80}")

    def _header(self, header: dict[str, Any]) -> None:
        self.name, self.slots, self.graph = str(header["name"]), header["slots"], header["graph"]
        self.started, self.ended, self.error = self.started or _time(header["time"]), None, None
        for name in [name for name, each in self.activities.items() if each.origin not in self.graph]:
            if self.activities[name].state in ("waiting", "ready") and not self.activities[name].attempts:
                del self.activities[name]
        for name in self.graph:
            if name.rpartition("/")[0] not in self.graph:
                self.activities.setdefault(name, Activity(name, name))

    def _state(self, name: str, origin: str, state: str, error: str | None) -> None:
        if (activity := self.activities.get(name)) is None:
            activity = self.activities[name] = Activity(name, origin)
        activity.state, activity.error = state, error

    def _start(self, name: str, folder: str, time: float, resource: str, state: str, launcher: str) -> None:
        activity = self.activities[name]
        activity.state = state
        activity.attempts.append(Attempt(len(activity.attempts) + 1, state, time, resource, folder, launcher))

    def _attempt(self, name: str, folder: str, state: str) -> Attempt:
        activity = self.activities[name]
        attempt = next(each for each in reversed(activity.attempts) if each.folder == folder)
        activity.state = attempt.state = state
        return attempt

    def _finish(self, name: str, folder: str, state: str, start: float | None, end: float, status: int | None) -> None:
        attempt = self._attempt(name, folder, state)
        attempt.start, attempt.end, attempt.status = start or attempt.start, end, status

    def _ended(self, state: str, time: float, error: str | None) -> None:
        self.state, self.ended, self.error = state, time, error
        for activity in self.activities.values():
            if activity.state in _UNDER_WAY or (activity.state == "ready" and activity.attempts):
                activity.state = "interrupted"
                for attempt in activity.attempts:
                    if attempt.end is None:
                        attempt.state, attempt.end = "interrupted", time
            elif activity.state == "waiting" and state == "done":
                activity.state = "skipped"


def _time(seconds: Any) -> float:
    if not (isinstance(seconds, int | float) and abs(seconds) < 1e11):
        raise ValueError(f"the time {seconds!r:.40}")
    return float(seconds)
