"""An activity as the builder returns it: a stand-in for its value, and the place to attach handlers."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from synchro.core.errors import suggest
from synchro.flow import jobs
from synchro.flow.handlers import EVENTS, Handler, Step, chain
from synchro.flow.net import FlowError, Net
from synchro.flow.refs import (
    RESULT,
    SKIPPED,
    STAND_IN,
    Absent,
    Derived,
    Item,
    Ref,
    Scope,
    is_mark,
    leaves,
    output_file,
    plain,
    resolve,
    scan,
)
from synchro.flow.work import Work

if TYPE_CHECKING:
    from synchro.flow.builder import Flow

COMMON = ("name", "after", "when", "require", "ensure", "retries", "retry_delay", "pre", "post", "hints", "needs")
OF_PROCESS = (
    *("cwd", "private", "env", "stdin", "stdout", "stderr", "inputs", "outputs", "ranks", "cores", "slots"),
    *("timeout", "priority", "category", "here", "launcher"),
)
OF_JOB = ("memory", "gpus", "wall_time", "grace", "queue", "account", "reservation")

_WHOLE = ("a whole number, 1 or more", lambda value: type(value) is int and value > 0)
_SECONDS = ("a number of seconds", lambda value: isinstance(value, int | float) and 0 <= value < 1e11)
_FUNCTION = ("a function", callable)
_CONDITION = ("a condition such as `energy < 0` or `energy.apply(function)`", lambda value: not callable(value))
_MAPPING = ("a dict", lambda value: isinstance(value, Mapping))
_PATH = ("a path", lambda value: isinstance(value, str | os.PathLike))
_STEP = ("a command or a function", lambda value: callable(value) or (value and isinstance(value, str | list | tuple)))
_CHECKS: dict[str, tuple[str, Callable[[Any], object]]] = {
    **dict.fromkeys(("ranks", "cores", "slots", "width", "limit", "memory", "gpus", "workers", "times"), _WHOLE),
    **dict.fromkeys(("timeout", "retry_delay", "wall_time", "grace", "seconds"), _SECONDS),
    **dict.fromkeys(("ensure", "parse", "until"), _FUNCTION),
    **dict.fromkeys(("when", "require"), _CONDITION),
    **dict.fromkeys(("env", "inputs", "outputs", "hints", "keywords"), _MAPPING),
    **dict.fromkeys(("cwd", "stdin", "stdout", "stderr"), _PATH),
    **dict.fromkeys(("pre", "post"), _STEP),
    "retries": ("a whole number", lambda value: type(value) is int and value >= 0),
    "priority": ("a number", lambda value: isinstance(value, int | float)),
    "launcher": ("the name of one", lambda value: isinstance(value, str)),
    "category": (
        "a name, and how many may run at once",
        lambda value: isinstance(value, tuple | list) and len(value) == 2 and _WHOLE[1](value[1]),
    ),
}


def check_options(options: Mapping[str, Any], known: Iterable[str]) -> None:
    for key, value in options.items():
        if key not in known:
            raise FlowError(f'this kind of activity has no option "{key}"{suggest(key, known)}')
        if key in _CHECKS and value is not None and not isinstance(value, Ref) and not _CHECKS[key][1](value):
            raise FlowError(f"{key} is {value!r:.80}; give {_CHECKS[key][0]}")


class Now(NamedTuple):
    """A firing of one of an activity's transitions. `state` is its token."""

    scope: Scope
    state: dict[str, Any]
    activity: "Activity"

    def get(self, value: Any) -> Any:
        return resolve(value, self.scope)

    def option(self, key: str, default: Any = None) -> Any:
        value = self.state.get("options", {}).get(key, self.activity.options.get(key))
        if (value := self.get(value)) is None:
            return default
        check_options({key: value}, [key])  # a value of the run, or a handler, may have set it
        return value


Make = Callable[[Now], Work]


