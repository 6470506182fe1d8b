"""What a DAG file says, once its splices and includes are in place."""

import glob
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from synchro.flow.formats.dagman.submit import Lines
from synchro.flow.formats.source import Where


class Script(NamedTuple):
    where: Where
    words: tuple[str, ...]
    defer: tuple[int, int] | None
    """The exit status that asks for another try, and the seconds to wait before it."""
    debug: tuple[str, str] | None
    """The file that takes its output, and which: "STDOUT", "STDERR" or "ALL"."""


class Variable(NamedTuple):
    where: Where
    value: str
    append: bool | None
    """Whether it overrides the submit description. None leaves that to the configuration."""


@dataclass(slots=True, eq=False)
class Node:
    name: str
    kind: Literal["JOB", "SUBDAG", "FINAL", "JOIN"]
    """A JOIN stands between many parents and many children, in place of an edge for each pair."""
    where: Where
    folder: Path
    source: str = ""
    """The submit file, the sub-DAG's file, or the name of a SUBMIT-DESCRIPTION."""
    inline: Lines | None = None
    parents: dict[str, None] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    pre: Script | None = None
    post: Script | None = None
    pre_skip: int | None = None
    retries: int = 0
    unless_exit: int | None = None
    abort_on: int | None = None
    abort_status: int = 0
    priority: int = 0
    category: str | None = None
    noop: bool = False
    done: bool = False

    def signature(self) -> str:
        """What the DAG file says of its job. A submit file may be corrected before a resume, as with DAGMan."""
        inline = [line for _, line in self.inline or ()]
        variables = [(name, *each[1:]) for name, each in self.variables.items()]
        rules = (self.noop, self.done, self.pre_skip, self.retries, self.unless_exit, self.abort_on, self.abort_status)
        return f"{self.folder}/{self.source}{inline}{variables}{rules}"


@dataclass
class Dag:
    path: Path
    folder: Path
    """Where relative paths start."""
    nodes: dict[str, Node] = field(default_factory=dict)
    limits: dict[str, int] = field(default_factory=dict)
    """MAXJOBS, by category."""
    environment: dict[str, str] = field(default_factory=dict)
    reports: dict[str, Path] = field(default_factory=dict)
    """The files of DOT, NODE_STATUS_FILE and JOBSTATE_LOG, by keyword."""
    status_seconds: int = 60
    rescue: Path | None = None
    rescued: dict[str, None] = field(default_factory=dict)
    """The nodes that the rescue file marks as done."""
    awaited: list[str] = field(default_factory=list)
    """Notes on the files that are not there yet."""
    missing: list[str] = field(default_factory=list)
    """Likewise, where no earlier step could write them."""
    always_run_post: bool = False
    append_variables: bool = False
    auto_rescue: bool = True
    max_jobs: int = 0
    max_scripts: dict[str, int] = field(default_factory=dict)
    """By "PRE" and "POST"; 0 where the configuration sets none."""

    def parents(self, node: Node, most: float = math.inf) -> list[str]:
        """As the file gave them, without joins. Like DAGMan, it can give none in place of too many."""
        found: dict[str, None] = {}
        for name in node.parents:
            more = self.nodes[name].parents if self.nodes[name].kind == "JOIN" else {name: None}
            if len(found) + len(more) > most:
                return []
            found.update(more)
        return list(found)

    def dependencies(self) -> int:
        """The pairs of parent and child, counted without listing those that a join stands for."""
        alike = {tuple(node.parents): node for node in self.nodes.values()}
        counts = {parents: len(self.parents(node)) for parents, node in alike.items()}
        return sum(counts[tuple(node.parents)] for node in self.nodes.values() if node.kind != "JOIN")

    def order(self) -> dict[str, Collection[str]]:
        """What each node waits for, joins among them. The FINAL node comes last, after all that have no child."""
        order: dict[str, Collection[str]] = {name: node.parents for name, node in self.nodes.items()}
        for final in (name for name, node in self.nodes.items() if node.kind == "FINAL"):
            del order[final]
            inner = {parent for parents in order.values() for parent in parents}
            order[final] = [name for name in order if name not in inner]
        return order

    def throttle(self, node: Node) -> tuple[str, int] | None:
        """The category of the node's jobs, under a name that no other DAG of the run has, and its limit."""
        limit = self.limits.get(node.category or "")
        if limit or self.max_jobs:
            return f"{self.path} {node.category if limit else ''}", min(filter(None, (limit, self.max_jobs)))
        return None


def rescue_files(path: Path) -> list[Path]:
    """Those of a DAG file, oldest first."""
    return sorted(path.parent.glob(glob.escape(path.name) + ".rescue[0-9][0-9][0-9]"))
