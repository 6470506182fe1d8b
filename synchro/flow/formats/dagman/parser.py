"""Reads a DAG file, with the files that it includes and splices."""

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from synchro.core.errors import suggest
from synchro.flow.formats.dagman import quoting, submit
from synchro.flow.formats.dagman.dag import Dag, Node, Script, Variable, rescue_files
from synchro.flow.formats.dagman.macros import Macros, canonical
from synchro.flow.formats.source import AbsentError, Where, lines, quoted, split
from synchro.flow.formats.tasks import ordered
from synchro.flow.values import digest

MAX_NODES = 2_000_000
MAX_FILES = 100_000
MAX_DEPTH = 40
MAX_CROSSED = 20
"""With more parents than this, and more children too, one statement makes a join."""

_NAME = r'("[^"]+"|\S+)'
_OPTIONS = r"((?: DIR " + _NAME + r"| NOOP| DONE)*)"
# For each keyword: the pattern of what follows it, in which a blank stands for any white space, and its usage.
_SYNTAX = {
    "JOB": (rf"(\S+) {_NAME}{_OPTIONS}", "name submit-file [DIR folder] [NOOP] [DONE]"),
    "SUBDAG": (rf"EXTERNAL (\S+) {_NAME}{_OPTIONS}", "EXTERNAL name dag-file [DIR folder] [NOOP] [DONE]"),
    "SPLICE": (rf"(\S+) {_NAME}(?: DIR {_NAME})?", "name dag-file [DIR folder]"),
    "SUBMIT-DESCRIPTION": (r"(\S+) (\{|@=\S+)", "name {"),
    "INCLUDE": (_NAME, "file"),
    "PARENT": (r"(\S.*?)(?<!\s) CHILD (.+)", "name... CHILD name..."),
    "VARS": (r"(\S+) (?:(PREPEND|APPEND) (?!=))?(.+)", 'node [PREPEND | APPEND] name="value"...'),
    "SCRIPT": (
        r"(?:DEFER (\S+) (\S+) )?(?:DEBUG (\S+) (STDOUT|STDERR|ALL) )?(PRE|POST|HOLD) (\S+) (.+)",
        "[DEFER status seconds] [DEBUG file STDOUT|STDERR|ALL] PRE|POST|HOLD node program [arguments]",
    ),
    "RETRY": (r"(\S+) (\S+)(?: UNLESS-EXIT (\S+))?", "node count [UNLESS-EXIT status]"),
    "ABORT-DAG-ON": (r"(\S+) (\S+)(?: RETURN (\S+))?", "node status [RETURN status]"),
    "PRE_SKIP": (r"(\S+) (\S+)", "node status"),
    "PRIORITY": (r"(\S+) (\S+)", "node number"),
    "CATEGORY": (r"(\S+) (\S+)", "node category"),
    "MAXJOBS": (r"(\S+) (\S+)", "category count"),
    "DONE": (r"(\S+)", "node"),
    "CONFIG": (_NAME, "file"),
    "ENV": (r"(GET|SET) (.+)", "GET name... | SET name=value;..."),
    "DOT": (rf"{_NAME}(?: .*)?", "file"),
    "NODE_STATUS_FILE": (rf"{_NAME}(?: (\d{{1,9}}))?(?: ALWAYS-UPDATE| COMPACT)*", "file [seconds] [ALWAYS-UPDATE]"),
    "JOBSTATE_LOG": (_NAME, "file"),
    "SET_JOB_ATTR": (".+", "name = value"),
    "SAVE_POINT_FILE": (".+", "node [file]"),
}
_SYNTAX |= dict.fromkeys(["NODE", "FINAL"], _SYNTAX["JOB"])
_VARIABLE = re.compile(r'\s*(\+?[\w.]+)\s*=\s*"((?:[^"\\]++|\\.)*+)"')
_UNSUPPORTED = ("SERVICE", "PROVISIONER", "CONNECT", "PIN_IN", "PIN_OUT", "DATA", "TOLERANCE", "WEAK")
_UNKNOWN_MACROS = {"$DAGID", "$EXIT_CODES", "$EXIT_CODE_COUNTS", "$FUTILE_COUNT", "$JOB_ABORT_COUNT", "$QUEUED_COUNT"}
_NAMING = ("JOB", "NODE", "SUBDAG", "SPLICE", "INCLUDE")
_LEAST = -(2**31)

