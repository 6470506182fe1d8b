"""A program's side of a race: runs one simulation after another, in the same processes."""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from synchro.core.errors import Cancelled
from synchro.fleet.program import FleetError

if TYPE_CHECKING:
    from synchro.runtime.app import App

# Every message and signal starts with the id of its race, since a hub that is started again has another.
READY, PASSED, ENDED = "race", "race.passed", "race.ended"
CALL, START, OVER = "call", "start", "over"
ORDER, STOP, RETUNE = "race.order", "race.stop", "race.retune"


class Lane:
    """What a simulation is given."""

    def __init__(self, app: "App", first: bool, aligned: bool, race: str, order: list[Any]) -> None:
        self.number, self.parameters, milestones = order
        """`parameters` changes if the hub retunes the simulation."""
        self.progress, self.score = 0.0, math.nan
        self._app, self._first, self._aligned, self._race = app, first, aligned, race
        self._ahead = deque(milestones)

    def report(self, progress: float, score: float) -> None:
        """Ends a step. Rank 0's values count. It is collective, unless the race was joined with `aligned=False`."""
        self.progress, self.score = float(progress), float(score)
        while self._first and self._ahead and progress >= self._ahead[0]:
            self._ahead.popleft()
            self._app.tell(PASSED, (self._race, self.progress, self.score))
        if self._aligned:
            self._app.safepoint()


def compete(app: "App", comm: Any, simulate: Callable[[Lane], Any], aligned: bool = True) -> None:
    """Collective, inside `main`. Calls `simulate(lane)` for each entry that the hub's race gives, until it is over.

    A stop or new parameters act inside `lane.report`, at the same call on every rank. With `aligned=False` they act
    at once, between any two lines, and `simulate` may communicate only under `app.shielded()`.
    """
    if app.hub is None:
        raise FleetError("compete() needs a hub with a Race; start this program from a Fleet, or set SYNCHRO_HUB")
    if not (race := app.hub.services.get(READY)):
        raise FleetError("compete() needs a hub with a Race, and this one has none; make it before the programs start")
    first, retuned = comm.rank == 0, dict[tuple[str, int], Any]()
    lane: Lane | None = None

    @app.on(RETUNE, aligned)
    def retune(data: tuple[str, int, Any]) -> None:
        retuned[data[:2]] = data[2]  # it may overtake the making of its lane
        if lane and (race, lane.number) == data[:2]:
            lane.parameters = data[2]

    def is_meant(stop: tuple[str, int | None]) -> bool:
        """A stop with no number is for whatever an earlier race began."""
        return stop[0] != race if stop[1] is None else lane is not None and stop == (race, lane.number)

    @app.cancellable(STOP, when=is_meant, aligned=aligned)
    def run(lane: Lane) -> Any:
        return simulate(lane)

    if first:
        app.tell(READY, (race,))
    while True:
        race, kind, *order = app.wait(ORDER)
        if kind == OVER:
            return
        if kind == START:
            with app.shielded():
                lane = Lane(app, first, aligned, race, order)
                lane.parameters = retuned.get((race, lane.number), lane.parameters)
                retuned.clear()
            whole, result = _outcome(comm, partial(run, lane))
            if first:
                app.tell(ENDED, (race, whole, lane.progress, lane.score, result))
        elif first:
            app.tell(READY, (race,))


def _outcome(comm: Any, run: Callable[[], Any]) -> tuple[bool, Any]:
    """Whether the simulation ran to its end on every rank, and what it returned on this one."""
    try:
        whole, result = True, run()
    except Cancelled as cancelled:
        if cancelled.signal != STOP:
            raise
        whole, result = False, None
    # A rank that was still in this entry would take the next one's stop for a stale one.
    return all(comm.allgather(whole)) if comm.size > 1 else whole, result
