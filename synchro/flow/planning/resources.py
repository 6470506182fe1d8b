"""The places where activities can run, and the TOML file that describes them."""

import math
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from synchro.core.errors import SynchroError, suggest

MAX_RESOURCES = 10_000
MAX_FILE = 4 << 20
_AMOUNT = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgtp])(i?))?(b|bit)(/s)?\s*", re.IGNORECASE)


class PlanningError(SynchroError):
    """No flow or plan can be made from what was given."""


@dataclass(frozen=True)
class Resource:
    name: str
    launcher: str = "local"
    cores: int | None = None
    """None takes one activity at a time, whatever its size."""
    memory: float = math.inf
    software: frozenset[str] = frozenset()
    speed: float = 1
    cost: float = 0
    """Of a core for an hour."""
    bandwidth: float = math.inf
    users: frozenset[str] | None = None
    reservation: str | None = None
    start: datetime | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    described: bool = True
    """False for this machine, or a share of it, when no file describes it: it is taken to meet every need."""

    @property
    def local(self) -> bool:
        return self.launcher == "local"

    @property
    def filed_as(self) -> str:
        """Its name in the history."""
        return self.name if self.described else self.launcher


def equal_resources(count: int) -> list[Resource]:
    if not 1 <= count <= MAX_RESOURCES:
        raise PlanningError(f"the number of resources is {count:,}; give 1 to {MAX_RESOURCES:,}")
    return [Resource(f"r{number}", described=False) for number in range(1, count + 1)]


def read_resources(path: str | Path) -> list[Resource]:
    """One resource for each table of the file."""
    path = Path(path)
    try:
        if path.exists() and (not path.is_file() or path.stat().st_size > MAX_FILE):
            raise PlanningError(f"{path}: a resources file is a regular file of up to {MAX_FILE >> 20} MB")
        source = path.read_text(encoding="utf-8-sig")
        tables = tomllib.loads(source)
    except OSError as error:
        raise PlanningError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise PlanningError(f"{path} is not UTF-8 text, as TOML must be; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise PlanningError(f"{path} is not TOML: {error}") from None
    if isinstance(tables.get("title"), str):
        del tables["title"]
    if not 1 <= len(tables) <= MAX_RESOURCES:
        raise PlanningError(f"{path} needs 1 to {MAX_RESOURCES:,} resources, each a table such as [laptop]")

    def refuse(problem: str, *words: str) -> PlanningError:
        # tomllib keeps no positions, so look for the table's name and then the key.
        position = 0
        for word in words:
            found = re.compile(rf"^[ \t\[\"']*{re.escape(word)}[\"' \t]*[\]=.]", re.MULTILINE).search(source, position)
            position = found.end() if found else position
        line = source.count("\n", 0, position) + 1
        return PlanningError(f"{path}, line {line}: {problem}")

    resources = []
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise refuse(f'"{name}" is not a resource; give each one a table of its own, such as [laptop]', name)
        values: dict[str, Any] = {}
        for written, value in table.items():
            key = written.lower()
            if key not in _KEYS:
                nested = isinstance(value, dict) and value.keys() <= _KEYS.keys()
                advice = f"; for a resource, write [{written}]" if nested else suggest(key, _KEYS)
                raise refuse(f'resource "{name}" has the unknown key "{written}"{advice}', name, written)
            if key in values:
                raise refuse(f'resource "{name}" has the key "{key}" twice', name, written)
            try:
                values[key] = _KEYS[key](value)
            except ValueError as error:
                raise refuse(f'{key} of resource "{name}" is {value!r}; give {error}', name, written) from None
        if "reservation" in values and values.get("launcher", "local") == "local":
            raise refuse(f'resource "{name}" has a reservation, which needs launcher = "slurm"', name, "reservation")
        resources.append(Resource(name, **values))
    return resources


def size(value: object) -> float:
    """Bytes, from "16 GB" or "512 MiB". A bare number is refused: Slurm would read megabytes, others bytes."""
    return _amount(value, False, 'a size with its unit, such as "16 GB" or "512 MiB"')


def _rate(value: object) -> float:
    return _amount(value, True, 'a rate with its unit, such as "100 MB/s" or "10 Gbit/s"')


def _amount(value: object, rate: bool, wanted: str) -> float:
    found = _AMOUNT.fullmatch(value) if isinstance(value, str) else None
    # "Gb/s" means bits to some people and bytes to others.
    if not found or bool(found[5]) != rate or not 0 < float(found[1]) < 1e18 or (rate and found[4] == "b"):
        raise ValueError(wanted)
    power = " kmgtp".index((found[2] or " ").lower())
    return math.ceil(float(found[1]) * (1024 if found[3] else 1000) ** power / (1 if len(found[4]) == 1 else 8))


def names(value: object) -> frozenset[str]:
    """One name, or a list of them."""
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple | set | frozenset) or not all(isinstance(item, str) for item in items):
        raise ValueError('a list of names, such as ["a", "b"]')
    return frozenset(items)


def checked(wanted: str, holds: Callable[[Any], bool]) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not holds(value):
            raise ValueError(wanted)
        return value

    return check


def _environment(value: object) -> dict[str, str]:
    if not isinstance(value, dict) or not all(type(each) in (str, int, float) for each in value.values()):
        raise ValueError('a table of variables, such as { OMP_NUM_THREADS = "4" }')
    return {name: str(each) for name, each in value.items()}


def _launcher(value: object) -> str:
    name, colon, options = text(value).partition(":")
    return str(name.strip().lower() + colon + options)


text = checked("a name in quotes", lambda value: isinstance(value, str) and bool(value))
_KEYS: dict[str, Callable[[Any], Any]] = {
    "launcher": _launcher,
    "cores": checked("a whole number, 1 or more", lambda value: type(value) is int and 1 <= value < 1e12),
    "memory": size,
    "software": names,
    "speed": checked("a number above 0", lambda value: type(value) in (int, float) and 1e-12 < value < 1e12),
    "cost": checked("a number, 0 or more", lambda value: type(value) in (int, float) and 0 <= value < 1e12),
    "bandwidth": _rate,
    "users": names,
    "reservation": text,
    "start": checked("a date and time without quotes, such as 2030-01-31T08:00:00", lambda v: type(v) is datetime),
    "environment": _environment,
}
