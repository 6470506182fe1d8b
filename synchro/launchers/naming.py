"""Makes a launcher from a text such as "slurm:queue=long,wall_time=12:00:00"."""

import re
from collections.abc import Callable
from typing import Any

from synchro.core.errors import suggest
from synchro.launchers.job import LaunchError, StrPath
from synchro.launchers.launcher import Launcher
from synchro.launchers.local import Steps, local

_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def create(text: str, *, folder: StrPath | None = None, survive: bool = False, cores: int | None = None) -> Launcher:
    """`folder` takes a pilot's files, and `cores` is its size if the text gives none."""
    name, settings = _parse(text)
    if name == "local":
        return local(survive)
    if name == "steps":
        return Steps(survive, **settings)
    from synchro.launchers.batch import Batch

    if name == "pilot" and not settings.setdefault("cores", cores):
        raise LaunchError('a pilot needs a size, such as "pilot:cores=64"')
    return Batch(survive=survive, folder=folder, **settings)


def check(text: str) -> None:
    """Raises LaunchError if the text can name no launcher, on any host."""
    _parse(text)


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or not int(text):
        raise ValueError("a whole number, 1 or more")
    return int(text)


def _seconds(text: str) -> float:
    """One colon is refused: it means minutes and seconds to Slurm, and hours and minutes to LSF."""
    if clock := re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,5}):(\d\d):(\d\d)", text):
        return sum(int(part or 0) * unit for part, unit in zip(clock.groups(), (86400, 3600, 60, 1), strict=True))
    if amount := re.fullmatch(r"(\d+(?:\.\d+)?) *(s|m|min|h|d|)", text.lower()):
        return float(amount[1]) * _UNITS[amount[2]]
    raise ValueError("a time such as 90s, 30m, 12h or 12:00:00")


def _word(text: str) -> str:
    if not text:
        raise ValueError("a name")
    return text


_BATCH: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(["queue", "account", "reservation"], _word),
    **dict.fromkeys(["wall_time", "poll", "patience"], _seconds),
    "nodes": _count,
}
_KEYS: dict[str, dict[str, Callable[[str], Any]]] = {
    "local": {},
    "steps": {"cores": _count},
    "pilot": {**_BATCH, "cores": _count, "idle": _seconds, "scheduler": str.lower},
    **dict.fromkeys(["slurm", "pbs", "lsf", "flux"], _BATCH),
}
_MEANT = {"partition": "queue", "time": "wall_time"}


def _parse(text: str) -> tuple[str, dict[str, Any]]:
    name, _, rest = text.partition(":")
    if (name := name.strip().lower()) not in _KEYS:
        raise LaunchError(f'there is no launcher "{name}"{suggest(name, _KEYS)}')
    if "\0" in text:
        raise LaunchError(f'the settings of the launcher "{name}" hold a null character')
    settings: dict[str, Any] = {}
    options = {}
    # A comma that no key follows is part of a value, as in queue=a,b.
    for item in re.split(r",(?=\s*(?:[\w.-]+\s*=|$))", rest):
        written, _, value = (part.strip() for part in item.partition("="))
        key = written.lower().replace("-", "_")
        if "." in key:
            options[written] = value
        elif key in settings:
            raise LaunchError(f'the launcher "{text}" has "{key}" twice')
        elif key in _KEYS[name]:
            try:
                settings[key] = _KEYS[name][key](value)
            except ValueError as error:
                raise LaunchError(f'the launcher "{name}" has {key}={value!r}; give {error}') from None
        elif item.strip():
            advice = suggest(_MEANT.get(key, key), _KEYS[name])
            raise LaunchError(f'the launcher "{name}" has no setting "{written}"{advice}')
    if name not in ("local", "steps"):
        from synchro.launchers.terms import Terms

        prefix = settings.setdefault("scheduler", "slurm" if name == "pilot" else name) + "."
        ours = [key for key in options if re.fullmatch(re.escape(prefix) + r"[a-z][\w-]*", key, re.IGNORECASE)]
        settings["options"] = {key[len(prefix) :]: options.pop(key) for key in ours}
        Terms(**settings)
    if options:
        raise LaunchError(f'the launcher "{name}" has no setting "{min(options)}"')
    return name, settings
