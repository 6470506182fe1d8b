"""Starts, resumes and cancels runs: everything around the engine's loop."""

import contextlib
import os
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import count
from pathlib import Path
from typing import Any

from synchro import launchers
from synchro.core.errors import SynchroError, suggest
from synchro.flow import changes, requests
from synchro.flow.attempts import LOCAL, open_launcher
from synchro.flow.engine import Engine
from synchro.flow.graph import activities
from synchro.flow.jobs import explain
from synchro.flow.journal import NAME, SNAPSHOT, Journal, engine_of, is_run, require_run
from synchro.flow.loading import Definition, load
from synchro.flow.net import FlowError, Net
from synchro.flow.policy import Policy
from synchro.flow.progress import Progress
from synchro.flow.state import State
from synchro.launchers import Job, Launcher
from synchro.runtime.failure import INTERRUPTED
from synchro.storage import decode

StrPath = str | os.PathLike[str]
BATCH_SLOTS = 100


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


def run(
    definition: Definition,
    folder: StrPath | None = None,
    settings: Settings | None = None,
    policy: Policy | None = None,
) -> Result:
    """By default in a new folder NAME.run, below the working folder."""
    settings = settings or Settings()
    policy = policy or _policy(settings, definition.net)
    policy.check(definition.net)
    path = _new_folder(folder, definition)
    with _session(Journal(path), State(path), definition, settings, policy) as session:
        if session.engine.journal.read()[0]:  # another engine has come and gone since the look at the folder
            raise _used(path)
        session.engine.journal.mend()
        try:
            session.prepare()
            session.declare(definition, changes.signatures(definition.net, definition.folder))
        except SynchroError:
            session.discard()
            raise
        session.engine.stepper.open(definition.net)
        return session.run()


def resume(
    folder: StrPath,
    definition: Definition | None = None,
    settings: Settings | None = None,
    policy: Policy | None = None,
    accept_changes: bool = False,
    file: StrPath | None = None,
) -> Result:
    """`file` is the flow's, if it is no longer where the run knows it."""
    require_run(Path(folder))
    journal = Journal(path := Path(folder).resolve())
    try:
        headers, batches = journal.read()
        if not headers:
            raise FlowError(f"the run in {folder} ended before it began; start it again with `synchro flow run`")
        header = decode(headers[-1])
        definition = definition or _load_again(header, path, file)
        settings = Settings(**header["settings"] | (settings.given() if settings else {}))
        signatures = changes.signatures(definition.net, definition.folder)
        changed = changes.differences(header["signatures"], signatures)
        if changed and not accept_changes:
            raise FlowError(
                f"the flow is not the one that this run began with: {changed}. Nothing was run. Undo the change, or "
                "give --accept-changes to keep the results so far and run the rest by the new definition"
            )
        policy = policy or _policy(settings, definition.net)
        if changed:
            policy.check(definition.net)
        state = State(path)
        try:
            state.replay(batches)
        except Exception as error:  # unpickling runs the user's code
            raise FlowError(f"a value in {path / NAME} cannot be read: {explain(error)}") from None
        del batches
    except BaseException:
        journal.close()
        raise
    with _session(journal, state, definition, settings, policy) as session:
        stepper = session.engine.stepper
        if torn := journal.mend():
            session.progress.say(f"the journal's last record is torn ({torn:,} bytes); going on from the one before")
        session.prepare()
        if root := state.cases.get(0):
            changes.take_up(stepper, definition.net, bool(changed))
            if root.closed and (root.status or changed):
                stepper.retry(root)
            elif not root.closed and (changed or state.ending):
                changes.retry_failed(stepper, root)
            state.commit("outcome", None)
        else:
            stepper.open(definition.net)
        session.declare(definition, signatures)
        return session.run()


def cancel(folder: StrPath) -> str:
    """Returns the run's state, when no job is left. Without an engine, it stops the jobs itself."""
    from synchro.flow.reader import Run

    require_run(path := Path(folder).resolve())
    with contextlib.suppress(requests.NoEngine):
        requests.ask(path, "halt")
    while engine_of(path):
        time.sleep(0.05)
    with contextlib.closing(Journal(path)) as journal, contextlib.ExitStack() as stack:
        seen, opened = Run(path), dict[str, Launcher]()
        left = [each for activity in seen.activities.values() for each in activity.attempts if each.end is None]
        if seen.ended is not None and not left:
            return seen.state
        for attempt in left:
            if (name := attempt.launcher) not in opened:
                opened[name] = stack.enter_context(open_launcher(name, path, seen.slots))
            opened[name].adopt(job := Job(["adopted"], path / attempt.folder))
            opened[name].cancel(job)
        for launcher in opened.values():
            while launcher.jobs:
                launcher.wait()
        journal.read()
        journal.mend()
        if journal.size:  # the engine's records stay as they are, so a resume collects what had ended by itself
            journal.write([["outcome", "cancelled"]], [["ended", "cancelled", time.time(), None]])
        journal.publish("cancelled")
        return "cancelled"


