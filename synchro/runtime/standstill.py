"""Finds out that every rank is waiting for another, or for a signal that will not come."""

import sys
import threading
from types import FrameType

from synchro.core.errors import SynchroError, listed
from synchro.core.events import SECOND
from synchro.runtime import frames
from synchro.runtime.strays import stray_call

QUIET = 5 * SECOND
LONGEST = 300 * SECOND
MUTE = 80 * SECOND
"""The pause after the fourth question in a row."""
_WAITS = ("wait_until", "call", "safepoint", "_leave")
"""The functions of the runtime in which the main thread can wait for others."""
ADVICE = "COMM_WORLD, and what is made from it, also holds the synchronizer: use the `comm` that main is given"


class Whereabouts:
    """On a worker, in either thread."""

    def __init__(self) -> None:
        self._last: FrameType | None = None
        self._last_stray = ""

    def __call__(self) -> tuple[str | None, bool]:
        """What the main thread waits for, if it has not moved since the last question; and whether on COMM_WORLD."""
        frame: FrameType | None = sys._current_frames()[threading.main_thread().ident or 0]
        if stray := frame and not frames.is_ours(frame) and stray_call(frame):
            if stray.hopeless:
                raise SynchroError(f"it would wait for ever {stray.where}. {ADVICE}")
            same, self._last, self._last_stray = stray.where == self._last_stray, None, stray.where
            return stray.where if same else None, True
        self._last_stray = ""
        return self._our_wait(frame), False

    def _our_wait(self, frame: FrameType | None) -> str | None:
        while frame and frames.is_ours(frame) and frame.f_code.co_name not in _WAITS:
            frame = frame.f_back
        frame, last = frame if frames.is_ours(frame) else None, self._last
        self._last = frame
        if frame is None or frame is not last or frame.f_locals.get("timeout") is not None:
            return None
        match frame.f_code.co_name:
            case "wait_until":
                return f"for {frame.f_locals['what']}"
            case "call":
                return f"in comm.{frame.f_locals['name']}()"
            case "safepoint":
                return "at a safepoint"
        return "for the end of the run"


class Standstill:
    """On the synchronizer. It asks ever less often while the ranks say nothing, since they may just be computing."""

    def __init__(self, workers: int, time: int) -> None:
        self._workers = workers
        self._answers: dict[int, str | None] = {}
        self.strayed = False
        """Whether any of the answers is a call on COMM_WORLD."""
        self._pause = QUIET
        self.due = time + QUIET

    @property
    def muteness(self) -> str | None:
        """What to say if no rank has answered for long."""
        if self._answers or self._pause < MUTE:
            return None
        return f"all ranks have long been in native code that lets no thread run. If that is MPI: {ADVICE}"

    def heard(self, time: int) -> None:
        self.due, self._pause = time + QUIET, QUIET

    def ask(self, time: int, longest: int = LONGEST) -> None:
        self._answers.clear()
        self.strayed = False
        self.due = time + min(self._pause, longest)
        self._pause = min(2 * self._pause, LONGEST)

    def answer(self, rank: int, waiting: str | None, stray: bool) -> str | None:
        """Once all have answered, and all are waiting: for what."""
        answers = self._answers
        answers[rank] = waiting
        self.strayed |= stray
        if len(answers) < self._workers or not all(answers.values()):
            return None
        groups: dict[str | None, list[int]] = {}
        for each in sorted(answers):
            groups.setdefault(answers[each], []).append(each)
        waits = "; ".join(f"{listed(ranks)} {what}" for what, ranks in groups.items())
        return f"every rank is waiting: {waits}" + f". {ADVICE}" * self.strayed
