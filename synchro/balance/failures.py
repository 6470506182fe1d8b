"""Carries a task's exception to every rank, with its traceback and its item."""

import pickle
import reprlib
import traceback
from dataclasses import dataclass
from typing import Any, NoReturn

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 200


class TaskError(Exception):
    """The cause of a task's exception where `map` or `pool` raises it: its `item`, `rank` and traceback."""

    def __init__(self, item: Any, rank: int, trace: str) -> None:
        super().__init__(item, rank, trace)
        self.item, self.rank, self.trace = item, rank, trace

    def __str__(self) -> str:
        return f"the task for {_brief.repr(self.item)} failed on rank {self.rank}:\n{self.trace.rstrip()}"


@dataclass
class Failure:
    """A task's exception, in a form that survives the way."""

    error: bytes
    item: bytes
    item_text: str
    rank: int
    trace: str

    @classmethod
    def of(cls, item: Any, error: Exception, rank: int) -> "Failure":
        trace = "".join(traceback.format_exception(error))
        return cls(_pickled(error), _pickled(item), _brief.repr(item), rank, trace)

    def raise_here(self) -> NoReturn:
        cause = TaskError(_unpickled(self.item, self.item_text), self.rank, self.trace)
        if not isinstance(error := _unpickled(self.error, None), Exception):
            raise cause
        error.add_note(f"in the task for {self.item_text}, on rank {self.rank}")
        raise error from cause


def _pickled(value: Any) -> bytes:
    try:
        return pickle.dumps(value)
    except Exception:
        return b""


def _unpickled(data: bytes, otherwise: Any) -> Any:
    """Many exceptions pickle and then fail to load, since their constructors do not take their `args`."""
    try:
        return pickle.loads(data)
    except Exception:
        return otherwise
