"""Reads a DAG with its submit descriptions, so that what cannot run is refused before anything does."""

import os
from pathlib import Path

from synchro.flow.formats.dagman.cluster import preview
from synchro.flow.formats.dagman.dag import Dag, Node
from synchro.flow.formats.dagman.parser import MAX_DEPTH, parse
from synchro.flow.formats.dagman.statements import first_file
from synchro.flow.formats.source import AbsentError, Where, quoted
from synchro.flow.formats.tasks import Task, TaskGraph

MAX_DEPENDENCIES = 20_000_000
"""Of a task graph, which lists every pair."""


def start_folder(path: Path) -> Path:
    """DAGMan takes paths from the working folder, or with -usedagdir from the DAG's. The files show which is meant."""
    folder, here = path.absolute().parent, Path.cwd()
    if folder != here and (name := first_file(path)) and not name.is_absolute() and os.path.exists(name):
        return here
    return folder


def read(path: Path, folder: Path, depth: int = 0, seen: set[tuple[str, str]] | None = None) -> Dag:
    """Nodes with the same description and the same names in VARS are looked at once."""
    if depth > MAX_DEPTH:
        raise Where(str(path)).error(f"sub-DAGs are nested more than {MAX_DEPTH} deep")
    dag = parse(path, folder)
    seen = set() if seen is None else seen
    seen.add(_identity(path, folder))
    kinds = {(node.folder, node.source, id(node.inline), _first(node), *node.variables): node for node in _running(dag)}
    for node in kinds.values():
        try:
            if node.kind != "SUBDAG":
                preview(dag, node)
            elif _identity(node.folder / node.source, node.folder) not in seen:
                inner = read(node.folder / node.source, node.folder, depth + 1, seen)
                dag.awaited += inner.awaited
                (dag.missing if _first(node) else dag.awaited).extend(inner.missing)
        except AbsentError as error:
            if _first(node):
                dag.missing.append(f"the node {quoted(node.name)} cannot start: {error}")
            else:
                dag.awaited.append(f"the node {quoted(node.name)} needs what an earlier step must write: {error}")
    return dag


def _identity(path: Path, folder: Path) -> tuple[str, str]:
    return os.path.realpath(path), os.path.realpath(folder)


def _first(node: Node) -> bool:
    """Whether nothing runs before its job."""
    return not (node.parents or node.pre or node.kind == "FINAL")


def _running(dag: Dag) -> list[Node]:
    return [node for node in dag.nodes.values() if not (node.noop or node.done or node.name in dag.rescued)]


def task_graph(dag: Dag) -> TaskGraph:
    """A sub-DAG is one task, and the FINAL node comes after all others."""
    if dag.dependencies() > MAX_DEPENDENCIES:
        raise Where(str(dag.path)).error(f"has more than the {MAX_DEPENDENCIES:,} dependencies that a plan can take")
    tasks = {}
    for name, parents in dag.order().items():
        if (node := dag.nodes[name]).kind != "JOIN":
            tasks[name] = Task(name, tuple(parents if node.kind == "FINAL" else dag.parents(node)))
    for node in _running(dag):
        try:
            job = {} if node.kind == "SUBDAG" else preview(dag, node)
        except AbsentError:
            continue
        task = tasks[node.name]
        task.cores, task.program = job.get("cores", 1), job.get("program", "")
        task.arguments = tuple(job.get("arguments", ()))
    return TaskGraph(dag.path.stem, tasks)
