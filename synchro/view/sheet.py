"""The words and tables that the terminal and the page both show."""

from dataclasses import dataclass, field

TONES = {
    "bad": ("failed", "killed", "crashed", "cut off"),
    "warning": ("quiet", "silent", "idle", "paused", "suspended", "checkpointed", "interrupted"),
    "active": ("running", "busy"),
    "pending": ("no report", "expected", "waiting", "ready", "queued"),
    "done": ("finished", "done"),
    "dropped": ("cancelled", "skipped", "left running"),
}
"""Each tone has one colour. They are in the order in which they deserve attention."""
_TONE_OF = {state: tone for tone, states in TONES.items() for state in states}
_URGENCY = {tone: place for place, tone in enumerate(TONES)}


def tone(state: str) -> str:
    return _TONE_OF.get(state, "pending")


def urgency(state: str) -> int:
    return _URGENCY[tone(state)]


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]
    left: tuple[int, ...] = (0,)
    """The columns that hold words. The others hold numbers."""
    state: int | None = None
    """The column that holds a state, to be coloured."""
    bars: list[float] | None = None
    """For each row, a load from 0 to 1, to be drawn after its state."""
    more: int = 0
    """How many further rows were left out."""


@dataclass
class Sheet:
    """Every text in it is printable."""

    name: str
    kind: str
    status: str
    facts: list[tuple[str, str]]
    counts: dict[str, int] = field(default_factory=dict)
    """How many members or activities are in each state."""
    states: list[str] = field(default_factory=list)
    """Each member's."""
    tables: list[Table] = field(default_factory=list)
    failure: list[str] = field(default_factory=list)
    """Lines."""
