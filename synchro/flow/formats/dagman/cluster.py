"""The jobs that one submission of a node queues. Each is worked out when it is asked for, since they may be many."""

import time
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence

from synchro.flow.formats.dagman import submit
from synchro.flow.formats.dagman.dag import Dag, Node
from synchro.flow.formats.dagman.jobs import Commands, Job
from synchro.flow.formats.dagman.macros import Macros
from synchro.flow.formats.source import AbsentError, Where, lines

MAX_JOBS = 1_000_000
FACTS = ("cluster", "retry", "dag_status", "failed_count", "submit_time")
"""The macros that only the run knows."""


class Cluster:
    def __init__(self, dag: Dag, node: Node, facts: Mapping[str, int], lists: Sequence[submit.Items] = ()) -> None:
        """`lists` are those of an earlier reading of the same submission."""
        self.number, self.size, self._priority = facts["cluster"], 0, node.priority
        self.lists: list[submit.Items] = []
        """The items of each `queue` statement that has any."""
        self._batches: list[tuple[int, submit.Batch, Macros]] = []
        path = node.folder / node.source
        description = lines(path) if node.inline is None else node.inline
        if not description and node.inline is None:
            raise AbsentError(f"{Where(str(path))}: is empty")
        macros = Macros(node.folder, Where(str(path)) if node.inline is None else node.where, str(self.number))
        _predefine(macros, dag, node, facts)
        appended = {}
        for name, variable in node.variables.items():
            if dag.append_variables if variable.append is None else variable.append:
                appended[name] = variable
            else:
                macros.define(name, variable.value, variable.where)
        earlier = iter(lists)
        for queue in _queues(description, macros, node):
            while appended:
                name, variable = appended.popitem()
                macros.define(name, variable.value, variable.where)
            if queue.text:  # before the items are read, since the file that lists them may not be there yet
                Commands(macros).refuse_unsupported()
            batch = submit.batch(queue, macros, earlier)
            self._batches.append((self.size, batch, macros.copy("")))
            self.lists += [batch.items] * bool(batch.names)
            self.size += len(batch.items) * batch.repeats
            if self.size > MAX_JOBS:
                raise queue.where.error(f"the node has more than the limit of {MAX_JOBS:,} jobs")
        if not self.size:
            raise AbsentError(f"{macros.where('')}: queues no job")

    def job(self, process: int) -> Job:
        first, batch, defined = self._batches[bisect_right(self._batches, process, key=lambda each: each[0]) - 1]
        macros = defined.copy(identity := f"{self.number}.{process}")
        macros.literal("process", process)
        macros.literal("procid", process)
        batch.enter(process - first, macros)
        return Commands(macros).job(identity, self._priority)

    def samples(self) -> list[Job]:
        """The first job of each `queue` statement, which show the mistakes in all of them."""
        return [self.job(first) for first, _, _ in self._batches if first < self.size]


def preview(dag: Dag, node: Node) -> Job:
    """The first job of a node, as it would be now."""
    return Cluster(dag, node, dict.fromkeys(FACTS, 0) | {"cluster": 1}).samples()[0]


def _queues(description: submit.Lines, macros: Macros, node: Node) -> Iterator[submit.Queue]:
    queue = None
    for queue in submit.statements(description, macros):
        yield queue
    if queue is None:
        if node.inline is None:
            raise macros.where("").error('has no "queue" statement')
        yield submit.Queue(node.where, "", [])


def _predefine(macros: Macros, dag: Dag, node: Node, facts: Mapping[str, int]) -> None:
    parents, now = ",".join(dag.parents(node, most=1000)), time.localtime(facts["submit_time"])
    known = {
        **{name: facts[name] for name in FACTS},
        **dict.fromkeys(("job", "node_name", "dag_node_name"), node.name),
        "clusterid": facts["cluster"],
        "dag_parent_names": parents,
        "submit_file": node.source,
        "year": now.tm_year,
        "month": f"{now.tm_mon:02}",
        "day": f"{now.tm_mday:02}",
        "my.dagnodename": f'"{node.name}"',
        "my.dagparentnodenames": f'"{parents}"',
        "my.dagmannoderetry": facts["retry"],
        "my.dag_status": facts["dag_status"],
    }
    for name, value in known.items():
        macros.literal(name, value)
    macros.define("jobid", "$(Cluster).$(Process)", node.where)
