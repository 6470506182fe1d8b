"""What a transition can do, and how that can end."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from synchro.flow.net import Net


class Work:
    __slots__ = ()


@dataclass(slots=True, kw_only=True)
class Process(Work):
    """Work that a launcher runs. Relative paths start at the folder of the flow's file.

    cwd        where it runs; by default in the flow's folder, or with `private` in a folder of the activity's
               own, which lasts from one attempt to the next
    inputs     {name in the working folder: path or URL} to fetch before, and `outputs` to deliver after
    ranks      MPI ranks, or None for a plain program; `cores` is for each of them
    timeout    seconds from its start to the event "timeout"
    category   a name, and the most activities of that name that may run at once
    here       it runs on the engine's host, whatever the launcher of the rest
    free       it takes no slot
    slots      how many it takes, if not one for each core of each rank
    launcher   the name of a launcher, in place of the run's
    options    further fields of the launcher's Job
    """

    cwd: str | None = None
    private: bool = False
    env: Mapping[str, str] | None = None
    stdin: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    inputs: Mapping[str, str] | None = None
    outputs: Mapping[str, str] | None = None
    ranks: int | None = None
    cores: int = 1
    timeout: float | None = None
    priority: float = 0
    category: tuple[str, int] | None = None
    here: bool = False
    free: bool = False
    slots: int | None = None
    launcher: str | None = None
    options: Mapping[str, Any] | None = None

    @property
    def width(self) -> int:
        """The slots that it takes."""
        return self.slots or self.cores * (self.ranks or 1)


@dataclass(slots=True)
class Command(Process):
    """An unmodified program. The outcome's value is None."""

    argv: Sequence[str]


@dataclass(slots=True)
class Call(Process):
    """A Python function, in a process of its own. The outcome's value is what it returns."""

    function: Callable[..., Any]
    arguments: Sequence[Any] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Value(Work):
    """Ends at once with this value, even if its activity is blocked or cancelled."""

    value: Any


@dataclass(slots=True)
class Inline(Work):
    """A quick function, called inside the engine. The outcome's value is what it returns."""

    function: Callable[[], Any]


@dataclass(slots=True)
class Sleep(Work):
    """A timer. It keeps running while the engine does not."""

    seconds: float


@dataclass(slots=True)
class Gate(Work):
    """Waits until it is opened, and has the data of that as its value.

    It is cancelled when nothing is left that could open it, unless it waits for a person.
    """

    manual: bool = False
    timeout: float | None = None


@dataclass(slots=True)
class Pause(Work):
    """Suspends or continues the work of another transition of the case, if that is running."""

    transition: str
    suspend: bool


@dataclass(slots=True)
class Cases(Work):
    """Opens a case of a net for each item. The outcome's value is the list of their results.

    labels   names of the cases, below the activity's; by default their numbers. "" adds nothing to the name
    width    the most cases that are open at once
    eager    the first failed case cancels the others, which otherwise go on
    free     no work in the cases takes a slot
    resumes  if the transition's last firing failed, its cases whose items are the same go on from what failed.
             The first firing after the resume of a failed run always does that
    timeout  seconds to the event "timeout"
    """

    net: Net
    items: Sequence[Any] = (None,)
    labels: Sequence[str] | None = None
    width: int | None = None
    eager: bool = False
    free: bool = False
    resumes: bool = False
    timeout: float | None = None


@dataclass(slots=True)
class Outcome:
    """How work ended.

    status  the exit status, or minus the number of the signal that killed it; None if there is neither.
            For Cases, that of the first failed case
    error   why it failed, for a person; None if it did not
    event   the event that stopped it, such as "timeout"; or how a job ended that did not exit, such as "refused"
    folder  of the attempt, relative to the run's folder
    """

    status: int | None = 0
    value: Any = None
    error: str | None = None
    cancelled: bool = False
    event: str | None = None
    folder: str | None = None

    @classmethod
    def stopped(cls, event: str | None = None, error: str | None = None) -> "Outcome":
        """By an event, which makes it a failure; or else cancelled."""
        return cls(None, error=error, cancelled=event is None, event=event)

    @property
    def ok(self) -> bool:
        return self.error is None and not self.cancelled
