"""Words what a user's function has raised inside the engine, in the one line that the journal keeps."""

import os
import traceback
from collections.abc import Callable

from synchro.core.errors import SynchroError
from synchro.system.failure import PACKAGE

OF_USERS = (Exception, SystemExit)
"""What a user's function may raise without ending the engine."""
_NOT_THEIRS = (PACKAGE, os.path.dirname(os.__file__), "<")


def summary(error: BaseException) -> str:
    """For an error in the user's code, it says where."""
    if isinstance(error, SynchroError) or not (last := _last(error, _is_theirs)):
        return _cause(error)
    return f"{_cause(error)} ({os.path.basename(last[0])}, line {last[1]})"


def summary_in(file: str, shown: str, error: BaseException) -> str:
    """For an error while `file` is executed. It starts with the line there."""
    if not (last := _last(error, file.__eq__)):
        return f"{shown}: {summary(error)}"
    return f"{shown}, line {last[1]}: {_cause(error) if last == _last(error, _is_theirs) else summary(error)}"


def _is_theirs(file: str) -> bool:
    return not file.startswith(_NOT_THEIRS)


def _last(error: BaseException, counts: Callable[[str], bool]) -> tuple[str, int] | None:
    """The innermost file and line of the traceback, among the files that count."""
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return next((place for place in reversed(places) if counts(place[0])), None)


def _cause(error: BaseException) -> str:
    if isinstance(error, SynchroError):
        return str(error)
    stand_in = isinstance(error, ValueError) and "embedded null" in str(error)
    advice = "; a path with a value of the run in it can be used only by an activity" * stand_in
    return f"{type(error).__name__}: {error}{advice}"
