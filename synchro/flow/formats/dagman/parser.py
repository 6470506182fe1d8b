"""Gathers the statements of a DAG file, and of the files that it includes and splices, into a Dag."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from synchro.core.errors import suggest
from synchro.flow.formats.dagman import quoting, submit
from synchro.flow.formats.dagman.configuration import configure
from synchro.flow.formats.dagman.dag import Dag, Node, rescue_files
from synchro.flow.formats.dagman.statements import Words, flags, settings, statement, unquoted, variables
from synchro.flow.formats.source import AbsentError, Where, lines, quoted
from synchro.flow.formats.tasks import ordered
from synchro.flow.values import digest

MAX_NODES = 2_000_000
MAX_FILES = 100_000
MAX_DEPTH = 40
MAX_CROSSED = 20
"""With more parents than this, and more children too, one statement makes a join."""


def parse(path: Path, folder: Path) -> Dag:
    """Relative paths start at `folder`. The nodes come in an order that puts parents first."""
    dag = Dag(path, folder)
    _Scope(dag, "", folder, []).read(path, ())
    if not dag.nodes:
        raise AbsentError(f"{Where(str(path))}: has no nodes")
    if dag.auto_rescue and (rescues := rescue_files(path)):
        _rescue(dag, rescues[-1])
    order = ordered({name: node.parents for name, node in dag.nodes.items()}, Where(str(path)))
    dag.nodes = {name: dag.nodes[name] for name in order}
    return dag


def _rescue(dag: Dag, path: Path) -> None:
    dag.rescue = path
    for where, line in lines(path):
        match line.split():
            case [keyword, name] if keyword.upper() == "DONE" and name in dag.nodes:
                dag.rescued[name] = None
            case [keyword, *_] if keyword.upper() != "RETRY":  # every run starts its retries afresh
                raise where.error(f"{quoted(line)} does not fit {dag.path.name}; remove the line, or this rescue file")


class _Scope:
    """The top file or one splice: the names that its statements can use."""

    def __init__(self, dag: Dag, prefix: str, folder: Path, opened: list[Path]) -> None:
        self.dag, self.prefix, self.folder, self.opened = dag, prefix, folder, opened
        self.nodes: dict[str, Node] = {}
        self.splices: dict[str, tuple[list[Node], list[Node]]] = {}
        self.descriptions: dict[str, submit.Lines] = {}
        self.members: list[Node] = []
        """The nodes here and in the splices below."""

    def read(self, path: Path, above: tuple[str, ...]) -> None:
        # Two passes, since a statement may name a node that is defined further down.
        later = []
        for where, keyword, words, inline in self._statements(path, above):
            if keyword in ("JOB", "NODE", "FINAL", "SUBDAG"):
                self._node(where, keyword, words, inline)
            elif keyword == "SPLICE":
                self._splice(where, (*above, os.path.realpath(path)), *words)
            elif inline is not None:
                self.descriptions[words[0]] = inline
            else:
                later.append((where, keyword, words))
        for node in self.nodes.values():
            if node.inline is None and node.kind != "SUBDAG":
                node.inline = self.descriptions.get(node.source)
        for where, keyword, words in later:
            if keyword == "PARENT":
                self._link(where, *words)
            elif keyword in ("VARS", "SCRIPT", "RETRY", "ABORT-DAG-ON", "PRE_SKIP", "PRIORITY", "CATEGORY", "DONE"):
                self._describe(where, keyword, words)
            else:
                self._configure(where, keyword, words)

    def _statements(
        self, path: Path, above: tuple[str, ...]
    ) -> Iterator[tuple[Where, str, Words, submit.Lines | None]]:
        rest = iter(lines(path))
        self.opened.append(path)
        above = (*above, os.path.realpath(path))
        for where, line in rest:
            keyword, words, inline = statement(where, line, rest)
            if keyword == "INCLUDE":
                yield from self._statements(self._nested(self.folder / unquoted(words[0]), above, where), above)
            else:
                yield where, keyword, words, inline

    def _nested(self, path: Path, above: tuple[str, ...], where: Where) -> Path:
        if not os.path.isfile(path):
            raise where.error(f"there is no file {quoted(path)}")
        if os.path.realpath(path) in above:
            raise where.error(f"{quoted(path.name)} would contain itself")
        if len(above) > MAX_DEPTH or len(self.opened) > MAX_FILES:
            raise where.error(f"splices and includes are limited to {MAX_FILES:,} files, {MAX_DEPTH} deep")
        return path

    def _claim(self, name: str, where: Where) -> None:
        if name.upper() in ("PARENT", "CHILD", "ALL_NODES"):
            raise where.error(f"{quoted(name)} is a reserved word")
        if name in self.nodes or name in self.splices:
            raise where.error(f"{quoted(name)} is defined twice")

    def _add(self, node: Node) -> Node:
        if self.dag.nodes.setdefault(node.name, node) is not node:
            raise node.where.error(f"{quoted(node.name)} is defined twice")
        if len(self.dag.nodes) > MAX_NODES:
            raise node.where.error(f"the DAG has more than the limit of {MAX_NODES:,} nodes")
        self.members.append(node)
        return node

    def _node(self, where: Where, keyword: str, words: tuple[str, ...], inline: submit.Lines | None) -> None:
        name, source, options, folder = words
        self._claim(name, where)
        if keyword == "FINAL" and (self.prefix or any(node.kind == "FINAL" for node in self.nodes.values())):
            raise where.error("a DAG can have one FINAL node, and a splice none")
        kind: Any = "JOB" if keyword == "NODE" else keyword
        start = self.folder / unquoted(folder) if folder else self.folder
        node = Node(self.prefix + name, kind, where, start, unquoted(source), inline)
        node.noop, node.done = flags(options)
        self.nodes[name] = self._add(node)

    def _splice(self, where: Where, above: tuple[str, ...], name: str, file: str, folder: str | None) -> None:
        self._claim(name, where)
        inner = _Scope(self.dag, f"{self.prefix}{name}+", self.folder / unquoted(folder), self.opened)
        inner.read(self._nested(inner.folder / unquoted(file), above, where), above)
        if not (linked := inner.members):
            raise where.error(f"the splice {quoted(name)} has no nodes")
        parents = {parent for node in linked for parent in node.parents}
        self.splices[name] = [n for n in linked if not n.parents], [n for n in linked if n.name not in parents]
        self.members += inner.members

    def _find(self, name: str, where: Where, keyword: str) -> Node:
        if name in self.splices:
            raise where.error(f"{keyword} cannot apply to the splice {quoted(name)}; a SUBDAG can have it")
        if name not in self.nodes:
            raise where.error(f"there is no node {quoted(name)}{suggest(name, self.nodes)}")
        node = self.nodes[name]
        if node.kind == "FINAL" and keyword not in ("VARS", "SCRIPT", "PRE_SKIP"):
            raise where.error(f"{keyword} cannot apply to the FINAL node {quoted(name)}")
        return node

    def _link(self, where: Where, before: str, after: str) -> None:
        def nodes(names: str, end: int) -> Iterator[Node]:
            for name in dict.fromkeys(names.split()):
                yield from self.splices[name][end] if name in self.splices else [self._find(name, where, "PARENT")]

        parents, children = {node.name: None for node in nodes(before, 1)}, list(nodes(after, 0))
        if min(len(parents), len(children)) > MAX_CROSSED:
            # Named by its parents, so that a resume after an edit never takes it for one that has been passed.
            if (name := f"join {digest(' '.join(parents))}") not in self.dag.nodes:
                self._add(Node(name, "JOIN", where, self.folder, parents=parents, noop=True))
            parents = {name: None}
        for child in children:
            child.parents.update(parents)

    def _category(self, name: str) -> str:
        return name if name.startswith("+") else self.prefix + name

    def _describe(self, where: Where, keyword: str, words: Words) -> None:
        name = words[5 if keyword == "SCRIPT" else 0]
        if name.upper() == "ALL_NODES":
            nodes = [node for node in self.nodes.values() if node.kind in ("JOB", "SUBDAG")]
        else:
            nodes = [self._find(name, where, keyword)]
        if keyword == "VARS":
            defined = variables(words[2], words[1] and words[1].upper() == "APPEND", where)
            for node in nodes:
                node.variables.update(defined)
            return
        fields = {"category": self._category(words[1])} if keyword == "CATEGORY" else settings(where, keyword, words)
        for node in nodes:
            for field, value in fields.items():
                setattr(node, field, value)

    def _configure(self, where: Where, keyword: str, words: tuple[str, ...]) -> None:
        if keyword == "MAXJOBS":
            self.dag.limits[self._category(words[0])] = where.whole(words[1], "MAXJOBS", 1)
        elif keyword == "ENV" and words[0].upper() == "SET":
            self.dag.environment |= quoting.environment(words[1], where)
        elif keyword == "CONFIG":
            configure(self.dag, self._nested(self.folder / unquoted(words[0]), (), where))
        elif keyword in ("DOT", "NODE_STATUS_FILE", "JOBSTATE_LOG") and not self.prefix:
            self.dag.reports.setdefault(keyword, self.folder / unquoted(words[0]))
            if keyword == "NODE_STATUS_FILE" and words[1]:
                self.dag.status_seconds = int(words[1])
