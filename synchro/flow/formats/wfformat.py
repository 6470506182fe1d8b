"""Reads the WfFormat traces of WfCommons, schema versions 1.0 to 1.5."""

import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from synchro.core.errors import suggest
from synchro.flow.formats.source import Where, contents, quoted
from synchro.flow.formats.tasks import Task, TaskGraph, ordered

_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "text"}


class _Record:
    """A JSON object, whose members are checked as they are taken."""

    def __init__(self, value: Any, title: str, where: Where) -> None:
        if not isinstance(value, dict):
            raise where.error(f"{title} must be an object, not {quoted(value)}")
        self.members, self.title, self.where = value, title, where

    def get(self, key: str, kind: type, default: Any = None) -> Any:
        """Without a default, the member is required."""
        value = self.members.get(key)
        if value is None and default is None:
            raise self.where.error(f'{self.title} has no "{key}"')
        if value is not None and not isinstance(value, kind):
            raise self.where.error(f'"{key}" of {self.title} must be {_KINDS[kind]}, not {quoted(value)}')
        return default if value is None else value

    def record(self, key: str, default: Any = None) -> "_Record":
        return _Record(self.get(key, dict, default), f'"{key}" of {self.title}', self.where)

    def records(self, key: str, noun: str, name: str, default: Any = None) -> Iterator[tuple[str, "_Record"]]:
        """The objects of a list, each with its member `name`."""
        for number, value in enumerate(self.get(key, list, default), 1):
            record = _Record(value, f"{noun} {number} of {self.title}", self.where)
            text = record.get(name, str)
            record.title = f"{noun} {quoted(text)}"
            yield text, record

    def names(self, key: str) -> list[str]:
        names: list[str] = self.get(key, list, [])
        if not all(isinstance(name, str) for name in names):
            raise self.where.error(f'"{key}" of {self.title} must be a list of names')
        return names

    def amount(self, *keys: str) -> float | None:
        """The first of `keys` that is there: later versions added the unit to the name."""
        for key in keys:
            if (value := self.members.get(key)) is not None:
                if type(value) not in (int, float) or not 0 <= value < 1e30:
                    raise self.where.error(f'"{key}" of {self.title} must be a number, 0 or more, not {quoted(value)}')
                return float(value)
        return None


def read(path: str | os.PathLike[str]) -> TaskGraph:
    where = Where(str(path))
    try:
        top = _Record(json.loads(contents(Path(path))), "the trace", where)
    except json.JSONDecodeError as error:
        raise Where(str(path), error.lineno).error(f"is not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise where.error(f"is not valid JSON: {error}") from None
    if "workflow" not in top.members:
        raise where.error('is not a WfFormat trace: it has no "workflow"')
    if not (version := str(top.members.get("schemaVersion", "1."))).startswith("1."):
        raise where.error(f"has schema version {quoted(version)}, and this synchro reads 1.x")
    workflow = top.record("workflow")
    if "specification" in workflow.members:
        run = workflow.record("execution", {})
        entries = list(_split(workflow.record("specification"), run))
    else:
        run = workflow
        entries = list(_single(workflow))
    tasks = _linked(entries, where)
    return TaskGraph(top.get("name", str, Path(path).stem), tasks, run.amount("makespanInSeconds", "makespan"))


def _task(name: str, run: _Record, inputs: dict[str, int], outputs: dict[str, int]) -> Task:
    command = run.record("command", {})
    arguments = command.get("arguments", list, []) or run.get("arguments", list, [])
    return Task(
        name,
        runtime=run.amount("runtimeInSeconds", "runtime"),
        cores=math.ceil(run.amount("coreCount", "cores") or 1),
        inputs=inputs,
        outputs=outputs,
        program=command.get("program", str, ""),
        arguments=tuple(map(str, arguments)),
    )


def _size(file: _Record) -> int:
    return int(file.amount("sizeInBytes", "size") or 0)


def _single(workflow: _Record) -> Iterator[tuple[Task, _Record]]:
    """Up to version 1.4, one list holds everything, and tasks are linked by name."""
    for name, record in workflow.records("jobs" if "jobs" in workflow.members else "tasks", "task", "name"):
        files: dict[str, dict[str, int]] = {"input": {}, "output": {}}
        for file_name, file in record.records("files", "file", "name", []):
            if (link := file.get("link", str)).lower() not in files:
                raise file.where.error(f'"link" of {file.title} must be "input" or "output", not {quoted(link)}')
            files[link.lower()][file.get("path", str, "") + file_name] = _size(file)
        yield _task(name, record, files["input"], files["output"]), record


def _split(specification: _Record, execution: _Record) -> Iterator[tuple[Task, _Record]]:
    """Since version 1.5, the graph and the measurements are apart, and tasks are linked by id."""
    sizes = {name: _size(file) for name, file in specification.records("files", "file", "id", [])}
    runs = dict(execution.records("tasks", "task", "id", []))
    for name, record in specification.records("tasks", "task", "id"):
        inputs, outputs = ({f: sizes.get(f, 0) for f in record.names(key)} for key in ("inputFiles", "outputFiles"))
        yield _task(name, runs.get(name, record), inputs, outputs), record


def _linked(entries: list[tuple[Task, _Record]], where: Where) -> dict[str, Task]:
    """A dependency counts if either end lists it."""
    tasks: dict[str, Task] = {}
    for task, record in entries:
        if tasks.setdefault(task.name, task) is not task:
            raise where.error(f"{record.title} is defined twice")
    parents = {task.name: dict.fromkeys(record.names("parents")) for task, record in entries}
    for task, record in entries:
        children = record.names("children")
        for other in (*parents[task.name], *children):
            if other not in tasks:
                raise where.error(f"{record.title} names the unknown task {quoted(other)}{suggest(other, tasks)}")
        for child in children:
            parents[child][task.name] = None
    for name, task in tasks.items():
        task.parents = tuple(parents[name])
    return {name: tasks[name] for name in ordered(parents, where)}