_Statement = tuple[Where, str, tuple[Any, ...], submit.Lines | None]


@cache
def _pattern(keyword: str) -> re.Pattern[str]:
    return re.compile(_SYNTAX[keyword][0].replace(" ", r"\s++"), re.IGNORECASE)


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


def first_file(path: Path) -> Path | None:
    """The first submit file, splice or include that a DAG file names."""
    for _, line in lines(path):
        keyword, tail = split(line)
        match = _pattern(keyword.upper()).fullmatch(tail) if keyword.upper() in _NAMING else None
        if match and match.re.groups == 1:
            return Path(_unquoted(match[1]))
        if match and not match[2].startswith(("{", "@=")):
            return Path(_unquoted(match[match.re.groups]), _unquoted(match[2]))
    return None


def _rescue(dag: Dag, path: Path) -> None:
    dag.rescue = path
    for where, line in lines(path):
        match line.split():
            case [keyword, name] if keyword.upper() == "DONE" and name in dag.nodes:
                dag.rescued[name] = None
            case [keyword, *_] if keyword.upper() != "RETRY":  # every run starts its retries afresh
                raise where.error(f"{quoted(line)} does not fit {dag.path.name}; remove the line, or this rescue file")


def _unquoted(word: str | None) -> str:
    return (word or "").strip('"')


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

    def _statements(self, path: Path, above: tuple[str, ...]) -> Iterator[_Statement]:
        rest = iter(lines(path))
        self.opened.append(path)
        above = (*above, os.path.realpath(path))
        for where, line in rest:
            keyword, tail = split(line)
            if (keyword := keyword.upper()) == "REJECT":
                raise where.error("REJECT marks this file as one that must not run")
            if keyword in _UNSUPPORTED:
                raise where.error(f"{keyword} is not supported")
            if keyword not in _SYNTAX:
                raise where.error(f"{quoted(line.split()[0])} is not a DAGMan keyword{suggest(keyword, _SYNTAX)}")
            inline = None
            if keyword in ("JOB", "NODE", "FINAL", "SUBMIT-DESCRIPTION"):
                tail, inline = _inline(tail, rest, where)
            if not (match := _pattern(keyword).fullmatch(tail)):
                raise where.error(f"expected {keyword} {_SYNTAX[keyword][1]}")
            if keyword == "INCLUDE":
                yield from self._statements(self._nested(self.folder / _unquoted(match[1]), above, where), above)
            else:
                yield where, keyword, match.groups(), inline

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
        flags = re.sub(rf"DIR\s+{_NAME}", "", options.upper())
        kind: Any = "JOB" if keyword == "NODE" else keyword
        start = self.folder / _unquoted(folder) if folder else self.folder
        node = Node(self.prefix + name, kind, where, start, _unquoted(source), inline)
        node.noop, node.done = "NOOP" in flags, "DONE" in flags
        self.nodes[name] = self._add(node)

    def _splice(self, where: Where, above: tuple[str, ...], name: str, file: str, folder: str | None) -> None:
        self._claim(name, where)
        inner = _Scope(self.dag, f"{self.prefix}{name}+", self.folder / _unquoted(folder), self.opened)
        inner.read(self._nested(inner.folder / _unquoted(file), above, where), above)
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

    def _describe(self, where: Where, keyword: str, words: tuple[Any, ...]) -> None:
        name = words[5 if keyword == "SCRIPT" else 0]
        if name.upper() == "ALL_NODES":
            nodes = [node for node in self.nodes.values() if node.kind in ("JOB", "SUBDAG")]
        else:
            nodes = [self._find(name, where, keyword)]
        if keyword == "VARS":
            variables = _variables(words[2], words[1] and words[1].upper() == "APPEND", where)
            for node in nodes:
                node.variables.update(variables)
            return
        settings = self._settings(where, keyword, words)
        for node in nodes:
            for setting, value in settings.items():
                setattr(node, setting, value)

    def _settings(self, where: Where, keyword: str, words: tuple[Any, ...]) -> dict[str, Any]:
        def status(word: str | None) -> int | None:
            return None if word is None else where.whole(word, "the exit status", _LEAST)

        match keyword:
            case "SCRIPT":
                code, seconds, file, streams, kind, _, command = words
                defer = code and (where.whole(code, "the exit status"), where.whole(seconds, "the delay"))
                if unknown := _UNKNOWN_MACROS.intersection(command.upper().split()):
                    raise where.error(f"the macro {min(unknown)} is not supported")
                script = Script(where, tuple(command.split()), defer, file and (file, streams.upper()))
                return {} if kind.upper() == "HOLD" else {kind.lower(): script}
            case "RETRY":
                return {"retries": where.whole(words[1], "the number of retries"), "unless_exit": status(words[2])}
            case "ABORT-DAG-ON":
                returned = where.whole(words[2], "RETURN", 0, 255) if words[2] else (status(words[1]) or 0) % 256
                return {"abort_on": status(words[1]), "abort_status": returned}
            case "PRE_SKIP":
                return {"pre_skip": where.whole(words[1], "the exit status", 1, 255)}
            case "PRIORITY":
                return {"priority": where.whole(words[1], "the priority", _LEAST)}
            case "CATEGORY":
                return {"category": self._category(words[1])}
        return {"done": True}

    def _configure(self, where: Where, keyword: str, words: tuple[str, ...]) -> None:
        if keyword == "MAXJOBS":
            self.dag.limits[self._category(words[0])] = where.whole(words[1], "MAXJOBS", 1)
        elif keyword == "ENV" and words[0].upper() == "SET":
            self.dag.environment |= quoting.environment(words[1], where)
        elif keyword == "CONFIG":
            _configuration(self.dag, self._nested(self.folder / _unquoted(words[0]), (), where))
        elif keyword in ("DOT", "NODE_STATUS_FILE", "JOBSTATE_LOG") and not self.prefix:
            self.dag.reports.setdefault(keyword, self.folder / _unquoted(words[0]))
            if keyword == "NODE_STATUS_FILE" and words[1]:
                self.dag.status_seconds = int(words[1])


