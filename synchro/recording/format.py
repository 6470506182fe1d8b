"""The records of a recording. See docs/recording.md."""

from typing import Any

from synchro.core.predicate import Predicate
from synchro.storage import Format

FILE = Format("recording", version=1)
SUFFIX = ".rec"

HEADER, EVENTS, SIGNAL, END, FAILURE, GIVEN = range(6)
BATCH, CONFIRMED, HANDLED = range(3)


def terms(predicate: Predicate) -> dict[str, Any]:
    """By these, a replay knows the run's own predicates."""
    region = predicate.region if isinstance(predicate.region, str | None) else list(map(int, predicate.region))
    return {"name": predicate.name, "on": predicate.on, "every": predicate.every, "region": region}
