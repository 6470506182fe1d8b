"""What a user sets, in a run's folder, for activities that have not started yet."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from synchro.core.errors import suggest
from synchro.flow.planning.values import TomlFile, checked, text

FILE = "settings.toml"
_KEYS: dict[str, Callable[[Any], Any]] = {
    "resource": text,
    "implementation": text,
    "settings": checked("a table, such as { steps = 500 }", lambda value: isinstance(value, dict)),
}


@dataclass
class Settings:
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)

    def of(self, name: str, origin: str) -> Mapping[str, Any]:
        """The table of one case of a sweep stands in for that of the whole."""
        return self.tables.get(name) or self.tables.get(origin, {})


def read_settings(path: Path, choices: Callable[[str], Mapping[str, Collection[str]]]) -> Settings:
    """`choices` gives the names that each key of an activity may hold, and raises ValueError if there is none such."""
    if not path.exists():
        return Settings()
    file = TomlFile(path)
    settings = Settings(dict(file.entries("activity", _KEYS)))
    for name, table in settings.tables.items():
        try:
            allowed = choices(name)
        except ValueError as error:
            raise file.error(str(error), name) from None
        for key, value in table.items():
            for each in value if key == "settings" else [value]:
                if each not in allowed[key]:
                    problem = f'"{name}" has no {key.removesuffix("s")} "{each}"{suggest(each, allowed[key])}'
                    raise file.error(problem, name, key)
    return settings
