"""The coloured Petri net that every flow becomes. It is data; `case.py` has the rules by which it fires."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from synchro.core.errors import SynchroError

if TYPE_CHECKING:
    from synchro.flow.work import Outcome, Work

DONE = "done"
FAILED = "failed"

Route = tuple[str, Any]
"""The label of the route that a firing takes, and the value of its new tokens."""


class FlowError(SynchroError):
    """A flow or a run cannot be used. The message is meant for the user as it is."""


class Binding(Protocol):
    """What the functions of a transition may look at."""

    @property
    def taken(self) -> Sequence[Any]:
        """The values of the tokens that this firing took, in the order of `takes`."""

    @property
    def parameters(self) -> Any:
        """The item of `Cases` that this case was opened for; None in the outermost one."""

    @property
    def outer(self) -> "Binding | None":
        """The firing that opened this case."""

    @property
    def run_folder(self) -> Path: ...

    @property
    def started(self) -> bool:
        """Whether the work of this firing has been started, perhaps by an earlier engine."""

    @property
    def prefix(self) -> str:
        """What the full names of the activities of this case start with, such as "relax/3/"."""

    def tokens(self, place: str) -> Sequence[Any]:
        """The values in a place of this case, oldest first."""


def by_success(_: Binding, outcome: "Outcome") -> Route:
    return (DONE, outcome.value) if outcome.ok else (FAILED, None)


@dataclass(slots=True, eq=False)
class Transition:
    """Takes tokens, does some work, and gives tokens along one of its routes. It fires once at a time in a case.

    takes     places that lose their oldest token; name one twice for a weight of two
    routes    the alternatives: for each label, the places that get a token
    action    the work, or a function of the binding that returns it; None for none. After a crash the function
              is called again for a firing that had not ended. If it raises, the firing ends with that error
    route     gives the label and the value of the new tokens, which the codec must be able to carry.
              A label that is not in `routes`, or an exception, fails the case
    reads     places that must hold a token, and keep it
    unless    places that must be empty
    resets    places that are emptied when the firing ends, just before it gives its tokens
    cancels   transitions whose work is stopped before this one's begins. Each ends along its own route with a
              cancelled outcome, and none of them fires until this firing has ended
    last      fires only when nothing else in its case is running or enabled
    events    for each event that can befall the running work, such as "timeout", the place that gets
              {"event": name, "data": data}. The work goes on. Any other event stops it, as a failure
    activity  the name under which users see the work; by default the transition's. Several may share one
    signature changes whenever the meaning of the functions above does; a resume compares it
    nets      the sub-nets that the action may open, as far as they are known beforehand
    hints     what has no bearing on the firing: "needs", "seconds", "kind", ...
    """

    name: str
    takes: Sequence[str] = ()
    routes: Mapping[str, Sequence[str]] = field(default_factory=lambda: {DONE: ()})
    action: "Work | Callable[[Binding], Work | None] | None" = None
    route: Callable[[Binding, "Outcome"], Route] = by_success
    reads: Sequence[str] = ()
    unless: Sequence[str] = ()
    resets: Sequence[str] = ()
    cancels: Sequence[str] = ()
    last: bool = False
    events: Mapping[str, str] | None = None
    activity: str | None = None
    signature: str = ""
    nets: Sequence["Net"] = ()
    hints: Mapping[str, Any] | None = None


@dataclass(eq=False)
class Net:
    """A case of a net ends when nothing in it is running or enabled.

    places    each place with the values of its initial tokens; those that only transitions name start empty
    failures  a token in one of these places makes the case a failed one. A resume moves it to the place given
    rearm     places that a resume of a failed run sets back to their initial tokens
    ends      places in which a token may rest when all has gone well
    result    the value of a case that has succeeded
    verdict   the exit status of a case that has ended, in place of 1 for a failed one and 0 for any other
    on_cancel gives a net to run once the run is cancelled and its jobs have ended, or None. Its case is apart from
              this one, which a resume finds as it was
    """

    name: str = "flow"
    places: dict[str, Sequence[Any]] = field(default_factory=dict)
    transitions: dict[str, Transition] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    rearm: list[str] = field(default_factory=list)
    ends: set[str] = field(default_factory=set)
    result: Callable[[Binding], Any] | None = None
    verdict: Callable[[Binding], int] | None = None
    on_cancel: Callable[[Binding], "Net | None"] | None = None

    def add(self, transition: Transition) -> Transition:
        if transition.name in self.transitions:
            raise FlowError(f'the net "{self.name}" already has a transition "{transition.name}"')
        self.transitions[transition.name] = transition
        for places in (
            transition.takes,
            transition.reads,
            transition.unless,
            transition.resets,
            *transition.routes.values(),
            (transition.events or {}).values(),
        ):
            for place in places:
                self.places.setdefault(place, ())
        return transition