def _inline(tail: str, rest: Iterator[tuple[Where, str]], where: Where) -> tuple[str, submit.Lines | None]:
    """A description written in place. The options of the node may follow its end."""
    if not (match := re.match(r"\S+\s+(\{|@=\S+)(?!\S)", tail)):
        return tail, None
    end = match[1].replace("{", "}").replace("@=", "@")
    taken: list[tuple[Where, str]] = []
    for entry in rest:
        if entry[1].split(None, 1)[0] == end:
            return tail + entry[1].removeprefix(end), taken
        taken.append(entry)
    raise where.error(f"the description that starts here has no closing {quoted(end)}")


def _variables(text: str, append: bool | None, where: Where) -> dict[str, Variable]:
    variables, position = {}, 0
    while position < len(text):
        if not (match := _VARIABLE.match(text, position)):
            raise where.error(f'expected name="value" at {quoted(text[position:].strip())}')
        if match[1].lower().startswith("queue"):
            raise where.error('the name of a variable cannot start with "queue"')
        value = re.sub(r'\\(["\\])', r"\1", match[2]) if "\\" in match[2] else match[2]
        variables[canonical(match[1])], position = Variable(where, value, append), match.end()
    return variables


def _configuration(dag: Dag, path: Path) -> None:
    """Takes the settings that change a result. The others tune HTCondor's own daemons."""
    macros = Macros(path.parent, Where(str(path)))
    for queue in submit.statements(lines(path), macros):
        raise queue.where.error('a configuration file cannot have "queue"')

    def flag(name: str, default: bool) -> bool:
        return submit.truth(macros.get(name), macros, macros.where(name)) if name in macros else default

    def count(name: str) -> int:
        return macros.where(name).whole(macros.get(name) or "0", name.upper())

    dag.always_run_post = flag("dagman_always_run_post", False)
    dag.append_variables = flag("dagman_default_append_vars", False)
    dag.auto_rescue = flag("dagman_auto_rescue", True)
    dag.max_jobs = count("dagman_max_jobs_submitted")
    dag.max_scripts = {part: count(f"dagman_max_{part.lower()}_scripts") for part in ("PRE", "POST")}
    for name, default in {
        "dagman_node_job_failure_tolerance": False,
        "dagman_remove_job_list_on_failure": True,
    }.items():
        if flag(name, default) != default:
            raise macros.where(name).error(f"{name.upper()} is not supported")
