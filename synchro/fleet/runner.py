"""A program's side of a race: runs one simulation after another, in the same processes."""

import math
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from synchro.core.errors import Cancelled
from synchro.fleet.program import FleetError

if TYPE_CHECKING:
    from synchro.runtime.app import App

READY, PASSED, ENDED = "race.ready", "race.passed", "race.ended"
START, STOP, RETUNE = "race.start", "race.stop", "race.retune"


class Lane:
    """What a simulation is given."""

    def __init__(self, app: "App", first: bool, aligned: bool, order: tuple[int, Any, list[float]]) -> None:
        self.number, self.parameters, milestones = order
        """`parameters` changes if the hub retunes the simulation."""
        self.progress, self.score = 0.0, math.nan
        self._app, self._first, self._aligned = app, first, aligned
        self._ahead = deque(milestones)

    def report(self, progress: float, score: float) -> None:
        """Ends a step. Rank 0's values count. It is collective, unless the race was joined with `aligned=False`."""
        self.progress, self.score = values = float(progress), float(score)
        while self._first and self._ahead and progress >= self._ahead[0]:
            self._ahead.popleft()
            self._app.tell(PASSED, values)
        if self._aligned:
            self._app.safepoint()


def compete(app: "App", comm: Any, simulate: Callable[[Lane], Any], aligned: bool = True) -> None:
    """Collective, inside `main`. Calls `simulate(lane)` for each entry that the hub's race gives, until it is over.

    A stop or new parameters act inside `lane.report`, at the same call on every rank. With `aligned=False` they act
    at once, between any two lines, and `simulate` may communicate only under `app.shielded()`.
    """
    if app.hub is None:
        raise FleetError("compete() needs a hub with a Race; start this program from a Fleet, or set SYNCHRO_HUB")
    first, lane, retuned = comm.rank == 0, None, dict[int, Any]()

    @app.on(RETUNE, aligned)
    def retune(data: tuple[int, Any]) -> None:
        retuned[data[0]] = data[1]  # it may overtake the making of its lane
        if lane and lane.number == data[0]:
            lane.parameters = data[1]

    @app.cancellable(STOP, when=lambda number: lane and lane.number == number, aligned=aligned)
    def run(lane: Lane) -> Any:
        return simulate(lane)

    if first:
        app.tell(READY)
    while order := app.wait(START):
        with app.shielded():
            lane = Lane(app, first, aligned, order)
            lane.parameters = retuned.get(lane.number, lane.parameters)
            retuned.clear()
        try:
            whole, result = True, run(lane)
        except Cancelled as cancelled:
            if cancelled.signal != STOP:
                raise
            whole, result = False, None
        # A rank that was still in this entry would take the next one's stop for a stale one.
        if comm.size > 1:
            whole = all(comm.allgather(whole))
        if first:
            app.tell(ENDED, (whole, lane.progress, lane.score, result))
