"""Turns work into a launcher's job, and the end of that job into an outcome."""

import os
import re
import time
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from synchro.flow import calling
from synchro.flow.mistakes import summary
from synchro.flow.net import FlowError
from synchro.flow.work import Call, Command, Outcome, Process
from synchro.launchers import Ended, Job

ATTEMPTS, WORK = "attempts", "work"
_SAFE = re.compile(r"[\w+=,-][\w.+=,-]{0,99}", re.ASCII)
_MAX_LEVELS = 20


def stem(activity: str) -> str:
    """The folder of an attempt, without its number. It follows from the name alone, so that a job can be found
    again even if the record of its start is lost."""
    return "/".join([ATTEMPTS, *map(_safe, activity.split("/", _MAX_LEVELS))])


def _safe(name: str) -> str:
    if _SAFE.fullmatch(name):
        return name
    plain = re.sub(r"[^\w+=,-]+", "_", name, flags=re.ASCII)[-100:]
    return f"{plain}~{zlib.crc32(name.encode(errors='surrogatepass')):08x}"


def private_folder(attempt: str) -> str:
    return WORK + attempt.removeprefix(ATTEMPTS).rpartition("@")[0]


def set_aside(run_folder: Path, case: str) -> None:
    """Renames the private folders of the activities in a case."""
    if (folder := run_folder / private_folder(f"{stem(case)}@")).exists():
        try:
            folder.rename(f"{folder}@{time.time_ns()}")
        except OSError as error:
            raise FlowError(f"cannot rename {folder}, which another case needs: {error.strerror}") from None


def describe(work: Process, name: str, attempt: str, run: str, base: str, env: Mapping[str, str]) -> Job:
    """`attempt` is relative to the folder `run`, and the work's paths to `base`."""
    folder, cwd = f"{run}/{attempt}", os.path.join(base, work.cwd) if work.cwd else base
    more: dict[str, Any] = dict(work.options or {})
    if isinstance(work, Call):
        command, more["preload"] = calling.prepare(work, folder)
    else:
        assert isinstance(work, Command)
        command = list(work.argv)
    if work.private:
        os.makedirs(cwd := f"{run}/{private_folder(attempt)}", exist_ok=True)
        if "/" in command[0] and os.path.normpath(command[0]) not in (work.inputs or ()):
            command[0] = os.path.join(base, command[0])

    def outside(path: str) -> str:
        return path if "://" in path else os.path.join(base, path)

    if work.inputs:
        more["stage_in"] = [(outside(source), target) for target, source in work.inputs.items()]
    if work.outputs:
        more["stage_out"] = [(source, outside(target)) for source, target in work.outputs.items()]
    streams = (work.stdin, work.stdout, work.stderr)
    return Job(command, folder, cwd, *streams, {**env, **(work.env or {})}, work.ranks, work.cores, name=name, **more)


def outcome(ended: Ended, work: Process, attempt: str) -> Outcome:
    folder = str(ended.job.folder)
    if ended.state != "exited":
        return Outcome(ended.status, error=str(ended), event=ended.state, folder=attempt)
    if not ended.ok:
        log = os.path.join(ended.job.cwd or "", work.stderr) if work.stderr else f"{folder}/stderr"
        return Outcome(ended.status, error=f"{ended}{_last_words(log)}", folder=attempt)
    try:
        return Outcome(value=calling.result(folder) if isinstance(work, Call) else None, folder=attempt)
    except Exception as error:  # unpickling runs the user's code
        return Outcome(None, error=f"its result cannot be read: {summary(error)}", folder=attempt)


def _last_words(log: str) -> str:
    try:
        if not os.path.isfile(log):
            return ""
        with open(log, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - 4096))
            lines = file.read(4096).decode(errors="replace").strip().splitlines()
    except OSError:
        return ""
    return f": {lines[-1].strip()[:300]}" if lines else ""
