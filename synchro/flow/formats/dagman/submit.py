"""Reads a submit description: definitions, conditionals, includes, and the `queue` statements."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from synchro.flow.formats.dagman.macros import Macros
from synchro.flow.formats.source import AbsentError, Where, lines, quoted, split

MAX_INCLUDES = 100
VERSION = (24, 0, 0)
"""The HTCondor release that `if version` compares with."""

Lines = Sequence[tuple[Where, str]]
Items = list[tuple[int, str]]
"""Those that a `queue` statement's slice keeps, each with its index in the whole list."""

_DEFINITION = re.compile(r"(\+?[\w.]+)\s*(@?=)\s*(.*)")
_INCLUDE = re.compile(r"include(\s+ifexist)?(\s+command\b[^:]*)?\s*:\s*(.*)", re.IGNORECASE)
_FOREACH = re.compile(r"(?<![^\s,])(in|from|matching)(?![^\s(\[])", re.IGNORECASE)
_SLICE = re.compile(r"\[ *(-?\d{1,9})? *: *(-?\d{1,9})? *(?:: *([1-9]\d{0,8})? *)?\]")
_SEPARATOR = re.compile(r"\s*,\s*|\s+")
_TRUTH = {"true": True, "yes": True, "t": True, "false": False, "no": False, "f": False, "": False}


class Queue(NamedTuple):
    where: Where
    text: str
    """What follows the word `queue`."""
    block: list[str]
    """The lines between parentheses, if the list goes on below."""


class Batch(NamedTuple):
    """The jobs of one `queue` statement."""

    where: Where
    names: list[str]
    """The macros that an item defines; none if the statement has only a count."""
    items: Items
    repeats: int

    def enter(self, number: int, macros: Macros) -> None:
        """Defines the macros of one of them."""
        row, step = divmod(number, self.repeats)
        index, item = self.items[row]
        values = _SEPARATOR.split(item, len(self.names) - 1) if len(self.names) > 1 else [item]
        for name, value in zip(self.names, values + [""] * len(self.names), strict=False):
            macros.define(name, value, self.where)
        for name, count in {"step": step, "row": row, "itemindex": index}.items():
            macros.literal(name, count)


def truth(text: str, macros: Macros, where: Where) -> bool:
    if (known := _TRUTH.get(text.lower())) is not None:
        return known
    if not isinstance(value := macros.evaluate(text, where), int | float):
        raise where.error(f"{quoted(text)} must be True or False")
    return bool(value)


def statements(description: Lines, macros: Macros, included: list[str] | None = None) -> Iterator[Queue]:
    """Defines the macros line by line, and pauses at each `queue`."""
    included = [] if included is None else included
    # For each open `if`: "now" in the branch that counts, "later" before it, and "never" after it.
    branches: list[tuple[Where, str]] = []
    rest = iter(description)
    for where, line in rest:
        active = not branches or branches[-1][1] == "now"
        word, tail = split(line)
        word = word.lower()
        if match := _DEFINITION.fullmatch(line):
            value = match[3] if match[2] == "=" else "\n".join(_block(rest, f"@{match[3]}", where))
            if active:
                macros.define(match[1], value, where)
        elif word == "if":
            branches.append((where, "never" if not active else "now" if _condition(tail, macros, where) else "later"))
        elif word in ("elif", "else", "endif"):
            if not branches:
                raise where.error(f'"{word}" has no "if"')
            if tail and word != "elif":
                raise where.error(f'nothing may follow "{word}"')
            start, state = branches.pop()
            if word != "endif":
                taken = state == "later" and (word == "else" or _condition(tail, macros, where))
                branches.append((start, "now" if taken else "later" if state == "later" else "never"))
        elif word == "queue":
            below = _block(rest, ")", where) if tail.count("(") > tail.count(")") else []
            if active:
                yield Queue(where, tail, below)
        elif not active:
            continue
        elif match := _INCLUDE.fullmatch(line):
            included.append(name := macros.expand(match[3], where))
            if match[2] or name.endswith("|"):
                raise where.error("including the output of a command is not supported; let a PRE script write a file")
            if len(included) > MAX_INCLUDES:
                raise where.error(f"more than {MAX_INCLUDES} files are included; does one include itself?")
            if not match[1] or os.path.exists(macros.folder / name):
                yield from statements(lines(macros.folder / name), macros, included)
        else:
            raise where.error(f'{quoted(line)} is not of the form "name = value", and is no supported statement')
    if branches:
        raise branches[-1][0].error('"if" has no "endif"')