def _used(path: Path) -> FlowError:
    return FlowError(f"{path} holds a run already; go on with `synchro flow resume {path}`, or choose another folder")


def _new_folder(folder: StrPath | None, definition: Definition) -> Path:
    stem = definition.file.stem if definition.file else "flow"
    try:
        for number in () if folder is not None else count(1):
            with contextlib.suppress(FileExistsError):
                (path := Path(f"{stem}.run" + f"-{number}" * (number > 1))).mkdir()
                return path.resolve()
        (path := Path(folder or ".").resolve()).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FlowError(f"cannot make the folder {error.filename}: {error.strerror}") from None
    if (path / "attempts").exists():  # its jobs would pass for this run's
        raise _used(path) if is_run(path) else FlowError(f"{path} holds the attempts of another run; choose another")
    return path


def _load_again(header: dict[str, Any], path: Path, file: StrPath | None) -> Definition:
    if not (file or header["file"]):
        raise FlowError("this flow was not defined in a file; build it again, and call flow.resume(folder)")
    nearby = Path(file or os.path.normpath(path / header["file from run"]))
    found = (nearby if file or nearby.is_file() else Path(header["file"])).absolute()
    if not found.is_file():
        raise FlowError(f"the flow's file {found} is gone; say where it is with --file")
    return load(found, header["arguments"], Path(os.path.normpath(found.parent / header["folder from file"])))


def default_slots(launcher: str) -> int:
    if launcher == LOCAL:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    size = re.search(r"[:,]\s*cores\s*=\s*([1-9][0-9]*)", launcher)
    return int(size[1]) if size else BATCH_SLOTS


def _policy(settings: Settings, net: Net) -> Policy:
    launcher = settings.launcher or LOCAL
    launchers.check(launcher)
    slots = settings.slots or default_slots(launcher)
    if not (settings.resources or settings.scheduler or settings.objective or _has_needs(net)):
        return Policy(slots, launcher)
    from synchro.flow.planning.policy import planned

    return planned(replace(settings, slots=slots, launcher=launcher))


def _has_needs(net: Net) -> bool:
    return any(
        (each.hints and each.hints.keys() & {"needs", "operation"}) or any(map(_has_needs, each.nets))
        for each in net.transitions.values()
    )


class _Session:
    """One engine's time on a run."""

    def __init__(self, journal: Journal, state: State, definition: Definition, settings: Settings, policy: Policy):
        self.progress = Progress(Path(os.path.relpath(journal.folder)), settings.quiet)
        self.engine = Engine(journal, state, policy, definition.folder, self.progress)
        self.engine.update = self._update
        self.closing = contextlib.ExitStack()
        self._definition, self._settings, self._cwd = definition, settings, os.getcwd()
        self._signatures: dict[str, str] = {}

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

    def declare(self, definition: Definition, signatures: dict[str, str]) -> None:
        engine, file = self.engine, definition.file
        engine.graph = {name: node.after for name, node in activities(definition.net).items()}
        self._definition, self._signatures = definition, signatures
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
            "graph": engine.graph,
        }
        engine.journal.write_header(header)

    def _update(self) -> str:
        engine, old = self.engine, self._definition
        if not old.file:
            raise FlowError("this flow was not defined in a file, so there is nothing to load again")
        new = load(old.file, old.arguments, old.folder)
        if new.watch and not engine.steering:
            raise FlowError("a run that began without predicates cannot be given any; cancel it, and resume it")
        changed = changes.differences(self._signatures, signatures := changes.signatures(new.net, new.folder))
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
        cause = f": {root.error}" if root.error and not progress.errors else ""
        onward = f"its logs are in {shown}" if ending == "done" else f"go on with `synchro flow resume {shown}`"
        counts = f" ({progress.summary})" if progress.summary else ""
        verb = {"done": "is", "failed": "has"}.get(ending, "was")
        progress.say(f"the flow {verb} {ending}{counts}{cause}; {onward}")
        status = root.status if root.closed else INTERRUPTED
        return Result(ending, status, folder, root.error, progress.errors, root.marking, self._definition.folder)


@contextlib.contextmanager
def _session(
    journal: Journal, state: State, definition: Definition, settings: Settings, policy: Policy
) -> Iterator[_Session]:
    session = _Session(journal, state, definition, settings, policy)
    with contextlib.ExitStack() as stack:
        stack.callback(journal.close)
        stack.callback(session.engine.attempts.close)
        stack.callback(policy.close)
        with session.closing:
            yield session
