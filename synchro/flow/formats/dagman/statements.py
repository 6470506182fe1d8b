"""The syntax of the statements in a DAG file, each taken by itself."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from synchro.core.errors import suggest
from synchro.flow.formats.dagman import submit
from synchro.flow.formats.dagman.dag import Script, Variable
from synchro.flow.formats.dagman.macros import canonical
from synchro.flow.formats.source import Where, lines, quoted, split

Words = tuple[Any, ...]
"""The groups of a keyword's pattern; None for one that is left out."""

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


@cache
def _pattern(keyword: str) -> re.Pattern[str]:
    return re.compile(_SYNTAX[keyword][0].replace(" ", r"\s++"), re.IGNORECASE)


def statement(where: Where, line: str, rest: Iterator[tuple[Where, str]]) -> tuple[str, Words, submit.Lines | None]:
    """Its keyword, its words, and a description written in place, whose lines it takes from `rest`."""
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
    return keyword, match.groups(), inline


def first_file(path: Path) -> Path | None:
    """The first submit file, splice or include that a DAG file names."""
    for _, line in lines(path):
        keyword, tail = split(line)
        match = _pattern(keyword.upper()).fullmatch(tail) if keyword.upper() in _NAMING else None
        if match and match.re.groups == 1:
            return Path(unquoted(match[1]))
        if match and not match[2].startswith(("{", "@=")):
            return Path(unquoted(match[match.re.groups]), unquoted(match[2]))
    return None


def unquoted(word: str | None) -> str:
    return (word or "").strip('"')


def flags(options: str) -> tuple[bool, bool]:
    """Whether the options of a node have NOOP, and DONE."""
    words = re.sub(rf"DIR\s+{_NAME}", "", options.upper())
    return "NOOP" in words, "DONE" in words


def settings(where: Where, keyword: str, words: Words) -> dict[str, Any]:
    """The fields of a Node that a statement sets."""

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
    return {"done": True}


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


def variables(text: str, append: bool | None, where: Where) -> dict[str, Variable]:
    found, position = {}, 0
    while position < len(text):
        if not (match := _VARIABLE.match(text, position)):
            raise where.error(f'expected name="value" at {quoted(text[position:].strip())}')
        if match[1].lower().startswith("queue"):
            raise where.error('the name of a variable cannot start with "queue"')
        value = re.sub(r'\\(["\\])', r"\1", match[2]) if "\\" in match[2] else match[2]
        found[canonical(match[1])], position = Variable(where, value, append), match.end()
    return found
