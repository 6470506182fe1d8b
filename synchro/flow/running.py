"""Starts, resumes and cancels runs: everything around the engine's loop."""

import contextlib
import os
import re
import time
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from synchro import launchers
from synchro.core.errors import SynchroError
from synchro.flow import changes, requests, winding
from synchro.flow.attempts import LOCAL, open_launcher
from synchro.flow.journal import NAME, Journal, engine_of, header_of, is_run, require_run
from synchro.flow.loading import Definition, load
from synchro.flow.mistakes import summary
from synchro.flow.net import FlowError, Net
from synchro.flow.policy import Policy
from synchro.flow.reader import Run
from synchro.flow.session import Result, Settings, has_needs, open_session
from synchro.flow.state import State
from synchro.launchers import Job, Launcher

__all__ = ["Result", "Settings", "cancel", "default_slots", "resume", "run"]

StrPath = str | os.PathLike[str]
BATCH_SLOTS = 100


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
    with open_session(Journal(path), State(path), definition, settings, policy) as session:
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
    cancelling: bool = False,
) -> Result:
    """`file` is the flow's, if it is no longer where the run knows it. With `cancelling` it is cancelled at once."""
    require_run(Path(folder))
    journal = Journal(path := Path(folder).resolve())
    try:
        encoded, batches = journal.read()
        if not encoded:
            raise FlowError(f"the run in {folder} ended before it began; start it again with `synchro flow run`")
        header = header_of(path, encoded)
        definition = definition or _load_again(header, path, file)
        if unknown := header["settings"].keys() - vars(Settings()):
            raise FlowError(f"{path / NAME} has the setting {unknown.pop()!r:.80}, which this synchro lacks")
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
            changes.check_names(header["unnamed"], changes.unnamed(definition.net))
            policy.check(definition.net)
        state = State(path)
        try:
            state.replay(batches)
        except Exception as error:  # unpickling runs the user's code
            raise FlowError(f"a value in {path / NAME} cannot be read: {summary(error)}") from None
        graph = None if changed else header["graph"]
        del batches, encoded, header
    except BaseException:
        journal.close()
        raise
    with open_session(journal, state, definition, settings, policy) as session:
        stepper = session.engine.stepper
        if torn := journal.mend():
            session.progress.say(
                f"the journal's last record is torn ({torn:,} bytes); going on from the one before", True
            )
        if cases := winding.unfinished(state):  # no other job can be left, and these must not run beside the flow
            winding.abandon(state, cases, _stop_jobs(Run(path)))
        session.prepare()
        if root := state.cases.get(0):
            changes.take_up(stepper, definition.net, bool(changed))
            if root.closed and (root.status or changed or state.records):
                stepper.retry(root)
            elif not root.closed and (changed or state.ending):
                changes.retry_failed(stepper, root)
            state.commit("outcome", None)
        else:
            stepper.open(definition.net)
        session.declare(definition, signatures, graph)
        if cancelling:
            session.engine.halt("cancelled")
        return session.run()


def cancel(folder: StrPath) -> str:
    """Returns the run's state, when no job is left. Without an engine, it stops the jobs itself."""
    require_run(path := Path(folder).resolve())
    with contextlib.suppress(requests.NoEngine):
        requests.ask(path, "halt")
    while engine_of(path):
        time.sleep(0.05)
    with contextlib.closing(Journal(path)) as journal:
        if not _stop_jobs(seen := Run(path)) and seen.ended is not None:
            return seen.state
        header, _ = journal.read()
        journal.mend()
        if journal.size:  # the engine's records stay as they are, so a resume collects what had ended by itself
            journal.write([["outcome", "cancelled"]], [["ended", "cancelled", time.time(), None]])
        journal.publish("cancelled")
    if not (header and header_of(journal.folder, header).get("on cancel")):
        return "cancelled"
    try:
        return resume(path, cancelling=True).state
    except SynchroError as error:
        raise FlowError(f"the run's jobs are stopped, but what follows a cancel cannot be run: {error}") from None


def _stop_jobs(seen: Run) -> list[tuple[str, str]]:
    """Those that a dead engine has left. Gives the activity and the folder of each."""
    left = [(name, each) for name, activity in seen.activities.items() for each in activity.attempts if not each.end]
    with contextlib.ExitStack() as stack:
        opened: dict[str, Launcher] = {}
        for _, attempt in left:
            if (name := attempt.launcher) not in opened:
                opened[name] = stack.enter_context(open_launcher(name, seen.path, seen.slots))
            opened[name].adopt(job := Job(["adopted"], seen.path / attempt.folder))
            opened[name].cancel(job)
        for launcher in opened.values():
            while launcher.jobs:
                launcher.wait()
    return [(name, attempt.folder) for name, attempt in left]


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
    nearby = Path(file or os.path.normpath(path / (header["file from run"] or "")))
    found = (nearby if file or os.path.isfile(nearby) else Path(header["file"])).absolute()
    if not os.path.isfile(found):
        raise FlowError(f"the flow's file {found} is gone; say where it is with --file")
    return load(found, header["arguments"], Path(os.path.normpath(found.parent / (header["folder from file"] or ""))))


def default_slots(launcher: str) -> int:
    if launcher == LOCAL:
        from synchro.launchers.mpiexec import cores

        return cores()
    size = re.search(r"[:,]\s*cores\s*=\s*([1-9][0-9]*)", launcher)
    return int(size[1]) if size else BATCH_SLOTS


def _policy(settings: Settings, net: Net) -> Policy:
    launcher = settings.launcher or LOCAL
    launchers.check(launcher)
    slots = settings.slots or default_slots(launcher)
    if not (settings.resources or settings.scheduler or settings.objective or has_needs(net)):
        return Policy(slots, launcher)
    from synchro.flow.planning.policy import planned

    return planned(replace(settings, slots=slots, launcher=launcher))
