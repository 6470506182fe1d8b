"""One engine's time on a run: its settings, what it sets up and declares, and its result."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from synchro.core.errors import suggest
from synchro.flow import changes
from synchro.flow.attempts import LOCAL
from synchro.flow.engine import Engine
from synchro.flow.graph import activities
from synchro.flow.journal import NAME, SNAPSHOT, Journal
from synchro.flow.loading import Definition, load
from synchro.flow.net import FlowError, Net
from synchro.flow.policy import Policy
from synchro.flow.progress import Progress
from synchro.flow.state import State
from synchro.system.failure import INTERRUPTED


@dataclass
class Settings:
    """A resume keeps the run's own setting wherever it is given None.

    slots      cores in use at once; by default those of this host, or 100 with another launcher
    launcher   "local", "slurm", "pilot", ...
    resources, scheduler, objective   for planning
    bind, advertise                   the addresses of the hub
    """

    slots: int | None = None
    launcher: str | None = None
    resources: Any = None
    scheduler: Any = None
    objective: Any = None
    bind: str | None = None
    advertise: str | None = None
    quiet: bool = False

    def __post_init__(self) -> None:
        if self.slots is not None and (type(self.slots) is not int or self.slots < 1):
            raise FlowError(f"slots is {self.slots!r}; give a whole number, 1 or more")
        for name in ("launcher", "scheduler", "bind", "advertise"):
            if not (isinstance(value := getattr(self, name), str | None) or (name == "scheduler" and callable(value))):
                raise FlowError(f"{name} is {value!r:.80}; give a string")
        if self.resources is not None:
            text = str(self.resources)
            self.resources = text if text.isdecimal() else os.path.abspath(text)

    def given(self) -> dict[str, Any]:
        return {each.name: value for each in fields(self) if (value := getattr(self, each.name)) is not None}


@dataclass
class Result:
    """`result[activity]` is the value of an activity of the outermost flow; None if it was skipped."""

    state: str
    status: int
    folder: Path
    error: str | None
    errors: dict[str, str]
    """By activity, for those that failed since the start or the resume."""
    marking: Mapping[str, list[Any]] = field(repr=False)
    base: Path = field(repr=False)

    @property
    def ok(self) -> bool:
        return self.state == "done"

    def __getitem__(self, activity: Any) -> Any:
        from synchro.flow.refs import RESULT, plain

        name = getattr(activity, "name", activity)
        if not (tokens := self.marking.get(name + RESULT)):
            known = [place.removesuffix(RESULT) for place in self.marking if place.endswith(RESULT)]
            raise FlowError(f'the run has no result of "{name}"{suggest(name, known)}')
        return plain(tokens[0], self.folder, self.base)


def has_needs(net: Net) -> bool:
    return any(
        (each.hints and each.hints.keys() & {"needs", "operation"}) or any(map(has_needs, each.nets))
        for each in net.transitions.values()
    )


class Session:
    def __init__(self, journal: Journal, state: State, definition: Definition, settings: Settings, policy: Policy):
        self.progress = Progress(Path(os.path.relpath(journal.folder)), settings.quiet)
        self.engine = Engine(journal, state, policy, definition.folder, self.progress)
        self.engine.update = self._update
        self.closing = contextlib.ExitStack()
        self._definition, self._settings, self._cwd = definition, settings, os.getcwd()
        self._signatures: dict[str, str] = {}
        self._unnamed: dict[str, list[str]] = {}

    def prepare(self) -> None:
        engine, settings = self.engine, self._settings
        engine.journal.publish("running")
        engine.attempts.launcher(settings.launcher or LOCAL)  # it gets ready meanwhile, or is refused
        self.closing.enter_context(contextlib.chdir(self._definition.folder))
        engine.policy.begin(self._definition.net, engine.journal.folder)
        if watch := self._definition.watch:
            from synchro.flow.steering import Steering

            bind = settings.bind or ("0.0.0.0" if engine.policy.far or settings.advertise else "127.0.0.1")
            advertise = settings.advertise or (os.uname().nodename if bind == "0.0.0.0" else None)
            steering = Steering(engine, watch, bind, advertise)
            self.closing.enter_context(steering.hub)
            engine.steer_by(steering)

    def discard(self) -> None:
        """Of a run that never began."""
        for name in (NAME, SNAPSHOT):
            (self.engine.journal.folder / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self.engine.journal.folder.rmdir()

    def declare(
        self, definition: Definition, signatures: dict[str, str], graph: dict[str, list[str]] | None = None
    ) -> None:
        """`graph` is that of an earlier header, if the flow has not changed."""
        engine, file = self.engine, definition.file
        engine.graph = graph or {name: node.after for name, node in activities(definition.net).items()}
        self._definition, self._signatures = definition, signatures
        self._unnamed = changes.unnamed(definition.net)
        kept = {name: value for name, value in self._settings.given().items() if not callable(value)}
        header = {
            "name": definition.net.name,
            "time": time.time(),
            "file": file and str(file),
            "file from run": file and os.path.relpath(file, engine.journal.folder),
            "folder from file": file and os.path.relpath(definition.folder, file.parent),
            "arguments": list(definition.arguments),
            "settings": kept | {"quiet": False},
            "slots": engine.policy.slots,
            "signatures": self._signatures,
            "unnamed": self._unnamed,
            "graph": engine.graph,
            "on cancel": bool(definition.net.on_cancel),
        }
        engine.journal.write_header(header)

    def _update(self) -> str:
        engine, old = self.engine, self._definition
        if not old.file:
            raise FlowError("this flow was not defined in a file, so there is nothing to load again")
        new = load(old.file, old.arguments, old.folder)
        if new.watch and not engine.steering:
            raise FlowError("a run that began without predicates cannot be given any; cancel it, and resume it")
        if type(engine.policy) is Policy and has_needs(new.net):
            raise FlowError("a run that began without a plan cannot be given needs; cancel it, and resume it")
        changed = changes.differences(self._signatures, signatures := changes.signatures(new.net, new.folder))
        changes.check_names(self._unnamed, changes.unnamed(new.net))
        engine.policy.check(new.net)
        changes.take_up(engine.stepper, new.net, changed=True)
        if changed:
            changes.retry_failed(engine.stepper, engine.state.cases[0])
        engine.policy.begin(new.net, engine.journal.folder)
        self.declare(new, signatures)
        self.progress.say(f"the flow was updated: {changed or 'nothing has changed'}")
        return changed

    def run(self) -> Result:
        engine, progress = self.engine, self.progress
        ending, root, folder = engine.run(), engine.state.cases[0], engine.journal.folder
        shown = os.path.relpath(folder, self._cwd)
        cause = f": {root.error}" if root.error and (self._settings.quiet or not progress.errors) else ""
        onward = f"its logs are in {shown}" if ending == "done" else f"go on with `synchro flow resume {shown}`"
        counts = f" ({progress.summary})" if progress.summary else ""
        verb = {"done": "is", "failed": "has"}.get(ending, "was")
        progress.say(f"the flow {verb} {ending}{counts}{cause}; {onward}", always=ending != "done")
        status = root.status if root.closed else INTERRUPTED
        return Result(ending, status, folder, root.error, progress.errors, root.marking, self._definition.folder)


@contextlib.contextmanager
def open_session(
    journal: Journal, state: State, definition: Definition, settings: Settings, policy: Policy
) -> Iterator[Session]:
    session = Session(journal, state, definition, settings, policy)
    with contextlib.ExitStack() as stack:
        stack.callback(journal.close)
        stack.callback(session.engine.attempts.close)
        stack.callback(policy.close)
        with session.closing:
            yield session
