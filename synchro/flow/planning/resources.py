"""The places where activities can run, and the TOML file that describes them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from synchro import launchers
from synchro.flow.planning.values import PlanningError, TomlFile, caseless_names, checked, names, rate, size, text

MAX_RESOURCES = 10_000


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
    def sized_launcher(self) -> str:
        """A pilot takes its size from the resource, unless it states one."""
        if self.launcher.partition(":")[0] != "pilot" or not self.described or "cores" in self.launcher.lower():
            return self.launcher
        return f"{self.launcher}{',' if ':' in self.launcher else ':'}cores={self.cores or 1}"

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
    file = TomlFile(Path(path))
    if not 1 <= len(file.tables) <= MAX_RESOURCES:
        raise PlanningError(f"{path} needs 1 to {MAX_RESOURCES:,} resources, each a table such as [laptop]")
    resources = []
    for name, values in file.entries("resource", _KEYS):
        resources.append(resource := Resource(name, **values))
        if resource.reservation and resource.local:
            raise file.error(f'the reservation of "{name}" needs launcher = "slurm"', name, "reservation")
        if not name or not name.isprintable():
            raise PlanningError(f"{path}: {name!r} cannot name a resource; give printable text")
        if name == "local" and not resource.local:
            raise file.error('the name "local" is for this host; give the resource another', name)
    return resources


def _environment(value: object) -> dict[str, str]:
    if not isinstance(value, dict) or not all(type(each) in (str, int, float) for each in value.values()):
        raise ValueError('a table of variables, such as { OMP_NUM_THREADS = "4" }')
    if any(not name or "=" in name or "\0" in f"{name}{each}" for name, each in value.items()):
        raise ValueError('variables that have a name without "=", and no null character')
    return {name: str(each) for name, each in value.items()}


def _launcher(value: object) -> str:
    name, colon, options = text(value).partition(":")
    try:
        launchers.check(str(value))
    except launchers.LaunchError as error:
        raise ValueError(f"another, since {error}") from None
    return str(name.strip().lower() + colon + options)


_KEYS: dict[str, Callable[[Any], Any]] = {
    "launcher": _launcher,
    "cores": checked("a whole number, 1 or more", lambda value: type(value) is int and 1 <= value < 1e12),
    "memory": size,
    "software": caseless_names,
    "speed": checked("a number above 0", lambda value: type(value) in (int, float) and 1e-12 < value < 1e12),
    "cost": checked("a number, 0 or more", lambda value: type(value) in (int, float) and 0 <= value < 1e12),
    "bandwidth": rate,
    "users": names,
    "reservation": text,
    "start": checked(
        "a date and time without quotes, such as 2030-01-31T08:00:00",
        lambda value: type(value) is datetime and 1970 < value.year < 3000,
    ),
    "environment": _environment,
}
