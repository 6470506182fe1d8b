"""Makes the net of a DAG: its beginning, its abort and its end, around the parts of its nodes."""

import copy
from collections.abc import Sequence
from typing import Any

from synchro.flow.formats.dagman.dag import Dag, Node
from synchro.flow.formats.dagman.parts import ABORTER, ABORTING, FAILED_NODES, Part, clusters
from synchro.flow.formats.dagman.reading import read
from synchro.flow.formats.dagman.reports import Reports
from synchro.flow.net import Binding, Net, Route, Transition
from synchro.flow.work import Outcome

_ABORTED = "DAG aborted"
_NEW, _OPEN, _CLOSED = "DAG new", "DAG open", "DAG closed"
_REMOVED = 4
"""The $DAG_STATUS after condor_rm."""


def build(dag: Dag, depth: int = 0) -> Net:
    return Whole(dag, depth).net


class Whole:
    def __init__(self, dag: Dag, depth: int) -> None:
        self.dag, self.depth, self.reports = dag, depth, Reports(dag)
        self.final = next((node for node in dag.nodes.values() if node.kind == "FINAL"), None)
        self.unless = [ABORTER] if any(node.abort_on is not None for node in dag.nodes.values()) else []
        self.gated = {node.category or "" for node in dag.nodes.values() if node.kind == "SUBDAG"} & set(dag.limits)
        """The categories that a place limits, since the limit of a Command cannot count sub-DAGs."""
        self.removed: Binding | None = None
        """In the copy that runs the FINAL node after a cancel, the case that was cancelled."""
        self._done: set[str] | None = None  # from when a script first asks for their number
        places: dict[str, Sequence[Any]] = {_NEW: [None]}
        places |= {f"category {name}": [None] * min(dag.limits[name], len(dag.nodes)) for name in sorted(self.gated)}
        self.net = net = Net(dag.path.stem, places, ends=set(places) - {_NEW}, verdict=self.verdict)
        net.add(Transition("begin DAG", [_NEW], {"done": [_OPEN]}, route=self.begin))
        for node in dag.nodes.values():
            Part(self, node).add()
        if self.unless:
            working = [each.name for each in net.transitions.values() if each.action and each.unless]
            net.add(Transition("abort DAG", [ABORTING], {"done": [_ABORTED]}, cancels=working))
            net.failures[_ABORTED] = _ABORTED
        final = [f"{self.final.name}: ready"] if self.final else []
        net.add(Transition("close DAG", [_OPEN], {"done": [_CLOSED, *final]}, route=self.close, last=True))
        net.add(Transition("end DAG", [_CLOSED], route=self.end, last=True))
        net.rearm += [place for place in (_NEW, FAILED_NODES, ABORTER, _ABORTED) if place in net.places]
        if self.final or any(node.kind == "SUBDAG" for node in dag.nodes.values()):  # which may have one
            net.on_cancel = self.final_alone

    def final_alone(self, binding: Binding) -> Net | None:
        """DAGMan runs the FINAL node of a DAG that is removed, unless its turn has come already."""
        if not (self.final and binding.tokens(_OPEN)):
            return None
        alone = copy.copy(self)
        alone.net, alone.removed = Net(self.net.name), binding
        Part(alone, self.final).add()
        alone.net.places[f"{self.final.name}: ready"] = (None,)
        return alone.net

    def sub_dag(self, node: Node) -> Net:
        inner = read(node.folder / node.source, node.folder, self.depth + 1)
        inner.environment = self.dag.environment | inner.environment
        for each in inner.nodes.values():
            each.priority += node.priority
        return build(inner, self.depth + 1)

    def facts(self, binding: Binding) -> dict[str, int]:
        failed, aborted = len((self.removed or binding).tokens(FAILED_NODES)), binding.tokens(ABORTER)
        status = (3 if aborted[0] else 0) if aborted else 2 if failed else 0
        return {"dag_status": _REMOVED if self.removed else status, "failed_count": failed}

    def verdict(self, binding: Binding) -> int:
        if self.final:
            return 0 if binding.tokens(f"{self.final.name}: done") else 1
        if aborted := binding.tokens(ABORTER):
            return int(aborted[0])
        return 0 if all(binding.tokens(f"{name}: done") for name in self.dag.nodes) else 1

    def nodes(self, binding: Binding, state: str) -> list[str]:
        """Those that are "done", or "failed"."""
        return [node.name for node in self.reports.nodes if (self.removed or binding).tokens(f"{node.name}: {state}")]

    def count_done(self, binding: Binding) -> int:
        if self._done is None:
            self._done = set(self.nodes(binding, "done"))
        return len(self._done)

    def note_done(self, node: Node) -> None:
        if self._done is not None:
            self._done.add(node.name)

    def begin(self, binding: Binding, _: Outcome) -> Route:
        self._done = None
        self.reports.begin(next(clusters))
        self.status(binding)
        return "done", None

    def status(self, binding: Binding) -> None:
        if "NODE_STATUS_FILE" in self.dag.reports:
            self.reports.status(self.nodes(binding, "done"), self.nodes(binding, "failed"))

    def close(self, binding: Binding, _: Outcome) -> Route:
        if self.final:
            self.status(binding)
        return "done", None

    def end(self, binding: Binding, _: Outcome) -> Route:
        self.reports.end(self.nodes(binding, "done"), self.nodes(binding, "failed"), self.verdict(binding))
        return "done", None
