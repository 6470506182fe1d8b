"""The macros of a submit description: $(name), $$(attribute), and functions such as $INT and $Fnx."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from synchro.flow.formats.dagman.expressions import evaluate
from synchro.flow.formats.source import Where, quoted

MAX_DEPTH = 50
MAX_LENGTH = 1 << 22
MAX_EXPANSIONS = 100_000

_FUNCTIONS = "ENV|INT|REAL|CHOICE|SUBSTR|RANDOM_CHOICE|RANDOM_INTEGER|BASENAME|DIRNAME|EVAL|STRING|F[fpduwnxbqa]*"
_OPENING = re.compile(rf"\$(\$|{_FUNCTIONS}|)\(")
_NAME = re.compile(r"[\w.]+")
_NUMBER_FORMAT = re.compile(r"[^%]*%[-+ #0]*\d{0,3}(\.\d{1,3})?[diuxXoeEfgG][^%]*")
_PREDEFINED = {"dollar": "$", "iswindows": "0", "islinux": "1", "opsys": "LINUX", "arch": os.uname().machine.upper()}


def canonical(name: str) -> str:
    """Names ignore case, and "+Name" is short for "My.Name"."""
    return "my." + name[1:].lower() if name.startswith("+") else name.lower()


class Macros:
    def __init__(self, folder: Path, where: Where, seed: str = "") -> None:
        """The same `seed` gives the same random choices, so that a resume finds the job that was started."""
        self.folder = folder
        self._origin, self._seed, self._draws = where, seed, 0
        self._values: dict[str, tuple[str, Where]] = {}
        self._expansions = self._depth = 0

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def copy(self, seed: str) -> "Macros":
        other = Macros(self.folder, self._origin, seed)
        other._values = self._values.copy()
        return other

    def names(self) -> list[str]:
        return list(self._values)

    def define(self, name: str, value: str, where: Where) -> None:
        """A value is expanded when it is used, except that its own name stands for the earlier value."""
        name = canonical(name)
        if "$(" in value and name in value.lower():
            earlier = self._raw(name)
            own = re.compile(rf"(?<!\$)\$\({re.escape(name)}(?::([^()]*))?\)", re.IGNORECASE)
            if len(own.findall(value)) * len(earlier) > MAX_LENGTH:
                raise where.error(f"the value grows beyond the limit of {MAX_LENGTH:,} characters")
            value = own.sub(lambda match: earlier or match[1] or "", value)
        self._values[name] = value, where

    def literal(self, name: str, value: object) -> None:
        """Defines a macro whose value is not searched for further macros."""
        self._values[name] = str(value).replace("$", "$(DOLLAR)"), self._origin

    def where(self, name: str) -> Where:
        return self._values[name][1] if name in self._values else self._origin

    def get(self, name: str) -> str:
        """The expanded value; empty if there is none."""
        return self.expand(self._values[name][0], self.where(name)).strip() if name in self._values else ""

    def evaluate(self, text: str, where: Where) -> Any:
        """A ClassAd expression, which may use the job's own attributes."""
        return evaluate(text, self._attribute, where)

    def expand(self, text: str, where: Where) -> str:
        if "$" not in text:
            return text
        if self._depth == 0:
            self._expansions = 0
        pieces, position, length = [], 0, 0
        while match := _OPENING.search(text, position):
            if (end := _closing(text, match.end())) < 0:
                break
            self._descend(where)
            try:
                value = self._apply(match[1], self.expand(text[match.end() : end], where), where)
            finally:
                self._depth -= 1
            pieces += [text[position : match.start()], value]
            position, length = end + 1, length + len(value)
            if length > MAX_LENGTH:
                raise where.error(f"the value grows beyond the limit of {MAX_LENGTH:,} characters")
        return "".join(pieces) + text[position:]

    def _descend(self, where: Where) -> None:
        if self._depth >= MAX_DEPTH or self._expansions >= MAX_EXPANSIONS:
            raise where.error("the macros refer to each other in a circle, or nest too deeply")
        self._depth += 1
        self._expansions += 1

    def _draw(self, choices: Sequence[Any]) -> str:
        import random

        self._draws += 1
        return str(random.Random(f"{self._seed} {self._draws}").choice(choices))

    def _raw(self, name: str) -> str:
        return self._values[name][0] if name in self._values else _PREDEFINED.get(name, "")

    def _value(self, word: str, where: Where) -> str:
        """The argument of a function is the name of a macro, or else stands for itself."""
        return self.expand(self._raw(word.lower()), where) or word

    def _attribute(self, name: str) -> Any:
        alias = {"requestcpus": "request_cpus", "cpus": "request_cpus", "clusterid": "cluster", "procid": "process"}
        key = f"my.{name}" if f"my.{name}" in self else alias.get(name, "")
        if key not in self:
            return 1 if key == "request_cpus" else _PREDEFINED[name] if name in ("opsys", "arch") else None
        self._descend(self.where(key))
        try:
            return self.evaluate(self.get(key), self.where(key))
        finally:
            self._depth -= 1

    def _number(self, word: str, where: Where) -> float:
        value = self.evaluate(text := self._value(word, where), where)
        if not isinstance(value, int | float) or not abs(value) < 1e300:
            raise where.error(f"{quoted(text)} is not a number")
        return value

    def _apply(self, function: str, body: str, where: Where) -> str:
        name, colon, default = body.partition(":")
        if not function:
            if not _NAME.fullmatch(name):
                return f"$({body})"
            return self.expand(self._raw(name.lower()), self._values.get(name.lower(), ("", where))[1]) or default
        if function == "ENV":
            return os.environ.get(name, default if colon else "UNDEFINED")
        if function == "$":
            return self._matched(body, where)
        if function[0] == "F" or function in ("BASENAME", "DIRNAME"):
            letters = {"BASENAME": "nx", "DIRNAME": "p"}.get(function, function[1:])
            return _file_part(self._value(body.strip(), where), letters, self.folder)
        try:
            return self._call(function, [word.strip() for word in body.split(",")], where)
        except (ValueError, IndexError, OverflowError):
            raise where.error(f"the arguments of {quoted(f'${function}({body})')} do not fit") from None

    def _matched(self, body: str, where: Where) -> str:
        """HTCondor fills in $$() once the job has a machine."""
        expression, colon, default = (body[1:-1], "", "") if body.startswith("[") else body.partition(":")
        value = self.evaluate(expression, where)
        if value is None and not colon:
            raise where.error(f"{quoted(f'$$({body})')} needs an attribute that only an HTCondor pool has")
        return default if value is None else str(value).lower() if isinstance(value, bool) else str(value)

    def _call(self, function: str, words: list[str], where: Where) -> str:
        first, *rest = words
        if function in ("INT", "REAL"):
            (layout,) = rest or ["%d" if function == "INT" else "%.16G"]
            if not _NUMBER_FORMAT.fullmatch(layout):
                raise ValueError
            number = self._number(first, where)
            return layout % (math.trunc(number) if function == "INT" or layout[-1] in "xXo" else number)
        if function == "SUBSTR":
            start, *length = (int(self._number(word, where)) for word in rest)
            return self.expand(self._raw(first.lower()), where)[start:][: length[0] if length else None]
        if function == "RANDOM_INTEGER":
            least, most, step = ([int(self._number(word, where)) for word in words] + [1])[:3]
            return self._draw(range(least, most + 1, step))
        if function in ("EVAL", "STRING"):
            raise where.error(f"${function}() is not supported")
        choices = rest if function == "CHOICE" else words
        if len(choices) == 1:
            choices = [word.strip() for word in self._value(choices[0], where).split(",")]
        if function == "RANDOM_CHOICE":
            return self._draw(choices)
        if (index := int(self._number(first, where))) < 0:
            raise IndexError
        return choices[index]


def _closing(text: str, start: int) -> int:
    depth = 1
    for match in re.compile("[()]").finditer(text, start):
        if (depth := depth + (1 if match[0] == "(" else -1)) == 0:
            return match.start()
    return -1


def _file_part(path: str, letters: str, folder: Path) -> str:
    path = path.strip('"')
    if "f" in letters:
        path = str(folder / path)
    if "u" in letters:
        path = path.replace("\\", "/")
    if set(letters) & set("pdnx"):
        *folders, name = path.split("/")
        stem, extension = os.path.splitext(name)
        kept = folders if "p" in letters else folders[-letters.count("d") :] if "d" in letters else []
        path = "".join(f"{part}/" for part in kept) + stem * ("n" in letters) + extension * ("x" in letters)
        if "b" in letters and "n" not in letters:
            path = path.removeprefix(".") if "x" in letters else path.removesuffix("/")
    if "w" in letters:
        path = path.replace("/", "\\")
    quote = "" if "q" not in letters else "'" if "a" in letters else '"'
    return quote + path + quote
