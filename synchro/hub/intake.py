"""Checks one member's messages, and turns those about its state into the core's events."""

from itertools import groupby
from operator import itemgetter
from typing import Any

from synchro.core.events import SECOND, Confirmed, Handled
from synchro.core.fields import Schema
from synchro.core.rows import Unpacker
from synchro.hub import protocol
from synchro.hub.gate import Attempt, malformed
from synchro.system import hosts


class Intake:
    def __init__(self, attempt: Attempt, member: int, schema: Schema, foreign: bool) -> None:
        self.attempt = attempt
        self.member = member
        self.values: dict[str, Any] = {}
        """The latest of each field."""
        self.asked: int | None = None
        self._packer = Unpacker(schema, member)
        self._foreign = foreign
        self._stamp = 0

    def read(self, messages: list[Any]) -> list[Any]:
        """Events, and the other messages as they are. Nothing that is returned can upset the core."""
        items: list[Any] = []
        now = hosts.now()
        latest = 2**61 if self._foreign else now + SECOND
        with malformed:
            for kind, group in groupby(messages, itemgetter(0)):
                if kind == protocol.REPORT:
                    reports = [(self._advance(time, latest), values) for _, time, values in group]
                    items.append(self._packer.pack(reports, "it"))
                    for _, values in reports:
                        self.values |= values
                elif kind == protocol.CONFIRM:
                    for _, time, asked in group:
                        self._advance(time, latest)
                        # An answer to the hub that ran before a restart says nothing about this one's clock.
                        if self.asked is not None and asked == self.asked:
                            items.append(Confirmed(self.member, time, self.asked, now))
                elif kind == protocol.HANDLED:
                    items += [Handled(self.member, _within(time, 0, latest), int(each)) for _, time, each in group]
                else:
                    items += map(list, group)
        return items

    def _advance(self, time: int, latest: int) -> int:
        self._stamp = _within(time, self._stamp, latest)
        return time


def _within(time: int, after: int, latest: int) -> int:
    if type(time) is not int or not after < time <= latest:
        raise ValueError(f"the time {time!r:.40} is out of order, or in the future")
    return time
