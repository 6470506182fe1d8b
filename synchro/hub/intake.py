"""Checks one member's messages, and turns those about its state into the core's events."""

from typing import Any

import numpy as np

from synchro.core.events import SECOND, Batch, Confirmed, Handled
from synchro.core.fields import Schema
from synchro.core.rows import Unpacker
from synchro.hub import protocol
from synchro.hub.attempt import MALFORMED, Attempt, Refusal
from synchro.system import hosts


class Intake:
    def __init__(self, attempt: Attempt, member: int, schema: Schema, foreign: bool) -> None:
        self.attempt = attempt
        self.member = member
        self.values: dict[str, Any] = {}
        """The latest of each field."""
        self.asked: int | None = None
        self._packer = Unpacker(schema, member)
        self._arrays = [field.name for field in schema.bulky if field.kind is np.ndarray]
        self._foreign = foreign
        self._stamp = 0

    def read(self, messages: list[Any]) -> list[Any]:
        """Events, and the other messages as they are. Nothing that is returned can upset the core."""
        items: list[Any] = []
        reports: list[tuple[int, Any]] = []
        now = hosts.now()
        latest = 2**61 if self._foreign else now + SECOND
        try:
            for message in messages:
                kind = message[0]
                if kind == protocol.REPORT:
                    _, time, values = message
                    self._stamp = _within(time, self._stamp, latest)
                    reports.append((time, values))
                    continue
                if reports:
                    items.append(self._batch(reports))
                    reports = []
                if kind == protocol.CONFIRM:
                    _, time, asked = message
                    self._stamp = _within(time, self._stamp, latest)
                    # An answer to the hub that ran before a restart says nothing about this one's clock.
                    if self.asked is not None and asked == self.asked:
                        items.append(Confirmed(self.member, time, self.asked, now))
                elif kind == protocol.HANDLED:
                    _, time, number = message
                    items.append(Handled(self.member, _within(time, 0, latest), int(number)))
                else:
                    items.append(list(message))
            if reports:
                items.append(self._batch(reports))
        except MALFORMED as error:
            raise Refusal.of(error) from None
        return items

    def _batch(self, reports: list[tuple[int, Any]]) -> Batch:
        for name in self._arrays:  # NumPy would make one from a range, whose few bytes can fill the memory
            if any(name in values and type(values[name]) is not np.ndarray for _, values in reports):
                raise TypeError(f'its value for the field "{name}" is not an array')
        batch = self._packer.pack(reports, "it")
        for _, values in reports:
            self.values |= values
        return batch


def _within(time: int, after: int, latest: int) -> int:
    if type(time) is not int or not after < time <= latest:
        raise ValueError(f"the time {time!r:.40} is out of order, or in the future")
    return time
