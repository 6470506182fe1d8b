"""All that the synchronizer must know about an App."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from synchro.core.fields import Schema
from synchro.system.sources import Source


@dataclass
class Plan:
    name: str
    fields: dict[str, Any]
    predicates: list[Source]
    regions: Mapping[str, Iterable[int]]
    os_signals: dict[int, str]


def layout(schema: Schema) -> str:
    """Equal on two ranks if they can read each other's rows."""
    return ", ".join(
        f"{name}: {field.initial.dtype}{list(field.initial.shape)}"
        if hasattr(field.initial, "shape")
        else f"{name}: {field.kind.__name__}"
        for name, field in schema.fields.items()
    )