class Activity(Ref):
    """`make` gives its work, from `inputs`. `known` are the options that its kind takes."""

    def __init__(
        self, flow: "Flow", name: str, kind: str, make: Make | None, inputs: Any, options: Mapping[str, Any]
    ) -> None:
        self.flow, self.name, self.kind, self.make, self.inputs = flow, name, kind, make, inputs
        self.options = {key: scan(value) for key, value in options.items() if value is not None}
        self.number = next(flow.numbers)
        self.known: Sequence[str] = COMMON
        self.stem: str | None = None
        """What its name was made from, if it was given none."""
        self.hints: dict[str, Any] = {}
        self.handlers: list[Handler] = []
        self.inner: list[Flow] = []
        """The flows that its work opens."""
        self.compensations: dict[tuple[int, int], Flow] = {}
        """By the number of the handler and of the step."""
        self.choose: Make | None = None
        """A first step, whose value is kept in the state as "choice"."""
        self.repeat: Callable[[Now, Any], dict[str, Any] | None] | None = None
        """Given the work's value, the changes to the state with which it runs again."""
        self.expand: Callable[[], None] | None = None
        """Builds the inner flows that could not be built at once."""
        self.region: Sequence[Activity] = ()
        self.nets: dict[Flow, Net] = {}

    def __repr__(self) -> str:
        return f"{STAND_IN}the activity {self.name}>"

    def __fingerprint__(self) -> Sequence[Any]:
        return self.flow.depth, self.name

    def sources(self) -> Iterator[Ref]:
        """The stand-ins in its inputs and options."""
        for value in (self.inputs, *self.options.values()):
            yield from leaves(value)

    def uses(self) -> Iterator[Ref]:
        """Also those in its handlers, and inside the flows that it opens."""
        yield from self.sources()
        for handler in self.handlers:
            for step in handler.steps:
                if step.kind != "compensate":
                    for value in (step.value, *(step.options or {}).values()):
                        yield from leaves(value)
        for inner in (*self.inner, *self.compensations.values()):
            yield from leaves(inner.returns)
            for each in inner.activities.values():
                yield from each.uses()

    def was_done(self, scope: Scope) -> bool:
        return any(not is_mark(token, SKIPPED) for token in scope.of(self.flow).tokens(self.name + RESULT))

    def token(self, scope: Scope) -> Any:
        if not self.was_done(scope):
            raise Absent(self.name)
        return scope.of(self.flow).tokens(self.name + RESULT)[0]

    def resolve(self, scope: Scope) -> Any:
        return plain(self.token(scope), scope.binding.run_folder)

    @property
    def stdout(self) -> Ref:
        """The path of the file that has a command's standard output."""
        if self.kind != "command" or "parse" in self.options:
            raise FlowError(f'"{self.name}" has a value in place of standard output; pass on the activity itself')
        return _Stdout(Path, [self])

    def file(self, name: Any) -> Ref:
        """The path of a file in its working folder, once it is done."""
        return _File(Path, [self, self.options.get("cwd", "."), scan(name)])

    def on(
        self, event: str, *steps: Step, when: Callable[[dict[str, Any]], object] | None = None, times: int = 10
    ) -> Self:
        """Handles "failure", "timeout", "violation", or an event that a predicate throws, at most `times` times.

        The first handler of an event for which `when(context)` holds is the one that runs.
        """
        if not isinstance(event, str) or not self.make or self.kind == "cancel":
            raise FlowError('name the event of an activity that does work, as in solve.on("timeout", restart())')
        if event not in EVENTS and event.replace("-", "").isalpha():
            from difflib import get_close_matches

            if meant := get_close_matches(event.lower(), EVENTS, 1, 0.75):
                raise FlowError(f'there is no event "{event}"; write "{meant[0]}", or a name that is less like it')
        check_options({"times": times}, _CHECKS)
        if when is not None and not callable(when):
            raise FlowError("a handler's `when` is a function of the context")
        handler = Handler(event, chain(event, steps), when, times)
        for position, step in enumerate(handler.steps):
            if step.kind == "restart":
                fixed = {key: None if callable(value) else value for key, value in (step.options or {}).items()}
                check_options(fixed, [key for key in self.known if key not in (*COMMON, "parse", "until")])
            elif step.kind == "compensate":
                self.compensations[len(self.handlers), position] = self.flow.compensation(step)
        self.handlers.append(handler)
        return self


def check_visible(refs: Iterable[Ref], flow: "Flow") -> None:
    for ref in refs:
        if isinstance(ref, Activity | Item):
            around: Flow | None = flow
            while around and around is not ref.flow:
                around = around.outer
            if not around:
                raise FlowError(f"{ref!r} belongs to another flow; a body hands on values by returning them")


class _Stdout(Derived):
    def resolve(self, scope: Scope) -> Path:
        return output_file(self.operands[0].token(scope), scope.binding.run_folder)


class _File(Derived):
    def resolve(self, scope: Scope) -> Path:
        activity, cwd, name = self.operands
        activity.token(scope)
        folder = resolve(cwd, scope)
        if activity.options.get("private"):
            binding = scope.of(activity.flow)
            folder = binding.run_folder / jobs.private_folder(jobs.stem(binding.prefix + activity.name) + "@")
        return Path(os.path.abspath(os.path.join(folder, resolve(name, scope))))
