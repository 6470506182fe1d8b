"""Checks what users write: sizes, rates and names, in Python and in TOML files."""

import math
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from synchro.core.errors import SynchroError, suggest

MAX_FILE = 4 << 20
_AMOUNT = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgtp])(i?))?(b|bit)(/s)?\s*", re.IGNORECASE)


class PlanningError(SynchroError):
    """No flow or plan can be made from what was given."""


class TomlFile:
    """Its tables, and errors that point into it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            if path.exists() and (not path.is_file() or path.stat().st_size > MAX_FILE):
                raise PlanningError(f"{path} must be a regular file of up to {MAX_FILE >> 20} MB")
            self._source = path.read_text(encoding="utf-8-sig")
            self.tables = tomllib.loads(self._source)
            repr(self.tables)  # errors quote values, which fails for thousands of digits or levels
        except OSError as error:
            raise PlanningError(f"{path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise PlanningError(f"{path} is not UTF-8 text, as TOML must be; save it as UTF-8") from None
        except (ValueError, RecursionError) as error:
            raise PlanningError(f"{path} is not TOML: {error}") from None
        if isinstance(self.tables.get("title"), str):
            del self.tables["title"]

    def error(self, problem: str, *words: str) -> PlanningError:
        # tomllib keeps no positions, so look for the table's name and then the key.
        position = 0
        for word in words:
            pattern = re.compile(rf"^[ \t\[\"']*{re.escape(word)}[\"' \t]*[\]=.]", re.MULTILINE)
            position = found.end() if (found := pattern.search(self._source, position)) else position
        line = self._source.count("\n", 0, position) + 1
        return PlanningError(f"{self._path}, line {line}: {problem}")

    def entries(self, noun: str, keys: Mapping[str, Callable[[Any], Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each table's name and values. `keys` has the function that checks and converts each."""
        for name, table in self.tables.items():
            if not isinstance(table, dict):
                raise self.error(f'"{name}" is no {noun}; give each {noun} a table of its own, headed [name]', name)
            values: dict[str, Any] = {}
            for written, value in table.items():
                key = written.lower()
                if key not in keys:
                    nested = isinstance(value, dict) and value.keys() <= keys.keys()
                    advice = f'; write [{written}], or ["{name}.{written}"]' if nested else suggest(key, keys)
                    raise self.error(f'{noun} "{name}" has the unknown key "{written}"{advice}', name, written)
                if key in values:
                    raise self.error(f'{noun} "{name}" has the key "{key}" twice', name, written)
                try:
                    values[key] = keys[key](value)
                except ValueError as error:
                    raise self.error(f'{key} of {noun} "{name}" is {value!r}; give {error}', name, written) from None
            yield name, values


def size(value: object) -> float:
    """Bytes, from "16 GB" or "512 MiB". A bare number is refused: Slurm would read megabytes, others bytes."""
    return _amount(value, False, 'a size with its unit, such as "16 GB" or "512 MiB"')


def rate(value: object) -> float:
    return _amount(value, True, 'a rate with its unit, such as "100 MB/s" or "10 Gbit/s"')


def _amount(value: object, per_second: bool, wanted: str) -> float:
    found = _AMOUNT.fullmatch(value) if isinstance(value, str) else None
    # "Gb/s" means bits to some people and bytes to others.
    if not found or bool(found[5]) != per_second or not 0 < float(found[1]) < 1e18 or (per_second and found[4] == "b"):
        raise ValueError(wanted)
    power = " kmgtp".index((found[2] or " ").lower())
    unit: int = (1024 if found[3] else 1000) ** power
    return math.ceil(float(found[1]) * unit / (1 if len(found[4]) == 1 else 8))


def names(value: object) -> frozenset[str]:
    """One name, or a list of them."""
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple | set | frozenset) or not all(isinstance(item, str) for item in items):
        raise ValueError('a list of names, such as ["a", "b"]')
    return frozenset(items)


def caseless_names(value: object) -> frozenset[str]:
    return frozenset(name.casefold() for name in names(value))


def checked(wanted: str, holds: Callable[[Any], bool]) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not holds(value):
            raise ValueError(f"{wanted}, without quotes" if "number" in wanted and isinstance(value, str) else wanted)
        return value

    return check


text = checked("a name in quotes", lambda value: isinstance(value, str) and bool(value))
