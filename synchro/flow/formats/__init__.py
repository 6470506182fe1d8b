"""Workflow files of other systems: DAGMan, WfFormat and PNML. Each reader is imported when it is needed."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from synchro.flow.formats.source import FormatError, Where

if TYPE_CHECKING:
    from synchro.flow.formats.dagman.dag import Dag
    from synchro.flow.formats.tasks import TaskGraph
    from synchro.flow.net import Net

__all__ = ["FormatError", "kind_of", "load", "read_dag", "start_folder", "task_graph"]

Kind = Literal["python", "pnml", "wfformat", "dagman"]
_KINDS: dict[str, Kind] = {".py": "python", ".pnml": "pnml", ".xml": "pnml", ".json": "wfformat"}


def kind_of(path: str | os.PathLike[str]) -> Kind:
    """By the ending. DAG files go by many: .dag, .dagman, .spl, .submit, or none."""
    return _KINDS.get(Path(path).suffix.lower(), "dagman")


def start_folder(path: str | os.PathLike[str]) -> Path:
    """Where the relative paths of a file start. For a DAG this depends on the working folder, so a run keeps it."""
    if kind_of(path) != "dagman":
        return Path(path).absolute().parent
    from synchro.flow.formats.dagman import reading

    return reading.start_folder(Path(path))


def read_dag(path: str | os.PathLike[str], folder: Path | None = None) -> "Dag":
    from synchro.flow.formats.dagman import reading

    return reading.read(Path(path).absolute(), folder or start_folder(path))


def load(path: str | os.PathLike[str], folder: Path | None = None) -> "Net":
    """The net that the engine runs for a DAGMan file, a WfFormat trace or a PNML file."""
    if kind_of(path) == "pnml":
        from synchro.flow.formats import pnml, replay

        return replay.playable(pnml.read(path))
    if kind_of(path) == "wfformat":
        from synchro.flow.formats import replay, wfformat

        return replay.build(wfformat.read(path))
    from synchro.flow.formats.dagman import nets

    return nets.build(read_dag(path, folder))


def task_graph(path: str | os.PathLike[str]) -> "TaskGraph":
    """The tasks of a DAGMan file or a WfFormat trace, and their dependencies."""
    if kind_of(path) == "wfformat":
        from synchro.flow.formats import wfformat

        return wfformat.read(path)
    if kind_of(path) != "dagman":
        raise Where(str(path)).error("has no fixed graph of tasks; a DAGMan file or a WfFormat trace has")
    from synchro.flow.formats.dagman import reading

    return reading.task_graph(read_dag(path))
