"""The engine's hub, whose predicates see inside running activities and act on the flow."""

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from synchro.core.control import Control
from synchro.core.predicate import Predicate
from synchro.flow.loading import Watch
from synchro.flow.mistakes import summary
from synchro.flow.net import FlowError
from synchro.hub import Hub
from synchro.system.sources import as_sources, load

if TYPE_CHECKING:
    from synchro.flow.engine import Engine

HUB_FILE, RECORDINGS = "hub.json", "recordings"


class FlowControl:
    """A Control that can also act on activities. Each `to` is an activity, a name, a region, or several of those."""

    def __init__(self, control: Control, steering: "Steering") -> None:
        self._control, self._steering = control, steering
        self._standing: set[tuple[str, str]] = set()
        self._thrown: set[tuple[str, str]] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._control, name)

    def open(self, to: Any, data: Any = None) -> None:
        """Opens a gate, whose value `data` becomes; or lets an activity start that was blocked."""
        for name in self._names("open", to):
            self._steering.engine.order(name, "open", data)

    def block(self, to: Any) -> None:
        """Keeps an activity from starting until it is opened. It is skipped once nothing is left that could."""
        for name in self._names("block", to):
            self._steering.engine.order(name, "block")

    def cancel(self, to: Any) -> None:
        """Stops an activity, or keeps it from ever starting. What waits for it is skipped."""
        for name in self._names("cancel", to):
            self._steering.engine.order(name, "cancel")

    def throw(self, event: str, to: Any, data: Any = None) -> None:
        """Runs the activity's handler of the event; without one, it fails. A condition that stays true throws once."""
        for name in self._names(event, to):
            if name in self._steering.stale:
                continue
            if (name, event) in self._standing or self._steering.engine.throw(name, event, data):
                self._thrown.add((name, event))

    def _names(self, act: str, to: Any) -> list[str]:
        several = isinstance(to, Iterable) and not isinstance(to, str) and not hasattr(to, "flow")
        given = [str(getattr(each, "name", each)) for each in (to if several else [to])]
        if given:
            self._control.signal(act, to=())  # it reaches nobody, but counts for `once`
        return [name for each in given for name in self._steering.regions.get(each, [each])]

    def _call(self, predicate: Predicate, state: Any) -> None:
        try:
            predicate.function(state, self)  # type: ignore[arg-type]
        except Exception as error:
            raise FlowError(
                f"the predicate {predicate.name} failed: {summary(error)}. Jobs that have started run on; "
                "mend it, and resume the run, or cancel it"
            ) from None
        self._standing, self._thrown = self._thrown, set()


class Steering:
    def __init__(self, engine: "Engine", watch: Watch, bind: str, advertise: str | None) -> None:
        self.engine, self.regions = engine, watch.regions
        self.stale: set[str] = set()
        """Members whose row in the states is still that of an attempt which has ended."""
        folder = engine.journal.folder
        try:
            predicates = [self._steered(each) for each in load(as_sources(watch.predicates))]
            self.hub = Hub(
                watch.state,
                predicates,
                watch.regions,
                file=folder / HUB_FILE,
                bind=bind,
                advertise=advertise,
                record=folder / RECORDINGS,
            )
        except (OSError, TypeError, ValueError) as error:
            raise FlowError(f"the flow's state or predicates cannot be used: {error}") from None
        self.hub.on_status(self._status_changed)

    def _status_changed(self, name: str, status: str) -> None:
        if status == "running":
            self.stale.discard(name)

    def _steered(self, predicate: Predicate) -> Predicate:
        controls: dict[Control, FlowControl] = {}

        @functools.wraps(predicate.function)
        def function(state: Any, control: Control) -> None:
            if control not in controls:
                controls[control] = FlowControl(control, self)
            controls[control]._call(predicate, state)

        return replace(predicate, function=function)

    def environment(self, activity: str) -> dict[str, str]:
        return {"SYNCHRO_HUB": str(self.hub.file), "SYNCHRO_NAME": activity}

    def ended(self, activity: str, ending: str) -> None:
        if (status := self.hub.status.get(activity, "expected")) != "expected":
            self.stale.add(activity)
        if status == "running":
            self.hub.give_up(activity, ending={"done": "finished", "checkpointed": ending}.get(ending, "failed"))
