"""The files that DAGMan keeps beside a DAG: rescue files, node status, the job state log and the picture."""

import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from synchro.flow.formats.dagman.dag import Dag, Node, rescue_files
from synchro.storage import replacing
from synchro.system.failure import say

_NOT_READY, _SUBMITTED, _DONE, _ERROR = 0, 3, 5, 6
_WORDS = {_NOT_READY: "NOT_READY", _SUBMITTED: "SUBMITTED", _DONE: "DONE", _ERROR: "ERROR"}


@contextmanager
def _tolerated() -> Iterator[None]:
    """The journal holds the state of the run, so no work fails for one of these files."""
    try:
        yield
    except OSError as error:
        say(f"cannot write {error.filename}: {error.strerror}")


def _write(path: Path, text: str) -> None:
    with _tolerated(), replacing(path) as file:
        file.write(text.encode())


def _text(value: str) -> str:
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _ad(kind: str, **attributes: Any) -> str:
    text = f'[\n  Type = "{kind}";\n'
    for name, value in attributes.items():
        text += f"  {name} = {value};" + (f' /* "STATUS_{_WORDS[value]}" */\n' if name == kind else "\n")
    return text + "]\n"


class Reports:
    def __init__(self, dag: Dag) -> None:
        self._dag = dag
        self.nodes = [node for node in dag.nodes.values() if node.kind != "JOIN"]
        self._due = 0.0

    def begin(self, identity: int) -> None:
        dag = self._dag
        if dag.rescue:
            say(f"{dag.rescue} marks {len(dag.rescued):,} nodes as done; remove it to run them again")
        for note in dag.awaited[:3]:
            say(note)
        if "DOT" in dag.reports:
            from synchro.flow.formats import drawing

            _write(dag.reports["DOT"], drawing.dot(drawing.of_dependencies(dag.path.name, dag.order())))
        self._log(f"INTERNAL *** DAGMAN_STARTED {identity}.0 ***")

    def event(self, node: Node, name: str, detail: object, retry: int) -> None:
        self._log(f"{node.name} {name} {detail} - - {retry + 1}")

    def _log(self, line: str) -> None:
        if path := self._dag.reports.get("JOBSTATE_LOG"):
            with _tolerated(), path.open("a") as file:
                file.write(f"{int(time.time())} {line}\n")

    @property
    def status_is_due(self) -> bool:
        return "NODE_STATUS_FILE" in self._dag.reports and time.monotonic() >= self._due

    def status(self, done: Collection[str], failed: Collection[str], verdict: int | None = None) -> None:
        if not (path := self._dag.reports.get("NODE_STATUS_FILE")):
            return
        started = time.monotonic()
        states = dict.fromkeys(done, _DONE) | dict.fromkeys(failed, _ERROR)
        for node in self._dag.nodes.values():
            free = node.kind != "FINAL" and all(states[parent] == _DONE for parent in node.parents)
            active = _DONE if node.kind == "JOIN" else _SUBMITTED if verdict is None else _NOT_READY
            states.setdefault(node.name, active if free else _NOT_READY)
        counts = Counter(states[node.name] for node in self.nodes)
        whole = _SUBMITTED if verdict is None else _ERROR if verdict else _DONE
        summary = _ad(
            "DagStatus",
            DagFiles=f"{{ {_text(self._dag.path.name)} }}",
            Timestamp=int(time.time()),
            DagStatus=whole,
            NodesTotal=len(self.nodes),
            NodesDone=counts[_DONE],
            NodesPre=0,  # a node counts as queued from its PRE script to its POST script
            NodesQueued=counts[_SUBMITTED],
            NodesPost=0,
            NodesReady=0,
            NodesUnready=counts[_NOT_READY],
            NodesFailed=counts[_ERROR],
        )
        each = (_ad("NodeStatus", Node=_text(node.name), NodeStatus=states[node.name]) for node in self.nodes)
        _write(path, summary + "".join(each) + _ad("StatusEnd", EndTime=int(time.time())))
        # However large the DAG, this file takes a small part of the engine's time.
        self._due = time.monotonic() + max(self._dag.status_seconds, 20 * (time.monotonic() - started))

    def end(self, done: Collection[str], failed: Collection[str], verdict: int) -> None:
        self.status(done, failed, verdict)
        self._log(f"INTERNAL *** DAGMAN_FINISHED {verdict} ***")
        dag = self._dag
        earlier = rescue_files(dag.path)
        if verdict:
            number = min(int(earlier[-1].name[-3:]) + 1, 999) if earlier else 1
            marks = "".join(
                f"DONE {name}\n" for name in {**dag.rescued, **dict.fromkeys(done)} if dag.nodes[name].kind != "FINAL"
            )
            _write(Path(f"{dag.path}.rescue{number:03}"), f"# Rescue DAG version: 2.0.1 (partial)\n{marks}")
        else:
            # Left in place, they would make the next run skip nodes.
            with _tolerated():
                for path in earlier:
                    path.rename(f"{path}.old")
