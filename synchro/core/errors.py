"""The exceptions that users meet, and the wording that their messages share."""

from collections.abc import Iterable
from typing import Any


class SynchroError(RuntimeError):
    """The program used synchro in a way that cannot work."""


class HubError(SynchroError):
    """The hub cannot be set up or reached, or has refused this member."""


class Cancelled(BaseException):
    """A signal abandoned a cancellable call. Like KeyboardInterrupt, it passes `except Exception`."""

    def __init__(self, signal: str, data: Any = None) -> None:
        super().__init__(signal, data)
        self.signal = signal
        self.data = data

    def __str__(self) -> str:
        return f'by the signal "{self.signal}"'


def closest(name: str, known: Iterable[str]) -> str | None:
    """The known name that this one is likely a misspelling of."""
    from difflib import get_close_matches

    return next(iter(get_close_matches(str(name), known, n=1)), None)


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the likely intention, or the choices."""
    choices = sorted(known)
    if close := closest(name, choices):
        return f'; did you mean "{close}"?'
    return "; the choices are " + ", ".join(f'"{each}"' for each in choices[:20]) if choices else ""


def listed(members: Iterable[object], noun: str = "rank") -> str:
    """Names members in a message: "rank 3", or "ranks 0, 2"."""
    names = [str(member) for member in members]
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return f"{noun}{'s' * (len(names) > 1)} {', '.join(names[:8])}{more}"
