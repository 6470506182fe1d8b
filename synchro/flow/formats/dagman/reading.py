"""Reads a DAG with its submit descriptions, so that what cannot run is refused before anything does."""

from pathlib import Path

from synchro.flow.formats.dagman.dag import Dag, Node
from synchro.flow.formats.dagman.jobs import preview
from synchro.flow.formats.dagman.parser import MAX_DEPTH, first_file, parse
from synchro.flow.formats.source import AbsentError, Where
from synchro.flow.formats.tasks import Task, TaskGraph


def start_folder(path: Path) -> Path:
    """DAGMan takes paths from the working folder, or with -usedagdir from the DAG's. The files show which is meant."""
    folder, here = path.absolute().parent, Path.cwd()
    if folder != here and (name := first_file(path)) and not (folder / name).exists() and (here / name).exists():
        return here
    return folder


def read(path: Path, folder: Path, depth: int = 0, seen: set[tuple[Path, Path]] | None = None) -> Dag:
    """Nodes with the same description and the same names in VARS are looked at once."""
    if depth > MAX_DEPTH:
        raise Where(str(path)).error(f"sub-DAGs are nested more than {MAX_DEPTH} deep")
    dag = parse(path, folder)
    seen = set() if seen is None else seen
    seen.add((path.resolve(), folder.resolve()))
    kinds = {(node.folder, node.source, id(node.inline), *node.variables): node for node in _running(dag)}
    for node in kinds.values():
        try:
            if node.kind != "SUBDAG":
                preview(dag, node)
            elif ((inner := node.folder / node.source).resolve(), node.folder.resolve()) not in seen:
                dag.absent += read(inner, node.folder, depth + 1, seen).absent
        except AbsentError as error:
            dag.absent.append(f'the node "{node.name}" needs a file that an earlier step must write: {error}')
    return dag


def _running(dag: Dag) -> list[Node]:
    return [node for node in dag.nodes.values() if not (node.noop or node.done or node.name in dag.rescued)]


def task_graph(dag: Dag) -> TaskGraph:
    """A sub-DAG is one task, and the FINAL node comes after all others."""
    tasks = {name: Task(name, tuple(dag.parents(node))) for name, node in dag.nodes.items() if node.kind != "JOIN"}
    for node in _running(dag):
        try:
            job = {} if node.kind == "SUBDAG" else preview(dag, node)
        except AbsentError:
            continue
        task = tasks[node.name]
        task.cores, task.program = job.get("cores", 1), job.get("program", "")
        task.arguments = tuple(job.get("arguments", ()))
    for final in (tasks.pop(node.name) for node in dag.nodes.values() if node.kind == "FINAL"):
        inner = {parent for task in tasks.values() for parent in task.parents}
        final.parents = tuple(name for name in tasks if name not in inner)
        tasks[final.name] = final
    return TaskGraph(dag.path.stem, tasks)