def _block(rest: Iterator[tuple[Where, str]], end: str, where: Where) -> list[str]:
    """Takes the lines up to `end`."""
    taken: list[str] = []
    for _, line in rest:
        if line == end:
            return taken
        taken.append(line)
    raise where.error(f"what starts here must end with {quoted(end)} on a line of its own")


def _condition(text: str, macros: Macros, where: Where) -> bool:
    negated = text.startswith("!")
    text = text.removeprefix("!").strip()
    if match := re.fullmatch(r"defined\b\s*(.*)", text, re.IGNORECASE):
        value = bool(macros.expand(match[1] if "$" in match[1] else f"$({match[1]})", where))
    elif match := re.fullmatch(r"version\s*([<>=!]=|[<>])\s*(\d{1,4}(?:\.\d{1,4}){1,2})", text, re.IGNORECASE):
        other = tuple(map(int, match[2].split(".")))
        ours = VERSION[: len(other)]
        value = macros.evaluate(f"{(ours > other) - (ours < other)} {match[1]} 0", where)
    else:
        value = truth(macros.expand(text, where).strip(), macros, where)
    return value != negated


def batch(queue: Queue, macros: Macros, earlier: Iterator[Items]) -> Batch:
    """The next of `earlier`, if there is one, takes the place of the items, which may have changed since."""
    where, text = queue.where, macros.expand(queue.text, queue.where).strip()
    names, items = list[str](), [(0, "")]
    if match := _FOREACH.search(text):
        head = text[: match.start()].replace(",", " ").split()
        names = [word for word in head if word.isidentifier()] or ["item"]
        known = next(earlier, None)
        items = _items(match[1].lower(), text[match.end() :].strip(), queue, macros) if known is None else known
        text = " ".join(word for word in head if not word.isidentifier())
    repeats = macros.evaluate(text, where) if text else 1
    if type(repeats) is not int or repeats < 0:
        raise where.error(f"{quoted(text)} is not a number of jobs")
    return Batch(where, names, items, repeats)


def _items(form: str, text: str, queue: Queue, macros: Macros) -> Items:
    kind, kept = "any", slice(None)
    if form == "matching" and (match := re.match(r"(file|dir|any)s?(?![^\s(\[])", text, re.IGNORECASE)):
        kind, text = match[1].lower(), text[match.end() :].lstrip()
    if match := _SLICE.match(text):
        kept, text = slice(*(part and int(part) for part in match.groups())), text[match.end() :].lstrip()
    if text.startswith("("):
        items = [line for line in (text[1:].removesuffix(")").strip(), *queue.block) if line]
    elif not text:
        raise queue.where.error(f'"{form}" must be followed by the items')
    elif form != "from":
        items = [text]
    elif text.endswith("|"):
        raise queue.where.error("items from a command are not supported; let a PRE script write them to a file")
    else:
        try:
            items = [line for _, line in lines(macros.folder / text)]
        except AbsentError as error:
            raise AbsentError(f"{queue.where}: {error}") from None
    if form != "from":
        items = [word for line in items for word in _SEPARATOR.split(line) if word]
    if form == "matching":
        found = (name for pattern in items for name in sorted(glob.glob(pattern, root_dir=macros.folder)))
        names = dict.fromkeys(name.rstrip("/") for name in found)
        items = [name for name in names if kind == "any" or (macros.folder / name).is_dir() == (kind == "dir")]
    return list(enumerate(items))[kept]
